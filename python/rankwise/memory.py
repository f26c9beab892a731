"""A rank's memory for a tensor, as checkpoints, digests and the trace take it."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from rankwise.errors import InvalidError
from rankwise.mesh import TensorShard

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    from numpy.typing import NDArray

# NumPy lacks these types, so they are read as their bits.
BITS = {"bfloat16": "uint16", "float8_e4m3fn": "uint8", "float8_e5m2": "uint8"}
Fields = tuple[str, str, TensorShard, object]


class LocalTensor:
    """One rank's memory for a tensor, with the shard that it holds. A bare array stands for a whole one."""

    __module__ = "rankwise.checkpoint"
    __slots__ = ("data", "dtype", "shard")

    def __init__(
        self, data: Any, shard: TensorShard | Sequence[int] | None = None, *, dtype: str | None = None
    ) -> None:
        """`shard` may be a shape, for a whole tensor; the default is the shape of `data`.

        With `dtype`, such as "bfloat16", `data` is raw memory: any buffer with the shard's number of bytes.
        """
        self.data, self.dtype = data, dtype
        self.shard = shard if shard is None or isinstance(shard, TensorShard) else TensorShard(shard)


class DeviceTensor:
    """One rank's contiguous memory for a tensor, where the CPU cannot address it, such as on a GPU."""

    __module__ = "rankwise.checkpoint"
    __slots__ = ("address", "dtype", "from_host", "shard", "to_host")

    def __init__(
        self,
        address: int,
        shard: TensorShard | Sequence[int],
        dtype: str,
        *,
        to_host: Callable[[int, NDArray[np.uint8]], object] | None = None,
        from_host: Callable[[int, NDArray[np.uint8]], object] | None = None,
    ) -> None:
        """`address` is only compared, to find tied weights. `shard` may be a shape, for a whole tensor.

        A save calls `to_host(offset, host)`, which fills the bytes `host` from that byte of the shard on, and
        a read calls `from_host(offset, host)` for the reverse. Each returns once its copy is done.
        """
        self.address, self.dtype = operator.index(address), dtype
        self.shard = shard if isinstance(shard, TensorShard) else TensorShard(shard)
        self.to_host, self.from_host = to_host, from_host


def _as_array(name: str, data: Any, raw: bool) -> NDArray[Any]:
    try:
        array = np.asarray(data if isinstance(data, (np.ndarray, np.generic)) else memoryview(data))
    except TypeError:
        raise TypeError(f'"{name}" is a {type(data).__name__}; give a NumPy array or a buffer') from None
    is_number = (array.dtype.kind in "biuf" and array.itemsize <= 8) or array.dtype.name in BITS
    if array.dtype.hasobject or not (raw or is_number):
        raise InvalidError(f'"{name}" has the type {array.dtype}; convert it to real numbers or booleans')
    return array


def _fields_of(name: str, given: Any, writable: bool) -> Fields:
    if isinstance(given, DeviceTensor):
        if (given.from_host if writable else given.to_host) is None:
            raise InvalidError(
                f'"{name}" is on a device; give it a {"from" if writable else "to"}_host function'
            )
        return name, given.dtype, given.shard, (given.address, getattr(given, "stream", None), given)
    tensor = given if isinstance(given, LocalTensor) else LocalTensor(given)
    array = _as_array(name, tensor.data, raw=tensor.dtype is not None)
    is_in_place = array.flags.writeable and array.flags.c_contiguous and array.dtype.isnative
    if writable and (not is_in_place or isinstance(tensor.data, np.generic)):
        raise InvalidError(f'cannot read "{name}" in place; give writeable, contiguous, native memory')
    shard = TensorShard(array.shape) if tensor.shard is None else tensor.shard
    if tensor.dtype is None and array.shape != shard.local_shape:
        raise InvalidError(f'"{name}" has the shape {array.shape}, but its shard {shard.local_shape}')
    dense = np.asarray(array, array.dtype.newbyteorder("="), order="C")
    return name, tensor.dtype or array.dtype.name, shard, dense.reshape(-1).view(np.uint8)


def fields_of(tensors: Mapping[str, Any], writable: bool = False) -> tuple[Fields, ...]:
    """Named tensors as the extension takes them."""
    return tuple(_fields_of(name, tensor, writable) for name, tensor in tensors.items())
