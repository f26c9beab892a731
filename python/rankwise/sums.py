"""The tree sum: a sum across ranks whose bits do not depend on the number of ranks."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from rankwise._core import tree_sum as _c
from rankwise.comm import Comm, checking
from rankwise.errors import InvalidError

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from numpy.typing import ArrayLike, DTypeLike, NDArray

__all__ = ["Subtree", "TreePlan", "TreeSum", "tree_plan", "tree_sum"]

SumOrder = Literal["tree", "serial"]


def is_serial(order: str) -> bool:
    if order not in ("tree", "serial"):
        raise InvalidError(f'there is no sum order {order!r}; give "tree" or "serial"')
    return order == "serial"


class Subtree(NamedTuple):
    """A node of the tree that one rank sums by itself."""

    leaves: range
    rank: int
    additions: int
    """Push the subtrees on a stack in order, and after this one add the top two this many times."""


class TreePlan(NamedTuple):
    """Who holds which subtrees, and at what cost."""

    subtrees: tuple[Subtree, ...]
    most_subtrees: int
    """The most that any one rank holds and sends."""
    traffic: float
    """Bytes moved, as a multiple of an all-reduce's."""


def tree_plan(leaves_by_rank: Iterable[int]) -> TreePlan:
    """Plan a sum in which each rank holds the next so many leaves. A pure function."""
    fields, most, traffic = _c.plan(tuple(leaves_by_rank))
    subtrees = (Subtree(range(first, first + count), *rest) for first, count, *rest in fields)
    return TreePlan(tuple(subtrees), most, traffic)


class TreeSum:
    """Sums arrays of one shape as they arrive, step after step, into `result`."""

    def __init__(
        self,
        shape: int | Sequence[int],
        dtype: DTypeLike = np.float32,
        comm: Comm | None = None,
        *,
        order: SumOrder = "tree",
        scatters: bool = False,
    ) -> None:
        """`dtype` is float32, whose leaves may also be 16-bit floats, or float64. Serial order also takes float16.

        One that `scatters` only reduces: `result` is this rank's slice of the flat sum, and `gather` joins them.
        """
        self._comm = Comm.single() if comm is None else comm
        self._shape, self._is_serial, self._scatters = np.broadcast_shapes(shape), is_serial(order), scatters
        self._slice = -(-math.prod(self._shape) // self._comm.size)
        self._memory = _aligned_empty(self._slice if scatters else shape, np.dtype(dtype))
        first = self._comm.rank * self._slice
        self.result: NDArray[Any] = (
            self._memory[: max(math.prod(self._shape) - first, 0)] if scatters else self._memory[...]
        )
        self._create(self._is_serial)

    def _create(self, round_robin: bool) -> None:
        form = self._is_serial, round_robin, self._scatters, False, False, False, None
        self._handle = _c.create(self._comm, self._memory.dtype.name, math.prod(self._shape), *form)
        self._round_robin = round_robin

    def begin(self, total: int, leaves: range | None = None) -> None:
        """Start a sum of `total` leaves, of which this rank adds `leaves`, by default all.

        They are consecutive, or else `range(rank, total, ranks)`, which serial order needs. Adding is then collective.
        """
        leaves, size = range(total) if leaves is None else leaves, self._comm.size
        if leaves.step != size and (leaves.step != 1 or self._is_serial):
            either = "" if self._is_serial else "consecutive, or "
            raise InvalidError(
                f"a rank's leaves are {either}{range(self._comm.rank, total, size)}, but these are {leaves}"
            )
        if self._round_robin != (round_robin := self._is_serial or leaves.step > 1):
            self._create(round_robin)
        _c.begin(self._handle, total, leaves.start, len(leaves), self._memory.ctypes.data)

    def add(self, leaf: ArrayLike | None) -> None:
        """Fold in the next leaf. None keeps its place in the tree and contributes nothing, not even +0."""
        if leaf is None:
            return self.add_pieces([])
        array = np.asarray(leaf, order="C")
        if array.shape != self._shape or not array.dtype.isnative:
            raise InvalidError(
                f"a leaf of {array.dtype} {array.shape} cannot join a sum of "
                f"{self.result.dtype} {self._shape}"
            )
        return self.add_pieces([(0, array.dtype.name, array.reshape(-1).view(np.uint8))])

    def add_pieces(self, pieces: Iterable[tuple[int, str, Any]]) -> None:
        """Fold in a leaf given as ascending (flat offset, type name, buffer). What none covers is absent."""
        held = [(offset, name, np.frombuffer(memory, np.uint8)) for offset, name, memory in pieces]
        _c.add(
            self._handle, tuple((offset, name, data.ctypes.data, data.size) for offset, name, data in held)
        )

    def finish(self) -> NDArray[Any]:
        """Return `result`, which now holds the sum of every rank's leaves until the next `begin`. Collective."""
        _c.finish(self._handle)
        return self.result

    def gather(self) -> NDArray[Any]:
        """For one that scatters: a new array of every rank's `result`, which may have been changed. Collective."""
        whole = _aligned_empty(self._shape, self._memory.dtype)
        _c.gather(self._handle, self._memory.ctypes.data, whole.ctypes.data)
        return whole


def _aligned_empty(shape: int | Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Vector kernels, ours and a framework's, may round and run differently off a cache line's boundary."""
    size = math.prod(np.broadcast_shapes(shape)) * dtype.itemsize
    memory = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def tree_sum(leaves: ArrayLike, comm: Comm | None = None) -> NDArray[Any]:
    """Sum along the first axis, over every rank's leaves in rank order. A rank may have none. Collective."""
    comm = Comm.single() if comm is None else comm
    what = "counting a tree sum's leaves"
    with checking(comm, what):
        stacked = np.asarray(leaves)
        if stacked.ndim == 0 or stacked.dtype.name not in ("float16", "bfloat16", "float32", "float64"):
            raise InvalidError(f"the leaves are {stacked.dtype} {stacked.shape}; give a sequence of floats")
    counts = comm.allgather(len(stacked), what).tolist()
    summer = TreeSum(stacked.shape[1:], np.float64 if stacked.itemsize == 8 else np.float32, comm)
    first = sum(counts[: comm.rank])
    summer.begin(sum(counts), range(first, first + len(stacked)))
    for leaf in stacked:
        summer.add(leaf)
    return summer.finish()
