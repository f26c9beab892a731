import contextlib
import copy
import io
import os
import pty
import re
import signal
import sys

import pytest

import rankwise as rw
from rankwise.errors import InvalidError, MismatchError, NotFoundError, StateError

torch = pytest.importorskip("torch")
import rankwise.torch as rwt  # noqa: E402
from run_scenarios import Noisy, Odd, fit, loss_of, network, open_run  # noqa: E402


def recursive_sum(leaves):
    if len(leaves) == 1:
        return leaves[0]
    half = 1 << (len(leaves) - 1).bit_length() - 1
    return recursive_sum(leaves[:half]) + recursive_sum(leaves[half:])


def test_gradients_are_the_recursive_sum_of_autograds():
    with open_run(global_batch_size=22, train_iters=2) as run:
        model = Odd()
        twin = copy.deepcopy(model)
        run.attach(model=model)
        for step in run.steps(Noisy()):
            leaves = {name: [] for name, _ in twin.named_parameters()}
            for batch in step:
                loss_of(model, batch).backward()
                twin.zero_grad()
                loss_of(twin, batch).backward()
                for name, value in twin.named_parameters():
                    wide = torch.promote_types(value.dtype, torch.float32)
                    leaves[name].append(0 if value.grad is None else value.grad.to_dense().to(wide))
            for name, value in model.named_parameters():
                expected = recursive_sum(leaves[name])
                if value.grad is None:
                    assert name.split(".")[0] in ("unused", "frozen")
                else:
                    assert torch.equal(value.grad.to_dense(), expected.to(value.dtype)), name


@pytest.mark.parametrize("shuffle", [True, False])
def test_each_epoch_reads_every_sample_once(shuffle):
    with open_run(train_iters=5) as run:
        run.attach(model=network())
        seen = [
            index
            for step in run.steps(range(23), shuffle=shuffle)
            for batch in step
            for index in batch.tolist()
        ]
    assert sorted(seen[:23]) == sorted(seen[23:46]) == list(range(23))
    assert (seen[:23] == seen[23:46]) != shuffle


def test_no_two_samples_micro_batches_or_steps_share_random_numbers():
    class Draws(Noisy):
        def __getitem__(self, index):
            return torch.rand((), dtype=torch.float64)

    with open_run() as run:
        draws = [torch.rand((), dtype=torch.float64).item()]
        run.attach(model=network())
        for step in run.steps(Draws()):
            for _ in range(2):
                draws.append(torch.rand((), dtype=torch.float64).item())
                draws += [torch.rand((), dtype=torch.float64).item() for _ in step]
            draws += [value for batch in step for value in batch.tolist()]
    assert len(set(draws)) == len(draws) == 1 + 6 * (2 * 6 + 10)


def test_evaluation_is_a_plain_mean_and_leaves_training_alone():
    with open_run() as run:
        expected = fit(run, network())
    with open_run() as run:
        model = network()
        model[1].eval()

        def measure(batch):
            assert not (model.training or torch.is_grad_enabled())
            return {"mean": batch.double().mean(), "largest": (batch.max(), 1)}

        def evaluate(step):
            found = run.evaluate(range(11), measure, batch_size=4)
            assert found == {"mean": 5, "largest": (3 + 7 + 10) / 3}
            assert found.sums["mean"] == 55
            assert [module.training for module in model] == [True, False, True, True]

        assert fit(run, model, after=evaluate) == expected


def test_metrics_reach_tensorboard_once_across_a_resume(tmp_path):
    accumulator = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    losses = []
    for options in ({"exit_interval": 4}, {}):
        with open_run(tmp_path, **options) as run:
            fit(run, network(), after=lambda step: losses.append(step.metrics["loss"]))
    points = accumulator.EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    assert [point.step for point in points] == [1, 2, 3, 4, 5, 6]
    assert [point.value for point in points] == pytest.approx(losses)


def test_saving_by_other_means():
    def train(saved=None):
        with open_run() as run:
            model, kept = network(), io.BytesIO()
            optimizer = torch.optim.AdamW(model.parameters(), 0.05)
            parts = {"model": model, "optimizer": optimizer, "run": run}
            for name, state in (saved or {}).items():
                parts[name].load_state_dict(state)

            def keep(step):
                if step.index == 3:
                    torch.save({name: part.state_dict() for name, part in parts.items()}, kept)

            return fit(run, model, optimizer=optimizer, after=keep), kept.getvalue()

    digest, kept = train()
    assert train(torch.load(io.BytesIO(kept))) == (digest, b"")


def test_starting_from_another_runs_weights(tmp_path):
    with open_run(tmp_path / "old") as run:
        old = torch.compile(network(), backend="eager")
        digest = fit(run, old)
    with open_run(tmp_path / "new", seed=5) as run:
        model = network()
        rwt.load_weights(model, tmp_path / "old")
        run.attach(model=model)
        assert (run.digest("model"), run.progress.step) == (digest, 0)
    with pytest.raises(NotFoundError, match=r"only \['model', 'optimizer'"):
        rwt.load_weights(model, tmp_path / "old", name="ema")


@pytest.mark.parametrize(("leaves_at", "saved"), [("the top", [3]), ("the optimizer", [2]), ("the end", [4])])
def test_leaving_the_outer_loop_saves_only_whole_steps(tmp_path, leaves_at, saved):
    def train(folder, leaves_at=None):
        with open_run(folder, save_interval=2, keep_last=1) as run:
            model = network()
            optimizer = torch.optim.AdamW(model.parameters(), 0.05)
            scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
            run.attach(model=model, optimizer=optimizer, scheduler=scheduler)
            for step in run.steps(Noisy()):
                if (step.index, leaves_at) == (3, "the top"):
                    break
                for batch in step:
                    loss_of(model, batch).backward()
                optimizer.step()
                if (step.index, leaves_at) == (3, "the optimizer"):
                    break
                scheduler.step()
                if (step.index, leaves_at) == (3, "the end"):
                    break
            return run.digest()

    refusal = pytest.raises(StateError, match=r"middle of step 3, before scheduler\.step\(\).* run\.stop\(\)")
    with refusal if saved == [2] else contextlib.nullcontext():
        train(tmp_path / "left", leaves_at)
    assert rw.checkpoint.saved_steps(tmp_path / "left") == saved
    assert train(tmp_path / "left") == train(tmp_path / "whole")
    found = rw.diff.compare(tmp_path / "left", tmp_path / "whole")
    assert (found.same, found.steps_compared) == (True, 6)


def test_a_save_inside_a_step_waits_for_its_end_and_a_failure_saves_nothing(tmp_path):
    def after(step):
        if step.index == 1:
            run.save()
        if step.index == 3:
            raise KeyError("a bug")

    with pytest.raises(KeyError), open_run(tmp_path) as run:
        fit(run, network(), after=after)
    assert rw.checkpoint.saved_steps(tmp_path) == [2]
    assert rw.checkpoint.lease_holder(tmp_path) is None


def test_settings_and_handlers_are_put_back_and_threads_return_on_resume(tmp_path):
    caught, before = [], torch.get_num_threads()
    earlier = signal.signal(signal.SIGUSR1, lambda *_: caught.append(1))
    with open_run(tmp_path, threads=3, train_iters=1) as run:
        assert torch.are_deterministic_algorithms_enabled()
        fit(run, network())
    with open_run(tmp_path) as run:
        fit(run, network(), after=lambda _: caught.append(torch.get_num_threads()))
    signal.raise_signal(signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, earlier)
    assert caught == [3] * 5 + [1]
    assert (torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()) == (before, False)


def test_progress_is_lines_in_a_log_and_a_bar_on_a_terminal(capsys, monkeypatch):
    with open_run(log_interval=2, exit_interval=5) as run:
        fit(run, network(), progress=True)
    lines = capsys.readouterr().err.splitlines()[-3:]
    assert [line.split("  ")[0] for line in lines[:2]] == ["step 2/6", "step 4/6"]
    assert lines[2].startswith("stopped after step 5 by --exit-interval; not saved")

    reader, writer = pty.openpty()
    with open(reader, "rb", 0) as screen, open(writer, "w") as terminal, open_run() as run:
        monkeypatch.setattr(sys, "stderr", terminal)
        fit(run, network(), progress=True)
        shown = b""
        while b"6/6" not in shown or not shown.endswith(b"\n"):
            shown += os.read(screen.fileno(), 9999)
        assert re.search(r"\rstep 6/6  \|\S{20}\|  loss ", shown.decode())


@pytest.mark.parametrize(
    ("dataset", "options", "words"),
    [
        (object(), {}, "has no length"),
        ({1, 2}, {}, "has no length"),
        (iter(()), {}, "stream is empty"),
        ([], {}, "is empty"),
        (torch.utils.data.DataLoader([1]), {}, "give it the loader's data set"),
        ([1], {"batch_size": 2}, "leave out batch_size"),
    ],
)
def test_a_data_set_that_cannot_be_indexed_is_refused(dataset, options, words):
    with open_run() as run:
        run.attach(model=network())
        with pytest.raises(InvalidError, match=words):
            list(run.steps(dataset, **options))


def test_calls_out_of_order_are_refused(tmp_path):
    with open_run() as run:
        with pytest.raises(StateError, match="attach"):
            run.steps(Noisy())
        with pytest.raises(InvalidError, match='cannot attach "rate", a float'):
            run.attach(rate=0.1)
    with pytest.raises(StateError, match="closed"):
        run.timers("forward")

    def inner(action):
        with open_run() as run:
            model = network()
            optimizer = torch.optim.SGD(model.parameters())
            model[0].requires_grad_(False)
            run.attach(model=model, optimizer=optimizer)
            for step in run.steps(Noisy()):
                for batch in step:
                    action(model, optimizer, step)
                    loss_of(model, batch).backward()

    with pytest.raises(StateError, match=r"keep optimizer\.step\(\) after it"):
        inner(lambda model, optimizer, step: optimizer.step())
    with pytest.raises(StateError, match="unfrozen inside the inner loop"):
        inner(lambda model, optimizer, step: model.requires_grad_(True))
    with pytest.raises(InvalidError, match=r'"loss" is a Tensor of shape \(2,\)'):
        inner(lambda model, optimizer, step: step.log(loss=torch.ones(2)))


def test_a_resume_that_does_not_fit_is_refused_and_harms_nothing(tmp_path):
    with open_run(tmp_path, exit_interval=2) as run:
        fit(run, network())
    with pytest.raises(MismatchError, match='has no "ema"'), open_run(tmp_path) as run:
        run.attach(ema=network())
    with pytest.raises(RuntimeError, match="Missing key"), open_run(tmp_path) as run:
        run.attach(model=torch.nn.Linear(6, 3))
    with pytest.raises(MismatchError, match="24 samples"), open_run(tmp_path) as run:
        fit(run, network(), dataset=[0] * 24)
    assert os.listdir(tmp_path / "checkpoints") == ["step-000000002"]
    with open_run(tmp_path) as resumed:
        digest = fit(resumed, network())
    with open_run() as whole:
        assert fit(whole, network()) == digest
