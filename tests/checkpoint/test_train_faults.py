"""Fails each file operation of rankwise-train in turn, and runs out of room on a real disk."""

import contextlib
import os
import random
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

import harness

Trial = runpy.run_path(Path(__file__).with_name("faults.py"))["Trial"]
STOPPED = 75
MODEL = "--hidden-size 16 --num-layers 1 --seq-length 8 --global-batch-size 8 --micro-batch-size 2"


def train(run_dir, ranks, *options, within=(), **how):
    launcher = harness.launcher("hydra" if ranks > 1 else "none", ranks)
    run = f"{MODEL} --train-iters 3 --save-interval 1 --keep-last 1".split()
    data = ["--data", harness.ROOT / "LICENSE", "--run-dir", run_dir]
    return harness.run(*within, *launcher, harness.BIN / "rankwise-train", *run, *data, *options, **how)


class Scene:
    """A job that resumes from step 1, saves step 2, removes step 1 and stops."""

    def __init__(self, directory):
        self.root, self.state, self.start = directory / "disk", directory / "state", directory / "start"
        self.run_dir, self.uninterrupted = self.root / "run", directory / "uninterrupted"
        self.digest = train(self.uninterrupted, 1).stdout.splitlines()[-1]
        assert self.digest.startswith("weights digest: ")
        assert train(self.start / "run", 1, "--exit-interval", 1, check=False).returncode == STOPPED

    def attempt(self, ranks, mode, at, *options):
        shutil.rmtree(self.root, ignore_errors=True)
        shutil.copytree(self.start, self.root)
        trial = Trial(self.root, self.state, mode, at)
        layout = ["--tensor-model-parallel-size", ranks, *(options or ["--exit-interval", 2])]
        return trial, train(self.run_dir, ranks, *layout, env=trial.env, check=False)

    def finish(self):
        """Gives the step that the next start resumed from, which it must find whole at the first try."""
        # A trial with no fault spares the wait for the disk.
        result = train(self.run_dir, 1, env=Trial(self.root, self.state.with_name("calm")).env)
        assert result.stdout.splitlines()[-1] == self.digest
        assert "DAMAGED" not in result.stderr
        resumed = int(re.search(r"resumed after step (\d+)", result.stdout)[1])
        # It takes a save to clear what a removal has left.
        left = self.run_dir.glob("checkpoints/*" if resumed < 3 else "checkpoints/*/manifest.json")
        assert [path.relative_to(self.run_dir).parts[1] for path in left] == ["step-000000003"]
        harness.run(harness.BIN / "rankwise", "diff", self.run_dir, self.uninterrupted)
        return resumed


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return Scene(tmp_path_factory.mktemp("train_faults"))


@pytest.mark.parametrize("mode", ["error", "death"])
@pytest.mark.parametrize("ranks", [1, 2])
def test_the_next_start_ends_on_the_uninterrupted_digest(scene, ranks, mode):
    """MPI is slow to start, so 2 ranks meet only some faults unless RANKWISE_TEST_EVERY_FAULT is set."""
    trial, result = scene.attempt(ranks, mode, 0)
    assert result.returncode == STOPPED
    faults = range(1, trial.count() + 1)
    sampled = ranks > 1 and not os.environ.get("RANKWISE_TEST_EVERY_FAULT")
    resumed = set()
    for at in random.Random(mode).sample(faults, 4) if sampled else faults:
        trial, result = scene.attempt(ranks, mode, at)
        assert mode == "death" or result.returncode == STOPPED or "Input/output error" in result.stderr
        # No unsynced name survives; or every one does, with nothing behind it.
        for survivors in [[], faults] if mode == "death" else [[]]:
            trial.lose_power(survivors)
            step = scene.finish()
            assert step == 2 or result.returncode != STOPPED, f"operation {at} lost an acknowledged step"
            resumed.add(step)
    assert sampled or resumed == {1, 2}


@pytest.mark.parametrize("mode", ["error", "death"])
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_save_behind_the_steps_is_whole_or_absent(scene, ranks, mode):
    """Step 2 is saved asynchronously, and step 3 ends the run. The faults are a sample, as above."""
    options = "--async-save", "--exit-interval", 4
    trial, result = scene.attempt(ranks, mode, 0, *options)
    assert result.returncode == 0
    # From the step's directory to the next one's, after which the saving is as above.
    made = {path.name: number for number, verb, path, _ in trial.journal() if verb == "mkdir"}
    faults = range(made["step-000000002"], made["step-000000003"] + 1)
    sampled = ranks > 1 and not os.environ.get("RANKWISE_TEST_EVERY_FAULT")
    resumed = set()
    for at in random.Random(mode).sample(faults, 3) if sampled else faults:
        trial, result = scene.attempt(ranks, mode, at, *options)
        assert mode == "death" or result.returncode == 0 or "Input/output error" in result.stderr
        for survivors in [[], range(trial.count() + 1)] if mode == "death" else [[]]:
            trial.lose_power(survivors)
            step = scene.finish()
            assert step == 3 or result.returncode != 0, f"operation {at} lost an acknowledged step"
            resumed.add(step)
    assert sampled or resumed >= {1, 2}


@contextlib.contextmanager
def own_disk(path):
    """A tmpfs that only this test sees. Gives a way in for us, one for commands, and a way to remount it."""
    if not shutil.which("unshare") or harness.run("unshare", "-rm", "true", check=False).returncode != 0:
        pytest.skip("this system does not let a user make a mount namespace")
    path.mkdir()
    script = """set -e; mount -t tmpfs disk "$0"
        while echo ready && read -r options; do mount -o "remount,$options" "$0"; done"""
    with harness.started("unshare", "-rm", "sh", "-c", script, path, stdin=subprocess.PIPE) as holder:
        if holder.stdout.readline() != "ready\n":
            pytest.skip("this system does not let a user mount a tmpfs")

        def remount(options):
            print(options, file=holder.stdin, flush=True)
            assert holder.stdout.readline() == "ready\n"

        within = ["nsenter", "--target", holder.pid, "--user", "--mount", "--preserve-credentials"]
        yield Path(f"/proc/{holder.pid}/root{path}"), within, remount


def test_a_full_and_then_a_read_only_disk_fail_every_rank_and_lose_nothing(scene, tmp_path):
    def saved_files():
        return {path: path.read_bytes() for path in run_dir.glob("checkpoints/*/*")}

    with own_disk(tmp_path / "disk") as (disk, within, remount):
        run_dir = shutil.copytree(scene.start / "run", disk / "run")
        before = saved_files()
        # Room for some of the three ranks' files.
        for options, reason in (
            (f"size={shutil.disk_usage(disk).used + 65536}", "No space left"),
            ("ro", "Read-only"),
        ):
            remount(options)
            result = train(tmp_path / "disk" / "run", 3, within=within, check=False)
            assert result.returncode == 1
            assert result.stderr.count(reason) == 1, result.stderr
            assert options == "ro" or "step 2 is not saved" in result.stderr
            assert saved_files() == before
            harness.run(harness.BIN / "rankwise", "checkpoint", "verify", run_dir)
        remount("rw,size=16m")
        assert train(tmp_path / "disk" / "run", 2, within=within).stdout.splitlines()[-1] == scene.digest
