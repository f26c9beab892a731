"""The norms of sharded tensors, with the bits of the whole ones'. Each is gathered by one rank, which measures it."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist

from rankwise.torch.dtensors import cut_axes, whole_of
from rankwise.torch.layout import is_dtensor
from rankwise.torch.tensors import is_plain

Measure = Callable[[list[torch.Tensor]], Sequence[torch.Tensor]]
"""The norms of some plain tensors of one type and device."""
Messages = Sequence[tuple[torch.Tensor, int]]
"""Each one's memory, and its peer in the group."""

_LEAST_ROOM_BYTES = 1 << 20  # So that a model of small tensors needs few rounds.


def _rounds(sizes: Sequence[int], ranks: int) -> Iterator[dict[int, int]]:
    """The rank that gathers each tensor. In a round, none gathers more than the largest tensor's bytes."""
    room = max(*sizes, _LEAST_ROOM_BYTES)
    owners: dict[int, int] = {}
    loads = [0] * ranks
    for number in sorted(range(len(sizes)), key=lambda number: -sizes[number]):
        if min(loads) + sizes[number] > room:
            yield owners
            owners, loads = {}, [0] * ranks
        owner = owners[number] = loads.index(min(loads))
        loads[owner] += sizes[number]
    yield owners


def _start(mesh: Any, axis: int, sends: Messages, receives: Messages) -> list[Any]:
    group = mesh.get_group(axis)
    if mesh.device_type == "cpu":
        # gloo needs no batch, and torch's checks of one would cost more than the transfers.
        starts = (group.recv, receives), (group.send, sends)
        return [start([part], peer, 0) for start, messages in starts for part, peer in messages]
    batch = [
        dist.P2POp(kind, part, group=group, group_peer=peer)
        for kind, messages in ((dist.irecv, receives), (dist.isend, sends))
        for part, peer in messages
    ]
    return dist.batch_isend_irecv(batch) if batch else []


def _gather(tensors: Sequence[Any], owners: dict[int, int], axis: int) -> dict[int, torch.Tensor]:
    """Shards go from where they lie straight to their places in the whole tensors, so nothing is packed."""
    mesh = tensors[0].device_mesh
    rank, ranks = mesh.get_local_rank(axis), mesh.size(axis)
    sends, receives, wholes = [], [], {}
    for number, owner in owners.items():
        dim, shape = tensors[number].placements[axis].dim, tensors[number].shape
        local = tensors[number]._local_tensor.to(mesh.device_type)
        local = local.movedim(dim, 0) if dim else local
        if owner != rank:
            if local.numel():
                sends.append((local.contiguous(), owner))
            continue
        whole = local.new_empty(shape[dim], *shape[:dim], *shape[dim + 1 :])
        wholes[number] = whole.movedim(0, dim) if dim else whole
        for peer, part in enumerate(whole.chunk(ranks) if whole.numel() else ()):
            if peer == rank:
                part.copy_(local)
            else:
                receives.append((part, peer))
    for transfer in _start(mesh, axis, sends, receives):
        transfer.wait()
    return wholes


def _share_out(tensors: Sequence[Any], axis: int, measure: Measure) -> Sequence[torch.Tensor]:
    mesh = tensors[0].device_mesh
    dtype = measure([torch.ones(1, dtype=tensors[0].dtype, device=mesh.device_type)])[0].dtype
    zero = torch.zeros((), dtype=dtype, device=mesh.device_type)
    found: dict[int, torch.Tensor] = {}
    for owners in _rounds([tensor.nbytes for tensor in tensors], mesh.size(axis)):
        if wholes := _gather(tensors, owners, axis):
            found.update(zip(wholes, measure([whole.contiguous() for whole in wholes.values()]), strict=True))
        del wholes
    # Every other rank adds a zero, so the sum is exact.
    norms = torch.stack([found.get(number, zero) for number in range(len(tensors))])
    dist.all_reduce(norms, group=mesh.get_group(axis))
    return norms.to(tensors[0].device).unbind()


def _single_axis(tensor: Any) -> int | None:
    """The mesh axis along which a DTensor is cut, if it is cut once and plainly, as by `fully_shard`."""
    axes = cut_axes(tensor)
    is_plainly_cut = len(axes) == 1 and type(tensor.placements[axes[0]]).__name__ == "Shard"
    return axes[0] if is_plainly_cut and is_plain(tensor._local_tensor) else None


def whole_norms(tensors: Sequence[torch.Tensor], measure: Measure) -> list[torch.Tensor]:
    """What `measure` gives for the whole of each tensor, as plain tensors on every rank. Collective."""
    norms: dict[int, torch.Tensor] = {}
    batches: dict[tuple[Any, ...], list[int]] = collections.defaultdict(list)
    for number, tensor in enumerate(tensors):
        if not is_dtensor(tensor):
            batches[None, None, tensor.dtype, tensor.device].append(number)
        elif (axis := _single_axis(tensor)) is not None:
            batches[tensor.device_mesh, axis, tensor.dtype, tensor.device].append(number)
        else:
            norms[number] = measure([whole_of(tensor)])[0]
    for (_, axis, *_), numbers in batches.items():
        batch = [tensors[number] for number in numbers]
        norms.update(
            zip(numbers, measure(batch) if axis is None else _share_out(batch, axis, measure), strict=True)
        )
    return [norms[number] for number in range(len(tensors))]
