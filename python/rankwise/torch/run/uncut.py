"""While a run is open, the operators whose results would depend on how a DTensor is cut work on whole tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from rankwise.torch.dtensors import Cut, cut_axes, local_of, own_part, replicated, whole_of
from rankwise.torch.gradients.norms import whole_norms
from rankwise.torch.layout import is_dtensor
from rankwise.torch.promise import Promise
from rankwise.torch.tensors import digests, is_plain

Handler = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]

_DRAWS = "bernoulli_ cauchy_ exponential_ geometric_ log_normal_ normal_ random_ uniform_"
_DRAWS_LIKE = "bernoulli rand_like randint_like randn_like"
_SUMS = (
    "addmm baddbmm bmm cumsum dot linalg__powsum linalg_vector_norm logsumexp mean mm mv nansum norm prod std "
    "std_mean sum var var_mean"
)


def _handlers() -> dict[Any, Handler]:
    """DTensor asks this table before it plans an operator by itself."""
    from torch.distributed.tensor import DTensor

    return DTensor._op_dispatcher._custom_op_handlers  # type: ignore[return-value]


def _operators(names: str) -> Iterator[Any]:
    packets = (getattr(torch.ops.aten, name) for name in names.split() if hasattr(torch.ops.aten, name))
    overloads = (getattr(packet, overload) for packet in packets for overload in packet.overloads())
    return (operator for operator in overloads if not any(each.is_out for each in operator._schema.arguments))


def _install(undo: contextlib.ExitStack, operators: Iterable[Any], handler: Handler) -> None:
    handlers = _handlers()
    for operator in operators:
        if operator in handlers:
            undo.callback(handlers.__setitem__, operator, handlers[operator])
        else:
            undo.callback(handlers.pop, operator, None)
        handlers[operator] = handler


def _mesh_of(values: Any) -> Any:
    return next(value.device_mesh for value in tree_leaves(values) if is_dtensor(value))


def _draw(operator: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> torch.Tensor:
    """Every rank draws all of it, so the values and the generator's state are those of a plain tensor's draw."""
    tensor, is_in_place = arguments[0], operator._schema.is_mutable
    if operator is torch.ops.aten.bernoulli.default or not is_dtensor(tensor):
        whole = whole_of(tensor)
    else:
        whole = local_of(tensor).new_empty_strided(tensor.shape, tensor.stride())
    drawn = operator(whole, *tree_map_only(torch.Tensor, whole_of, arguments[1:]), **named)
    if (cut := Cut.of(tensor)) is None:
        return drawn  # type: ignore[no-any-return]
    if not is_in_place:
        return cut.wrap(own_part(drawn, tensor).clone(), drawn.shape, drawn.stride())
    local_of(tensor).copy_(own_part(drawn, tensor))
    return tensor  # type: ignore[no-any-return]


def _sum(operator: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    mesh = _mesh_of((arguments, named))
    arguments, named = tree_map_only(torch.Tensor, whole_of, (arguments, named))
    return tree_map_only(torch.Tensor, lambda whole: replicated(whole, mesh), operator(*arguments, **named))


def _norms(operator: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> list[torch.Tensor]:
    mesh = _mesh_of(arguments[0])
    norms = whole_norms(arguments[0], lambda wholes: operator(wholes, *arguments[1:], **named))
    return [replicated(norm, mesh) for norm in norms]


def _unscale(operator: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
    """A `GradScaler` must hear of every shard's overflow. torch's own handler takes no plain gradient beside them."""
    gradients, found, scale = arguments
    operator(list(map(local_of, gradients)), found, scale, **named)
    for mesh in dict.fromkeys(gradient.device_mesh for gradient in gradients if is_dtensor(gradient)):
        shared = found.to(mesh.device_type)
        torch.distributed.all_reduce(shared, torch.distributed.ReduceOp.MAX, mesh.get_group(mesh.ndim - 1))
        found.copy_(shared)


class Uncut:
    """Draws are served from the start, for a model that is initialised after it is sharded."""

    def __init__(self, promise: Promise, undo: contextlib.ExitStack) -> None:
        self._promise = promise
        self._copies: list[tuple[torch.Tensor, dict[str, int]]] = []
        _install(undo, _operators(f"{_DRAWS} {_DRAWS_LIKE}"), _draw)
        _install(undo, [torch.ops.aten.select.int, torch.ops.aten.slice.Tensor], self._slice)

    def serve_sums(self, undo: contextlib.ExitStack) -> None:
        """Only for a run whose model is sharded, since it would undo the tensor parallelism of any other."""
        _install(undo, _operators(_SUMS), _sum)
        _install(undo, _operators("_foreach_norm _foreach_powsum"), _norms)
        _install(undo, [torch.ops.aten._amp_foreach_non_finite_check_and_unscale_.default], _unscale)

    def _slice(self, operator: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        """Along a dimension that is cut, DTensor slices a gathered copy, where a write is lost."""
        handler = _handlers().pop(operator)
        try:
            view = operator(*arguments, **named)
        finally:
            _handlers()[operator] = handler
        local = local_of(arguments[0])
        if cut_axes(view) or not is_plain(local) or local.is_meta:
            return view
        if whole_of(view).untyped_storage() is local.untyped_storage():
            return view
        copy = whole_of(view).clone()  # The view would keep the whole tensor alive.
        self._copies.append((copy, digests({"slice": copy})))
        return replicated(copy, view.device_mesh)

    def check_slices(self) -> None:
        copies, self._copies = self._copies, []
        if any(digests({"slice": copy}) != before for copy, before in copies):
            self._promise.refuse(
                "the script has written to rows of a sharded tensor, as an embedding does for its padding_idx, but "
                "DTensor gave it only a copy of them; initialise with rankwise.torch.init_module, or write through a "
                "mask, as with masked_fill_()"
            )
