"""Loader workers that outlast a stop signal to the whole process group, so that their rank can save, and that
end when it does."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from types import FrameType
from typing import Any

from torch.utils.data import DataLoader

# The stop signals of the runs that are open.
_shielded: list[Sequence[int]] = []

# The ends of a pipe that nothing is written to. Only this process holds the second, so it closes at its death.
_lifeline: list[Connection] = []


def _own_lifeline() -> Connection:
    if not _lifeline:
        _lifeline.extend(multiprocessing.Pipe(duplex=False))
    return _lifeline[0]


def _die_with_the_rank(lifeline: Connection) -> None:
    """The kernel sends SIGKILL when the pipe closes, so it also ends a worker that is stuck with the GIL.

    PR_SET_PDEATHSIG would follow the thread that started the worker, or a fork server.
    """
    # An open file has one owner, so each worker opens the pipe anew.
    watched = os.open(f"/proc/self/fd/{lifeline.fileno()}", os.O_RDONLY | os.O_NONBLOCK)
    fcntl.fcntl(watched, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(watched, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(watched, fcntl.F_SETFL, os.O_NONBLOCK | os.O_ASYNC)
    if lifeline.poll():
        os._exit(0)


def _start_worker(
    signals: Sequence[int], lifeline: Connection, then: Callable[[int], None] | None, worker: int
) -> None:
    for number in signals:
        signal.signal(number, signal.SIG_IGN)
    _die_with_the_rank(lifeline)
    if then is not None:
        then(worker)


def worker_start(signals: Sequence[int], then: Callable[[int], None] | None) -> Callable[[int], None]:
    """The `worker_init_fn` of a run's own loader."""
    return functools.partial(_start_worker, signals, _own_lifeline(), then)


@contextlib.contextmanager
def starting_workers(loader: DataLoader[Any], signals: Sequence[int]) -> Iterator[None]:
    """Blocks the signals. Children inherit the mask, however they are started."""
    if (loader.multiprocessing_context or multiprocessing).get_start_method() != "fork":
        resource_tracker.ensure_running()  # Starting it unblocks SIGINT and SIGTERM.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _obey_only_the_parent(signals: set[int]) -> None:
    """Its SIGTERM is how a loader, or Python at exit, ends a worker."""
    while True:
        received = signal.sigwaitinfo(signals)
        if (received.si_signo, received.si_pid) == (signal.SIGTERM, os.getppid()):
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
    lifeline, _lifeline[:] = _lifeline[:], []
    if lifeline:
        lifeline[1].close()
    if not (signals and _is_forked_by_a_loader()):
        return
    _die_with_the_rank(lifeline[0])
    # A run's own workers are born with the signals blocked, and it kills them itself.
    if signals - signal.pthread_sigmask(signal.SIG_BLOCK, signals):
        threading.Thread(target=_obey_only_the_parent, args=[signals], daemon=True).start()


os.register_at_fork(after_in_child=_after_fork)


@contextlib.contextmanager
def shielding_other_loaders(signals: Sequence[int]) -> Iterator[None]:
    """Covers the workers that the program's own DataLoaders fork meanwhile, as for validation."""
    _own_lifeline()
    _shielded.append(signals)
    try:
        yield
    finally:
        _shielded.remove(signals)
