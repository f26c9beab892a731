"""A release's run on text resumes, although the check of the data has since come to cover text."""

import shutil
from pathlib import Path

import pytest

import rankwise as rw

text_run = pytest.importorskip("text_run")


@pytest.mark.parametrize(
    "saved", sorted(Path(__file__).parent.glob("fixtures/*/text")), ids=lambda p: p.parent.name
)
def test_it_resumes_traces_alike_and_from_then_on_knows_its_text(saved, tmp_path):
    old = shutil.copytree(saved, tmp_path / "old")
    whole = text_run.train(tmp_path / "new")
    assert text_run.train(old, exit_interval=2) == whole[1:2]
    with pytest.raises(rw.errors.MismatchError, match="content differs"):
        text_run.train(old, "sun")
    assert text_run.train(old) == whole[2:]
    found = rw.diff.compare(old, tmp_path / "new")
    assert (found.same, found.steps_compared) == (True, 3)
