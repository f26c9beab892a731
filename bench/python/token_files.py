"""rankwise tokenize: its memory on ten times the corpus, and two threads beside one, on a file and on folders.

The corpus is the Bible, repeated. Times are the command's, from start to exit: loading and syncing count.
"""

import argparse
import json
import lzma
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import zstandard
from timing import report

ROOT = Path(__file__).resolve().parents[2]
SHARDS = 10
ZSTD = zstandard.ZstdCompressor(write_checksum=True).compress


class Usage(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mib: float


def tokenize(command: list[str], corpus: Path, threads: int) -> Usage:
    """One run."""
    output = corpus.with_name("out")
    words = [*command, f"--input={corpus}", f"--output-prefix={output}", f"--threads={threads}", "--quiet"]
    began = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(words).pid, 0)
    spent_s = time.perf_counter() - began
    if status != 0:
        raise SystemExit("rankwise tokenize failed")
    for suffix in ".bin", ".idx":
        output.with_suffix(suffix).unlink()
    return Usage(spent_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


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


def write_shards(path: Path, bible: Path, copies: int, compress: Callable[[bytes], bytes]) -> float:
    """A folder of archives of JSON Lines. Gives the megabytes of their text."""
    path.mkdir()
    member, copies_in_shard = compress(bible.read_bytes()), max(copies // SHARDS, 1)
    for shard in range(SHARDS):
        (path / f"{shard}.jsonl.{path.name}").write_bytes(member * copies_in_shard)
    return SHARDS * copies_in_shard * bible.stat().st_size / 1e6


def compare_threads(title: str, command: list[str], corpus: Path, text_mb: float, rounds: int) -> None:
    """Print the medians of rounds that take turns."""
    os.sync()
    runs = [(tokenize(command, corpus, 1), tokenize(command, corpus, 2)) for _ in range(rounds)]
    one, two = (Usage(*map(statistics.median, zip(*side, strict=True))) for side in zip(*runs, strict=True))
    report(
        f"{text_mb:.0f} MB {title}",
        text_mb / two.wall_s,
        "1 thread",
        text_mb / one.wall_s,
        "MB/s",
        show="table",
    )
    print(f"    {two.cpu_s:.2f} s and {one.cpu_s:.2f} s of CPU, to a token file in {corpus.parents[1]}")


def compare_memory(command: list[str], small: Path, large: Path) -> None:
    """Print the peaks on two threads."""
    small_mb, large_mb = small.stat().st_size / 1e6, large.stat().st_size / 1e6
    small_mib, large_mib = (tokenize(command, corpus, 2).peak_mib for corpus in (small, large))
    report(
        f"Memory for {large_mb:.0f} MB", large_mib, f"for {small_mb:.0f} MB", small_mib, "MiB", show="detail"
    )


def main() -> None:
    """Print the comparisons."""
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(os.environ.get("RANKWISE_TEST_DATA", ".")) / "vocab"
    parser.add_argument("--vocab", type=Path, default=default, help="holds GPT-2's vocabulary")
    parser.add_argument("--copies", type=int, default=200, help="of the Bible's 4.4 MB")
    parser.add_argument("--jsonl", action="store_true", help="JSON Lines in the single file too")
    parser.add_argument(
        "--folder", help="for the files; by default memory, as a slow disk would set the pace"
    )
    parser.add_argument("--rounds", type=int, default=5)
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
        compare_memory(command, small, large)
        compare_threads("of plain text", command, large, large.stat().st_size / 1e6, args.rounds)
        large.unlink()
        bible = write_corpus(Path(folder, "bible"), 1, as_json=True)
        # xz is unpacked more slowly than text is encoded, so it gets less.
        for ending, copies, compress in ("zst", args.copies, ZSTD), ("xz", args.copies // 4, lzma.compress):
            text_mb = write_shards(shards := Path(folder, ending), bible, copies, compress)
            compare_threads(f"in .jsonl.{ending}", command, shards, text_mb, args.rounds)


if __name__ == "__main__":
    main()
