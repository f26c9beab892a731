"""One walk over a run's state, which gives its JSON, its arrays, and the object at each place."""

from __future__ import annotations

import os
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Collection, Mapping
from typing import Any

from rankwise import state
from rankwise.attached import objects

CONTAINERS = frozenset({dict, OrderedDict, Counter, list, deque, set, bytearray})
"""The mutable ones that `state.encode` knows."""


class Listing(state.Encoder):
    """A place's name is the name that was attached and the keys down to it, joined by "/"."""

    def __init__(self, attached: Mapping[str, Any], describe: Callable[[Any], str | None]) -> None:
        super().__init__(self._keep_array)
        self._describe = describe
        self.arrays: dict[str, Any] = {}
        self.objects: dict[str, Any] = {}
        """The containers and other objects. They stay alive, so that no two have had one `id`."""
        self.kinds: dict[str, str] = {}
        """How each object was opened, if it is no plain container."""
        self.lent: set[str] = set()
        """The places inside what a `state_dict` gave, which only its object may change."""
        self._first_places = {id(value): name for name, value in reversed(list(attached.items()))}
        self._is_lent = False
        self.tree = {name: self._encode_attached(value, name) for name, value in attached.items()}

    def _keep_array(self, name: str, value: Any) -> Any:
        kind = self._describe(value)
        if kind is None:
            return NotImplemented
        self.arrays[name] = value
        if self._is_lent:
            self.lent.add(name)
        return kind

    def _encode_attached(self, value: Any, name: str) -> Any:
        self._first_places[id(value)] = name
        tree = self.encode(value, name, 0)
        return tree["value"][2] if self.kinds.get(name) == "state_dict" else tree

    def encode(self, value: Any, name: str, depth: int) -> Any:
        kind = type(value)
        if kind in objects.PLAIN:
            return self.encode(objects.PLAIN[kind](value), name, depth)
        is_simple = kind in state.SCALARS or kind in (tuple, frozenset) or isinstance(value, os.PathLike)
        if is_simple or self._describe(value):
            return super().encode(value, name, depth)
        self.objects[name] = value
        if self._is_lent:
            self.lent.add(name)
        if kind in CONTAINERS and self._is_lent:
            return super().encode(value, name, depth)
        if (first := self._first_places.get(id(value), name)) != name:
            return super().encode(state.Opened("same", "", first), name, depth)
        opened = None if kind in CONTAINERS else objects.open_up(value)
        # A container that a state_dict gave is handed back as a copy, so no other place may refer to it.
        is_copy = self._is_lent and isinstance(value, Collection) and not objects.has_state_dict(value)
        if opened is None or (opened.kind in objects.MUTABLE_KINDS and not is_copy):
            self._first_places[id(value)] = name
        if opened is None:
            return super().encode(value, name, depth)
        self.kinds[name] = opened.kind
        was_lent, self._is_lent = self._is_lent, self._is_lent or opened.kind in ("state_dict", "generator")
        try:
            # What a state_dict gives may itself be of any kind, so it is not opened again under the same name.
            if isinstance(opened.contents, Mapping) and type(opened.contents) not in CONTAINERS:
                opened.contents = dict(opened.contents)
            return super().encode(opened, name, depth)
        finally:
            self._is_lent = was_lent
