"""Shards against PyTorch's DTensor. Its fake backend lets one process be each rank in turn."""

import contextlib
import math
import random

import numpy as np
import pytest

from rankwise.mesh import Mesh, Replicate, Shard, StridedShard

torch = pytest.importorskip("torch")
dtensor = pytest.importorskip("torch.distributed.tensor")
FakeStore = pytest.importorskip("torch.testing._internal.distributed.fake_pg").FakeStore
_StridedShard = dtensor.placement_types._StridedShard


@contextlib.contextmanager
def device_mesh(mesh, rank):
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=rank, world_size=mesh.size)
    try:
        ids = torch.tensor(mesh.ranks).reshape(mesh.shape)
        yield dtensor.DeviceMesh("cpu", ids, mesh_dim_names=mesh.names)
    finally:
        torch.distributed.destroy_process_group()


def ours(placement):
    if isinstance(placement, _StridedShard):
        return StridedShard(placement.dim, placement.split_factor)
    return Shard(placement.dim) if isinstance(placement, dtensor.Shard) else Replicate()


def random_placement(rng, ndim):
    dim = rng.randrange(ndim)
    strided = _StridedShard(dim, split_factor=rng.randint(1, 4))
    return rng.choice([dtensor.Replicate(), dtensor.Shard(dim), dtensor.Shard(dim - ndim), strided])


@pytest.mark.parametrize(
    "mesh", [Mesh("a=4"), Mesh("a=3,b=2"), Mesh("a=2,b=2,c=2"), Mesh("a=2,b=3", [0, 2, 4, 1, 3, 5])], ids=repr
)
def test_every_rank_holds_what_distribute_tensor_gives_it(mesh):
    empty = 0
    for rank in mesh.ranks:
        rng = random.Random(1)
        with device_mesh(mesh, rank) as theirs:
            for _ in range(100):
                shape = [rng.randint(1, 13) for _ in range(rng.randint(1, 3))]
                placements = [random_placement(rng, len(shape)) for _ in mesh.names]
                whole = torch.arange(math.prod(shape)).reshape(shape)
                local = dtensor.distribute_tensor(whole, theirs, placements, src_data_rank=None).to_local()
                shard = mesh.shard(shape, map(ours, placements), rank)
                np.testing.assert_array_equal(shard.indices(), local, f"{shape} {placements}", strict=True)
                empty += shard.size == 0
    assert empty > 0


@pytest.mark.parametrize("rows", [12, 10])
def test_fsdp2_over_tensor_parallel(rows):
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

    mesh = Mesh({"dp": 3, "tp": 2})
    for rank in mesh.ranks:
        with device_mesh(mesh, rank) as theirs:
            layer = torch.nn.Linear(4, rows, bias=False)
            layer.weight.data = torch.arange(rows * 4.0).reshape(rows, 4)
            parallelize_module(layer, theirs["tp"], ColwiseParallel(), src_data_rank=None)
            fully_shard(layer, mesh=theirs["dp"])
            placements = [ours(placement) for placement in layer.weight.placements]
            local = layer.weight.to_local().detach()
        assert placements == [StridedShard(0, 2), Shard(0)]
        np.testing.assert_array_equal(mesh.shard((rows, 4), placements, rank).indices(), local)
        tensor_parallel_first = mesh.submesh(["tp", "dp"], rank).shard((rows, 4), [Shard(0)] * 2, rank)
        np.testing.assert_array_equal(tensor_parallel_first.indices(), local)
