"""Having a scheduler start a stopped job again."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Protocol, cast

from rankwise.errors import InvalidError, NotFoundError

__all__ = ["AutoResume"]

_HOOKS = ("init", "termination_requested", "request_resume")


class AutoResume(Protocol):
    """Megatron-LM's interface. An object may leave any of the methods out. None may be collective."""

    def init(self) -> object:
        """Called on every rank while the run opens."""

    def termination_requested(self) -> bool:
        """Asked on every rank every `adlr_autoresume_interval` steps. If any says yes, all save and stop."""

    def request_resume(self) -> object:
        """Called on rank 0 when a run that has stopped and saved is closed."""


def choose(given: AutoResume | None, enabled: bool) -> AutoResume | None:
    """The caller's object; else the cluster's, if SUBMIT_SCRIPTS names one; else None, which means Slurm."""
    if given is not None:
        if not any(callable(getattr(given, hook, None)) for hook in _HOOKS):
            raise InvalidError(f"auto_resume is {given!r}; give an object with some of {', '.join(_HOOKS)}")
        return given
    folder = os.environ.get("SUBMIT_SCRIPTS")
    if not enabled or not folder:
        return None
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        return cast("AutoResume", importlib.import_module("userlib.auto_resume").AutoResume)
    except (ImportError, AttributeError) as error:
        raise NotFoundError(
            f"SUBMIT_SCRIPTS is {folder}, which offers no userlib.auto_resume.AutoResume ({error}); correct "
            "it, or unset it to use Slurm's requeue"
        ) from error


def call(hooks: AutoResume, name: str) -> bool:
    method = getattr(hooks, name, None)
    return method is not None and bool(method())
