"""A run's options, timers, TensorBoard writer and scratch buffers, around the run's close."""

import threading

import pytest

from rankwise.errors import StateError
from rankwise.run import Run


def test_every_use_after_the_close_is_an_error(tmp_path):
    with Run(micro_batch_size=2, tensorboard_dir=tmp_path) as run:
        options, timers, board, scratch = run.options, run.timers, run.tensorboard, run.scratch
        timer, kept, view = timers("step", 0), options.copy(), scratch.get_tensor(2**20, "u1", "a")
        view[:] = 1
        with timer:
            board.close()
            board.add_scalar("still open", 1, 1)
        report = timers.report()
    for use in [
        lambda: options.seed,
        options.to_json,
        options.copy,
        timer.start,
        timer.elapsed,
        lambda: timer.stop(barrier=True),
        lambda: timer.name,
        lambda: timers("new"),
        timers.line,
        timers.report,
        lambda: timers.set_synchronize(print),
        lambda: board.add_scalar("a", 1, 1),
        lambda: board.add_histogram("a", [1], 1),
        board.flush,
        lambda: scratch.get_tensor(1, "u1", "a"),
        scratch.statistics,
    ]:
        with pytest.raises(StateError, match="the run is closed"):
            use()
    board.close()
    assert (kept.micro_batch_size, view.sum(), list(report)) == (2, 2**20, ["step"])
    assert "closed" in repr(options)


def test_an_open_runs_options_change_only_as_a_whole():
    with Run(micro_batch_size=2) as run:
        options = run.options
        with pytest.raises(StateError, match="copy"):
            options.log_interval = 7
        run.set_options(options.copy().update(log_interval=7))
        assert options.log_interval == 7


def test_the_close_waits_for_a_thread_that_is_writing(tmp_path):
    writing, errors = threading.Event(), []

    def write(board):
        try:
            while True:
                board.add_text("note", "x", 1)
                board.sync()
                writing.set()
        except StateError as error:
            errors.append(str(error))

    with Run(micro_batch_size=2, tensorboard_dir=tmp_path) as run:
        thread = threading.Thread(target=write, args=(run.tensorboard,), daemon=True)
        thread.start()
        assert writing.wait(120)
    thread.join()
    assert errors == ["the run is closed, and its TensorBoard writer with it"]
