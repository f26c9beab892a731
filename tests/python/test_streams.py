import json
import pickle
import random as host

import pytest

from rankwise.errors import FormatError, InvalidError, MismatchError, NotFoundError, StateError
from rankwise.key import Key
from rankwise.mesh import Mesh, Partial, Replicate, Shard, ZigZagShard
from rankwise.streams import Streams

MESH = Mesh({"dp": 2, "tp": 4})
COLUMNS = [Replicate(), Shard(1)]


class Twister:
    def __init__(self):
        self.source = host.Random(0)

    def seed(self, key):
        self.source.seed(key.to_seed())

    def get_state(self):
        return pickle.dumps(self.source.getstate())

    def set_state(self, state):
        self.source.setstate(pickle.loads(state))


def with_two_streams():
    generator = Twister()
    streams = Streams(generator=generator)
    streams.add("a", Key(1))
    streams.add("b", Key(2))
    return streams, generator.source.random


def test_names_and_keys_are_as_documented():
    streams = Streams(7, "eval")
    name = streams.name(MESH, 7, placements=COLUMNS)
    assert name == "eval:(dp=all/2,tp=3/4)@0" == streams.name(MESH, 7, dims_mapping=[-1, 1])
    assert streams.key(name) == Key(7).fold("rankwise.streams", name)
    assert [streams.next_key(name) for _ in range(3)] == [streams.key(name).fold(n) for n in range(3)]
    digest = Key(0).fold(4, 6, 5, 7).to_seed()
    shuffled = Mesh({"x": 2, "y": 2}, [[4, 6], [5, 7]])
    assert Streams().name(shuffled, 5, dims_mapping=[0]) == f"(x=1/2,y=all/2)#{digest:016x}"


@pytest.mark.parametrize("unsharded", [Replicate(), Partial()])
def test_ranks_share_a_stream_unless_a_sharded_axis_parts_them(unsharded):
    placements, streams = [unsharded, ZigZagShard(0)], Streams()
    for keys in (
        [streams.key(streams.name(MESH, rank, placements=placements)) for rank in range(8)],
        [Key(1).for_shard(MESH, placements, rank) for rank in range(8)],
    ):
        assert keys[:4] == keys[4:]
        assert len(set(keys)) == 4


def test_a_shard_key_follows_its_path():
    assert Key(1).for_shard(MESH, COLUMNS, 6) == Key(1).fold("rankwise.shard", 2**32 + 2)


@pytest.mark.parametrize("shape", [(32, 4, 8), (2,) * 9])
def test_no_seed_repeats_on_a_fully_sharded_mesh(shape):
    mesh = Mesh({f"axis{axis}": size for axis, size in enumerate(shape)})
    placements, seeds = [Shard(dim) for dim in range(len(shape))], set()
    for seed in 42, 43:
        streams = Streams(seed)
        for rank in range(mesh.size):
            seeds.add(streams.key(streams.name(mesh, rank, placements=placements)).to_seed())
            seeds.add(Key(seed).for_shard(mesh, placements, rank).to_seed())
    assert len(seeds) == 4 * mesh.size


def test_streams_do_not_depend_on_the_order_of_meshes():
    def keys(layouts):
        streams = Streams()
        names = [streams.name(Mesh(axes, ranks), 1, dims_mapping=[0]) for axes, ranks in layouts]
        return {name: streams.key(name) for name in names}

    layouts = [
        ({"x": 2}, [0, 1]),
        ({"x": 2}, [1, 2]),
        ({"x": 2}, [3, 1]),
        ({"x": 3}, [0, 1, 2]),
        ({"y": 2}, [0, 1]),
    ]
    assert keys(layouts) == keys(layouts[::-1])
    assert len(set(keys(layouts).values())) == len(layouts)


def test_a_label_enters_the_seed_and_seeding_again_restarts():
    generator = Twister()
    streams = Streams(1, generator=generator)

    def first_draws(seed, label):
        streams.seed(seed, label)
        with streams.scope(streams.name(MESH, 0, placements=COLUMNS)):
            return generator.source.random(), streams.next_key()

    draws = [first_draws(*arguments) for arguments in [(1, ""), (1, "eval"), (2, ""), (1, "")]]
    assert draws[0] == draws[3]
    assert len({value for draw in draws for value in draw}) == 6


def test_scopes_nest_and_survive_errors():
    streams, draw = with_two_streams()
    outside, a, b = (host.Random(seed).random for seed in (0, Key(1).to_seed(), Key(2).to_seed()))
    assert draw() == outside()
    with streams.scope("a"):
        assert draw() == a()
        with pytest.raises(ZeroDivisionError), streams.scope("b"):
            assert (streams.current, draw()) == ("b", b())
            raise ZeroDivisionError
        assert (streams.current, draw()) == ("a", a())
    assert (streams.current, draw()) == (None, outside())
    with streams.scope("b"):
        assert draw() == b()


def test_a_generators_own_exception_comes_through():
    class Broken(Twister):
        def seed(self, key):
            raise OSError("no device")

    streams = Streams(generator=Broken())
    streams.add("a", Key(1))
    with pytest.raises(OSError, match="no device"), streams.scope("a"):
        pass
    assert streams.current is None


def test_registering_is_gated_and_repeatable():
    streams, seen = Streams(), []
    streams.add("a", Key(1))

    def register():
        seen.clear()
        streams.register(lambda *stream: seen.append(stream))
        return seen

    assert (streams.enabled, register()) == (False, [])
    streams.enable()
    with pytest.raises(StateError, match="in a callback"):
        streams.register(lambda name, key: streams.add("b", key.fold(1)))
    assert (streams.enabled, register()) == (True, [("a", Key(1))])
    name = streams.name(MESH, 0, placements=COLUMNS)
    assert register() == [(name, Key(42).fold("rankwise.streams", name))]
    assert register() == []
    streams.seed(43)
    assert register() == [(name, Key(43).fold("rankwise.streams", name))]


def test_conflicts_are_refused():
    streams, _ = with_two_streams()
    streams.add("a", Key(1))
    with pytest.raises(MismatchError, match='"a" already has another key'):
        streams.add("a", Key(3))
    with pytest.raises(MismatchError, match='"b" and "c" would share a seed'):
        streams.add("c", Key(2))
    name = streams.name(MESH, 0, placements=COLUMNS)
    streams.add("taken", Key(5).fold("rankwise.streams", name))
    before = streams.save()
    with pytest.raises(MismatchError, match="share a seed"):
        streams.seed(5)
    assert (streams.names, streams.save()) == (["a", "b", name, "taken"], before)


def test_a_restored_set_carries_on():
    streams, draw = with_two_streams()
    streams.seed(2**64 - 1, "größe")
    streams.enable()
    with streams.scope("a"):
        draw(), streams.next_key()
        saved = streams.save()

    def carry_on(streams, draw):
        values = [streams.enabled, streams.key(streams.name(MESH, 0, placements=COLUMNS))]
        for name in "ab":
            with streams.scope(name):
                values += draw(), streams.next_key()
        return values

    generator = Twister()
    restored = Streams(generator=generator)
    restored.restore("\ufeff" + json.dumps(json.loads(saved), indent=2).replace("\n", "\r\n"))
    copy, its_generator = pickle.loads(pickle.dumps((restored, generator)))
    expected = carry_on(streams, draw)
    assert (
        carry_on(restored, generator.source.random) == expected == carry_on(copy, its_generator.source.random)
    )


def restore_edited(streams, edit):
    saved = json.loads(streams.save())
    edit(saved)
    streams.restore(json.dumps(saved))


def in_scope(streams, call):
    with streams.scope("a"):
        call()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda s: s.name(MESH, 0), InvalidError, "neither placements nor"),
        (lambda s: s.name(MESH, 0, placements=COLUMNS, dims_mapping=[]), InvalidError, "both placements and"),
        (lambda s: s.name(MESH, 8, dims_mapping=[-1]), InvalidError, "8"),
        (lambda s: s.name(MESH, 0, dims_mapping=[2]), InvalidError, "2"),
        (lambda s: s.name(MESH, 0, placements=COLUMNS[:1]), InvalidError, "1 placements for a mesh of 2"),
        (lambda s: s.name("dp=2", 0, dims_mapping=[0]), TypeError, "not a mesh"),
        (lambda s: s.scope("c").__enter__(), NotFoundError, 'no stream "c"'),
        (lambda s: s.key("c"), NotFoundError, 'no stream "c"'),
        (lambda s: s.next_key(), StateError, "no stream is current"),
        (lambda s: s.seed(-1), InvalidError, "-1"),
        (lambda s: in_scope(s, lambda: s.seed(1)), StateError, 'scope of "a"'),
        (lambda s: in_scope(s, lambda: s.restore(s.save())), StateError, 'scope of "a"'),
        (lambda s: s.restore("[" * 100_000), FormatError, "cannot restore"),
        (lambda s: restore_edited(s, lambda d: d.update(format=2)), FormatError, "format 2"),
        (lambda s: restore_edited(s, lambda d: d["streams"][1].update(key="00")), FormatError, '"key"'),
        (lambda s: restore_edited(s, lambda d: d["streams"][1].update(state=5)), FormatError, '"state"'),
        (lambda s: restore_edited(s, lambda d: d.update(streams=d["streams"] * 2)), FormatError, "twice"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, error, message):
    streams = Streams()
    streams.add("a", Key(1))
    streams.add("b", Key(2))
    before = streams.save()
    with pytest.raises(error, match=message):
        call(streams)
    assert streams.save() == before
