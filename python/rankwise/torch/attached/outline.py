"""Telling whether attached objects have changed, at a cost that follows from their number and not their size."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Container, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from rankwise.attached import objects
from rankwise.digests import digest
from rankwise.state import SCALARS
from rankwise.torch.dtensors import local_of, version_of
from rankwise.torch.tensors import digests

_LONG, _TAIL = 64, 4


class Everything:
    def __contains__(self, name: object) -> bool:
        return True


EVERYTHING = Everything()


def attributes_of(value: Any) -> Any:
    """A `state_dict` may copy all that its object holds, so the attributes stand in for it."""
    has_own = (
        objects.has_state_dict(value) and not isinstance(value, nn.Module) and hasattr(value, "__dict__")
    )
    return vars(value) if has_own else value


class Outline:
    """A mark for each place, and a digest for the tensors that `by_content` names.

    A tensor's mark is its address and version, which miss a change through `.data`, and also show a write that has
    changed nothing. Unless the outline is `whole`, only the length and the end of a long container count.
    """

    def __init__(
        self,
        parts: Mapping[str, Any],
        passed_over: Container[int],
        by_content: Container[str] = (),
        whole: bool = False,
    ) -> None:
        self.marks: dict[str, Any] = {}
        self.tensors: dict[str, torch.Tensor] = {}
        self.hollow: set[str] = set()
        """The sharded tensors of which this rank holds nothing, so that it cannot see them change."""
        self._passed_over, self._by_content, self._whole = passed_over, by_content, whole
        self._seen: dict[int, Any] = {}
        for name, value in parts.items():
            self._add(name, value)
        self.digests = digests(self.tensors) if self.tensors else {}
        self.sizes = {name: tensor.numel() for name, tensor in self.tensors.items()}
        self.tensors, self._seen = {}, {}

    def changed_since(self, earlier: Outline) -> list[str]:
        def differs(name: str) -> bool:
            if name in self.digests and name in earlier.digests:
                return self.digests[name] != earlier.digests[name]
            return (
                name not in self.marks or name not in earlier.marks or self.marks[name] != earlier.marks[name]
            )

        if self.marks == earlier.marks and self.digests == earlier.digests:
            return []
        return list(filter(differs, earlier.marks | self.marks))

    def misleading(self, earlier: Outline) -> list[str]:
        """The tensors whose marks and contents disagree on whether they have changed."""
        return [
            name
            for name in self.digests.keys() & earlier.digests.keys()
            if (self.digests[name] == earlier.digests[name]) != (self.marks[name] == earlier.marks[name])
        ]

    def _add(self, name: str, value: Any) -> None:
        kind = type(value)
        if kind in SCALARS or isinstance(value, np.generic):
            self.marks[name] = value if value == value else "nan"
        elif isinstance(value, torch.Tensor):
            if value.layout == torch.strided and not value.is_meta:
                local = local_of(value)
                self.marks[name] = local.data_ptr(), 0 if value.is_inference() else version_of(value)
                if local is not value and not local.numel():
                    self.hollow.add(name)
                if name in self._by_content:
                    self.tensors[name] = value
        elif isinstance(value, np.ndarray):
            sample = value if self._whole else value.flat[: _LONG * _LONG]
            self.marks[name] = value.shape, digest(np.frombuffer(sample.tobytes(), np.uint8))
        elif id(value) not in self._passed_over and id(value) not in self._seen:
            self._seen[id(value)] = value
            self._add_parts(name, value)

    def _add_parts(self, name: str, value: Any) -> None:
        entries: Iterable[tuple[Any, Any]]
        if isinstance(value, nn.Module):
            entries = itertools.chain(value.named_parameters(), value.named_buffers())
        elif isinstance(value, (dict, list, tuple, deque)):
            # A full deque keeps its length.
            self.marks[name] = [len(value), id(value[-1])] if type(value) is deque and value else len(value)
            entries = value.items() if isinstance(value, dict) else enumerate(value)
            if len(value) > _LONG and not self._whole:
                ends = reversed(value.values() if isinstance(value, dict) else value)
                entries = zip(range(-1, -1 - _TAIL, -1), ends, strict=False)
        elif isinstance(value, (set, frozenset, bytearray)):
            self.marks[name] = value.copy() if self._whole or len(value) <= _LONG else len(value)
            return
        else:
            opened = objects.open_up(value)
            entries = () if opened is None else [(".", opened.contents)]
        for key, item in entries:
            self._add(name if key == "." else f"{name}/{key}", item)
