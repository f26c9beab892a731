"""Each gradient's type and place among all those of its device and type, as the trace digests them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch

from rankwise.errors import StateError
from rankwise.mesh import TensorShard

# What a parameter has received, as bits that the ranks combine.
DENSE, SPARSE, WIDE = 1, 2, 4
ALIGNMENT = 16  # Elements, so that each gradient begins on a cache line.


class Kind(NamedTuple):
    """Gradients that are summed in one type on one device."""

    number: int
    device: torch.device
    dtype: torch.dtype
    elements: int


class Slot(NamedTuple):
    number: int
    """Among all the parameters."""
    parameter: torch.Tensor
    kind: Kind
    offset: int
    elements: int

    @property
    def end(self) -> int:
        """With the padding, which is -0."""
        return self.offset + aligned(self.elements)


class Term(NamedTuple):
    """Part of a finished sum, which this rank alone digests."""

    kind: Kind
    values: torch.Tensor
    shard: TensorShard


def aligned(elements: int, unit: int = ALIGNMENT) -> int:
    return -(-elements // unit) * unit


def grad_dtype(parameter: torch.Tensor) -> torch.dtype | None:
    """None allows any."""
    dtype: torch.dtype | None = getattr(parameter, "grad_dtype", parameter.dtype)
    return dtype


def _sum_dtype(parameter: torch.Tensor, is_serial: bool) -> torch.dtype:
    """One process accumulates in the gradient's own type, so serial order does too."""
    own = grad_dtype(parameter)
    real = (own or parameter.dtype).to_real()
    rounds = is_serial and own is not None and real in (torch.bfloat16, torch.float16)
    return real if rounds or real == torch.float64 else torch.float32


def lay_out(parameters: Sequence[torch.Tensor], is_serial: bool) -> list[Slot]:
    """Those that train, end to end by kind. Traces hold digests of this layout, so it is frozen."""
    ends: dict[tuple[torch.device, torch.dtype], int] = {}
    places = []
    for number, parameter in enumerate(parameters):
        if parameter.requires_grad:
            key = parameter.device, _sum_dtype(parameter, is_serial)
            offset, elements = ends.get(key, 0), parameter.numel() << parameter.is_complex()
            ends[key] = offset + aligned(elements)
            places.append((number, parameter, key, offset, elements))
    kinds = {key: Kind(number, *key, end) for number, (key, end) in enumerate(ends.items())}
    return [Slot(number, parameter, kinds[key], *place) for number, parameter, key, *place in places]


def refuse_unfrozen() -> StateError:
    return StateError(
        "a parameter was unfrozen inside the inner loop, too late for its gradient to be summed; "
        "set requires_grad before that loop"
    )
