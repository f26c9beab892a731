"""Modules, optimizers and tensors as a run's state."""

from __future__ import annotations

import logging
import os
import sys
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from rankwise import cuda
from rankwise.attached import Attached, Memory
from rankwise.checkpoint import Checkpoint, LocalTensor
from rankwise.comm import Comm
from rankwise.digests import digest
from rankwise.errors import InvalidError, NotFoundError
from rankwise.mesh import TensorShard
from rankwise.torch import gpu
from rankwise.torch.optimizers import load_exactly

__all__ = ["load_weights"]

# Where each wrapper's class lives. A module that was never imported has wrapped nothing.
_WRAPPERS = [
    ("torch.nn.parallel", "DistributedDataParallel"),
    ("torch.nn.parallel", "DataParallel"),
    ("torch.distributed.fsdp", "FullyShardedDataParallel"),
    ("torch.distributed.fsdp", "FSDPModule"),
    ("torch.distributed.optim", "ZeroRedundancyOptimizer"),
    ("torch.distributed.tensor", "DTensor"),
]


def raw_bytes(tensor: torch.Tensor) -> np.ndarray[Any, Any]:
    """A tensor's elements in row-major order, which share its memory if that is how the CPU holds them."""
    dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    return dense.as_strided((dense.numel(),), (1,)).view(torch.uint8).numpy()


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _as_real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _as_local(tensor: torch.Tensor, shard: TensorShard | None = None) -> LocalTensor:
    real = _as_real(tensor)
    return LocalTensor(
        raw_bytes(real), tuple(real.shape) if shard is None else shard, dtype=type_name(real.dtype)
    )


def tensor_digest(tensor: torch.Tensor) -> int:
    local = _as_local(tensor)
    return digest(local.data, local.shard, dtype=local.dtype)


class Placer:
    """Describes tensors to the library where they lie. One call serves one GPU, so others' go by the host."""

    def __init__(self) -> None:
        self._gpu: torch.device | None = None

    def stays(self, device: torch.device) -> bool:
        if self._gpu is None and gpu.has_kernels_for(device):
            self._gpu = device
        return device == self._gpu

    def __call__(self, tensor: torch.Tensor, shard: TensorShard | None = None) -> Memory:
        """It shares the memory of a contiguous tensor on the CPU, or on a device where it `stays`."""
        if not self.stays(tensor.device) or type(tensor) not in (torch.Tensor, nn.Parameter):
            return _as_local(tensor, shard)
        return gpu.as_device_array(_as_real(tensor.detach()).resolve_neg().contiguous()).as_tensor(shard)


def _refuse_wrappers(name: str, value: Any) -> None:
    parts = [*value.modules(), *value.parameters()] if isinstance(value, nn.Module) else [value]
    for module, class_name in _WRAPPERS:
        wrapper = getattr(sys.modules.get(module), class_name, None)
        if wrapper is not None and any(isinstance(part, wrapper) for part in parts):
            raise InvalidError(
                f'"{name}" uses {class_name}, but Run sums whole gradients by itself; attach it unwrapped, or '
                "keep your own loop and use the sampler, initialisers and dropout of rankwise.torch"
            )


class TorchAttached(Attached):
    def __init__(self, objects: Mapping[str, Any]) -> None:
        # torch.compile's wrapper would put its own prefix on every name.
        super().__init__({name: getattr(value, "_orig_mod", value) for name, value in objects.items()})
        for name, value in self.objects.items():
            _refuse_wrappers(name, value)
        self.modules = [value for value in self.objects.values() if isinstance(value, nn.Module)]
        self.optimizers = [value for value in self.objects.values() if hasattr(value, "param_groups")]
        self.place = Placer()

    def parameters(self) -> list[torch.Tensor]:
        """Everything that may get a gradient, once each, in an order that all ranks share."""
        found: list[torch.Tensor] = [value for module in self.modules for value in module.parameters()]
        found += [
            value for value in self.objects.values() if isinstance(value, torch.Tensor) and value.is_leaf
        ]
        for optimizer in self.optimizers:
            found += [value for group in optimizer.param_groups for value in group["params"]]
        return list({id(value): value for value in found}.values())

    def _describe(self, value: Any) -> str | None:
        if not isinstance(value, torch.Tensor):
            return super()._describe(value)
        if (
            value.layout != torch.strided
            or value.is_meta
            or value.is_quantized
            or nn.parameter.is_lazy(value)
        ):
            raise InvalidError(
                "the state holds a tensor that is sparse, quantized, lazy or on the meta device; give it plain "
                "values before attaching it"
            )
        return "torch_complex" if value.is_complex() else "torch"

    def _to_save(self, array: Any) -> Memory:
        return self.place(array) if isinstance(array, torch.Tensor) else super()._to_save(array)

    def _home_of(self, name: str, shape: tuple[int, ...]) -> torch.device:
        """An optimizer has no state before its first step, and will want all but scalars by its parameters."""
        groups = getattr(self.objects.get(name.partition("/")[0]), "param_groups", [])
        first = next((parameter for group in groups for parameter in group["params"]), None)
        return torch.device(
            first.device if shape and first is not None and self.place.stays(first.device) else "cpu"
        )

    def _to_load(
        self, name: str, kind: str, dtype: str, shape: tuple[int, ...], present: Any
    ) -> tuple[Any, Memory]:
        if kind not in ("torch", "torch_complex"):
            return super()._to_load(name, kind, dtype, shape, present)
        fits = isinstance(present, torch.Tensor) and present.is_contiguous()
        plain = type(present) in (torch.Tensor, nn.Parameter)
        fits = fits and (present.is_cpu or (plain and self.place.stays(present.device)))
        if fits and (type_name(present.dtype), tuple(present.shape)) == (dtype, shape):
            return present, self.place(present)
        tensor = torch.empty(shape, dtype=getattr(torch, dtype), device=self._home_of(name, shape))
        return torch.view_as_complex(tensor) if kind == "torch_complex" else tensor, self.place(tensor)

    def _restore(self, name: str, target: Any, saved: Any) -> None:
        if isinstance(target, nn.Module):
            # Without the modules' versions, they would take the state for an old one and convert it.
            saved = OrderedDict(saved)
            saved._metadata = getattr(target.state_dict(), "_metadata", None)
        with torch.no_grad():
            if isinstance(target, torch.optim.Optimizer) and {"state", "param_groups"} <= saved.keys():
                load_exactly(target, saved)
            else:
                super()._restore(name, target, saved)


class BufferKeeper:
    """Keeps the buffers that checkpoints hold the same on every rank."""

    def __init__(self, attached: TorchAttached, comm: Comm) -> None:
        self._attached, self._comm, self._warned = attached, comm, False

    def _buffers(self) -> Iterator[tuple[str, torch.Tensor]]:
        for model in self._attached.modules:
            for path, module in model.named_modules():
                for name, buffer in module._buffers.items():
                    if buffer is not None and name not in module._non_persistent_buffers_set:
                        yield f"{path}.{name}" if path else name, buffer

    def equalize(self) -> None:
        """Give every rank the first one's, as DDP does, and warn once if that changed any. Collective."""
        buffers = list(self._buffers()) if self._comm.size > 1 else []
        if not buffers:
            return
        placed = {str(number): self._attached.place(buffer) for number, (_, buffer) in enumerate(buffers)}
        mine = np.array(list(cuda.digests(placed).values()), np.uint64)
        by_rank = self._comm.allgather(mine, "comparing buffers")
        differing = [buffers[index] for index in np.flatnonzero((by_rank != by_rank[0]).any(axis=0))]
        if not differing:
            return
        pieces = [raw_bytes(buffer) for _, buffer in differing]
        joined = np.concatenate(pieces)
        self._comm.broadcast(joined, what="sharing buffers")
        parts = np.split(joined, np.cumsum([len(piece) for piece in pieces])[:-1])
        for (_, buffer), part in zip(differing, parts, strict=True):
            buffer.detach().copy_(torch.from_numpy(part.copy()).view(buffer.dtype).view(buffer.shape))
        if not self._warned and self._comm.rank == 0:
            logging.getLogger("rankwise").warning(
                'The buffer "%s" and %d more differ between ranks, as batch norm\'s running statistics do. Every '
                "rank takes rank 0's after each step. They, and whatever is computed from them, such as an "
                "evaluation, depend on the number of ranks. Parameters are still the same on any number, "
                "provided that training does not read those buffers; batch norm's does not.",
                differing[0][0],
                len(differing) - 1,
            )
        self._warned = True


def load_weights(
    model: nn.Module,
    path: str | os.PathLike[str],
    *,
    step: int | None = None,
    name: str = "model",
    strict: bool = True,
) -> Any:
    """Load into `model` what another run attached as `name`, at `step` or else its newest. Not collective.

    Call it before `Run.attach`, so that a resume has the last word. `strict` and the result are as for
    `load_state_dict`.
    """
    checkpoint = Checkpoint(path, step)
    prefix = f"{name}/"
    weights, memory = {}, {}
    model = getattr(model, "_orig_mod", model)
    present = model.state_dict()
    for saved in checkpoint.tensors.values():
        if saved.name.startswith(prefix):
            key = saved.name.removeprefix(prefix)
            tensor = torch.empty(saved.shape, dtype=getattr(torch, saved.dtype), device="cpu")
            memory[saved.name] = _as_local(tensor)
            is_complex = isinstance(present.get(key), torch.Tensor) and present[key].is_complex()
            weights[key] = torch.view_as_complex(tensor) if is_complex else tensor
    if not weights:
        held = sorted({saved.partition("/")[0] for saved in checkpoint.tensors})
        raise NotFoundError(f'{checkpoint.path} has no "{name}", only {held}; give one of those as name')
    checkpoint.read_into(memory)
    # Whatever else the modules keep in their state, such as extra state, is not a weight, and stays.
    others = {key: value for key, value in present.items() if not isinstance(value, torch.Tensor)}
    return model.load_state_dict({**others, **weights}, strict=strict)
