"""scripts/tidy skips a file only while nothing that its verdict depends on has changed."""

import json
import shutil

import pytest

from harness import ROOT, run

if not shutil.which("clang-tidy"):
    pytest.skip("clang-tidy is not installed", allow_module_level=True)

FILES = {
    ".clang-tidy": "Checks: '-*,clang-analyzer-core.*'\nWarningsAsErrors: '*'\n",
    "inner.h": "#ifndef DIVISOR\n#define DIVISOR 1\n#endif\n",
    "outer.h": '#include "inner.h"\n',
    "main.c": '#include "outer.h"\nint f(int x) { int d = DIVISOR; if (x) return x / d; return 0; }\n',
}
PASSED, FAILED, SKIPPED = (0, "1 passed, 0 failed"), (1, "0 passed, 1 failed"), (0, "0 passed, 0 failed")


def checkout(folder, flags="", **changed):
    (folder / "scripts").mkdir(parents=True)
    (folder / "build").mkdir()
    shutil.copy(ROOT / "scripts" / "tidy", folder / "scripts")
    for name, text in (FILES | changed).items():
        (folder / name).write_text(text)
    source = str(folder / "main.c")
    entry = {
        "directory": str(folder / "build"),
        "command": f"cc {flags} -o main.o -c {source}",
        "file": source,
    }
    (folder / "build" / "compile_commands.json").write_text(json.dumps([entry]))
    return folder


def tidy(folder, *options):
    cache = {"XDG_CACHE_HOME": folder.parent / "cache"}
    result = run(folder / "scripts" / "tidy", *options, "build", "main.c", cwd=folder, env=cache, check=False)
    return result.returncode, result.stdout.rpartition("clang-tidy: ")[2].partition(", and")[0]


def test_a_pass_serves_another_clone_but_not_a_deep_run(tmp_path):
    assert tidy(checkout(tmp_path / "first")) == PASSED
    assert tidy(checkout(tmp_path / "second")) == SKIPPED
    assert tidy(tmp_path / "second", "--deep") == PASSED


@pytest.mark.parametrize(
    "change",
    [
        {"main.c": FILES["main.c"].replace("DIVISOR", "0")},
        {"inner.h": "#define DIVISOR 0\n"},
        {"outer.h": '#include "absent.h"\n'},
        {"flags": "-DDIVISOR=0"},
        {".clang-tidy": FILES[".clang-tidy"].replace("-*,", "-*,readability-braces-around-statements,")},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_change_is_read_and_a_failure_is_read_again(tmp_path, change):
    assert tidy(checkout(tmp_path / "before")) == PASSED
    after = checkout(tmp_path / "after", **change)
    assert [tidy(after), tidy(after)] == [FAILED, FAILED]
