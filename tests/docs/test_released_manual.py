"""The examples in the manual of version 0.1.0 still run."""

import shutil

import pytest

from harness import ROOT, run
from page_examples import blocks, run_c_examples, run_python_examples, supply_inputs

pytestmark = pytest.mark.exhaustive

RELEASE = "20034d8"


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    git = "git", "-C", ROOT
    if not shutil.which("git") or run(*git, "cat-file", "-e", RELEASE, check=False).returncode != 0:
        pytest.skip("this copy has no git history of version 0.1.0")
    folder = tmp_path_factory.mktemp("manual")
    run(*git, "archive", "-o", folder / "pages.tar", RELEASE, "README.md", "docs")
    run("tar", "-xf", "pages.tar", cwd=folder)
    return [page for page in sorted(folder.rglob("*.md")) if not page.name.startswith("api-")]


def test_the_python_examples_still_run(pages, tmp_path_factory, tmp_path):
    for page in pages:
        supply_inputs(page, tmp_path)
    outcomes = run_python_examples(pages, tmp_path_factory)
    assert outcomes
    assert {page.name: output for page, (status, output) in outcomes.items() if status != 0} == {}


def test_the_c_examples_still_compile_and_run(pages, tmp_path_factory):
    with_examples = [page for page in pages if blocks(page, "c")]
    assert with_examples
    for page in with_examples:
        run_c_examples(page, tmp_path_factory.mktemp(page.stem))
