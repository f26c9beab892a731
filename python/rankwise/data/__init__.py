"""The order of samples, and the keys and seeds that go with them.

A position counts samples from the start of the run. Wherever a key is wanted, a seed stands for its key.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex, overload

import numpy as np

from rankwise._core import data as _c
from rankwise.data.blend import Blend, Pick, refuse_wrapped, stages_of
from rankwise.data.stages import Stages, allows_other_data
from rankwise.errors import InvalidError, MismatchError
from rankwise.key import Key
from rankwise.schedule import Schedule

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

__all__ = [
    "Blend",
    "MicroBatch",
    "Permutation",
    "Pick",
    "Sampler",
    "epoch_key",
    "microbatch_key",
    "sample_indices",
    "sample_key",
    "worker_key",
    "worker_seed",
]

# An iterator's first chunk is small so that it starts at once, and its later ones bound its memory.
_FIRST_CHUNK = 64
_CHUNK = 4096
_INTEGERS = (int, np.integer)
_Read = Callable[[tuple[int, ...]], tuple[Any, Any]]


def _as_key(key: Key | int) -> Key:
    return key if isinstance(key, Key) else Key(key)


def _chunk_sizes(total: int, unit: int = 1) -> Iterator[int]:
    """Cut `total`, a multiple of `unit`, into such multiples."""
    wanted = _FIRST_CHUNK
    while total:
        size = min(total, max(wanted // unit, 1) * unit)
        yield size
        total -= size
        wanted = _CHUNK


class Permutation:
    """A shuffle of 0 to `size` - 1 that computes each entry from a key, in constant memory.

    Index it with a number, a slice or an array of numbers. It is immutable, and compares by value.
    """

    __slots__ = ("_key", "_size")

    def __init__(self, size: SupportsIndex, key: Key | int) -> None:
        """The size may be up to 2**63 - 1. The permutation counts as the key's one draw."""
        self._size = _c.check_count(size)
        self._key = _as_key(key)

    @property
    def key(self) -> Key:
        """The key that decides the order."""
        return self._key

    def __len__(self) -> int:
        return self._size

    @overload
    def __getitem__(self, entry: int | np.integer[Any]) -> int: ...
    @overload
    def __getitem__(self, entry: slice | Sequence[int] | NDArray[np.integer[Any]]) -> NDArray[np.int64]: ...
    def __getitem__(self, entry: Any) -> int | NDArray[np.int64]:
        size = self._size
        if isinstance(entry, _INTEGERS):
            entry = int(entry)
            if not -size <= entry < size:
                raise self._outside(entry)
            return _c.permutation_at(self._key, size, entry % size)
        if isinstance(entry, slice):
            return self._read(range(size)[entry])
        return self._gather(np.asarray(entry))

    def _outside(self, entry: object) -> IndexError:
        return IndexError(f"entry {entry} is outside a permutation of {self._size} items")

    def _read(self, entries: range) -> NDArray[np.int64]:
        if entries.step != 1 and len(entries) > 1:
            return self._gather(entries.start + entries.step * np.arange(len(entries)))
        out = np.empty(len(entries), np.int64)
        _c.permutation_read(self._key, self._size, max(entries.start, 0), out)
        return out

    def _gather(self, entries: NDArray[Any]) -> NDArray[np.int64]:
        if entries.size:
            if entries.dtype.kind not in "iu":
                raise TypeError(f"a permutation's entries are integers or slices, not {entries.dtype}")
            for extreme in int(entries.min()), int(entries.max()):
                if not -self._size <= extreme < self._size:
                    raise self._outside(extreme)
        values = entries.astype(np.int64, order="C")
        np.add(values, self._size, out=values, where=values < 0)
        _c.permutation_apply(self._key, self._size, values)
        return values

    def index(self, value: SupportsIndex) -> int:
        """Which entry holds `value`. It takes no longer than reading one."""
        return _c.permutation_find(self._key, self._size, value)

    def __contains__(self, value: object) -> bool:
        return isinstance(value, _INTEGERS) and 0 <= int(value) < self._size

    def __iter__(self) -> Iterator[int]:
        bounds = itertools.pairwise(itertools.accumulate(_chunk_sizes(self._size), initial=0))
        return itertools.chain.from_iterable(self._read(range(*pair)).tolist() for pair in bounds)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise InvalidError("a permutation stores no array to share; allow a copy")
        return np.asarray(self[:], dtype)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Permutation):
            return NotImplemented
        return (self._size, self._key) == (other._size, other._key)

    def __hash__(self) -> int:
        return hash((self._size, self._key))

    def __repr__(self) -> str:
        return f"Permutation({self._size}, {self.key!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Permutation, (self._size, self.key)


def epoch_key(key: Key | int, epoch: int) -> Key:
    """From the run's key, the key whose permutation orders an epoch."""
    return _c.epoch_key(_as_key(key), epoch)


def sample_key(key: Key | int, position: int) -> Key:
    """From the run's key, the key for one sample's own randomness, such as its augmentation."""
    return _c.sample_key(_as_key(key), position)


def microbatch_key(key: Key | int, position: int) -> Key:
    """From the run's key, the key for the activations of the micro-batch that begins at `position`."""
    return _c.microbatch_key(_as_key(key), position)


def sample_indices(key: Key | int, size: int, position: int, count: int) -> NDArray[np.int64]:
    """The indices that `count` positions from `position` on read in a data set of `size` samples."""
    out = np.empty(_c.check_count(count), np.int64)
    _c.sample_indices(_as_key(key), size, position, out)
    return out


def worker_key(key: Key | int, epoch: int, rank: int, worker: int) -> Key:
    """A loader worker's key. Its `stream(624)`, say, fills a Mersenne Twister's whole state."""
    return _c.worker_key(_as_key(key), epoch, rank, worker)


def worker_seed(seed: Key | int, epoch: int, rank: int, worker: int) -> int:
    """A loader worker's 64-bit seed."""
    return worker_key(seed, epoch, rank, worker).to_seed()


class MicroBatch(NamedTuple):
    """Consecutive positions, from `position` on, and the indices that they read."""

    position: int
    indices: list[Any]
    """Integers, or for a blend a `Pick` each."""


class Sampler:
    """One rank's sample indices, in constant memory. It pickles, and a `DataLoader` accepts it.

    Iterating gives the rank's part of every step that begins in the current epoch. The last such step runs
    on into the next epoch, so nothing is padded or dropped.

    For a `Blend` it gives a `Pick` in place of each index, which the blend takes. An epoch is then as many positions
    as the blend is long, and the sources' own epochs run on across it. If a loaded state was of data of another
    length, its epoch keeps its number and begins again there, so a loop over epochs skips nothing.
    """

    round_robin = False
    """Whether the rank has every `world_size`-th micro-batch of a step, and not a contiguous range."""
    stages: Stages | None = None
    """Only for a blend, or for a data set that has followed another. A run sets its own."""
    _source_count = 0
    _allows_change = False
    _epoch_origin = 0
    """Where epoch 0 would have begun, had the data always had this length. It may be negative."""

    def __init__(
        self,
        dataset: Sized | SupportsIndex,
        key: Key | int = 0,
        schedule: Schedule | None = None,
        *,
        rank: int = 0,
        world_size: int = 1,
        shuffle: bool = True,
        consumed: int = 0,
        round_robin: bool = False,
        allow_change: Collection[str] = (),
    ) -> None:
        """Sample `dataset`, or that many items, under the run's key, from `consumed` samples on.

        `rank` and `world_size` are data-parallel. Without a schedule, a step is one sample on each rank. With
        `allow_change=["data"]`, a loaded state may be of other weights, sources or data, as in a run's resume.
        """
        if not isinstance(schedule, Schedule | None):
            raise TypeError(f"{schedule!r} is not a Schedule; write Schedule(global_batch_size=...)")
        refuse_wrapped(dataset)
        self.size = len(dataset) if isinstance(dataset, Sized) else operator.index(dataset)
        self.key = _as_key(key)
        self.schedule = schedule or Schedule(global_batch_size=max(world_size, 1))
        self.rank, self.world_size, self.shuffle = rank, world_size, shuffle
        self.round_robin = round_robin
        self._allows_change = allows_other_data(allow_change)
        self._open(0, 0)
        if isinstance(dataset, Blend):
            self.stages = self._declared = stages_of(dataset, shuffle)
            self._source_count = len(dataset.names)
        self.seek(consumed)

    def _open(self, start: int, stop: int) -> tuple[object, int]:
        layout = (self.rank, self.world_size, self.shuffle and self.stages is None, self.round_robin)
        return _c.sampler_create(self.schedule, self.key, self.size, *layout, start, stop)

    @property
    def epoch(self) -> int:
        """The epoch that iterating covers."""
        return self._epoch

    @property
    def position(self) -> int:
        """The samples consumed, by all ranks, at the point where iterating begins."""
        return self._position

    def epoch_at(self, position: int) -> int:
        """The epoch that a position lies in."""
        return max(position - self._epoch_origin, 0) // self.size

    def epoch_start(self, epoch: int) -> int:
        """An epoch's first position, which need not begin a step."""
        return max(self._epoch_origin + epoch * self.size, 0)

    def seek(self, consumed: int) -> None:
        """Resume after `consumed` samples, counted over all ranks. The layout may differ from before."""
        self._resumed_at = self._position = _c.check_count(consumed)
        self._epoch = self.epoch_at(self._position)

    def set_epoch(self, epoch: int) -> None:
        """Move to an epoch's first step. For the epoch of a `seek`, that is the step that was sought."""
        epoch = _c.check_count(epoch)
        origin = self._resumed_at if epoch >= self.epoch_at(self._resumed_at) else 0
        steps = self.schedule.count_steps(origin, self.epoch_start(epoch))
        self._position = self.schedule.advance(origin, steps)
        self._epoch = epoch

    def _open_until(self, stop: int | None) -> tuple[object, int]:
        if stop is None:
            stop = min(self.epoch_start(self._epoch + 1), 2**63 - 1)
        return self._open(self._position, stop)

    def __len__(self) -> int:
        return self._open_until(None)[1]

    def _reader(self, stop: int | None) -> tuple[_Read, int]:
        """A function that gives the next positions and what they read, in some shape; and how many there are."""
        (reader, count), schedule = self._open_until(stop), self.schedule
        stages, key, source_count = self.stages, self.key, self._source_count

        # The reader borrows its schedule, which the default keeps alive.
        def read(shape: tuple[int, ...], _schedule: Schedule = schedule) -> tuple[Any, Any]:
            indices, positions = np.empty((2, *shape), np.int64)
            _c.sampler_read(reader, indices, positions)
            if stages is None:
                return positions, indices
            picks = stages.look_up(key, positions)
            if picks[..., 0].max(initial=0) >= max(source_count, 1):
                raise InvalidError(
                    f"the steps from sample {positions.flat[0]} read data that has since been left out; go on from "
                    "the epoch and the position of the loaded state"
                )
            return positions, picks if source_count else picks[..., 1]

        return read, count

    def __iter__(self) -> Iterator[Any]:
        read, count = self._reader(None)
        indices = itertools.chain.from_iterable(read((size,))[1].tolist() for size in _chunk_sizes(count))
        return map(Pick._make, indices) if self._source_count else indices

    def indices(self, stop: int | None = None) -> NDArray[np.int64]:
        """What iterating gives, as one array; or, with `stop`, the steps that begin before that position.

        For a blend, each row is a `Pick`.
        """
        if self.stages is not None:
            read, count = self._reader(stop)
            return np.ascontiguousarray(read((count,))[1])
        reader, count = self._open_until(stop)
        out = np.empty(count, np.int64)
        _c.sampler_read(reader, out)
        return out

    def microbatches(self, stop: int | None = None) -> Iterator[MicroBatch]:
        """The same samples as `indices`, a micro-batch at a time and with their positions."""
        return _read_microbatches(*self._reader(stop), self.schedule.micro_batch_size, self._source_count > 0)

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """What a checkpoint needs. Loaders read ahead, so pass the samples that training has `consumed`."""
        position = self._position if consumed is None else _c.check_count(consumed)
        state = {
            "consumed": position,
            "size": self.size,
            "key": list(self.key.words),
            "shuffle": self.shuffle,
        }
        if self._epoch_origin:
            state["epoch_origin"] = self._epoch_origin
        return state if self.stages is None else state | {"stages": str(self.stages)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a `state_dict`, on any layout. Raises `MismatchError` if the order would differ."""
        moves = self._allows_change and state["size"] != self.size
        has_stages = moves or self._source_count or "stages" in state
        ours = {"size": self.size, "key": list(self.key.words), "shuffle": self.shuffle}
        for name in ("key", "shuffle") if has_stages else ours:
            if state[name] != ours[name]:
                raise MismatchError(
                    f"the saved sampler's {name} is {state[name]}, but this one's is {ours[name]}; "
                    "make them agree, or call seek() to accept another order"
                )
        if has_stages:
            past = (
                Stages.parse(state["stages"]) if "stages" in state else stages_of(state["size"], self.shuffle)
            )
            wanted = self._declared if self._source_count else stages_of(self.size, self.shuffle)
            self.stages = wanted.after(past, state["consumed"], self._allows_change)
        else:
            self.stages = None
        consumed, self._epoch_origin = state["consumed"], state.get("epoch_origin", 0)
        if state["size"] != self.size:
            self._epoch_origin = consumed - (consumed - self._epoch_origin) // state["size"] * self.size
        self.seek(consumed)

    def __repr__(self) -> str:
        return (
            f"<Sampler of {self.size} samples ({self.schedule}), rank {self.rank} of {self.world_size}, "
            f"at position {self._position}>"
        )


def _read_microbatches(read: _Read, count: int, micro: int, as_picks: bool) -> Iterator[MicroBatch]:
    for size in _chunk_sizes(count, micro):
        positions, found = read((size // micro, micro))
        rows = [[*map(Pick._make, row)] for row in found.tolist()] if as_picks else found.tolist()
        yield from map(MicroBatch, positions[:, 0].tolist(), rows)
