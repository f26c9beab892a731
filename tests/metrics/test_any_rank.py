"""What any rank of a run logs reaches TensorBoard, once and in order."""

import collections

import numpy as np
import pytest

import rankwise as rw
from thread_ranks import QueueTransport, on_ranks

pytest.importorskip("tensorboard")
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader


def points(directory):
    """Each tag's (step, value) pairs as they lie in the files, which no reader has tidied."""
    found = collections.defaultdict(list)
    for path in sorted(directory.glob("tensorboard/*")):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                found[value.tag].append((event.step, value.simple_value))
    return found


def train(directory, in_step, outside=lambda run, when: None, steps=6, **options):
    def body(comm):
        with rw.Run(comm=comm, run_dir=directory, micro_batch_size=1, train_iters=steps, **options) as run:
            run.attach(weights=np.zeros(2))
            outside(run, "before")
            for step in run.steps():
                in_step(run, step.index + 1)
            outside(run, "after")

    return on_ranks(3, body)


def log_in_every_way(run, step):
    run.log(everyone=run.rank, staged=step if run.rank == 2 else None, **{f"own{run.rank}": step})
    if step % 3 == run.rank:
        run.log(in_turn=step)


def expected(steps):
    counted = [(step, step) for step in range(1, steps + 1)]
    names = ["staged", "in_turn", "own0", "own1", "own2"]
    return {"everyone": [(step, 2) for step, _ in counted], **dict.fromkeys(names, counted)}


def test_each_point_arrives_once_from_the_last_rank_that_has_it(tmp_path):
    for _ in range(2):
        assert not any(train(tmp_path, log_in_every_way, exit_interval=4))
    assert points(tmp_path) == expected(6)
    assert len(list(tmp_path.glob("tensorboard/*"))) == 2


def test_records_of_every_kind_arrive_from_outside_the_loop(tmp_path):
    def outside(run, when):
        run.log(**{when: 1})
        if run.rank == 0:
            run.tensorboard.add_scalar(f"{when}/first", 2, run.progress.step)
            run.tensorboard.add_text(f"{when}/sample", "to be", 0)
            run.tensorboard.add_histogram(f"{when}/weights", [1, 2], 0)

    assert not any(train(tmp_path, lambda *_: None, outside))
    found = points(tmp_path)
    for when, step in ("before", 0), ("after", 6):
        assert (found[when], found[f"{when}/first"]) == ([(step, 1)], [(step, 2)])
        assert len(found[f"{when}/sample/text_summary"]) == len(found[f"{when}/weights"]) == 1


def test_a_crash_keeps_one_ranks_points_and_repeats_nobodys(tmp_path):
    def in_step(run, step):
        if step == 6 and run.rank == 1:
            raise OSError("image file is truncated")
        if step < 6:
            log_in_every_way(run, step)

    assert all(train(tmp_path, in_step))
    assert {tag: sorted(pairs) for tag, pairs in points(tmp_path).items()} == expected(5)


def test_ordinary_steps_send_nothing_for_it(tmp_path, monkeypatch):
    exchanges, exchange = collections.Counter(), QueueTransport.exchange

    def count(self, *arguments):
        exchanges[self.rank] += 1
        exchange(self, *arguments)

    def cost(name, log):
        marks = []

        def in_step(run, step):
            log(run, step)
            if run.rank == 0:
                marks.append(exchanges[0])

        assert not any(train(tmp_path / name, in_step, steps=20))
        return np.median(np.diff(marks))

    monkeypatch.setattr(QueueTransport, "exchange", count)
    assert cost("logs", log_in_every_way) == cost("silent", lambda *_: None)


def test_more_than_a_rank_can_hold_in_one_step_is_not_lost(tmp_path):
    def in_step(run, step):
        for number in range(40 * (run.rank == 0)):
            run.tensorboard.add_text("sample", "x" * 2**20, number)

    assert not any(train(tmp_path, in_step, steps=1))
    assert sum(path.stat().st_size for path in tmp_path.glob("tensorboard/*")) // 2**20 == 40
