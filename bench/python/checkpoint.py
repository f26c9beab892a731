"""Saving and loading 1 GiB beside a plain write and torch.distributed.checkpoint, and as steps pile up."""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from timing import Show, report

from rankwise.checkpoint import Checkpoint, Store

TENSORS = 256
KEPT_STEPS = 200, 2000
SAVES_A_ROUND = 5
Arrays = dict[str, NDArray[np.float32]]
Action = Callable[[Path], object]


def resident_mib(field: str) -> float:
    """One of the kernel's counts of this process's memory."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(action: Action, path: Path) -> tuple[float, float]:
    """The seconds that it takes, and the MiB that it adds at its peak."""
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before_mib, began = resident_mib("VmRSS"), time.perf_counter()
    action(path)
    return time.perf_counter() - began, resident_mib("VmHWM") - before_mib


def compare(
    title: str, sides: dict[str, Action], prepare: Action, root: Path, rounds: int, show: Show = "plot"
) -> None:
    """Time ours and the peer in alternating order, each in its own directory, after `prepare` on that."""
    results: dict[str, list[tuple[float, float]]] = {name: [] for name in sides}
    for number in range(rounds):
        for name in reversed(sides) if number % 2 else sides:
            prepare(root / name)
            results[name].append(measure(sides[name], root / name))
    peer = list(sides)[1]
    (ours_s, ours_mib), (peer_s, peer_mib) = (zip(*runs, strict=True) for runs in results.values())
    speeds = list(map(float.__truediv__, peer_s, ours_s))
    ours, theirs, speed = map(statistics.median, (ours_s, peer_s, speeds))
    report(title, ours, peer, theirs, ratio=speed, show=show)
    print(f"    the ratio ran from {min(speeds):.2f} to {max(speeds):.2f}")
    print(f"    memory added: {max(ours_mib):.0f} MiB; {peer}: {max(peer_mib):.0f} MiB")


def sync_directory(path: Path) -> None:
    """Wait for the directory's changes to reach the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def empty(path: Path) -> None:
    """Remove the last round's files, and wait for that, so that the next does not pay for it."""
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir()
    sync_directory(path.parent)


def evict(path: Path) -> None:
    """Drop the directory's files from the page cache."""
    for file in filter(Path.is_file, path.rglob("*")):
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def save(arrays: Arrays, path: Path) -> None:
    """Taking the lease is timed too, though a job does it only once."""
    with Store(path) as store:
        store.save(1, arrays)


def write_and_sync(arrays: Arrays, path: Path) -> None:
    """The least that makes the bytes durable."""
    with (path / "plain").open("wb") as file:
        for array in arrays.values():
            file.write(array.data)
        file.flush()
        os.fsync(file.fileno())


def compare_with_torch(arrays: Arrays, root: Path, rounds: int, only: str | None) -> None:
    """Its defaults sync the files too. It keeps no checksums, whereas our times include them."""
    import torch
    from torch.distributed.checkpoint import state_dict_loader, state_dict_saver

    warnings.filterwarnings("ignore", "torch.distributed is")
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    ours, peer = "rankwise", "DCP"
    saves: dict[str, Action] = {
        ours: lambda path: save(arrays, path),
        peer: lambda path: state_dict_saver.save(tensors, checkpoint_id=path),
    }
    loads: dict[str, Action] = {
        ours: lambda path: Checkpoint(path).read_into(arrays),
        peer: lambda path: state_dict_loader.load(tensors, checkpoint_id=path),
    }
    if only == "load":
        for name, action in saves.items():
            action(root / name)
    else:
        compare("Saving", saves, empty, root, rounds)
    if only != "save":
        compare("Loading from the disk", loads, evict, root, rounds)
        compare("Loading from the page cache", loads, lambda path: None, root, rounds)


def median_s(actions: list[Callable[[], object]], rounds: int) -> list[float]:
    """The actions take turns, so that a disk's slow spell falls on all of them."""
    times = [[timeit.timeit(action, number=1) for action in actions] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def save_next(store: Store) -> None:
    """A step so small that only the handling of files is left to time."""
    store.save((store.newest_step or 0) + 1, {"model/weight": np.zeros(16, np.float32)})


def report_growth(title: str, times_s: list[float]) -> None:
    """The time at the larger number of steps, beside that at the smaller."""
    report(
        f"{title}, {KEPT_STEPS[1]:,} steps kept",
        times_s[1],
        f"{KEPT_STEPS[0]} kept",
        times_s[0],
        show="detail",
    )


def measure_growth(root: Path, rounds: int) -> None:
    """Listing should grow in step with the kept steps, and a save not at all."""
    paths = {count: root / f"kept-{count}" for count in KEPT_STEPS}
    for count, path in paths.items():
        with Store(path) as store:
            for _ in range(count):
                save_next(store)
    command = ["rankwise", "checkpoint", "list"]
    listings: list[Callable[[], object]] = [
        partial(subprocess.run, [*command, str(path)], check=True, stdout=subprocess.DEVNULL)
        for path in paths.values()
    ]
    report_growth(" ".join(command), median_s(listings, rounds))
    retentions: dict[str, Callable[[int], Store]] = {
        "A save with keep_last": lambda count: Store(paths[count], keep_last=count),
        "A save with keep_every": lambda count: Store(paths[count], keep_last=2, keep_every=1),
        "A save that removes nothing": lambda count: Store(paths[count]),
    }
    for title, open_store in retentions.items():
        with open_store(KEPT_STEPS[0]) as few, open_store(KEPT_STEPS[1]) as many:
            saves: list[Callable[[], object]] = [partial(save_next, few), partial(save_next, many)]
            report_growth(title, median_s(saves, rounds * SAVES_A_ROUND))


def main() -> None:
    """Run the comparisons that the command line asks for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--directory", default=".", help="a directory on the disk to measure")
    parser.add_argument("--mib", type=int, default=1024, help=f"the size of the {TENSORS} tensors together")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=["plain", "save", "load", "growth"], help="run one group")
    args = parser.parse_args()
    values = np.random.default_rng(0).random((TENSORS, (args.mib << 18) // TENSORS), np.float32)
    arrays = {f"model/{number}": array for number, array in enumerate(values)}
    with tempfile.TemporaryDirectory(dir=args.directory) as root:
        if args.only != "growth":
            print(f"{args.mib} MiB in {TENSORS} tensors, on one rank")
        if args.only in (None, "plain"):
            sides: dict[str, Action] = {
                "rankwise": lambda path: save(arrays, path),
                "write and fsync": lambda path: write_and_sync(arrays, path),
            }
            compare("Saving, beside the disk", sides, empty, Path(root), args.rounds, "table")
        if args.only in (None, "save", "load"):
            compare_with_torch(arrays, Path(root), args.rounds, args.only)
        if args.only in (None, "growth"):
            measure_growth(Path(root), args.rounds)


if __name__ == "__main__":
    main()
