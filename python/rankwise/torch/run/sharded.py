"""What a run must serve or refuse only if its model is sharded."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from rankwise.comm import Comm
from rankwise.errors import StateError
from rankwise.torch.gradients import clipping
from rankwise.torch.layout import is_dtensor
from rankwise.torch.promise import Promise
from rankwise.torch.run.rehearsal import Rehearsal


class Sharded:
    def __init__(self, comm: Comm, promise: Promise, undo: contextlib.ExitStack) -> None:
        self._comm, self._promise, self._undo = comm, promise, undo
        self.rehearsal = Rehearsal(comm, promise)
        self.is_in_pass = False
        self._watched: set[int] = set()
        self._averaged: dict[int, weakref.ref[Any]] = {}
        """The gradients that FSDP has reduced by itself, by their parameter's `id`."""
        clipping.stand_in_for_torch(undo, self._before_clipping)

    def _before_clipping(self, parameters: Sequence[torch.Tensor]) -> None:
        if self.is_in_pass and any(map(is_dtensor, parameters)):
            raise StateError(
                "a sharded parameter has no gradient inside the inner loop, so clipping there would do nothing; clip "
                "after that loop"
            )

    def watch(self, parameters: Sequence[torch.Tensor]) -> None:
        for parameter in parameters if self._comm.size > 1 else ():
            if id(parameter) not in self._watched and parameter.requires_grad and is_dtensor(parameter):
                self._watched.add(id(parameter))
                self._undo.callback(parameter.register_post_accumulate_grad_hook(self._note_gradient).remove)

    def refuse_hooks(self, parameters: Sequence[torch.Tensor]) -> None:
        """The same hooks would change a replicated model's gradients."""
        for parameter in filter(is_dtensor, parameters):
            later = parameter._post_accumulate_grad_hooks or ()
            if parameter._backward_hooks or len(later) > (id(parameter) in self._watched):
                self._promise.refuse(
                    "a sharded parameter has a hook on its gradient, which would never be called; change .grad after "
                    "the inner loop instead"
                )

    def _note_gradient(self, parameter: torch.Tensor) -> None:
        """FSDP calls it too. What autograd itself brings, as from a penalty on the weights, has met no reduction."""
        is_direct = getattr(torch._C._current_autograd_node(), "variable", None) is parameter
        if not (self.is_in_pass or is_direct or parameter.grad is None):
            self._averaged[id(parameter)] = weakref.ref(parameter.grad)

    def take_averaged(self, parameters: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Those that still hold a gradient from a backward pass outside the inner loop."""
        averaged, self._averaged = self._averaged, {}
        return [
            parameter
            for parameter in (parameters if averaged else ())
            if id(parameter) in averaged
            and parameter.grad is not None
            and averaged[id(parameter)]() is parameter.grad
        ]
