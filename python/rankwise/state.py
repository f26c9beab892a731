"""Nested state as JSON with type tags. Nothing is pickled, so decoding runs no code that a file chooses.

What JSON holds exactly stays as it is, and all else becomes `{"$type": TAG, "value": ...}`.

JSON holds `None`, booleans, strings, finite floats, integers up to 2^53 in size, lists, and dictionaries with
string keys. These are the tags of the rest, with their values. They are frozen.

- `int`: hexadecimal, as `"-0x20000000000001"`.
- `float`: `"inf"`, `"-inf"` or `"nan"`.
- `str`: base64 of the UTF-8, for text with a NUL or a lone surrogate.
- `bytes`, `bytearray`: base64.
- `complex`: `[real, imaginary]`.
- `range`: `[start, stop, step]`.
- `path`: the path's text.
- `tuple`, `set`, `frozenset`: a list of the items; a set's are sorted.
- `deque`: `[items, maxlen]`.
- `dict`, `ordered_dict`, `counter`: a list of `[key, value]`. A `defaultdict` comes back as a `dict`.
- `numpy_array`, `numpy_scalar`: `[type such as "<u2", shape, base64 of the row-major bytes]`.
- `external`: `[name, description]`, for a value that is kept elsewhere, such as in the step's tensors.
- `object`: `[kind, class, contents]`, which only a run writes, for the kinds below.

A run's state is one such value for each attached name. An attached object with a `state_dict` is stored as
that alone. No class is imported or called for a file's sake: an object is restored into the one that the
script attached, or built empty from a class that the script has loaded.

The kinds of `object`, and their contents, are:

- `state_dict`, `generator`: its state.
- `fields`: a plain object's or a data class's attributes.
- `container`, `tuple`, `scalar`: another class's mapping, sequence or set; a named tuple's items; a subclass
  of text or of a number.
- `defaultdict`: its entries. In place of a class it has its factory's name, if that is built in.
- `member`, `value`, `code`: an enumeration's member; a type, a device, a date or the like; a function's name.
- `same`: the place where the same object is stored. A place is the attached name and the keys below it,
  joined by `/`.

Parameters that only an optimizer holds are under `NAME/parameters`. The key `/notes` holds what a resume
needs beside the values. A step without it, as version 0.1 wrote, is restored in place, but for tensors that
share memory and were saved unequal.

The notes hold:

- `replaced`, `rebound`: the places that no longer held the attached object or memory, and those of them that
  kept their tensor object.
- `moved`: for a container that changed places, where it was attached.
- `same`: for a tensor that is not as attached, the place whose memory it shared.
- `on_device`, `parameters`, `trainable`, `strides`: how to make such a tensor again.
- `cuts`: if the model was sharded, the dimension that was cut in each such tensor that was a DTensor, or null
  for one held whole.
- `groups`, `initial`: each optimizer's parameters by place, as saved and as attached; the first digests of
  those that only it holds.
- `settings`: the optimizers' and schedulers' numbers as attached.
- `flags`: the `requires_grad` flags and training modes that were changed, `before` the loop under a guard or
  `in_loop`.
- `first_values`: the plain values of the state at the run's first step.
- `habits`: what every step so far has changed.
"""

from __future__ import annotations

import math
import os
from collections import Counter, OrderedDict, defaultdict, deque
from typing import TYPE_CHECKING, Any

import numpy as np

from rankwise.errors import FormatError, InvalidError

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

__all__ = ["decode", "encode"]

_TAG = "$type"
_MAX_DEPTH = 100
_MAX_EXACT_INTEGER = 2**53  # Many readers of JSON hold numbers as doubles.

# A defaultdict's factory is code, so it comes back as a plain dict.
_MAPPINGS: dict[type, str] = {
    dict: "dict",
    defaultdict: "dict",
    OrderedDict: "ordered_dict",
    Counter: "counter",
}
_SETS: dict[type, str] = {set: "set", frozenset: "frozenset"}
SCALARS = frozenset({type(None), bool, int, float, str, complex, range, bytes})


class Opened:
    """An object of a class that is not built in here, as plain state. Decoding never makes the object."""

    def __init__(self, kind: str, class_name: str, contents: Any) -> None:
        self.kind, self.class_name, self.contents = kind, class_name, contents


def child_name(parent: str, key: object) -> str:
    label = _printable(hex(key) if isinstance(key, int) and abs(key) >> 64 else str(key))
    return f"{parent}/{label}" if parent else label


def _tagged(tag: str, value: Any) -> dict[str, Any]:
    return {_TAG: tag, "value": value}


def _to_base64(data: bytes | bytearray) -> str:
    import binascii  # NumPy does not load it, and most programs never get here.

    return binascii.b2a_base64(data, newline=False).decode()


def _from_base64(text: str) -> bytes:
    import binascii

    return binascii.a2b_base64(text, strict_mode=True)


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\0")


def _is_plain_key(key: object) -> bool:
    return type(key) is str and key != _TAG and _printable(key) == key


def _encode_scalar(value: Any) -> Any:
    kind = type(value)
    if kind is int and abs(value) > _MAX_EXACT_INTEGER:
        return _tagged("int", hex(value))
    if kind is float and not math.isfinite(value):
        return _tagged("float", repr(value))
    if kind is str and _printable(value) != value:
        return _tagged("str", _to_base64(value.encode(errors="surrogatepass")))
    if kind is complex:
        return _tagged("complex", [_encode_scalar(value.real), _encode_scalar(value.imag)])
    if kind is range:
        return _tagged("range", [_encode_scalar(bound) for bound in (value.start, value.stop, value.step)])
    if kind in (bytes, bytearray):
        return _tagged(kind.__name__, _to_base64(value))
    return value


class Encoder:
    def __init__(self, external: Callable[[str, Any], Any] | None) -> None:
        self._external = external
        self._names: set[str] = set()

    def encode(self, value: Any, name: str, depth: int) -> Any:
        kind = type(value)
        if kind in SCALARS or kind is bytearray:
            return _encode_scalar(value)
        if depth > _MAX_DEPTH:
            raise InvalidError(
                f'"{name[:80]}..." holds itself, or is over {_MAX_DEPTH} levels deep; flatten it'
            )
        if kind is Opened:
            return _tagged(
                "object",
                [value.kind, value.class_name, Encoder.encode(self, value.contents, name, depth + 1)],
            )
        if kind in _MAPPINGS:
            return self._mapping(value, name, depth)
        if kind is list:
            return self._items(value, name, depth)
        if kind is tuple:
            return _tagged("tuple", self._items(value, name, depth))
        if kind is deque:
            return _tagged("deque", [self._items(value, name, depth), _encode_scalar(value.maxlen)])
        if kind in _SETS:
            # Sorted, since a set's own order differs from one process to the next.
            return _tagged(_SETS[kind], sorted(self._items(value, name, depth), key=repr))
        return self._other(value, name, depth)

    def _child(self, value: Any, parent: str, key: object, depth: int) -> Any:
        return self.encode(value, child_name(parent, key), depth + 1)

    def _items(self, items: Iterable[Any], name: str, depth: int) -> list[Any]:
        return [self._child(item, name, index, depth) for index, item in enumerate(items)]

    def _mapping(self, mapping: dict[Any, Any], name: str, depth: int) -> Any:
        tag = _MAPPINGS[type(mapping)]
        if tag == "dict" and all(map(_is_plain_key, mapping)):
            return {key: self._child(value, name, key, depth) for key, value in mapping.items()}
        pairs = [
            [self._child(key, name, "$key", depth), self._child(value, name, key, depth)]
            for key, value in mapping.items()
        ]
        return _tagged(tag, pairs)

    def _other(self, value: Any, name: str, depth: int) -> Any:
        if self._external is not None and not isinstance(value, np.generic):
            unique, copy = name, 1
            while unique in self._names:  # As under the keys 0 and "0".
                copy += 1
                unique = f"{name}~{copy}"
            description = self._external(unique, value)
            if description is not NotImplemented:
                self._names.add(unique)
                return _tagged("external", [unique, self.encode(description, unique, depth + 1)])
        if (type(value) is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufcmMSU":
            array = np.asarray(value)
            tag = "numpy_scalar" if isinstance(value, np.generic) else "numpy_array"
            return _tagged(tag, [array.dtype.str, list(array.shape), _to_base64(array.tobytes())])
        if type(value).__module__.startswith("pathlib") and isinstance(value, os.PathLike):
            return _tagged("path", _encode_scalar(os.fspath(value)))
        what = f"an array of {value.dtype}" if type(value) is np.ndarray else f"a {type(value).__qualname__}"
        raise InvalidError(
            f'cannot save "{name}", which is {what}; convert it to numbers, text, arrays or plain containers'
        )


def encode(state: Any, name: str = "", external: Callable[[str, Any], Any] | None = None) -> Any:
    """Turn nested state into a value that any JSON library keeps exactly.

    `external(name, value)` is offered NumPy arrays and every type that is not built in here. It keeps the
    value elsewhere, such as in a checkpoint's tensors, and returns any state that `decode` will need for it;
    or it returns `NotImplemented`. Names are distinct: `name` and the keys down to the value, joined by "/".
    """
    return Encoder(external).encode(state, name, 0)


def _make_array(fields: list[Any]) -> Any:
    dtype, shape, data = fields
    if not isinstance(dtype, str) or np.dtype(dtype).kind not in "biufcmMSU":
        raise ValueError(f"{dtype!r} is not a plain type")
    return np.frombuffer(_from_base64(data), dtype).reshape(shape).copy()


def _make_path(text: str) -> Any:
    import pathlib  # Slow to import.

    return pathlib.Path(text)


_MAKERS: dict[str, Callable[[Any], Any]] = {
    "int": lambda text: int(text, 16),
    "float": float,
    "str": lambda text: _from_base64(text).decode(errors="surrogatepass"),
    "complex": lambda parts: complex(*parts),
    "range": lambda bounds: range(*bounds),
    "bytes": _from_base64,
    "bytearray": lambda text: bytearray(_from_base64(text)),
    "path": _make_path,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "deque": lambda fields: deque(*fields),
    "dict": dict,
    "ordered_dict": OrderedDict,
    "counter": lambda pairs: Counter(dict(pairs)),
    "numpy_array": _make_array,
    "numpy_scalar": lambda fields: _make_array(fields)[()],
    "object": lambda fields: Opened(*fields),
    "external": lambda fields: (str(fields[0]), fields[1]),
}


def decode(tree: Any, external: Callable[[str, Any], Any] | None = None) -> Any:
    """The inverse of `encode`. `external(name, description)` gives back each value kept elsewhere."""
    if isinstance(tree, list):
        return [decode(item, external) for item in tree]
    if not isinstance(tree, dict):
        return tree
    if _TAG not in tree:
        return {key: decode(value, external) for key, value in tree.items()}
    tag = tree[_TAG]
    if not isinstance(tag, str) or tag not in _MAKERS:
        raise FormatError(f"the saved state has the unknown type {tag!r}; a newer rankwise may read it")
    fields = decode(tree.get("value"), external)
    try:
        made = _MAKERS[tag](fields)
    except (TypeError, ValueError, LookupError, OverflowError) as error:
        raise FormatError(f'the saved state has a malformed "{tag}": {error}') from None
    if tag != "external":
        return made
    if external is None:
        raise InvalidError(
            f'"{made[0]}" was kept outside the state; give decode() a function that fetches it'
        )
    return external(*made)
