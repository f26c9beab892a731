"""The tokenizers beside tiktoken, Hugging Face's tokenizers and, if it is installed, Gigatoken.

One thread, and a freshly loaded tokenizer for every round, so no cache is warm. Loading is not timed.
"""

import argparse
import functools
import importlib
import importlib.metadata
import importlib.util
import json
import os
import random
import string
import subprocess
import sysconfig
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rankwise.text import Tokenizer

Encode = Callable[[str], Any]
Load = Callable[[], Encode]

GPT2_PATTERN = r"""'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"""


def bible() -> str:
    """English prose: 4.4 MB."""
    return subprocess.check_output(["bible", "-f", "gen1:1-rev22:21"], text=True)


def source_code() -> str:
    """The first 3 MB of Python's standard library."""
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return "".join(path.read_text("utf-8") for path in paths)[:3_000_000]


def made_up_words(alphabet: str, count: int) -> str:
    """Words that almost never repeat, so that no cache helps."""
    draw = random.Random(1)
    return " ".join("".join(draw.choices(alphabet, k=draw.randint(4, 12))) for _ in range(count))


TEXTS: dict[str, tuple[str, Callable[[], str]]] = {
    "prose": ("English prose", bible),
    "code": ("Python source", source_code),
    "unique": ("Words that do not repeat", lambda: made_up_words(string.ascii_lowercase, 200_000)),
    "cyrillic": (
        "The same in Cyrillic",
        lambda: made_up_words("".join(map(chr, range(0x430, 0x450))), 50_000),
    ),
}


class Loaders:
    """Each method loads a tokenizer afresh, and gives its fastest way to encode one text."""

    def __init__(self, folder: Path) -> None:
        self.vocab, self.merges = str(folder / "gpt2-encoder.json"), str(folder / "gpt2-vocab.bpe")
        self.words = str(folder / "bert-base-uncased-vocab.txt")

    def bpe(self) -> Encode:
        return Tokenizer.gpt2(self.vocab, self.merges).encode

    def wordpiece(self) -> Encode:
        return Tokenizer.wordpiece(self.words).encode

    @functools.cached_property
    def ranks(self) -> Any:
        return importlib.import_module("tiktoken.load").data_gym_to_mergeable_bpe_ranks(
            self.merges, self.vocab
        )

    def tiktoken(self) -> Encode:
        encoding = importlib.import_module("tiktoken").Encoding(
            "gpt2", pat_str=GPT2_PATTERN, mergeable_ranks=self.ranks, special_tokens={}
        )
        return lambda text: encoding.encode_to_numpy(text, disallowed_special=())

    def tokenizers(self) -> Encode:
        """Its ids stay in Rust until the clock has stopped. Version 1 is a rewrite, with another API."""
        package = importlib.import_module("tokenizers")
        words = Path(self.words).read_text("utf-8").removesuffix("\n").split("\n")
        bert = package.Tokenizer(package.models.WordPiece({word: i for i, word in enumerate(words)}))
        bert.normalizer = package.normalizers.BertNormalizer()
        bert.pre_tokenizer = package.pre_tokenizers.BertPreTokenizer()
        if hasattr(bert, "compile"):
            return bert.compile().encode  # type: ignore[no-any-return]
        return lambda text: bert.encode_batch_fast([text])[0]

    def gigatoken(self) -> Encode:
        merges = Path(self.merges).read_text("utf-8").splitlines()[1:]
        model = {"type": "BPE", "vocab": json.loads(Path(self.vocab).read_bytes()), "merges": merges}
        splitter = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
        description = json.dumps({"model": model, "pre_tokenizer": splitter, "added_tokens": []})
        return importlib.import_module("gigatoken").Tokenizer.from_json(description).encode  # type: ignore[no-any-return]


def race(text: str, loaders: dict[str, Load], rounds: int) -> dict[str, float]:
    """Each one's best time, taking turns. All must give the same ids."""
    best_s = dict.fromkeys(loaders, float("inf"))
    for _ in range(rounds):
        results: list[Any] = []
        for name, load in loaders.items():
            encode = load()
            began = time.perf_counter()
            results.append(encode(text))
            best_s[name] = min(best_s[name], time.perf_counter() - began)
            ids: Any = getattr(results[-1], "ids", results[-1])
            if not np.array_equal(results[0], ids):
                raise SystemExit(f"{name} gives other ids")
    return best_s


def compare(title: str, text: str, loaders: dict[str, Load], rounds: int, target: float | None) -> None:
    """Print ours, which comes first, beside each peer. The target is for the first peer."""
    megabytes = len(text.encode()) / 1e6
    (ours, ours_s), *peers = race(text, loaders, rounds).items()
    print(f"  {title}, {megabytes:.1f} MB\n    {ours:<12} {megabytes / ours_s:8.1f} MB/s")
    for name, peer_s in peers:
        speed = peer_s / ours_s
        verdict = f"; target at least {target}x: {'met' if speed >= target else 'MISSED'}" if target else ""
        print(f"    {name:<12} {megabytes / peer_s:8.1f} MB/s  {speed:.2f}x the speed{verdict}", flush=True)
        target = None


def compare_runs(loaders: Loaders, rounds: int) -> None:
    """Ten times as much of one character should take about ten times as long, and not a hundred."""
    for model, load in ("BPE", loaders.bpe), ("WordPiece", loaders.wordpiece):
        for name, character in ("one letter", "a"), ("spaces", " "):
            short_s, long_s = (race(character * size, {"": load}, rounds)[""] for size in (10**5, 10**6))
            growth = long_s / short_s
            print(f"  {model}, {name}\n    0.1 MB in {short_s * 1e3:.2f} ms, 1 MB in {long_s * 1e3:.2f} ms")
            print(f"    {growth:.1f}x the time; target at most 20x: {'met' if growth <= 20 else 'MISSED'}")


def main() -> None:
    """Run the comparisons that the command line asks for."""
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(os.environ.get("RANKWISE_TEST_DATA", ".")) / "vocab"
    parser.add_argument("--vocab", type=Path, default=default, help="holds GPT-2's and BERT's vocabularies")
    parser.add_argument("--only", choices=[*TEXTS, "runs"], help="run one group")
    parser.add_argument("--model", choices=["bpe", "wordpiece"], help="run one model")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    os.environ.update(TOKENIZERS_PARALLELISM="false", RAYON_NUM_THREADS="1", TIKTOKEN_CACHE_DIR="")

    loaders = Loaders(args.vocab)
    bpe = {"rankwise": loaders.bpe, "tiktoken": loaders.tiktoken}
    wordpiece = {"rankwise": loaders.wordpiece, "tokenizers": loaders.tokenizers}
    if importlib.util.find_spec("gigatoken"):
        bpe["gigatoken"] = loaders.gigatoken
    print(
        ", ".join(
            f"{name} {importlib.metadata.version(name)}" for name in bpe | wordpiece if name != "rankwise"
        )
    )
    for name, (title, make) in TEXTS.items():
        for model, racers, target in ("BPE", bpe, 15), ("WordPiece", wordpiece, 30):
            if args.only in (None, name) and args.model in (None, model.lower()):
                compare(f"{model}: {title}", make(), racers, args.rounds, target if name == "prose" else None)
    if args.only in (None, "runs"):
        compare_runs(loaders, args.rounds)


if __name__ == "__main__":
    main()
