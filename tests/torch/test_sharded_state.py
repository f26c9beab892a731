"""The state of a sharded model, and clipping. support/sharded_state.py has the cases, which share one launch."""

import json
import sys

import pytest

from harness import BIN, launcher, run

pytest.importorskip("torch")
cases = pytest.importorskip("sharded_state")

LONG = ["optimizers_that_are_served_give_a_plain_models_bits", "another_cut_and_mixed_precision_resume"]
QUICK = [name for name in cases.CASES if name not in LONG]

pytestmark = pytest.mark.slow


def launch(folder, names):
    run(*launcher("fork", 4), sys.executable, cases.__file__, folder, *names)
    return folder


def check(folder, name):
    for rank in range(4):
        failure = json.loads((folder / f"rank-{rank}.json").read_text())[name]
        assert failure is None, failure


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return launch(tmp_path_factory.mktemp("sharded"), QUICK)


@pytest.mark.parametrize("name", QUICK)
def test_on_four_ranks(folder, name):
    check(folder, name)


@pytest.mark.exhaustive
def test_other_optimizers_and_cuts(tmp_path):
    launch(tmp_path, LONG)
    for name in LONG:
        check(tmp_path, name)


@pytest.mark.parametrize("moved", ["plain-fsdp", "fsdp-hsdp", "hsdp-plain"])
def test_diff_calls_a_sharded_and_a_replicated_run_the_same(folder, moved):
    runs = folder / "any_layout_resumes_on_any_other"
    run(BIN / "rankwise", "diff", runs / "whole", runs / moved)
