"""Each release's `Run` seeds, sums and resumes to the bits that the fixtures record."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import rankwise as rw
from harness import launcher, run

exact_run = pytest.importorskip("exact_run")
RELEASES = sorted(Path(__file__).with_name("fixtures").iterdir())


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture
def answers(release):
    return json.loads((release / "exact.json").read_text())


def test_every_draw_gradient_and_weight_is_the_same(answers, tmp_path):
    assert exact_run.train(tmp_path) == (answers["draws"], answers["digest"])
    assert exact_run.traced(tmp_path) == answers["trace"]


def test_three_ranks_sum_to_the_same_gradients(answers, tmp_path):
    run(*launcher("fork", 3), sys.executable, exact_run.__file__, tmp_path)
    assert exact_run.traced(tmp_path) == answers["trace"]


def test_a_stopped_run_resumes_to_the_weights_that_its_release_reached(release, answers, tmp_path):
    run_dir = shutil.copytree(release / "exact", tmp_path / "exact")
    seen, digest = exact_run.train(run_dir)
    assert (digest, exact_run.traced(run_dir)) == (answers["digest"], answers["trace"])
    assert f"step {exact_run.STOP - 1}" not in seen


def test_the_recorded_seeds_follow_from_the_folds_in_the_manual(answers):
    seen, key = answers["draws"], rw.Key(9)
    step, evaluation = key.fold("rankwise.step", 1), key.fold("rankwise.evaluate")
    microbatch = key.fold("rankwise.microbatch", 14)
    batch, draws = seen["step 1 pass 1 micro-batch 2"]
    measured_batch, measured = seen["evaluate"][3]
    for found, expected in [
        (seen["start"], key.fold("rankwise.start")),
        (seen["step 1"], step),
        (seen["step 1"][1:], step.fold("rankwise.pass", 0)),
        (batch["samples"][1][1], key.fold("rankwise.sample", 15)),
        (batch["collate"], microbatch.fold("rankwise.collate")),
        (draws, microbatch.fold("rankwise.pass", 1)),
        (seen["step 1 after pass 1"], step.fold("rankwise.pass", 2)),
        (seen["end"], key.fold("rankwise.end", exact_run.STEPS)),
        (measured_batch["samples"][1][1], evaluation.fold("rankwise.sample", 7)),
        (measured_batch["collate"], evaluation.fold("rankwise.microbatch", 6, "rankwise.collate")),
        (measured, evaluation.fold(6)),
    ]:
        assert found[0] == expected.to_seed()
