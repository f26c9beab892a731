"""DTensors by their local parts. A DTensor's own address is 0, and its operations may hide collectives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from rankwise.torch.layout import as_mesh, as_placement, is_dtensor, shard_of


def local_of(tensor: torch.Tensor) -> torch.Tensor:
    """The memory that this rank holds."""
    return tensor._local_tensor if is_dtensor(tensor) else tensor


def version_of(tensor: torch.Tensor) -> int:
    """A DTensor and its local part count their writes apart. Neither counts a `_foreach` operation on the DTensor."""
    return tensor._version + tensor._local_tensor._version if is_dtensor(tensor) else tensor._version


def cut_axes(tensor: Any) -> list[int]:
    """The axes of a DTensor's mesh along which the ranks hold different values."""
    return [axis for axis, placement in enumerate(tensor.placements) if not placement.is_replicate()]


def first_holder(tensor: torch.Tensor) -> int:
    """The first rank that holds the same elements as this one."""
    if not is_dtensor(tensor):
        return 0
    mesh, axes = tensor.device_mesh, cut_axes(tensor)
    return int(
        mesh.mesh[tuple(mesh.get_local_rank(axis) if axis in axes else 0 for axis in range(mesh.ndim))]
    )


def whole_of(tensor: torch.Tensor) -> torch.Tensor:
    """A plain tensor with a DTensor's values and strides, since kernels round by both. Collective."""
    if not is_dtensor(tensor):
        return tensor
    detached: Any = tensor.detach()
    whole: torch.Tensor = detached.full_tensor() if cut_axes(tensor) else detached._local_tensor
    whole = whole.wait() if hasattr(whole, "wait") else whole
    if whole.stride() == tensor.stride() or 0 in tensor.stride():
        return whole
    return whole.new_empty_strided(tensor.shape, tensor.stride()).copy_(whole)


def own_part(whole: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """The elements of a plain tensor that this rank holds of the DTensor `like`."""
    for dim, ranges in enumerate(shard_of(like).ranges):
        parts = [whole.narrow(dim, start, stop - start) for start, stop in ranges or [(0, 0)]]
        whole = parts[0] if len(parts) == 1 else torch.cat(parts, dim)
    return whole


def add_up(term: int, like: Any) -> int:
    """The sum modulo 2**64 of a number for each distinct shard of a DTensor. Collective."""
    mesh = like.device_mesh
    total = torch.tensor([term], dtype=torch.uint64).view(torch.int64).to(mesh.device_type)
    for axis in cut_axes(like):
        torch.distributed.all_reduce(total, group=mesh.get_group(axis))
    return int(total) % 2**64


class Cut(NamedTuple):
    """How a tensor is dealt out among the ranks."""

    mesh: Any
    placements: Sequence[Any]

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Cut | None:
        return cls(tensor.device_mesh, tensor.placements) if is_dtensor(tensor) else None

    @classmethod
    def along(cls, mesh: Any, dim: int | None) -> Cut:
        """As `fully_shard` cuts that dimension, or else whole on every rank."""
        from torch.distributed.tensor import Replicate, Shard

        return cls(mesh, [Replicate()] * (mesh.ndim - 1) + [Replicate() if dim is None else Shard(dim)])

    def wrap(
        self, local: torch.Tensor, shape: Sequence[int], stride: Sequence[int] | None = None
    ) -> torch.Tensor:
        """The DTensor of that shape which shares this rank's memory."""
        from torch.distributed.tensor import DTensor
        from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta

        # from_local() would move a shard that is offloaded, and cannot be called below autograd.
        stride = torch.empty(shape, device="meta").stride() if stride is None else stride
        meta = TensorMeta(torch.Size(shape), tuple(stride), local.dtype)
        return DTensor(local, DTensorSpec(self.mesh, tuple(self.placements), meta), requires_grad=False)

    def empty(self, shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        placements = list(map(as_placement, self.placements))
        shard = as_mesh(self.mesh).shard(shape, placements, torch.distributed.get_rank())
        return self.wrap(torch.empty(shard.local_shape, dtype=dtype, device=device), shape)


def replicated(whole: torch.Tensor, mesh: Any) -> torch.Tensor:
    """The DTensor of a tensor that is equal on every rank."""
    return Cut.along(mesh, None).wrap(whole, whole.shape, whole.stride())
