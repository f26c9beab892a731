"""Collectives between ranks, over MPI or over a transport written in Python."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np

from rankwise._core import comm as _c
from rankwise.errors import CommError, DeadlineError, Error, InvalidError, StateError, _to_status

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

__all__ = ["Comm", "Transport"]

Messages = Sequence[tuple[int, memoryview]]


class Transport(Protocol):
    """What an engine supplies to carry a `Comm`."""

    name: str
    rank: int
    size: int
    slice_bytes: int
    """The message size that suits long transfers, the same on every rank; or 0."""

    def exchange(self, sends: Messages, receives: Messages, timeout_s: float) -> None:
        """Start every (peer, bytes) and wait for all, keeping the order between any two ranks.

        Raise `TimeoutError` at the deadline. The views are not valid after the call.
        """

    def abandon(self, reason: str) -> None:
        """Make the other ranks' exchanges fail, without waiting for them."""

    def close(self, together: bool) -> None:
        """Release the engine. `together` says that every rank is closing too."""


class _Adapter:
    """Turns a transport's exceptions into the library's, which it then explains."""

    def __init__(self, transport: Transport) -> None:
        self._exchange, self.abandon, self.close = transport.exchange, transport.abandon, transport.close

    def exchange(self, sends: Messages, receives: Messages, timeout_s: float) -> None:
        try:
            self._exchange(sends, receives, timeout_s)
        except StateError:
            raise
        except Exception as error:
            raise (DeadlineError if isinstance(error, TimeoutError) else CommError)(str(error)) from None


def _as_milliseconds(timeout_s: float) -> int:
    if not 0.001 <= timeout_s <= 1e9:
        raise InvalidError(f"timeout_s is {timeout_s}; give 0.001 to 1e9 seconds")
    return round(1000 * timeout_s)


# Closing is collective, so it happens when asked for or at exit, and never at a garbage collection.
_open_comms: list[Comm] = []


@atexit.register
def _close_at_exit() -> None:
    while _open_comms:
        _open_comms[-1].__exit__(None, getattr(sys, "last_value", None), None)


class Comm:
    """The ranks of a job. Every rank makes the same calls in the same order, and each call checks that.

    `what` names a call's purpose, for that check and for messages. For one thread at a time.
    """

    transport: Transport | None = None
    """The one that it was made with."""

    def __init__(self, transport: Transport | None = None, *, timeout_s: float | None = None) -> None:
        """Join the launcher's ranks through MPI, or those of `transport`. One process needs neither.

        The deadline of each wait is `timeout_s`, else RANKWISE_TIMEOUT, else 30 minutes.
        """
        timeout_ms = 0 if timeout_s is None else _as_milliseconds(timeout_s)
        if transport is None:
            self._adopt(_c.create(timeout_ms), None)
        else:
            self._join(transport, timeout_ms)
        _open_comms.append(self)

    def _join(self, transport: Transport, timeout_ms: int) -> None:
        place = (transport.name, transport.rank, transport.size, transport.slice_bytes)
        self._adopt(*_c.create_over(timeout_ms, _Adapter(transport), *place))
        self.transport = transport

    def _adopt(self, handle: object, owner: object) -> None:
        self._handle, self._owner, self._pid = handle, owner, os.getpid()
        self.rank, self.size, self.name, _ = _c.describe(handle)
        self._companions: list[Comm] = []

    @classmethod
    def single(cls) -> Self:
        """This process alone, whatever launched it."""
        comm = super().__new__(cls)
        comm._adopt(_c.create_single(), None)
        return comm

    def group(self, ranks: Iterable[int]) -> Comm:
        """Some of the ranks, this one among them, numbered in the order given. Not collective."""
        group = super().__new__(Comm)
        group._adopt(_c.create_group(self._handle, np.fromiter(ranks, np.intc)), self)
        return group

    def beside(self, transport: Transport) -> Comm:
        """The same ranks over a second transport, for another thread. It ends when this one closes."""
        companion = super().__new__(Comm)
        Comm._join(companion, transport, _as_milliseconds(self.timeout_s))
        self._companions.append(companion)
        return companion

    @property
    def timeout_s(self) -> float:
        """The deadline of each wait."""
        return _c.describe(self._handle)[3] / 1000

    @timeout_s.setter
    def timeout_s(self, seconds: float) -> None:
        _c.set_timeout(self._handle, _as_milliseconds(seconds))

    def barrier(self, what: str = "a barrier") -> None:
        """Wait for every rank."""
        _c.agree(self._handle, what, 0, "")

    @contextlib.contextmanager
    def together(self, what: str) -> Iterator[None]:
        """A block of local work: if it raises on any rank, it raises on all."""
        try:
            yield
        except Exception as error:
            with contextlib.suppress(Error):
                _c.agree(self._handle, what, *_to_status(error))
            raise
        self.barrier(what)

    def any(self, flag: bool, what: str = "a vote") -> bool:
        """Whether `flag` is true on any rank, in one 8-byte all-reduce."""
        return bool(_c.any(self._handle, what, bool(flag)))

    def any_bits(self, bits: int, what: str = "a vote") -> int:
        """The same for eight flags at once: the bitwise or of every rank's."""
        return _c.any(self._handle, what, bits)

    def broadcast(self, array: NDArray[Any], root: int = 0, what: str = "an array") -> None:
        """Overwrite a contiguous array with `root`'s."""
        with checking(self, what):
            if not (isinstance(array, np.ndarray) and array.flags.c_contiguous and array.flags.writeable):
                raise InvalidError(f"{what}: a broadcast needs a writeable, contiguous NumPy array")
            data = array.reshape(-1).view(np.uint8)
        _c.broadcast(self._handle, f"{what} of {array.dtype}", root, data)

    def allgather(self, values: ArrayLike, what: str = "an array") -> NDArray[Any]:
        """Every rank's values, which have one type and shape, stacked in rank order."""
        with checking(self, what):
            array = np.asarray(values, order="C")
            data = array.reshape(-1).view(np.uint8)
        gathered = _c.allgather(self._handle, f"{what} of {array.dtype} {array.shape}", data)
        return np.frombuffer(gathered, array.dtype).reshape(self.size, *array.shape)

    def gather(self, data: bytes, root: int | None = None, what: str = "some bytes") -> list[bytes]:
        """Every rank's bytes, of any lengths, on `root` or on all. Elsewhere the list is empty."""
        return _c.gather(self._handle, what, -1 if root is None else root, data)

    def abandon(self, reason: str) -> None:
        """Leave after a failure that the others do not know of: their waits end with `reason`."""
        _c.abandon(self._handle, reason, False)

    def close(self) -> None:
        """Leave the job, once every rank does. It also happens at exit."""
        if self in _open_comms:
            _open_comms.remove(self)
        _c.close(self._handle)
        for companion in self._companions if self._pid == os.getpid() else ():
            companion.abandon("its communicator is closed")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        leaves_in_order = error is None or (isinstance(error, SystemExit) and not error.code)
        if error is not None and not leaves_in_order and self._pid == os.getpid():
            _c.abandon(self._handle, _to_status(error)[1], True)
        self.close()

    def __repr__(self) -> str:
        return f"<Comm: rank {self.rank} of {self.size} on {self.name}>"


@contextlib.contextmanager
def checking(comm: Comm, what: str) -> Iterator[None]:
    """Checks before a collective: a failure takes its place, so that the other ranks fail in it."""
    try:
        yield
    except Exception as error:
        _c.agree(comm, what, *_to_status(error))
        raise
