"""Blends in a Run, an Order and a DataLoader."""

import itertools
import json
import random

import pytest

import blend_reference as reference
import rankwise as rw
from blend_reference import Labelled
from rankwise.data import sample_indices
from rankwise.errors import InvalidError, MismatchError, StateError
from thread_ranks import on_ranks

torch = pytest.importorskip("torch")
from torch.utils.data import ConcatDataset, DataLoader, IterableDataset, Subset  # noqa: E402

import rankwise.torch as rwt  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

SIZES = {"web": 23, "code": 7, "wiki": 60}
STAGES = {0: {"web": 0.7, "code": 0.3}, 24: {"wiki": 1, "code": 2}, 48: {"web": 1, "wiki": 1}}
EXPECTED = [each[:2] for each in reference.order(5, SIZES, STAGES, 72)]
ALLOWED = {"allow_change": ["data"]}
SCHEDULE = rw.Schedule(micro_batch_size=2, global_batch_size=6)


def blend_of(weights, stages=None, wrap=lambda source: source):
    return rw.Blend({name: (wrap(Labelled(name, SIZES[name])), w) for name, w in weights.items()}, stages)


def open_run(folder, **options):
    run = rwt.Run(run_dir=folder, global_batch_size=6, micro_batch_size=2, seed=5, bind="none", **options)
    run.attach(weight=torch.zeros(1))
    return run


def train(folder, data, until, options=None, **loading):
    with open_run(folder, train_iters=until, **options or {}) as run:
        return [
            each for step in run.steps(data, collate_fn=list, **loading) for batch in step for each in batch
        ]


class Noisy(Labelled):
    def __getitem__(self, index):
        return super().__getitem__(index), random.random()


class OnlyBatches(torch.utils.data.Dataset):
    def __init__(self, source):
        self.source = source

    def __len__(self):
        return len(self.source)

    def __getitems__(self, indices):
        return [self.source[index] for index in indices]


@pytest.mark.parametrize(("workers", "wrap"), [(0, OnlyBatches), (2, lambda source: source)])
def test_a_run_goes_on_from_where_each_source_stood(tmp_path, workers, wrap):
    seen = []
    for start, weights in STAGES.items():
        seen += train(tmp_path, blend_of(weights, wrap=wrap), start // 6 + 2, ALLOWED, num_workers=workers)
        seen += train(tmp_path, blend_of(weights, wrap=wrap), start // 6 + 4)
    assert seen == EXPECTED


def test_stages_may_be_declared_beforehand(tmp_path):
    blend = blend_of(STAGES[0] | {"wiki": 0}, {start: STAGES[start] for start in (24, 48)})
    assert train(tmp_path, blend, 5) + train(tmp_path, blend, 12) == EXPECTED


def test_a_second_loop_of_one_run_may_have_other_weights():
    with open_run(None, **ALLOWED) as run:
        seen = []
        for start, weights in STAGES.items():
            for step in run.steps(blend_of(weights), collate_fn=list):
                if step.batch.position == start + 24:
                    break
                seen += [each for batch in step for each in batch]
    assert seen == EXPECTED


@pytest.mark.parametrize("workers", [0, 1])
def test_a_data_set_is_found_again_by_its_samples(tmp_path, workers):
    web, other = Labelled("web", 100), Labelled("other", 100)
    seen = []
    sequence = web, rw.Blend({"a": (other, 1), "b": (web, 1)}), Labelled("small", 12), web
    for number, data in enumerate(sequence):
        seen += train(tmp_path, data, 2 * number + 2, ALLOWED, num_workers=workers)
    assert [index for name, index in seen if name == "web"] == sample_indices(5, 100, 0, 30).tolist()
    assert [index for name, index in seen if name == "small"] == sample_indices(5, 12, 0, 12).tolist()


@pytest.mark.parametrize("options", [{}, ALLOWED])
def test_a_source_whose_samples_have_changed_is_refused(tmp_path, options):
    train(tmp_path, blend_of(STAGES[0]), 2)
    changed = blend_of(
        STAGES[0], wrap=lambda each: Subset(each, range(6, -1, -1)) if len(each) == 7 else each
    )
    with pytest.raises(MismatchError, match=r'"code" has changed: its content.*fingerprint to 0'):
        train(tmp_path, changed, 4, options)
    with pytest.raises(MismatchError, match='"web" shuffled, and now it is not'):
        train(tmp_path, blend_of(STAGES[0]), 4, options, shuffle=False)
    changed.datasets[1].fingerprint = 0
    assert len(train(tmp_path, changed, 4, options)) == 12


def test_without_shuffle_each_source_is_read_in_order():
    seen = train(None, blend_of({"web": 1, "code": 1}), 4, shuffle=False)
    assert seen == [each for count in range(12) for each in (("code", count % 7), ("web", count))]


def test_a_fault_of_one_source_is_named(tmp_path):
    class Broken(Labelled):
        def __getitem__(self, index):
            return self.label, 1 / (index - 3)

    class Counting(Labelled):
        def __getitem__(self, index):
            return self.label, next(self.counter)

    class Stream(IterableDataset):
        def __iter__(self):
            return iter(range(5))

        def __len__(self):
            return 5

    web = Labelled("web", 23), 1
    with pytest.raises(ZeroDivisionError, match='sample 3 of "code"'):
        train(None, rw.Blend({"web": web, "code": (Broken("code", 7), 1)}), 9)
    with pytest.raises(StateError, match="differs each time"):
        train(
            tmp_path,
            rw.Blend({"web": web, "code": (Counting("code", 7, counter=itertools.count()), 1e-9)}),
            1,
        )
    with pytest.raises(InvalidError, match=r'"code" is a .*Stream, which cannot be read by index'):
        rw.Blend({"web": web, "code": (Stream(), 1)})


def test_a_seeded_source_goes_by_its_own_epochs(tmp_path):
    def draws(seen):
        return sorted(sample for sample in seen if sample[0][0] == "code")

    source = rwt.SeededDataset(Noisy("code", 6), 7)
    alone = draws(train(None, source, 3))
    assert len({draw for _, draw in alone}) == 18
    assert draws(train(None, rw.Blend({"code": (source, 1), "web": (Noisy("web", 50), 2)}), 9)) == alone
    train(tmp_path, Noisy("web", 50), 4)
    assert draws(train(tmp_path, source, 7, ALLOWED)) == alone


def test_an_evaluation_weighs_the_sources():
    with open_run(None) as run:
        blend = rw.Blend({"ones": ([1.0] * 4, 3), "zeros": ([0.0] * 12, 1)})
        assert run.evaluate(blend, lambda batch: {"mean": batch.mean()})["mean"] == 0.75


def steps_of(order, count):
    return {
        position: sample
        for _, microbatches in itertools.islice(order, count)
        for first, batch in microbatches
        for position, sample in enumerate(batch, first)
    }


def test_an_order_carries_on_from_its_state_on_other_ranks():
    def order_of(weights, comm=None, **options):
        return rwt.Order(blend_of(weights), 5, SCHEDULE, comm, collate_fn=list, **options)

    def body(comm):
        order = order_of(weights, comm, **ALLOWED)
        if state:
            order.load_state_dict(state)
            assert order.state_dict()["stages"] == state["stages"]
        return steps_of(order, 4), json.dumps(order.state_dict())

    seen, state = {}, None
    for ranks, weights in zip((2, 1, 4), STAGES.values(), strict=True):  # noqa: B007
        parts, states = zip(*on_ranks(ranks, body), strict=True)
        seen |= {position: sample for part in parts for position, sample in part.items()}
        (state,) = map(json.loads, set(states))
    assert [seen[position] for position in range(72)] == EXPECTED
    order = order_of(STAGES[0])
    order.load_state_dict(state)
    for _ in range(2):
        with pytest.raises(MismatchError, match='"wiki" is missing'):
            steps_of(order, 1)


@pytest.mark.parametrize(
    ("blend_on", "message"),
    [
        (lambda rank: blend_of({"web": 1, "code": 1 + rank}), "rank 1 has another blend"),
        (
            lambda rank: rw.Blend({"web": (Labelled(str(rank), 9), 1)}),
            'in the source "web", rank 1 has other',
        ),
    ],
)
def test_ranks_with_other_blends_all_fail(blend_on, message):
    def body(comm):
        with pytest.raises(MismatchError, match=message):
            steps_of(rwt.Order(blend_on(comm.rank), 5, SCHEDULE, comm), 1)

    on_ranks(2, body)


@pytest.mark.parametrize("wrap", [lambda blend: blend, lambda blend: rwt.SeededDataset(blend, 1)])
def test_a_loader_of_your_own_carries_on_with_other_weights(wrap):
    seen, state = [], None
    for ranks, weights in zip((2, 1, 3), STAGES.values(), strict=True):
        data, batches = wrap(blend_of(weights)), []
        for rank in range(ranks):
            sampler = rwt.DistributedSampler(data, ranks, rank, seed=5, batch_size=2, **ALLOWED)
            if state:
                sampler.load_state_dict(state)
            loader = sampler.track(
                DataLoader(data, 2, sampler=sampler, collate_fn=list, num_workers=ranks == 1)
            )
            passes = itertools.chain.from_iterable(itertools.repeat(loader))
            batches.append(list(itertools.islice(passes, 12 // ranks)))
        seen += [sample for step in zip(*batches, strict=True) for batch in step for sample in batch]
        state = json.loads(json.dumps(sampler.state_dict()))
    assert seen == EXPECTED


def test_an_unshuffled_sampler_gives_the_same_mixture_in_each_epoch():
    blend = blend_of(STAGES[0])
    sampler = rwt.DistributedSampler(blend, 1, 0, shuffle=False)
    sampler.set_epoch(2)
    assert [blend[index] for index in sampler] == list(blend)


@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_loop_over_epochs_skips_nothing_when_the_blend_grows_or_shrinks(batch_size):
    seen, stages, state, epochs = [], {}, None, itertools.count()
    for weights in STAGES[0], STAGES[48], STAGES[0]:
        blend, stages[len(seen)] = blend_of(weights, wrap=OnlyBatches), weights
        sampler = rwt.DistributedSampler(blend, 1, 0, seed=5, batch_size=batch_size, **ALLOWED)
        if state:
            sampler.load_state_dict(state)
        loader = sampler.track(DataLoader(blend, batch_size, sampler=sampler, collate_fn=list))
        for epoch in itertools.islice(epochs, 2):
            sampler.set_epoch(epoch)
            samples = [sample for batch in loader for sample in batch]
            assert abs(len(samples) - len(blend)) < batch_size
            seen += samples
        state = json.loads(json.dumps(sampler.state_dict()))
    assert seen == [each[:2] for each in reference.order(5, SIZES, stages, len(seen))]


@pytest.mark.parametrize(
    "wrap",
    [
        OnlyBatches,
        lambda blend: Subset(blend, range(20)),
        lambda blend: rwt.SeededDataset(ConcatDataset([range(4), blend])),
    ],
)
def test_a_wrapped_blend_is_evaluated_but_not_trained_on(wrap):
    wrapped = wrap(rw.Blend({"ones": ([1] * 14, 3), "zeros": ([0] * 12, 1)}))
    for start in (
        lambda: train(None, wrapped, 1),
        lambda: rw.Sampler(wrapped),
        lambda: rw.Blend({"inner": (wrapped, 1)}),
        lambda: rwt.DistributedSampler(wrapped, 1, 0),
        lambda: rwt.Dealer(DataLoader(wrapped), 0),
    ):
        with pytest.raises(InvalidError, match=r"holds a Blend.*wrap each source"):
            start()
    assert len(rwt.DistributedSampler(wrapped, 1, 0, shuffle=False)) == len(wrapped)
    assert list(rwt.Dealer(DataLoader(wrapped, 2), 0, trains=False).deal(0, 1))


def dealer_of(weights, **options):
    return rwt.Dealer(DataLoader(blend_of(weights), 4, shuffle=True, collate_fn=list), 0, **options)


def dealt(dealer, epoch):
    return sorted(each for hand in dealer.deal(epoch, 2) for batch in hand.microbatches for each in batch)


def test_each_epoch_of_a_trainer_reads_on_in_the_sources():
    expected = [each[:2] for each in reference.order(0, SIZES, {0: {"wiki": 1, "code": 3}}, 4 * 67)]
    state = None
    for epoch in range(4):
        dealer = dealer_of({"wiki": 1, "code": 3} if epoch % 2 else {"code": 3, "wiki": 1})
        dealer.load_state_dict(state)
        assert dealt(dealer, epoch) == sorted(expected[67 * epoch :][:67])
        state = json.loads(json.dumps(dealer.state_dict()))
    assert dealt(dealer_of({"wiki": 1, "code": 3}, trains=False), 2) == sorted(expected[:67])
    with pytest.raises(StateError, match="Blend has other sources or weights"):
        dealer_of({"wiki": 2, "code": 3}).load_state_dict(state)
