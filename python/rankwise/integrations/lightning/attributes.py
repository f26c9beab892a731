"""The plain attributes that a script keeps on its module, such as a list of outputs or a count."""

from __future__ import annotations

import collections
import copy
import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from rankwise.integrations.lightning import packages

Path = tuple[Any, ...]
"""The holder's number, the attribute's name, and keys in dictionaries."""

_MOST_KEYS, _MOST_BYTES, _DEEPEST = 1024, 1 << 16, 4  # Every micro-batch pays for the watch.
_MUTABLE = (torch.Tensor, np.ndarray, list, set, dict, collections.deque)


@functools.cache
def _stock_names(kind: type) -> frozenset[str]:
    later = ["_hparams", "_hparams_initial", "_compiled_call_impl", "_trainer", "log", "log_dict"]
    return frozenset([*vars(packages.of(kind).load().LightningModule()), *later])


def own_names(holder: object) -> set[str]:
    """Those that the script has added to its module, or to a callback."""
    kind: Any = type(holder)
    return set(vars(holder)) - _stock_names(kind)


def _is_opened(value: Any, path: Path) -> bool:
    return isinstance(value, dict) and len(value) <= _MOST_KEYS and len(path) < _DEEPEST


def _mark(value: Any) -> Any:
    """It differs after a change in place."""
    if isinstance(value, torch.Tensor):
        return value.flatten()[:_MOST_BYTES].tolist() if value.is_inference() else value._version
    if isinstance(value, np.ndarray):
        return value.flat[:_MOST_BYTES].tobytes()
    if isinstance(value, collections.deque):
        return len(value), value and id(value[-1])
    if isinstance(value, list):
        return len(value), value[:_MOST_KEYS]
    return len(value) if isinstance(value, _MUTABLE) else None


def _is_same(old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) and isinstance(old, int | float | str) and old == new)


def _container(holders: list[Any], path: Path) -> dict[Any, Any]:
    found: dict[Any, Any] = vars(holders[path[0]])
    for key in path[1:-1]:
        found = found[key]
    return found


def append(holders: list[Any], appended: Mapping[Path, list[Any]]) -> None:
    for path, items in appended.items():
        _container(holders, path).setdefault(path[-1], []).extend(items)


class _Place(NamedTuple):
    container: dict[Any, Any]
    value: Any
    mark: Any


class Changes(NamedTuple):
    appended: dict[Path, list[Any]]
    created: dict[Path, Any]
    """What was absent, or None."""
    others: list[Path]


class Attributes:
    """As they are now. A watch that `can_undo` keeps copies, and covers the module's own buffers too."""

    def __init__(self, holders: list[Any], can_undo: bool = False) -> None:
        self._holders, self._can_undo = holders, can_undo
        self._places = dict(self._survey())
        self._copies = {
            path: place.value.clone() if torch.is_tensor(place.value) else copy.copy(place.value)
            for path, place in self._places.items()
            if can_undo and isinstance(place.value, _MUTABLE) and not _is_opened(place.value, path)
        }

    def _survey(self) -> Iterator[tuple[Path, _Place]]:
        for number, holder in enumerate(self._holders):
            for name in own_names(holder) | ({"_buffers"} if self._can_undo else set()):
                yield from self._walk(vars(holder), (number, name))

    def _walk(self, container: dict[Any, Any], path: Path) -> Iterator[tuple[Path, _Place]]:
        value = container[path[-1]]
        is_opened = _is_opened(value, path)
        yield path, _Place(container, value, None if is_opened else _mark(value))
        for key in value if is_opened else ():
            yield from self._walk(value, (*path, key))

    def changes(self) -> Changes:
        found, now = Changes({}, {}, []), dict(self._survey())
        for path, (_, value, mark) in now.items():
            if (old := self._places.get(path)) is None and len(path) > 2 and path[:-1] not in self._places:
                continue  # It is part of what is new.
            if old is None and len(path) > 2 and type(value) is list:
                found.appended[path] = value
            elif old is None or (old.value is None and value is not None):
                found.created[path] = value
            elif not _is_same(old.value, value):
                found.others.append(path)
            elif not isinstance(value, list):
                found.others.extend([path] if mark != old.mark else [])
            elif len(value) < old.mark[0] or not all(map(_is_same, old.mark[1], value)):
                found.others.append(path)
            elif len(value) > old.mark[0]:
                found.appended[path] = value[old.mark[0] :]
        found.others.extend(self._places.keys() - now.keys())
        return found

    def take_back(self, appended: Mapping[Path, list[Any]]) -> None:
        for path in appended:
            if place := self._places.get(path):
                del place.value[place.mark[0] :]
            else:
                del _container(self._holders, path)[path[-1]]

    def undo(self, changes: Changes) -> None:
        """Of all but what was appended."""
        for path in (*changes.created, *changes.others):
            if place := self._places.get(path):
                place.container[path[-1]] = self._copies.get(path, place.value)
        for path in changes.created.keys() - self._places.keys():
            _container(self._holders, path).pop(path[-1], None)

    def name(self, path: Path) -> str:
        return f"{type(self._holders[path[0]]).__name__}.{path[1]}" + "".join(
            f"[{key!r}]" for key in path[2:]
        )
