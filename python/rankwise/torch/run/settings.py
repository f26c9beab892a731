"""The process-wide settings that a run makes, most of which its results depend on."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import os
from collections.abc import Sequence
from typing import Any, Literal

import torch

from rankwise.errors import InvalidError
from rankwise.torch.data.workers import shielding_other_loaders

Determinism = bool | Literal["warn"]

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_ON_HEAP = 32 << 20  # Where glibc's own tuning ends, which it gives up once it is told anything.


def _set(undo: contextlib.ExitStack, owner: object, name: str, value: Any) -> None:
    undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


def _pin_blas_threads(undo: contextlib.ExitStack) -> None:
    """NumPy's products round by their threads too, and torchrun limits those only for several ranks."""
    with contextlib.suppress(ImportError):
        undo.enter_context(importlib.import_module("threadpoolctl").threadpool_limits(1, user_api="blas"))


def _make_deterministic(undo: contextlib.ExitStack, choice: Determinism) -> None:
    """Apply `choice`, and leave in `undo` what puts the settings back."""
    if choice not in (True, False, "warn"):
        raise InvalidError(f'deterministic is {choice!r}; give True, False or "warn"')
    if not choice:
        return
    # cuBLAS reads it once, when it starts.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    undo.callback(
        torch.use_deterministic_algorithms,
        torch.are_deterministic_algorithms_enabled(),
        warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    torch.use_deterministic_algorithms(True, warn_only=choice == "warn")
    # That mode would also fill every new tensor, which only serves programs that read before they write.
    _set(undo, torch.utils.deterministic, "fill_uninitialized_memory", False)
    _set(undo, torch.backends.cudnn, "benchmark", False)


def hold_settings(undo: contextlib.ExitStack, choice: Determinism, stop_signals: Sequence[int]) -> None:
    """Those that come before a device is chosen. `undo` also puts back the number of threads."""
    _make_deterministic(undo, choice)
    undo.callback(torch.set_num_threads, torch.get_num_threads())
    _pin_blas_threads(undo)
    undo.enter_context(shielding_other_loaders(stop_signals))


def keep_freed_memory(undo: contextlib.ExitStack) -> None:
    """glibc would give a step's memory back to the system, and the next step would fault it in again."""
    if not any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_ON_HEAP)
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        undo.callback(mallopt, _M_TRIM_THRESHOLD, 2 * _LARGEST_ON_HEAP)
