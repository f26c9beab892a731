"""Worker seeding, the sampler and the seeded data set, under real DataLoaders."""

import itertools
import json
import pickle
import random

import numpy as np
import pytest

from rankwise.data import sample_indices, sample_key, worker_key
from rankwise.errors import InvalidError, MismatchError, StateError
from rankwise.key import Key

torch = pytest.importorskip("torch")
from torch.utils.data import ConcatDataset, DataLoader, IterableDataset, StackDataset, Subset, random_split  # noqa: E402

from rankwise.torch.data import DistributedSampler, SeededDataset, get_worker_init_fn  # noqa: E402
from rankwise.torch.generators import seed_all  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def noise():
    return torch.rand(1).item(), np.random.rand(), random.random()


def noise_of(key):
    seed_all(key)
    return noise()


class Noisy:
    def __len__(self):
        return 23

    def __getitem__(self, index):
        assert type(index) is int
        return index, noise()


def test_workers_are_seeded_by_rank_epoch_and_worker(monkeypatch):
    monkeypatch.setenv("RANK", "3")
    monkeypatch.setenv("WORLD_SIZE", "4")
    initialise = pickle.loads(pickle.dumps(get_worker_init_fn(2**40, 2, 7)))
    loader = DataLoader(Noisy(), sampler=[0, 1], num_workers=2, worker_init_fn=initialise, collate_fn=list)
    assert [batch[0][1] for batch in loader] == [noise_of(worker_key(2**40, 7, 3, w)) for w in range(2)]
    assert get_worker_init_fn(0, 2, 0, print) is print
    for arguments in (-1, 2, 0), (0, -2, 0), (0, 2, -1):
        with pytest.raises(ValueError, match=r"-[12]"):
            get_worker_init_fn(*arguments)


def test_a_sampler_made_before_lightning_has_started_its_ranks_is_refused(monkeypatch):
    for name, value in {"LOCAL_RANK": "1", "NODE_RANK": "0", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(StateError, match="train_dataloader"):
        DistributedSampler(range(4))
    assert list(DistributedSampler(range(4), 2, 1, shuffle=False)) == [1, 3]


class Job:
    """Every rank of a data-parallel job, in lockstep as DDP holds them."""

    def __init__(self, dataset, ranks, batch, *, state=None, workers=0, tell_batch=True, **options):
        self.loaders = []
        for rank in range(ranks):
            size = batch if tell_batch else 1
            sampler = DistributedSampler(dataset, ranks, rank, seed=9, batch_size=size, **options)
            if state:
                sampler.load_state_dict(json.loads(json.dumps(state)))
            loading = {"num_workers": workers, "persistent_workers": workers > 0, "collate_fn": list}
            loader = DataLoader(dataset, batch, sampler=sampler, **loading)
            self.loaders.append(sampler.track(loader))

    def steps(self, epochs):
        for epoch in range(epochs):
            for loader in self.loaders:
                loader.sampler.set_epoch(epoch)
            for batches in zip(*self.loaders, strict=True):
                assert len(set(map(len, batches))) == 1
                yield list(itertools.chain(*batches))

    def state(self):
        first, *others = (loader.state_dict() for loader in self.loaders)
        assert all(other == first for other in others)
        return first


@pytest.mark.parametrize("size", [1, 5, 23, 24])
def test_any_layout_reads_the_runs_order_and_resumes_anywhere(size):
    steps = -(-3 * size // 6)
    expected = sample_indices(9, size, 0, steps * 6).reshape(steps, 6).tolist()
    for stop in range(steps + 1):
        job = Job(range(size), 3, 2)
        before = list(itertools.islice(job.steps(3), stop))
        assert job.state()["consumed"] == 6 * stop
        assert before + list(Job(range(size), 2, 3, state=job.state()).steps(3)) == expected


@pytest.mark.parametrize("tell_batch", [True, False])
def test_a_resume_with_another_batch_size_skips_and_repeats_nothing(tell_batch):
    job = Job(range(23), 2, 2, tell_batch=tell_batch)
    before = list(itertools.islice(job.steps(3), 7))
    after = Job(range(23), 3, 3, state=job.state(), tell_batch=tell_batch).steps(3)
    position = 0
    for step in [*before, *after]:
        assert sorted(step) == sorted(sample_indices(9, 23, position, len(step)))
        position += len(step)
    assert position >= 69


def test_drop_last_gives_equal_epochs_without_repeats():
    expected = [
        sample_indices(9, 23, 23 * epoch + 6 * step, 6).tolist() for epoch in range(3) for step in range(3)
    ]
    for stop in range(10):
        job = Job(range(23), 3, 2, drop_last=True)
        before = list(itertools.islice(job.steps(3), stop))
        resumed = Job(range(23), 1, 6, state=job.state(), drop_last=True)
        assert len(resumed.loaders[0]) == 3
        assert before + list(resumed.steps(3)) == expected


def test_prefetched_samples_are_not_counted():
    job = Job(range(1000), 1, 4, workers=2)
    steps = job.steps(1)
    next(steps), next(steps)
    assert job.state()["consumed"] == 8


def test_len_and_set_epoch_without_tracking():
    sampler = DistributedSampler(range(10), 4, 1)
    assert isinstance(sampler, torch.utils.data.DistributedSampler)
    assert list(sampler) == list(sampler) == list(pickle.loads(pickle.dumps(sampler)))
    for epoch, positions in enumerate([[1, 5, 9], [13, 17], [21, 25, 29]]):
        sampler.set_epoch(epoch)
        assert list(sampler) == sample_indices(0, 10, 0, 32)[positions].tolist()
        assert len(sampler) == len(positions)
    with pytest.raises(StateError, match="track"):
        sampler.state_dict()
    sampler.advance(2)
    assert (sampler.state_dict()["consumed"], len(sampler)) == (28, 1)
    assert list(DistributedSampler(range(6), 2, 1, shuffle=False)) == [1, 3, 5]


def test_passes_follow_one_another_without_set_epoch():
    sampler = DistributedSampler(range(10), shuffle=False)
    loader = sampler.track(DataLoader(range(10), 4, sampler=sampler, drop_last=True, collate_fn=list))
    for epoch in range(2):
        assert (sampler.epoch, len(loader), list(loader)) == (epoch, 2, [[0, 1, 2, 3], [4, 5, 6, 7]])


def test_a_sample_draws_from_its_position_on_any_layout():
    dataset = SeededDataset(Noisy(), 9)
    indices = sample_indices(9, 23, 0, 48).tolist()
    expected = [(index, noise_of(sample_key(9, position))) for position, index in enumerate(indices)]
    for job in Job(dataset, 3, 2), Job(dataset, 1, 6, workers=2):
        assert list(itertools.chain(*job.steps(2))) == expected


class Reversed:
    """A wrapper of a user's own, which keeps nothing of the index that it was given."""

    def __init__(self, inner):
        self._read, self._order = inner.__getitem__, list(range(len(inner)))[::-1]

    def __len__(self):
        return len(self._order)

    def __getitem__(self, index):
        index = self._order[index]
        return self._read(index)


class Column(StackDataset):
    def __getitems__(self, indices):
        return [row[0] for row in super().__getitems__(indices)]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda data: Subset(data, range(3, 20)),
        lambda data: ConcatDataset(random_split(data, [10, 13])),
        lambda data: Subset(ConcatDataset([Subset(data, range(9)), Subset(data, range(9, 23))]), range(19)),
        lambda data: Column(data, range(23)),
        Reversed,
    ],
)
def test_a_wrapped_sample_draws_from_its_epoch_on_any_layout_and_across_a_resume(wrap):
    dataset = wrap(SeededDataset(Noisy(), 4))
    job = Job(dataset, 3, 2)
    before = list(itertools.islice(job.steps(3), 4))
    after = Job(dataset, 1, 5, state=job.state(), workers=1).steps(3)
    samples = list(itertools.chain(*before, *after))
    assert len(samples) >= 3 * len(dataset)
    for position, (index, drawn) in enumerate(samples):
        assert drawn == noise_of(Key(4).fold("rankwise.indexed_sample", position // len(dataset), index))


def test_splits_that_are_read_in_turns_keep_their_own_epochs_and_a_set_epoch_wins():
    seeded = SeededDataset(Noisy())
    training, validation = Subset(seeded, range(20)), Subset(seeded, [22])
    sampler = DistributedSampler(training, shuffle=False)
    sampler.set_epoch(5)
    for ((index, drawn),) in DataLoader(training, sampler=sampler, collate_fn=list):
        assert drawn == noise_of(Key(0).fold("rankwise.indexed_sample", 5, index))
        assert validation[0][1] == noise_of(Key(0).fold("rankwise.indexed_sample", 0, 22))
    seeded.set_epoch(2)
    assert training[next(iter(sampler))][1] == noise_of(Key(0).fold("rankwise.indexed_sample", 2, 0))


@pytest.mark.parametrize(("size", "ranks", "batch"), [(20, 2, 4), (3, 7, 1), (23, 3, 2), (24, 3, 2)])
def test_every_unshuffled_pass_is_whole_and_resumes_anywhere(size, ranks, batch):
    steps = -(-size // (ranks * batch))
    expected = (np.arange(steps * ranks * batch) % size).reshape(steps, -1).tolist() * 3
    for stop in range(3 * steps + 1):
        job = Job(range(size), ranks, batch, shuffle=False)
        before = list(itertools.islice(job.steps(3), stop))
        resumed = Job(range(size), 1, ranks * batch, state=job.state(), shuffle=False)
        assert before + list(resumed.steps(3)) == expected


def test_an_unshuffled_state_of_the_first_release_keeps_its_order():
    state = {"consumed": 24, "size": 20, "key": list(Key(9).words), "shuffle": False}
    job = Job(range(20), 2, 4, state=state, shuffle=False)
    first = next(job.steps(4))
    rest = Job(range(20), 2, 4, state=job.state(), shuffle=False).steps(4)
    assert list(itertools.chain(first, *rest)) == [position % 20 for position in range(24, 80)]


@pytest.mark.parametrize("drop_last", [False, True])
def test_the_sampler_has_the_attributes_of_torchs(drop_last):
    theirs = torch.utils.data.DistributedSampler(range(10), 4, 1, drop_last=drop_last)
    assert vars(DistributedSampler(range(10), 4, 1, drop_last=drop_last)).items() >= vars(theirs).items()


def test_seeding_samples_leaves_the_models_generators_alone():
    batches = iter(DataLoader(SeededDataset(Noisy()), 4))
    seed_all(Key(1))
    next(batches)
    assert noise() == noise_of(Key(1))


def test_set_epoch_reaches_persistent_workers_under_any_sampler():
    dataset = pickle.loads(pickle.dumps(SeededDataset(Noisy())))
    loader = DataLoader(dataset, 23, shuffle=True, num_workers=1, persistent_workers=True, collate_fn=sorted)
    seen = set()
    for epoch in range(2):
        dataset.set_epoch(epoch)
        assert list(loader) == [list(dataset)]
        seen |= {drawn for _, drawn in dataset}
    assert len(seen) == 46
    assert dataset[-1][1] == dataset[22][1]


class Stream(IterableDataset):
    def __len__(self):
        return 3

    def __iter__(self):
        return iter(range(3))


@pytest.mark.parametrize("wrap", [DistributedSampler, SeededDataset])
@pytest.mark.parametrize("dataset", [iter([1]), Stream(), torch.utils.data.Dataset()])
def test_a_data_set_needs_a_length_and_an_index(wrap, dataset):
    with pytest.raises(TypeError, match=f"a {type(dataset).__name__} has no length"):
        wrap(dataset)


def test_bad_sampler_input_is_named():
    data = range(10)
    sampler = DistributedSampler(data, batch_size=4)
    for call, message in [
        (lambda: DistributedSampler([]), "0"),
        (lambda: DistributedSampler(data, 2, 2), "rank 2"),
        (lambda: DistributedSampler(data, batch_size=0), "batch_size is 0"),
        (lambda: DistributedSampler(data, batch_size=11, drop_last=True), "no step of 11"),
        (lambda: sampler.set_epoch(-1), "epoch is -1"),
        (lambda: sampler.advance(16), "12 that this rank has left"),
        (lambda: sampler.advance(3), "multiple of 4"),
        (lambda: sampler.track(DataLoader(data, 4)), "does not read this sampler"),
        (lambda: sampler.track(DataLoader(data, 6, sampler=sampler)), "batch size is 6"),
        (lambda: sampler.track(DataLoader(data, 4, sampler=sampler, in_order=False)), "out of order"),
        (lambda: sampler.load_state_dict({"consumed": 4}), "lacks"),
    ]:
        with pytest.raises(InvalidError, match=message):
            call()
    with pytest.raises(MismatchError, match="size is 11"):
        sampler.load_state_dict(DistributedSampler(range(11)).state_dict())
    assert sampler.consumed == 0
