"""Finishing early, and stopping in a long evaluation. The file is also three ranks' script."""

import contextlib
import json
import os
import signal
import sys
import time
from pathlib import Path
from unittest import mock

import pytest

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.distributed.fsdp import fully_shard  # noqa: E402

import rankwise as rw  # noqa: E402
import rankwise.torch as rwt  # noqa: E402
from rankwise.checkpoint import saved_steps  # noqa: E402
from rankwise.torch.run import preemption  # noqa: E402

SAMPLES = torch.randn(40, 5, generator=torch.Generator().manual_seed(3))
OPTIONS = {"micro_batch_size": 2, "global_batch_size": 8, "train_iters": 6}
BEHIND = {"async_save": True, "save_interval": 2}


def attach_model(run, is_sharded=False, **more):
    model = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 1))
    if is_sharded:
        fully_shard(model)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    run.attach(model=model, optimizer=optimizer, **more)
    return model, optimizer


def update(step, model, optimizer):
    for x in step:
        model(x).square().mean().backward()
    optimizer.step()


def finishing(run_dir, leaves=False):
    taken = []
    with rwt.Run(**OPTIONS, run_dir=run_dir) as run:
        model, optimizer = attach_model(run)
        for step in run.steps(SAMPLES):
            update(step, model, optimizer)
            taken.append(step.index)
            if step.index == 2 and run.rank == run.world_size - 1:
                run.finish()
                if leaves:
                    break
    return [run.exit_code, taken]


@pytest.mark.parametrize("leaves", [False, True])
def test_a_finished_run_exits_0_and_a_restart_takes_no_step(tmp_path, leaves):
    assert finishing(None, leaves) == [0, [0, 1, 2]]
    assert finishing(tmp_path, leaves) == [0, [0, 1, 2]]
    assert finishing(tmp_path, leaves) == [0, []]
    status = rw.job.status(tmp_path)
    assert (status.state, status.saved_step, status.total_steps) == ("finished", 3, 6)
    assert "finished it early" in status.page


def test_a_finish_that_would_be_lost_or_would_follow_a_stop_is_refused(tmp_path):
    run = rwt.Run(**OPTIONS, run_dir=tmp_path / "left")
    attach_model(run)
    for _ in run.steps(SAMPLES):
        run.finish()
        break
    with pytest.raises(rw.errors.StateError, match="leave out the break"):
        run.close()
    with rwt.Run(**OPTIONS, run_dir=tmp_path / "stopped", exit_interval=1) as run:
        attach_model(run)
        list(run.steps(SAMPLES))
        with pytest.raises(rw.errors.StateError, match="no step is in progress"):
            run.finish()
    assert run.exit_code == rw.EXIT_STOPPED


def test_a_finish_reaches_a_state_that_is_saved_by_other_means():
    with rwt.Run(**OPTIONS) as run:
        attach_model(run)
        for _ in run.steps(SAMPLES):
            run.finish()
            state = run.state_dict()
    with rwt.Run(**OPTIONS) as run:
        attach_model(run)
        run.load_state_dict(state)
        assert (list(run.steps(SAMPLES)), run.finished) == ([], True)


def evaluating(
    run_dir, signal_at=None, before=None, patience_s=0, number=signal.SIGTERM, is_sharded=False, **options
):
    """Evaluates at the top of each step, and lets the result steer training. The last rank gets the signal."""
    measured, scores, outcome = [], [], None

    def measure(x):
        measured.append(step.index)
        if step.index == signal_at and run.rank == run.world_size - 1 and measured.count(signal_at) == 1:
            signal.raise_signal(number)
        return {"loss": model(x).square().mean()}

    with (
        mock.patch.object(preemption, "PATIENCE_S", patience_s),
        contextlib.suppress(SystemExit),
        rwt.Run(**OPTIONS, run_dir=run_dir, **options) as run,
    ):
        model, optimizer = attach_model(run, is_sharded, scores=scores)
        for step in run.steps(SAMPLES):
            if before:
                before(step, model, optimizer, scores)
            was_training = model.training
            model.eval()
            scores.append(run.evaluate(SAMPLES, measure)["loss"])
            model.train(was_training)
            optimizer.param_groups[0]["lr"] = 0.01 * scores[-1]
            update(step, model, optimizer)
        outcome = run.digest()
    return [run.exit_code, run.progress.step, measured.count(signal_at), outcome]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("whole")
    return run_dir, evaluating(run_dir)


def assert_resumes_exactly(run_dir, whole):
    assert evaluating(run_dir) == whole[1]
    found = rw.diff.compare(run_dir, whole[0])
    assert (found.same, found.steps_compared) == (True, 6)


@pytest.mark.usefixtures("usual_handlers")
def test_a_signal_breaks_off_an_evaluation_at_the_top_of_a_step_and_costs_nothing(tmp_path, whole, caplog):
    for index in 0, 3, 3:
        assert evaluating(tmp_path, index) == [rw.EXIT_STOPPED, index, 1, None]
        assert rw.job.status(tmp_path)[:4] == ("stopped", "signal", "SIGTERM on rank 0", index)
    assert "stopped after step 3 by SIGTERM on rank 0, in an evaluation; saved" in caplog.text
    with pytest.raises(KeyboardInterrupt):
        evaluating(tmp_path, 4, number=signal.SIGINT)
    assert rw.job.status(tmp_path).saved_step == 4
    assert_resumes_exactly(tmp_path, whole)


def test_a_short_evaluation_runs_to_its_end(tmp_path):
    assert evaluating(tmp_path, 1, patience_s=1e9)[:3] == [rw.EXIT_STOPPED, 2, 20]


@pytest.mark.parametrize(
    "change",
    [
        lambda step, model, optimizer, scores: update(step, model, optimizer),
        lambda step, model, optimizer, scores: [each.data.mul_(0.5) for each in model.parameters()],
        lambda step, model, optimizer, scores: model[3].bias.detach().add_(1),
        lambda step, model, optimizer, scores: model(SAMPLES),
        lambda step, model, optimizer, scores: optimizer.param_groups[0].update(eps=1e-3 * step.index),
        lambda step, model, optimizer, scores: scores.append(0),
    ],
    ids=["update", "swap", "one weight", "statistics", "setting", "list"],
)
def test_after_a_change_of_the_state_the_stop_waits_and_says_why(tmp_path, caplog, change):
    assert evaluating(tmp_path, 1, change)[:3] == [rw.EXIT_STOPPED, 2, 20]
    assert caplog.text.count("step 1 has changed the state") == 1


def committing(run_dir, signals=False):
    """Whether step 2, whose save is in flight, is committed before the evaluation after step 2's update has ended."""

    def measure(x):
        if signals:
            signal.raise_signal(signal.SIGTERM)
        seen.append(2 in saved_steps(run_dir))
        if not seen[-1]:
            time.sleep(0.001 * len(seen))  # The write has over a minute in all.
        return {"loss": x.mean()}

    seen = []
    with (
        mock.patch.object(preemption, "PATIENCE_S", 0),
        rwt.Run(**OPTIONS, run_dir=run_dir, **BEHIND) as run,
    ):
        model, optimizer = attach_model(run)
        for step in run.steps(SAMPLES):
            update(step, model, optimizer)
            if step.index == 2:
                run.evaluate(torch.zeros(400 * run.world_size), measure, batch_size=1)
                run.finish()
    return seen[-1]


@pytest.mark.parametrize("signals", [False, True])
def test_a_save_in_flight_is_committed_during_a_long_evaluation(tmp_path, signals):
    assert committing(tmp_path, signals)


def test_an_evaluation_is_broken_off_with_a_save_in_flight(tmp_path, whole):
    for index in 2, 5:
        assert evaluating(tmp_path, index, **BEHIND) == [rw.EXIT_STOPPED, index, 1, None]
    assert saved_steps(tmp_path) == [2, 4, 5]
    assert_resumes_exactly(tmp_path, whole)


def test_one_ranks_finish_or_signal_reaches_all(tmp_path, whole):
    from harness import launcher, run

    run(*launcher("fork", 3), sys.executable, __file__, tmp_path)
    for rank in range(3):
        finished, stopped, sharded, is_committed = json.loads((tmp_path / f"{rank}.json").read_text())
        assert finished == [0, [0, 1, 2]]
        assert is_committed
        assert (stopped, sharded) == ([rw.EXIT_STOPPED, 2, 1, None], [rw.EXIT_STOPPED, 3, 1, None])
    assert finishing(tmp_path / "finished") == [0, []]
    assert_resumes_exactly(tmp_path / "stopped", whole)


if __name__ == "__main__":
    out = Path(sys.argv[1])
    found = [finishing(out / "finished"), evaluating(out / "stopped", 2, **BEHIND)]
    found.append(evaluating(out / "stopped", 3, is_sharded=True))
    found.append(committing(out / "committed"))
    (out / f"{os.environ['RANK']}.json").write_text(json.dumps(found))
