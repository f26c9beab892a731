"""What Python pays for rankwise: a call beside a small NumPy call, and the import beside NumPy's."""

import os
import statistics
import subprocess
import sys
import tempfile
import timeit

import numpy as np

from rankwise import random
from rankwise.data import Permutation, sample_key
from rankwise.key import Key
from rankwise.mesh import Mesh

ROUNDS, CALLS = 40, 1000
IMPORTS = 11
TIMED_IMPORT = """
from time import perf_counter as now
start = now()
import numpy
middle = now()
import rankwise
{first_use}
print(middle - start, now() - middle)
"""

# Each call is beside the small NumPy call that is most like it.
SCALAR_PEER = "np.add(small, small)"
PAIRS = [
    ("key.fold(7)", SCALAR_PEER),
    ('key.fold("layers.0.weight")', SCALAR_PEER),
    ("key.to_seed()", SCALAR_PEER),
    ("sample_key(key, 7)", SCALAR_PEER),
    ("permutation[5]", SCALAR_PEER),
    ("mesh.coordinates(5)", SCALAR_PEER),
    ("random.uniform(key, 8)", "generator.uniform(size=8)"),
    ("random.normal(key, 8)", "generator.normal(size=8)"),
    ("random.integers(key, 8, 100)", "generator.integers(100, size=8)"),
]


def report(ours: str, ours_s: float, peer: str, peer_s: float, target: float | None) -> None:
    """Print two times and their ratio."""
    for name, spent_s in (ours, ours_s), (peer, peer_s):
        print(f"    {name:<38} {spent_s * 1e6:12.2f} us")
    ratio = ours_s / peer_s
    verdict = f"; target at most {target:.2f}x: {'met' if ratio <= target else 'MISSED'}" if target else ""
    print(f"    {ratio:.2f}x the time{verdict}\n", flush=True)


def compare_calls() -> None:
    """Time each pair in alternation, and take each side's best round."""
    key = Key(1)
    names = {
        "np": np,
        "small": np.ones(8, np.float32),
        "generator": np.random.default_rng(1),
        "random": random,
        "sample_key": sample_key,
        "key": key,
        "permutation": Permutation(10**9, key),
        "mesh": Mesh("dp=2,tp=4"),
    }
    print("  A call into the extension")
    for ours, peer in PAIRS:
        timers = [timeit.Timer(statement, globals=names) for statement in (ours, peer)]
        ours_s, peer_s = np.min([[timer.timeit(CALLS) / CALLS for timer in timers] for _ in range(ROUNDS)], 0)
        report(ours, ours_s, peer, peer_s, 2.0)


def compare_imports() -> None:
    """Time fresh interpreters, with bytecode cached as it is after an install."""
    print("  An import, after NumPy's")
    with tempfile.TemporaryDirectory() as cache:
        variables = {**os.environ, "PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        for title, first_use, target in (
            ("import rankwise", "", 0.2),
            ("the same, and a first draw", "import rankwise.random as r; r.normal(r.Key(1), 8)", None),
        ):
            command = [sys.executable, "-c", TIMED_IMPORT.format(first_use=first_use)]
            runs = [subprocess.check_output(command, env=variables).split() for _ in range(IMPORTS + 1)][1:]
            numpy_s, ours_s = (statistics.median(map(float, column)) for column in zip(*runs, strict=True))
            report(title, ours_s, "import numpy", numpy_s, target)


if __name__ == "__main__":
    compare_calls()
    compare_imports()
