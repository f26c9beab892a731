"""Lightning's calls of its hooks, and what the script's own hooks need to be given."""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
from collections.abc import Callable
from types import CodeType
from typing import Any

from rankwise.integrations.lightning import packages
from rankwise.integrations.patching import replace

CALLERS = {
    "callbacks": "_call_callback_hooks",
    "module": "_call_lightning_module_hook",
    "datamodule": "_call_lightning_datamodule_hook",
    "strategy": "_call_strategy_hook",
}
_DEFAULTS = ("core.hooks", "callbacks.callback")


@functools.cache
def _reads(code: CodeType, position: int) -> bool:
    rest = code.co_argcount + code.co_kwonlyargcount
    names = code.co_varnames[position if position < code.co_argcount else rest :][:1]
    used = {*code.co_cellvars}
    for instruction in dis.get_instructions(code):
        if "FAST" in instruction.opname:
            used.update(instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval])
    return not used.isdisjoint(names)


class Hooks:
    """`routes` take the place of Lightning's own calls, by the hook's owner and name. `call` goes past them."""

    def __init__(self, trainer: Any, undo: contextlib.ExitStack) -> None:
        self._trainer = trainer
        self.routes: dict[tuple[str, str], Callable[..., Any]] = {}
        calls = packages.of(trainer).load("trainer.call")
        self._originals = {owner: getattr(calls, name) for owner, name in CALLERS.items()}
        for owner, name in CALLERS.items():
            replace(undo, calls, name, functools.partial(self._route, owner))

    def _route(self, owner: str, trainer: Any, name: str, *arguments: Any, **named: Any) -> Any:
        if trainer is self._trainer and (route := self.routes.get((owner, name))):
            return route(*arguments, **named)
        return self._originals[owner](trainer, name, *arguments, **named)

    def call(self, owner: str, name: str, *arguments: Any, **named: Any) -> Any:
        return self._originals[owner](self._trainer, name, *arguments, **named)

    def owners(self, *names: str) -> list[Any]:
        """Those that have a hook of their own by one of these names."""
        trainer = self._trainer
        return [
            owner
            for owner in (trainer.lightning_module, trainer.datamodule, *trainer.callbacks)
            if any(
                (method := getattr(owner, name, None))
                and not getattr(method, "__module__", "").endswith(_DEFAULTS)
                for name in names
            )
        ]

    def any_reads(self, name: str, position: int) -> bool:
        """Whether such a hook uses the argument that the module's has at this position. Only then must it travel."""
        for owner in self.owners(name):
            method = getattr(owner, name)
            before = inspect.ismethod(method) + 2 * (owner is not self._trainer.lightning_module)
            code = getattr(inspect.unwrap(method), "__code__", None)
            if code is None or _reads(code, before + position):
                return True
        return False
