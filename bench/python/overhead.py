"""What Python pays for rankwise: a call beside a small NumPy call, and the import beside NumPy's."""

import os
import statistics
import subprocess
import sys
import tempfile
import timeit

import numpy as np
from timing import report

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
SHOWN = "random.normal(key, 8)"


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
    for ours, peer in PAIRS:
        timers = [timeit.Timer(statement, globals=names) for statement in (ours, peer)]
        ours_s, peer_s = np.min([[timer.timeit(CALLS) / CALLS for timer in timers] for _ in range(ROUNDS)], 0)
        report(ours, ours_s, peer, peer_s, show="table" if ours == SHOWN else "detail")


def compare_imports() -> None:
    """Time fresh interpreters, with bytecode cached as it is after an install."""
    with tempfile.TemporaryDirectory() as cache:
        variables = {**os.environ, "PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        for title, first_use in (
            ("import rankwise", ""),
            ("import rankwise, and a first draw", "import rankwise.random as r; r.normal(r.Key(1), 8)"),
        ):
            command = [sys.executable, "-c", TIMED_IMPORT.format(first_use=first_use)]
            runs = [subprocess.check_output(command, env=variables).split() for _ in range(IMPORTS + 1)][1:]
            numpy_s, ours_s = (statistics.median(map(float, column)) for column in zip(*runs, strict=True))
            report(title, ours_s, "import numpy", numpy_s, show="detail")


if __name__ == "__main__":
    compare_calls()
    compare_imports()
