"""A Dealer gives the batches that its DataLoader gives, and leaves the generators as that would."""

import json
import random
import types

import numpy as np
import pytest

import rankwise as rw

torch = pytest.importorskip("torch")
from torch.utils import data  # noqa: E402

import rankwise.torch as rwt  # noqa: E402


class Lazy(data.Sampler):
    """Draws each index as it is asked for, past the number that a dealer takes at once."""

    def __iter__(self):
        return (random.randrange(23) for _ in range(1100))


class Remembering(data.Sampler):
    def __init__(self):
        self.draw = random.Random(0)

    def __iter__(self):
        return iter(self.draw.sample(range(23), 23))


class Shuffled(data.IterableDataset):
    def __iter__(self):
        left = list(range(23))
        while left:
            yield left.pop(np.random.randint(len(left)))


class Padding(data.Dataset):
    """As a Hugging Face data set whose transform pads a batch."""

    def __len__(self):
        return 23

    def __getitems__(self, indices):
        return [100 * max(indices) + index for index in indices]


ROWS = list(range(23))
LOADERS = {
    "shuffled": lambda: data.DataLoader(ROWS, 2, True),
    "own generator": lambda: data.DataLoader(ROWS, 2, True, generator=torch.Generator().manual_seed(3)),
    "dropping": lambda: data.DataLoader(ROWS, 4, True, drop_last=True),
    "unbatched": lambda: data.DataLoader(torch.arange(23), None, True),
    "weighted": lambda: data.DataLoader(ROWS, 3, sampler=data.WeightedRandomSampler(torch.arange(23.0), 50)),
    "lazy": lambda: data.DataLoader(ROWS, 1, sampler=Lazy()),
    "persistent": lambda: data.DataLoader(ROWS, 2, True, num_workers=1, persistent_workers=True),
    "whole batches": lambda: data.DataLoader(Padding(), 2, True),
    "stream": lambda: data.DataLoader(Shuffled(), 2),
}


def listed(hands):
    return [batch.tolist() for hand in hands for batch in hand.microbatches]


@pytest.mark.parametrize("name", LOADERS)
def test_epochs_are_the_loaders_own(name):
    rwt.seed_all(rw.Key(1))
    loader = LOADERS[name]()
    expected, after = [[batch.tolist() for batch in loader] for _ in range(2)], rwt.generator_states()
    rwt.seed_all(rw.Key(1))
    dealer = rwt.Dealer(LOADERS[name](), 0)
    assert [listed(dealer.deal(epoch, 5)) for epoch in range(2)] == expected
    assert expected[0] != expected[1] and rwt.generator_states() == after


@pytest.mark.parametrize("name", ["shuffled", "own generator", "stream"])
@pytest.mark.parametrize("steps", [1, 3])
def test_a_resume_goes_on_inside_an_epoch_and_after_it(name, steps):
    rwt.seed_all(rw.Key(1))
    dealer = rwt.Dealer(LOADERS[name](), 0)
    list(dealer.deal(0, 5))
    hands = dealer.deal(1, 5)
    last = [next(hands) for _ in range(steps)][-1]
    saved = json.dumps([dealer.state_dict(), rwt.generator_states()])
    expected = listed(hands), listed(dealer.deal(2, 5))

    rwt.seed_all(rw.Key(2))
    dealer, (state, generators) = rwt.Dealer(LOADERS[name](), 0), json.loads(saved)
    dealer.load_state_dict(state)
    rwt.set_generator_states(generators)
    assert (
        [] if last.is_last else listed(dealer.deal(1, 5, 5 * steps)),
        listed(dealer.deal(2, 5)),
    ) == expected


def test_a_sampler_whose_state_a_resume_would_lose_is_refused():
    def make():
        return rwt.Dealer(data.DataLoader(ROWS, 2, sampler=Remembering()), 0)

    first, second = make(), make()
    listed(first.deal(0, 5))
    next(first.deal(1, 5))
    second.load_state_dict(first.state_dict())
    with pytest.raises(
        rw.errors.StateError, match="gives epoch 1 in another order than before the checkpoint"
    ):
        next(second.deal(1, 5, 5))


def test_a_loader_that_is_split_already_or_is_none_is_refused():
    with pytest.raises(rw.errors.InvalidError, match="has a DistributedSampler"):
        rwt.Dealer(data.DataLoader(ROWS, sampler=data.DistributedSampler(ROWS, 2, 0)), 0)
    with pytest.raises(rw.errors.InvalidError, match="give a DataLoader"):
        rwt.Dealer(types.SimpleNamespace(), 0)


def test_the_keys_of_a_trainers_draws_are_frozen():
    """A resume from a checkpoint of any release must draw the same."""

    class Drawing(list):
        def __getitem__(self, index):
            return torch.initial_seed() >> 1

    hand = next(rwt.Dealer(data.DataLoader(Drawing(ROWS), 2), 7).deal(3, 2, 4))
    key = rw.Key(7).fold("rankwise.epoch", 3)
    first = 3 * 23 + 8
    assert hand.microbatches[0].tolist() == [
        rw.data.sample_key(key, first + n).to_seed() >> 1 for n in (0, 1)
    ]
    hand.seed(1)
    assert torch.initial_seed() == rw.data.microbatch_key(key, 5).fold("rankwise.pass", 0).to_seed()


def test_a_trainers_trace_is_cut_back_and_takes_only_steps(tmp_path):
    assert rw.diff.rewind_trace(tmp_path, 0)
    for step in 1, 2, 3:
        rw.diff.append_trace(tmp_path, {"loss": "0" * 16, "samples": 4 * step, "step": step})
    assert not rw.diff.rewind_trace(tmp_path, 1)
    for line in {"step": 0, "samples": 0}, {"step": 2}, {"step": 2, "samples": 8, "loss": 0.5}:
        with pytest.raises(rw.errors.InvalidError, match="this is no step of a trace"):
            rw.diff.append_trace(tmp_path, line)
    assert (tmp_path / "trace.jsonl").read_text() == '{"step": 1, "samples": 4, "loss": "0000000000000000"}\n'
