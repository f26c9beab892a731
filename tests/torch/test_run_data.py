"""Which samples a Run's steps get, and which data it refuses."""

import collections
import dataclasses
import itertools
import json
import pathlib
import random
import time
import types
import uuid

import numpy as np
import pytest

import rankwise as rw
from rankwise.errors import MismatchError, StateError

torch = pytest.importorskip("torch")
from PIL import Image  # noqa: E402
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset, default_collate  # noqa: E402

import rankwise.torch as rwt  # noqa: E402
from rankwise.torch import generators  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


class Computed:
    def __init__(self, sample, size=20, **attributes):
        self.sample, self.size = sample, size
        vars(self).update(attributes)

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.sample(index)


def open_run(folder=None, *arguments, **options):
    usual = {"global_batch_size": 4, "micro_batch_size": 2, "train_iters": 6, "bind": "none"}
    run = rwt.Run(*arguments, run_dir=folder, **usual | options)
    run.attach(weight=torch.zeros(1))
    return run


def batches(data, folder=None, options=None, **loading):
    with open_run(folder, **options or {}) as run:
        return [batch for step in run.steps(data, **loading) for batch in step]


def samples(*arguments, **loading):
    return list(itertools.chain(*batches(*arguments, collate_fn=list, **loading)))


def draw(key):
    generators.seed_all(key)
    return random.random()


def noise(size=20):
    return Computed(lambda index: (index, random.random()), size)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda data: data,
        lambda data: ConcatDataset([Subset(data, [4, 0]), Subset(Subset(data, range(1, 4)), range(3))]),
        lambda data: Computed(lambda index: data[4 - index], 5),
    ],
)
def test_a_seeded_data_set_draws_anew_in_each_epoch(wrap, tmp_path):
    data = wrap(rwt.SeededDataset(noise(5), 7))
    seen = samples(data, tmp_path, {"exit_interval": 4}) + samples(data, tmp_path, num_workers=2)
    assert [drawn for _, drawn in seen] == [
        draw(rw.Key(7).fold("rankwise.indexed_sample", position // 5, seen[position][0]))
        for position in range(24)
    ]


@pytest.mark.parametrize("workers", [0, 2])
def test_each_step_gets_its_own_samples_however_the_run_moves(workers):
    def options(skipped):
        chosen = rw.Options.for_run(global_batch_size=4, micro_batch_size=2, train_iters=12)
        return chosen.update(skip_steps=skipped)

    seen = []
    with open_run(None, options([5]), train_iters=12) as run:
        for _ in range(2):
            for step in run.steps(range(100), shuffle=False, num_workers=workers):
                seen.append(step.index)
                if len(seen) == 7:
                    break
                assert torch.cat(list(step)).tolist() == list(range(4 * step.index, 4 * step.index + 4))
                if step.index == 1:
                    run.set_options(run.options.copy().update(skip_steps=[3, 9]))
    assert seen == [0, 1, 2, 4, 5, 6, 7, 7, 8, 10, 11]


def test_a_state_that_is_loaded_later_moves_the_loader():
    with open_run() as run:
        steps = run.steps(range(100), shuffle=False)
        list(next(steps))
        state = run.state_dict()
        assert [torch.cat(list(step))[0] for step in steps] == [4, 8, 12, 16, 20]
        steps = run.steps(range(100), shuffle=False)
        run.load_state_dict(state)
        assert [torch.cat(list(step))[0] for step in steps] == [4, 8, 12, 16, 20]


class OnlyBatches:
    def __len__(self):
        return 20

    def __getitems__(self, indices):
        if 17 in indices:
            raise OSError("a damaged row")
        return [torch.tensor([index, len(indices)]) for index in indices]


class OnlyBatchesOfTorch(OnlyBatches, Dataset):
    pass


class WholeBatches(OnlyBatches):
    def __getitems__(self, indices):
        return {"x": torch.tensor(indices)}


@pytest.mark.parametrize("kind", [OnlyBatches, OnlyBatchesOfTorch])
def test_a_data_set_that_reads_only_batches_gives_a_dataloaders(kind, tmp_path):
    data = Subset(Subset(kind(), range(16, -1, -1)), range(12))
    expected = [batch.tolist() for batch in DataLoader(data, 2)] * 2
    assert [batch.tolist() for batch in batches(data, tmp_path, shuffle=False)] == expected
    assert samples(rwt.SeededDataset(data), shuffle=False)[1].tolist() == [15, 1]
    with pytest.raises(OSError, match=r"damaged row \(while reading sample 17 for step 4\)"):
        batches(kind(), shuffle=False)


def test_getitems_may_give_a_whole_batch_and_yields_to_getitem(tmp_path):
    found = batches(WholeBatches(), tmp_path, shuffle=False, collate_fn=lambda batch: batch)
    assert found[1]["x"].tolist() == [2, 3]
    both = noise()
    both.__getitems__ = lambda indices: [both[index] for index in indices]
    assert samples(both) == samples(noise())


class Particular(Exception):
    def __init__(self, path, code):
        super().__init__(f"{path} gave {code}")


def local_error():
    class Local(ValueError):
        pass

    return Local("local")


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("error", "kind", "words"),
    [
        (lambda: FileNotFoundError(2, "No such file", "a.png"), FileNotFoundError, "a.png"),
        (lambda: KeyError("label"), KeyError, "label"),
        (lambda: b"\xff".decode(), UnicodeDecodeError, "0xff"),
        (lambda: json.loads("{"), json.JSONDecodeError, "line 1"),
        (lambda: Particular("a.png", 3), Particular, "a.png gave 3"),
        (local_error, ValueError, "local"),
    ],
)
def test_a_sample_that_cannot_be_read_is_named(workers, error, kind, words):
    def sample(index):
        if index == 13:
            raise error()
        return index

    with pytest.raises(kind) as raised:
        batches(Computed(sample), shuffle=False, num_workers=workers)
    assert "reading sample 13 for step 3" in str(raised.value)
    assert words in str(raised.value)


def test_evaluation_and_collation_name_their_samples_and_a_skipped_one_does_no_harm(tmp_path):
    data = Computed(lambda index: 1 / (index - 13))
    assert len(batches(data, tmp_path, {"skip_steps": [3]}, shuffle=False, num_workers=1)) == 10
    with open_run() as run, pytest.raises(ZeroDivisionError, match="sample 13 for an evaluation"):
        run.evaluate(data, lambda batch: {})
    with pytest.raises(RuntimeError, match=r"collating samples \[2, 3\] for step 0"):
        batches(Computed(lambda index: torch.ones(1 + index // 3)), shuffle=False)


def own_collator(chance=1.0):
    own = random.Random(1)
    return lambda rows: default_collate(rows) + (own.random() if own.random() < chance else 0)


def masking_collator(seed):
    from tokenizers import Tokenizer, models
    from transformers import DataCollatorForLanguageModeling, PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({str(n): n for n in range(30)}, "0"))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, mask_token="1", pad_token="2")
    return DataCollatorForLanguageModeling(tokenizer, seed=seed)


def with_state(kind):
    own, calls, table = np.random.default_rng(0), itertools.count(), torch.ones(20, 3)
    return {
        "generator": lambda: (Computed(lambda index: own.random(3)), {}),
        "generator and a fingerprint": lambda: (Computed(lambda index: own.random(3), fingerprint=5), {}),
        "generator in a small part": lambda: (Computed(lambda i: own.random() * (i > 9800), 10**4), {}),
        "text": lambda: (Computed(lambda i: (torch.ones(2), own.choice(["a cat", "the cat"]))), {}),
        "counter": lambda: (Computed(lambda index: next(calls) % 2, fingerprint=5), {}),
        "change in place": lambda: (Computed(lambda index: table[index].mul_(0.5)), {}),
        "collator": lambda: (range(20), {"collate_fn": own_collator()}),
        "collator in workers": lambda: (range(20), {"collate_fn": own_collator(), "num_workers": 2}),
        "collator that seldom draws": lambda: (range(20), {"collate_fn": own_collator(0.05)}),
        "collator that appends": lambda: (
            [[n] for n in range(20)],
            {"collate_fn": lambda rows: [row.append(0) or len(row) for row in rows]},
        ),
        "hugging face": lambda: ([[3, 4, 5]] * 20, {"collate_fn": masking_collator(1)}),
    }[kind]()


@pytest.mark.parametrize(
    "kind",
    [
        *("generator", "generator and a fingerprint", "generator in a small part", "text", "counter"),
        *("change in place", "collator", "collator in workers", "collator that seldom draws"),
        *("collator that appends", "hugging face"),
    ],
)
def test_data_with_a_state_of_its_own_is_refused_before_the_first_step(kind, tmp_path):
    data, loading = with_state(kind)
    with open_run(tmp_path, train_iters=100) as run, pytest.raises(StateError, match="differs each time"):
        next(run.steps(data, **loading))


def test_a_collator_that_draws_only_later_is_refused_then(tmp_path):
    own = own_collator()
    with pytest.raises(StateError, match="differs each time"):
        batches(
            range(999),
            tmp_path,
            {"train_iters": 99},
            shuffle=False,
            collate_fn=lambda rows: own(rows) if rows[0] > 200 else rows,
        )


def test_a_collators_generator_is_left_alone_where_it_does_no_harm(tmp_path, caplog):
    expected = [batch.tolist() for batch in DataLoader(range(24), 2, collate_fn=own_collator())]
    for data, folder in (range(24), None), (Computed(int, 24, fingerprint=0), tmp_path / "unchecked"):
        found = batches(data, folder, shuffle=False, collate_fn=own_collator())
        assert [batch.tolist() for batch in found] == expected
    batches(range(24), tmp_path / "warned", {"deterministic": "warn"}, collate_fn=own_collator())
    assert caplog.text.count("differs each time") == 1


def test_evaluation_data_is_checked_at_small_cost(tmp_path):
    reads = []
    with open_run(tmp_path) as run:
        for _ in range(8):
            run.evaluate(Computed(lambda index: reads.append(index) or index, 100), lambda batch: {})
        assert len(reads) < 8 * 100 * 1.1
        with pytest.raises(StateError, match="evaluation data differs each time"):
            run.evaluate(range(20), lambda batch: {}, collate_fn=own_collator())


def served(kind):
    cache, host = {}, f"node{time.time_ns()}"
    return {
        "seeded as the manual says": lambda: (
            Computed(lambda index: np.random.default_rng(torch.initial_seed()).random(3)),
            {},
        ),
        "cache": lambda: (Computed(lambda index: cache.setdefault(index, torch.full([2], index))), {}),
        "not a number": lambda: (Computed(lambda index: (np.nan, torch.tensor([index, np.nan]))), {}),
        "stamps": lambda: (
            Computed(lambda index: {"x": torch.full([2], index), "id": f"{uuid.uuid4()}", "host": host}),
            {},
        ),
        "field that is dropped": lambda: (
            Computed(lambda index: (index, time.perf_counter())),
            {"collate_fn": lambda rows: [row[0] for row in rows]},
        ),
        "collator that pops": lambda: (
            [{"label": n} for n in range(24)],
            {"collate_fn": lambda rows: [row.pop("label") for row in rows]},
        ),
        "hugging face": lambda: ([[3, 4, 5]] * 20, {"collate_fn": masking_collator(None)}),
    }[kind]()


@pytest.mark.parametrize(
    "kind",
    [
        *("seeded as the manual says", "cache", "not a number", "stamps", "field that is dropped"),
        *("collator that pops", "hugging face"),
    ],
)
def test_data_that_only_looks_unsteady_trains_and_resumes(kind, tmp_path):
    for folder, options, count in (None, {}, 12), (tmp_path, {"exit_interval": 4}, 8), (tmp_path, {}, 4):
        data, loading = served(kind)
        assert len(batches(data, folder, options, **loading)) == count


@dataclasses.dataclass(slots=True)
class Row:
    label: int
    part: object


class Plain:
    def __init__(self, part):
        self.part, self.itself = part, self


ROWS = {
    "text": lambda n: f"row {n}",
    "text beside an array": lambda n: (torch.ones(3), f"file{n}"),
    "nested": lambda n: {"label": 1, "turns": [{"says": f"row {n}"}]},
    "dataclass": lambda n: Row(1, Row(1, torch.tensor(n))),
    "namespace": lambda n: types.SimpleNamespace(inner=types.SimpleNamespace(x=n)),
    "object": lambda n: (1, Plain(n)),
    "mapping": lambda n: collections.UserDict(label=1, words=collections.deque([f"row {n}"])),
    "image": lambda n: (Image.new("RGB", (2, 2), n), 1),
    "numpy text": lambda n: (np.array([f"row {n}"]), 1),
    "numpy objects": lambda n: (np.array([{"a": n}], object), 1),
    "numpy scalar": lambda n: (np.int64(n), 1),
    "bytes": lambda n: (bytes([n]), 1),
    "sparse": lambda n: (torch.tensor([0, n + 1]).to_sparse(), 1),
    "path": lambda n: (pathlib.Path(f"/data/{n}/image.png"), 1),
}


@pytest.mark.parametrize("kind", ROWS)
def test_a_resume_on_other_rows_is_refused(kind, tmp_path):
    def train(order):
        return samples([ROWS[kind](n) for n in order], tmp_path, {"exit_interval": 1})

    train(range(9))
    with pytest.raises(MismatchError, match="content differs"):
        train(range(8, -1, -1))
    assert len(train(range(9))) == 4


def test_files_may_move_together_and_otherwise_the_remedy_is_named(tmp_path):
    def train(folder, **options):
        return samples(
            [(f"{folder}/{n % 2}/{n}.png", n) for n in range(9)], tmp_path, {"exit_interval": 1, **options}
        )

    train("/scratch/job 1")
    train("/local")
    with pytest.raises(MismatchError, match=r"allow-change.*have only moved"):
        train("relative")
    train("relative", allow_change=["data"])
    assert len(train("relative")) == 4


@pytest.mark.parametrize(
    "data",
    [Computed(int, fingerprint=0), Computed(int, fingerprint=3), Computed(lambda index: 1 / (index - 19))],
)
def test_the_order_is_checked_whatever_is_known_of_the_samples(data, tmp_path):
    batches(data, tmp_path, {"exit_interval": 1}, shuffle=False)
    with pytest.raises(MismatchError, match="has trained with shuffle=False"):
        batches(data, tmp_path)
    assert len(batches(data, tmp_path, {"exit_interval": 1}, shuffle=False)) == 2


def test_a_sample_may_break_or_be_repaired_between_starts(tmp_path):
    broken = Computed(lambda index: index if index < 19 else 1 / 0)
    for data in broken, range(20), broken:
        batches(data, tmp_path, {"exit_interval": 1}, shuffle=False)
    with pytest.raises(MismatchError, match="content differs"):
        batches(range(1, 21), tmp_path, shuffle=False)


def test_the_gpus_generator_is_seeded_for_loading_and_put_back(monkeypatch):
    stand_in = torch.Generator().manual_seed(5)
    monkeypatch.setattr(generators, "_device_generator", lambda device: stand_in)
    data = Computed(lambda index: stand_in.initial_seed())
    key, schedule = rw.Key(3), rw.Schedule(micro_batch_size=2, global_batch_size=4)
    loading = {"collate_fn": lambda seeds: [*seeds, stand_in.initial_seed()]}
    _, microbatches = next(iter(rwt.Order(data, key, schedule, device="cuda:0", **loading)))
    keys = [
        *(rw.data.sample_key(key, n) for n in (2, 3)),
        rw.data.microbatch_key(key, 2).fold("rankwise.collate"),
    ]
    assert microbatches[1] == (2, [each.to_seed() for each in keys])
    assert stand_in.initial_seed() == 5
