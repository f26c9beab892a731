"""The library's blend, which knows of its sources only their names, sizes and fingerprints."""

from __future__ import annotations

import functools
import json
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rankwise._core import blend as _c
from rankwise.handles import wrap
from rankwise.key import Key

if TYPE_CHECKING:
    from numpy.typing import NDArray


def own_fingerprint(dataset: Any) -> int | None:
    own = getattr(dataset, "fingerprint", None)
    return own % 2**64 if isinstance(own, int) else None


def allows_other_data(allow_change: Collection[str]) -> bool:
    return "data" in ([allow_change] if isinstance(allow_change, str) else allow_change)


class Source(NamedTuple):
    """A plain data set has the name "". `former` is its fingerprint by an earlier method."""

    name: str
    size: int
    fingerprint: int = 0
    origin: str = ""
    in_order: bool = False
    former: int | None = None

    def fields(self) -> tuple[bytes, int, int, bytes, bool, bool, int]:
        name, origin = (text.encode(errors="surrogatepass") for text in (self.name, self.origin))
        return (
            name,
            self.size,
            self.fingerprint,
            origin,
            self.in_order,
            self.former is not None,
            self.former or 0,
        )


class Stages:
    """What each position reads. It is immutable."""

    def __init__(self, sources: Sequence[Source], weights: Mapping[int, Sequence[float]]) -> None:
        """`weights` has those of each stage, by its first position."""
        table = np.array([*weights.values()], np.float64)
        self._handle = _c.create(tuple(map(Source.fields, sources)), tuple(weights), table)

    @classmethod
    def parse(cls, text: str) -> Stages:
        return wrap(cls, _c.parse(text))

    def __str__(self) -> str:
        return _c.to_json(self._handle)

    def __reduce__(self) -> tuple[Any, ...]:
        return Stages.parse, (str(self),)

    def after(self, past: Stages, position: int, allow_change: bool) -> Stages:
        """These sources and weights from `position` on, with each source going on from where it stood."""
        return wrap(Stages, _c.carry_on(past, position, self, allow_change))

    def look_up(self, key: Key, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        """The source, the index and the epoch of each position, along a new last axis."""
        picks = np.empty((*positions.shape, 3), np.int64)
        _c.look_up(self, key, positions, picks)
        return picks

    @functools.cached_property
    def _stored(self) -> dict[str, Any]:
        stored: dict[str, Any] = json.loads(str(self))
        return stored

    @property
    def plain(self) -> tuple[int, int]:
        """The size and the fingerprint of a plain data set. For a blend both are 0."""
        first = self._stored["sources"][0]
        return (0, 0) if first["name"] else (first["size"], int(first["fingerprint"], 16))

    @property
    def first_position(self) -> int:
        """Where a plain data set's first epoch would have begun, had it been read without a break."""
        last = self._stored["stages"][-1]
        return int(last["start"] - last["parts"][0][2])

    @property
    def order(self) -> object:
        """It is equal for two that read the same at every position."""
        sources = [(each["first_name"], each["size"], each["in_order"]) for each in self._stored["sources"]]
        return sources, self._stored["stages"]
