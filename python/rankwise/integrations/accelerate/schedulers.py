"""Schedulers, which step once a step, whether or not they were prepared or sized for the stock class's habits.

The stock class steps one once for each process, so many scripts multiply its lengths by `num_processes`. That number is
therefore an integer that remembers its part in a product, and such products are looked for in each scheduler.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import math
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from rankwise.integrations.patching import replace

_Slot = tuple[Any, Callable[[Any], object]]


class _Traced:
    single: Any
    """What it would be if it had not been multiplied by the number of ranks."""
    is_divided: bool

    def __reduce_ex__(self, _: Any) -> Any:
        return type(plain := _plain(self)), (plain,)


class _Integer(_Traced, int):
    pass


class _Real(_Traced, float):
    pass


def _plain(value: Any) -> Any:
    return float.__float__(value) if isinstance(value, float) else int.__index__(value)


def _tracing(value: Any, single: Any, is_divided: bool) -> Any:
    made = (_Real if isinstance(value, float) else _Integer)(value)
    made.single, made.is_divided = single, is_divided
    return made


def _compute(operation: Callable[..., Any], *operands: Any) -> Any:
    if not all(isinstance(each, (int, float)) for each in operands):
        return NotImplemented
    singles = [getattr(each, "single", each) for each in operands]
    divides = operation in (operator.truediv, operator.floordiv) and isinstance(operands[1], _Traced)
    if divides:
        singles[1] = _plain(operands[1])
    is_divided = divides or any(getattr(each, "is_divided", False) for each in operands)
    return _tracing(operation(*map(_plain, operands)), operation(*singles), is_divided)


def _teach(operation: Callable[..., Any]) -> None:
    name = operation.__name__
    setattr(_Traced, f"__{name}__", lambda self, *other: _compute(operation, self, *other))
    setattr(_Traced, f"__r{name}__", lambda self, other: _compute(operation, other, self))


for _operation in (operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv):
    _teach(_operation)
for _rounding in (math.ceil, math.floor):
    setattr(
        _Traced, f"__{_rounding.__name__}__", functools.partialmethod(functools.partial(_compute, _rounding))
    )


def traced(ranks: int) -> int:
    return _tracing(ranks, 1, False)  # type: ignore[no-any-return]


def _slots(holder: Any) -> Iterator[_Slot]:
    """The numbers in a scheduler or its function, each with a way to change it."""
    found: list[_Slot] = []
    if isinstance(holder, (dict, list)):
        keys = list(holder) if isinstance(holder, dict) else range(len(holder))
        found = [(holder[key], functools.partial(holder.__setitem__, key)) for key in keys]
    elif isinstance(holder, functools.partial):
        yield from _slots(holder.keywords)
    elif isinstance(holder, types.FunctionType):
        for cell in holder.__closure__ or ():
            with contextlib.suppress(ValueError):  # The cell is empty.
                found.append((cell.cell_contents, functools.partial(setattr, cell, "cell_contents")))
        names = (name for name in holder.__code__.co_names if name in holder.__globals__)
        found += [
            (holder.__globals__[n], functools.partial(holder.__globals__.__setitem__, n)) for n in names
        ]
        found = [slot for slot in found if isinstance(slot[0], (int, float))]
    elif isinstance(holder, LRScheduler):
        yield from _slots(vars(holder))
    for value, change in found:
        yield from [(value, change)] if isinstance(value, (int, float)) else _slots(value)


class Schedulers:
    def __init__(self, refuse: Callable[[str], None]) -> None:
        self._refuse = refuse
        self._unlinked: list[Any] = []
        """Those that would step in every iteration."""
        self.resized: list[LRScheduler] = []
        self._has_quotients = False

    def resize(self, scheduler: Any) -> None:
        """Takes the number of ranks out of its lengths."""
        holder = scheduler.lr_lambdas if isinstance(scheduler, LambdaLR) else scheduler
        slots = list(_slots(holder))
        self._has_quotients |= any(getattr(value, "is_divided", False) for value, _ in slots)
        products = [(value, change) for value, change in slots if getattr(value, "single", value) != value]
        if not (products := [slot for slot in products if isinstance(slot[0], _Traced)]):
            return
        longest = max(value for value, _ in products)
        # A shorter length may be a fraction of a product, which has forgotten that.
        if holder is scheduler or any(type(value) is int and 1 < value < longest for value, _ in slots):
            self._refuse(
                f"this {type(scheduler).__name__}'s length was multiplied by accelerator.num_processes, but under "
                "rankwise it steps once a step on any number of ranks; leave that factor out"
            )
            return
        for value, change in products:
            change(value.single)
        self.resized.append(scheduler)
        move(scheduler, scheduler.last_epoch)

    def start(self, optimizers: Sequence[Any], prepared: Sequence[Any], is_stock_batch: bool) -> None:
        """`is_stock_batch` if a step takes `gradient_accumulation_steps` batches for each rank."""
        served = {id(each.scheduler.optimizer) for each in prepared}
        others = [
            each
            for each in optimizers
            if "initial_lr" in each.param_groups[0] and served.isdisjoint([id(each), id(each.optimizer)])
        ]
        wanted = {id(part) for each in others for part in (each, each.optimizer)}
        # An optimizer does not know its schedulers.
        alive = (each for each in (gc.get_objects() if wanted else ()) if issubclass(type(each), LRScheduler))
        unprepared = [each for each in alive if id(getattr(each, "optimizer", None)) in wanted]
        for scheduler in unprepared:
            self.resize(scheduler)
        self._unlinked = [*unprepared, *(each for each in prepared if not each.step_with_optimizer)]
        if self._has_quotients and not is_stock_batch:
            self._refuse(
                "a scheduler's length was divided by accelerator.num_processes, but the steps of an epoch no longer "
                "depend on it; take them from len(loader) / gradient_accumulation_steps, after prepare()"
            )

    def hold(self, undo: contextlib.ExitStack, listener: Callable[[str], object]) -> None:
        """Until `undo` unwinds, those that Accelerate does not hold back tell `listener` instead of stepping."""
        for scheduler in self._unlinked:
            replace(undo, scheduler, "step", lambda *_, **__: listener("a scheduler's step()"))


def move(scheduler: Any, step: int) -> None:
    """Sets a `LambdaLR` to its rates at that step."""
    scheduler.last_epoch = step
    scheduler._last_lr = [
        rate * rule(step) for rate, rule in zip(scheduler.base_lrs, scheduler.lr_lambdas, strict=True)
    ]
    for group, rate in zip(scheduler.optimizer.param_groups, scheduler._last_lr, strict=True):
        group["lr"] = rate
