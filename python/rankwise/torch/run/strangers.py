"""Optimizers, schedulers and scalers that step, but that a checkpoint would lack or the ranks would not share."""

from __future__ import annotations

import contextlib
import functools
import gc
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.optim.lr_scheduler import LRScheduler

from rankwise.torch.attached.optimizers import member_ids, members_of
from rankwise.torch.attached.state import TorchAttached
from rankwise.torch.promise import Promise
from rankwise.torch.run.compiled import untraced

# What each open run has attached, by `id`. A process may have several, which are no strangers to each other.
_attached_to_runs: list[dict[int, Any]] = []


def _with_subclasses(kind: Any) -> Iterator[type]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _with_subclasses(subclass)


def watch_calls(undo: contextlib.ExitStack, base: type, method: str, listener: Callable[..., None]) -> None:
    """Schedulers and scalers have no hooks, so their methods are wrapped for as long as the run is open."""
    inside: set[int] = set()

    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def watched(self: Any, *arguments: Any, **named: Any) -> Any:
            if id(self) in inside:
                return original(self, *arguments, **named)
            inside.add(id(self))
            try:
                return original(self, *arguments, **named)
            finally:
                inside.remove(id(self))
                listener(self, *arguments, *named.values())

        return untraced(watched)

    for kind in set(_with_subclasses(base)):
        if original := vars(kind).get(method):
            undo.callback(setattr, kind, method, original)
            setattr(kind, method, wrap(original))


def _rates(optimizer: Any) -> list[Any]:
    return [
        rate if isinstance(rate := group.get("lr"), float) else id(rate) for group in optimizer.param_groups
    ]


def _holders_of(optimizer: Any) -> list[Any]:
    """Objects that may be schedulers of the script's own making: they hold no model."""
    referrers = gc.get_referrers(optimizer)
    referrers += gc.get_referrers(*(value for value in referrers if type(value) is dict))
    candidates = {
        id(value): value
        for value in referrers
        if not type(value).__module__.startswith(("builtins", "rankwise"))
    }
    return [
        value
        for value in candidates.values()
        if hasattr(value, "__dict__")
        and not isinstance(value, (LRScheduler, torch.optim.Optimizer))
        and any(part is optimizer for part in vars(value).values())
        and not any(isinstance(part, nn.Module) for part in vars(value).values())
    ]


def _counters(value: Any) -> list[int]:
    return [part for part in vars(value).values() if type(part) is int]


class Strangers:
    def __init__(
        self,
        attached: TorchAttached,
        promise: Promise,
        saves: bool,
        is_shared: bool,
        undo: contextlib.ExitStack,
    ) -> None:
        self._attached, self._promise, self._saves, self._is_shared = attached, promise, saves, is_shared
        self._known = {
            id(value): value
            for value in (*attached.optimizers.values(), *attached.schedulers.values(), *attached.scalers)
        }
        _attached_to_runs.append(self._known)
        undo.callback(_attached_to_runs.remove, self._known)
        self._stepped: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()
        self._earlier: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()
        """The optimizers that have stepped in an earlier step, with their rates."""
        self._inner: weakref.WeakKeyDictionary[Any, tuple[object, Any]] = weakref.WeakKeyDictionary()
        self._unscheduled = {name: _rates(value) for name, value in attached.optimizers.items() if saves}
        self._suspects: list[tuple[Any, list[int]]] = []
        self._sizes = Counter({name: len(member_ids(value)) for name, value in attached.optimizers.items()})
        self._driven: set[int] = set()
        self._new: weakref.WeakSet[Any] = weakref.WeakSet()
        """The optimizers that were made in this step."""
        self._fitted: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()

    def begin_step(self) -> None:
        self._new.clear()

    def is_known(self, value: Any) -> bool:
        return any(id(value) in known for known in _attached_to_runs)

    def note_new(self, optimizer: Any, *_: Any) -> None:
        self._new.add(optimizer)

    def note_step(self, value: Any, counts: bool = True) -> None:
        """For an optimizer, a scheduler or a scaler. A scheduler that is told its epoch `counts` nothing itself."""
        if isinstance(value, LRScheduler):
            self._driven.add(id(value.optimizer))
        if counts and not self.is_known(value):
            self._stepped[value] = None

    def note_inner_step(self, optimizer: Any, microbatch: object) -> None:
        """An optimizer of other parameters is a micro-batch's own affair, as in meta-learning, unless it remembers."""
        earlier, state = self._inner.get(optimizer, (microbatch, None))
        if (
            earlier != microbatch
            and state is optimizer.state
            and any(optimizer.state.values())
            and (self._saves or self._is_shared)
        ):
            self._promise.refuse(
                f"this {type(optimizer).__name__} carries its state from one micro-batch into the next, which another "
                "rank or start would lack; make it anew for each micro-batch"
            )
        self._inner[optimizer] = microbatch, optimizer.state

    def _is_saved(self, value: Any) -> bool:
        """Whether listing the state asks for its own, as an attached object that holds it would."""
        asked = []

        def spy(*arguments: Any, **named: Any) -> Any:
            asked.append(vars(value).pop("state_dict"))
            return value.state_dict(*arguments, **named)

        vars(value)["state_dict"] = spy
        try:
            listed = any(found is value for found in self._attached.walk().objects.values())
        finally:
            vars(value).pop("state_dict", None)
        shared = any(
            getattr(value, "state", value) is getattr(ours, "state", None)
            for ours in self._attached.optimizers.values()
        )
        return bool(asked) or listed or shared

    def _require_saved(self, value: Any) -> None:
        if self._saves and not self._is_saved(value):
            self._promise.refuse(
                f"this {type(value).__name__} has stepped, but is not attached, so a resume would start it afresh; "
                "make it before run.attach(), and attach it too"
                + ("" if hasattr(value, "state_dict") else ", with a state_dict() and a load_state_dict()")
            )
        self._known[id(value)] = value

    def _judge_optimizer(self, optimizer: Any, ours: set[int]) -> None:
        rates = self._earlier.get(optimizer)
        self._earlier[optimizer] = _rates(optimizer)
        if member_ids(optimizer) <= ours:
            is_attached = any(
                group is optimizer.param_groups[0]
                for each in self._attached.optimizers.values()
                for group in each.param_groups
            )
            has_new_rates = not is_attached and (
                id(optimizer) in self._driven or rates not in (None, _rates(optimizer))
            )
            takes_over = not is_attached and member_ids(optimizer) & member_ids(
                *self._attached.optimizers.values()
            )
            if has_new_rates or takes_over or any(optimizer.state.values()):
                self._require_saved(optimizer)
            return
        # One that a step makes for parameters of its own, such as an evaluation's probe, is that step's affair.
        is_passing = optimizer in self._new and member_ids(optimizer).isdisjoint(self._fitted)
        self._fitted.update((id(parameter), parameter) for parameter in members_of(optimizer))
        if not is_passing and (self._is_shared or (self._saves and not self._is_saved(optimizer))):
            self._promise.refuse(
                f"this {type(optimizer).__name__} trains parameters that are not attached, so their gradients are not "
                "summed across ranks, nor are they saved; attach the optimizer and its model by names of their own"
            )

    def end_step(self, ours: set[int]) -> None:
        stepped = list(self._stepped)
        self._stepped.clear()
        for value in stepped:
            if isinstance(value, torch.optim.Optimizer):
                self._judge_optimizer(value, ours)
            elif member_ids(value.optimizer) & ours if isinstance(value, LRScheduler) else value.is_enabled():
                self._require_saved(value)
        if self._saves:
            self._check_own_schedulers()
            self._check_added_parameters()
        self._driven.clear()

    def _check_own_schedulers(self) -> None:
        """A rate that moves without any of torch's schedulers is set from the step, or by an object that counts."""
        for suspect, counters in self._suspects:
            if not self.is_known(suspect) and _counters(suspect) != counters:
                self._require_saved(suspect)
        for name, rates in list(self._unscheduled.items()):
            optimizer = self._attached.optimizers[name]
            self._unscheduled[name] = _rates(optimizer)
            if rates != self._unscheduled[name] and id(optimizer) not in self._driven:
                del self._unscheduled[name]
                self._suspects += [(holder, _counters(holder)) for holder in _holders_of(optimizer)]

    def _check_added_parameters(self) -> None:
        sizes = Counter(
            {
                name: sum(len(group["params"]) for group in value.param_groups)
                for name, value in self._attached.optimizers.items()
            }
        )
        if sizes != self._sizes:
            self._sizes = sizes
            for name, groups in self._attached.members().items():
                if any(None in group for group in groups):
                    self._promise.refuse(
                        f'"{name}" has been given a parameter that is not attached, so a resume could not find it; '
                        "make it before run.attach(), and attach it or its module by name"
                    )
