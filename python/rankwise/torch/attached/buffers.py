"""The buffers that checkpoints hold, kept the same on every layout.

Those that are not persistent, such as a rotary cache, are left alone, since models pair them with Python state.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as functional
from torch import nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.utils.parametrizations import _SpectralNorm
from torch.nn.utils.spectral_norm import SpectralNorm

from rankwise.comm import Comm
from rankwise.torch.attached.state import TorchAttached
from rankwise.torch.attached.statistics import Statistics, flatten, scatter
from rankwise.torch.promise import Promise
from rankwise.torch.tensors import digests, raw_bytes

_Slot = tuple[nn.Module, str]


def _from_bytes(data: Any, like: torch.Tensor) -> torch.Tensor:
    return (
        torch.from_numpy(np.frombuffer(data, np.uint8).copy())
        .view(like.dtype)
        .view(like.shape)
        .to(like.device)
    )


class PowerVectors:
    """Spectral norm's, of one type and device. Each micro-batch finds them as the pass did, and the last move stays."""

    def __init__(self, slots: Sequence[_Slot], comm: Comm) -> None:
        self._slots, self._comm = slots, comm
        self.has_moved = True

    def buffers(self) -> list[torch.Tensor]:
        return [getattr(module, name) for module, name in self._slots]

    def begin(self) -> None:
        self._latest = self._found = flatten(self.buffers())
        self._movers = torch.full_like(self._found, -1, dtype=torch.int32)
        """For each element, the number of the micro-batch that moved it last."""

    def _keep(self, vectors: torch.Tensor, movers: torch.Tensor | int) -> None:
        is_later = (vectors != self._found) & (self._movers < movers)
        self._latest = torch.where(is_later, vectors, self._latest)
        self._movers = torch.where(is_later, movers, self._movers)

    def take(self, number: int | None) -> None:
        if number is not None:
            self._keep(flatten(self.buffers()), number)
        scatter(self._found, self.buffers())

    def finish(self) -> None:
        """Collective."""
        mine, cut = raw_bytes(self._latest).tobytes() + raw_bytes(self._movers).tobytes(), self._found.nbytes
        for data in self._comm.gather(mine, what="sharing spectral norm's vectors"):
            self._keep(_from_bytes(data[:cut], self._found), _from_bytes(data[cut:], self._movers))
        scatter(self._latest, self.buffers())


def _vectors_of(module: nn.Module) -> list[str]:
    if isinstance(module, _SpectralNorm):
        return [name for name in ("_u", "_v") if name in module._buffers]
    hooks = [hook for hook in module._forward_pre_hooks.values() if isinstance(hook, SpectralNorm)]
    return [hook.name + suffix for hook in hooks for suffix in ("_u", "_v")]


def _by_kind(items: Sequence[Any], tensor_of: Callable[[Any], torch.Tensor]) -> list[list[Any]]:
    groups: dict[object, list[Any]] = {}
    for item in items:
        groups.setdefault((tensor_of(item).device, tensor_of(item).dtype), []).append(item)
    return list(groups.values())


class Buffers:
    def __init__(self, attached: TorchAttached, comm: Comm, promise: Promise, saves: bool) -> None:
        self._attached, self._comm, self._promise = attached, comm, promise
        self._is_strict = saves or comm.size > 1
        self._diverted = {
            name: self._diverting(getattr(functional, name), name) for name in ("batch_norm", "instance_norm")
        }
        self._agreed: dict[str, int] | None = None
        self.survey([])

    def survey(self, parameters: Sequence[torch.Tensor]) -> None:
        """Find the modules, again whenever the parameters have changed."""
        named = {
            module: f"{name}/{path}." if path else f"{name}/"
            for name, model in reversed(self._attached.models.items())
            for path, module in model.named_modules()
        }
        self._modules = [(prefix, module) for module, prefix in named.items()]
        self._layers = [
            module for module in named if isinstance(module, _NormBase) and module.running_mean is not None
        ]
        vectors = [(module, name) for module in named for name in _vectors_of(module)]
        self._statistics = [
            Statistics(layers, self._comm)
            for layers in _by_kind(self._layers, lambda layer: layer.running_mean)
        ]
        self._folded: list[Statistics | PowerVectors] = [*self._statistics]
        self._folded += [
            PowerVectors(slots, self._comm) for slots in _by_kind(vectors, lambda slot: getattr(*slot))
        ]
        self._is_folded = {
            *vectors,
            *(
                (layer, name)
                for layer in self._layers
                for name in ("running_mean", "running_var", "num_batches_tracked")
            ),
        }
        owned = {id(value) for module in named for value in module._parameters.values()}
        self._without_module = set(map(id, parameters)) - owned
        self._synchronized = [
            (prefix, module) for prefix, module in self._modules if isinstance(module, nn.SyncBatchNorm)
        ]

    def _diverting(self, original: Callable[..., torch.Tensor], name: str) -> Callable[..., torch.Tensor]:
        """Layers call these functions by their names, so subclasses with a `forward` of their own are served too."""
        flag, default = ("training", False) if name == "batch_norm" else ("use_input_stats", True)
        order = ("weight", "bias", flag, "momentum", "eps")

        @functools.wraps(original)
        def normalise(
            input: torch.Tensor, running_mean: Any = None, running_var: Any = None, *more: Any, **named: Any
        ) -> torch.Tensor:
            if torch.compiler.is_compiling() or running_mean is None:
                return original(input, running_mean, running_var, *more, **named)
            named.update(zip(order, more, strict=False))
            owner = self._owners.get(id(running_mean)) if named.get(flag, default) else None
            if owner is None:
                self._has_strays |= (
                    named.get(flag, default) and id(named.get("weight")) in self._without_module
                )
                return original(input, running_mean, running_var, **named)
            statistics, number = owner
            mean, variance = statistics.divert(number, named.get("momentum", 0.1), input)
            try:
                return original(input, mean, variance, **{**named, "momentum": 1.0})
            except (ValueError, RuntimeError):
                statistics.take_back(number)
                raise

        return normalise

    @contextlib.contextmanager
    def passing(self) -> Iterator[None]:
        """Around the micro-batches of a pass. Collective."""
        self.settle()
        if self._comm.size > 1 and (
            training := [prefix for prefix, module in self._synchronized if module.training]
        ):
            self._promise.refuse(
                f'"{training[0].rstrip("./")}" is a SyncBatchNorm, whose batch depends on the number of ranks; use '
                "plain batch norm, with a larger micro_batch_size if need be"
            )
        self._has_strays = False
        self._owners = {
            id(layer.running_mean): (statistics, number)
            for statistics in self._statistics
            for number, layer in enumerate(statistics.layers)
        }
        for folded in self._folded:
            folded.begin()
        originals = {
            name: getattr(functional, name) for name in self._diverted if self._layers or self._without_module
        }
        vars(functional).update({name: self._diverted[name] for name in originals})
        try:
            yield
        finally:
            vars(functional).update(originals)
        if self._has_strays and self._is_strict:
            self._promise.refuse(
                "a normalisation layer trains, but only its optimizer is attached, so its running statistics are "
                "neither saved nor shared; attach its module too"
            )

    @contextlib.contextmanager
    def previewing(self) -> Iterator[None]:
        """Around micro-batches that a pass will compute again, each followed by `take(None)`. Collective."""
        with self.passing():
            slots = [(module, name) for _, module, name in self._other_slots()]
            found = [(module._buffers[name], module._buffers[name].clone()) for module, name in slots]
            yield
        for (module, name), (buffer, values) in zip(slots, found, strict=True):
            module._buffers[name] = buffer
            if not torch.equal(buffer, values):
                buffer.resize_as_(values).copy_(values)

    def take(self, number: int | None) -> None:
        """After the step's micro-batch of that number, or with None after a filler, whose changes are dropped."""
        for folded in self._folded:
            folded.take(number)

    @property
    def have_moved(self) -> bool:
        return any(folded.has_moved for folded in self._folded)

    def finish(self, any_moved: bool) -> None:
        """After the pass. Collective."""
        for folded in self._folded if any_moved else ():
            folded.finish()
        if self._comm.size == 1:
            return
        others, before = self._others(), self._agreed or {}
        now = self._digests(others)
        if changed := [
            name for name in (*others, *before.keys() - now.keys()) if before.get(name) != now.get(name)
        ]:
            self._promise.refuse(
                f'a forward pass changes the buffer "{changed[0]}", so its value would depend on the number of ranks; '
                "change it after the inner loop instead, or, if it is only a cache, register it with persistent=False"
            )
        self._agreed = now

    def _others(self) -> dict[str, torch.Tensor]:
        return {prefix + name: module._buffers[name] for prefix, module, name in self._other_slots()}

    def _other_slots(self) -> list[tuple[str, Any, str]]:
        return [
            (prefix, module, name)
            for prefix, module in self._modules
            if module._buffers
            for name, buffer in module._buffers.items()
            if buffer is not None
            and name not in getattr(module, "_non_persistent_buffers_set", ())
            and (module, name) not in self._is_folded
        ]

    def _sets(self) -> dict[str, list[torch.Tensor]]:
        """The folded buffers are many and small, so they are compared in sets."""
        sets = {
            f"normalisation layers {number}": folded.buffers() for number, folded in enumerate(self._folded)
        }
        sets |= {f"batch counts {number}": each.counters() for number, each in enumerate(self._statistics)}
        return {name: tensors for name, tensors in sets.items() if tensors}

    def _digests(self, others: dict[str, torch.Tensor]) -> dict[str, int]:
        tensors = others | {name: flatten(tensors) for name, tensors in self._sets().items()}
        return digests(tensors) if tensors else {}

    def settle(self) -> None:
        """Share what rank 0 alone has changed outside a pass, as by drawing samples in training mode. Collective."""
        others = self._others() if self._comm.size > 1 else None
        if others is None or not (now := self._digests(others)):
            self._agreed = {}
            return
        before = self._agreed or now
        mine = [list(now.values()), [before.get(name) != value for name, value in now.items()]]
        digests, changed = self._comm.allgather(np.array(mine, np.uint64), "comparing buffers").transpose(
            1, 0, 2
        )
        differs = digests != digests[0]
        sets = {name: [buffer] for name, buffer in others.items()} | self._sets()
        for column, name in enumerate(now):
            if not differs[:, column].any():
                continue
            if (ranks := np.flatnonzero(differs[:, column] & (changed[:, column] > 0))).size:
                self._promise.refuse(
                    f'rank {ranks[0]} has changed the buffers of "{name}" otherwise than rank 0, outside the inner '
                    "loop; run the model there in eval mode, or on the same inputs on every rank"
                )
            flat = flatten(sets[name])
            data = raw_bytes(flat)
            self._comm.broadcast(data, what="sharing buffers")
            scatter(_from_bytes(data, flat), sets[name])
            now[name] = int(digests[0, column])
        self._agreed = now
