"""Accelerate's optimizer, which tells the loop what the script asks of it."""

from __future__ import annotations

import weakref
from typing import Any

from accelerate.optimizer import AcceleratedOptimizer

from rankwise.integrations.accelerate.loop import Loop
from rankwise.integrations.accelerate.standing import members_of

# Kept outside the optimizers, which scripts copy and pickle.
_loops: weakref.WeakKeyDictionary[Any, weakref.ref[Loop]] = weakref.WeakKeyDictionary()


def _loop_of(optimizer: Any) -> Loop | None:
    loop = _loops[optimizer]() if optimizer in _loops else None
    return None if loop is None or loop.is_closed else loop


class _Watched(AcceleratedOptimizer):  # type: ignore[misc]
    def step(self, closure: Any = None) -> None:
        if loop := _loop_of(self):
            loop.habits.before_update(members_of([self]), closure is not None)
        super().step(closure)

    def zero_grad(self, set_to_none: bool | None = None) -> None:
        if loop := _loop_of(self):
            loop.habits.before_zeroing()
        super().zero_grad(set_to_none)


def watch(optimizer: Any, loop: Loop) -> Any:
    optimizer.__class__, _loops[optimizer] = _Watched, weakref.ref(loop)
    return optimizer
