"""Statistics of each distribution, against SciPy. The keys are fixed, so no result varies between runs."""

import numpy as np
import pytest
from scipy import stats

from rankwise import random
from rankwise.key import Key

KEY = Key(2024)
COUNT = 2**18
# Strict enough to catch a wrong distribution, and loose enough for a few hundred checks.
SIGMAS, LEAST_P = 4.5, 1e-5
INF = np.inf

CONTINUOUS = [
    ("uniform", (0, 1), stats.uniform()),
    ("uniform", (-3, 5), stats.uniform(-3, 8)),
    ("normal", (0, 1), stats.norm()),
    ("normal", (-4, 0.02), stats.norm(-4, 0.02)),
    ("truncated_normal", (1, 3, -2, 2), stats.truncnorm(-2, 2, 1, 3)),
    *(
        ("truncated_normal", (0, 1, *bounds), stats.truncnorm(*bounds))
        for bounds in [(-INF, INF), (0, INF), (-0.1, 0.3), (4, 5), (-INF, -7.9), (8, 8.2), (-INF, -30)]
    ),
]


def as_float64(values, dtype):
    return ((values.astype(np.uint32) << 16).view(np.float32) if dtype == "bfloat16" else values).astype(
        float
    )


def assert_count(hits, trials, probability):
    assert stats.binomtest(int(hits), trials, probability).pvalue > LEAST_P


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("draw", "parameters", "law"), CONTINUOUS)
def test_moments_and_kolmogorov_smirnov(draw, parameters, law, dtype):
    x = getattr(random, draw)(KEY.fold(draw, str(parameters)), COUNT // 2, *parameters, dtype=dtype).astype(
        float
    )
    assert stats.kstest(x, law.cdf).pvalue > LEAST_P
    # By quadrature: SciPy's own moments cancel badly in a far tail.
    grid = np.linspace(law.ppf(1e-12), law.isf(1e-12), 20_001)
    grid = (grid[1:] + grid[:-1]) / 2
    weights, middle = law.pdf(grid), law.median()
    for order in 1, 2, 3, 4:
        powers = (x - middle) ** order
        expected = np.average((grid - middle) ** order, weights=weights)
        assert abs(powers.mean() - expected) < SIGMAS * powers.std() / np.sqrt(x.size), order


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("draw", "parameters"), [("normal", ()), ("truncated_normal", (0, 1, -INF, INF))])
def test_both_tails_have_their_mass(draw, parameters, dtype):
    x = getattr(random, draw)(KEY.fold("tails"), 2**24, *parameters, dtype=dtype)
    far = x[np.abs(x) > 3].astype(float)
    for limit in 3, 3.5, 4, 4.5, 5:
        assert_count((far > limit).sum(), x.size, stats.norm.sf(limit))
        assert_count((far < -limit).sum(), x.size, stats.norm.sf(limit))
    assert stats.kstest(np.abs(far), stats.truncnorm(3, INF).cdf).pvalue > LEAST_P


def test_neighbouring_normals_are_independent():
    cells = np.floor(stats.norm.cdf(random.normal(KEY.fold("pairs"), COUNT).astype(float)) * 16).astype(int)
    for pairs in cells, np.roll(cells, 1):
        assert stats.chisquare(np.bincount(pairs[::2] * 16 + pairs[1::2], minlength=256)).pvalue > LEAST_P


def test_neighbouring_seeds_folds_and_rows_are_independent():
    firsts = {
        "seeds": np.array([Key(seed).stream(1)[0] for seed in range(20_000)]),
        "folds": random.bits(KEY, (20_000, 1), row_ids=np.arange(20_000))[:, 0],
    }
    for name, words in firsts.items():
        for cells in words >> 29, words & 7:
            assert (
                stats.chisquare(np.bincount(cells[::2] * 8 + cells[1::2], minlength=64)).pvalue > LEAST_P
            ), name


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_types_are_rounded_float32_draws(dtype):
    torch = pytest.importorskip("torch")
    wide = torch.from_numpy(random.normal(KEY, COUNT, 0.5, 2))
    assert (
        as_float64(random.normal(KEY, COUNT, 0.5, 2, dtype=dtype), dtype)
        == wide.to(getattr(torch, dtype)).double().numpy()
    ).all()

    narrow, exact = as_float64(random.uniform(KEY, COUNT, dtype=dtype), dtype), random.uniform(KEY, COUNT)
    step = 2.0**-7 if dtype == "bfloat16" else 2.0**-10
    assert ((narrow <= exact) & (exact - narrow <= narrow * step)).all()


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
def test_no_rounding_leaves_the_bounds(dtype):
    for low, high in (0, 1), (0.1, 0.11), (-1001, -990), (1, 1 + 2**-7), (-3e-7, 3e-7):
        x = as_float64(random.uniform(KEY, COUNT, low, high, dtype=dtype), dtype)
        assert low <= x.min() <= x.max() < high
    x = as_float64(random.truncated_normal(KEY, COUNT, 1, 0.01, -2, 2, dtype=dtype), dtype)
    assert 0.98 <= x.min() < x.max() <= 1.02


@pytest.mark.parametrize("p", [0, 1e-4, 0.1, 0.5, 0.999, 1])
def test_bernoulli_and_dropout_rates(p):
    assert_count(random.bernoulli(KEY.fold("coin"), COUNT, p).sum(), COUNT, p)
    y = random.dropout(KEY.fold("drop"), np.ones(COUNT, np.float32), p)
    assert_count((y == 0).sum(), COUNT, p)
    assert_count(((y[::2] == 0) & (y[1::2] == 0)).sum(), COUNT // 2, p * p)
    assert p == 1 or (y[y != 0] == np.float32(1 / (1 - p))).all()


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (0, 6, "uint8"),
        (-128, 128, "int8"),
        (-7, 50_257, "int32"),
        (0, 3 * 2**62, "uint64"),
        (-(2**63), 2**63, "int64"),
    ],
)
def test_integers_are_uniform(low, high, dtype):
    x = random.integers(KEY.fold("dice"), COUNT, low, high, dtype=dtype).astype(object) - low
    assert 0 <= x.min() < x.max() < high - low
    bins = 6 if high - low == 6 else 8
    for cells in x * bins // (high - low), x % bins:
        assert stats.chisquare(np.bincount(cells.astype(int), minlength=bins)).pvalue > LEAST_P
