"""A stop that cannot wait for the end of a long evaluation.

A resume begins at the start of a step, so a run can save inside one only while its state is as that step found it.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from rankwise.comm import Comm
from rankwise.torch.attached import flags
from rankwise.torch.attached.outline import Outline, attributes_of
from rankwise.torch.attached.state import TorchAttached
from rankwise.torch.dtensors import local_of, version_of
from rankwise.torch.tensors import is_plain

PATIENCE_S = 4.0
"""An evaluation that has less than this to go runs to its end."""

_SAMPLED = 8
_MUST_STOP, _HAS_WAITED = 1, 2

_log = logging.getLogger("rankwise")


def _spaced(tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    return tensors[:: -(-len(tensors) // _SAMPLED) or 1]


class StepStart:
    """Tells whether the state is as the step found it. It is noted in every step, so it reads next to no values."""

    def __init__(self, attached: TorchAttached) -> None:
        self._attached = attached
        self._modules = flags.modules_of(attached.models.values())
        apart = (*attached.models.values(), *attached.optimizers.values(), *attached.scalers)
        self._passed_over = set(map(id, apart))
        # A module with a `train` of its own may fold or unfold its weights there.
        self._folding = [
            parameter
            for module in self._modules.values()
            if type(module).train is not nn.Module.train
            for parameter in module.parameters(recurse=False)
        ]

    def _marks(self) -> list[Any]:
        attached = self._attached
        buffers = (
            buffer
            for module in self._modules.values()
            for name, buffer in module._buffers.items()
            if buffer is not None and name not in getattr(module, "_non_persistent_buffers_set", ())
        )
        weights = [
            (id(each), each.requires_grad, 0 if each.is_inference() else version_of(each))
            for each in (*self._parameters, *buffers)
        ]
        parts = {name: attributes_of(value) for name, value in attached.objects.items()}
        parts = {
            name: part for name, part in parts.items() if id(attached.objects[name]) not in self._passed_over
        }
        for name, optimizer in attached.optimizers.items():
            groups = [group | {"params": len(group["params"])} for group in optimizer.param_groups]
            parts[f"{name}/groups"] = [len(getattr(optimizer, "state", ())), *groups]
        return [weights, Outline(parts, self._passed_over).marks]

    def _sample(self) -> list[torch.Tensor]:
        """Versions miss a write through `.data`, as when a script swaps averaged weights in to evaluate them."""
        parts = (local_of(parameter).detach() for parameter in self._sampled)
        return [part.as_strided((1,), (1,)).clone() for part in parts if part.numel() and is_plain(part)]

    def note(self, parameters: Sequence[torch.Tensor]) -> None:
        self._parameters = parameters
        self._sampled = [
            *_spaced([each for each in parameters if each.requires_grad]),
            *_spaced(self._folding),
        ]
        self._modes, self._found, self._values = flags.read(self._modules), self._marks(), self._sample()

    def is_unchanged(self) -> bool:
        self._attached.reshard()
        return self._marks() == self._found and all(map(torch.equal, self._sample(), self._values))

    def in_its_modes(self, work: Callable[[], None]) -> None:
        """Call `work` with the modules in the modes that the step found, since a checkpoint records them."""
        modes = flags.read(self._modules)
        flags.apply(self._modes, self._modules)
        try:
            work()
        finally:
            flags.apply(modes, self._modules)


class Lookout:
    """Has the ranks vote during one evaluation, and ever less often while its batches are quick.

    Each vote also takes on any save in flight, which would otherwise lie uncommitted until the step's end.
    """

    def __init__(
        self,
        comm: Comm,
        is_urgent: Callable[[], bool],
        stop: Callable[[], None],
        advance_save: Callable[[], None],
    ) -> None:
        self._comm, self._is_urgent, self._stop, self._advance_save = comm, is_urgent, stop, advance_save
        self._next: int | None = 1
        self._stride = 1

    def before_turn(self, turn: int, turns: int) -> None:
        """Collective."""
        now = time.monotonic()
        if turn == 0:
            self._began = self._voted = now
        if turn != self._next:
            return
        is_long = (now - self._began) / turn * (turns - turn) >= PATIENCE_S
        mine = _MUST_STOP * (is_long and self._is_urgent()) | _HAS_WAITED * (
            now - self._voted >= PATIENCE_S / 16
        )
        votes = self._comm.any_bits(mine, "looking for a stop during an evaluation")
        self._stride *= 1 if votes & _HAS_WAITED else 2
        self._next, self._voted = turn + self._stride, now
        if votes & _MUST_STOP:
            self._next = None
            self._stop()
        else:
            self._advance_save()


def tell_of_stop(step: int, reason: str) -> None:
    _log.warning(
        "stopped after step %d by %s, in an evaluation; saved, so run it again to resume", step, reason
    )


def tell_of_delay(index: int) -> None:
    _log.warning(
        "the run must stop, but step %d has changed the state, so it can save only once this evaluation and that step "
        "have ended, and a kill before then loses the steps since the last save; an evaluation at the top of a step, "
        "before anything changes, can be broken off",
        index,
    )
