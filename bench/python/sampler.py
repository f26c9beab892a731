"""The sampler beside PyTorch's DistributedSampler, and the permutation beside NumPy's.

At the default size DistributedSampler needs about 5 GiB.
"""

import argparse
import collections
import itertools
import statistics
import time
import timeit
import tracemalloc
from collections.abc import Callable

import numpy as np
from timing import Show, report

from rankwise.data import Permutation, Sampler
from rankwise.mesh import Mesh, Replicate, Shard

RANKS = 8


def seconds(call: Callable[[], object], rounds: int = 1, calls: int = 1) -> float:
    """The median time of one call."""
    return statistics.median(timeit.repeat(call, repeat=rounds, number=calls)) / calls


def compare_start(samples: int) -> None:
    """Time the first index, and the first one after a resume in mid-epoch."""
    from torch.utils.data import DistributedSampler

    # It cannot seek: a resume shuffles, then skips. One pass gives both of its times.
    began = time.perf_counter()
    theirs = iter(DistributedSampler[int](range(samples), RANKS, rank=1))  # type: ignore[arg-type]
    next(theirs)
    first_s = time.perf_counter() - began
    collections.deque(itertools.islice(theirs, samples // 2 // RANKS), maxlen=0)
    resume_s = time.perf_counter() - began
    del theirs

    def first_index(consumed: int) -> int:
        return int(next(iter(Sampler(samples, rank=1, world_size=RANKS, consumed=consumed))))

    for title, consumed, peer_s in ("The first index", 0, first_s), ("A resume", samples // 2, resume_s):
        ours_s = seconds(lambda consumed=consumed: first_index(consumed), rounds=21)  # type: ignore[misc]
        report(
            f"{title}, of {samples:,}",
            ours_s,
            "DistributedSampler",
            peer_s,
            show="plot" if consumed else "detail",
        )

    # The library itself adds a few hundred bytes of heap, and about 10 KiB of stack.
    tracemalloc.start()
    sampler = Sampler(samples, rank=1, world_size=RANKS, consumed=samples // 2)
    collections.deque(itertools.islice(sampler, 100_000), maxlen=0)
    peak_mib = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    print(f"  Peak Python and NumPy memory over a resume and 100,000 indices: {peak_mib:.2f} MiB")


def compare_bulk(samples: int, show: Show) -> None:
    """Time a whole epoch of indices."""
    rounds = 1 if samples > 10**7 else 5
    calls = max(10**6 // samples, 1)
    ours_s = seconds(lambda: Permutation(samples, 1)[:], rounds, calls)
    generator = np.random.default_rng(1)
    peer_s = seconds(lambda: generator.permutation(samples), rounds, calls)
    report(f"All {samples:,} indices", ours_s, "NumPy", peer_s, show=show)


def compare_calls() -> None:
    """Time small calls, where crossing into the library is most of the cost."""
    permutation, small = Permutation(10**12, 1), np.ones(4)
    mesh, placements = Mesh({"dp": 2, "tp": 4}), [Replicate(), Shard(1)]
    peer_s = seconds(lambda: np.add(small, small), 9, 10_000)
    entry_s = seconds(lambda: permutation[5], 9, 10_000)
    shard_s = seconds(lambda: mesh.shard((1000, 512), placements, 3), 9, 10_000)
    for case, ours_s in ("Permutation[5]", entry_s), ("Mesh.shard", shard_s):
        report(case, ours_s, "np.add on 4 elements", peer_s, show="detail")


def main() -> None:
    """Run the comparisons that the command line asks for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=10**8, help="the size of the data set")
    parser.add_argument("--only", choices=["start", "bulk", "calls"], help="run one group")
    args = parser.parse_args()
    if args.only in (None, "start"):
        compare_start(args.samples)
    if args.only in (None, "bulk"):
        # Just past a power of two is the slowest kind of size: an index takes two passes on average.
        for samples in 10**4, 2**17 + 1, 10**6, args.samples:
            compare_bulk(samples, "detail" if samples in (10**4, 10**6) else "plot")
    if args.only in (None, "calls"):
        compare_calls()


if __name__ == "__main__":
    main()
