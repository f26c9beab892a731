"""torch's meshes, placements and DTensors in rankwise's terms."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

import torch

from rankwise.errors import InvalidError, UnsupportedError
from rankwise.mesh import Mesh, Partial, Placement, Replicate, Shard, StridedShard, TensorShard

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.tensor import DTensor

__all__ = ["as_mesh", "as_placement", "local_part", "shard_of"]

# A layout crosses torch.compile as plain integers. Each mesh axis gives its size, this rank's coordinate, the
# dimension that it cuts or -1, and a strided shard's split factor or 0.
_AXIS_FIELDS = 4


def is_dtensor(tensor: torch.Tensor) -> TypeGuard[DTensor]:
    """Whether it is one, without the second that importing the class would cost other programs."""
    return hasattr(tensor, "device_mesh")


def _describe(placement: Any) -> tuple[int, int]:
    """The dimension that a torch placement cuts, and its split factor."""
    if hasattr(placement, "split_factor"):
        return placement.dim, placement.split_factor
    if placement.is_shard():
        return placement.dim, 0
    if placement.is_replicate():
        return -1, 0
    raise InvalidError(
        f"a DTensor placed as {placement!r} holds unreduced terms; redistribute it to Replicate or Shard"
    )


def as_placement(placement: Any) -> Placement:
    """A DTensor's placement as rankwise's, or rankwise's as it is."""
    if isinstance(placement, Placement):
        return placement
    if not hasattr(placement, "is_partial"):
        raise TypeError(f"{placement!r} is not a placement; give torch's or rankwise's, such as Shard(0)")
    if placement.is_partial() or placement.is_replicate():
        return Partial() if placement.is_partial() else Replicate()
    dim, factor = _describe(placement)
    return StridedShard(dim, factor) if factor else Shard(dim)


def as_mesh(mesh: Mesh | DeviceMesh) -> Mesh:
    """A `DeviceMesh` as a `Mesh` of the same ranks, or a `Mesh` as it is."""
    if isinstance(mesh, Mesh):
        return mesh
    if not hasattr(mesh, "mesh_dim_names"):
        raise TypeError(f"{mesh!r} is not a mesh; give a DeviceMesh or a rankwise.Mesh")
    names = mesh.mesh_dim_names or [f"axis{axis}" for axis in range(mesh.ndim)]
    return Mesh(zip(names, mesh.shape, strict=True), mesh.mesh.tolist())


def encode_axes(tensor: DTensor) -> list[int] | None:
    """This rank's place in a DTensor's layout, or None outside its mesh. torch.compile traces this."""
    mesh = tensor.device_mesh
    coordinates = mesh.get_coordinate()
    if coordinates is None:
        return None
    axes = []
    for axis, placement in enumerate(tensor.placements):
        axes += [mesh.size(axis), coordinates[axis], *_describe(placement)]
    return axes


def _cut(shape: tuple[int, ...], axes: Sequence[tuple[int, ...]]) -> TensorShard:
    mesh = Mesh((f"axis{number}", axis[0]) for number, axis in enumerate(axes))
    placements = [
        Replicate() if dim < 0 else StridedShard(dim, factor) if factor else Shard(dim)
        for _, _, dim, factor in axes
    ]
    return mesh.shard(shape, placements, mesh.rank_of(axis[1] for axis in axes))


def _cut_last(axes: Sequence[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """What FSDP2 means by a strided shard: a plain cut, made after those of the axes that follow it."""
    moved: list[tuple[int, ...]] = []
    for size, coordinate, dim, factor in reversed(axes):
        if factor and factor == math.prod(axis[0] for axis in moved if axis[2] == dim):
            moved.append((size, coordinate, dim, 0))
        else:
            moved.insert(0, (size, coordinate, dim, factor))
    return moved


@functools.lru_cache(1024)
def decode_axes(
    shape: tuple[int, ...], encoded: tuple[int, ...], local_shape: tuple[int, ...]
) -> TensorShard:
    """The shard that `encode_axes` described."""
    axes = [encoded[at : at + _AXIS_FIELDS] for at in range(0, len(encoded), _AXIS_FIELDS)]
    # Where a length does not divide, FSDP2 and DTensor can deal out one placement differently. FSDP2's
    # way is what the model computes with, so it wins if both fit.
    for order in _cut_last(axes), axes:
        shard = _cut(shape, order)
        if shard.local_shape == local_shape:
            return shard
    raise InvalidError(
        f"this rank holds {local_shape} of a DTensor of shape {shape}, but its placements give it "
        f"{_cut(shape, axes).local_shape}; pass shape= and stride= to from_local where shards are uneven"
    )


def shard_of(tensor: torch.Tensor) -> TensorShard:
    """What this rank holds of a DTensor, or the whole of a plain tensor."""
    if not is_dtensor(tensor):
        return TensorShard(tuple(tensor.shape))
    axes = encode_axes(tensor)
    if axes is None:
        raise InvalidError(f"this rank is not in the DTensor's {tensor.device_mesh}, so it holds no shard")
    for entry in getattr(tensor._spec, "shard_order", None) or ():
        if list(entry.mesh_dims) != sorted(entry.mesh_dims):
            raise UnsupportedError(
                f"the DTensor has the custom {entry}; use the default order, or _StridedShard"
            )
    return decode_axes(tuple(tensor.shape), tuple(axes), tuple(tensor._local_tensor.shape))


def check_shard(tensor: torch.Tensor, shard: TensorShard | None) -> None:
    """Refuse what is not a tensor, and a `shard` that cannot describe it."""
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(
            f"a {type(tensor).__name__} is not a torch.Tensor; rankwise.random takes NumPy arrays"
        )
    if shard is None:
        return
    if not isinstance(shard, TensorShard):
        raise TypeError(f"{shard!r} is not a shard; make one with Mesh.shard or TensorShard")
    if is_dtensor(tensor):
        raise InvalidError("a DTensor knows its own shard; leave out shard=, or pass its to_local()")
    if tuple(tensor.shape) != shard.local_shape:
        raise InvalidError(
            f"the tensor has shape {tuple(tensor.shape)}, but the shard needs {shard.local_shape}"
        )


def local_part(tensor: torch.Tensor) -> tuple[torch.Tensor, TensorShard | None]:
    """The memory that this rank holds, and its shard; None stands for a whole tensor."""
    if not is_dtensor(tensor):
        return tensor, None
    inside = tensor.device_mesh.get_coordinate() is not None
    return tensor._local_tensor, shard_of(tensor) if inside else None
