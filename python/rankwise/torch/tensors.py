"""Tensors as the library takes them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from rankwise import cuda
from rankwise.checkpoint import LocalTensor
from rankwise.cuda import DeviceArray, GpuTensor
from rankwise.mesh import TensorShard
from rankwise.random import RawTensor
from rankwise.torch import gpu
from rankwise.torch.layout import check_shard


def raw_bytes(tensor: torch.Tensor) -> np.ndarray[Any, Any]:
    """A tensor's elements in row-major order, which share its memory if that is how the CPU holds them."""
    dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    if not dense.numel():
        return np.empty(0, np.uint8)
    flat = dense.as_strided((dense.numel(),), (1,)).view(torch.uint8)
    if not is_plain(flat) or not flat.data_ptr():
        return flat.numpy()
    # numpy() would forbid resizing the tensor for good, so the array goes by address, and must not be kept.
    interface = {"version": 3, "shape": (flat.numel(),), "typestr": "|u1", "data": (flat.data_ptr(), False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=flat))


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def is_plain(tensor: torch.Tensor) -> bool:
    """A subclass may keep its values anywhere."""
    return type(tensor) in (torch.Tensor, torch.nn.Parameter)


def first_gpu(devices: Iterable[torch.device]) -> torch.device | None:
    """One call into the library serves one GPU, so the tensors of any other go by the host."""
    return next(filter(gpu.has_kernels_for, devices), None)


def describe(
    tensor: torch.Tensor, shard: TensorShard | None = None, on_gpu: torch.device | None = None
) -> LocalTensor | GpuTensor:
    """A tensor for a checkpoint, a digest or the trace. A complex one has a last dimension of 2, as its `shard` must.

    It shares the memory of a contiguous tensor on the CPU, or `on_gpu`, where the current stream is used.
    """
    real = as_real(tensor.detach())
    shard = TensorShard(tuple(real.shape)) if shard is None else shard
    if tensor.device != on_gpu or not is_plain(tensor):
        return LocalTensor(raw_bytes(real), shard, dtype=type_name(real.dtype))
    check_shard(real, shard)
    dense = real.resolve_neg().contiguous()
    return GpuTensor(dense.data_ptr(), shard, type_name(dense.dtype), gpu.current_stream(on_gpu), owner=dense)


def strided(tensor: torch.Tensor) -> RawTensor:
    """A plain tensor for a draw, which takes any strides and so needs no copy."""
    nbytes = tensor.untyped_storage().nbytes() - int(tensor.storage_offset()) * tensor.element_size()
    fields = tensor.data_ptr(), str(tensor.dtype), tensor.shape, tensor.stride(), max(nbytes, 0)
    if gpu.has_kernels_for(tensor.device):
        return DeviceArray(*fields, stream=gpu.current_stream(tensor.device), owner=tensor)
    return RawTensor(*fields)


def digests(tensors: Mapping[str, torch.Tensor]) -> dict[str, int]:
    """Each is made where its tensor lies, with one wait for all."""
    on_gpu = first_gpu(tensor.device for tensor in tensors.values())
    return cuda.digests({name: describe(tensor, None, on_gpu) for name, tensor in tensors.items()})


def tensor_digest(tensor: torch.Tensor) -> int:
    """It is made on the host, as a loader's forked worker must."""
    return cuda.digests({"the tensor": describe(tensor)})["the tensor"]
