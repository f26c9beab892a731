"""Parameters that could get a gradient but are not expected to, such as those of an average of the weights.

They keep their places in the layout that traces digest, but take no memory and no traffic until one gets a gradient.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from rankwise.comm import Comm
from rankwise.mesh import TensorShard
from rankwise.schedule import Batch, microbatch_range
from rankwise.torch.gradients.flat import Dealing
from rankwise.torch.gradients.replicated import Replicated, take_gradient
from rankwise.torch.gradients.slots import Slot, Term

_ZEROS_AT_ONCE = 1 << 18


def copies_among(models: Iterable[nn.Module], optimized: Container[int]) -> list[torch.Tensor]:
    """The parameters of each model that no optimizer steps, and that is shaped like a module that one does."""

    def is_optimized(module: nn.Module) -> bool:
        return any(id(parameter) in optimized for parameter in module.parameters())

    def shapes(module: nn.Module) -> tuple[torch.Size, ...]:
        return tuple(parameter.shape for parameter in module.parameters())

    models = list(models)
    others = [model for model in models if not is_optimized(model)]
    parts = (part for model in models if others for part in model.modules())
    trained = set(map(shapes, filter(is_optimized, parts)))
    return [parameter for model in others if shapes(model) in trained for parameter in model.parameters()]


def absent_terms(slots: Iterable[Slot], comm: Comm) -> Iterator[Term]:
    """This rank's part of the sums of slots that have had no gradient, which are -0."""
    zeros: dict[torch.dtype, torch.Tensor] = {}
    for slot in slots:
        kind, own = slot.kind, microbatch_range(slot.end - slot.offset, comm.rank, comm.size)
        if kind.dtype not in zeros:
            zeros[kind.dtype] = torch.full((_ZEROS_AT_ONCE,), -0.0, dtype=kind.dtype, device="cpu")
        for start in range(slot.offset + own.start, slot.offset + own.stop, _ZEROS_AT_ONCE):
            stop = min(start + _ZEROS_AT_ONCE, slot.offset + own.stop)
            yield Term(
                kind, zeros[kind.dtype][: stop - start], TensorShard((kind.elements,), [(start, stop)])
            )


class Idle:
    """Replicated ones. Gradients that come after all are held until the pass ends, and are summed then."""

    def __init__(self, slots: Sequence[Slot], comm: Comm, dealing: Dealing) -> None:
        self._slots, self._comm, self._dealing = slots, comm, dealing

    def begin(self, batch: Batch) -> None:
        self._batch = batch
        self._held: list[list[tuple[torch.Tensor, torch.Tensor]]] = []

    def take(self, received: np.ndarray[Any, Any], is_filler: bool) -> None:
        """After each micro-batch."""
        given = [slot for slot in self._slots if slot.parameter.grad is not None]
        marks = received.copy() if is_filler else received
        leaf = [(slot.parameter, take_gradient(slot, marks).clone()) for slot in given]
        if not is_filler:
            self._held.append(leaf)

    def sum_late(self, received: np.ndarray[Any, Any]) -> Replicated | None:
        """For those that any rank has had a gradient for. The caller waits for its lanes. Collective."""
        held, self._held = self._held, []
        if not (slots := [slot for slot in self._slots if received[slot.number]]):
            return None
        late = Replicated(slots, self._comm, self._dealing, may_guess=False)
        late.begin(self._batch)
        with torch.no_grad():
            while held:
                for parameter, gradient in held.pop(0):
                    parameter.grad = gradient
                late.take(received.copy())
            late.send_the_rest()
        late.end(sums_again=False)
        return late
