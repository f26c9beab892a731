"""The tokenizers beside Gigatoken, Hugging Face's tokenizers 1.x and tiktoken.

One thread, and a freshly loaded tokenizer for every round, so no cache is warm. Loading is not timed. A figure is
the median of the rounds.
"""

import argparse
import functools
import importlib
import importlib.metadata
import json
import os
import random
import statistics
import string
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from timing import Show, report

from rankwise.text import Tokenizer

Encode = Callable[[str], Any]
Load = Callable[[], Encode]

GPT2_PATTERN = r"""'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"""
HUB = {
    "GPT-2": "openai-community/gpt2",
    "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "BERT": "google-bert/bert-base-uncased",
}
MODELS = ("GPT-2", "SmolLM2", "Llama 3", "BERT")
PEERS = ("gigatoken", "tokenizers")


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
    "prose": ("prose", bible),
    "code": ("code", source_code),
    "unique": ("unique words", lambda: made_up_words(string.ascii_lowercase, 200_000)),
    "cyrillic": (
        "unique Cyrillic words",
        lambda: made_up_words("".join(map(chr, range(0x430, 0x450))), 50_000),
    ),
}


def shown_bytes() -> list[str]:
    """How a byte-level vocabulary spells each byte."""
    plain = {*range(33, 127), *range(161, 173), *range(174, 256)}
    others = iter(range(256, 324))
    return [chr(byte if byte in plain else next(others)) for byte in range(256)]


def llama_3_json() -> str:
    """Meta's ranks as transformers converts them: any two tokens that spell a third are a merge."""
    maker, shown = importlib.import_module("llama_models.llama3.tokenizer").Tokenizer, shown_bytes()
    ranks = maker.get_instance().model._mergeable_ranks
    ids = {"".join(shown[byte] for byte in token): rank for token, rank in ranks.items()}
    merges = [(t[:at], t[at:]) for t in ids for at in range(1, len(t)) if t[:at] in ids and t[at:] in ids]
    merges.sort(key=lambda pair: (ids[pair[0] + pair[1]], ids[pair[0]], ids[pair[1]]))
    split = {"type": "Split", "pattern": {"Regex": maker.pat_str}, "behavior": "Isolated", "invert": False}
    to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
    model = {"type": "BPE", "ignore_merges": True, "vocab": ids, "merges": merges}
    splitter = {"type": "Sequence", "pretokenizers": [split, to_bytes]}
    return json.dumps({"version": "1.0", "added_tokens": [], "pre_tokenizer": splitter, "model": model})


class Loaders:
    """Each method loads one tokenizer.json afresh, and gives its package's fastest way to encode one text."""

    def __init__(self, model: str, scratch: Path) -> None:
        if model in HUB:
            self.path = Path(
                importlib.import_module("huggingface_hub").hf_hub_download(HUB[model], "tokenizer.json")
            )
        else:
            self.path = scratch / "tokenizer.json"
            self.path.write_text(llama_3_json())

    def rankwise(self) -> Encode:
        """Like the peers, it looks for special tokens."""
        return functools.partial(Tokenizer.from_file(self.path).encode, allow_special=True)

    def gigatoken(self) -> Encode:
        """It cannot load SmolLM2 as it is, so it gets the bytes that that lacks, and is spared the Digits stage."""
        root = json.loads(self.path.read_bytes())
        if root["pre_tokenizer"].get("pretokenizers", [{}])[0].get("type") == "Digits":
            root["pre_tokenizer"] = root["pre_tokenizer"]["pretokenizers"][1]
        for shown in shown_bytes():
            root["model"]["vocab"].setdefault(shown, len(root["model"]["vocab"]))
        return importlib.import_module("gigatoken").Tokenizer.from_json(json.dumps(root)).encode  # type: ignore[no-any-return]

    def tokenizers(self) -> Encode:
        """Its ids stay in Rust until the clock has stopped."""
        compiled = importlib.import_module("tokenizers").Tokenizer.from_file(str(self.path)).compile()
        return functools.partial(compiled.encode, add_special_tokens=False)

    def tiktoken(self) -> Encode:
        """Only for GPT-2, whose ids are ranks."""
        byte_of = {shown: byte for byte, shown in enumerate(shown_bytes())}
        ids = json.loads(self.path.read_bytes())["model"]["vocab"]
        ranks = {bytes(map(byte_of.__getitem__, token)): rank for token, rank in ids.items()}
        encoding = importlib.import_module("tiktoken").Encoding(
            "gpt2", pat_str=GPT2_PATTERN, mergeable_ranks=ranks, special_tokens={}
        )
        return functools.partial(encoding.encode_to_numpy, disallowed_special=())


def race(
    text: str, loaders: dict[str, Load], args: argparse.Namespace, inexact: str = ""
) -> dict[str, float]:
    """Each one's median time, taking turns. All must give the same ids, but for the one that is `inexact`."""
    clock = time.process_time if args.cpu_time else time.perf_counter
    times_s: dict[str, list[float]] = {name: [] for name in loaders}
    for _ in range(args.rounds):
        results: list[Any] = []
        for name, load in loaders.items():
            # Python keeps a str's UTF-8 once a package has asked for it, so each gets a str of its own.
            encode, copy = load(), text.encode().decode()
            began = clock()
            results.append(encode(copy))
            times_s[name].append(clock() - began)
            if name != inexact and not np.array_equal(results[0], getattr(results[-1], "ids", results[-1])):
                raise SystemExit(f"{name} gives other ids")
    return {name: statistics.median(rounds_s) for name, rounds_s in times_s.items()}


def compare(model: str, kind: str, loaders: Loaders, args: argparse.Namespace) -> None:
    """Print ours beside each peer that has the model."""
    title, make = TEXTS[kind]
    text, names = make(), ["rankwise", "tokenizers"] if model == "BERT" else ["rankwise", *PEERS]
    names += ["tiktoken"] if (model, kind) == ("GPT-2", "prose") else []
    megabytes = len(text.encode()) / 1e6
    racers = {name: getattr(loaders, name) for name in names}
    (_, ours_s), *peers = race(text, racers, args, "gigatoken" if model == "SmolLM2" else "").items()
    show: Show = "detail" if kind == "cyrillic" else "plot"
    for name, peer_s in peers:
        report(f"{model}, {title}", megabytes / ours_s, name, megabytes / peer_s, "MB/s", show=show)


def compare_runs(model: str, loaders: Loaders, args: argparse.Namespace) -> None:
    """Ten times as much of one character should take about ten times as long, and not a hundred."""
    encode = loaders.rankwise()
    times_s = {}
    for character in "aA1 \n'\u4e2d":
        texts = (character * (size // len(character.encode())) for size in (10**5, 10**6))
        times_s[character] = [race(text, {"": lambda: encode}, args)[""] for text in texts]
    worst = max(times_s, key=lambda character: times_s[character][1] / times_s[character][0])
    short_s, long_s = times_s[worst]
    report(f"{model}, 1 MB of {worst!a}, the worst of seven", long_s, "0.1 MB", short_s, show="detail")


def main() -> None:
    """Run the comparisons that the command line asks for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*TEXTS, "runs"], help="run these groups")
    parser.add_argument("--model", nargs="+", choices=MODELS, default=MODELS, help="run these models")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, for a machine that is busy")
    args = parser.parse_args()
    os.environ.update(TOKENIZERS_PARALLELISM="false", RAYON_NUM_THREADS="1")

    print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in (*PEERS, "tiktoken")))
    for model in args.model:
        with tempfile.TemporaryDirectory() as scratch:
            loaders = Loaders(model, Path(scratch))
            for kind in args.only or [*(TEXTS if model == "GPT-2" else ("prose", "code")), "runs"]:
                if kind == "runs":
                    compare_runs(model, loaders, args)
                else:
                    compare(model, kind, loaders, args)


if __name__ == "__main__":
    main()
