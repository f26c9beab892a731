"""Clipping by norm, with the bits that torch's own gives a model that is not sharded."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.nn.utils import clip_grad
from torch.utils._foreach_utils import _group_tensors_by_device_and_dtype, _has_foreach_support

from rankwise.torch.dtensors import local_of, replicated, whole_of
from rankwise.torch.gradients.norms import whole_norms
from rankwise.torch.layout import is_dtensor

Tensors = torch.Tensor | Iterable[torch.Tensor]

_listeners: list[Callable[[Sequence[torch.Tensor]], None]] = []
"""The open runs of sharded models, which are told of the parameters before any are clipped."""


def _listed(tensors: Tensors) -> list[torch.Tensor]:
    return [tensors] if isinstance(tensors, torch.Tensor) else list(tensors)


def _total_norm(
    gradients: Sequence[torch.Tensor], norm_type: float, error_if_nonfinite: bool, foreach: bool | None
) -> torch.Tensor:
    if not any(map(is_dtensor, gradients)):
        return torch.nn.utils.get_total_norm(gradients, norm_type, error_if_nonfinite, foreach)
    order = float(norm_type)

    def measure(wholes: list[torch.Tensor]) -> Sequence[torch.Tensor]:
        if _has_foreach_support(wholes, wholes[0].device) if foreach is None else foreach:
            return torch._foreach_norm(wholes, order)
        return [torch.linalg.vector_norm(whole, order) for whole in wholes]

    norms = whole_norms(gradients, measure)
    # The total rounds by the order of its terms, which torch takes type by type.
    parts: Any = [list(map(local_of, gradients))]
    groups = _group_tensors_by_device_and_dtype(parts, with_indices=True).values()
    terms = [norms[number].to(gradients[0].device) for _, numbers in groups for number in numbers]
    total: torch.Tensor = torch.linalg.vector_norm(torch.stack(terms), order)
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(
            f"the gradients' total norm of order {order} is non-finite, so they cannot be clipped; skip this update, "
            "or give error_if_nonfinite=False"
        )
    return total


def _scale(parameters: Tensors, max_norm: float, total: torch.Tensor, foreach: bool | None = None) -> None:
    parameters = _listed(parameters)
    for listener in _listeners:
        listener(parameters)
    # torch asks a parameter only for its gradient, and scales plain ones in a fraction of a DTensor's time.
    holders: Any = [types.SimpleNamespace(grad=local_of(p.grad)) for p in parameters if p.grad is not None]
    torch.nn.utils.clip_grads_with_norm_(holders, max_norm, whole_of(total), foreach)


def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> torch.Tensor:
    """As torch's, with the norm and the gradients that it gives the same model unsharded, bit for bit.

    The parameters may be plain, DTensors or both, and the norm is a plain tensor. Collective if any is a DTensor.
    """
    parameters = _listed(parameters)
    with torch.no_grad():
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        total = _total_norm(gradients, norm_type, error_if_nonfinite, foreach)
        _scale(parameters, max_norm, total, foreach)
    return total


def _total_norm_for_torch(gradients: Sequence[Any], *arguments: Any) -> torch.Tensor:
    """Scripts that were written for FSDP expect a DTensor."""
    total = _total_norm(gradients, *arguments)
    mesh = next((gradient.device_mesh for gradient in gradients if is_dtensor(gradient)), None)
    return total if mesh is None else replicated(total, mesh)


def stand_in_for_torch(
    undo: contextlib.ExitStack, listener: Callable[[Sequence[torch.Tensor]], None]
) -> None:
    """Have torch's `clip_grad_norm_` do the same. It looks up its two halves at each call, however it was imported."""
    _listeners.append(listener)
    undo.callback(_listeners.remove, listener)
    for name, ours in ("_get_total_norm", _total_norm_for_torch), ("_clip_grads_with_norm_", _scale):
        undo.callback(setattr, clip_grad, name, getattr(clip_grad, name))
        setattr(clip_grad, name, ours)
