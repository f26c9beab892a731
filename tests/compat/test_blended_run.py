"""A release's run on an edited blend, with a tag and without its frozen weights, keeps its meaning."""

import json
import shutil
from pathlib import Path

import pytest

import rankwise as rw
from rankwise import job

blended_run = pytest.importorskip("blended_run")
SAVED = sorted(Path(__file__).parent.glob("fixtures/*/blended"))


@pytest.fixture(params=SAVED, ids=lambda saved: saved.parent.name)
def saved(request):
    return request.param


@pytest.fixture
def answers(saved):
    return json.loads(saved.with_suffix(".json").read_text())


def test_a_new_run_reads_and_sums_as_the_recorded_one_did(answers, tmp_path):
    assert blended_run.train_until(tmp_path) == (answers["samples"], answers["digest"])
    assert blended_run.traced(tmp_path) == answers["trace"]


def test_the_stopped_run_resumes_to_the_same_weights_and_keeps_its_tag(saved, answers, tmp_path):
    run_dir = shutil.copytree(saved, tmp_path / "run")
    assert rw.Checkpoint(run_dir).frozen.keys() == {"model/base"}
    assert "model/base" not in rw.Checkpoint(run_dir).tensors
    assert blended_run.train(run_dir) == (answers["samples"][blended_run.STOP :], answers["digest"])
    assert blended_run.traced(run_dir) == answers["trace"]
    best = rw.Checkpoint(run_dir, tag="best")
    best.verify()
    assert best.step == 1


def test_the_samples_of_its_steps_can_be_named(saved, answers):
    for step, read in enumerate(answers["samples"][: blended_run.STOP], 1):
        assert [f"{each['source']} {each['sample']}" for each in job.samples(saved, step).samples] == read
