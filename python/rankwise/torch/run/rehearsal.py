"""Whether an optimizer updates shards as it would the whole tensors, found by trying one of its kind on both."""

from __future__ import annotations

import inspect
import warnings
import weakref
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from rankwise.comm import Comm
from rankwise.key import Key
from rankwise.torch.dtensors import Cut, own_part, whole_of
from rankwise.torch.generators import preserved, seed_all
from rankwise.torch.layout import is_dtensor
from rankwise.torch.promise import Promise
from rankwise.torch.tensors import digests

# Kernels treat the elements that fill no vector apart, so each shard is one element short of the widest two.
_SHARD_ELEMENTS = 63
_STEPS = 4
_REMEDY = "choose one whose update treats every element alike, or do not shard the model"


def _copy_of(value: Any) -> Any:
    return value.clone() if isinstance(value, torch.Tensor) else value


def _kind_of(value: Any) -> Any:
    """Settings of one kind take the same path through an optimizer."""
    return (
        bool(value)
        if isinstance(value, float)
        else repr(value)
        if isinstance(value, (int, str))
        else type(value)
    )


def _trial_shape(like: Any) -> tuple[int, ...]:
    """It leaves some ranks without a shard if `like` does, since DTensor then plans its operators otherwise."""
    ranks: int = like.device_mesh.size(like.device_mesh.ndim - 1)
    rows = ranks - (like.shape[0] < ranks)
    if like.ndim == 1:
        return (rows * _SHARD_ELEMENTS if rows == ranks else rows,)
    return (rows, _SHARD_ELEMENTS, *[1] * (like.ndim - 2))


def _train(optimizer: Any, group: Mapping[str, Any], like: Any, cut: Cut | None) -> dict[str, torch.Tensor]:
    """A small parameter and its state after a few steps of a new optimizer with the same settings."""
    shape = _trial_shape(like)
    source = torch.Generator().manual_seed(0)

    def draw() -> torch.Tensor:
        whole = torch.randn(shape, generator=source, device="cpu").to(like.device, like.dtype)
        if cut is None:
            return whole
        return cut.wrap(own_part(whole, cut.empty(shape, like.dtype, like.device)).clone(), shape)

    parameter = nn.Parameter(draw())
    settings = {key: _copy_of(value) for key, value in group.items() if key not in ("params", "param_names")}
    if isinstance(settings.get("lr"), float):
        settings["lr"] = 0.3  # A warm-up may start from a rate that hides every difference.
    accepted = inspect.signature(type(optimizer)).parameters
    defaults = {key: _copy_of(value) for key, value in optimizer.defaults.items() if key in accepted}
    trial = type(optimizer)([{**settings, "params": [parameter]}], **defaults)
    with preserved(like.device), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        seed_all(Key(0), like.device)
        for _ in range(_STEPS):
            parameter.grad = draw()
            trial.step()
    results = {**trial.state.get(parameter, {}), "the parameter": parameter}
    return {str(key): whole_of(value) for key, value in results.items() if isinstance(value, torch.Tensor)}


def _fault_in(optimizer: Any, group: Mapping[str, Any], like: Any) -> str | None:
    if group.get("fused") and like.is_cpu:
        return (
            "is fused, and on a CPU that kernel rounds by where a tensor is cut; give fused=False, or under Trainer "
            'optim="adamw_torch"'
        )
    if isinstance(optimizer, torch.optim.LBFGS):
        return f"joins all the parameters into one vector; {_REMEDY}"
    try:
        whole = digests(_train(optimizer, group, like, None))
    except Exception:
        return None  # Its class needs more than its settings, as one that wraps another does.
    try:
        sharded = digests(_train(optimizer, group, like, Cut.along(like.device_mesh, 0)))
    except Exception as error:
        return f"fails on shards ({type(error).__name__}: {str(error).partition(chr(10))[0]}); {_REMEDY}"
    if sharded == whole:
        return None
    remedy = "keep the parameters in float32, with a MixedPrecisionPolicy" if like.itemsize < 4 else _REMEDY
    return f"gives other bits on shards of {like.dtype} than on whole tensors; {remedy}"


class Rehearsal:
    def __init__(self, comm: Comm, promise: Promise) -> None:
        self._comm, self._promise = comm, promise
        self._met: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._kinds: set[object] = set()
        self.is_trying = False

    def check(self, optimizer: Any) -> None:
        """Collective, the first time that it meets each kind of group."""
        if self._met.get(optimizer) == len(optimizer.param_groups):
            return
        self._met[optimizer] = len(optimizer.param_groups)
        for group in optimizer.param_groups:
            settings = tuple((key, _kind_of(value)) for key, value in group.items())
            for like in filter(is_dtensor, group["params"]):
                kind = type(optimizer), settings, like.dtype, like.device, _trial_shape(like)
                if kind not in self._kinds:
                    self._kinds.add(kind)
                    self._try(optimizer, group, like)

    def _try(self, optimizer: Any, group: Mapping[str, Any], like: Any) -> None:
        self.is_trying = True
        try:
            fault = _fault_in(optimizer, group, like) or ""
        finally:
            self.is_trying = False
        faults = self._comm.gather(fault.encode(), what="trying the optimizer on shards")
        if fault := next(filter(None, faults), b"").decode():
            self._promise.refuse(f"this {type(optimizer).__name__} {fault}")
