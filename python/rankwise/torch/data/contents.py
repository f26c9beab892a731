"""What a sample or a batch holds, in a form that can be compared between readings, ranks and starts."""

from __future__ import annotations

import collections
import contextlib
import copy
import dataclasses
import enum
import os
import re
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np
import torch

from rankwise.digests import digest, named_digest
from rankwise.errors import InvalidError
from rankwise.torch.tensors import raw_bytes, tensor_digest

Fields = dict[str, Any]
"""The numbers, text and plain arrays in a value, by their paths in it."""

_STAMP = re.compile(r"(?=\S{0,80}\d)[!-~]{1,80}( [\d:.+-]{1,30})?")


def _is_plain(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)


def _is_numeric(array: np.ndarray[Any, Any]) -> bool:
    return array.dtype.kind in "biuf" and array.itemsize <= 8


def content_digest(value: Any, path: str = "", with_text: bool = True) -> int:
    """Of numbers, text and the CPU's dense arrays, in lists, tuples and mappings. It is frozen, for traces."""
    if isinstance(value, torch.Tensor):
        with contextlib.suppress(InvalidError):  # A type that the library lacks.
            return named_digest(path, tensor_digest(value)) if _is_plain(value) else 0
    if isinstance(value, np.ndarray) and _is_numeric(value):
        return named_digest(path, digest(value))
    if isinstance(value, (int, float, str, bytes) if with_text else (int, float)):
        return named_digest(f"{path}={value!a}", 0)
    parts = (
        value.items()
        if isinstance(value, Mapping)
        else enumerate(value if isinstance(value, (list, tuple)) else ())
    )
    return sum(content_digest(part, f"{path}/{name!a}", with_text) for name, part in parts) % 2**64


def _simplified_tensor(tensor: torch.Tensor) -> Any:
    if tensor.is_meta:
        return None
    if tensor.is_nested:
        return tensor.unbind()
    if tensor.is_quantized:
        return tensor.dequantize()
    if tensor.layout != torch.strided:
        sparse = tensor.to_sparse().coalesce()
        return sparse.indices(), sparse.values()
    return tensor.cpu()


def _simplified(value: Any) -> Any:
    """The same contents in types that `content_digest` knows, if there are any such."""
    if isinstance(value, torch.Tensor):
        return _simplified_tensor(value)
    if isinstance(value, np.generic):
        return _simplified(value.item()) if value.dtype.kind in "biufUS" else repr(value)
    if isinstance(value, np.ndarray):
        return value if _is_numeric(value) else value.tolist()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, (bytes, bytearray, memoryview)):
        return np.frombuffer(bytes(value), np.uint8)
    if isinstance(value, (complex, enum.Enum, range, collections.UserString)):
        return repr(value)
    if isinstance(value, Set):
        return sorted(repr(item) for item in value if isinstance(item, (int, float, str, bytes, tuple)))
    if hasattr(type(value), "__array_interface__"):  # As a PIL image has.
        return _simplified(np.asarray(value))
    if hasattr(type(value), "to_numpy"):  # As the rows and columns of tables have.
        with contextlib.suppress(Exception):
            return _simplified(value.to_numpy())
    return value


def _attributes(value: Any) -> Iterable[tuple[str, Any]]:
    if callable(value) or isinstance(value, types.ModuleType):
        return ()
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    found = {name: getattr(value, name, None) for name in slots} | getattr(value, "__dict__", {})
    return [(name, part) for name, part in found.items() if not name.startswith("_")]


def _walk(value: Any, path: str, around: tuple[int, ...], in_object: bool) -> Iterator[tuple[str, Any]]:
    if id(value) in around:
        return
    around = (*around, id(value))
    if type(value) not in (int, float, str):
        value = _simplified(value)
    parts: Iterable[tuple[Any, Any]] = ()
    if isinstance(value, (torch.Tensor, np.ndarray, int, float, str)):
        yield path, value
    elif isinstance(value, Mapping):
        parts = value.items()
    elif isinstance(value, Sequence):
        parts = enumerate(value)
    elif dataclasses.is_dataclass(value) or isinstance(value, types.SimpleNamespace):
        parts = _attributes(value)
    elif not in_object:
        # An object that another one refers to may be anything, such as the whole data set.
        parts, in_object = _attributes(value), True
    for name, part in parts:
        yield from _walk(part, f"{path}/{name!a}", around, in_object)


def fields_of(value: Any) -> Fields:
    """Looks into every kind of row, and into the public attributes of other objects."""
    fields: Fields = {}
    with contextlib.suppress(Exception):  # What cannot be looked into may still be trained on.
        fields.update(_walk(value, "", (), False))
    return fields


def holds_array(fields: Fields) -> bool:
    return any(isinstance(value, (torch.Tensor, np.ndarray)) and value.ndim for value in fields.values())


def is_stamp(value: Any) -> bool:
    """Text such as a time, a UUID or a host's name. Beside an array, it is no part of what is trained on."""
    return isinstance(value, str) and _STAMP.fullmatch(value) is not None


def field_digest(path: str, value: Any) -> int:
    """For one value of `fields_of`."""
    return content_digest(value, path) or named_digest(path, digest(raw_bytes(value)))


def digests_of(fields: Fields, with_stamps: bool = True) -> dict[str, int]:
    return {
        path: field_digest(path, part) for path, part in fields.items() if with_stamps or not is_stamp(part)
    }


def differing(first: dict[str, int], second: dict[str, int]) -> list[str]:
    return [path for path in first | second if first.get(path) != second.get(path)]


def spare_copy(value: Any) -> Any:
    """A copy for a collator that changes its samples. `deepcopy` would copy all that a tensor is a view of."""
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    if isinstance(value, np.ndarray):
        return value.copy()
    if type(value) in (list, tuple):
        return type(value)(map(spare_copy, value))
    if isinstance(value, (dict, collections.UserDict)):
        with contextlib.suppress(Exception):  # One that is frozen needs no copy.
            spare = copy.copy(value)
            for name, part in value.items():
                spare[name] = spare_copy(part)
            return spare
    return value
