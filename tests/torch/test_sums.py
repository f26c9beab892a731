"""The gradient sum in both orders, replicated and sharded, on the host and as on a GPU. sum_cases.py has the cases."""

import re
import sys
from pathlib import Path

import pytest

from harness import launcher, run

pytest.importorskip("torch")
CASES = Path(__file__).with_name("sum_cases.py")

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("ranks", "names"),
    [
        (1, ["unusual_models", "sharded_models", "on_a_device"]),
        (2, []),
        (3, ["scripts_that_touch_their_gradients", "on_a_device"]),
        pytest.param(3, [], marks=pytest.mark.exhaustive),
        (4, ["on_a_device"]),
        pytest.param(4, [], marks=pytest.mark.exhaustive),
    ],
)
def test_sums_equal_plain_ones(ranks, names):
    done = run(*launcher("fork", ranks), sys.executable, CASES, *names)
    cases = re.findall(r"\w+", re.findall(r"CASES = \[(.*?)\]", CASES.read_text(), re.S)[0])
    assert sorted(re.findall(r"passed (\w+)", done.stdout)) == sorted(names or cases)
