"""The manual's examples run, its links and names exist, and its generated pages are current."""

import functools
import re
import runpy

import pytest

import rankwise as rw
from harness import ROOT
from page_examples import blocks, run_c_examples, run_python_examples, supply_inputs

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WRITTEN = [page for page in PAGES if not page.name.startswith("api-")]


def with_blocks(language):
    pages = [page for page in WRITTEN if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    return run_python_examples(WRITTEN, tmp_path_factory)


@pytest.mark.slow
@with_blocks("python")
def test_python_examples_run(ran, page, tmp_path):
    supply_inputs(page, tmp_path)
    status, output = ran[page]
    assert status == 0, output


@with_blocks("c")
def test_c_examples_compile_and_run(page, tmp_path):
    run_c_examples(page, tmp_path)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text(), flags=re.M | re.S)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_pages_that_the_code_names_exist():
    folders = "bench", "cli", "cmake", "examples", "include", "plugins", "python", "scripts", "src"
    files = (path for folder in folders for path in (ROOT / folder).rglob("*") if path.is_file())
    assert [
        f"{path}: {name}"
        for path in files
        if path.suffix != ".pyc"
        for name in re.findall(r"docs/[\w-]+\.md", path.read_text(errors="replace"))
        if not (ROOT / name).exists()
    ] == []


def test_the_names_in_the_manual_exist():
    pytest.importorskip("torch")
    headers = "".join(path.read_text() for path in (ROOT / "include" / "rankwise").glob("*.h"))
    missing = []
    for page in WRITTEN:
        text = page.read_text()
        missing += [
            name
            for name in re.findall(r"`(rw_[a-z0-9_]*[a-z0-9])\b", text)
            if not re.search(rf"\b{name}\b", headers)
        ]
        for root, path in re.findall(r"`(rwt|rw)\.([\w.]*\w)", text):
            start = rw.torch if root == "rwt" else rw
            if (
                functools.reduce(lambda owner, name: getattr(owner, name, None), path.split("."), start)
                is None
            ):
                missing.append(f"{root}.{path}")
    assert missing == []


def test_the_api_reference_is_current():
    for path, text in runpy.run_path(str(ROOT / "scripts" / "api_reference.py"))["pages"]().items():
        assert path.read_text() == text, "run scripts/update-docs"
