"""torch.nn.init's random initialisers, giving the same global tensor on every layout.

Each takes torch's arguments and a `key`, the same on every rank. The tensor is a plain one, a DTensor,
or with `shard` one rank's part of a tensor that you cut yourself. A rank draws only what it holds.

A plain tensor is float32, float64, bfloat16 or float16, with any strides, and a meta tensor is left as it is.
A DTensor may have `Replicate`, `Shard` and FSDP2's strided shards, even or not. Other types, `Partial`
placements, and sparse, expanded or read-only tensors raise `InvalidError`.
"""

from __future__ import annotations

import math
from typing import Any, Literal, TypeVar

import torch

from rankwise.errors import InvalidError
from rankwise.key import Key, check_key
from rankwise.mesh import TensorShard
from rankwise.torch.fill import Draw, fill
from rankwise.torch.layout import check_shard, local_part

__all__ = [
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
]

_Tensor = TypeVar("_Tensor", bound=torch.Tensor)
_Shard = TensorShard | None
_Mode = Literal["fan_in", "fan_out"]


def _draw(
    tensor: _Tensor, distribution: str, parameters: tuple[float, ...], key: Key, shard: _Shard
) -> _Tensor:
    check_shard(tensor, shard)
    check_key(key)
    local, own_shard = local_part(tensor)
    fill(Draw(distribution, parameters, key, shard or own_shard), local)
    if local is not tensor:
        torch.autograd.graph.increment_version(tensor)
    return tensor


def uniform_(tensor: _Tensor, a: float = 0.0, b: float = 1.0, *, key: Key, shard: _Shard = None) -> _Tensor:
    """Uniform in [a, b)."""
    return _draw(tensor, "uniform", (a, b), key, shard)


def normal_(
    tensor: _Tensor, mean: float = 0.0, std: float = 1.0, *, key: Key, shard: _Shard = None
) -> _Tensor:
    """Normal."""
    return _draw(tensor, "normal", (mean, std), key, shard)


def trunc_normal_(
    tensor: _Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    *,
    key: Key,
    shard: _Shard = None,
) -> _Tensor:
    """A normal held in [a, b]. As in torch, the bounds are values and not counts of standard deviations."""
    if not (std > 0 and a < b):
        raise InvalidError(f"trunc_normal_ has std {std} and bounds [{a}, {b}]; give std > 0 and a < b")
    return _draw(tensor, "truncated_normal", (mean, std, (a - mean) / std, (b - mean) / std), key, shard)


def _fans(tensor: torch.Tensor, shard: _Shard) -> tuple[int, int]:
    """The global tensor's fan-in and fan-out."""
    check_shard(tensor, shard)
    shape = tuple(tensor.shape) if shard is None else shard.global_shape
    if len(shape) < 2:
        raise InvalidError(f"a tensor of shape {shape} has no fan-in and fan-out; use uniform_ or normal_")
    field = math.prod(shape[2:])
    # A fan of 0 means no elements, and so any scale will do.
    return max(shape[1] * field, 1), max(shape[0] * field, 1)


def _xavier_std(tensor: torch.Tensor, gain: float, shard: _Shard) -> float:
    return gain * math.sqrt(2.0 / sum(_fans(tensor, shard)))


def _kaiming_std(tensor: torch.Tensor, a: float, mode: _Mode, nonlinearity: Any, shard: _Shard) -> float:
    if mode not in ("fan_in", "fan_out"):
        raise InvalidError(f'the mode is {mode!r}; give "fan_in" or "fan_out"')
    return torch.nn.init.calculate_gain(nonlinearity, a) / math.sqrt(_fans(tensor, shard)[mode == "fan_out"])


def xavier_uniform_(tensor: _Tensor, gain: float = 1.0, *, key: Key, shard: _Shard = None) -> _Tensor:
    """Glorot's uniform, from the global tensor's fans."""
    bound = math.sqrt(3.0) * _xavier_std(tensor, gain, shard)
    return uniform_(tensor, -bound, bound, key=key, shard=shard)


def xavier_normal_(tensor: _Tensor, gain: float = 1.0, *, key: Key, shard: _Shard = None) -> _Tensor:
    """Glorot's normal, from the global tensor's fans."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain, shard), key=key, shard=shard)


def kaiming_uniform_(
    tensor: _Tensor,
    a: float = 0,
    mode: _Mode = "fan_in",
    nonlinearity: str = "leaky_relu",
    *,
    key: Key,
    shard: _Shard = None,
) -> _Tensor:
    """He's uniform, from the global tensor's fan."""
    bound = math.sqrt(3.0) * _kaiming_std(tensor, a, mode, nonlinearity, shard)
    return uniform_(tensor, -bound, bound, key=key, shard=shard)


def kaiming_normal_(
    tensor: _Tensor,
    a: float = 0,
    mode: _Mode = "fan_in",
    nonlinearity: str = "leaky_relu",
    *,
    key: Key,
    shard: _Shard = None,
) -> _Tensor:
    """He's normal, from the global tensor's fan."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity, shard), key=key, shard=shard)
