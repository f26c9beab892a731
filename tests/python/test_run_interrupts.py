"""Ctrl-C and a hang-up: they finish the step and save, and are held back nowhere else."""

import contextlib
import os
import pty
import signal
import subprocess
import sys

import numpy as np
import pytest

import rankwise as rw
from harness import BIN
from rankwise import job

pytestmark = pytest.mark.usefixtures("usual_handlers")


class Requeuer:
    requests = 0

    def request_resume(self):
        self.requests += 1


@contextlib.contextmanager
def start(directory, **values):
    """Also checks that the job is not requeued."""
    requeuer = Requeuer()
    usual = {"micro_batch_size": 1, "train_iters": 5, "exit_signal_handler": True, "auto_resume": requeuer}
    try:
        with rw.Run(run_dir=directory, **usual, **values) as run:
            run.attach(weights=np.zeros(2))
            yield run
    finally:
        assert requeuer.requests == 0


def train(directory, signals, at=2, events=None, **values):
    events = [] if events is None else events
    with start(directory, **values) as run:
        for step in run.steps():
            for number in signals if step.index == at else ():
                signal.raise_signal(number)
            events.append(step.index)
        events.append("after the loop")
    return run.progress


def saved_steps(directory):
    return sorted(int(path.parent.name[5:]) for path in directory.glob("checkpoints/*/manifest.json"))


@pytest.mark.parametrize(("at", "state"), [(2, "stopped"), (4, "finished")])
def test_ctrl_c_finishes_the_step_and_saves_and_then_raises(tmp_path, caplog, at, state):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, [signal.SIGINT], at, events := [])
    assert events == list(range(at + 1))
    assert saved_steps(tmp_path) == [at + 1]
    assert job.status(tmp_path).state == state
    if state == "stopped":
        assert job.status(tmp_path).reason == "SIGINT on rank 0"
        assert "Ctrl-C again" in caplog.text


def test_a_hang_up_saves_and_stops(tmp_path):
    assert train(tmp_path, [signal.SIGHUP] * 2).stop_reason == "SIGHUP on rank 0"
    assert saved_steps(tmp_path) == [3]


@pytest.mark.parametrize(
    ("connect", "number", "reason"),
    [(pty.openpty, signal.SIGHUP, "SIGHUP"), (os.pipe, signal.SIGINT, "SIGINT"), (os.pipe, None, "program")],
)
def test_a_print_whose_reader_has_gone_does_not_lose_the_save(tmp_path, monkeypatch, connect, number, reason):
    reader, writer = connect()
    with open(writer, "w") as output, contextlib.suppress(KeyboardInterrupt):
        monkeypatch.setattr(sys, "stdout", output)
        with start(tmp_path) as run:
            for step in run.steps():
                if step.index == 2:
                    os.close(reader)
                print(step, flush=True)
                if step.index == 2 and number:
                    signal.raise_signal(number)
    assert saved_steps(tmp_path) == [3]
    assert reason in job.status(tmp_path).reason


@pytest.mark.parametrize(("count", "has_directory"), [(2, True), (1, False)])
def test_a_second_ctrl_c_or_one_with_nowhere_to_save_raises_at_once(tmp_path, count, has_directory):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path if has_directory else None, [signal.SIGINT] * count, events=(events := []))
    assert events == [0, 1]


def test_ctrl_c_outside_the_loop_raises_at_once(tmp_path):
    with start(tmp_path) as run:
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)
            next(run.steps())

    def interrupt_after_a_stop():
        with start(tmp_path, exit_interval=2) as run:
            list(run.steps())
            signal.raise_signal(signal.SIGINT)
            pytest.fail("the signal was held back")

    with pytest.raises(KeyboardInterrupt):
        interrupt_after_a_stop()


def test_ctrl_c_in_a_step_that_is_left_is_not_swallowed(tmp_path):
    def leave():
        with start(tmp_path) as run:
            for _ in run.steps():
                signal.raise_signal(signal.SIGINT)
                break

    with pytest.raises(KeyboardInterrupt):
        leave()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_a_signal_that_is_ignored_or_has_the_programs_own_handler_is_left_alone(tmp_path, number):
    calls = []
    for name, handler in ("ignored", signal.SIG_IGN), ("own", lambda *_: calls.append(1)):
        signal.signal(number, handler)
        assert train(tmp_path / name, [number]).finished
    assert calls == [1]


def test_one_key_press_that_a_launcher_also_passes_on_counts_once(tmp_path):
    def press():
        with start(tmp_path) as run:
            for _ in run.steps():
                signal.raise_signal(signal.SIGINT)
                subprocess.run(["sh", "-c", "kill -INT $PPID"], check=True)

    with pytest.raises(KeyboardInterrupt):
        press()
    assert saved_steps(tmp_path) == [1]


def test_the_trainer_saves_on_ctrl_c_although_the_reader_of_its_output_has_gone(tmp_path):
    flags = "--train-iters 1000000 --global-batch-size 1 --micro-batch-size 1 --log-interval 1 --bind none"
    command = [BIN / "rankwise-train", "--data", __file__, "--run-dir", tmp_path, *flags.split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as trainer:
        try:
            assert any(line.startswith(b"step 1/") for line in trainer.stdout)
            trainer.send_signal(signal.SIGINT)
            trainer.stdout.close()
            assert trainer.wait(60) == rw.EXIT_STOPPED
        finally:
            trainer.kill()
    status = job.status(tmp_path)
    assert (status.reason, saved_steps(tmp_path)) == ("SIGINT on rank 0", [status.step])
    requeue = subprocess.run(
        [BIN / "rankwise", "requeue", tmp_path],
        env={"SLURM_JOB_ID": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert "interrupted by hand" in requeue.stderr
