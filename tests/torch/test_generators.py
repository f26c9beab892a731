"""Seeding the global generators, and Paddle's named states over torch's."""

import random

import numpy as np
import pytest

from rankwise.errors import InvalidError, NotFoundError, StateError
from rankwise.key import Key
from rankwise.mesh import Mesh, Partial, Replicate, Shard

torch = pytest.importorskip("torch")
from torch.utils.checkpoint import checkpoint  # noqa: E402

from rankwise.torch import rng  # noqa: E402
from rankwise.torch.generators import preserved, seed_all  # noqa: E402

MESH = Mesh({"dp": 2, "tp": 2})


def normals():
    """An odd count, so that each generator is left holding a cached normal."""
    return torch.randn(1, dtype=torch.float64).item(), np.random.standard_normal(), random.gauss(0, 1)


def twister(words, count):
    reference = np.random.MT19937()
    reference.state = {"bit_generator": "MT19937", "state": {"key": words, "pos": 624}}
    return reference.random_raw(count)


def test_each_generator_gets_its_own_624_words():
    key = Key(2**63 + 5)
    for_torch, for_numpy, for_python = (twister(words, 700) for words in key.stream(1872, 2).reshape(3, 624))
    seed_all(key)
    assert (torch.rand(700) * 2**24).tolist() == (for_torch % 2**24).tolist()
    assert np.random.randint(2**32, size=700, dtype=np.uint32).tolist() == for_numpy.tolist()
    assert [random.getrandbits(32) for _ in range(700)] == for_python.tolist()
    assert torch.initial_seed() == key.to_seed()


def test_seeding_forgets_cached_normals_and_reads_high_bits():
    drawn = []
    for seed in 1, 1, 1 + 2**32:
        seed_all(Key(seed))
        drawn.append(normals())
    assert drawn[0] == drawn[1]
    assert not set(drawn[0]) & set(drawn[2])
    with pytest.raises(TypeError, match="7 is not a key"):
        seed_all(7)


def test_preserved_restores_everything_after_an_error():
    seed_all(Key(1))
    expected = normals(), normals(), normals()
    seed_all(Key(1))
    first = normals()
    with pytest.raises(KeyError), preserved():
        seed_all(Key(2))
        raise KeyError
    assert (first, normals(), normals()) == expected


def test_a_replaced_numpy_generator_is_seeded_too():
    original = np.random.get_bit_generator()
    np.random.set_bit_generator(np.random.PCG64())
    try:
        seed_all(Key(1))
        with preserved():
            first = normals()
        assert normals() == first
        seed_all(Key(1))
        assert normals() == first
    finally:
        np.random.set_bit_generator(original)


def draw(name):
    with rng.rng_state(name):
        return tuple(torch.rand(4).tolist())


def first_draws(placements, seed=42, label=""):
    drawn = []
    for rank in range(4):
        rng.parallel_manual_seed(seed, label)
        drawn.append(draw(rng.determinate_rng(rank, MESH, placements=placements)))
    return drawn


def test_states_differ_only_along_sharded_axes():
    assert len(set(first_draws([Replicate(), Partial()]))) == 1
    assert len(set(first_draws([Shard(0), Shard(1)]))) == 4
    a, b, c, d = first_draws([Replicate(), Shard(0)])
    assert a == c != b == d
    assert a not in first_draws([Replicate(), Shard(0)], seed=43) + first_draws(
        [Replicate(), Shard(0)], label="x"
    )


def test_the_forms_of_a_layout_agree():
    from torch.distributed import tensor as dtensor

    name = rng.determinate_rng(3, MESH, [-1, 1])
    assert name == rng.determinate_rng(3, MESH, placements=[dtensor.Partial(), dtensor.Shard(1)])
    for forms in {}, {"dims_mapping": [0], "placements": [Shard(0), Replicate()]}:
        with pytest.raises(InvalidError):
            rng.determinate_rng(0, MESH, **forms)
    with pytest.raises(TypeError, match="not a placement"):
        rng.determinate_rng(0, MESH, placements=["S0", "R"])


def test_a_scope_continues_its_state_and_leaves_the_outer_one_alone():
    rng.parallel_manual_seed(1)
    name = rng.determinate_rng(1, MESH, [1])
    with rng.rng_state(name):
        expected = torch.rand(8).tolist()
    rng.parallel_manual_seed(1)
    outer = torch.get_rng_state()
    with pytest.raises(KeyError), rng.rng_state(name):
        first = torch.rand(4).tolist()
        raise KeyError
    assert [*first, *draw(name)] == expected
    assert torch.equal(torch.get_rng_state(), outer)
    with pytest.raises(NotFoundError, match="unheard-of"):
        draw("unheard-of")


def test_registration_is_gated_repeatable_and_resumable():
    rng.parallel_manual_seed(5, "registered")
    name = rng.determinate_rng(0, MESH, [0])
    rng.enable_auto_rand_ctrl(False)
    rng.init_auto_parallel_rng()
    assert not rng.is_enable_auto_rand_ctrl()
    with pytest.raises(NotFoundError):
        rng.get_generator(name)
    rng.enable_auto_rand_ctrl()

    def step():
        rng.init_auto_parallel_rng()
        return draw(name), torch.rand(4, generator=rng.get_generator(name)).tolist()

    first, saved, second = step(), rng.state_dict(), step()
    assert first[0] != second[0] and first[1] != second[1]
    rng.load_state_dict(saved)
    assert step() == second


def test_checkpointing_replays_a_state_or_refuses():
    def gradients(call):
        rng.parallel_manual_seed(3)
        name = rng.determinate_rng(1, MESH, [1])

        def block(x):
            with rng.rng_state(name):
                return torch.nn.functional.dropout(x, 0.5).sin()

        x = torch.ones(64, requires_grad=True)
        loss = call(block, call(block, x)).sum()
        loss.backward(retain_graph=True)
        loss.backward()
        return x.grad.tolist(), draw(name)

    replayed = gradients(
        lambda f, x: checkpoint(f, x, use_reentrant=False, context_fn=rng.checkpoint_contexts)
    )
    assert replayed == gradients(lambda f, x: f(x))
    for reentrant in False, True:
        with pytest.raises(StateError, match="checkpoint_contexts"):
            gradients(lambda f, x, reentrant=reentrant: checkpoint(f, x, use_reentrant=reentrant))
