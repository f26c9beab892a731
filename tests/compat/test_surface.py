"""The interfaces keep every recorded promise, and the comparison notices when they do not."""

import re
import shutil

import c_surface
import pytest
import python_surface
import surface

from harness import ROOT


@pytest.mark.parametrize("name", surface.SURFACES)
def test_every_recorded_promise_holds(name):
    find, broken = surface.SURFACES[name]
    assert surface.recorded(name), "there is no record; run scripts/record-surface"
    lost = sorted(broken(surface.recorded(name), find()))
    assert not lost, "\n".join(["these no longer hold; see docs/compatibility.md", *lost])


def test_the_library_exports_exactly_what_its_headers_declare():
    facts = "\n".join(c_surface.facts())
    declared = set(re.findall(r"^declares (?!typedef).*?(\w+)\(", facts, re.M))
    assert set(re.findall(r"^exports (rw\w+)", facts, re.M)) == declared


@pytest.fixture(scope="module")
def header_facts():
    return c_surface.header_facts(ROOT / "include")


@pytest.mark.parametrize(
    ("header", "old", "new", "lost"),
    [
        ("base.h", "RW_API int rw_cpu_count(void);", "", "rw_cpu_count"),
        ("base.h", "rw_free(void *memory)", "rw_free(char *memory)", "rw_free"),
        ("base.h", "RW_BOOL = 13", "RW_BOOL = 99", "RW_BOOL"),
        ("mesh.h", "RW_MAX_DIMS 16", "RW_MAX_DIMS 17", "RW_MAX_DIMS"),
        ("mesh.h", "int64_t start, stop;", "int64_t stop, start;", "rw_range at 0"),
        ("mesh.h", "} rw_tensor;", "int extra; } rw_tensor;", "rw_tensor has"),
        ("mesh.h", "(replica_count, 1)", "(replica_count, 2)", "replica_count"),
        ("mesh.h", "} rw_shard_options;", "bool in_the_padding; } rw_shard_options;", "in_the_padding"),
        ("mesh.h", "} rw_shard_options;", "int64_t at_the_end; } rw_shard_options;", None),
        ("base.h", "rw_free(void *memory);", "rw_free(void *renamed); void rw_new(void);", None),
    ],
)
def test_a_changed_header_is_noticed_and_an_addition_is_not(tmp_path, header_facts, header, old, new, lost):
    path = shutil.copytree(ROOT / "include", tmp_path / "include") / "rankwise" / header
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    found = c_surface.broken(header_facts, c_surface.header_facts(tmp_path / "include"))
    assert any(lost in fact for fact in found) if lost else not found


@pytest.mark.parametrize(
    ("changed", "is_compatible"),
    [
        (lambda key, std=1.0, mean=0.0, *, out=None, threads=0: None, True),
        (lambda seed, std=1.0, *, out=None: None, False),
        (lambda key, std=2.0, *, out=None: None, False),
        (lambda key, mean=0.0, std=1.0, *, out=None: None, False),
        (lambda key, std=1.0, *, out=None, needed: None, False),
        (lambda key, std=1.0: None, False),
    ],
)
def test_a_changed_signature_is_noticed_and_an_addition_is_not(changed, is_compatible):
    before = python_surface.facts_of("draw", lambda key, std=1.0, *, out=None: None)
    assert (before <= python_surface.facts_of("draw", changed)) == is_compatible
