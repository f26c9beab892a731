"""One Llama on every layout, under real torchrun. llama_job.py trains it."""

import json
import sys
from pathlib import Path

import pytest

import rankwise as rw
from harness import launcher, run
from rankwise import checkpoint

pytest.importorskip("transformers")
pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
NEVER = 99
# The ranks, the step in which the shared run is killed, and the layouts, of which the last goes on with that run.
LAUNCHES = [
    (4, 3, ["4", "2x2"]),
    (3, 5, ["3", "replicated"]),
    (2, 6, ["2x1", "2"]),
    (1, NEVER, ["replicated", "1"]),
]
LAYOUTS = [(layout, ranks) for ranks, _, layouts in LAUNCHES for layout in layouts]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    for ranks, kill_at, layouts in LAUNCHES:
        job = sys.executable, HERE / "llama_job.py", folder, kill_at, *layouts
        done = run(*launcher("torchrun", ranks), *job, check=False, timeout=900)
        assert ("SIGKILL" in done.stderr) if kill_at != NEVER else done.returncode == 0, done.stderr
        assert checkpoint.saved_steps(folder / "killed")[-1] == min(kill_at // 2 * 2, 7), done.stderr
    return folder


def reports(folder, name):
    return [json.loads(path.read_text()) for path in sorted(folder.glob(f"{name}.*.json"))]


def test_with_dropout_and_clipping_every_layout_ends_on_one_digest_also_across_kills(folder):
    names = [f"tree-{layout}-on-{ranks}" for layout, ranks in LAYOUTS] + ["killed-on-1"]
    found = [report for name in names for report in reports(folder, name)]
    assert len(found) == 21 and found[-1]["first"] == 6
    assert len({(report["weights"], report["digest"]) for report in found}) == 1


def test_serial_order_equals_a_plain_loop_on_every_layout_also_across_stops(folder):
    names = [f"serial-{layout}-on-{ranks}" for layout, ranks in LAYOUTS] + ["stopped-on-1"]
    found = [report for name in names for report in reports(folder, name)]
    assert len(found) == 21 and found[-1]["first"] == 6
    assert {report["weights"] for report in found} == {
        run(sys.executable, HERE / "llama_plain.py").stdout.strip()
    }


def test_stock_fsdp_ends_on_other_weights_on_each_size(folder):
    assert len({reports(folder, f"stock-on-{ranks}")[0]["weights"] for ranks in (1, 2, 4)}) == 3


@pytest.mark.parametrize(("layout", "ranks"), LAYOUTS)
def test_each_rank_did_only_its_share(folder, layout, ranks):
    alone = reports(folder, "tree-replicated-on-1")[0]
    found = reports(folder, f"tree-{layout}-on-{ranks}")
    assert sorted(ids for report in found for ids in report["seen"]) == sorted(alone["seen"])
    assert [len(report["seen"]) for report in found] == [
        7 * len(range(rank, 5, ranks)) for rank in range(ranks)
    ]
    shards = 1 if layout == "replicated" else int(layout[-1])
    assert sum(report["held"] for report in found) == alone["held"] * ranks // shards
    assert max(report["held"] for report in found) < 1.1 * alone["held"] / shards


@pytest.mark.parametrize(("order", "resumed"), [("tree", "killed"), ("serial", "stopped")])
def test_diff_calls_every_layout_the_same(folder, order, resumed):
    for name in [resumed, *(f"{order}-{layout}-on-{ranks}" for layout, ranks in LAYOUTS)]:
        found = rw.diff.compare(folder / f"{order}-replicated-on-1", folder / name)
        assert (found.same, found.steps_compared) == (True, 7), name
