"""Named streams, for code that draws from a stateful generator."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

from rankwise._core import streams as _c
from rankwise.handles import listed
from rankwise.key import Key, _locate, check_key
from rankwise.mesh import Mesh, Placement

__all__ = ["Generator", "Streams"]


class Generator(Protocol):
    """What a scope needs of a generator. A `torch.Generator` takes a few lines to wrap."""

    def seed(self, key: Key, /) -> object:
        """Start afresh from `key.to_seed()` or `key.stream(n)`."""

    def get_state(self) -> bytes:
        """The whole state."""

    def set_state(self, state: bytes, /) -> object:
        """The inverse of `get_state`."""


class Streams:
    """A set of named streams, which one thread uses at a time. Control starts off.

    With a `generator`, a scope swaps its state. Without one, a scope only picks the stream of `next_key`.
    """

    __slots__ = ("_generator", "_handle")

    def __init__(self, seed: int = 42, name: str = "", *, generator: Generator | None = None) -> None:
        self._generator = generator
        if generator is None:
            self._handle = _c.create()
        else:
            self._handle = _c.create((generator.seed, generator.get_state, generator.set_state))
        self.seed(seed, name)

    @property
    def enabled(self) -> bool:
        """The switch that operators consult before they use a stream. It also gates `register`."""
        return _c.enabled(self._handle)

    def enable(self, on: bool = True) -> None:
        """Switch control on or off."""
        _c.enable(self._handle, on)

    def seed(self, seed: int, name: str = "") -> None:
        """Set the seed and label of the streams named from now on, and restart those with this label."""
        _c.seed(self._handle, Key(seed), name)

    def name(
        self,
        mesh: Mesh,
        rank: int,
        *,
        placements: Iterable[Placement] | None = None,
        dims_mapping: Iterable[int] | None = None,
    ) -> str:
        """Find or make `rank`'s stream, from exactly one of `placements` and `dims_mapping`.

        It is the same along replicated and partial axes, and differs along sharded ones.
        """
        return _c.name(self._handle, _locate(mesh, rank, placements, dims_mapping))

    def add(self, name: str, key: Key) -> None:
        """Add a stream by hand. `MismatchError` if the name has another key, or the key another name."""
        _c.add(self._handle, name, check_key(key))

    @property
    def names(self) -> list[str]:
        """Every stream, in the order that they were made."""
        return listed(_c.name_at, self)

    @property
    def current(self) -> str | None:
        """The stream of the innermost scope."""
        return _c.current(self._handle)

    def key(self, name: str) -> Key:
        """The stream's own key."""
        return _c.key(self._handle, name, False)

    def next_key(self, name: str | None = None) -> Key:
        """A fresh key for one draw, from the named stream or else the current one."""
        return _c.key(self._handle, name, True)

    @contextlib.contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Swap the stream in, and save it on the way out. Scopes nest, and survive exceptions."""
        _c.enter(self._handle, name)
        try:
            yield
        finally:
            _c.leave(self._handle)

    def register(self, callback: Callable[[str, Key], object]) -> None:
        """If control is on, call `callback(name, key)` for each stream that is new, reseeded or restored."""
        _c.register(self._handle, callback)

    def save(self) -> str:
        """The whole set as JSON, without its open scopes."""
        return _c.save(self._handle)

    def restore(self, text: str) -> None:
        """Replace the set with a saved one, or leave it unchanged on failure."""
        _c.restore(self._handle, text)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._generator, self.save()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Streams.__init__(self, generator=state[0])
        self.restore(state[1])
