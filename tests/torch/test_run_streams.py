"""Iterable data sets: which samples a run gets from one, on any layout and across a resume."""

import collections
import itertools
import json
import os
import random
import sys
from pathlib import Path

import pytest

import rankwise as rw
from harness import launcher, run
from rankwise.errors import InvalidError, MismatchError
from rankwise.job import samples as job_samples

torch = pytest.importorskip("torch")

import rankwise.torch as rwt  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


class Counting(torch.utils.data.IterableDataset):
    """It draws from a global generator, and counts how many samples it has given."""

    def __init__(self, change=lambda number: number, size=None):
        self.change, self.size, self.given = change, size, 0

    def sample(self, number):
        self.given += 1
        return {"number": self.change(number), "noise": torch.rand(2), "ids": [number, 1]}

    def __iter__(self):
        return map(self.sample, itertools.islice(itertools.count(), self.size))


class Stateful(Counting):
    next = 0

    def __iter__(self):
        while True:
            self.next += 1
            yield self.sample(self.next - 1)

    def state_dict(self):
        return {"next": torch.tensor(self.next), "tags": (b"\xff", 2**70)}

    def load_state_dict(self, state):
        assert state["tags"] == (b"\xff", 2**70)
        self.next = state["next"].item()


class Buffered(Stateful):
    """Its state leaves out what is in the buffer."""

    def __iter__(self):
        samples = super().__iter__()
        buffer = list(itertools.islice(samples, 10))
        for sample in samples:
            yield buffer.pop(random.randrange(10))
            buffer.append(sample)


def open_run(folder=None, **options):
    usual = {"global_batch_size": 4, "micro_batch_size": 2, "train_iters": 40, "bind": "none"}
    job = rwt.Run(run_dir=folder, **usual | options)
    job.attach(weight=torch.zeros(1))
    return job


def plain(samples):
    return [json.dumps(sample, default=torch.Tensor.tolist) for sample in samples]


def read(stream, folder=None, workers=0, **options):
    with open_run(folder, **options) as job:
        steps = job.steps(stream, collate_fn=plain, num_workers=workers)
        return [json.loads(sample) for step in steps for batch in step for sample in batch]


def numbers(samples):
    return [sample["number"] for sample in samples]


@pytest.mark.parametrize(
    ("make", "most_given", "workers"),
    [
        (Counting, 160, 0),
        (lambda: iter(Counting()), None, 0),
        (Stateful, 70, 0),
        (Stateful, 70, 2),
        (Buffered, 220, 0),
    ],
)
def test_a_resume_goes_on_with_the_same_samples(tmp_path, caplog, make, most_given, workers):
    whole, streams = read(make()), [make() for _ in range(3)]
    assert (numbers(whole) == [*range(160)]) == (make is not Buffered)
    ends = zip(streams, (1, 30, 40), strict=True)
    assert [
        each for stream, end in ends for each in read(stream, tmp_path, workers, train_iters=end)
    ] == whole
    assert most_given is None or streams[-1].given <= most_given
    assert ("does not bring back the same samples" in caplog.text) == (make is Buffered)


def test_skipped_steps_and_a_second_loop_lose_nothing(tmp_path):
    options = {"skip_steps": [1, 4], "train_iters": 6, "exit_interval": 4}
    seen = numbers(read(Stateful(), tmp_path, **options) + read(Stateful(), tmp_path, **options))
    assert seen == [*range(4), *range(8, 16), *range(20, 24)]

    for stream, workers in (Stateful(), 1), (Counting(), 1), (iter(Counting()), 0):
        with open_run(train_iters=8) as job:
            seen, optimizer = [], torch.optim.SGD([torch.zeros(1)])
            for last in 4, None:
                for step in job.steps(stream, num_workers=workers):
                    if step.index == last and workers:
                        break
                    seen += [number for batch in step for number in batch["number"].tolist()]
                    optimizer.step()
        assert seen == [*range(32)]


def test_other_data_is_refused_or_goes_on_from_where_it_stood(tmp_path):
    def negative():
        return Stateful(lambda number: -number)

    read(Counting(), tmp_path, train_iters=5)
    edited = Counting(lambda number: number + (number == 18))
    for other, words in (negative(), "allow-change"), (edited, "are not those"), (range(9), "allow-change"):
        with pytest.raises(MismatchError, match=words):
            read(other, tmp_path)
    allowed = {"allow_change": ["data"]}
    assert numbers(read(edited, tmp_path, train_iters=6, **allowed)) == [20, 21, 22, 23]
    assert numbers(read(negative(), tmp_path, train_iters=7, **allowed)) == [0, -1, -2, -3]
    assert numbers(read(negative(), tmp_path, train_iters=8)) == [-4, -5, -6, -7]
    assert sorted(read(range(4), tmp_path, train_iters=9, **allowed)) == [0, 1, 2, 3]
    with pytest.raises(MismatchError, match="stream"):
        read(negative(), tmp_path)
    assert numbers(read(negative(), tmp_path, train_iters=10, **allowed)) == [-8, -9, -10, -11]
    assert len(read(rw.Blend({"a": (range(4), 1)}), tmp_path, train_iters=11, **allowed)) == 4
    assert numbers(read(Counting(), tmp_path, train_iters=12, **allowed)) == [24, 25, 26, 27]
    for step, first in (6, 20), (7, 0), (8, 4), (10, 8), (12, 24):
        assert job_samples(tmp_path, step).samples[0]["sample"] == first


@pytest.mark.parametrize("workers", [0, 1])
def test_an_end_or_a_failure_shows_only_at_the_step_that_meets_it(tmp_path, workers):
    assert len(read(Counting(size=14), None, workers, train_iters=3)) == 12
    with pytest.raises(InvalidError, match="ended after 14 samples, but step 3 needs 16"):
        read(Counting(size=14), tmp_path, workers)
    assert numbers(read(Counting(), tmp_path, train_iters=4)) == [12, 13, 14, 15]
    with pytest.raises(ZeroDivisionError, match="reading sample 13 of the stream for step 3"):
        read(Counting(lambda number: 1 // (number - 13)), None, workers)


def test_an_order_takes_a_stream_and_its_state():
    schedule = rw.Schedule(micro_batch_size=2, global_batch_size=40)

    def three_steps(stream, state=None, consumed=0):
        with rwt.Order(stream, 7, schedule, consumed=consumed, collate_fn=plain) as order:
            if state:
                order.load_state_dict(json.loads(state))
            steps = [microbatches for _, microbatches in itertools.islice(order, 3)]
            return steps, json.dumps(order.state_dict())

    state, stream = three_steps(Stateful())[1], Stateful()
    assert three_steps(stream, state)[0] == three_steps(Stateful(), None, 120)[0]
    assert stream.given == 8 + 80 + 120
    with pytest.raises(MismatchError, match="content differs"):
        three_steps(Stateful(str), state)


@pytest.mark.parametrize("kind", ["plain", "shuffled", "rarely shuffled"])
def test_hugging_face_streams_resume_exactly(tmp_path, caplog, kind):
    datasets = pytest.importorskip("datasets")
    for shard in range(3):
        rows = [json.dumps({"number": 100 * shard + row, "text": "word " * row}) for row in range(100)]
        (tmp_path / f"{shard}.jsonl").write_text("\n".join(rows))
    files, mapped = sorted(map(str, tmp_path.glob("*.jsonl"))), collections.Counter()

    def tokenize(row):
        mapped["rows"] += 1
        return {"ids": list(row["text"].encode())}

    stream = datasets.IterableDataset.from_json(files, cache_dir=str(tmp_path / "cache"))
    if kind == "shuffled":
        stream = stream.shuffle(seed=1, buffer_size=30)
    elif kind == "rarely shuffled":
        stream = datasets.interleave_datasets(
            [stream, stream.shuffle(seed=1, buffer_size=30)], [0.97, 0.03], seed=2
        )
    stream = stream.map(tokenize)
    expected = list(itertools.islice(stream, 160))
    first = read(stream, tmp_path / "run", train_iters=30)
    mapped.clear()
    assert first + read(stream, tmp_path / "run", workers=1) == expected
    assert mapped["rows"] < 70 if kind == "plain" else mapped["rows"] == 160
    assert "does not bring back" not in caplog.text
    assert next(iter(stream)) == expected[0]


def train(folder, stream, workers=0, **options):
    with rwt.Run(run_dir=folder, global_batch_size=4, micro_batch_size=2, bind="none", **options) as job:
        model = torch.nn.Linear(2, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        job.attach(model=model, optimizer=optimizer)
        for step in job.steps(stream, num_workers=workers):
            for batch in step:
                (model(batch["noise"])[:, 0] - batch["number"] / 50).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        return job.digest("model")


KINDS = {"skipped": (Counting, 0), "stateful": (Stateful, 1), "buffered": (Buffered, 0)}


def on_each_rank(folder):
    rwt.init_process_group()
    for name, (make, workers) in KINDS.items():
        train(folder / name, make(), workers, train_iters=9)
    with open_run() as job:
        order = rwt.Order(Counting(), 1, job.schedule, job.comm, round_robin=True, fillers=True)
        ((_, inputs),) = next(itertools.islice(order, 1, None))[1]
        assert inputs["number"].tolist() == ([6, 7] if job.rank == 1 else [4, 5])
    odd, messages = int(os.environ["RANK"]) == 2, []
    for stream in (
        Counting(lambda number: number + odd),
        Counting(lambda number: number + (odd and number == 21)),
        Counting(size=21 + 9 * (not odd)),
        Counting(size=21),
        Counting(lambda number: 1 // (not odd or number != 21)),
    ):
        with open_run() as job:
            try:
                collections.deque((list(step) for step in job.steps(stream)), 0)
            except Exception as error:
                messages.append(str(error))
    (folder / f"rank{os.environ['RANK']}.json").write_text(json.dumps(messages))


def test_three_ranks_train_as_one_and_find_streams_that_differ(tmp_path):
    for name, (make, _) in KINDS.items():
        train(tmp_path / name, make(), train_iters=5)
    run(
        *launcher("fork", 3),
        sys.executable,
        __file__,
        tmp_path,
        env={"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    for name, (make, _) in KINDS.items():
        assert rw.Checkpoint(tmp_path / name).world_size == 3
        assert train(tmp_path / name, make(), train_iters=12) == train(None, make(), train_iters=12)
    expected = [
        "differs between rank 0 and rank 2 in its first samples",
        "differs between rank 0 and rank 2 in the samples of step 5",
        "ends after 21 samples on rank 2, but not on rank 0",
        "ended after 21 samples",
        "reading sample 21 of the stream for step 5",
    ]
    for rank in range(3):
        for words, message in zip(
            expected, json.loads((tmp_path / f"rank{rank}.json").read_text()), strict=True
        ):
            assert words in message


if __name__ == "__main__":
    on_each_rank(Path(sys.argv[1]))
