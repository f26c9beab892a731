"""The benchmarks page is written from the published figures."""

import importlib

import pytest

from harness import ROOT


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench" / "python")
    return importlib.import_module


def test_the_page_is_current_and_names_every_published_benchmark(bench):
    page = bench("page")
    text = page.PAGE.read_text("utf-8")
    assert page.with_figures(text) == text, "run bench/python/page.py"
    assert {path.stem for path in bench("figures").FOLDER.iterdir()} <= set(page.benchmarks(text))


def test_a_table_has_each_case_beside_its_best_peer(bench, monkeypatch, tmp_path):
    monkeypatch.setattr(bench("figures"), "FOLDER", tmp_path)
    monkeypatch.setenv("RANKWISE_BENCH_FIGURES", str(tmp_path / "lines"))
    report = bench("timing").report
    for peer, theirs in ("slow", 0.008), ("fast", 0.001), ("middling", 0.004):
        report("A time", 0.002, peer, theirs)
    for peer, theirs in ("fast", 1000), ("slow", 10):
        report("A rate", 3000, peer, theirs, "MB/s")
    report("Left out", 1, "peer", 1, show="detail")
    bench("figures").write("new", "a machine", (tmp_path / "lines").read_text())
    assert bench("page").table(["new", "unpublished"]).splitlines()[3:-1] == [
        "A time | 2.00 ms | fast: 1.00 ms | 0.500",
        "A rate | 3,000 MB/s | fast: 1,000 MB/s | 3.00",
    ]
