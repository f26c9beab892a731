"""What ranks gather, reduce and log, in the order of their batches and without fillers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from accelerate.utils import honor_type, recursively_apply, send_to_device
from torch.utils._pytree import tree_leaves

from rankwise.errors import InvalidError
from rankwise.integrations.accelerate.loop import Loop


def _for_sending(tensor: torch.Tensor) -> torch.Tensor:
    """A view would be pickled with all of its storage."""
    whole = tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
    return whole.detach().to("cpu", copy=True)


def _shares(loop: Loop, value: Any, call: str) -> list[Any]:
    if not loop.is_together:
        return [value]
    sent = recursively_apply(_for_sending, value)
    if walk := loop.walk:
        walk.note_gathering(sent)
    shares = loop.meet(call, None if loop.has_filler else [sent])
    return [send_to_device(share[0], loop.training.device) for share in shares if share]


def _combine(shares: Sequence[Any], of_tensors: Callable[[Sequence[torch.Tensor]], torch.Tensor]) -> Any:
    first = shares[0]
    if isinstance(first, Mapping):
        kind: Any = type(first)
        return kind({name: _combine([share[name] for share in shares], of_tensors) for name in first})
    if isinstance(first, (list, tuple)):
        return honor_type(first, (_combine(parts, of_tensors) for parts in zip(*shares, strict=True)))
    return of_tensors(shares) if torch.is_tensor(first) else first


def _concatenated(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    if len({tensor.shape[1:] for tensor in tensors}) > 1:
        raise InvalidError(
            f"the ranks' tensors have the shapes {[list(tensor.shape) for tensor in tensors]}; give them to "
            "accelerator.pad_across_processes() first"
        )
    return torch.cat([torch.atleast_1d(tensor) for tensor in tensors])


def _holds_only_tensors(value: Any) -> bool:
    return all(map(torch.is_tensor, tree_leaves(dict(value) if isinstance(value, Mapping) else value)))


def joined(loop: Loop, value: Any, as_objects: bool = False) -> Any:
    shares = _shares(loop, value, "gather()")
    if not loop.is_together:
        return value
    if as_objects or not all(map(_holds_only_tensors, shares)) or any(share == [] for share in shares):
        return [item for share in shares for item in share]
    return _combine(shares, _concatenated)


def reduced(loop: Loop, value: Any, reduction: str) -> Any:
    def fold(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        total = functools.reduce(torch.maximum if reduction == "max" else torch.add, tensors).clone()
        return total / len(tensors) if reduction == "mean" else total

    return _combine(_shares(loop, value, "reduce()"), fold)


def with_last_loss(loop: Loop, values: Mapping[str, Any]) -> dict[str, Any]:
    def is_own_loss(value: Any) -> bool:
        is_number = isinstance(value, float) or (torch.is_tensor(value) and value.numel() == 1)
        return is_number and bool(value) and bool(value == loop.own_loss)

    if loop.own_loss is None:
        return dict(values)
    return {name: loop.losses[-1] if is_own_loss(value) else value for name, value in values.items()}
