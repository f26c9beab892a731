"""Wherever a script saves and evaluates, its resume shuffles as the unbroken run does. One process is enough."""

import faulthandler
import os
import signal

import pytest

accelerate = pytest.importorskip("accelerate")
import torch  # noqa: E402
from torch.utils.data import DataLoader  # noqa: E402

from rankwise.integrations.accelerate import Accelerator  # noqa: E402

ROWS = torch.randn(16, 3, generator=torch.Generator().manual_seed(1))
EPOCHS = 4


@pytest.fixture(autouse=True)
def fresh_state():
    yield
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)


class CrashError(Exception):
    pass


class Script:
    """An epoch has four steps."""

    def __init__(self, folder, checkpoint=None, prepares_loaders=True, crashes_at=None):
        torch.manual_seed(0)
        self.folder, self.crashes_at = folder, crashes_at
        self.accelerator = Accelerator(cpu=True, global_batch_size=4)
        model = torch.nn.Linear(3, 1)
        self.model, self.optimizer = self.accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1))
        if prepares_loaders:
            self.prepare_loaders()
            self.second = self.accelerator.prepare(DataLoader(ROWS[:8], 4, shuffle=True))
        if checkpoint:
            self.accelerator.load_state(folder / str(checkpoint))
        self.first_step, self.epochs = self.steps, range(self.accelerator.completed_epochs, EPOCHS)

    def prepare_loaders(self, **for_held_out):
        loaders = DataLoader(ROWS, 4, shuffle=True), DataLoader(ROWS[:6], 2, **for_held_out)
        self.loader, self.held_out = self.accelerator.prepare(*loaders)

    @property
    def steps(self):
        return self.accelerator.completed_steps

    def step(self, batch):
        self.accelerator.backward((self.model(batch) - 1).square().mean())
        self.optimizer.step()
        self.optimizer.zero_grad()

    def epoch(self, loader):
        for batch in loader:
            self.step(batch)

    @torch.no_grad()
    def evaluate(self):
        for number, batch in enumerate(self.held_out):
            self.model(batch)
            if number and self.steps == self.crashes_at:
                self.accelerator._open.abandon(CrashError())  # As at exit.
                raise CrashError

    def save(self):
        self.accelerator.save_state(self.folder / str(self.steps))

    def end(self):
        self.accelerator.end_training()
        return self.model.weight.tolist()


def after_each_epoch(script):
    for _ in script.epochs:
        script.epoch(script.loader)
        script.save()
        script.evaluate()


def after_some_steps(script):
    for _ in script.epochs:
        for batch in script.loader:
            script.step(batch)
            if script.steps % 2 == 0:
                script.save()
                script.evaluate()


def at_the_top(*deeds, is_guarded):
    def train(script):
        for _ in script.epochs:
            for batch in script.loader:
                if script.steps % 2 == 0 and not (is_guarded and script.steps == script.first_step):
                    for deed in deeds:
                        deed(script)
                script.step(batch)

    return train


def through_the_empty_rest(script):
    if script.first_step:
        script.epoch(script.accelerator.skip_first_batches(script.loader, 4))
    after_some_steps(script)


def with_two_loaders(script):
    while script.steps < 18:
        script.epoch(script.loader)
        script.epoch(script.second)
        script.save()
        script.evaluate()


def before_training(script):
    if not script.folder.exists():
        script.save()
        script.evaluate()
    script.epoch(script.loader)


def with_new_loaders(script):
    for _ in script.epochs:
        script.prepare_loaders(num_workers=1, persistent_workers=True)
        for batch in script.loader:
            script.step(batch)
            if script.steps == 6:
                script.save()
        script.evaluate()


SHAPES = {
    "after each epoch": (after_each_epoch, [8]),
    "after some steps": (after_some_steps, [6, 8]),
    "through the empty rest": (through_the_empty_rest, [8]),
    "with two loaders": (with_two_loaders, [6]),
    "with new loaders": (with_new_loaders, [6]),
    **{
        f"{first.__name__} first at the top, {'guarded' if is_guarded else 'again'}": (
            at_the_top(first, second, is_guarded=is_guarded),
            [6, 8],
        )
        for first, second in [(Script.save, Script.evaluate), (Script.evaluate, Script.save)]
        for is_guarded in (False, True)
    },
}


def weights(train, folder, checkpoint=None, **more):
    script = Script(folder, checkpoint, train is not with_new_loaders, **more)
    train(script)
    return script.end()


@pytest.mark.parametrize("shape", SHAPES)
def test_a_resume_ends_as_the_unbroken_run(tmp_path, shape):
    train, checkpoints = SHAPES[shape]
    expected = weights(train, tmp_path)
    for checkpoint in checkpoints:
        assert weights(train, tmp_path, checkpoint) == expected, checkpoint


def test_a_resume_from_before_the_first_step(tmp_path):
    assert weights(before_training, tmp_path / "run") == weights(before_training, tmp_path / "run", "0")


@pytest.mark.parametrize(
    ("shape", "step"),
    [("after each epoch", 8), ("after some steps", 6), ("save first at the top, guarded", 8)],
)
def test_a_job_that_dies_in_the_evaluation_after_its_save_resumes_alike(tmp_path, shape, step):
    train, _ = SHAPES[shape]
    with pytest.raises(CrashError):
        weights(train, tmp_path / "broken", crashes_at=step)
    assert weights(train, tmp_path / "broken", step) == weights(train, tmp_path / "whole")


@pytest.mark.parametrize("limit", [6, 8])
def test_a_final_test_leaves_no_trace_in_a_run_that_is_extended(tmp_path, limit):
    def until(last):
        def train(script):
            for _ in script.epochs:
                for batch in script.loader:
                    script.step(batch)
                    if script.steps == last:
                        script.save()
                        break
                if script.steps == last:
                    break
            script.evaluate()

        return train

    weights(until(limit), tmp_path)
    assert weights(until(16), tmp_path, limit) == weights(until(16), tmp_path)


def test_a_checkpoint_that_the_script_has_moved_is_left_alone(tmp_path):
    script = Script(tmp_path)
    script.save()
    moved = (tmp_path / "0").rename(tmp_path / "moved") / "rankwise.json"
    saved = moved.read_text()
    script.epoch(script.loader)
    script.end()
    assert (moved.read_text(), list(tmp_path.iterdir())) == (saved, [moved.parent])


def test_the_scripts_own_handlers_of_sigusr1_stay(tmp_path):
    with (tmp_path / "stacks").open("w") as stacks:
        faulthandler.register(signal.SIGUSR1, stacks)
        script = Script(tmp_path)
        os.kill(os.getpid(), signal.SIGUSR1)
        script.epoch(script.loader)
        script.end()
        faulthandler.unregister(signal.SIGUSR1)
    assert "most recent call first" in (tmp_path / "stacks").read_text()

    heard, script = [], Script(tmp_path)
    before = signal.signal(signal.SIGUSR1, lambda number, _: heard.append(number))
    script.end()
    signal.raise_signal(signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, before)
    assert heard == [signal.SIGUSR1]
