"""Timers beside Megatron's, the TensorBoard writer beside SummaryWriter, and scratch beside fresh arrays."""

import argparse
import tempfile
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
from timing import alternate, report

from rankwise.scratch import Scratch
from rankwise.tensorboard import TensorBoard
from rankwise.timers import Timers


class PlainTimer:
    """The least that Megatron's timer does in a start and a stop, once its synchronisation is taken out."""

    def __init__(self) -> None:
        self.running, self.began, self.total = False, 0.0, 0.0

    def start(self) -> None:
        assert not self.running
        self.began = time.time()
        self.running = True

    def stop(self) -> None:
        assert self.running
        self.total += time.time() - self.began
        self.running = False


class PlainTimers:
    """Likewise its lookup by name."""

    def __init__(self) -> None:
        self.by_name: dict[str, PlainTimer] = {}

    def __call__(self, name: str) -> PlainTimer:
        if name not in self.by_name:
            self.by_name[name] = PlainTimer()
        return self.by_name[name]


def statement(code: str, calls: int, **names: object) -> Callable[[], float]:
    """A function that times `calls` runs of `code`, with no call of ours around each."""
    timer = timeit.Timer(code, globals=names)
    return lambda: timer.timeit(calls)


def compare_timers() -> None:
    """Time a start and a stop."""
    ours, peer = Timers(), PlainTimers()
    for title, code in [
        ("by handle", "timer.start(); timer.stop()"),
        ("by name", "timers('step').start(); timers('step').stop()"),
    ]:
        ours_s, peer_s = alternate(
            statement(code, 1000, timers=ours, timer=ours("step")),
            statement(code, 1000, timers=peer, timer=peer("step")),
            rounds=1001,
        )
        report(
            f"1,000 timings in Python, {title}",
            ours_s,
            "Megatron",
            peer_s,
            show="plot" if title == "by name" else "detail",
        )


def compare_scalars() -> None:
    """Time scalars until they are in the file."""
    from torch.utils.tensorboard import SummaryWriter

    def write(board: Any) -> float:
        began = time.perf_counter()
        for step in range(5000):
            board.add_scalar("train/loss", 0.5, step)
        board.flush()
        return time.perf_counter() - began

    with (
        tempfile.TemporaryDirectory() as directory,
        TensorBoard(f"{directory}/ours") as ours,
        SummaryWriter(f"{directory}/peer", max_queue=1000) as peer,
    ):
        ours_s, peer_s = alternate(lambda: write(ours), lambda: write(peer), rounds=7)
    report("5,000 TensorBoard scalars", ours_s, "SummaryWriter", peer_s)


def compare_scratch() -> None:
    """Time getting 64 MiB and touching each page."""
    ours_s, peer_s = alternate(
        statement("scratch.get_tensor(2**26, 'u1', 'a')[::4096] = 1", 1, scratch=Scratch()),
        statement("np.empty(2**26, 'u1')[::4096] = 1", 1, np=np),
        rounds=21,
    )
    report("Scratch of 64 MiB, touched", ours_s, "np.empty", peer_s, show="detail")


def main() -> None:
    """Run the comparisons that the command line asks for."""
    groups = {"timers": compare_timers, "scalars": compare_scalars, "scratch": compare_scratch}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=groups, help="run one group")
    only = parser.parse_args().only
    for name in [only] if only else groups:
        groups[name]()


if __name__ == "__main__":
    main()
