"""Loader workers that outlast a stop signal to the whole process group, so that their rank can save."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from types import FrameType

# The stop signals of the runs that are open.
_shielded: list[Sequence[int]] = []


@contextlib.contextmanager
def blocked(signals: Sequence[int]) -> Iterator[None]:
    """Children inherit the mask, however they are started."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _obey_only_the_parent(signals: set[int]) -> None:
    """That is how a loader, or Python at exit, ends a worker."""
    while signal.sigwaitinfo(signals).si_pid != os.getppid():
        pass
    os._exit(0)


def _is_forked_by_a_loader() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__") != "torch.utils.data.dataloader":
        frame = frame.f_back
    return frame is not None


def _after_fork() -> None:
    """torch gives each worker a SIGTERM handler of its own, and raises in the rank when one dies."""
    signals = {number for numbers in _shielded for number in numbers}
    _shielded.clear()
    # A run's own workers are born with the signals blocked, and it kills them itself.
    if signals and _is_forked_by_a_loader() and signals - signal.pthread_sigmask(signal.SIG_BLOCK, signals):
        threading.Thread(target=_obey_only_the_parent, args=[signals], daemon=True).start()


os.register_at_fork(after_in_child=_after_fork)


@contextlib.contextmanager
def shielding_other_loaders(signals: Sequence[int]) -> Iterator[None]:
    """Covers the workers that the program's own DataLoaders fork meanwhile, as for validation."""
    _shielded.append(signals)
    try:
        yield
    finally:
        _shielded.remove(signals)
