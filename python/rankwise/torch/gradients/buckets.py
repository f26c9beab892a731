"""Gradients laid end to end, by type and device, for the tree sum."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch

from rankwise.checkpoint import _as_fields
from rankwise.comm import Comm
from rankwise.errors import StateError
from rankwise.mesh import TensorShard
from rankwise.sums import TreeSum
from rankwise.torch.gradients.device import DeviceSum, can_sum_on
from rankwise.torch.tensors import as_real, describe, first_gpu, raw_bytes, type_name

# What a parameter has received, as bits that the ranks combine.
DENSE, SPARSE, WIDE = 1, 2, 4
_ALIGNMENT = 16  # Elements, so that each gradient begins on a cache line.


class FlatSum(Protocol):
    """A tree sum of flat tensors on one device."""

    result: torch.Tensor

    def begin(self, total: int, leaves: range) -> None: ...
    def add(self, pieces: Sequence[tuple[int, torch.Tensor]]) -> None:
        """Fold in one leaf, given as ascending (offset, contiguous tensor). What none covers is absent."""

    def finish(self) -> None: ...


class HostSum:
    def __init__(self, elements: int, dtype: torch.dtype, comm: Comm) -> None:
        self._sum = TreeSum(elements, type_name(dtype), comm)
        self.result = torch.from_numpy(self._sum.result)

    def begin(self, total: int, leaves: range) -> None:
        self._sum.begin(total, leaves)

    def add(self, pieces: Sequence[tuple[int, torch.Tensor]]) -> None:
        self._sum.add_pieces((offset, type_name(piece.dtype), raw_bytes(piece)) for offset, piece in pieces)

    def finish(self) -> None:
        self._sum.finish()


class _Slot(NamedTuple):
    number: int
    """Among all the parameters."""
    offset: int
    order: tuple[int, ...] | None
    """The dimensions from outermost to innermost in memory, unless that is the usual order."""


def _memory_order(parameter: torch.Tensor) -> tuple[int, ...] | None:
    if parameter.is_contiguous():
        return None
    return tuple(sorted(range(parameter.ndim), key=lambda dim: -parameter.stride()[dim]))


def _grad_dtype(parameter: torch.Tensor) -> torch.dtype | None:
    """None allows any."""
    dtype: torch.dtype | None = getattr(parameter, "grad_dtype", parameter.dtype)
    return dtype


class _Bucket:
    """The parameters whose gradients are summed in one type on one device, end to end in one tensor."""

    def __init__(
        self, members: dict[int, torch.Tensor], device: torch.device, dtype: torch.dtype, comm: Comm
    ) -> None:
        self.slots = []
        end = 0
        for number, parameter in members.items():
            self.slots.append(_Slot(number, end, _memory_order(parameter)))
            end += -(-as_real(parameter).numel() // _ALIGNMENT) * _ALIGNMENT
        self.sum: FlatSum = (
            DeviceSum(end, dtype, device, comm) if can_sum_on(device, comm) else HostSum(end, dtype, comm)
        )
        self.shard = TensorShard((end,), replica_index=comm.rank, replica_count=comm.size)
        self.totals = [self._view(slot, members[slot.number]) for slot in self.slots]

    def _view(self, slot: _Slot, parameter: torch.Tensor) -> torch.Tensor:
        flat = self.sum.result[slot.offset : slot.offset + as_real(parameter).numel()]
        if parameter.is_complex():
            flat = torch.view_as_complex(flat.view(-1, 2))
        if slot.order is None:
            return flat.view(parameter.shape)
        stored = flat.view([parameter.shape[dim] for dim in slot.order])
        return stored.permute([slot.order.index(dim) for dim in range(parameter.ndim)])


class Buckets:
    """The sum for one set of parameters, whose buffers it keeps from step to step."""

    def __init__(self, parameters: Sequence[torch.Tensor], comm: Comm) -> None:
        self.signature = self.sign(parameters)
        self.parameters = parameters
        self._dtypes = [_grad_dtype(parameter) for parameter in parameters]
        self._frozen = [parameter for parameter in parameters if not parameter.requires_grad]
        groups: dict[tuple[torch.device, torch.dtype], dict[int, torch.Tensor]] = {}
        for number, parameter in enumerate(parameters):
            if parameter.requires_grad:
                is_double = (_grad_dtype(parameter) or parameter.dtype).to_real() == torch.float64
                dtype = torch.float64 if is_double else torch.float32
                groups.setdefault((parameter.device, dtype), {})[number] = parameter
        self._buckets = [_Bucket(members, *kind, comm) for kind, members in groups.items()]
        self._usual = np.array([DENSE * parameter.requires_grad for parameter in parameters], np.uint8)
        self._received = np.zeros_like(self._usual)
        self._has_leaves = False
        self.handed_out: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()

    @staticmethod
    def sign(parameters: Sequence[torch.Tensor]) -> list[tuple[object, ...]]:
        """While this stays the same, so does the layout of the sum."""
        return [
            (id(p), p.requires_grad, p.dtype, _grad_dtype(p), p.device, p.shape, p.stride())
            for p in parameters
        ]

    def for_trace(self, label: object) -> tuple[tuple[str, str, object, object], ...]:
        """The finished sums, flat, with the fields that the extension takes."""
        on_gpu = first_gpu(bucket.sum.result.device for bucket in self._buckets)
        sums = (describe(bucket.sum.result, bucket.shard, on_gpu) for bucket in self._buckets)
        return _as_fields({f"{label}.{number}": memory for number, memory in enumerate(sums)})

    def begin(self, total: int, leaves: range) -> None:
        for parameter in self.parameters:
            parameter.grad = None
        self._received.fill(0)
        self._has_leaves = bool(leaves)
        for bucket in self._buckets:
            bucket.sum.begin(total, leaves)

    def take(self) -> None:
        """Move what one micro-batch left in `.grad` into the sum."""
        if any(parameter.grad is not None for parameter in self._frozen):
            raise StateError(
                "a parameter was unfrozen inside the inner loop, too late for its gradient to be summed; "
                "set requires_grad before that loop"
            )
        for bucket in self._buckets:
            pieces = []
            for number, offset, order in bucket.slots:
                parameter = self.parameters[number]
                if (gradient := parameter.grad) is None:
                    continue
                parameter.grad = None
                self._received[number] |= SPARSE if gradient.is_sparse else DENSE
                if self._dtypes[number] is None and gradient.dtype != parameter.dtype:
                    self._received[number] |= WIDE
                dense = gradient.to_dense() if gradient.is_sparse else gradient
                pieces.append((offset, as_real(dense.permute(order) if order else dense).contiguous()))
            bucket.sum.add(pieces)

    @property
    def is_unusual(self) -> bool:
        """Whether this rank's micro-batches left some parameter without a dense gradient."""
        return self._has_leaves and not np.array_equal(self._received, self._usual)

    def finish(self, comm: Comm, any_unusual: bool) -> None:
        """Put the sums over all ranks in `.grad`, which stays None where no rank had one. Collective."""
        received = self._usual
        if any_unusual:
            received = np.bitwise_or.reduce(comm.allgather(self._received, "finding unused parameters"))
        for bucket in self._buckets:
            bucket.sum.finish()
            for slot, total in zip(bucket.slots, bucket.totals, strict=True):
                if kind := received[slot.number]:
                    parameter = self.parameters[slot.number]
                    dtype = total.dtype if kind & WIDE else self._dtypes[slot.number] or parameter.dtype
                    # A fresh view with a version of its own, since optimizers and hooks may rebind or change it.
                    gradient = total.data.to(parameter.device, dtype)
                    parameter.grad = gradient = gradient if kind & DENSE else gradient.to_sparse(1)
                    self.handed_out[id(gradient)] = gradient
