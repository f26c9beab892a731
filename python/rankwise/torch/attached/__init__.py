"""Weights from another run."""

from __future__ import annotations

import os
from typing import Any

import torch
from torch import nn

from rankwise.checkpoint import Checkpoint, SavedTensor
from rankwise.errors import InvalidError, MismatchError, NotFoundError
from rankwise.torch.dtensors import Cut, add_up
from rankwise.torch.layout import is_dtensor
from rankwise.torch.names import named_as
from rankwise.torch.tensors import digests

__all__ = ["load_weights"]


def load_weights(
    model: nn.Module,
    path: str | os.PathLike[str],
    *,
    step: int | None = None,
    tag: str | None = None,
    name: str = "model",
    strict: bool = True,
) -> Any:
    """Load into `model` what another run attached as `name`, at `step`, at `tag`, or else its newest.

    Call it before `Run.attach`, so that a resume has the last word. A sharded model reads only this rank's shards.
    Frozen weights that the step holds only as digests stay as they are, and are checked. The call is collective
    only if some of those are sharded. `strict` and the result are as for `load_state_dict`.
    """
    checkpoint = Checkpoint(path, step, tag=tag)
    prefix = f"{name}/"
    saved = {
        key.removeprefix(prefix): value for key, value in checkpoint.tensors.items() if key.startswith(prefix)
    }
    unwritten = {
        key.removeprefix(prefix): digest
        for key, digest in checkpoint.frozen.items()
        if key.startswith(prefix) and key not in checkpoint.tensors
    }
    if not saved and not unwritten:
        held = sorted({place.partition("/")[0] for place in checkpoint.tensors})
        raise NotFoundError(f'{checkpoint.path} has no "{name}", only {held}; give one of those as name')
    model = getattr(model, "_orig_mod", model)
    present = model.state_dict()
    state = named_as(present, saved)
    kept = _check_frozen(checkpoint, present, named_as(present, unwritten))
    weights = {key: _empty_for(value, present.get(key)) for key, value in state.items()}
    checkpoint.read_into({state[key].name: tensor for key, tensor in weights.items()})
    # Whatever else the modules keep in their state, such as extra state, is not a weight, and stays.
    others = {key: value for key, value in present.items() if not isinstance(value, torch.Tensor)}
    return model.load_state_dict({**others, **kept, **weights}, strict=strict)


def _check_frozen(
    checkpoint: Checkpoint, present: dict[str, Any], recorded: dict[str, int]
) -> dict[str, Any]:
    """Gives the model's own tensors for those that the step did not write."""
    kept = {key: present[key] for key in recorded if key in present}
    found = digests({key: value for key, value in kept.items() if not value.is_meta})
    for key, value in kept.items():
        if value.is_meta or (add_up(found[key], value) if is_dtensor(value) else found[key]) != recorded[key]:
            raise MismatchError(
                f'{checkpoint.path} holds only a digest of the frozen "{key}", and the model has other values there; '
                "first load the weights that the run began with"
            )
    return kept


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
