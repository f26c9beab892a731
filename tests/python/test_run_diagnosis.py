"""What a run leaves for `diff` after a crash, and what `diff` then blames."""

import json
import types

import numpy as np
import pytest

import rankwise as rw
from rankwise.diff import compare
from thread_ranks import on_ranks


class Optimizer:
    def __init__(self, **settings):
        self.param_groups = [{"params": [], "lr": 0.5, "betas": (0.9, 0.99), "fused": None, **settings}]

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


def train(directory, comm=None, platform=None, before_update=lambda *_: None, settings=None, **options):
    usual = {"micro_batch_size": 1, "global_batch_size": 3, "train_iters": 8}
    with rw.Run(comm=comm, run_dir=directory, **usual, **options) as run:
        weights, optimizer = np.ones(6), Optimizer(**settings or {})
        run.attach(weights=weights, optimizer=optimizer)
        run.set_platform(**platform or {})
        for step in run.steps(20):
            for position, indices in run.microbatches(step):
                run.trace_samples(position, np.array(indices))
            run.trace_gradients(weights=weights)
            now = types.SimpleNamespace(index=step.index, rank=run.rank, group=optimizer.param_groups[0])
            error = before_update(now) or 0
            weights += now.group["lr"] + error


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    train(directory := tmp_path_factory.mktemp("whole"), platform={"BLAS": "old"})
    return directory


def crash(directory, size, culprits, **options):
    def fail(now):
        if now.index == 6 and now.rank in culprits:
            raise OSError("image file is truncated")

    assert all(on_ranks(size, lambda comm: train(directory, comm, before_update=fail, **options)))


@pytest.mark.parametrize(("size", "culprits"), [(1, [0]), (3, [0]), (3, [2]), (4, range(4))])
@pytest.mark.parametrize("save_interval", [None, 4])
def test_a_crash_keeps_the_completed_steps(tmp_path, whole, size, culprits, save_interval):
    crash(tmp_path, size, culprits, save_interval=save_interval)
    found = compare(tmp_path, whole)
    assert (found.same, found.steps_compared) == (True, 6)

    train(tmp_path)
    assert compare(tmp_path, whole).steps_compared == 8
    assert not (tmp_path / "trace-parts").exists()


def test_the_steps_of_a_crash_are_compared_in_earnest(tmp_path):
    crash(tmp_path / "crashed", 3, [1])
    train(tmp_path / "other", before_update=lambda now: now.index == 3)
    found = compare(tmp_path / "crashed", tmp_path / "other")
    assert (found.step, found.differs, found.cause) == (5, ["gradients"], "arithmetic")


def test_steps_that_lack_one_ranks_terms_are_left_out(tmp_path, whole):
    crash(tmp_path, 3, [0], save_interval=4)
    [part] = tmp_path.glob("trace-parts/*-rank-1-*")
    lines = part.read_text().splitlines(keepends=True)
    for kept, steps in (lines[0] + lines[1][:30], 5), (None, 4):
        part.write_text(kept) if kept else part.rename(part.with_name("1-rank-1-of-3.jsonl"))
        found = compare(tmp_path, whole)
        assert (found.same, found.steps_compared) == (True, steps)


def test_diff_names_a_learning_rate_from_the_step_that_used_it(tmp_path, whole):
    def halve(now):
        if now.index == 3:
            now.group["lr"] /= 2

    train(tmp_path, platform={"BLAS": "new"}, before_update=halve)
    found = compare(whole, tmp_path)
    assert (found.step, found.cause) == (5, "hyperparameters")
    assert found.hyperparameters == {"optimizer/0/lr": [0.5, 0.25, 4]}
    assert "optimizer/0/lr is 0.5 in" in found.page


def test_a_learning_rate_is_not_blamed_for_other_initial_weights(tmp_path, whole):
    with rw.Run(run_dir=tmp_path, micro_batch_size=1, global_batch_size=3, train_iters=1) as run:
        run.attach(weights=np.zeros(6), optimizer=Optimizer(lr=1.0))
        list(run.steps(20))
    found = compare(whole, tmp_path)
    assert (found.step, found.cause) == (0, "arithmetic")


def test_only_changes_are_traced_even_those_made_in_place(tmp_path):
    def change(now):
        now.group["lr"] *= 2 if now.index == 1 else 1
        now.group["betas"][1] = np.inf if now.index >= 2 else 0.5
        if now.index == 3:
            now.group["added"] = 7

    train(tmp_path, settings={"lr": np.array(0.5), "betas": [0.25, 0.5]}, before_update=change)
    lines = map(json.loads, (tmp_path / "trace.jsonl").read_text().splitlines())
    first = {"optimizer/0/lr": 0.5, "optimizer/0/betas/0": 0.25, "optimizer/0/betas/1": 0.5}
    changes = [{"optimizer/0/lr": 1}, {"optimizer/0/betas/1": "inf"}, {"optimizer/0/added": 7}]
    assert [line.get("hyperparameters") for line in lines] == [first, *changes, *[None] * 4]


def test_a_setting_that_left_the_tensors_equal_is_not_blamed_later(tmp_path):
    def wander(now):
        now.group["betas"] = (0.9, 0.99 if now.index else 0.5)
        return now.index == 5

    train(tmp_path / "a", trace_interval=2)
    train(tmp_path / "b", trace_interval=2, before_update=wander)
    assert compare(tmp_path / "a", tmp_path / "b").cause == "arithmetic"


def test_another_platform_is_blamed_only_if_the_numbers_differ(tmp_path, whole):
    train(tmp_path / "same", platform={"BLAS": "new"})
    assert compare(whole, tmp_path / "same").same
    train(tmp_path / "other", platform={"BLAS": "new"}, before_update=lambda now: now.index == 5)
    found = compare(whole, tmp_path / "other")
    assert (found.cause, found.platform) == ("platform", {"BLAS": ["old", "new"]})
    assert 'BLAS is "old" in' in found.page


def test_a_resume_on_another_platform_says_so_and_diff_knows_from_when(tmp_path, whole, caplog):
    for _ in range(2):
        train(tmp_path, platform={"BLAS": "old"}, exit_interval=2)
    assert not caplog.text
    train(tmp_path, platform={"BLAS": "new"}, before_update=lambda now: now.index == 5)
    assert "BLAS was old, and is now new" in caplog.text
    assert compare(whole, tmp_path).cause == "platform"


def test_ranks_on_different_platforms_are_named(tmp_path, caplog):
    assert not any(on_ranks(3, lambda comm: train(tmp_path, comm, {"GPU": "H100" if comm.rank else "A100"})))
    assert caplog.text.count("GPU is H100 on ranks 1-2, but A100 on others") == 1
    platform = rw.Checkpoint(tmp_path).metadata["platform"]
    assert platform["GPU"] == "A100 and H100"
    assert platform["CPU"] != "unknown"
