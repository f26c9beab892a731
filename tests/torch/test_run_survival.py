"""Each way that a job ends, for Run."""

import json
import os
import signal
import time
import traceback

import pytest

import rankwise as rw
from harness import BIN, run
from rankwise import checkpoint

pytest.importorskip("torch")
from run_scenarios import fit, network, open_run


def train(folder, at_step_3=lambda handle: None, **options):
    with open_run(folder, **options) as handle:
        digest = fit(handle, network(), after=lambda step: step.index == 2 and at_step_3(handle))
    return handle, digest


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    return folder, train(folder)[1]


def assert_resumes(folder, whole, after_step):
    assert checkpoint.saved_steps(folder)[-1] == after_step
    assert train(folder)[1] == whole[1]
    found = rw.diff.compare(folder, whole[0])
    assert (found.same, found.steps_compared) == (True, 6)


def exit_code_of(job):
    """Runs it in a child process."""
    if (child := os.fork()) == 0:
        try:
            job()
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def state_of(folder):
    return json.loads(run(BIN / "rankwise", "status", "--json", folder, check=False).stdout)["state"]


def test_sigkill(tmp_path, whole):
    def die(handle):
        os.kill(os.getpid(), signal.SIGKILL)

    assert exit_code_of(lambda: train(tmp_path, die, save_interval=2)) == -signal.SIGKILL
    assert state_of(tmp_path) == "failed"
    assert_resumes(tmp_path, whole, 2)


def test_the_watchdog(tmp_path, whole, capfd):
    assert (
        exit_code_of(lambda: train(tmp_path, lambda _: time.sleep(500), save_interval=2, watchdog_timeout=4))
        == 124
    )
    assert "watchdog: rank 0" in capfd.readouterr().err
    assert_resumes(tmp_path, whole, 2)


@pytest.mark.parametrize(
    ("action", "options", "step", "reason"),
    [
        (lambda handle: handle.stop(), {}, 3, "request"),
        (lambda handle: signal.raise_signal(signal.SIGUSR2), {"exit_signal": ["USR2"]}, 3, "SIGUSR2"),
        (lambda handle: None, {"exit_duration_in_mins": 1e-9}, 1, "duration"),
        (lambda handle: None, {"end_time": 1.5e9}, 1, "time limit"),
    ],
)
def test_stops(tmp_path, whole, action, options, step, reason):
    handle, _ = train(tmp_path, action, **options)
    assert reason in handle.progress.stop_reason
    assert (handle.exit_code, state_of(tmp_path)) == (rw.EXIT_STOPPED, "stopped")
    assert_resumes(tmp_path, whole, step)


def test_the_stop_command(tmp_path):
    handle, _ = train(tmp_path, lambda _: run(BIN / "rankwise", "stop", tmp_path), train_iters=10**9)
    assert "stop" in handle.progress.stop_reason
    assert checkpoint.saved_steps(tmp_path) == [handle.progress.step]


def test_a_damaged_step_is_passed_over_with_a_warning(tmp_path, whole, caplog):
    train(tmp_path, save_interval=2, exit_interval=4)
    path = tmp_path / "checkpoints" / "step-000000004" / "rank-00000.safetensors"
    content = bytearray(path.read_bytes())
    content[-5] ^= 1
    path.write_bytes(content)
    assert_resumes(tmp_path, whole, 4)
    assert "step-000000004" in caplog.text
    assert checkpoint.saved_steps(tmp_path) == [2, 6]


def test_retention(tmp_path):
    train(tmp_path, save_interval=1, keep_last=2, keep_every=3)
    assert checkpoint.saved_steps(tmp_path) == [3, 5, 6]


def test_a_second_job_on_the_directory_is_refused(tmp_path, whole):
    def start_another(handle):
        def second():
            with pytest.raises(rw.Error, match=str(os.getppid())):
                open_run(tmp_path)
            os._exit(0)

        assert exit_code_of(second) == 0

    assert train(tmp_path, start_another)[1] == whole[1]
