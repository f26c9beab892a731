"""rankwise tokenize: two threads beside one, and its memory on ten times the corpus.

The corpus is the Bible, repeated. Times are the command's, from start to exit: loading and syncing count.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def tokenize(command: list[str], corpus: Path, threads: int) -> tuple[float, float]:
    """The seconds and the peak MiB of one run."""
    output = corpus.with_name("out")
    words = [*command, f"--input={corpus}", f"--output-prefix={output}", f"--threads={threads}", "--quiet"]
    began = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(words).pid, 0)
    spent_s = time.perf_counter() - began
    if status != 0:
        raise SystemExit("rankwise tokenize failed")
    for suffix in ".bin", ".idx":
        output.with_suffix(suffix).unlink()
    return spent_s, usage.ru_maxrss / 1024


def write_corpus(path: Path, copies: int, as_json: bool) -> Path:
    """A verse a line. It is streamed, because a child's peak memory is at least its parent's."""
    with open(path, "w") as corpus:
        with subprocess.Popen(["bible", "-f", "gen1:1-rev22:21"], stdout=subprocess.PIPE, text=True) as bible:
            for verse in bible.stdout or ():
                corpus.write(json.dumps({"text": verse}) + "\n" if as_json else verse)
        corpus.flush()
        size = corpus.tell()
        with open(path) as source:
            for _ in range(copies - 1):
                os.sendfile(corpus.fileno(), source.fileno(), 0, size)
    return path


def main() -> None:
    """Print both comparisons."""
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(os.environ.get("RANKWISE_TEST_DATA", ".")) / "vocab"
    parser.add_argument("--vocab", type=Path, default=default, help="holds GPT-2's vocabulary")
    parser.add_argument("--copies", type=int, default=200, help="of the Bible's 4.4 MB")
    parser.add_argument("--jsonl", action="store_true", help="JSON Lines in place of plain text")
    parser.add_argument(
        "--folder", help="for the files; by default memory, as a slow disk would set the pace"
    )
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    program = Path(os.environ.get("RANKWISE_BUILD_DIR", ROOT / "build")) / "bin/rankwise"
    command = [str(program), "tokenize", "--tokenizer-type=GPT2BPETokenizer"]
    command += [f"--vocab-file={args.vocab}/gpt2-encoder.json", f"--merge-file={args.vocab}/gpt2-vocab.bpe"]

    memory = Path("/dev/shm")
    if not args.folder and memory.is_dir() and shutil.disk_usage(memory).free > args.copies * 10**7:
        args.folder = memory

    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        small = write_corpus(Path(folder, "small"), max(args.copies // 10, 1), args.jsonl)
        large = write_corpus(Path(folder, "large"), args.copies, args.jsonl)
        os.sync()
        small_mb, large_mb = small.stat().st_size / 1e6, large.stat().st_size / 1e6
        rounds = [(tokenize(command, large, 1), tokenize(command, large, 2)) for _ in range(args.rounds)]
        _, small_mib = tokenize(command, small, 2)
    (one_s, _), (two_s, large_mib) = map(min, zip(*rounds, strict=True))
    speed, growth = one_s / two_s, large_mib / small_mib
    print(f"  {large_mb:.0f} MB to a token file in {Path(folder).parent}")
    print(f"    two threads {large_mb / two_s:8.1f} MB/s\n    one thread  {large_mb / one_s:8.1f} MB/s")
    print(f"    {speed:.2f}x the speed; target at least 1.70x: {'met' if speed >= 1.7 else 'MISSED'}")
    print("  Peak memory")
    print(f"    {small_mib:.1f} MiB for {small_mb:.0f} MB, {large_mib:.1f} MiB for {large_mb:.0f} MB")
    print(f"    {growth:.2f}x the memory; target at most 1.10x: {'met' if growth <= 1.1 else 'MISSED'}")


if __name__ == "__main__":
    main()
