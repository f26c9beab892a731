"""Meshes of ranks, placements, and the shard of a tensor that one rank holds."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, SupportsIndex

import numpy as np

from rankwise._core import mesh as _c
from rankwise._core import mesh_shard as _c_shard
from rankwise.errors import InvalidError
from rankwise.handles import wrap

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    _Span = tuple[int, int] | range | slice

__all__ = [
    "FlatShard",
    "Mesh",
    "Partial",
    "Placement",
    "Replicate",
    "Shard",
    "StridedShard",
    "TensorShard",
    "ZigZagShard",
]


class Placement:
    """What one mesh axis does to a tensor. Placements are immutable, and compare by value."""

    __slots__ = ("_fields",)
    _fields: tuple[int, int, int]  # An rw_placement: kind, dimension, split factor.
    _argument_count: ClassVar[int] = 0

    is_sharded: ClassVar[bool] = True
    """Whether ranks along the axis hold different elements."""

    def _arguments(self) -> tuple[int, ...]:
        return self._fields[1 : 1 + self._argument_count]

    def __eq__(self, other: object) -> bool:
        return self.__reduce__() == other.__reduce__() if isinstance(other, Placement) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._fields)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, self._arguments()))})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments()


class _DimensionPlacement(Placement):
    __slots__ = ()
    _argument_count = 1

    @property
    def dim(self) -> int:
        """The dimension that is cut. A negative one counts from the end."""
        return self._fields[1]


class Replicate(Placement):
    """Every rank along the axis holds the same values."""

    __slots__ = ()
    is_sharded = False

    def __init__(self) -> None:
        self._fields = (0, 0, 0)


class Shard(_DimensionPlacement):
    """Cuts `dim` into a piece for each rank, as `torch.chunk` does: the last may be short or empty."""

    __slots__ = ()

    def __init__(self, dim: int) -> None:
        self._fields = (1, operator.index(dim), 0)


class Partial(Placement):
    """Every rank along the axis holds a term of each element, not yet reduced."""

    __slots__ = ()
    is_sharded = False

    def __init__(self) -> None:
        self._fields = (2, 0, 0)


class StridedShard(_DimensionPlacement):
    """FSDP2's `_StridedShard`: cuts `dim` into `split_factor` pieces, and shards each of those."""

    __slots__ = ()
    _argument_count = 2

    def __init__(self, dim: int, split_factor: int) -> None:
        self._fields = (3, operator.index(dim), operator.index(split_factor))

    @property
    def split_factor(self) -> int:
        """How many pieces the first cut makes."""
        return self._fields[2]


class ZigZagShard(_DimensionPlacement):
    """Context parallelism over k ranks: cuts `dim` into 2k pieces, and rank r holds r and 2k - 1 - r."""

    __slots__ = ()

    def __init__(self, dim: int) -> None:
        self._fields = (4, operator.index(dim), 0)


class FlatShard(Placement):
    """ZeRO: cuts the flattened tensor. No other axis may cut one of its dimensions."""

    __slots__ = ()

    def __init__(self) -> None:
        self._fields = (5, 0, 0)


def _as_placements(placements: Iterable[Placement]) -> tuple[Placement, ...]:
    given = tuple(placements) if isinstance(placements, Iterable) else None
    if given is None or not all(isinstance(placement, Placement) for placement in given):
        raise TypeError(
            f"{placements!r} is not a list of rankwise's placements; give one for each mesh axis, as in "
            "[Replicate(), Shard(0)], and objects, not classes"
        )
    return given


def _as_shape(shape: int | Iterable[int]) -> tuple[int, ...]:
    if type(shape) is tuple:
        return shape
    return (shape,) if isinstance(shape, (int, np.integer)) else tuple(shape)


def _as_names(axes: str | Iterable[str]) -> tuple[str, ...]:
    return (axes,) if isinstance(axes, str) else tuple(axes)


def _as_pair(span: _Span, length: int) -> tuple[int, int]:
    if isinstance(span, (range, slice)):
        if span.step in (None, 1):
            return span.start or 0, length if span.stop is None else span.stop
    elif isinstance(span, Sequence) and len(span) == 2:
        return span[0], span[1]
    raise InvalidError(f"{span!r} is not a range; give (start, stop), or a slice or range with a step of 1")


def _as_pairs(spans: _Span | Sequence[_Span] | None, length: int) -> tuple[tuple[int, int], ...] | None:
    if spans is None:
        return None
    entry: Any = spans
    several = isinstance(entry, (list, tuple)) and not (entry and isinstance(entry[0], SupportsIndex))
    return tuple(_as_pair(span, length) for span in (entry if several else [entry]))


def _as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    if array.dtype.hasobject:
        raise InvalidError("cannot copy an array of Python objects; index it with `indices()` instead")
    return array.reshape(-1).view(np.uint8)


class TensorShard:
    """What one rank holds of a global tensor. It is immutable, and compares by value.

    `Mesh.shard` makes one from placements; the constructor and `flat` write one by hand. The local tensor
    is row-major, with each dimension's ranges laid end to end.
    """

    __slots__ = ("_global_shape", "_handle", "_local_shape")
    _handle: object
    _global_shape: tuple[int, ...]
    _local_shape: tuple[int, ...]

    def __init__(
        self,
        global_shape: int | Iterable[int],
        ranges: Sequence[_Span | Sequence[_Span] | None] | None = None,
        *,
        replica_index: int = 0,
        replica_count: int = 1,
        partial: bool = False,
    ) -> None:
        """A shard by hand, or the whole tensor without `ranges`.

        `ranges` has an entry for each dimension: None for all of it, one range, or a list of ranges that
        do not overlap. A range is `(start, stop)`, or a `slice` or `range` with a step of 1.
        """
        shape = _as_shape(global_shape)
        if ranges is None:
            ranges = [None] * len(shape)
        if len(ranges) != len(shape):
            raise InvalidError(
                f"the shape {shape} needs {len(shape)} entries in ranges, not {len(ranges)}; "
                "None stands for a whole dimension"
            )
        made = _c_shard.create_ranges(
            shape, tuple(map(_as_pairs, ranges, shape)), (replica_index, replica_count, partial)
        )
        self._handle, self._global_shape, self._local_shape = made

    @classmethod
    def flat(
        cls,
        global_shape: int | Iterable[int],
        start: int,
        stop: int,
        *,
        replica_index: int = 0,
        replica_count: int = 1,
        partial: bool = False,
    ) -> TensorShard:
        """One range of the flattened tensor, as ZeRO holds. Its local tensor has one dimension."""
        options = (replica_index, replica_count, partial)
        return _wrap_shard(_c_shard.create_flat(_as_shape(global_shape), (start, stop), options))

    @property
    def global_shape(self) -> tuple[int, ...]:
        """The shape of the whole tensor."""
        return self._global_shape

    @property
    def local_shape(self) -> tuple[int, ...]:
        """The shape of the array that this rank holds."""
        return self._local_shape

    shape = local_shape

    @property
    def size(self) -> int:
        """How many elements this rank holds."""
        return math.prod(self._local_shape)

    @property
    def ranges(self) -> tuple[tuple[tuple[int, int], ...], ...]:
        """For each local dimension, its `(start, stop)` pairs: none empty, and touching ones joined."""
        return tuple(_c_shard.ranges(self._handle, dim) for dim in range(len(self._local_shape)))

    @property
    def replica_index(self) -> int:
        """Which of the ranks that hold these same elements this one is."""
        return _c_shard.describe(self._handle)[0]

    @property
    def replica_count(self) -> int:
        """How many ranks hold these same elements."""
        return _c_shard.describe(self._handle)[1]

    @property
    def is_partial(self) -> bool:
        """Whether the values are terms of a reduction that has not happened yet."""
        return _c_shard.describe(self._handle)[2]

    @property
    def is_flat(self) -> bool:
        """Whether it is a range of the flattened tensor."""
        return _c_shard.describe(self._handle)[3]

    def indices(self) -> NDArray[np.int64]:
        """The global row-major index of each local element, in the local shape."""
        out = np.empty(self._local_shape, np.int64)
        _c_shard.indices(self._handle, out)
        return out

    def take(self, whole: ArrayLike) -> NDArray[Any]:
        """A copy of this shard's part of a whole tensor."""
        whole = np.asarray(whole, order="C")
        _check_shape("whole", whole, self._global_shape)
        local = np.empty(self._local_shape, whole.dtype)
        _c_shard.copy(self._handle, whole.itemsize, _as_bytes(whole), _as_bytes(local), False)
        return local

    def put(self, local: ArrayLike, whole: NDArray[Any]) -> None:
        """Copy a local tensor to its places in `whole`, converting it to that array's type."""
        local = np.asarray(local, whole.dtype, order="C")
        _check_shape("local", local, self._local_shape)
        _check_shape("whole", whole, self._global_shape)
        if whole.flags.c_contiguous and not np.may_share_memory(local, whole):
            _c_shard.copy(self._handle, whole.itemsize, _as_bytes(local), _as_bytes(whole), True)
        else:
            whole.flat[self.indices()] = local.copy()

    def _state(self) -> tuple[Any, ...]:
        return self._global_shape, self.ranges, *_c_shard.describe(self._handle)

    def __eq__(self, other: object) -> bool:
        return self._state() == other._state() if isinstance(other, TensorShard) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._state())

    def __repr__(self) -> str:
        shape, ranges, index, count, partial, flat = self._state()
        tail = f", replica_index={index}, replica_count={count}" * (count > 1) + ", partial=True" * partial
        if flat:
            start, stop = ranges[0][0] if ranges[0] else (0, 0)
            return f"TensorShard.flat({shape}, {start}, {stop}{tail})"
        return f"TensorShard({shape}, {[list(pairs) for pairs in ranges]}{tail})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_shard, self._state()


def _wrap_shard(made: tuple[object, tuple[int, ...], tuple[int, ...]]) -> TensorShard:
    return wrap(TensorShard, made[0], _global_shape=made[1], _local_shape=made[2])


def _check_shape(which: str, array: NDArray[Any], shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise InvalidError(f"the {which} tensor has shape {array.shape}, but the shard needs {shape}")


def _restore_shard(
    shape: tuple[int, ...],
    ranges: tuple[tuple[tuple[int, int], ...], ...],
    replica_index: int,
    replica_count: int,
    partial: bool,
    flat: bool,
) -> TensorShard:
    options = (replica_index, replica_count, partial)
    if flat:
        return _wrap_shard(_c_shard.create_flat(shape, ranges[0][0] if ranges[0] else (0, 0), options))
    return _wrap_shard(_c_shard.create_ranges(shape, ranges, options))


class Mesh:
    """A grid of ranks with named axes, the last axis fastest. It is immutable, and compares by value."""

    __slots__ = ("_handle",)
    _handle: object

    def __init__(
        self, axes: Mapping[str, int] | Iterable[tuple[str, int]] | str, ranks: ArrayLike | None = None
    ) -> None:
        """A mesh from `{"dp": 2, "tp": 4}` or `"dp=2,tp=4"`.

        `ranks` are its process ids, flat or nested in the mesh's shape; the default is 0, 1, 2 and so on.
        """
        if isinstance(axes, str):
            axes = _c.axes(_c.parse(axes))
        try:
            pairs = tuple(
                (name, size) for name, size in (axes.items() if isinstance(axes, Mapping) else axes)
            )
        except (TypeError, ValueError):
            raise TypeError(f'{axes!r} does not name a mesh\'s axes; write {{"dp": 2, "tp": 4}}') from None
        ids = None if ranks is None else np.asarray(ranks, object)
        self._handle = _c.create(pairs, None if ids is None else tuple(ids.flat))
        if ids is not None and ids.ndim > 1 and ids.shape != self.shape:
            raise InvalidError(f"the process ids have shape {ids.shape}, but the mesh needs {self.shape}")

    @classmethod
    def megatron(
        cls,
        *,
        tp: int = 1,
        cp: int = 1,
        ep: int = 1,
        dp: int = 1,
        pp: int = 1,
        order: str = "tp-cp-ep-dp-pp",
        rank_offset: int = 0,
    ) -> Mesh:
        """The mesh whose `groups` are Megatron-LM's rank groups. Its five axes are `order` reversed."""
        return wrap(cls, _c.megatron(tp, cp, ep, dp, pp, order, rank_offset))

    @property
    def axes(self) -> dict[str, int]:
        """The size of each axis by its name, slowest first."""
        return dict(_c.axes(self._handle))

    @property
    def names(self) -> tuple[str, ...]:
        """The axes' names."""
        return tuple(self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        """The axes' sizes."""
        return tuple(self.axes.values())

    @property
    def size(self) -> int:
        """How many ranks it holds."""
        return math.prod(self.shape)

    @property
    def ranks(self) -> tuple[int, ...]:
        """Its process ids, in row-major order."""
        return _c.groups(self._handle, ())[0]

    def coordinates(self, rank: int) -> tuple[int, ...]:
        """Where `rank` lies on each axis."""
        return _c.coordinates(self._handle, rank)

    def rank_of(self, coordinates: Iterable[int]) -> int:
        """The inverse of `coordinates`."""
        return _c.rank_of(self._handle, tuple(coordinates))

    def check_world(self, world_size: int) -> None:
        """Raise `MismatchError` unless it holds exactly the ranks 0 to `world_size` - 1."""
        _c.check_world(self._handle, world_size)

    def group(self, axes: str | Iterable[str], rank: int) -> list[int]:
        """The ranks that differ from `rank` only on `axes`, itself included, in the mesh's order."""
        return list(_c.groups(self._handle, _as_names(axes), rank)[0])

    def groups(self, axes: str | Iterable[str]) -> list[list[int]]:
        """Every group along `axes`."""
        ranks, size = _c.groups(self._handle, _as_names(axes))
        return [list(ranks[first : first + size]) for first in range(0, len(ranks), size)]

    def submesh(self, axes: str | Iterable[str], rank: int) -> Mesh:
        """The mesh over `axes`, in the order given, that passes through `rank`. It keeps the ranks' ids."""
        return wrap(Mesh, _c.submesh(self._handle, _as_names(axes), rank))

    def placements_from_dims_mapping(self, dims_mapping: Iterable[int]) -> list[Placement]:
        """Convert Paddle's form: for each dimension of the tensor, the mesh axis that cuts it, or -1."""
        found = _c.from_dims_mapping(self._handle, tuple(dims_mapping))
        return [Shard(dim) if kind else Replicate() for kind, dim, _ in found]

    def shard(self, shape: int | Iterable[int], placements: Iterable[Placement], rank: int) -> TensorShard:
        """What `rank` holds of a tensor, under one placement for each axis.

        Axes that cut the same dimension cut it in turn, the first axis first.
        """
        return _wrap_shard(_c_shard.create(self._handle, rank, _as_shape(shape), _as_placements(placements)))

    def __contains__(self, rank: object) -> bool:
        if not isinstance(rank, (int, np.integer)) or not 0 <= int(rank) < 2**31:
            return False
        return _c.index_of(self._handle, rank) >= 0

    def _state(self) -> tuple[tuple[tuple[str, int], ...], tuple[int, ...] | None]:
        ranks = self.ranks
        return _c.axes(self._handle), None if ranks == tuple(range(len(ranks))) else ranks

    def __eq__(self, other: object) -> bool:
        return self._state() == other._state() if isinstance(other, Mesh) else NotImplemented

    def __hash__(self) -> int:
        return hash(_c.axes(self._handle))

    def __repr__(self) -> str:
        ranks = self._state()[1]
        return f"Mesh({self.axes})" if ranks is None else f"Mesh({self.axes}, ranks={list(ranks)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Mesh, self._state()
