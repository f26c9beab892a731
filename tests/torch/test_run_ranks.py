import json
import sys

import pytest

from harness import BIN, launcher, run

torch = pytest.importorskip("torch")
scenarios = pytest.importorskip("run_scenarios")

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("three")


@pytest.fixture(scope="module")
def ranks(folder):
    run(*launcher("torchrun", 3), sys.executable, scenarios.__file__, folder)
    return [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(3)]


@pytest.mark.parametrize("name", scenarios.INVARIANT)
@pytest.mark.filterwarnings("ignore:Detected call of `lr_scheduler")  # After a step that overflowed.
def test_three_ranks_equal_one(ranks, folder, tmp_path, name):
    alone = scenarios.run_all(tmp_path, {name: scenarios.INVARIANT[name]})[name]
    assert [rank[name]["result"] for rank in ranks] == [alone["result"]] * 3
    if (tmp_path / name).exists():
        run(BIN / "rankwise", "diff", tmp_path / name, folder / name)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("an_exception", ["ZeroDivisionError: division by zero"]),
        ("leaving_the_inner_loop", ["the inner loop of step 0 has not run to its end"]),
        ("weights_that_differ", ["MismatchError", "model/3.bias", "rank 2"]),
        ("a_flipped_bit", ["MismatchError", "after step 4", "model/0.weight", "rank 1"]),
        ("a_wrapped_model", ["DistributedDataParallel", "attach it unwrapped"]),
        ("data_sets_that_differ", ["rank 2 has other samples than rank 0"]),
        ("options_that_differ", ["seed", "rank 2"]),
        ("drift_without_a_run_directory", ["model/0.weight", "rank"]),
        ("drift_before_a_break", ['replicas of "model/0.weight" differ on ranks 0 and 1']),
        ("a_break_at_two_points", ["run.stop()"]),
        ("synchronized_batch_norm", ['"model/0" is a SyncBatchNorm']),
        ("statistics_from_a_ranks_own_batch", ["otherwise than rank 0, outside the inner loop"]),
        ("a_gradient_from_a_ranks_own_batch", ["other gradients on each rank"]),
        ("a_generator_that_is_drawn_from_late", ['the inner loop changes "noise']),
        ("a_counter_that_starts_late", ['changes the buffer "model/count"']),
    ],
)
def test_a_fault_reaches_every_rank_with_its_cause(ranks, name, words):
    for rank in ranks:
        assert all(word in rank[name]["error"] for word in words), rank[name]


def test_a_failure_is_heard_at_once_although_forked_children_hold_the_sockets(ranks):
    assert not any("waited" in rank["an_exception"]["error"] for rank in ranks)


def test_a_rank_that_leaves_alone_is_named(ranks):
    for rank in ranks[:2]:
        assert 'rank 2 in "leaving the loop without run.stop()' in rank["leaving_the_outer_loop"]["error"]


def test_a_stalled_rank_is_named_at_the_deadline(ranks):
    errors = [rank["a_stalled_rank"]["error"] for rank in ranks]
    assert any("waited 1 s in the end of a step: no answer from rank" in error for error in errors), errors
