"""rankwise diff, status, stop and requeue, and their Python modules, over real runs of rankwise-train."""

import json
import os
import random
import signal
import time

import pytest

from harness import BIN, BUILD, MPI_LAUNCHERS, ROOT, TEST_BIN, descendants, launcher, run, started, wait_until
from rankwise import diff, job
from rankwise.errors import NotFoundError, StateError

NO_SLURM = {name: None for name in os.environ if name.startswith("SLURM_")}


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    text = tmp_path_factory.mktemp("data") / "text.txt"
    text.write_text("".join(random.Random(0).choices("abcdefgh ", k=5000)))
    shape = ["--hidden-size", 16, "--num-layers", 1, "--seq-length", 8, "--log-interval", 100000]
    batches = ["--global-batch-size", 6, "--micro-batch-size", 1, "--train-iters", 8, "--bind", "none"]
    return lambda run_dir, *more: [
        BIN / "rankwise-train",
        "--data",
        text,
        *shape,
        *batches,
        "--run-dir",
        run_dir,
        *more,
    ]


@pytest.fixture(scope="module")
def reference(train, tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("reference")
    run(*train(run_dir))
    return run_dir


def rankwise(*words, **options):
    return run(BIN / "rankwise", *words, check=False, **options)


@pytest.mark.parametrize("kind", MPI_LAUNCHERS)
def test_runs_on_different_layouts_are_the_same(train, reference, tmp_path, kind):
    run(*launcher(kind, 4), *train(tmp_path, "--tensor-model-parallel-size", 2))
    result = rankwise("diff", reference, tmp_path)
    assert result.returncode == 0
    assert result.stdout == "same: no difference in the 8 steps that both have, up to step 8\n"


def test_diff_gives_the_command_and_python_one_answer(train, reference, tmp_path):
    run(*train(tmp_path, "--lr", 0.02))
    page, as_json = rankwise("diff", reference, tmp_path), rankwise("diff", "--json", reference, tmp_path)
    assert page.returncode == as_json.returncode == 1
    found = diff.compare(reference, tmp_path)
    assert (found.same, found.step, found.cause) == (False, 2, "options")
    assert found.differs == ["loss", "gradients"]
    assert found.options == {"lr": [0.01, 0.02]}
    assert (found.tensors[0], found.tensor_step) == ("model/embedding.weight", 8)
    assert str(found) == page.stdout
    assert found._asdict() == {**json.loads(as_json.stdout), "page": page.stdout}


def test_diff_exits_2_when_it_cannot_tell(reference, tmp_path):
    for words in [[reference], [reference, tmp_path], ["--fast", reference, reference]]:
        result = rankwise("diff", *words)
        assert (result.returncode, result.stdout) == (2, "")
    assert f"{tmp_path}/trace.jsonl" in rankwise("diff", reference, tmp_path).stderr
    with pytest.raises(NotFoundError):
        diff.compare(reference, tmp_path)
    os.mkfifo(tmp_path / "trace.jsonl")
    assert "not a regular file" in rankwise("diff", reference, tmp_path).stderr
    with open("/dev/full", "w") as full:
        assert rankwise("diff", reference, reference, stdout=full).returncode == 2


def test_the_manuals_program_stops_and_then_finishes(tmp_path):
    source = (ROOT / "docs" / "c.md").read_text("utf-8").split("```c\n")[1].split("```")[0]
    library = [f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-lrankwise"]
    run(
        "cc",
        "-Wall",
        "-Werror",
        f"-I{ROOT}/include",
        "-xc",
        "-",
        *library,
        "-o",
        tmp_path / "a",
        input=source,
    )
    words = [
        "--micro-batch-size",
        1,
        "--train-iters",
        10,
        "--run-dir",
        tmp_path / "out",
        "--exit-interval",
        6,
    ]
    assert [run(tmp_path / "a", *words, check=False).returncode for _ in range(2)] == [75, 0]


def wait_for_steps(run_dir):
    wait_until(lambda: (run_dir / "status.json").exists() and job.status(run_dir).step > 0)


def test_status_follows_a_run_that_is_stopped_and_then_finished(train, tmp_path):
    with started(*train(tmp_path, "--train-iters", 10**9)) as process:
        wait_for_steps(tmp_path)
        running = job.status(tmp_path)
        assert (running.state, running.pid, running.saved_step) == ("running", process.pid, None)
        assert running.samples_per_second == pytest.approx(6 * running.steps_per_second)
        assert " to go\n" in str(running)
        stop = rankwise("stop", "--wait", tmp_path)
        assert process.wait() == 75
        assert "by the stop file; saved" in process.stdout.read()
    assert stop.returncode == 0
    assert stop.stdout.startswith("state:      stopped\nreason:     the stop file\n")

    stopped = json.loads(rankwise("status", "--json", tmp_path).stdout)
    assert (
        stopped.items()
        >= {"stop": "stop_file", "saved_step": stopped["step"], "stop_requested": False}.items()
    )
    assert stopped["saved_at"] == pytest.approx(time.time(), abs=120)
    with pytest.raises(StateError, match="no job is running"):
        job.stop(tmp_path)

    run(*train(tmp_path, "--train-iters", stopped["step"] + 3))
    finished = job.status(tmp_path)
    assert (finished.state, finished.reason, finished.step) == ("finished", None, stopped["step"] + 3)
    assert rankwise("stop", tmp_path).returncode == 1
    assert not (tmp_path / "stop").exists()


def test_a_run_that_is_past_its_length_says_so(train, tmp_path):
    run(*train(tmp_path))
    assert run(*train(tmp_path)).stderr == ""
    assert "at step 8, past step 6 where --train-iters" in run(*train(tmp_path, "--train-iters", 6)).stderr
    assert "step:       8 (past the 6 that the last start asked for)" in str(job.status(tmp_path))


def test_a_copy_without_manifests_is_refused_and_left_as_it_is(train, tmp_path):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*.*") if "tfevents" not in path.name}

    run(*train(tmp_path, "--save-interval", 4))
    for path in list(tmp_path.rglob("*.json")):
        path.unlink()
    before = files()
    refused = run(*train(tmp_path, "--train-iters", 2), check=False)
    assert refused.returncode == 1
    assert "every step in" in refused.stderr
    assert files() == before
    verified = rankwise("checkpoint", "verify", tmp_path)
    assert (verified.returncode, verified.stdout) == (1, "")
    assert all(f"step {step} has data but no manifest.json" in verified.stderr for step in (4, 8))


def test_a_killed_run_has_failed(train, tmp_path):
    with started(*train(tmp_path, "--train-iters", 10**9, "--save-interval", 50)) as process:
        wait_for_steps(tmp_path)
        process.kill()
        process.wait()
    killed = job.status(tmp_path)
    assert killed.state == "failed"
    assert "it was killed" in killed.reason


def test_status_names_a_directory_that_holds_no_run_and_outlives_a_damaged_file(train, tmp_path):
    for path in [tmp_path, tmp_path / "absent"]:
        result = rankwise("status", path)
        assert result.returncode == 1
        assert str(path) in result.stderr
    assert rankwise("status").returncode == 2
    run(*train(tmp_path))
    (tmp_path / "status.json").write_text("")
    result = rankwise("status", tmp_path)
    assert "last save:  step 8" in result.stdout
    assert "status.json is damaged" in result.stderr
    (tmp_path / "status.json").write_text(" " * 65537)
    assert "limit of 65536 bytes" in rankwise("status", tmp_path).stderr
    run(*train(tmp_path))
    assert job.status(tmp_path).state == "finished"


@pytest.mark.parametrize("kind", MPI_LAUNCHERS)
def test_the_deadline_names_the_rank_that_is_missing_and_not_those_that_wait_for_it(kind):
    env = {"RANKWISE_TIMEOUT": 3, "RANKWISE_PLUGIN_DIR": BUILD / "lib" / "rankwise"}
    result = run(*launcher(kind, 5), TEST_BIN / "comm_scenario", "stall", env=env, check=False)
    lines = [line for line in result.stdout.splitlines() if line.startswith("rank ")]
    assert lines
    assert all("waited 3 s in step 7: no answer from rank 1;" in line for line in lines), lines


def ranks_of(process):
    trainer = BIN / "rankwise-train"
    return [pid for pid in descendants(process.pid) if os.readlink(f"/proc/{pid}/exe") == str(trainer)]


@pytest.mark.slow
def test_a_suspended_job_carries_on_and_the_missing_ranks_of_a_large_one_are_counted(train, tmp_path):
    with started(*launcher("hydra", 11), *train(tmp_path, "--train-iters", 10**9, "--timeout", 5)) as process:
        wait_for_steps(tmp_path)
        ranks = ranks_of(process)
        for pid in ranks:
            os.kill(pid, signal.SIGSTOP)
        time.sleep(6)
        step = job.status(tmp_path).step
        for pid in ranks:
            os.kill(pid, signal.SIGCONT)
        wait_until(lambda: process.poll() is not None or job.status(tmp_path).step > step + 2)
        assert process.poll() is None, process.stderr.read()

        for pid in set(ranks) - {job.status(tmp_path).pid}:
            os.kill(pid, signal.SIGSTOP)
        _, errors = process.communicate(timeout=60)
    assert "no answer from ranks 1, 2, 3, 4, 5, 6, 7, 8 and 2 more;" in errors


class MockSlurm:
    """squeue and scontrol as scripts. tests/cluster has the real ones."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.env = {**NO_SLURM, "PATH": f"{folder}:/usr/bin:/bin", "SLURM_JOB_ID": 42}
        self.script("scontrol", f'echo "$@" >> {folder}/calls')
        self.answer("UNLIMITED")

    def script(self, name, body):
        (self.folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.folder / name).chmod(0o755)

    def answer(self, time_left, state="RUNNING None"):
        self.script("squeue", f'case "$*" in *%L) echo "{time_left}";; *) echo "{state}";; esac')

    def calls(self):
        return (self.folder / "calls").read_text().splitlines() if (self.folder / "calls").exists() else []


@pytest.fixture
def slurm(tmp_path):
    return MockSlurm(tmp_path / "bin")


@pytest.mark.parametrize(
    ("time_left", "seconds"), [("9:05", 545), ("2:03:04", 7384), ("1-02:03:04", 93784), ("INVALID", 0)]
)
def test_slurms_time_left_is_read(train, tmp_path, slurm, time_left, seconds):
    slurm.answer(time_left)
    assert run(*train(tmp_path / "a", "--exit-margin", seconds), env=slurm.env, check=False).returncode == 75
    assert job.status(tmp_path / "a").stop == "time_limit"
    if seconds:
        run(*train(tmp_path / "b", "--exit-margin", seconds - 59), env=slurm.env)


def test_a_limit_that_has_been_extended_does_not_stop_the_run(train, tmp_path, slurm):
    slurm.script("squeue", f"test -e {tmp_path}/asked && echo 9:00:00 || echo 0:01; touch {tmp_path}/asked")
    run(*train(tmp_path / "run"), env=slurm.env)


def test_without_squeue_the_variable_serves_or_the_user_is_warned(train, tmp_path, slurm):
    slurm.script("squeue", "echo no controller >&2; exit 1")
    warned = run(*train(tmp_path / "a"), env=slurm.env)
    assert "give --end-time: squeue failed: no controller" in warned.stderr
    env = {**slurm.env, "SLURM_JOB_END_TIME": int(time.time())}
    assert run(*train(tmp_path / "b"), env=env, check=False).returncode == 75


@pytest.mark.parametrize(
    ("state", "calls"),
    [("RUNNING None", ["requeue 40_2"]), ("COMPLETING TimeLimit", ["requeue 40_2"]), ("COMPLETING None", [])],
)
def test_a_stop_requeues_this_task_of_an_array_unless_it_is_cancelled(train, tmp_path, slurm, state, calls):
    slurm.answer("UNLIMITED", state)
    env = {**slurm.env, "SLURM_ARRAY_JOB_ID": 40, "SLURM_ARRAY_TASK_ID": 2}
    result = run(*train(tmp_path / "run", "--auto-resume", "--exit-interval", 2), env=env, check=False)
    assert result.returncode == 75
    assert slurm.calls() == calls
    assert ("will not resume by itself" in result.stderr) == (not calls)


def test_only_restarts_without_progress_count_toward_the_cap(train, tmp_path, slurm):
    def requeue(restart, **env):
        env = {**slurm.env, "SLURM_RESTART_COUNT": restart, **env}
        return rankwise("requeue", "--max-restarts-without-progress", 2, tmp_path / "run", env=env)

    assert [requeue(restart).returncode for restart in (0, 0, 1, 2)] == [0, 0, 0, 1]
    run(*train(tmp_path / "run"))
    assert [requeue(restart).returncode for restart in (3, 4, 5)] == [0, 0, 1]
    assert "2 times without saving past step 8" in requeue(5).stderr
    assert requeue(5, SLURM_JOB_ID=43).returncode == 0
    assert slurm.calls() == ["requeue 42"] * 5 + ["requeue 43"]
    assert "not a Slurm job" in requeue(0, SLURM_JOB_ID=None).stderr
    assert "not a job's number" in requeue(0, SLURM_JOB_ID="--all").stderr
