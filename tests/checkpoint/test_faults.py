"""Fails each file operation of a job in turn, and checks what the next start finds."""

import json
import runpy
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import harness
from rankwise.checkpoint import Checkpoint, Store

Trial = runpy.run_path(Path(__file__).with_name("faults.py"))["Trial"]
STEPS = 3


def run_job(run_dir, ranks, steps=STEPS, **options):
    result = harness.run(harness.TEST_BIN / "checkpoint-job", run_dir, ranks, steps, **options)
    result.events = {}
    for line in result.stdout.splitlines():
        event, _, value = line.partition(" ")
        result.events.setdefault(event, []).append(value)
    return result


class Scene:
    """A job on 2 ranks that starts from nothing, saves steps 1 and 2, and removes step 1."""

    def __init__(self, directory):
        self.root, self.state = directory / "disk", directory / "state"
        self.run_dir = self.root / "run"
        self.checksum = run_job(directory / "uninterrupted", 1).events["checksum"]
        self.operations = self.attempt("error", 0)[0].count()

    def attempt(self, mode, at):
        shutil.rmtree(self.root, ignore_errors=True)
        self.root.mkdir()
        trial = Trial(self.root, self.state, mode, at)
        return trial, run_job(self.run_dir, 2, STEPS - 1, env=trial.env, check=False)

    def check_next_start(self, interrupted, ranks):
        """Every step on disk is whole, none that was acknowledged is lost, and the run ends as it should."""
        if list(self.run_dir.glob("checkpoints/*/manifest.json")):
            harness.run(harness.BIN / "rankwise", "checkpoint", "verify", self.run_dir)
        # A trial with no fault spares the wait for the disk.
        result = run_job(self.run_dir, ranks, env=Trial(self.root, self.state.with_name("calm")).env)
        assert int(result.events["resumed"][0]) >= len(interrupted.events.get("saved", []))
        assert result.events["checksum"] == self.checksum
        assert result.stderr == ""
        assert [path.name for path in (self.run_dir / "checkpoints").iterdir()] == [f"step-{STEPS:09}"]


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return Scene(tmp_path_factory.mktemp("faults"))


def test_the_commit_order_is_the_documented_one(scene):
    trial, _ = scene.attempt("error", 0)
    rows = [(verb, path.name.split(".tmp")[0]) for _, verb, path, _ in trial.journal() if verb != "write"]
    second = rows[rows.index(("mkdir", "step-000000002")) :]
    assert second[1:3] == [("create", "unfinished"), ("sync", "step-000000002")]
    assert sorted(second[3:7]) == [
        (verb, f"rank-0000{r}.safetensors") for verb in ("create", "sync") for r in (0, 1)
    ]
    assert second[7:15] == [
        ("sync", "step-000000002"),
        ("create", "unfinished"),
        ("sync", "unfinished"),
        ("rename", "unfinished"),
        ("sync", "step-000000002"),
        ("sync", "checkpoints"),
        ("rename", "manifest.json"),
        ("sync", "step-000000001"),
    ]
    assert second[17:19] == [("sync", "step-000000001"), ("remove", "unfinished")]


def test_death_and_power_loss_at_every_operation(scene):
    for at in range(1, scene.operations + 1):
        trial, result = scene.attempt("death", at)
        assert result.returncode == -signal.SIGKILL
        scene.check_next_start(result, 1)
        # No unsynced name survives, or all do, or the disk wrote only the latest.
        numbers = [number for number, verb, _, _ in trial.journal() if verb not in ("write", "sync")]
        for survivors in ([], numbers, numbers[-1:]):
            trial.lose_power(survivors)
            scene.check_next_start(result, 3)


@pytest.mark.parametrize(
    ("mode", "reason"),
    [("error", "Input/output error"), ("full", "No space left"), ("readonly", "Read-only")],
)
def test_an_error_at_every_operation(scene, mode, reason):
    failed_saves = 0
    for at in range(1, scene.operations + 1):
        trial, result = scene.attempt(mode, at)
        failures = result.events.get("failed", [])
        if result.returncode != 0:
            assert len(failures) == 2 and failures[0] == failures[1] and reason in failures[0], result
            failed_saves += "is not saved" in failures[0]
        if mode != "readonly" and failures and "is not saved" in failures[0]:
            left = [int(path.name[5:]) for path in (scene.run_dir / "checkpoints").iterdir()]
            assert left == [int(step) for step in result.events.get("saved", [])]
        scene.check_next_start(result, 3)
        trial.lose_power()
        scene.check_next_start(result, 1)
    assert failed_saves >= 20


def test_a_power_loss_drops_what_was_not_synced(scene):
    trial, _ = scene.attempt("error", 0)
    first_sync = min(n for n, verb, path, _ in trial.journal() if verb == "sync" and "rank" in path.name)
    trial, _ = scene.attempt("death", first_sync - 1)
    trial.lose_power(range(first_sync))
    assert min(path.stat().st_size for path in scene.run_dir.glob("checkpoints/*/rank-*")) == 0
    trial.lose_power()
    assert not list(scene.run_dir.glob("checkpoints/*"))


@pytest.mark.parametrize("mode", ["error", "death"])
def test_a_tag_moves_with_the_commit_of_its_step(tmp_path, mode):
    """The job tags every step, so whatever happens the tag must name the newest that exists."""
    root, start = tmp_path / "disk", tmp_path / "start"
    job = harness.TEST_BIN / "checkpoint-job"
    harness.run(job, start / "run", 1, 1, "best")

    def attempt(at):
        shutil.rmtree(root, ignore_errors=True)
        shutil.copytree(start, root)
        trial = Trial(root, tmp_path / "state", mode, at)
        harness.run(job, root / "run", 1, 2, "best", env=trial.env, check=not at)
        return trial

    def tagged_step():
        listing = harness.run(harness.BIN / "rankwise", "checkpoint", "verify", root / "run", "--json")
        *older, newest = json.loads(listing.stdout)
        assert newest["tags"] == ["best"] and not any(step["tags"] for step in older)
        return newest["step"]

    whole, seen = attempt(0), set()
    first = next(number for number, _, path, _ in whole.journal() if path.name == "step-000000002")
    for at in range(first, whole.count() + 1):
        trial = attempt(at)
        seen.add(tagged_step())
        numbers = [number for number, verb, _, _ in trial.journal() if verb not in ("write", "sync")]
        for survivors in [[], numbers[-1:]] if mode == "death" else []:
            trial.lose_power(survivors)
            seen.add(tagged_step())
    assert seen == {1, 2}


def test_a_sharded_export_that_dies_never_leaves_an_index_of_mixed_shards(tmp_path):
    for step in 1, 2:
        with Store(tmp_path / "run") as store:
            store.save(step, {f"model/{name}": np.full(4, step, np.float32) for name in "ab"})
    out = tmp_path / "out"
    command = [harness.BIN / "rankwise", "checkpoint", "export", tmp_path / "run", out / "model.safetensors"]

    def attempt(at):
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        Checkpoint(tmp_path / "run", 1).export(out / "model.safetensors", max_shard_bytes=16)
        trial = Trial(out, tmp_path / "state", "death", at)
        harness.run(*command, "--max-shard-size", 16, env=trial.env, check=not at)
        return trial

    def values():
        index = out / "model.safetensors.index.json"
        files = json.loads(index.read_text())["weight_map"] if index.exists() else {}
        return tuple(int(load_file(out / file)[name][0]) for name, file in files.items())

    seen = set()
    for at in range(attempt(0).count() + 1):
        trial = attempt(at)
        seen.add(values())
        trial.lose_power([number for number, verb, _, _ in trial.journal() if verb == "rename"])
        seen.add(values())
    assert seen == {(1, 1), (), (2, 2)}


@pytest.mark.parametrize("mode", ["error", "full", "death"])
def test_an_export_is_whole_or_absent(tmp_path, mode):
    run_job(tmp_path / "run", 2)
    out = tmp_path / "out" / "model.safetensors"
    out.parent.mkdir()
    command = [harness.BIN / "rankwise", "checkpoint", "export", tmp_path / "run", out]
    counting = Trial(out.parent, tmp_path / "state")
    harness.run(*command, env=counting.env)
    whole, operations = out.read_bytes(), counting.count()
    for at in range(1, operations + 1):
        out.write_bytes(b"earlier")
        trial = Trial(out.parent, tmp_path / "state", mode, at)
        result = harness.run(*command, env=trial.env, check=False)
        assert mode == "death" or list(out.parent.iterdir()) == [out]
        trial.lose_power(range(operations + 1) if result.returncode else [])
        assert out.read_bytes() in ([whole, b"earlier"] if result.returncode else [whole])
