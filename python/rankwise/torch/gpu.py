"""CUDA tensors as the library's kernels take them, on torch's current stream."""

from __future__ import annotations

import torch

from rankwise import cuda
from rankwise.timers import Timers

__all__ = ["time_on_gpu"]

# ROCm's tensors call themselves "cuda" too.
_HAS_KERNELS = cuda.kernels() is not None and torch.version.hip is None


def has_kernels_for(device: torch.device) -> bool:
    """If not, the values pass through the host."""
    return _HAS_KERNELS and device.type == "cuda"


def current_stream(device: torch.device | None) -> cuda.Stream:
    stream = torch.cuda.current_stream(device)
    return cuda.Stream(stream.device.index, stream.cuda_stream)


def as_device_array(tensor: torch.Tensor) -> cuda.DeviceArray:
    nbytes = tensor.untyped_storage().nbytes() - int(tensor.storage_offset()) * tensor.element_size()
    fields = tensor.data_ptr(), str(tensor.dtype), tensor.shape, tensor.stride(), max(nbytes, 0)
    return cuda.DeviceArray(*fields, stream=current_stream(tensor.device), owner=tensor)


def time_on_gpu(timers: Timers, device: torch.device | None = None, *, synchronize: bool = False) -> None:
    """Make `timers` time the stream that is current now, by CUDA events. Call it again to follow another.

    With `synchronize`, each start and stop waits for the whole device instead, as Megatron's do.
    """
    cuda.use_for_timers(timers, current_stream(device), synchronize=synchronize)
