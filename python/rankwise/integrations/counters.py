"""Plain attributes that modules carry from one forward pass into the next, as in `self.calls += 1`.

Each rank would count only its own micro-batches. Many modules also keep what they have last computed, which does no
harm, so only those attributes are watched whose new value the module's code computes from the old, and
which some module reads for another purpose.
"""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator
from types import CodeType
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves


def _carried_by(code: CodeType) -> Iterator[str]:
    is_read_first: dict[str, bool] = {}
    in_statement: set[str] = set()
    for instruction in dis.get_instructions(code) if dis.opmap["STORE_ATTR"] in code.co_code[::2] else ():
        operation, name = instruction.opname, instruction.argval
        if operation == "LOAD_ATTR":
            is_read_first.setdefault(name, True)
            in_statement.add(name)
        elif operation == "STORE_ATTR" and is_read_first.setdefault(name, False) and name in in_statement:
            yield name
        if operation.startswith(("STORE_", "POP_")):
            in_statement.clear()


def _read_by(code: CodeType) -> Iterator[str]:
    """The load in `self.calls += 1`, which follows a copy of `self`, does not count. Text may be for `getattr`."""
    for before, instruction in itertools.pairwise(dis.get_instructions(code)):
        if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and before.opname != "COPY":
            yield instruction.argval
    for constant in code.co_consts:
        yield from (
            _read_by(constant) if isinstance(constant, CodeType) else [constant] * isinstance(constant, str)
        )


def _methods_of(kind: type) -> Iterator[CodeType]:
    for base in kind.__mro__:
        for name, member in vars(base).items() if not base.__module__.startswith("torch.") else ():
            function = member.fget if isinstance(member, property) else member
            if name != "__init__" and inspect.isfunction(function):
                yield from filter(None, [getattr(inspect.unwrap(function), "__code__", None)])


@functools.cache
def read_in(kind: type) -> frozenset[str]:
    """The attributes on which a class's methods can depend. Any other is a mere tally."""
    return frozenset(name for code in _methods_of(kind) for name in _read_by(code))


@functools.cache
def _carried_in(kind: type) -> list[str]:
    if any(base.__module__.startswith("torchmetrics.") for base in kind.__mro__):
        return []  # A metric joins the ranks' counts by itself.
    return sorted({name for code in _methods_of(kind) for name in _carried_by(code)})


def _marks(value: Any) -> list[tuple[Any, int]]:
    leaves = (leaf for leaf in tree_leaves(value) if isinstance(leaf, int | float | torch.Tensor))
    return [
        (leaf, leaf._version if torch.is_tensor(leaf) and not leaf.is_inference() else 0) for leaf in leaves
    ]


def _is_same(before: tuple[Any, int], after: tuple[Any, int]) -> bool:
    (old, version), (new, new_version) = before, after
    if old is new:
        return version == new_version
    if torch.is_tensor(old) and torch.is_tensor(new):
        return torch.equal(old.to(new), new)  # A table may only have moved to the batch's device.
    return type(old) is type(new) and bool(old == new)


class Counters:
    def __init__(
        self, modules: Iterable[nn.Module], refuse: Callable[[str], None], readers: Iterable[type] = ()
    ) -> None:
        """`readers` are other classes whose code may use the modules' attributes."""
        parts: list[Any] = list(modules)
        places = [(module, name) for module in parts for name in _carried_in(module.__class__)]
        kinds = {*(module.__class__ for module in parts), *readers}
        self._places = [place for place in places if any(place[1] in read_in(kind) for kind in kinds)]
        self._refuse = refuse
        self.mark()

    def mark(self) -> None:
        """Before a micro-batch."""
        self._before = [_marks(vars(module).get(name)) for module, name in self._places]

    def check(self) -> None:
        """Refuses a change since `mark`."""
        for (module, name), before in zip(self._places, self._before, strict=True):
            if not all(map(_is_same, before, _marks(vars(module).get(name)))):
                self._refuse(
                    f"each micro-batch changes {type(module).__name__}.{name}, so its value would depend on the number "
                    "of ranks; change it once a step, after the update"
                )
