import gc
import json
import re
import sys
import time
from types import SimpleNamespace

import pytest

from harness import BUILD, launcher, run
from rankwise.errors import InvalidError, StateError
from rankwise.timers import Timers


def test_a_timer_lies_between_two_readings_of_the_clock():
    timer = Timers()("step")
    before = time.monotonic()
    with timer:
        time.sleep(0.01)
        running = timer.elapsed(reset=False)
        assert timer.running and running >= 0.01
    timer.start()
    time.sleep(0.01)
    timer.stop()
    total = timer.elapsed()
    assert running + 0.01 <= total <= time.monotonic() - before
    assert (timer.elapsed(), timer.active_time(), timer.count, timer.name) == (0, total, 2, "step")


def test_a_block_that_raises_stops_its_timer():
    timers = Timers()
    with pytest.raises(KeyError), timers("outer"), timers("inner"):
        raise KeyError
    assert not timers("outer").running and timers("inner").parent == "outer"
    assert [(row.name, row.depth) for row in timers.report().values()] == [("outer", 0), ("inner", 1)]


def test_mistakes_are_named():
    timers = Timers(1)
    timers("a", log_level=0).start()
    for mistake, kind, words in [
        (timers("a").start, StateError, "already running"),
        (timers("b", 1).stop, StateError, "not running"),
        (timers("off").elapsed, StateError, "is off"),
        (lambda: timers("a", 1), InvalidError, "has level 0"),
        (lambda: timers("c", -1), InvalidError, "0 to 2"),
        (lambda: timers("x" * 201), InvalidError, "at most 200"),
        (lambda: timers(7), TypeError, "str"),
        (lambda: timers("a").stop(wait=True), TypeError, "barrier"),
        (lambda: timers.line(normalizer=0), InvalidError, "positive"),
        (lambda: timers.report().text("min"), InvalidError, "minmax"),
        (lambda: timers.set_synchronize(3), TypeError, "function"),
        (lambda: Timers(3), InvalidError, "0 to 2"),
    ]:
        with pytest.raises(kind, match=words):
            mistake()
    assert timers("a").running and timers.names() == ["a", "b", "off"]


def test_the_line_and_the_scalars_are_megatrons(capsys):
    timers, written = Timers(), []
    for name in "forward", "backward":
        with timers(name):
            time.sleep(0.002)
    seconds = timers("backward").elapsed(reset=False)
    writer = SimpleNamespace(add_scalar=lambda *point: written.append(point))
    timers.write(["backward", "absent"], writer, 7, normalizer=4)
    timers.write(None, None, 7)
    assert written == [("backward-time", seconds / 4, 7)]
    timers.log(["backward"], normalizer=2)
    assert capsys.readouterr().out == f"time (ms) | backward: {seconds * 500:.2f}\n"
    assert re.fullmatch(r"time \(ms\) \| forward: [1-9][\d.]+ \| backward: 0\.00", timers.line())


def test_log_takes_megatrons_keywords(capsys, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    timers = Timers()
    timers.log(names=["a"], rank=None, normalizer=1.0, reset=True, barrier=True)
    assert capsys.readouterr().out == ""
    timers.log(["a"], rank=0)
    assert capsys.readouterr().out == "time (ms)\n"
    with pytest.raises(InvalidError, match="rank 2 cannot log"):
        timers.log(["a"], rank=2)


def test_the_hook_runs_at_each_edge_and_its_error_comes_through():
    calls = []
    timers = Timers(synchronize=lambda: calls.append(1))
    with timers("a"):
        timers.report()
    assert len(calls) == 3
    timers("a").start()
    timers.set_synchronize(lambda: 1 / 0)
    for call in timers("a").stop, timers.line, timers.report:
        with pytest.raises(ZeroDivisionError):
            call()
    timers.set_synchronize(lambda: timers("new"))
    with pytest.raises(StateError, match="busy"):
        timers.line()
    timers.set_synchronize(None)
    timers("a").stop()


def test_a_timer_keeps_its_set_and_hook_alive():
    calls = []
    timer = Timers(synchronize=lambda: calls.append(1))("a")
    gc.collect()
    with timer:
        pass
    assert calls == [1, 1]


def test_a_million_warm_steps_keep_no_objects():
    timers = Timers()
    before = sys.getallocatedblocks()
    for _ in range(10**6):
        with timers("step"):
            pass
    assert sys.getallocatedblocks() - before < 1000 and timers("step").count == 10**6


def test_a_report_across_real_ranks_names_the_straggler():
    script = """if True:
        import json, time
        from rankwise.comm import Comm
        from rankwise.errors import Error
        from rankwise.timers import Timers
        with Comm() as comm:
            timers = Timers(comm=comm, straggler_margin_s=0.25)
            timers("work").start(barrier=True)
            if comm.rank == 1:
                with timers("save"):
                    time.sleep(1)
            timers("work").stop()
            report = timers.report(normalizer=2)
            if comm.rank == 0:
                timers("work").start()
            try:
                timers("work").start(barrier=True)
            except Error as error:
                errors = comm.gather(str(error).encode())
            assert all(b"already running" in error for error in errors)
            if comm.rank == 0:
                rows = [report[name]._asdict() for name in ("work", "save")]
                print(json.dumps([*rows, str(report)]), flush=True)
            timers.log(["save"], barrier=True)
            try:
                timers.log([], barrier=True) if comm.rank else comm.barrier()
            except Error as error:
                assert "reading the timers" in str(error)
            else:
                raise AssertionError("there was no barrier")
    """
    plugins = {"RANKWISE_PLUGIN_DIR": BUILD / "lib" / "rankwise"}
    output = run(*launcher("hydra", 3), sys.executable, "-c", script, env=plugins).stdout
    data, line = sorted(output.splitlines())
    work, save, table = json.loads(data)
    assert (work["max_rank"], work["stragglers"], work["ranks"]) == (1, [1], 3) and work["max_s"] >= 0.5
    assert work["mean_s"] == pytest.approx(sum(work["rank_s"]) / 3)
    assert (save["ranks"], save["depth"], save["min_rank"]) == (1, 1, 1)
    assert "stragglers in work" in table and line == "time (ms)"
