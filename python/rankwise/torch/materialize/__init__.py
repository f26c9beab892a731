"""Initialising a whole module by its own code, with every random draw made layout-invariant.

Ties and tensors that have memory already are kept, and the global generators are left as they were. In the
module's own code:

- `normal_`, `uniform_` and `bernoulli_`, and so `torch.nn.init`: draw n into a tensor uses `key.fold(name,
  n)`. The name leaves out what `torch.compile` and checkpoint wrappers add.
- `rand_like`, `randn_like`, and those draws into temporaries: keyed too, and the same on every layout.
- indexing, slicing or `chunk` of a DTensor, as for `padding_idx`: draws, constants and in-place arithmetic
  with scalars reach the ranks that hold that part.
- other random operators on plain tensors: torch's generator, seeded from the module's name. The values may
  differ between CPU and GPU.
- other random operators on DTensors; other uses of a slice: `UnsupportedError`.

Arithmetic that the code does on the values is torch's, so a reduction over shards can round differently. With
pipeline stages, keep each tensor's name from the whole model.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator
from typing import TypeVar

import torch
from torch import nn

from rankwise.errors import InvalidError
from rankwise.key import Key, check_key
from rankwise.torch.distributed import local_device
from rankwise.torch.generators import preserved, seed_all
from rankwise.torch.layout import is_dtensor
from rankwise.torch.materialize.keyed_draws import KeyedDraws, storage_of
from rankwise.torch.names import WRAPPERS, plain_name

__all__ = ["init_module"]

_Module = TypeVar("_Module", bound=nn.Module)

_NAMES_SHOWN = 5


def _named_tensors(module: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    yield from module.named_parameters(remove_duplicate=False)
    yield from module.named_buffers(remove_duplicate=False)


def _children_first(module: nn.Module, name: str, seen: set[nn.Module]) -> Iterator[tuple[str, nn.Module]]:
    """Each module once, in the order in which constructors finish."""
    seen.add(module)
    for child_name, child in module.named_children():
        if child not in seen:
            yield from _children_first(child, f"{name}.{child_name}" if name else child_name, seen)
    # A wrapper forwards attributes to the module inside it, which has had its turn.
    if WRAPPERS.isdisjoint(module._modules):
        yield plain_name(name), module


def _allocate(module: nn.Module, device: torch.device | str | None) -> list[str]:
    """Give memory to the meta tensors, and return their names. `to_empty` would untie and blank the rest."""
    aliases = collections.defaultdict(list)
    for name, tensor in _named_tensors(module):
        if tensor.is_meta:
            aliases[id(tensor)].append(name)
    if not aliases:
        return []
    plain_device = local_device() if device is None else device

    def allocate(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_meta:
            return tensor
        on_mesh = device is None and is_dtensor(tensor)
        return torch.empty_like(tensor, device=tensor.device_mesh.device_type if on_mesh else plain_device)  # type: ignore[attr-defined]

    module._apply(allocate)
    tensors = dict(_named_tensors(module))
    for first, *others in aliases.values():
        for name in others:
            if tensors[name] is not tensors[first]:
                owner, _, attribute = name.rpartition(".")
                setattr(module.get_submodule(owner), attribute, tensors[first])
    return [names[0] for names in aliases.values()]


def _reset(module: nn.Module) -> None:
    # torch's attention and transformer modules keep theirs private.
    reset = getattr(module, "reset_parameters", None) or getattr(module, "_reset_parameters", None)
    if callable(reset):
        reset()


def init_module(
    module: _Module,
    key: Key,
    init: Callable[[nn.Module], object] | None = None,
    *,
    device: torch.device | str | None = None,
) -> _Module:
    """Initialise a module, sharded or not, to values that depend only on `key` and its tensors' names.

    Meta tensors first get memory on `device`: by default a DTensor's mesh's, or else `local_device()`. Then
    every submodule's `reset_parameters` runs, children first, and then `init` on each, as in `Module.apply`.
    Raises `InvalidError` if a tensor that was on the meta device is left unwritten. Call it on every rank.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(
            f"a {type(module).__name__} is not a torch.nn.Module; rankwise.torch.init takes tensors"
        )
    check_key(key)
    were_meta = _allocate(module, device)
    tensors = dict(_named_tensors(module))
    blank = {storage_of(tensors[name]) for name in were_meta}
    draws = KeyedDraws(key, [(plain_name(name), tensor) for name, tensor in tensors.items()])
    accelerator = next((t.device for t in tensors.values() if t.device.type != "cpu"), None)

    with preserved(accelerator), torch.no_grad():
        for stage, call in enumerate([_reset] if init is None else [_reset, init]):
            for name, submodule in _children_first(module, "", set()):
                module_key = key.fold("rankwise.module", name, stage)
                seed_all(module_key.fold("generators"), accelerator)
                with draws.within(module_key):
                    call(submodule)

    blank -= draws.written
    unset = [name for name, tensor in _named_tensors(module) if tensor.is_meta or storage_of(tensor) in blank]
    if unset:
        more = f" and {len(unset) - _NAMES_SHOWN} more" if len(unset) > _NAMES_SHOWN else ""
        raise InvalidError(
            f"nothing initialised {', '.join(unset[:_NAMES_SHOWN])}{more}; give their modules a "
            "reset_parameters method, or pass an init function that writes them"
        )
    return module
