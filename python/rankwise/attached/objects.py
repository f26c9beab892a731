"""The objects that scripts keep in their state, as plain values, without pickle.

A checkpoint never chooses code to run. An object is restored into the one that the script made, or else built without
calling its class, from a class that the script has loaded already.
"""

from __future__ import annotations

import argparse
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import inspect
import logging
import random
import sys
import types
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from rankwise.state import Opened


class Value(NamedTuple):
    """A type whose objects never change."""

    to_plain: Callable[[Any], Any]
    from_plain: Callable[[Any], Any]


class Stateful(NamedTuple):
    """A type whose state has methods of its own, as a generator's has."""

    get: Callable[[Any], Any]
    set: Callable[[Any, Any], object]
    make: Callable[[Any], Any]
    """An object that will take this state."""


def _make_numpy_bits(state: Any) -> np.random.BitGenerator:
    kinds: list[Any] = np.random.BitGenerator.__subclasses__()
    made: np.random.BitGenerator = {kind.__name__: kind for kind in kinds}[state["bit_generator"]](0)
    return made


# A framework adds its own types to these.
PLAIN: dict[type, Callable[[Any], Any]] = {}
VALUES: dict[type, Value] = {
    np.dtype: Value(str, np.dtype),
    slice: Value(lambda value: [value.start, value.stop, value.step], lambda bounds: slice(*bounds)),
    decimal.Decimal: Value(str, decimal.Decimal),
    fractions.Fraction: Value(str, fractions.Fraction),
    datetime.datetime: Value(datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    datetime.date: Value(datetime.date.isoformat, datetime.date.fromisoformat),
    datetime.timedelta: Value(
        lambda value: [value.days, value.seconds, value.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
}
STATEFUL: dict[type, Stateful] = {
    random.Random: Stateful(random.Random.getstate, random.Random.setstate, lambda _: random.Random(0)),
    np.random.RandomState: Stateful(
        lambda generator: generator.get_state(legacy=False),
        np.random.RandomState.set_state,
        lambda state: np.random.RandomState(_make_numpy_bits(state)),
    ),
    np.random.Generator: Stateful(
        lambda generator: generator.bit_generator.state,
        lambda generator, state: setattr(generator.bit_generator, "state", state),
        lambda state: np.random.Generator(_make_numpy_bits(state)),
    ),
}
COPYABLE: list[type] = []
"""The classes with a `state_dict` whose objects a resume may make by copying an attached one."""
STATE_DICTS: dict[type, Callable[[Any], Any]] = {}
"""For the classes whose `state_dict` is not saved as it comes, what gives the one to save."""
FACTORIES = {kind.__name__: kind for kind in (bool, int, float, str, list, tuple, set, dict)}
MUTABLE_KINDS = ("state_dict", "generator", "fields", "container", "defaultdict")
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)


def class_name(kind: Any) -> str:
    """A script's main module is `__mp_main__` in the ranks that multiprocessing spawns."""
    return f"{kind.__module__}:{kind.__qualname__}".replace("__mp_main__:", "__main__:")


def loaded_data_class(name: str) -> type | None:
    """The enumeration, named tuple, data class or namespace of that name, if its module has been imported."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if not isinstance(found, type):
        return None
    is_data = issubclass(found, (enum.Enum, tuple)) or dataclasses.is_dataclass(found) or found in _NAMESPACES
    return found if is_data else None


def is_copyable(value: Any) -> bool:
    return isinstance(value, tuple(COPYABLE))


def has_state_dict(value: Any) -> bool:
    # Looked up on the class first, since some configuration objects make up any attribute that they are asked for.
    if isinstance(value, type) or (isinstance(value, Mapping) and not hasattr(type(value), "state_dict")):
        return False
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


def state_dict_of(value: Any) -> Any:
    for kind, give in STATE_DICTS.items():
        if isinstance(value, kind):
            return give(value)
    return value.state_dict()


def _fields(value: Any) -> dict[str, Any] | None:
    """All that the object holds, if that is its attributes."""
    if isinstance(value, types.SimpleNamespace):
        return dict(vars(value))
    if dataclasses.is_dataclass(value) and not hasattr(value, "__dict__"):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    kind: Any = type(value)
    is_plain = kind.__new__ is object.__new__ and not any(
        vars(base).get("__slots__") for base in kind.__mro__
    )
    return dict(vars(value)) if is_plain and hasattr(value, "__dict__") else None


def open_up(value: Any) -> Opened | None:
    """None for what `state.encode` knows already, or cannot save."""
    kind = type(value)
    name = class_name(kind)
    if has_state_dict(value):
        return Opened("state_dict", name, state_dict_of(value))
    if isinstance(value, enum.Enum):
        return Opened("member", name, value.value if isinstance(value, enum.Flag) else value.name)
    if inspect.isroutine(value) or isinstance(
        value, (type, functools.partial, logging.Logger, types.ModuleType)
    ):
        return Opened("code", name, getattr(getattr(value, "func", value), "__qualname__", ""))
    for base in kind.__mro__:
        if base in VALUES:
            return Opened("value", class_name(base), VALUES[base].to_plain(value))
        if base in STATEFUL:
            return Opened("generator", class_name(base), STATEFUL[base].get(value))
    if kind is defaultdict:
        factory = getattr(value.default_factory, "__name__", "None")
        return Opened("defaultdict", factory if factory in (*FACTORIES, "None") else "", dict(value))
    if kind.__module__ in ("builtins", "numpy") or isinstance(value, (np.ndarray, np.generic)):
        return None
    for scalar in str, int, float:
        if isinstance(value, scalar):
            return Opened("scalar", name, scalar(value))
    if isinstance(value, tuple):
        return Opened("tuple", name, list(value))
    for interface, plain in (Mapping, dict), (Sequence, list), (Set, set):
        if isinstance(value, interface):
            return Opened("container", name, plain(value))
    fields = _fields(value)
    return None if fields is None else Opened("fields", name, fields)
