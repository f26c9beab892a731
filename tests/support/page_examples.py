"""Finds the examples in a page of the manual, and runs them."""

import json
import re
import shutil
import sys

import pytest

from harness import BUILD, ROOT, external_data, run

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
            try:
                exec(block, names)
            except SystemExit as end:  # A whole program that ends well must not hide the examples after it.
                if end.code:
                    raise
        sys.exit()
    open(f"{folder}/status", "w").write(str(os.waitpid(child, 0)[1]))
"""


def blocks(page, language):
    """A block after `<!-- not run: why -->` is left out."""
    found = re.findall(rf"(<!-- not run: .*? -->\n)?^```{language}\n((?s:.*?))^```", page.read_text(), re.M)
    return [code for excuse, code in found if not excuse]


def supply_inputs(page, folder):
    """The files that examples name."""
    shutil.copy(ROOT / "LICENSE", folder / "kjv.txt")
    if "vocab.json" in "".join(blocks(page, "python") + blocks(page, "c")):
        for name, source in VOCABULARIES.items():
            shutil.copy(external_data(f"vocab/{source}"), folder / name)


def run_python_examples(pages, tmp_path_factory):
    """Gives each page's exit status and output. A page whose inputs are missing is left out."""
    pytest.importorskip("torch")
    folders = {}
    for page in (page for page in pages if blocks(page, "python")):
        folder = tmp_path_factory.mktemp(page.stem)
        (folder / "blocks.json").write_text(json.dumps(blocks(page, "python")))
        try:
            supply_inputs(page, folder)
            folders[page] = folder
        except pytest.skip.Exception:
            continue
    run(sys.executable, "-c", RUNNER, *folders.values())
    return {
        page: (int((folder / "status").read_text()), (folder / "output").read_text())
        for page, folder in folders.items()
    }


def as_program(code):
    """A fragment's includes and functions go first, and the rest into main()."""
    if "int main(" in code:
        return code
    outer = r"^#include .*\n|^static [^=\n]*\)\n\{\n(?s:.*?)^\}\n"
    headers = "#include <rankwise/rankwise.h>\n#include <stdio.h>\n#include <stdlib.h>\n"
    body = re.sub(outer, "", code, flags=re.M)
    return f"{headers}{''.join(re.findall(outer, code, re.M))}int main(int argc, char **argv)\n{{\n{body}}}\n"


def run_c_examples(page, folder):
    supply_inputs(page, folder)
    library = [
        f"-I{ROOT / 'include'}",
        f"-L{BUILD / 'lib'}",
        f"-Wl,-rpath,{BUILD / 'lib'}",
        "-lrankwise",
        "-lm",
    ]
    for code in blocks(page, "c"):
        (folder / "example.c").write_text(as_program(code))
        run(
            "cc",
            "-std=c11",
            "-Werror",
            "-Wno-unused-result",
            "example.c",
            *library,
            "-o",
            "example",
            cwd=folder,
        )
        assert run(folder / "example", *FLAGS, cwd=folder).stderr == ""
