"""Weights from another run."""

from __future__ import annotations

import os
from typing import Any

import torch
from torch import nn

from rankwise.checkpoint import Checkpoint
from rankwise.errors import NotFoundError
from rankwise.torch.tensors import describe

__all__ = ["load_weights"]


def load_weights(
    model: nn.Module,
    path: str | os.PathLike[str],
    *,
    step: int | None = None,
    name: str = "model",
    strict: bool = True,
) -> Any:
    """Load into `model` what another run attached as `name`, at `step` or else its newest. Not collective.

    Call it before `Run.attach`, so that a resume has the last word. `strict` and the result are as for
    `load_state_dict`.
    """
    checkpoint = Checkpoint(path, step)
    prefix = f"{name}/"
    weights, memory = {}, {}
    model = getattr(model, "_orig_mod", model)
    present = model.state_dict()
    for saved in checkpoint.tensors.values():
        if saved.name.startswith(prefix):
            key = saved.name.removeprefix(prefix)
            tensor = torch.empty(saved.shape, dtype=getattr(torch, saved.dtype), device="cpu")
            memory[saved.name] = describe(tensor)
            is_complex = isinstance(present.get(key), torch.Tensor) and present[key].is_complex()
            weights[key] = torch.view_as_complex(tensor) if is_complex else tensor
    if not weights:
        held = sorted({saved.partition("/")[0] for saved in checkpoint.tensors})
        raise NotFoundError(f'{checkpoint.path} has no "{name}", only {held}; give one of those as name')
    checkpoint.read_into(memory)
    # Whatever else the modules keep in their state, such as extra state, is not a weight, and stays.
    others = {key: value for key, value in present.items() if not isinstance(value, torch.Tensor)}
    return model.load_state_dict({**others, **weights}, strict=strict)
