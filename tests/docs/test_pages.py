"""The manual's examples run, its links and names exist, and its generated pages are current."""

import functools
import json
import re
import runpy
import shutil
import sys

import pytest

import rankwise as rw
from harness import BUILD, ROOT, external_data, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WRITTEN = [page for page in PAGES if not page.name.startswith("api-")]
VOCABULARIES = {
    "vocab.json": "gpt2-encoder.json",
    "merges.txt": "gpt2-vocab.bpe",
    "vocab.txt": "bert-base-uncased-vocab.txt",
}
FLAGS = ["--micro-batch-size=1", "--train-iters=3"]

# Each page runs in a child of one process, since importing torch takes seconds.
RUNNER = """
import json, os, sys, traceback
import torch, torch._dynamo, torch.distributed.tensor
for folder in sys.argv[1:]:
    if (child := os.fork()) == 0:
        os.chdir(folder)
        os.dup2(os.open("output", os.O_WRONLY | os.O_CREAT), 1)
        os.dup2(1, 2)
        sys.argv[:] = ["example.py"]
        names = {"__name__": "__main__"}
        for block in json.load(open("blocks.json")):
            exec(block, names)
        sys.exit()
    open(f"{folder}/status", "w").write(str(os.waitpid(child, 0)[1]))
"""


def blocks(page, language):
    """A block after `<!-- not run: why -->` is left out."""
    found = re.findall(rf"(<!-- not run: .*? -->\n)?^```{language}\n((?s:.*?))^```", page.read_text(), re.M)
    return [code for excuse, code in found if not excuse]


def with_blocks(language):
    pages = [page for page in WRITTEN if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def supply_inputs(page, folder):
    """The files that examples name."""
    shutil.copy(ROOT / "LICENSE", folder / "kjv.txt")
    if "vocab.json" in "".join(blocks(page, "python") + blocks(page, "c")):
        for name, source in VOCABULARIES.items():
            shutil.copy(external_data(f"vocab/{source}"), folder / name)


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    pytest.importorskip("torch")
    folders = {}
    for page in (page for page in WRITTEN if blocks(page, "python")):
        folder = tmp_path_factory.mktemp(page.stem)
        (folder / "blocks.json").write_text(json.dumps(blocks(page, "python")))
        try:
            supply_inputs(page, folder)
            folders[page] = folder
        except pytest.skip.Exception:
            continue
    run(sys.executable, "-c", RUNNER, *folders.values(), timeout=550)
    return folders


@pytest.mark.slow
@with_blocks("python")
def test_python_examples_run(ran, page, tmp_path):
    supply_inputs(page, tmp_path)
    assert (ran[page] / "status").read_text() == "0", (ran[page] / "output").read_text()


def as_program(code):
    """A fragment's includes and functions go first, and the rest into main()."""
    if "int main(" in code:
        return code
    outer = r"^#include .*\n|^static [^=\n]*\)\n\{\n(?s:.*?)^\}\n"
    headers = "#include <rankwise/rankwise.h>\n#include <stdio.h>\n#include <stdlib.h>\n"
    body = re.sub(outer, "", code, flags=re.M)
    return f"{headers}{''.join(re.findall(outer, code, re.M))}int main(int argc, char **argv)\n{{\n{body}}}\n"


@with_blocks("c")
def test_c_examples_compile_and_run(page, tmp_path):
    supply_inputs(page, tmp_path)
    library = [
        f"-I{ROOT / 'include'}",
        f"-L{BUILD / 'lib'}",
        f"-Wl,-rpath,{BUILD / 'lib'}",
        "-lrankwise",
        "-lm",
    ]
    for code in blocks(page, "c"):
        (tmp_path / "example.c").write_text(as_program(code))
        run(
            "cc",
            "-std=c11",
            "-Werror",
            "-Wno-unused-result",
            "example.c",
            *library,
            "-o",
            "example",
            cwd=tmp_path,
        )
        assert run(tmp_path / "example", *FLAGS, cwd=tmp_path).stderr == ""


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    broken = []
    for page in PAGES:
        prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text(), flags=re.M | re.S)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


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
