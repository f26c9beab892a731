"""The checkpoints that a release left under each trainer still resume to the same weights."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from harness import run

HERE = Path(__file__).parent


@pytest.mark.slow
@pytest.mark.parametrize(
    "saved", sorted(HERE.glob("fixtures/*/trainers")), ids=lambda saved: saved.parent.name
)
def test_each_trainer_goes_on_from_its_checkpoint(saved, tmp_path):
    printed = run(sys.executable, HERE / "trainer_runs.py", shutil.copytree(saved, tmp_path / "saved")).stdout
    answers = json.loads(saved.with_suffix(".json").read_text())
    # The checkpoints follow 8 of the 18 micro-batches.
    assert json.loads(printed.splitlines()[-1]) == {
        name: {"weights": answer["weights"], "computed": 10} for name, answer in answers.items()
    }
