"""Reusable buffers for temporary arrays, so that a warm step allocates no array memory."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rankwise._core import scratch as _c
from rankwise.errors import InvalidError
from rankwise.handles import listed

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

__all__ = ["Buffer", "Scratch", "Statistics"]


class Statistics(NamedTuple):
    """Totals for a set. `bytes` leaves out old memory that only earlier views keep alive."""

    buffers: int
    bytes: int
    peak_bytes: int
    requests: int
    allocations: int


class Buffer(NamedTuple):
    """One name and type."""

    name: str
    dtype: str
    bytes: int
    requests: int
    allocations: int


class _Allocator:
    """Aligns what a caller's function gives, and holds it until the library lets go."""

    def __init__(self, function: Callable[[int], Any]) -> None:
        self._function = function
        self._held: dict[int, NDArray[np.uint8]] = {}

    def allocate(self, size: int, alignment: int) -> int:
        padded = size + alignment - 1
        memory = np.frombuffer(self._function(padded), np.uint8)
        if memory.size < padded or not memory.flags.writeable:
            kind = "writeable" if memory.flags.writeable else "read-only"
            raise InvalidError(f"the allocator gave {memory.size} {kind} bytes; give {padded} writeable ones")
        address: int = memory.ctypes.data + -memory.ctypes.data % alignment
        if address in self._held:
            raise InvalidError("the allocator gave memory that is still in use; give new memory each time")
        self._held[address] = memory
        return address

    def release(self, address: int) -> None:
        del self._held[address]


@functools.cache
def _type_name(dtype: np.dtype[Any]) -> str:
    """NumPy works a name out afresh each time, which costs more than the rest of a request."""
    return str(dtype.name)


class Scratch:
    """One flat, uninitialised, grow-only buffer for each name and type. For one thread at a time.

    The views of a buffer share its memory until it grows. An older view then keeps the old memory, with its
    contents, for as long as it lives.
    """

    def __init__(self, *, alignment: int = 64, allocator: Callable[[int], Any] | None = None) -> None:
        """`allocator` takes a number of bytes, and returns a writeable buffer such as an mmap or an array."""
        self._handle = _c.create(alignment, None if allocator is None else _Allocator(allocator))

    def get_tensor(self, tensor_shape: int | Iterable[int], dtype: DTypeLike, name: str) -> NDArray[Any]:
        """View the start of the buffer as a contiguous array, growing it if need be."""
        shape = tuple(tensor_shape) if isinstance(tensor_shape, Iterable) else (tensor_shape,)
        element = np.dtype(dtype)
        return np.ndarray(shape, element, _c.get(self._handle, name, _type_name(element), shape))

    def clear(self) -> None:
        """Let go of every buffer. Views stay valid, and the totals and the peak remain."""
        _c.clear(self._handle)

    def statistics(self) -> Statistics:
        """The totals. `allocations` stops rising once the set is warm."""
        return Statistics(*_c.statistics(self._handle))

    def buffers(self) -> list[Buffer]:
        """The buffers in order of first use."""
        return [Buffer(*row) for row in listed(_c.buffer_at, self)]
