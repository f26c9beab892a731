"""Run directories that are purged, misnamed, copied or linked, or that cannot hold a checkpoint."""

import json
import os
import runpy
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import harness
import rankwise as rw
from rankwise.checkpoint import Checkpoint, Store, lease_holder, saved_steps
from rankwise.errors import FormatError, InvalidError, StateError

Trial = runpy.run_path(Path(__file__).with_name("faults.py"))["Trial"]
OLD_RUN = harness.ROOT / "tests/compat/fixtures/0.1.0/train"


def train(run_dir, **options):
    """Gives the step that it began from."""
    with rw.Run(run_dir=run_dir, micro_batch_size=1, bind="none", **{"train_iters": 6, **options}) as run:
        run.attach(weights=np.zeros(2))
        first = run.progress.step
        list(run.steps(6))
    return first


def train_in_c(run_dir, **how):
    model = "--hidden-size 16 --num-layers 1 --seq-length 4 --micro-batch-size 1 --train-iters 1 --bind none"
    data = ["--data", harness.ROOT / "LICENSE", "--run-dir", run_dir]
    return harness.run(harness.BIN / "rankwise-train", *model.split(), *data, **how)


def contents(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def remove(run_dir, patterns, directories=True):
    for path in [path for pattern in patterns.split() for path in run_dir.glob(pattern)]:
        if path.is_file():
            path.unlink()
        elif directories:
            shutil.rmtree(path)


@pytest.mark.parametrize(
    ("patterns", "directories"),
    [
        ("checkpoints/*/*", False),
        ("**/*", False),
        ("checkpoints/*", True),
        ("checkpoints status.json trace.jsonl", True),
        ("checkpoints *-saved trace.jsonl", True),
        ("checkpoints *-saved status.json", True),
    ],
)
def test_a_run_that_has_lost_its_steps_starts_afresh_only_on_purpose(tmp_path, patterns, directories):
    run_dir = tmp_path / "run"
    train(run_dir, exit_interval=3)
    remove(run_dir, patterns, directories)
    before = contents(run_dir)
    with pytest.raises(FormatError, match=r"has saved before.*to start afresh, remove the whole run dir"):
        train(run_dir)
    assert contents(run_dir) == before
    shutil.rmtree(run_dir)
    assert train(run_dir) == 0


@pytest.mark.parametrize("patterns", ["checkpoints", "checkpoints/*/* *.json*"])
def test_a_run_of_0_1_that_has_lost_its_steps_is_refused(tmp_path, patterns):
    remove(shutil.copytree(OLD_RUN, tmp_path / "run"), patterns)
    with pytest.raises(FormatError, match="has saved before"):
        Store(tmp_path / "run")


def test_damaged_steps_that_were_moved_aside_show_that_there_were_saves(tmp_path):
    (tmp_path / "checkpoints/damaged-step-000000004").mkdir(parents=True)
    with pytest.raises(FormatError, match="only damaged steps"):
        Store(tmp_path)


@pytest.mark.parametrize("lost", ["", "*-unsaved", "*-unsaved checkpoints"])
def test_a_run_that_crashed_before_its_first_save_starts_again(tmp_path, lost):
    """0.1 left no note, and a copy through a bucket has no empty directories."""
    options = {"micro_batch_size": 1, "train_iters": 6, "trace_interval": 1, "bind": "none"}
    with pytest.raises(ZeroDivisionError), rw.Run(run_dir=tmp_path, **options) as run:
        run.attach(weights=np.zeros(2))
        list(1 / (3 - step.index) for step in run.steps(6))
    assert '"tensors"' in (tmp_path / "trace.jsonl").read_text() and not saved_steps(tmp_path)
    remove(tmp_path, lost)
    assert train(tmp_path) == 0


def test_a_run_that_is_killed_anywhere_in_its_first_save_starts_again(tmp_path):
    def trial(at):
        shutil.rmtree(tmp_path / "disk", ignore_errors=True)
        (tmp_path / "disk").mkdir()
        made = Trial(tmp_path / "disk", tmp_path / "state", "death", at)
        return made, train_in_c(tmp_path / "disk/run", env=made.env, check=False)

    rows = trial(0)[0].journal()
    begun = next(n for n, verb, path, _ in rows if verb == "mkdir" and path.name.startswith("step-"))
    for at in range(begun - 1, begun + 4):
        killed, result = trial(at)
        assert result.returncode == -signal.SIGKILL
        killed.lose_power([begun])
        train_in_c(tmp_path / "disk/run", env=Trial(tmp_path / "disk", tmp_path / "calm").env)


def test_a_part_of_a_run_directory_is_not_taken_for_a_new_one(tmp_path):
    run_dir = tmp_path / "run"
    train(run_dir, exit_interval=3)
    step = run_dir / "checkpoints/step-000000003"
    (tmp_path / "latest").symlink_to(step)
    shutil.copytree(step, tmp_path / "best")
    shutil.copytree(step.parent, tmp_path / "steps")
    before = contents(tmp_path)
    for wrong in step, step.with_name("last"), tmp_path / "latest", tmp_path / "best":
        with pytest.raises(InvalidError, match="is one step, not a run directory"):
            train(wrong)
    for wrong in step.parent, f"{step}/..", run_dir / "tensorboard", run_dir / "lease":
        with pytest.raises(InvalidError, match=f"name {run_dir} to resume"):
            train(wrong)
    with pytest.raises(InvalidError, match="part of a run directory"):
        train(tmp_path / "steps")
    assert contents(tmp_path) == before


def test_names_and_files_that_only_look_like_ours_are_served(tmp_path):
    (tmp_path / "project").mkdir()
    for name in "manifest.json", "options.json", "status.json":
        (tmp_path / "project" / name).write_text("{}")
    for name in "project/saved", "c/saved", "c/lease", "c/checkpoints":
        (tmp_path / name).mkdir(parents=True)
    names = "project a/checkpoints b/checkpoints/step-2 b/checkpoints/first c/checkpoints/first 12:30/lr:0.1"
    for name in names.split():
        assert [train(tmp_path / name, exit_interval=3) for _ in range(2)] == [0, 3]


@pytest.mark.parametrize(
    "url",
    [
        "s3://bucket/run",
        "gs://bucket",
        "hdfs://host:9000/run",
        "simplecache::s3://bucket/run",
        "abfss://box@account/run",
        "me@localhost:/runs/a",
        "s3:bucket/run",
        Path("s3://bucket/run"),
        "{cwd}/s3:/bucket/run",
    ],
)
def test_a_url_is_refused_and_leaves_nothing(tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    url = url.format(cwd=tmp_path) if isinstance(url, str) else url
    for attempt in (
        lambda: train(url),
        lambda: train("run", load=url),
        lambda: train("run", tensorboard_dir=url),
        lambda: Store(url),
        lambda: Checkpoint(url),
        lambda: Checkpoint(OLD_RUN).export(f"{url}/model.safetensors"),
        lambda: rw.job.status(url),
    ):
        with pytest.raises(InvalidError, match="is a URL"):
            attempt()
    words = "tokenize --tokenizer-type NullTokenizer --vocab-size 9 --input /dev/stdin --output-prefix"
    result = harness.run(harness.BIN / "rankwise", *words.split(), url, input='{"text": "1"}\n', check=False)
    assert "is a URL" in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_folder_that_a_url_has_made_can_still_be_resumed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train("local/bucket/run", exit_interval=3)
    Path("local").rename("s3:")
    assert train("./s3:/bucket/run") == 3


@pytest.mark.parametrize("lacking", ["seek", "reopen", "append", "truncate", "rename"])
def test_a_file_system_that_lacks_an_operation_is_refused_and_left_empty(tmp_path, lacking):
    (tmp_path / "mount").mkdir()
    env = Trial(tmp_path / "mount", tmp_path / "state").env | {"FAULT_LACKS": lacking}
    result = train_in_c(tmp_path / "mount/runs/first", env=env, check=False)
    assert result.returncode == 1 and "cannot hold a run" in result.stderr and "step" not in result.stdout
    assert not list((tmp_path / "mount").iterdir())


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_copy_made_with_links_leaves_the_original_alone(tmp_path, link):
    original, copy = tmp_path / "original", tmp_path / "copy"
    train(original, save_interval=2, exit_interval=4)
    os.link(original / "status.json", original / "status.json.tmp")  # As when a copy meets a write.
    shutil.copytree(original, copy, copy_function=link)
    shutil.rmtree(copy / "checkpoints/step-000000004")
    before = contents(original)
    assert train(copy, keep_last=1) == 2
    assert contents(original) == before
    steps = [json.loads(line)["step"] for line in (copy / "trace.jsonl").read_text().splitlines()]
    assert steps == [1, 2, 3, 4, 5, 6]


def test_a_copy_of_a_running_job_has_its_own_lease_and_trace(tmp_path):
    original, copy = tmp_path / "original", tmp_path / "copy"
    with rw.Run(run_dir=original, micro_batch_size=1, train_iters=4, save_interval=2, bind="none") as run:
        run.attach(weights=np.zeros(2))
        for step in run.steps(6):
            if step.index == 2:
                shutil.copytree(original, copy, copy_function=os.link)
                trace = (copy / "trace.jsonl").read_bytes()
                assert lease_holder(original) and not lease_holder(copy)
                Store(copy).close()
    assert (copy / "trace.jsonl").read_bytes() == trace and saved_steps(original) == [2, 4]


@pytest.mark.parametrize("home", ["first/checkpoints", "big-disk/checkpoints", "big-disk/steps"])
def test_run_directories_that_share_their_steps_exclude_each_other(tmp_path, home):
    (tmp_path / home).mkdir(parents=True)
    first, second = tmp_path / "first", tmp_path / "second"
    for run_dir in first, second:
        run_dir.mkdir(exist_ok=True)
        if not (run_dir / "checkpoints").exists():
            (run_dir / "checkpoints").symlink_to(tmp_path / home)
    for step, (holder, other) in enumerate([(first, second), (second, first)]):
        with Store(holder, lease_s=4) as store:
            with pytest.raises(StateError, match="in use by process"):
                Store(other)
            store.save(step, {})
    assert saved_steps(first) == [0, 1]


def test_a_lease_as_0_1_records_it_is_respected_through_a_link(tmp_path):
    with Store(tmp_path / "first", lease_s=4):
        path = next((tmp_path / "first/lease").iterdir())
        record = json.loads(path.read_text())
        del record["run_dir"]
        path.write_text(json.dumps(record))
        (tmp_path / "second").mkdir()
        (tmp_path / "second/checkpoints").symlink_to(tmp_path / "first/checkpoints")
        for name in "first", "second":
            with pytest.raises(StateError, match="in use by process"):
                Store(tmp_path / name)


@pytest.mark.parametrize(
    ("options", "kept", "last_finite"),
    [({"save_interval": 1, "keep_last": 2}, [3, 5, 6], 3), ({}, [6], None)],
)
@pytest.mark.parametrize("diverges", [False, True])
def test_the_status_tells_divergence_from_masks(tmp_path, options, kept, last_finite, diverges):
    state = {"w": np.zeros(2, np.float16), "mask": np.full(9, -np.inf), "best": np.array(np.inf)}
    state |= {"unused": np.full(99, np.nan), "spare": np.full(99, np.nan), "extra": np.full(99, np.nan)}
    with rw.Run(run_dir=tmp_path, micro_batch_size=1, train_iters=6, bind="none", **options) as run:
        run.attach(**state)
        for step in run.steps(6):
            state["w"][1] += np.nan if diverges and step.index == 3 else 1
    status = rw.job.status(tmp_path)
    page = harness.run(harness.BIN / "rankwise", "status", tmp_path).stdout
    fields = json.loads(harness.run(harness.BIN / "rankwise", "status", "--json", tmp_path).stdout)
    expected = ('NaN in "w"', last_finite) if diverges else (None, None)
    assert (status.diverged, status.last_finite_step) == expected
    assert (fields["diverged"], fields["last_finite_step"]) == expected
    assert ('diverged:   NaN in "w"' in page) == diverges
    assert saved_steps(tmp_path) == (kept if diverges else kept[-2:])


@pytest.mark.parametrize(("first", "growth"), [(0, 1), (np.nan, 0)])
def test_an_array_that_grows_or_began_as_placeholders_keeps_its_last_finite_step(tmp_path, first, growth):
    state = {"w": np.full(4, first, float), "other": np.zeros(99)}
    options = {"micro_batch_size": 1, "train_iters": 5, "save_interval": 1, "keep_last": 1, "bind": "none"}
    with rw.Run(run_dir=tmp_path, **options) as run:
        run.attach(state=state)
        for step in run.steps(1):
            state["w"] = np.full(state["w"].size + growth, np.nan if step.index > 2 else 1.0)
    assert (saved_steps(tmp_path), rw.job.status(tmp_path).last_finite_step) == ([3, 5], 3)
