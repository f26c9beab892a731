"""A step of rankwise.torch.Run beside stock DDP's and FSDP2's, on 2 ranks, on loopback and over a slow link.

The sides take turns step by step, and the figure is the median of the pairs' ratios. It all runs in a network
namespace of its own, which counts the bytes and can be slowed.
"""

import argparse
import functools
import statistics
import subprocess
from typing import Any

import torch
from timing import report
from trainings import Training, build_gpt2, enter_namespace, next_token_loss, shard, take_turns, team

SHAPE = {"vocab_size": 8192, "n_positions": 128, "n_embd": 256, "n_layer": 4, "n_head": 4}
SLOW_LINK = "tc qdisc add dev lo root tbf rate 500mbit burst 256kb latency 100ms"


def build(shards: bool) -> tuple[Any, torch.Tensor]:
    model, samples = build_gpt2(SHAPE)
    if shards:
        shard(model, model.transformer.h)
    return model, samples


def compare(title: str, training: Training, rounds: int, bucket_mb: float | None = None) -> None:
    peer = "FSDP2" if training.shards else "DDP"
    sides: dict[str, Any] = {
        "tree": training.with_run,
        peer: functools.partial(training.with_stock, bucket_mb),
    }
    if training.each > 1:  # With one micro-batch a rank, the orders do the same work.
        sides["serial"] = functools.partial(training.with_run, "serial")
    times, sent = take_turns({name: team(2, train) for name, train in sides.items()}, rounds)
    for order in (name for name in sides if name != peer):
        case = f"{title}, n={training.each}, {order}"
        speed = statistics.median(map(float.__truediv__, times[peer], times[order]))
        report(case, statistics.median(times[order]), peer, statistics.median(times[peer]), ratio=speed)
        shows_bytes = order == "serial" and not bucket_mb
        report(
            f"{case}: bytes sent",
            sent[order] / 1e6,
            peer,
            sent[peer] / 1e6,
            "MB",
            show="table" if shows_bytes else "detail",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["loopback", "sharded", "link"])
    parser.add_argument("--each", type=int, nargs="+", default=[1, 4], help="micro-batches a rank")
    parser.add_argument("--steps", type=int, default=60, help="at one micro-batch a rank")
    arguments = parser.parse_args()
    enter_namespace()
    parts = {
        "loopback": ("Replicated", False, None),
        "sharded": ("Sharded", True, None),
        "link": ("Slow link", False, 2),
    }
    for part in (part for part in parts if part in arguments.parts):
        title, shards, bucket_mb = parts[part]
        if part == "link":
            subprocess.run(SLOW_LINK.split(), check=True)
        for each in arguments.each:
            rounds = arguments.steps // (5 if part == "link" else 1 if each == 1 else 3)
            compare(title, Training(build, next_token_loss, each, shards), rounds, bucket_mb)


if __name__ == "__main__":
    main()
