"""What the writer leaves on disk, as the real TensorBoard reads it."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import urllib.error
import urllib.parse
import urllib.request

import numpy as np
import pytest

from harness import BIN, ROOT, free_port, launcher, run, started, wait_until
from rankwise.errors import FileError, InvalidError, StateError
from rankwise.tensorboard import TensorBoard

pytest.importorskip("tensorboard")
from tensorboard.backend.event_processing import plugin_event_accumulator
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.util.tensor_util import make_ndarray


def curves(directory):
    """Each tag's (step, array) points, from the loader behind TensorBoard's Python server."""
    reader = plugin_event_accumulator.EventAccumulator(str(directory), {"tensors": 0}).Reload()
    tags = reader.Tags()["tensors"]
    return {
        tag: [(at.step, make_ndarray(at.tensor_proto).tolist()) for at in reader.Tensors(tag)] for tag in tags
    }


def records(path):
    """The summaries in one file, as protocol buffers."""
    return [event for event in LegacyEventFileLoader(str(path)).Load() if event.HasField("summary")]


def write_every_kind(board, steps, value):
    for step in steps:
        board.add_scalar("loss", value, step)
        board.add_histogram("weights", [value, value + 1], step, bins=1)
        board.add_text("note", f"é {value}", step)


def python(script, *arguments):
    return [sys.executable, "-c", f"import sys, rankwise.tensorboard as tb\n{script}", *arguments]


def test_scalars_come_back_as_float32_at_their_steps(tmp_path):
    values = [0.1, -3, True, np.float16(0.5), np.array([[2.5]]), float("inf"), 1e300]
    with TensorBoard(tmp_path / "a" / "b") as board:
        for step, value in enumerate(values):
            board.add_scalar("训练/loss", value, np.int64(step))
        board.add_scalar("late", float("nan"), 2**63 - 1, walltime=12.5)
    expected = [float(np.float32(0.1)), -3, 1, 0.5, 2.5, np.inf, np.inf]
    assert curves(tmp_path / "a" / "b")["训练/loss"] == list(enumerate(expected))
    late = records(board.path)[-1]
    assert (late.step, late.wall_time) == (2**63 - 1, 12.5) and np.isnan(late.summary.value[0].simple_value)
    assert board.statistics() == (8, 0)


@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f8", "i1", "<u2", "<i8"])
def test_histograms_match_numpys(tmp_path, dtype):
    values = (np.random.default_rng(0).random((40, 50)) * 100).astype(dtype).T[::2]
    with TensorBoard(tmp_path) as board:
        board.add_histogram("h", values, 3, bins=7)
    ours, exact = records(board.path)[0].summary.value[0].histo, values.astype(float)
    counts, edges = np.histogram(exact, 7)
    assert list(ours.bucket) == counts.tolist() and list(ours.bucket_limit) == pytest.approx(edges[1:])
    totals = (exact.min(), exact.max(), exact.size, exact.sum(), (exact**2).sum())
    assert (ours.min, ours.max, ours.num, ours.sum, ours.sum_squares) == pytest.approx(totals)


def test_tensors_are_taken_as_they_are(tmp_path):
    torch = pytest.importorskip("torch")
    weights = torch.tensor([1, 3, torch.nan], dtype=torch.bfloat16, requires_grad=True)
    with TensorBoard(tmp_path) as board:
        board.add_scalar("loss", weights[:2].sum(), torch.tensor(5))
        board.add_histogram("weights", weights, 5, bins=2)
        board.add_histogram("nothing", [], 5)
    assert curves(tmp_path)["loss"] == [(5, 4)]
    assert curves(tmp_path)["weights"] == [(5, [[1, 2, 1], [2, 3, 1]])]


def test_mistakes_are_named(tmp_path):
    (tmp_path / "file").touch()
    board = TensorBoard(tmp_path)
    for mistake, kind, words in [
        (lambda: board.add_scalar("", 1, 1), InvalidError, "tag"),
        (lambda: board.add_scalar("a", 1, -1), InvalidError, "-1"),
        (lambda: board.add_scalar("a", np.ones(2), 1), InvalidError, r"shape \(2,\)"),
        (lambda: board.add_scalar("a", "1", 1), TypeError, "number"),
        (lambda: board.add_histogram("a", [1j], 1), InvalidError, "complex128"),
        (lambda: board.add_histogram("a", [1], 1, bins=65537), InvalidError, "65536"),
        (lambda: TensorBoard(tmp_path / "file" / "logs"), FileError, "file"),
        (lambda: TensorBoard("s3://bucket/logs"), InvalidError, "mounted"),
        (lambda: TensorBoard(tmp_path, writer_rank=1), InvalidError, "ranks are 0 to 0"),
        (lambda: TensorBoard(tmp_path, writer_rank=-1), InvalidError, '"last"'),
        (lambda: (board.close(), board.close(), board.add_text("a", "b")), StateError, "closed"),
    ]:
        with pytest.raises(kind, match=words):
            mistake()
    assert curves(tmp_path) == {}


def test_threads_share_a_small_queue_and_lose_nothing(tmp_path):
    def write(tag):
        for step in range(200):
            board.add_scalar(tag, step, step)

    with TensorBoard(tmp_path, max_queue=2) as board:
        threads = [threading.Thread(target=write, args=(tag,)) for tag in "abc"]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    assert curves(tmp_path) == {tag: [(step, step) for step in range(200)] for tag in "abc"}


def test_the_last_rank_writes_and_its_exit_flushes(tmp_path):
    script = """
import os
board = tb.TensorBoard(sys.argv[1], flush_secs=1000)
board.add_scalar("rank", int(os.environ["PMI_RANK"]), 1)
if os.fork() == 0:
    sys.exit()
assert os.wait()[1] == 0"""
    run(*launcher("hydra", 3), *python(script, tmp_path))
    assert len(os.listdir(tmp_path)) == 1 and curves(tmp_path) == {"rank": [(1, 2)]}


def test_a_full_disk_warns_once_and_writing_recovers(tmp_path):
    script = """
import resource
board = tb.TensorBoard(sys.argv[1])
for step in range(100):
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000 if step < 90 else -1, -1))
    board.add_scalar("loss", step, step)
    board.flush()
print(*board.statistics())"""
    result = run(*python(script, tmp_path))
    written, dropped = map(int, result.stdout.split())
    assert result.stderr.count("dropped") == 1 and written + dropped == 100 and dropped > 50
    assert [step for step, _ in curves(tmp_path)["loss"]] == [*range(written - 10), *range(90, 100)]


def test_a_file_cut_at_any_byte_loses_only_its_last_record(tmp_path):
    with TensorBoard(tmp_path / "whole") as board:
        write_every_kind(board, [1], 0)
        board.flush()
        kept = board.path.stat().st_size
        write_every_kind(board, [2], 0)
    data = board.path.read_bytes()
    for length in range(kept, len(data)):
        directory = tmp_path / str(length)
        directory.mkdir()
        (directory / board.path.name).write_bytes(data[:length])
        with TensorBoard(directory, purge_step=2) as resumed:
            write_every_kind(resumed, [2], 5)
        found = curves(directory)
        assert found["loss"] == [(1, 0), (2, 5)]
        assert found["weights"] == [(1, [[0, 1, 2]]), (2, [[5, 6, 2]])]
        assert found["note/text_summary"] == [(1, ["é 0".encode()]), (2, ["é 5".encode()])]


def kill_in_mid_write_and_resume(directory):
    script = """
board = tb.TensorBoard(sys.argv[1], flush_secs=1000)
for step in range(9):
    board.add_scalar("loss", 0, step)
    board.add_histogram("weights", [0, 1], step, bins=1)
    board.add_text("note", "é 0" if step < 5 else "x" * 50_000, step)
board.flush()
board.add_scalar("loss", 0, 9)
print(board.path, flush=True)
input()"""
    with started(*python(script, directory), stdin=subprocess.PIPE) as process:
        path = process.stdout.readline().strip()
        process.kill()
        process.wait()
    # A kill seldom lands inside a write, so tear the last record as one would.
    os.truncate(path, os.path.getsize(path) - 1000)
    with TensorBoard(directory, purge_step=5) as board:
        write_every_kind(board, range(5, 10), 7)


def train(directory, *flags):
    sizes = ["--train-iters=60", "--global-batch-size=4", "--micro-batch-size=2", "--hidden-size=16"]
    logs = ["--log-interval=5", "--log-timers-to-tensorboard", "--timing-log-level=1", "--bind=none"]
    return [BIN / "rankwise-train", "--data", ROOT / "LICENSE", "--run-dir", directory, *sizes, *logs, *flags]


def train_with_losses(directory):
    """Stops once in order, then twice loses steps whose points are on disk, as a kill before a save does."""
    assert run(*train(directory, "--exit-interval=20"), check=False).returncode == 75
    for stop in 45, 30:
        assert run(*train(directory, f"--exit-interval={stop}"), check=False).returncode == 75
        shutil.rmtree(directory / "checkpoints" / f"step-{stop:09}")
    run(*train(directory))


def test_a_killed_training_run_resumes_to_the_curves_of_a_whole_one(tmp_path):
    flags = ["--train-iters=1500", "--save-interval=400", "--tensorboard-queue-size=1", "--log-interval=1"]
    run(*train(tmp_path / "whole", *flags, "--log-interval=100"))
    # Left unread, its output fills the pipe and holds it back, so it cannot finish before the kill.
    with started(*train(tmp_path / "killed", *flags), pipesize=4096) as process:
        next(line for line in process.stdout if line.startswith("step 500/"))
        process.kill()
        assert process.wait() == -signal.SIGKILL
    assert curves(tmp_path / "killed" / "tensorboard")["loss"][-1][0] > 450
    assert "resumed after step 400" in run(*train(tmp_path / "killed", *flags, "--log-interval=100")).stdout
    whole, resumed = (curves(tmp_path / name / "tensorboard")["loss"] for name in ("whole", "killed"))
    assert resumed == whole and [step for step, _ in whole] == list(range(1, 1501))


@pytest.fixture(scope="module")
def logdir(tmp_path_factory):
    directory = tmp_path_factory.mktemp("logdir")
    kill_in_mid_write_and_resume(directory / "torn")
    run(*train(directory / "whole"))
    train_with_losses(directory / "resumed")
    return directory


@contextlib.contextmanager
def served(logdir, fast, scratch):
    """A function that asks a real TensorBoard server for a plug-in's points."""
    port = free_port()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(route, name, tag):
        assert server.poll() is None, server.stderr.read()
        query = urllib.parse.urlencode({"run": name, "tag": tag})
        try:
            with opener.open(f"http://127.0.0.1:{port}/data/plugin/{route}?{query}") as reply:
                return json.load(reply)
        except urllib.error.URLError:
            return []

    flags = [f"--logdir={logdir}", "--host=127.0.0.1", f"--port={port}", f"--load_fast={fast}"]
    with started(sys.executable, "-m", "tensorboard.main", *flags, env={"TMPDIR": scratch}) as server:
        yield ask


@pytest.mark.parametrize("fast", ["true", "false"])
def test_both_servers_show_clean_curves_after_kills_and_resumes(logdir, fast, tmp_path):
    with served(logdir, fast, tmp_path) as ask:

        def scalars(name, tag):
            return [(step, value) for _, step, value in ask("scalars/scalars", name, tag)]

        wait_until(lambda: scalars("torn", "loss")[-1:] == [(9, 7)])
        wait_until(
            lambda: [point["step"] for point in ask("text/text", "torn", "note/text_summary")][-1:] == [9]
        )
        expected = [(step, 0 if step < 5 else 7) for step in range(10)]
        assert scalars("torn", "loss") == expected
        histograms = ask("histograms/histograms", "torn", "weights")
        assert [point[1:] for point in histograms] == [[step, [[low, low + 1, 2]]] for step, low in expected]
        texts = [
            (at["step"], re.sub("<.*?>|\n", "", at["text"]))
            for at in ask("text/text", "torn", "note/text_summary")
        ]
        assert texts == [(step, f"é {value}") for step, value in expected]

        names = ("whole/tensorboard", "resumed/tensorboard")
        wait_until(lambda: all(len(scalars(name, "optimizer-time")) >= 12 for name in names))
        assert [step for step, _ in scalars(names[1], "loss")] == list(range(1, 61))
        assert scalars(names[1], "loss") == scalars(names[0], "loss")
        assert [step for step, _ in scalars(names[1], "optimizer-time")] == list(range(5, 61, 5))
