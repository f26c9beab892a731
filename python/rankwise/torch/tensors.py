"""Tensors as the library takes them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from rankwise import cuda
from rankwise.cuda import DeviceArray, GpuTensor
from rankwise.errors import InvalidError
from rankwise.memory import LocalTensor
from rankwise.mesh import TensorShard
from rankwise.random import RawTensor
from rankwise.torch import gpu
from rankwise.torch.dtensors import local_of
from rankwise.torch.layout import check_shard, is_dtensor, shard_of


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


def _real_shard_of(tensor: torch.Tensor) -> TensorShard:
    shard = shard_of(tensor)
    if not tensor.is_complex():
        return shard
    place = {"replica_index": shard.replica_index, "replica_count": shard.replica_count}
    return TensorShard((*shard.global_shape, 2), [*map(list, shard.ranges), None], **place)  # type: ignore[arg-type]


def describe(
    tensor: torch.Tensor, shard: TensorShard | None = None, on_gpu: torch.device | None = None
) -> LocalTensor | GpuTensor:
    """A tensor for a checkpoint, a digest or the trace. A complex one has a last dimension of 2, as its `shard` must.

    It shares the memory of a contiguous tensor on the CPU, or `on_gpu`, where the current stream is used. A DTensor
    stands for the shard that this rank holds.
    """
    if is_dtensor(tensor):
        tensor, shard = tensor._local_tensor, _real_shard_of(tensor)
    real = as_real(tensor.detach())
    shard = TensorShard(tuple(real.shape)) if shard is None else shard
    if tensor.device != on_gpu or not is_plain(tensor):
        return LocalTensor(raw_bytes(real), shard, dtype=type_name(real.dtype))
    check_shard(real, shard)
    dense = real.resolve_neg().contiguous()
    return GpuTensor(dense.data_ptr(), shard, type_name(dense.dtype), gpu.current_stream(on_gpu), owner=dense)


def receiver(
    tensor: torch.Tensor, shard: TensorShard | None, on_gpu: torch.device | None
) -> tuple[LocalTensor | GpuTensor, Callable[[], object]]:
    """As `describe`, for a read: the memory to read into, and what then completes the tensor."""
    local = local_of(tensor).detach()
    shard = _real_shard_of(tensor) if is_dtensor(tensor) else shard
    is_dense = local.is_contiguous() and not (local.is_conj() or local.is_neg())
    if is_dense and is_plain(local) and (local.is_cpu or local.device == on_gpu):
        return describe(local, shard, on_gpu), lambda: torch.autograd.graph.increment_version(local)
    staged = torch.empty(local.shape, dtype=local.dtype, device="cpu")
    return describe(staged, shard), lambda: local.copy_(staged)


def _given(name: str, value: torch.Tensor | LocalTensor) -> tuple[torch.Tensor, TensorShard | None]:
    tensor, shard = (value.data, value.shard) if isinstance(value, LocalTensor) else (value, None)
    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_quantized or tensor.is_nested:
        raise InvalidError(
            f'"{name}" is sparse, nested, quantized or on the meta device; give it plain values'
        )
    if isinstance(value, LocalTensor) and value.dtype not in (None, type_name(tensor.dtype)):
        raise InvalidError(f'"{name}" is a tensor of {tensor.dtype}, not {value.dtype}; leave out dtype=')
    check_shard(tensor if is_dtensor(tensor) else as_real(tensor), shard)
    return tensor, shard


def describe_all(given: Mapping[str, torch.Tensor | LocalTensor]) -> dict[str, LocalTensor | GpuTensor]:
    """A caller's tensors, each bare or in a `LocalTensor`."""
    pairs = {name: _given(name, value) for name, value in given.items()}
    on_gpu = first_gpu(tensor.device for tensor, _ in pairs.values())
    return {name: describe(*pair, on_gpu) for name, pair in pairs.items()}


@contextlib.contextmanager
def receiving(
    given: Mapping[str, torch.Tensor | LocalTensor],
) -> Iterator[dict[str, LocalTensor | GpuTensor]]:
    """As `describe_all`, around a read."""
    pairs = {name: _given(name, value) for name, value in given.items()}
    on_gpu = first_gpu(tensor.device for tensor, _ in pairs.values())
    receivers = {name: receiver(*pair, on_gpu) for name, pair in pairs.items()}
    yield {name: memory for name, (memory, _) in receivers.items()}
    for _, complete in receivers.values():
        complete()


def strided(tensor: torch.Tensor) -> RawTensor:
    """A plain tensor for a draw, which takes any strides and so needs no copy."""
    nbytes = tensor.untyped_storage().nbytes() - int(tensor.storage_offset()) * tensor.element_size()
    fields = tensor.data_ptr(), str(tensor.dtype), tensor.shape, tensor.stride(), max(nbytes, 0)
    if gpu.has_kernels_for(tensor.device):
        return DeviceArray(*fields, stream=gpu.current_stream(tensor.device), owner=tensor)
    return RawTensor(*fields)


def digests(tensors: Mapping[str, torch.Tensor]) -> dict[str, int]:
    """Each is made where its tensor lies, with one wait for all. That of a DTensor covers this rank's shard."""
    on_gpu = first_gpu(tensor.device for tensor in tensors.values())
    return cuda.digests({name: describe(tensor, None, on_gpu) for name, tensor in tensors.items()})


def tensor_digest(tensor: torch.Tensor) -> int:
    """It is made on the host, as a loader's forked worker must."""
    return cuda.digests({"the tensor": describe(tensor)})["the tensor"]
