"""Putting saved values back where the script will look for them.

One rule decides: a place is restored in place if, at the save, it still held the object that `attach` had found there.
The script's other names for that object then see what they saw before. Any other place gets an object of its own.
"""

from __future__ import annotations

import copy
import dataclasses
import enum
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence
from typing import Any, NoReturn

from rankwise.attached import objects
from rankwise.attached.listing import CONTAINERS, Listing
from rankwise.errors import MismatchError, StateError
from rankwise.state import SCALARS, Opened, child_name


def needs_a_model(name: str, what: str) -> str:
    return (
        f'"{name}" holds {what}, which a resume cannot make by itself; make it before run.attach(), at that place in '
        "the state, or keep plain numbers, text, arrays and containers there"
    )


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and type(one) in SCALARS and one == other)


def _shapes(state: Mapping[str, Any]) -> dict[str, Any]:
    return {key: getattr(value, "shape", None) for key, value in state.items()}


def _holds(container: Any, items: Any) -> bool:
    if isinstance(items, dict):
        return list(container) == list(items) and all(_is_same(container[key], items[key]) for key in items)
    return len(container) == len(items) and all(map(_is_same, container, items))


def _fill(container: Any, items: Any) -> Any:
    # A configuration's containers are often read-only, and then hold the same as before.
    if _holds(container, items):
        return container
    container.clear()
    if isinstance(container, MutableMapping):
        for key, value in items.items():
            container[key] = value
    elif isinstance(container, MutableSequence):
        container.extend(items)
    else:
        container |= items
    return container


class Restorer:
    def __init__(
        self,
        attached: Listing,
        replaced: set[str],
        moved: Mapping[str, str],
        load_state: Callable[[str, Any, Any], None],
    ) -> None:
        """`attached` is the state as this start attached it. `load_state` serves objects with a `state_dict`.

        `moved` gives, for a container that the run has moved, the place where it was attached.
        """
        self._attached, self._replaced, self._load_state = attached, replaced - moved.keys(), load_state
        self._moved = moved
        self._restored = {name: attached.objects[name] for name in attached.tree if name in attached.objects}
        self._classes = {objects.class_name(type(value)): type(value) for value in attached.objects.values()}
        self._filled: set[int] = set()
        self._is_lent = False

    def restore_attached(self, name: str, saved: Any) -> None:
        target = self._attached.objects[name]
        if self._attached.kinds.get(name) == "state_dict":
            is_repeated = type(saved) is Opened and saved.kind == "same"
            saved = saved if is_repeated else Opened("state_dict", "", saved)
        if self.restore(saved, name) is not target:
            raise MismatchError(f'"{name}" was not saved as a {type(target).__qualname__}; attach the same')

    def restore(self, saved: Any, name: str, like: Any = None) -> Any:
        """`like` is what a `defaultdict` would have made for this place."""
        kind = type(saved)
        if kind is Opened:
            restored = self._restored[name] = self._object(
                saved, name, self._attached.objects.get(name, like)
            )
            return restored
        if kind is tuple:
            return tuple(self._items(saved, name))
        if kind not in CONTAINERS:
            return saved
        return self._container(saved, name, self._attached.objects.get(self._moved.get(name, name), like))

    def _items(self, saved: Any, name: str) -> list[Any]:
        return [
            item if type(item) in SCALARS else self.restore(item, child_name(name, index))
            for index, item in enumerate(saved)
        ]

    def _entries(self, saved: Mapping[Any, Any], name: str, factory: Any = None) -> dict[Any, Any]:
        def like(value: Any) -> Any:
            has_factory = type(value) is Opened and value.kind == "defaultdict"
            return factory() if factory and has_factory else None

        keys = [self.restore(key, child_name(name, "$key")) for key in saved]
        return {
            key: self.restore(value, child_name(name, key), like(value))
            for key, value in zip(keys, saved.values(), strict=True)
        }

    def _may_fill(self, name: str, present: Any) -> bool:
        """What a `state_dict` gave may be the object's own, which its `load_state_dict` could clear before reading."""
        if present is None or self._is_lent or name in self._replaced or id(present) in self._filled:
            return False
        self._filled.add(id(present))
        return True

    def _container(self, saved: Any, name: str, present: Any, empty: Any = None) -> Any:
        is_mapping = isinstance(saved, dict)
        factory = (
            getattr(empty if empty is not None else present, "default_factory", None) if is_mapping else None
        )
        if empty is None:
            is_default = type(present) is defaultdict and type(saved) is dict
            empty = defaultdict(factory) if is_default else saved.copy()
        fits = type(present) is type(empty) and (type(saved) is not deque or present.maxlen == saved.maxlen)
        # Named before it is filled, since it may hold itself.
        target = self._restored[name] = present if fits and self._may_fill(name, present) else empty
        items: Any = self._entries(saved, name, factory) if is_mapping else self._items(saved, name)
        return _fill(target, set(items) if type(saved) is set else items)

    def _object(self, saved: Opened, name: str, present: Any) -> Any:
        kind, class_name, contents = saved.kind, saved.class_name, saved.contents
        if kind == "same":
            return self._restored.get(contents, self._attached.objects.get(contents))
        if kind == "defaultdict":
            return self._container(contents, name, present, defaultdict(_factory(class_name, name, present)))
        if kind == "value":
            return _by_name(objects.VALUES, class_name, name).from_plain(contents)
        if kind == "code":
            found = None if present is None else objects.open_up(present)
            return present if found and vars(found) == vars(saved) else _refuse(name, f"the code {contents}")
        if kind in ("state_dict", "generator"):
            return self._stateful(saved, name, present)
        if present is not None and objects.class_name(type(present)) != class_name:
            present = None
        if kind == "container":
            return self._foreign_container(contents, name, present)
        if kind == "scalar":
            return present if present == contents else contents
        return self._data(saved, name, present)

    def _stateful(self, saved: Opened, name: str, present: Any) -> Any:
        if saved.kind == "state_dict" and saved.class_name:
            present = self._taker_of(saved, name)
        self._restored[name] = present
        was_lent, self._is_lent = self._is_lent, True
        contents = (
            self.restore(saved.contents, name) if type(saved.contents) is not Opened else saved.contents
        )
        self._is_lent = was_lent
        if saved.kind == "state_dict":
            self._load_state(name, present, contents)
            return present
        methods = _by_name(objects.STATEFUL, saved.class_name, name)
        fits = self._attached.kinds.get(name) == "generator" and name not in self._replaced
        generator = present if fits else methods.make(contents)
        methods.set(generator, contents)
        return generator

    def _taker_of(self, saved: Opened, name: str) -> Any:
        """The object that was attached at the place for its own sake, or else a copy of one of its kind."""
        fitting = {
            place: value
            for place, value in self._attached.objects.items()
            if self._attached.kinds.get(place) == "state_dict"
            and objects.class_name(type(value)) == saved.class_name
        }
        if name in fitting:
            return fitting[name]
        for model in filter(objects.is_copyable, fitting.values()):
            if _shapes(objects.state_dict_of(model)) == _shapes(saved.contents):
                return copy.deepcopy(model)
        _refuse(name, f"a {saved.class_name.partition(':')[2]}")

    def _foreign_container(self, saved: Any, name: str, present: Any) -> Any:
        """Without one of its class to restore into, it comes back as a plain one."""
        items: Any = self._entries(saved, name) if isinstance(saved, dict) else self._items(saved, name)
        items = set(items) if type(saved) is set else items
        if present is not None and (_holds(present, items) or self._may_fill(name, present)):
            return _fill(present, items)
        return items

    def _data(self, saved: Opened, name: str, present: Any) -> Any:
        kind: Any = self._classes.get(saved.class_name) or objects.loaded_data_class(saved.class_name)
        if saved.kind == "tuple":
            items = self._items(saved.contents, name)
            return tuple.__new__(kind, items) if hasattr(kind, "_fields") else tuple(items)
        if kind is None:
            _refuse(name, f"a {saved.class_name.partition(':')[2]}")
        if saved.kind == "member":
            return kind(saved.contents) if issubclass(kind, enum.Flag) else kind.__members__[saved.contents]
        keeps = present is not None and name not in self._replaced
        target = self._restored[name] = present if keeps else kind.__new__(kind)
        fields = self._entries(saved.contents, name)
        if dataclasses.is_dataclass(target) and not hasattr(target, "__dict__"):
            for field, value in fields.items():
                object.__setattr__(target, field, value)
        else:
            _fill(vars(target), fields)
        return target


def _refuse(name: str, what: str) -> NoReturn:
    raise MismatchError(needs_a_model(name, what))


def _by_name(table: Mapping[type, Any], class_name: str, name: str) -> Any:
    found = [entry for kind, entry in table.items() if objects.class_name(kind) == class_name]
    return found[0] if found else _refuse(name, f"a {class_name}")


def _factory(label: str, name: str, present: Any) -> Callable[[], Any] | None:
    def unknown() -> NoReturn:
        raise StateError(needs_a_model(name, "a defaultdict with a factory of the script's own"))

    if label:
        return objects.FACTORIES.get(label)
    return present.default_factory if type(present) is defaultdict else unknown
