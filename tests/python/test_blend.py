"""Blends against a plain reference, in samplers and in a run without torch."""

import collections
import json
import math
import pickle
import random
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest

import blend_reference as reference
import rankwise as rw
from blend_reference import Labelled
from harness import read_vectors
from rankwise.data import Pick, sample_indices
from rankwise.diff import compare
from rankwise.errors import InvalidError, MismatchError
from thread_ranks import on_ranks

SIZES = {"web": 23, "code": 7, "math": 1, "wiki": 60, "été": 12}
ALLOWED = {"allow_change": ["data"]}


def blend_of(weights, stages=None, sizes=SIZES):
    return rw.Blend({name: (Labelled(name, sizes[name]), weight) for name, weight in weights.items()}, stages)


def named(blend, picks):
    return [(blend.names[source], index, epoch) for source, index, epoch in picks]


def read(blend, count, seed=5, start=0):
    return named(blend, rw.Sampler(blend, seed, consumed=start).indices(start + count).tolist())


def random_weights(rng, names):
    kinds = [rng.random, lambda: rng.randrange(4), lambda: 10 ** rng.uniform(-4, 4)]
    weights = {name: rng.choice(kinds)() for name in names}
    return weights | {rng.choice(list(names)): rng.random() + 0.01}


def test_known_answers():
    for row in read_vectors("blend_order.tsv"):
        parts = [part.split(":") for part in row["sources"].split()]
        blend = rw.Blend({name: (range(int(size)), float(weight)) for name, size, weight in parts})
        expected = row["source"], int(row["index"]), int(row["epoch"])
        assert read(blend, 1, int(row["seed"]), int(row["position"])) == [expected], row


@pytest.mark.parametrize("seed", range(12))
def test_every_prefix_is_near_its_proportions(seed):
    rng = random.Random(seed)
    names = [f"s{number}" for number in range([1, 2, 3, 5, 17, 128][seed % 6])]
    weights = random_weights(rng, names)
    blend = blend_of(weights, sizes=dict.fromkeys(names, 10**9))
    sources = rw.Sampler(blend, seed).indices(20000)[:, 0]
    for number, name in enumerate(names):
        owed = np.arange(1, 20001) * weights[name] / sum(weights.values())
        assert (
            np.abs(np.cumsum(sources == number) - owed).max() <= math.ceil(math.log2(len(names))) / 2 + 1e-6
        )
    far = rng.randrange(2**62)
    whole = reference.whole_weights(weights)
    places = [reference.descend(whole, position) for position in range(far, far + 50)]
    assert read(blend, 50, seed, far) == [
        (name, *reference.sample(seed, name, 10**9, k)) for name, k in places
    ]


@pytest.mark.parametrize("seed", range(20))
def test_edits_on_any_layout_repeat_and_skip_nothing(seed):
    rng = random.Random(seed)
    schedule = rw.Schedule(micro_batch_size=2, global_batch_size=10)
    seen, stages, state, position = {}, {}, None, 0
    for _ in range(6):
        names = rng.sample(sorted(SIZES), rng.randint(1, len(SIZES)))
        weights, stop = random_weights(rng, names), position + 10 * rng.randint(1, 9)
        later = {
            rng.randint(position + 1, stop + 30): random_weights(rng, names) for _ in range(rng.randrange(3))
        }
        stages = (
            {start: each for start, each in stages.items() if start < position} | {position: weights} | later
        )
        blend, ranks = blend_of(weights, later), rng.randint(1, 6)
        for rank in range(ranks):
            layout = {"rank": rank, "world_size": ranks, "round_robin": seed % 2 == 1}
            sampler = rw.Sampler(blend, seed, schedule, **layout, **ALLOWED)
            if state:
                sampler.load_state_dict(state)
            for first, picks in pickle.loads(pickle.dumps(sampler)).microbatches(stop):
                seen.update(enumerate(named(blend, picks), first))
        state, position = json.loads(json.dumps(sampler.state_dict(stop))), stop
    found = [seen[position] for position in range(position)]
    assert found == list(reference.order(seed, SIZES, stages, position))
    for name, size in SIZES.items():
        own = [index for source, index, _ in found if source == name]
        epochs = [own[first : first + size] for first in range(0, len(own), size)]
        assert all(len(set(epoch)) == len(epoch) and max(epoch) < size for epoch in epochs)


def test_the_order_follows_the_ratios_and_not_how_they_are_written():
    expected = read(blend_of({"web": 7, "code": 3}), 100)
    assert (
        read(blend_of({"code": 30, "math": 0, "web": np.float32(70)}, {40: {"web": 14, "code": 6}}), 100)
        == expected
    )
    assert read(blend_of({"web": 7, "code": 3}), 100, seed=6) != expected


def test_sources_of_one_size_have_orders_of_their_own():
    picks = read(blend_of({"a": 1, "b": 1}, sizes={"a": 50, "b": 50}), 100)
    assert [index for _, index, _ in picks[::2]] != [index for _, index, _ in picks[1::2]]


@pytest.mark.parametrize("weight", [1e-6, 1e-15, 1e-300])
def test_a_tiny_weight_gets_its_samples(weight):
    weights = {"common": 1.0, "rare": weight}
    whole = reference.whole_weights(weights)
    due = sum(whole.values()) // 2 // whole["rare"]
    assert due == pytest.approx(0.5 / weight, rel=1e-3) or weight < 2**-60
    found = read(blend_of(weights, sizes={"common": 9, "rare": 9}), 5, start=due - 2)
    assert [name for name, _, _ in found].count("rare") == 1


def test_memory_follows_the_sources_alone():
    tracemalloc.start()
    blend = rw.Blend({str(number): (range(10**15), number + 1) for number in range(128)})
    assert isinstance(next(iter(rw.Sampler(blend, 1, consumed=10**12))), Pick)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500_000


def test_by_plain_index_it_is_the_mixture_under_seed_0():
    blend = blend_of({"web": 1, "code": 2})
    assert len(blend) == 30
    assert list(blend) == [(name, index) for name, index, _ in read(blend, 30, seed=0)]
    assert (blend[-1], blend[Pick(1, 4, 0)]) == (blend[29], ("code", 4))
    assert pickle.loads(pickle.dumps(blend))[3] == blend[3]
    with pytest.raises(InvalidError, match="with stages must be read in the run's order"):
        blend_of({"web": 1, "code": 2}, {9: {"web": 1}})[0]


def test_a_blend_inside_a_blend_stands_for_its_sources():
    inner = blend_of({"web": 3, "wiki": 1})
    blend = rw.Blend({"text": (inner, 2), "code": (range(5), 2)}, {80: {"text": 1}})
    names = [name for name, _, _ in read(blend, 120)]
    assert collections.Counter(names[:80]) == {"text/web": 30, "text/wiki": 10, "code": 40}
    assert collections.Counter(names[80:]) == {"text/web": 30, "text/wiki": 10}


@pytest.mark.parametrize("scale", [1e308, 1e-320])
def test_an_inner_blend_keeps_its_share_at_any_scale(scale):
    blend = rw.Blend({"text": (blend_of({"web": scale, "wiki": scale}), 2), "code": (range(5), 2)})
    assert blend.weights == (1, 1, 2)


def test_no_weight_is_lost_on_its_way_to_a_float():
    inner = blend_of({"web": 1, "wiki": 1e-200})
    assert all(rw.Blend({"text": (inner, 1e-200), "code": (range(5), Fraction(1, 10**400))}).weights)


@pytest.mark.parametrize(
    ("sources", "stages", "message"),
    [
        ({"a": ([1], -1), "b": ([1], 2)}, None, 'weight of "a" is -1'),
        ({"a": ([1], 1), "b": ([1], math.nan)}, None, 'weight of "b" is nan'),
        ({"a": ([1], math.inf)}, None, 'weight of "a" is inf'),
        ({"a": ([1], 10**400)}, None, 'weight of "a" is inf'),
        ({"a": ([1], "0.7")}, None, 'weight of "a" is a str'),
        ({"a": (0.7, [1])}, None, 'weight of "a" is a list'),
        ({"a": ([1], 0), "b": ([1], 0.0)}, None, "all the weights are zero"),
        ({"a": ([1], 1), "b": ([], 1)}, None, 'source "b" is empty'),
        ([("a", ([1], 1)), ("a", ([2], 1))], None, 'two sources are named "a"'),
        ({}, None, "has 0 sources"),
        ({"a": range(5)}, None, "a name, a data set and a weight"),
        ({"": ([1], 1)}, None, "a name, a data set and a weight"),
        ({"\udcff": ([1], 1)}, None, "UTF-8"),
        ({"a": (iter([1]), 1)}, None, "cannot be read by index"),
        ({"a": ("web.bin", 1)}, None, '"a" is a str'),
        ({"a": ([1], 1)}, {5: {"b": 1}}, '"b", which is no source'),
        ({"a": ([1], 1)}, {5: {}}, "from sample 5 are zero"),
        ({"a": ([1], 1)}, {0.9: {"a": 1}}, "whole number of samples"),
        ({"a": ([1], 1)}, {5: {"a": 1}, "9": {"a": 1}}, "starts at '9'"),
        ({"a": ([1], 1)}, {5: [1]}, "from sample 5 is a list"),
    ],
)
def test_bad_input_is_named(sources, stages, message):
    with pytest.raises(InvalidError, match=message):
        rw.Blend(sources, stages)


def test_a_sampler_changes_its_data_only_when_it_may():
    state = rw.Sampler(blend_of({"web": 1, "code": 1}), 5).state_dict(60)
    with pytest.raises(MismatchError, match="weights differ"):
        rw.Sampler(blend_of({"web": 2, "code": 1}), 5).load_state_dict(state)
    with pytest.raises(MismatchError, match="trained on a blend"):
        rw.Sampler(30, 5).load_state_dict(state)
    sampler = rw.Sampler(200, 5, **ALLOWED)
    sampler.load_state_dict(state)
    assert sampler.indices(260).tolist() == sample_indices(5, 200, 0, 200).tolist()
    sampler.seek(0)
    with pytest.raises(InvalidError, match="has since been left out"):
        next(iter(sampler))


@pytest.mark.parametrize("size", [40, 200])
def test_a_samplers_epochs_count_on_across_a_move(size):
    def resumed(state):
        sampler = rw.Sampler(size, 5, **ALLOWED)
        sampler.load_state_dict(json.loads(json.dumps(state)))
        return sampler

    sampler = resumed(rw.Sampler(130, 5).state_dict(260))
    assert sampler.epoch == 2
    for passes in range(3):
        sampler.set_epoch(2 + passes)
        assert list(sampler) == sample_indices(5, size, passes * size, size).tolist()
        sampler = resumed(sampler.state_dict(260 + (passes + 1) * size))


def train(directory, data, steps, comm=None, **options):
    """The samples of so many steps more, by position."""
    usual = {"micro_batch_size": 2, "global_batch_size": 10, "seed": 5}
    seen = {}
    with rw.Run(run_dir=directory, comm=comm or rw.Comm.single(), **usual | options) as run:
        run.attach(weights=np.zeros(1))
        last = run.progress.step + steps - 1
        for step in run.steps(data):
            for first, indices in run.microbatches(step):
                seen.update(enumerate(map(data.__getitem__, indices), first))
            if step.index == last:
                run.stop()
    return seen


def indices_of(seen, label):
    return [index for _, (name, index) in sorted(seen.items()) if name == label]


def test_a_run_drops_reweights_and_takes_back_sources_on_other_layouts(tmp_path):
    stages = {
        0: {"web": 0.7, "code": 0.3},
        30: {"web": 1, "wiki": 2},
        60: {"wiki": 1, "code": 1},
        75: {"code": 1},
    }
    seen = {}
    for ranks, start, later in (3, 0, None), (1, 30, None), (2, 60, {75: stages[75]}):
        blend = blend_of(stages[start], later)
        for part in on_ranks(
            ranks, lambda comm, blend=blend: train(tmp_path / "edited", blend, 3, comm, **ALLOWED)
        ):
            seen |= part
    assert [seen[position] for position in range(90)] == [
        each[:2] for each in reference.order(5, SIZES, stages, 90)
    ]
    planned = blend_of(stages.pop(0) | {"wiki": 0}, stages)
    assert train(tmp_path / "planned", planned, 7) | train(tmp_path / "planned", planned, 2) == seen
    assert compare(tmp_path / "planned", tmp_path / "edited").same


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (blend_of({"web": 2, "code": 1}), "from sample 20 on, the blend's weights differ"),
        (blend_of({"web": 1, "code": 1}, {500: {"web": 1}}), "from sample 500 on"),
        (blend_of({"web": 1, "code": 1, "wiki": 1}), '"wiki" is new'),
        (blend_of({"web": 1}), '"code" is missing'),
        (Labelled("web", 23), "trained on a blend"),
    ],
)
def test_a_run_refuses_an_edit_until_it_is_allowed(tmp_path, data, message):
    train(tmp_path, blend_of({"web": 1, "code": 1}), 2)
    with pytest.raises(MismatchError, match=f'{message}.*"data" in --allow-change'):
        train(tmp_path, data, 1)
    train(tmp_path, data, 1, **ALLOWED)
    train(tmp_path, data, 1)


@pytest.mark.parametrize("options", [{}, ALLOWED])
@pytest.mark.parametrize(
    ("size", "fingerprint", "message"), [(24, 1, "has 24 samples"), (23, 2, "its content")]
)
def test_a_source_may_not_change_under_its_name_even_while_it_is_left_out(
    tmp_path, options, size, fingerprint, message
):
    code = Labelled("code", 7), 1
    train(tmp_path, rw.Blend({"web": (Labelled("web", 23, fingerprint=1), 1), "code": code}), 1)
    train(tmp_path, rw.Blend({"code": code}), 1, **ALLOWED)
    changed = Labelled("web", size, fingerprint=fingerprint), 1
    with pytest.raises(MismatchError, match=f'"web" has changed: .*{message}.*new name'):
        train(tmp_path, rw.Blend({"web": changed, "code": code}), 1, **options)
    seen = train(tmp_path, rw.Blend({"web 2": changed}), 1, **ALLOWED)
    assert indices_of(seen, "web") == [reference.sample(5, "web 2", size, count)[0] for count in range(10)]


def test_a_source_that_has_not_been_read_may_still_change(tmp_path):
    weights, later = {"web": 1, "wiki": 0}, {20: {"wiki": 1}}
    train(tmp_path, blend_of(weights, later), 1)
    seen = train(tmp_path, blend_of(weights, later, {"web": 23, "wiki": 10}), 2, **ALLOWED)
    assert sorted(indices_of(seen, "wiki")) == list(range(10))


def test_a_data_set_goes_on_as_a_source_under_any_name_and_alone_again(tmp_path):
    web, code = Labelled("web", 100, fingerprint=1), Labelled("code", 100, fingerprint=2)
    seen = {}
    for data in (
        web,
        rw.Blend({"a": (code, 1), "b": (web, 1)}),
        rw.Blend({"a": (code, 1), "c": (web, 4)}),
        web,
    ):
        seen |= train(tmp_path, data, 2, **ALLOWED)
    assert indices_of(seen, "web") == sample_indices(5, 100, 0, 20 + 10 + 16 + 20).tolist()


def test_another_data_set_starts_at_its_beginning_unless_it_has_the_same_size(tmp_path):
    first, second = Labelled("first", 130, fingerprint=1), Labelled("second", 200, fingerprint=2)
    seen = train(tmp_path, first, 7) | train(tmp_path, second, 15, **ALLOWED) | train(tmp_path, second, 5)
    assert indices_of(seen, "second") == sample_indices(5, 200, 0, 200).tolist()
    seen |= train(tmp_path, first, 3, **ALLOWED)
    seen |= train(tmp_path, Labelled("first", 130, fingerprint=3), 3, **ALLOWED)
    assert indices_of(seen, "first") == sample_indices(5, 130, 0, 130).tolist()


def test_a_record_without_stages_keeps_its_place_in_its_order():
    with rw.Run(comm=rw.Comm.single(), micro_batch_size=4, train_iters=100, seed=5) as run:
        record = run.state_dict() | {"step": 80, "samples": 320, "dataset_size": 200}
        del record["data"]
        run.load_state_dict(record)
        found = [index for step in run.steps(200) for index in run.microbatches(step)[0].indices]
        assert run.state_dict()["rankwise_run"] == 1
    assert found == sample_indices(5, 200, 320, 80).tolist()


def test_ranks_with_other_weights_all_fail(tmp_path):
    def body(comm):
        with pytest.raises(MismatchError, match="a blend of 30 samples"):
            train(tmp_path, blend_of({"web": 1, "code": 1 + comm.rank}), 1, comm)

    on_ranks(2, body)
