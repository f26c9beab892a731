import copy
import pickle

import numpy as np
import pytest

from harness import read_vectors
from rankwise.errors import InvalidError, LimitError, MismatchError
from rankwise.mesh import FlatShard, Mesh, Partial, Replicate, Shard, StridedShard, TensorShard, ZigZagShard

MESH = Mesh({"dp": 2, "tp": 4})


def test_megatron_rank_groups():
    rows = read_vectors("rank_groups.tsv")
    assert len(rows) > 80
    for row in rows:
        sizes = {name: int(row[name]) for name in ["tp", "cp", "ep", "dp", "pp"]}
        if row["groups"] == "error":
            with pytest.raises(InvalidError):
                Mesh.megatron(**sizes, order=row["order"])
            continue
        mesh, axes = Mesh.megatron(**sizes, order=row["order"]), row["axes"].split("-")
        expected = [[int(rank) for rank in group.split(",")] for group in row["groups"].split(";")]
        assert mesh.groups(axes) == expected, row
        assert all(mesh.group(axes, group[-1]) == group for group in expected)


def test_a_large_shuffled_mesh_agrees_with_numpy():
    ids = np.random.default_rng(0).permutation(20_000)[:16_384].reshape(8, 256, 8)
    mesh = Mesh({"pp": 8, "dp": 256, "tp": 8}, ids)
    assert (mesh.names, mesh.shape, mesh.size) == (("pp", "dp", "tp"), ids.shape, ids.size)
    assert mesh.groups("dp") == ids.transpose(0, 2, 1).reshape(-1, 256).tolist()
    assert [mesh.coordinates(rank) for rank in ids.flat] == list(np.ndindex(ids.shape))
    rank = mesh.rank_of((3, 100, 5))
    assert rank == ids[3, 100, 5]
    assert mesh.submesh(["tp", "pp"], rank) == Mesh({"tp": 8, "pp": 8}, ids[:, 100].T)
    assert [rank for rank in range(-1, 20_001) if rank in mesh] == sorted(ids.flat)


def test_a_shard_describes_itself():
    shard = MESH.shard((1000, 512), [Replicate(), Shard(1)], rank=7)
    assert (shard.global_shape, shard.local_shape, shard.size) == ((1000, 512), (1000, 128), 128_000)
    assert shard.ranges == (((0, 1000),), ((384, 512),))
    assert (shard.replica_index, shard.replica_count, shard.is_partial, shard.is_flat) == (1, 2, False, False)
    assert shard == TensorShard((1000, 512), [None, (384, 512)], replica_index=1, replica_count=2)
    assert MESH.shard((3, 5), [FlatShard(), Partial()], 4) == TensorShard.flat((3, 5), 8, 15, partial=True)
    assert MESH.placements_from_dims_mapping([-1, -1, 1]) == [Replicate(), Shard(2)]


def test_ranges_may_be_written_in_several_ways():
    expected = TensorShard((10, 8), [[(2, 10)], [(0, 8)]])
    for spans in [(2, 10), [2, 10], slice(2, None), range(2, 10), [(2, 5), (5, 5), slice(5, 10)]]:
        assert TensorShard(np.array([10, 8]), [spans, None]) == expected
    assert TensorShard((10, 8), [[], None]).local_shape == (0, 8)
    assert TensorShard(()).indices() == 0


def test_indices_pass_two_to_the_32():
    shard = TensorShard((10**6, 10**6), [[(999_999, 10**6), (5, 6)], (7, 9)])
    assert shard.indices().tolist() == [[999_999_000_007, 999_999_000_008], [5_000_007, 5_000_008]]


@pytest.mark.parametrize("dtype", ["float16", "int64", "U3", "datetime64[s]"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_take_and_put_rebuild_a_tensor(dtype, order):
    whole = np.arange(7 * 16).reshape(7, 16).astype(dtype, order=order)
    rebuilt = np.zeros_like(whole)
    for rank in MESH.ranks:
        shard = MESH.shard(whole.shape, [Shard(0), ZigZagShard(1)], rank)
        local = shard.take(whole)
        row, column = MESH.coordinates(rank)
        chunks = np.split(whole[4 * row : 4 * row + 4], 8, axis=1)
        np.testing.assert_array_equal(local, np.hstack([chunks[column], chunks[7 - column]]))
        shard.put(local, rebuilt)
    np.testing.assert_array_equal(rebuilt, whole)


def test_put_copes_with_a_source_inside_its_target():
    whole = np.arange(6)
    TensorShard(6, [[(2, 4), (0, 2)]]).put(whole[:4], whole)
    assert whole.tolist() == [2, 3, 0, 1, 4, 5]


VALUES = [
    *[Replicate(), Partial(), Shard(0), Shard(1), StridedShard(0, 2), ZigZagShard(0), FlatShard()],
    *[MESH, Mesh({"tp": 4, "dp": 2}), Mesh({"dp": 2, "tp": 4}, range(7, -1, -1)), Mesh({})],
    *[
        TensorShard(()),
        TensorShard(4),
        TensorShard(4, [[]]),
        TensorShard(4, [[(3, 4), (0, 1)]], partial=True),
    ],
    *[TensorShard.flat(4, 0, 4), TensorShard.flat((2, 2), 3, 3, replica_index=1, replica_count=2)],
]


@pytest.mark.parametrize("value", VALUES, ids=repr)
def test_values_pickle_print_and_compare(value):
    for twin in pickle.loads(pickle.dumps(value)), copy.deepcopy(value), eval(repr(value)):
        assert [other for other in VALUES if other == twin] == [value]
        assert hash(twin) == hash(value)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Mesh({"dp": 2}, [3, 3]), InvalidError, "3 is repeated"),
        (lambda: Mesh({"a": 2, "b": 3}, [[0, 1], [2, 3], [4, 5]]), InvalidError, r"shape \(3, 2\)"),
        (lambda: Mesh({"dp": 2}, [0.5, 1]), TypeError, "float"),
        (lambda: Mesh({"dp": 2**40}), LimitError, "1099511627776"),
        (lambda: Mesh({0: 2}), TypeError, "name of a mesh axis"),
        (lambda: Mesh((2, 4)), TypeError, "does not name"),
        (lambda: MESH.check_world(4), MismatchError, "world has 4"),
        (lambda: MESH.group("pp", 0), InvalidError, 'no axis "pp"'),
        (lambda: MESH.shard((4,), [Replicate(), Shard(1)], 0), InvalidError, "dimension 1"),
        (lambda: MESH.shard((4,), [Replicate(), Shard(0)], 8), InvalidError, "rank 8 is outside"),
        (lambda: MESH.shard((4,), [Replicate, Shard(0)], 0), TypeError, "placements"),
        (lambda: MESH.shard((4,), Shard(0), 0), TypeError, "one for each mesh axis"),
        (lambda: MESH.shard((2**64,), [Replicate()] * 2, 0), LimitError, "18446744073709551616"),
        (lambda: TensorShard((2**32, 2**32)), LimitError, r"2\^63"),
        (lambda: TensorShard((1,) * 17), InvalidError, "not 17"),
        (lambda: TensorShard((4, 4), [None]), InvalidError, "needs 2 entries"),
        (lambda: TensorShard(4, [slice(0, 4, 2)]), InvalidError, "step of 1"),
        (lambda: TensorShard(4, [2]), InvalidError, "2 is not a range"),
        (lambda: TensorShard(4).take(np.zeros(5)), InvalidError, r"shape \(5,\)"),
        (lambda: TensorShard(1).take([None]), InvalidError, "Python objects"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
