"""The numbers in optimizers' `param_groups`, for the trace."""

from __future__ import annotations

import itertools
import numbers
import operator
from collections.abc import Callable, Mapping
from typing import Any

_LONGEST_LIST = 8


def _can_change_in_place(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_can_change_in_place, value))
    return isinstance(value, list) or _is_host_scalar(value)


def _is_host_scalar(value: Any) -> bool:
    """Reading a tensor from a GPU would wait for all the work that is queued there."""
    return getattr(value, "shape", None) in ((), (1,)) and getattr(value, "is_cpu", True)


class Hyperparameters:
    """Reports numbers under names such as "optimizer/0/lr". Most stay the same objects, and cost little."""

    def __init__(self, objects: Mapping[str, Any], report: Callable[[str, float], None]) -> None:
        self._optimizers = {name: value for name, value in objects.items() if hasattr(value, "param_groups")}
        self._report = report
        # Each group's values when it was last read, and its keys whose values may change in place.
        self._known: dict[tuple[str, int], tuple[tuple[Any, ...], list[str]]] = {}

    def read(self) -> None:
        """Report all that may have changed since the last call."""
        for name, optimizer in self._optimizers.items():
            for number, group in enumerate(optimizer.param_groups):
                values = tuple(group.values())
                before, watched = self._known.get((name, number), ((), []))
                if len(before) != len(values):
                    before, watched = (self,) * len(values), []
                for key in itertools.compress(group, map(operator.is_not, values, before)):
                    if type(value := group[key]) is float:
                        self._report(f"{name}/{number}/{key}", value)
                    elif key in ("params", "param_names") or key in watched:
                        continue
                    elif _can_change_in_place(value):
                        watched.append(key)
                    else:
                        self._report_all(f"{name}/{number}/{key}", value)
                for key in watched:
                    self._report_all(f"{name}/{number}/{key}", group.get(key))
                self._known[name, number] = values, watched

    def _report_all(self, name: str, value: Any, may_nest: bool = True) -> None:
        if isinstance(value, list | tuple):
            # A long list is no setting, but has an item for each parameter.
            for index, item in enumerate(value if may_nest and len(value) <= _LONGEST_LIST else ()):
                self._report_all(f"{name}/{index}", item, False)
            return
        if _is_host_scalar(value):
            value = value.item()
        if isinstance(value, numbers.Real):
            self._report(name, float(value))
