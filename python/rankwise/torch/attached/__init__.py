"""Weights from another run."""

from __future__ import annotations

import os
from typing import Any

import torch
from torch import nn

from rankwise.checkpoint import Checkpoint, SavedTensor
from rankwise.errors import InvalidError, NotFoundError
from rankwise.torch.dtensors import Cut
from rankwise.torch.names import named_as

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

    Call it before `Run.attach`, so that a resume has the last word. A sharded model reads only this rank's shards.
    `strict` and the result are as for `load_state_dict`.
    """
    checkpoint = Checkpoint(path, step)
    prefix = f"{name}/"
    saved = {
        key.removeprefix(prefix): value for key, value in checkpoint.tensors.items() if key.startswith(prefix)
    }
    if not saved:
        held = sorted({place.partition("/")[0] for place in checkpoint.tensors})
        raise NotFoundError(f'{checkpoint.path} has no "{name}", only {held}; give one of those as name')
    model = getattr(model, "_orig_mod", model)
    present = model.state_dict()
    state = named_as(present, saved)
    weights = {key: _empty_for(value, present.get(key)) for key, value in state.items()}
    checkpoint.read_into({state[key].name: tensor for key, tensor in weights.items()})
    # Whatever else the modules keep in their state, such as extra state, is not a weight, and stays.
    others = {key: value for key, value in present.items() if not isinstance(value, torch.Tensor)}
    return model.load_state_dict({**others, **weights}, strict=strict)


def _empty_for(saved: SavedTensor, present: Any) -> torch.Tensor:
    dtype, host = getattr(torch, saved.dtype), torch.device("cpu")
    if not isinstance(present, torch.Tensor):
        return torch.empty(saved.shape, dtype=dtype, device=host)
    if present.is_meta:
        raise InvalidError(
            f'the model has "{saved.name.partition("/")[2]}" on the meta device, where it can hold no values; call '
            "to_empty() or rankwise.torch.init_module() first"
        )
    if (cut := Cut.of(present)) and present.shape == saved.shape:
        return cut.empty(saved.shape, dtype, host)
    tensor = torch.empty(saved.shape, dtype=dtype, device=host)
    return torch.view_as_complex(tensor) if present.is_complex() else tensor
