"""Random fills on one thread, beside PyTorch, NumPy, JAX and MKL. Every side writes float32.

Run with the package importable, as in `PYTHONPATH=build/python python bench/python/random_fill.py`.
requirements.txt lists the optional peers.
"""

import importlib
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from timing import report

import rankwise
from rankwise import random
from rankwise.key import Key

COUNT = 102_400
P = 0.1
ROUNDS = 21
ROUND_S = 0.004

Call = Callable[[], object]
Calls = dict[str, Call]


def ours() -> Calls:
    """Fills into a tensor that exists."""
    key, out, x = Key(0), np.empty(COUNT, np.float32), np.ones(COUNT, np.float32)
    return {
        "uniform": lambda: random.uniform(key, out=out, threads=1),
        "normal": lambda: random.normal(key, out=out, threads=1),
        "truncated normal": lambda: random.truncated_normal(key, out=out, threads=1),
        "dropout": lambda: random.dropout(key, x, P, threads=1),
    }


def pytorch(torch: Any) -> Calls:
    """Its in-place fills. Dropout allocates its result, as ours does here."""
    torch.set_num_threads(1)
    out, x = torch.empty(COUNT), torch.ones(COUNT)
    return {
        "uniform": out.uniform_,
        "normal": out.normal_,
        "truncated normal": lambda: torch.nn.init.trunc_normal_(out),
        "dropout": lambda: torch.nn.functional.dropout(x, P),
    }


def numpy(module: Any) -> Calls:
    """Its default generator, PCG64."""
    generator, out, x = module.random.default_rng(0), np.empty(COUNT, np.float32), np.ones(COUNT, np.float32)
    scale = np.float32(1 / (1 - P))
    return {
        "uniform": lambda: generator.random(dtype=np.float32, out=out),
        "normal": lambda: generator.standard_normal(dtype=np.float32, out=out),
        "dropout": lambda: x * (generator.random(dtype=np.float32, out=out) >= P) * scale,
    }


def jax(module: Any) -> Calls:
    """Its default generator, Threefry, compiled beforehand."""
    key, x, draw = module.random.key(0), module.numpy.ones(COUNT), module.random

    def compiled(function: Callable[[Any, Any], Any]) -> Call:
        jitted = module.jit(function)
        return lambda: jitted(key, x).block_until_ready()

    return {
        "uniform": compiled(lambda k, _: draw.uniform(k, (COUNT,))),
        "normal": compiled(lambda k, _: draw.normal(k, (COUNT,))),
        "truncated normal": compiled(lambda k, _: draw.truncated_normal(k, -2, 2, (COUNT,))),
        "dropout": compiled(
            lambda k, y: module.numpy.where(draw.bernoulli(k, 1 - P, y.shape), y / (1 - P), 0)
        ),
    }


def mkl(generator: str) -> Callable[[Any], Calls]:
    """MKL's float32 routines, which mkl_random does not wrap, from the library that it loads."""

    def calls(_: Any) -> Calls:
        import ctypes

        with open("/proc/self/maps") as maps:
            library = ctypes.CDLL(next(line.split()[-1] for line in maps if "libmkl_rt" in line))
        number = {"SFMT19937": 13, "Philox": 16}[generator] << 20
        stream, out = ctypes.c_void_p(), np.empty(COUNT, np.float32)
        if library.vslNewStream(ctypes.byref(stream), number, 1) != 0:
            raise ImportError(f"MKL has no {generator}")
        arguments = (stream, COUNT, out.ctypes.data_as(ctypes.c_void_p), ctypes.c_float(0), ctypes.c_float(1))
        standard, inverse_cdf = 0, 2
        return {
            "uniform": lambda: library.vsRngUniform(standard, *arguments),
            "normal": lambda: library.vsRngGaussian(inverse_cdf, *arguments),
        }

    return calls


PEERS: list[tuple[str, str, Callable[[Any], Calls]]] = [
    ("PyTorch", "torch", pytorch),
    ("NumPy", "numpy", numpy),
    ("JAX", "jax", jax),
    ("MKL Philox", "mkl_random", mkl("Philox")),
    ("MKL SFMT19937", "mkl_random", mkl("SFMT19937")),
]


def seconds(call: Call, calls: int) -> float:
    """The mean CPU time of one call, which other work on the machine hardly changes."""
    start = time.process_time()
    for _ in range(calls):
        call()
    return (time.process_time() - start) / calls


def race(first: Call, second: Call) -> tuple[float, float, float]:
    """Alternate the two. Return their median times, and the median of the second's time over the first's."""
    first(), second()
    counts = [max(1, int(ROUND_S / seconds(call, 3))) for call in (first, second)]
    rounds = [(seconds(first, counts[0]), seconds(second, counts[1])) for _ in range(ROUNDS)]
    ours_s, peer_s = (statistics.median(side) for side in zip(*rounds, strict=True))
    return ours_s, peer_s, statistics.median(b / a for a, b in rounds)


def compare(title: str, call: Call, peer: str, peer_call: Call) -> None:
    """Print one comparison."""
    ours_s, peer_s, speed = race(call, peer_call)
    report(title, COUNT / ours_s / 1e9, peer, COUNT / peer_s / 1e9, "G/s", speed)


def compare_small_call() -> None:
    """The fixed cost of a draw."""
    key, generator = Key(0), np.random.default_rng(0)
    ours_s, peer_s, speed = race(lambda: random.uniform(key, 8), lambda: generator.random(8, np.float32))
    report("uniform, 8 elements", ours_s, "NumPy", peer_s, ratio=speed)


def main() -> None:
    """Run every comparison whose peer is installed."""
    # JAX sizes its thread pool by the affinity mask.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print(f"random fills on one CPU, in CPU time, with the {rankwise.kernel()} kernel")
    calls = ours()
    for peer, module, make in PEERS:
        try:
            peer_calls = make(importlib.import_module(module))
        except ImportError as error:
            print(f"  {peer} is absent ({error}); bench/python/requirements.txt lists the optional peers")
            continue
        for title, peer_call in peer_calls.items():
            compare(title, calls[title], peer, peer_call)
    compare_small_call()


if __name__ == "__main__":
    main()
