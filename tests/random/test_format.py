"""The library, the known answers and the figures in random.h, against independent references."""

import re
import runpy
from types import SimpleNamespace

import mpmath
import numpy as np
import pytest

from harness import ROOT, VECTORS
from rankwise import random
from rankwise.key import Key
from rankwise.mesh import TensorShard

reference = SimpleNamespace(**runpy.run_path(str(ROOT / "tests/random/reference.py")))


def test_the_known_answers_are_the_references(capsys):
    reference.main()
    assert capsys.readouterr().out == (VECTORS / "distributions.tsv").read_text()


def draw_bits(draw, dtype, parameters, key, shard):
    if draw == "dropout":
        p, value = parameters
        float_type = reference.FLOATS[dtype]
        x = np.full(shard.size, float_type.encode(value), f"uint{float_type.width}")
        values = random.dropout(key, x if dtype == "bfloat16" else x.view(dtype), p, shard=shard, dtype=dtype)
    elif draw == "integers":
        values = random.integers(key, shard, parameters[0], parameters[1] + 1, dtype=dtype)
    else:
        values = getattr(random, draw)(key, shard, *parameters, dtype=dtype)
    return values.view(f"u{values.itemsize}").tolist()


@pytest.mark.parametrize("draw", sorted({case[0] for case in reference.cases()}))
def test_the_library_follows_the_definition(draw):
    first, stop = 2**40 - 33, 2**40 + 70
    shard = TensorShard.flat((2**50,), first, stop)
    for number, (name, dtype, parameters) in enumerate(reference.cases()):
        if name == draw:
            key = Key(7).fold(number)
            expected = [reference.element(draw, dtype, parameters, key.words, i) for i in range(first, stop)]
            assert draw_bits(draw, dtype, parameters, key, shard) == expected, (dtype, parameters)


def test_the_polynomials_worst_errors_are_as_documented():
    page = (ROOT / "include/rankwise/random.h").read_text()
    stated = dict(re.findall(r"^ \*  \| `(\w+)` \|.*\| (\d\.\de-\d+) \|$", page, re.MULTILINE))
    assert stated.keys() == reference.COEFFICIENTS.keys()
    with mpmath.workdps(70):
        for name, _, function, (low, high), _ in runpy.run_path(
            str(ROOT / "tests/random/fit_polynomials.py")
        )["FITS"]:
            # Errors peak at and near the ends, where these points crowd. Some functions are 0 / 0 at an end.
            angles = mpmath.linspace(1e-6, mpmath.pi - 1e-6, 200)
            points = [low + (mpmath.mpf(high) - low) * mpmath.sin(angle / 2) ** 2 for angle in angles]
            worst = max(abs(mpmath.polyval(reference.COEFFICIENTS[name], x) - function(x)) for x in points)
            assert 0.9 * float(stated[name]) < worst <= float(stated[name]), name
