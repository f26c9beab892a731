"""NVIDIA GPUs, without a framework. docs/hardware.md is the guide.

A `DeviceArray` goes wherever `rankwise.random` takes memory: as `out`, as dropout's `x`, as `row_ids`, and as the
key. The driver is loaded by the first call that needs it.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rankwise._core import cuda as _c
from rankwise._core import digest as _digest
from rankwise.errors import InvalidError, UnsupportedError
from rankwise.key import Key
from rankwise.memory import BITS, DeviceTensor, LocalTensor, fields_of
from rankwise.mesh import TensorShard
from rankwise.random import RawTensor, dense_address, key_address

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from numpy.typing import NDArray

    from rankwise.timers import Timers

__all__ = [
    "Device",
    "DeviceArray",
    "Stream",
    "describe",
    "device_count",
    "digests",
    "fold_key",
    "is_available",
    "kernels",
    "use_for_timers",
]


class Stream(NamedTuple):
    """Where work is queued."""

    device: int = 0
    """A CUDA ordinal, or -1 for that of the thread's current context."""
    handle: int = 0
    """A CUstream, such as `torch.cuda.current_stream().cuda_stream`. 0 is the legacy default stream."""

    def synchronize(self) -> None:
        """Wait for what it has queued."""
        _c.synchronize(self)


_DEFAULT_STREAM = Stream()


class Device(NamedTuple):
    """A GPU, as its driver describes it."""

    name: str
    capability: int
    """90 is sm_90."""
    driver_version: int
    """The newest CUDA that the driver runs: 12040 is 12.4."""


def kernels() -> str | None:
    """The code that this build embeds, such as "sm_90 compute_80", or None. Does not load the driver."""
    return _c.kernels()


def device_count() -> int:
    """How many GPUs the process can see. Raises `UnsupportedError`, saying why, rather than give 0."""
    return _c.device_count()


def is_available() -> bool:
    """Whether there are kernels and a GPU. It starts CUDA, which a child forked later then cannot use."""
    try:
        return kernels() is not None and device_count() > 0
    except UnsupportedError:
        return False


def describe(device: int = 0) -> Device:
    """A GPU's name and versions."""
    return Device(*_c.describe(device))


class GpuTensor(DeviceTensor):
    """A GPU's contiguous memory, which the library can also digest where it lies. `owner` is kept alive."""

    __slots__ = ("_owner", "stream")

    def __init__(self, address: int, shard: TensorShard, dtype: str, stream: Stream, owner: object) -> None:
        super().__init__(address, shard, dtype)
        self.to_host = lambda offset, host: _c.copy(stream, address + offset, host, True)
        self.from_host = lambda offset, host: _c.copy(stream, address + offset, host, False)
        self.stream, self._owner = stream, owner


class DeviceArray(RawTensor):
    """A GPU's memory, with the stream on which rankwise's work on it is queued."""

    __slots__ = ("_owner", "address", "stream", "strides")

    def __init__(
        self,
        address: int,
        dtype: str,
        shape: Iterable[int],
        strides: Iterable[int] | None = None,
        nbytes: int | None = None,
        *,
        stream: Stream = _DEFAULT_STREAM,
        owner: object = None,
    ) -> None:
        """Describe another library's memory, as for `RawTensor`. `owner` is kept alive."""
        super().__init__(address, dtype, shape, strides, nbytes)
        self.address, self.strides, self.stream, self._owner = address, self._fields[3], stream, owner
        self._fields += (stream,)

    @classmethod
    def empty(
        cls, shape: Iterable[int], dtype: str = "float32", stream: Stream = _DEFAULT_STREAM
    ) -> DeviceArray:
        """New, uninitialised memory. Freeing it waits for the device."""
        shape = TensorShard(shape).local_shape
        nbytes = math.prod(shape) * np.dtype(BITS.get(dtype, dtype)).itemsize
        owner, address = _c.allocate(stream.device, nbytes)
        return cls(address, dtype, shape, None, nbytes, stream=stream, owner=owner)

    @classmethod
    def copy_of(cls, values: NDArray[Any] | Key, stream: Stream = _DEFAULT_STREAM) -> DeviceArray:
        """An array on the device. A key becomes four uint32."""
        given = np.array(values.words, np.uint32) if isinstance(values, Key) else np.asarray(values)
        if given.dtype.kind not in "biuf" and given.dtype.name not in BITS:
            raise InvalidError(
                f"the array has the type {given.dtype}; convert it to real numbers or booleans"
            )
        host = np.asarray(given, given.dtype.newbyteorder("="), order="C")
        array = cls.empty(host.shape, host.dtype.name, stream)
        _c.copy(stream, array.address, host.reshape(-1).view(np.uint8), False)
        return array

    def to_numpy(self) -> NDArray[Any]:
        """A copy on the host, after the stream's work. Types that NumPy lacks come as unsigned bits."""
        host = np.empty(self.shape, BITS.get(self.dtype, self.dtype))
        _c.copy(self.stream, dense_address(self), host.reshape(-1).view(np.uint8), True)
        return host

    def as_tensor(self, shard: TensorShard | None = None) -> DeviceTensor:
        """The array for checkpoints, `digests` and `rankwise.digest_tensors`: a `shard`, or a whole tensor."""
        shard = TensorShard(self.shape) if shard is None else shard
        if shard.local_shape != self.shape:
            raise InvalidError(f"the array has the shape {self.shape}, but its shard {shard.local_shape}")
        return GpuTensor(dense_address(self), shard, self.dtype, self.stream, self)


def fold_key(key: DeviceArray, number: int, out: DeviceArray | None = None) -> DeviceArray:
    """Queue `out = key.fold(number)`, by default in place. In a graph, it gives each replay a new key."""
    out = key if out is None else out
    _c.fold_key(out.stream, key_address(key), number, key_address(out))
    return out


def digests(tensors: Mapping[str, DeviceArray | DeviceTensor | LocalTensor | NDArray[Any]]) -> dict[str, int]:
    """Each tensor's `rankwise.digest`, made where it lies. Those on a GPU share one stream, and one wait."""
    given = {name: x.as_tensor() if isinstance(x, DeviceArray) else x for name, x in tensors.items()}
    return dict(zip(given, _digest.of_shards(fields_of(given)), strict=True))


def use_for_timers(timers: Timers, stream: Stream = _DEFAULT_STREAM, *, synchronize: bool = False) -> None:
    """Make `timers` time the stream's work by events, which wait only when a timer is read.

    With `synchronize`, each start and stop waits for that stream instead.
    """
    _c.use_for_timers(timers, stream, synchronize)
