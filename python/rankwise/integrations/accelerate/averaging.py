"""Arithmetic on the weights between two iterations of a step, as for a moving average or a decay by hand."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from rankwise.integrations.accelerate.standing import members_of
from rankwise.torch.dtensors import local_of

_ARITHMETIC = frozenset(
    form.format(operation)
    for operation in ("add", "sub", "mul", "lerp")
    for form in ("{}", "{}_", "_foreach_{}", "_foreach_{}_", "__{}__", "__r{}__", "__i{}__")
)


def _address(tensor: torch.Tensor) -> int:
    """A weight has it in common with its `.data`, and with its entry in a state dictionary."""
    try:
        return local_of(tensor).data_ptr()
    except RuntimeError:  # It has no storage.
        return 0


class _Watch(TorchFunctionMode):
    def __init__(self, optimizers: list[Any], refuse: Callable[[str], None]) -> None:
        super().__init__()
        self._optimizers, self._refuse = optimizers, refuse

    @functools.cached_property
    def _weights(self) -> set[int]:
        return {_address(each) for each in members_of(self._optimizers)} - {0}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not torch.compiler.is_compiling() and getattr(func, "__name__", None) in _ARITHMETIC:
            tensors = (each for each in tree_leaves(args) if torch.is_tensor(each) and each.ndim)
            if any(_address(each) in self._weights for each in tensors):
                self._refuse(
                    "the script averages or changes the weights in every iteration, but the iterations of a step "
                    "depend on the number of ranks; put that under `if accelerator.sync_gradients:`"
                )
        return func(*args, **(kwargs or {}))


def refuse_averaging(
    undo: contextlib.ExitStack, optimizers: list[Any], refuse: Callable[[str], None]
) -> None:
    """Until `undo` unwinds, or until a module is called, which may compute with its weights as it likes."""
    watching = undo.enter_context(contextlib.ExitStack())
    watching.enter_context(_Watch(optimizers, refuse))
    watching.callback(register_module_forward_pre_hook(lambda *_: watching.close()).remove)
