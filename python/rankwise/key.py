"""Keys: the names of streams of random bits."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, SupportsIndex

import numpy as np

from rankwise._core import random_key as _c
from rankwise.errors import InvalidError
from rankwise.mesh import Mesh, Placement, _as_placements

if TYPE_CHECKING:
    from numpy.typing import NDArray

__all__ = ["Key"]


class Key:
    """An immutable name for an endless stream of random bits.

    One key, one draw: two draws from a key read the same bits, so `fold` first.
    """

    __slots__ = ("_raw",)
    _raw: bytes

    def __init__(self, seed: SupportsIndex) -> None:
        """The key of a seed from 0 to 2**64 - 1."""
        self._raw = _c.from_seed(seed)

    @classmethod
    def from_words(cls, words: Iterable[SupportsIndex]) -> Key:
        """The inverse of `words`."""
        numbers = [operator.index(word) for word in words]
        if len(numbers) != 4 or not all(0 <= number < 2**32 for number in numbers):
            raise InvalidError(f"{numbers} is not a key; give four numbers from 0 to 2**32 - 1")
        key = super().__new__(cls)
        key._raw = b"".join(number.to_bytes(4, "little") for number in numbers)
        return key

    @property
    def words(self) -> tuple[int, ...]:
        """The four 32-bit words that are the whole key."""
        return tuple(memoryview(self._raw).cast("I"))

    def fold(self, *path: SupportsIndex | str) -> Key:
        """An independent key for a number or a name; `fold(a, b)` is `fold(a).fold(b)`."""
        return _c.fold(self, path)

    def for_shard(self, mesh: Mesh, placements: Iterable[Placement], rank: int) -> Key:
        """A key that replicas share and shards do not, for seeding another library's generator.

        That generator's values depend on the layout. `rankwise.random` needs no such key.
        """
        return _c.for_shard(self, _locate(mesh, rank, placements, None))

    def stream(self, count: int, first: int = 0) -> NDArray[np.uint32]:
        """Read `count` 32-bit words of the key's stream, from word `first` on."""
        if count < 0:
            raise InvalidError(f"cannot read {count} words; give a count of 0 or more")
        out = np.empty(count, np.uint32)
        _c.read_words(self, first, out)
        return out

    def to_seed(self) -> int:
        """The stream's first 64 bits, as a seed for another library's generator."""
        return _c.to_seed(self._raw)

    def __eq__(self, other: object) -> bool:
        return self.words == other.words if isinstance(other, Key) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.words)

    def __repr__(self) -> str:
        return f"Key.from_words([{', '.join(f'{word:#010x}' for word in self.words)}])"

    def __reduce__(self) -> tuple[Callable[[Iterable[int]], Key], tuple[tuple[int, ...]]]:
        return Key.from_words, (self.words,)


_c.set_class(Key)


def check_key(key: Key) -> Key:
    if not isinstance(key, Key):
        raise TypeError(f"{key!r} is not a key; make one with rankwise.Key(seed)")
    return key


def _locate(
    mesh: Mesh, rank: int, placements: Iterable[Placement] | None, dims_mapping: Iterable[int] | None
) -> object:
    """A rank's place in a layout, as the extension takes it."""
    if not isinstance(mesh, Mesh):
        raise TypeError(f"{mesh!r} is not a mesh; make one with rankwise.Mesh")
    return (
        mesh,
        rank,
        None if placements is None else _as_placements(placements),
        None if dims_mapping is None else tuple(dims_mapping),
    )
