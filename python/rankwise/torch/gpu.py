"""The GPUs that the library's kernels can use, and torch's current stream on them.

`time_on_gpu(timers, synchronize=True)` does not wait while torch's current stream is captured. Like
`torch.cuda.synchronize`, its wait spoils a capture that another thread is making.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import torch

from rankwise import cuda
from rankwise.timers import Timers

__all__ = ["time_on_gpu"]

# ROCm's tensors call themselves "cuda" too.
_HAS_KERNELS = cuda.kernels() is not None and torch.version.hip is None


def has_kernels_for(device: torch.device) -> bool:
    """If not, the values pass through the host."""
    return _HAS_KERNELS and device.type == "cuda"


def identify(device: torch.device) -> str:
    """A GPU's names, which are the same in every process that uses it. Other devices have none."""
    if device.type != "cuda":
        return ""
    about = torch.cuda.get_device_properties(device)
    # MIG's slices of one card have a UUID each, but NCCL goes by their common address.
    host = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{about.uuid} {host}/{about.pci_domain_id}:{about.pci_bus_id}:{about.pci_device_id}"


def are_distinct(identities: Sequence[str]) -> bool:
    """Whether each of `identify`'s answers is a GPU, and no two are the same one."""
    names = " ".join(identities).split()
    return all(identities) and len(set(names)) == len(names)


def current_stream(device: torch.device | None) -> cuda.Stream:
    stream = torch.cuda.current_stream(device)
    return cuda.Stream(stream.device.index, stream.cuda_stream)


def time_on_gpu(timers: Timers, device: torch.device | None = None, *, synchronize: bool = False) -> None:
    """Make `timers` time the stream that is current now, by CUDA events. Call it again to follow another.

    With `synchronize`, each start and stop waits for the whole device instead, as Megatron's do.
    """
    stream = current_stream(device)
    cuda.use_for_timers(timers, stream, synchronize=synchronize)
    if synchronize:
        timers.set_synchronize(lambda: _wait_unless_capturing(stream.device))


def _wait_unless_capturing(device: int) -> None:
    # Waiting for a device spoils a capture on any of its streams. Only torch knows which one is in use.
    if not torch.cuda.is_current_stream_capturing():
        torch.cuda.synchronize(device)
