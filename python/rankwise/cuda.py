"""NVIDIA GPUs, without a framework. docs/gpu.md is the guide.

A `DeviceArray` goes wherever `rankwise.random` takes memory: as `out`, as dropout's `x`, as `row_ids`, and as the
key. The driver is loaded by the first call that needs it.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rankwise._core import cuda as _c
from rankwise.checkpoint import DeviceTensor, LocalTensor, _as_fields
from rankwise.errors import InvalidError, UnsupportedError
from rankwise.key import Key
from rankwise.mesh import TensorShard
from rankwise.random import RawTensor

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

# NumPy lacks these types, so the host holds their bits.
_BITS = {"bfloat16": "uint16", "float8_e4m3fn": "uint8", "float8_e5m2": "uint8"}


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


class _Address(int):
    """What the extension needs to digest device memory, and keep it alive meanwhile."""

    stream: Stream
    array: DeviceArray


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
        nbytes = math.prod(shape) * np.dtype(_BITS.get(dtype, dtype)).itemsize
        owner, address = _c.allocate(stream.device, nbytes)
        return cls(address, dtype, shape, None, nbytes, stream=stream, owner=owner)

    @classmethod
    def copy_of(cls, values: NDArray[Any] | Key, stream: Stream = _DEFAULT_STREAM) -> DeviceArray:
        """An array on the device. A key becomes four uint32."""
        given = np.array(values.words, np.uint32) if isinstance(values, Key) else np.asarray(values)
        if given.dtype.kind not in "biuf" and given.dtype.name not in _BITS:
            raise InvalidError(
                f"the array has the type {given.dtype}; convert it to real numbers or booleans"
            )
        host = np.asarray(given, given.dtype.newbyteorder("="), order="C")
        array = cls.empty(host.shape, host.dtype.name, stream)
        _c.to_device(stream, array.address, host.reshape(-1).view(np.uint8))
        return array

    def _check_dense(self) -> None:
        step = 1
        for size, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if size > 1 and stride != step and 0 not in self.shape:
                raise InvalidError(
                    f"the array of shape {self.shape} has the strides {self.strides}; give a contiguous one"
                )
            step *= size

    def to_numpy(self) -> NDArray[Any]:
        """A copy on the host, after the stream's work. Types that NumPy lacks come as unsigned bits."""
        self._check_dense()
        host = np.empty(self.shape, _BITS.get(self.dtype, self.dtype))
        _c.to_host(self.stream, self.address, host.reshape(-1).view(np.uint8))
        return host

    def as_tensor(self, shard: TensorShard | None = None) -> DeviceTensor:
        """The array for checkpoints, `digests` and `rankwise.digest_tensors`: a `shard`, or a whole tensor."""
        self._check_dense()
        if shard is not None and shard.local_shape != self.shape:
            raise InvalidError(f"the array has the shape {self.shape}, but its shard {shard.local_shape}")
        tensor = DeviceTensor(
            self.address,
            self.shape if shard is None else shard,
            self.dtype,
            to_host=lambda offset, host: _c.to_host(self.stream, self.address + offset, host),
            from_host=lambda offset, host: _c.to_device(self.stream, self.address + offset, host),
        )
        tensor.address = address = _Address(self.address)
        address.stream, address.array = self.stream, self
        return tensor

    def _as_key(self) -> int:
        if self.dtype not in ("uint32", "int32") or self.shape != (4,):
            raise InvalidError(f"{self.dtype} {self.shape} is not a key; use DeviceArray.copy_of(key)")
        self._check_dense()
        return self.address

    def _as_row_ids(self, shape: tuple[int, ...]) -> object:
        if self.dtype not in ("uint64", "int64") or self.shape != shape[: len(self.shape)]:
            raise InvalidError(
                f"row_ids is {self.dtype} {self.shape}; give 64-bit integers in the leading dimensions of {shape}"
            )
        self._check_dense()
        return self.address, math.prod(self.shape), len(self.shape)


def fold_key(key: DeviceArray, number: int, out: DeviceArray | None = None) -> DeviceArray:
    """Queue `out = key.fold(number)`, by default in place. In a graph, it gives each replay a new key."""
    out = key if out is None else out
    _c.fold_key(out.stream, key._as_key(), number, out._as_key())
    return out


def digests(tensors: Mapping[str, DeviceArray | DeviceTensor | LocalTensor | NDArray[Any]]) -> dict[str, int]:
    """Each tensor's `rankwise.digest`, made where it lies. Those on a GPU share one stream, and one wait."""
    given = {name: x.as_tensor() if isinstance(x, DeviceArray) else x for name, x in tensors.items()}
    return dict(zip(given, _c.digests(_as_fields(given, False)), strict=True))


def use_for_timers(timers: Timers, stream: Stream = _DEFAULT_STREAM, *, synchronize: bool = False) -> None:
    """Make `timers` time the stream's work by events, which wait only when a timer is read.

    With `synchronize`, each start and stop waits for the whole device instead, as Megatron's do.
    """
    _c.use_for_timers(timers._handle, stream, synchronize)
