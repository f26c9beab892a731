"""Catching signals so that all ranks can stop at the same step, for programs that keep their own loop."""

from __future__ import annotations

import contextlib
import errno
import functools
import io
import os
import sys
from collections.abc import Callable
from typing import Any, Self

from rankwise._core import signals as _c
from rankwise.comm import Comm
from rankwise.errors import StateError

__all__ = ["SignalHandler"]


def _numbers(signals: tuple[int | str, ...]) -> tuple[int, ...]:
    return tuple(_c.parse(signal if isinstance(signal, str) else str(int(signal))) for signal in signals)


def _write_or_mute(file: io.FileIO, on_loss: Callable[[], None], data: Any) -> int | None:
    try:
        return io.FileIO.write(file, data)
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EIO, errno.ECONNRESET):
            raise
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), file.fileno())
    on_loss()
    return io.FileIO.write(file, data)


def _outlast_readers(until: contextlib.ExitStack, on_loss: Callable[[], None]) -> None:
    """Have a print whose terminal or pipe has gone call `on_loss` instead of raising.

    A hang-up takes the terminal, and Ctrl-C takes `tee`, sometimes before the signal reaches this process.
    The guard lies under the buffers, so it also serves whoever has kept a stream, as `logging` does.
    """
    for stream in (sys.__stdout__, sys.__stderr__, sys.stdout, sys.stderr):
        buffer = getattr(stream, "buffer", None)
        file = getattr(buffer, "raw", buffer)
        if isinstance(file, io.FileIO) and not file.closed and not file.seekable():
            vars(file)["write"] = functools.partial(_write_or_mute, file, on_loss)
            until.callback(vars(file).pop, "write", None)


class SignalHandler:
    """Notes signals, by default SIGTERM, in place of what they would do. It catches them from the start."""

    def __init__(self, *signals: int | str, comm: Comm | None = None) -> None:
        """Signals are numbers or names. Without `comm`, this process is alone."""
        self._comm = Comm.single() if comm is None else comm
        self._handle: object | None = _c.create(_numbers(signals or ("SIGTERM",)))

    @property
    def received(self) -> int | None:
        """One of the signals that this process has received, or None."""
        if self._handle is None:
            raise StateError("the signal handler has been released; make another")
        return _c.received(self._handle) or None

    def any_received(self) -> bool:
        """Whether any rank has received one, in one 8-byte all-reduce. Collective."""
        return self._comm.any(self.received is not None, "checking for signals")

    def signals_received(self) -> list[bool]:
        """Which ranks have received one. Collective."""
        return list(self._comm.allgather(self.received is not None, "gathering signals").tolist())

    def release(self) -> None:
        """Restore the earlier handlers."""
        self._handle = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()
