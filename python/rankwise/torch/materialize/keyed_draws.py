"""A dispatch mode under which a model's own initialisation code draws from keys instead of generators."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rankwise.errors import UnsupportedError
from rankwise.key import Key
from rankwise.mesh import TensorShard
from rankwise.torch.dtensors import local_of
from rankwise.torch.fill import Draw, fill
from rankwise.torch.layout import is_dtensor, local_part, shard_of

_aten: Any = torch.ops.aten

# Each operator's distribution, and the names and defaults of its parameters.
_IN_PLACE: dict[Any, tuple[str, dict[str, float]]] = {
    _aten.uniform_.default: ("uniform", {"from": 0.0, "to": 1.0}),
    _aten.normal_.default: ("normal", {"mean": 0.0, "std": 1.0}),
    _aten.bernoulli_.float: ("bernoulli", {"p": 0.5}),
}
_LIKE = {_aten.rand_like.default: "uniform", _aten.randn_like.default: "normal"}
_CUTS = (
    _aten.select.int,
    _aten.slice.Tensor,
    _aten.split.Tensor,
    _aten.split_with_sizes.default,
    _aten.unbind.int,
)
_ALIASES = (_aten.detach.default, _aten.alias.default)
_CONSTANTS = (_aten.fill_.Scalar, _aten.fill_.Tensor, _aten.zero_.default)


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage:
    """What a tensor has in common with its views, its `.data` and its local part."""
    return local_of(tensor).untyped_storage()


class _Region(NamedTuple):
    """What this rank holds of a slice of a DTensor. DTensor itself would gather a copy, and write to that."""

    local: torch.Tensor | None
    """None where it holds nothing."""
    shard: TensorShard
    base: torch.UntypedStorage

    def narrow(self, dim: int, start: int, stop: int, *, squeeze: bool = False) -> _Region:
        shape, ranges = list(self.shard.global_shape), list(self.shard.ranges)
        # A DTensor's ranges ascend, so the part of them in a slice is contiguous locally.
        before = sum(max(min(high, start) - low, 0) for low, high in ranges[dim])
        clipped = [(max(low, start) - start, min(high, stop) - start) for low, high in ranges[dim]]
        ranges[dim] = tuple(pair for pair in clipped if pair[0] < pair[1])
        shape[dim] = stop - start
        length = sum(high - low for low, high in ranges[dim])
        local = self.local.narrow(dim, before, length) if self.local is not None and length else None
        if squeeze:
            del shape[dim], ranges[dim]
            local = None if local is None else local.squeeze(dim)
        return _Region(local, TensorShard(shape, ranges), self.base)

    def cut(self, func: Any, arguments: tuple[Any, ...], views: list[torch.Tensor]) -> list[_Region]:
        """The regions of `views`, which `func` gave for a meta tensor of this shape."""
        shape = self.shard.global_shape
        dim_at = 1 if func in (_aten.split.Tensor, _aten.split_with_sizes.default) else 0
        dim = arguments[dim_at] % len(shape) if len(arguments) > dim_at else 0
        start = 0
        if func is _aten.select.int:
            start = arguments[1] % shape[dim]
        elif func is _aten.slice.Tensor:
            start, _, step = slice(*(*arguments[1:], None, None, None)[:3]).indices(shape[dim])
            if step != 1:
                raise UnsupportedError(f"cannot initialise a slice of a DTensor with step {step}; use a mask")
        regions = []
        for view in views:
            squeeze = view.ndim < len(shape)
            stop = start + (1 if squeeze else view.shape[dim])
            regions.append(self.narrow(dim, start, stop, squeeze=squeeze))
            start = stop
        return regions


class KeyedDraws(TorchDispatchMode):
    """Draw n into the tensor called `name`, or into a view of it, uses `key.fold(name, n)`.

    A draw into any other tensor takes its key from the last named draw, or else from the module.
    """

    def __init__(self, key: Key, named: Iterable[tuple[str, torch.Tensor]]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.written: set[torch.UntypedStorage] = set()
        self._key = self._latest = key
        self._names: dict[torch.UntypedStorage, str] = {}
        for name, tensor in named:
            self._names.setdefault(storage_of(tensor), name)
        self._counts: collections.Counter[str] = collections.Counter()
        # A slice of a DTensor is handed out as a meta tensor, which stands for its region.
        self._regions: dict[torch.UntypedStorage, _Region] = {}

    @contextlib.contextmanager
    def within(self, module_key: Key) -> Iterator[None]:
        """The mode, for one module's code."""
        self._latest = module_key
        with self:
            yield

    def _next_key(self, storage: torch.UntypedStorage) -> Key:
        name = self._names.get(storage)
        if name is None:
            self._latest = self._latest.fold("rankwise.temporary")
        else:
            self._latest = self._key.fold(name, self._counts[name])
            self._counts[name] += 1
        return self._latest

    def _region_of(self, value: Any) -> _Region | None:
        is_stand_in = type(value) is torch.Tensor and value.is_meta
        return self._regions.get(value.untyped_storage()) if is_stand_in else None

    def _cut(self, func: Any, tensor: torch.Tensor, region: _Region, arguments: tuple[Any, ...]) -> Any:
        result = func(torch.empty(tensor.shape, dtype=tensor.dtype, device="meta"), *arguments)
        views = [result] if isinstance(result, torch.Tensor) else result
        stand_ins = [torch.empty_like(view) for view in views]
        self._regions.update(zip(map(storage_of, stand_ins), region.cut(func, arguments, views), strict=True))
        return stand_ins[0] if isinstance(result, torch.Tensor) else stand_ins

    def _draw(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], region: _Region | None) -> None:
        distribution, defaults = _IN_PLACE[func]
        given = {**defaults, **dict(zip(defaults, args[1:], strict=False)), **kwargs}
        local, shard, base = region or (*local_part(args[0]), storage_of(args[0]))
        draw = Draw(distribution, tuple(given[name] for name in defaults), self._next_key(base), shard)
        if local is not None:
            fill(draw, local)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        tensor = args[0] if args and isinstance(args[0], torch.Tensor) else None
        region = self._region_of(tensor)
        self._note_writes(func, args, kwargs)
        if any(self._region_of(value) for value in _tensors((*args[tensor is not None :], *kwargs.values()))):
            raise _unsupported(func, "a slice of a DTensor")
        if tensor is None:
            return func(*args, **kwargs)

        if func in _IN_PLACE and not tensor.is_complex():
            self._draw(func, args, kwargs, region)
            return tensor
        if region is not None:
            return self._on_region(func, tensor, region, args[1:], kwargs)
        if func in _LIKE and not tensor.is_complex():
            out = torch.empty_like(tensor, **kwargs)
            local, shard = local_part(out)
            fill(Draw(_LIKE[func], (), self._next_key(storage_of(out)), shard), local)
            return out
        if not is_dtensor(tensor) or tensor.device_mesh.get_coordinate() is None:
            return func(*args, **kwargs)

        if torch.Tag.nondeterministic_seeded in func.tags:
            raise _unsupported(func, "a DTensor")
        base = storage_of(tensor)
        if func in _CUTS and base in self._names:
            return self._cut(func, tensor, _Region(tensor._local_tensor, shard_of(tensor), base), args[1:])
        result = func(*args, **kwargs)
        if (
            func.is_view
            and base in self._names
            and any(storage_of(view) is not base for view in _tensors([result]))
        ):
            raise _unsupported(func, f"the sharded dimension of {self._names[base]}")
        return result

    def _on_region(
        self,
        func: Any,
        stand_in: torch.Tensor,
        region: _Region,
        arguments: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        if func in _CUTS:
            return self._cut(func, stand_in, region, arguments)
        if func in _ALIASES:
            return func(stand_in)
        elementwise = func in _CONSTANTS or (torch.Tag.pointwise in func.tags and func._schema.is_mutable)
        copies_scalar = func is _aten.copy_.default
        if not (elementwise or copies_scalar) or any(
            other.ndim for other in _tensors([*arguments, *kwargs.values()])
        ):
            raise _unsupported(func, "a slice of a DTensor")
        if region.local is not None:
            func(region.local, *arguments, **kwargs)
        return stand_in

    def _note_writes(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        for at, parameter in enumerate(func._schema.arguments):
            if parameter.alias_info is not None and parameter.alias_info.is_write:
                for tensor in _tensors([args[at] if at < len(args) else kwargs.get(parameter.name)]):
                    region = self._region_of(tensor)
                    storage = storage_of(tensor) if region is None else region.base
                    if storage in self._names:
                        self.written.add(storage)


def _tensors(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from _tensors(value)


def _unsupported(func: Any, what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{func} on {what} would not give the single-device result; initialise that tensor with "
        "rankwise.torch.init, or before sharding it"
    )
