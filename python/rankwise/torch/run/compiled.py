"""torch.compile chooses its kernels by the shapes that a process has seen, which differ by rank and by start."""

from __future__ import annotations

import contextlib
import copy
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from rankwise.torch.promise import Promise

_REMEDY = (
    "pad every batch to one shape, or give torch.compile dynamic=True, or dynamic=False for a few shapes"
)


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """For the run's own work inside a compiled update. Unlike `torch.compiler.disable`, it imports nothing yet."""

    @functools.wraps(function)
    def plain(
        *arguments: Any, **named: Any
    ) -> Any:  # torch sets an attribute on it, which a method would refuse.
        return function(*arguments, **named)

    return torch._compile._disable_dynamo(plain)


def _dynamo() -> Any:
    """None if nothing has imported it, and so nothing is compiled."""
    return sys.modules.get("torch._dynamo.pgo") and torch._dynamo


def _free_dimensions(history: Any) -> dict[tuple[Any, str], int]:
    """For each tensor that compiled code has taken, how many of its sizes have varied."""
    free = _dynamo().pgo.auto_dynamic
    return {
        (code, source): entry.size.count(free) if isinstance(entry.size, tuple) else 99 * (entry.size is free)
        for code, state in history.items()
        for source, entry in state.automatic_dynamic.items()
        if entry.scalar is _dynamo().pgo.auto_unset or isinstance(entry.size, tuple)
    }


def _fallbacks() -> int:
    reasons = _dynamo().utils.counters["unimplemented"]
    return sum(count for reason, count in reasons.items() if "recompile limit" in reason.replace("_", " "))


class Compiled:
    """Refuses a switch inside a pass, and keeps the shapes seen outside passes from causing one."""

    def __init__(self, promise: Promise, is_strict: bool, undo: contextlib.ExitStack) -> None:
        self._promise, self._is_strict = promise, is_strict
        self._history: Any = None
        """The shapes that training has seen, while others have been added to torch's record."""
        self._is_inside = self._has_warmed_up = False
        self._switched: str | None = None
        self._fallbacks = 0
        undo.callback(self._stop_listening)

    def listen(self) -> None:
        """Each time, since `torch.compiler.reset()` forgets its listeners."""
        if (dynamo := _dynamo()) and self._starts not in dynamo.callback_handler.start_callbacks:
            dynamo.callback_handler.register_start_callback(self._starts)
            dynamo.callback_handler.register_end_callback(self._ends)

    def _stop_listening(self) -> None:
        if (dynamo := _dynamo()) and self._starts in dynamo.callback_handler.start_callbacks:
            dynamo.callback_handler.remove_start_callback(self._starts)
            dynamo.callback_handler.remove_end_callback(self._ends)

    def _starts(self, _: object) -> None:
        history = _dynamo().pgo.get_code_state()
        self._before = _free_dimensions(history) if self._is_inside else {}
        if not self._is_inside and self._history is None:
            self._history = {code: copy.deepcopy(state) for code, state in history.items()}

    def _ends(self, _: object) -> None:
        config = _dynamo().config
        if self._before and config.automatic_dynamic_shapes and config.assume_static_by_default:
            for (code, source), free in _free_dimensions(_dynamo().pgo.get_code_state()).items():
                if free > self._before.get((code, source), free):
                    self._switched = f"{code.name}()"

    @contextlib.contextmanager
    def passing(self) -> Iterator[None]:
        self.listen()
        if self._history is not None:
            history = _dynamo().pgo.get_code_state()
            history.clear()
            history.update(self._history)
        self._history, self._is_inside = None, True
        self._fallbacks = _fallbacks() if _dynamo() else 0
        try:
            yield
        finally:
            self._is_inside = False

    def check(self) -> None:
        """After each micro-batch."""
        if not (self._is_strict and _dynamo()):
            return
        if self._switched:
            self._promise.refuse(
                f"torch.compile has switched {self._switched} to dynamic shapes, which round differently, and another "
                f"rank or start would switch at another batch; {_REMEDY}"
            )
        fallbacks, self._fallbacks = self._fallbacks, _fallbacks()
        # What happens in a process's first micro-batch happens in every process's.
        if self._has_warmed_up and self._fallbacks > fallbacks:
            self._promise.refuse(
                "torch.compile has reached its limit of recompilations, so what runs compiled would depend on the rank "
                f"and the start; raise torch._dynamo.config.recompile_limit, or {_REMEDY}"
            )
        self._has_warmed_up = True


def shapes_of(batches: list[Any]) -> bytes:
    def walk(value: Any) -> Any:
        parts = (
            value.values()
            if isinstance(value, Mapping)
            else value
            if isinstance(value, (list, tuple))
            else ()
        )
        return tuple(value.shape) if isinstance(value, torch.Tensor) else list(map(walk, parts))

    return repr(walk(batches)).encode()


@contextlib.contextmanager
def evaluating(is_usual: bool) -> Iterator[None]:
    """Batches of the usual shape are compiled for it alone, and the others run uncompiled, on every layout."""
    dynamo = _dynamo()
    if not dynamo:
        yield
        return
    with (
        dynamo.config.patch(automatic_dynamic_shapes=False)
        if is_usual
        else torch.compiler.set_stance("force_eager")
    ):
        yield
