"""The library's collectives, carried by a gloo group of their own."""

from __future__ import annotations

import contextlib
import datetime
import os
import socket
import stat
import time
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
import torch.distributed as dist

from rankwise.comm import Comm
from rankwise.errors import CommError, StateError
from rankwise.torch.distributed import get_world_size

if TYPE_CHECKING:
    from rankwise.comm import Messages

__all__ = ["process_group_comm"]

_REASON_KEY = "rankwise/abandoned"


class _Socket(NamedTuple):
    descriptor: int
    identity: int
    port: int
    listens: bool


def _sockets() -> set[_Socket]:
    """This process's TCP sockets. gloo does not say which are its own."""
    found = set()
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            # Only sockets are duplicated, because closing a copy of a file would release its locks.
            if stat.S_ISSOCK((status := os.fstat(descriptor)).st_mode):
                with _borrowed(descriptor) as other:
                    if other.family in (socket.AF_INET, socket.AF_INET6):
                        listens = bool(other.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))
                        found.add(_Socket(descriptor, status.st_ino, other.getsockname()[1], listens))
    return found


def _borrowed(descriptor: int) -> socket.socket:
    # With a default timeout, Python would make the socket non-blocking for its owner too.
    return socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK, fileno=os.dup(descriptor))


class GlooTransport:
    """Point-to-point bytes between the ranks of the default process group."""

    name = "gloo"
    slice_bytes = 4 << 20

    def __init__(self) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        earlier = _sockets()
        group: Any = dist.new_group(backend="gloo")
        served = {entry.port for entry in earlier if entry.listens}  # Such as the store's.
        self._sockets = {
            entry for entry in _sockets() - earlier if not entry.listens and entry.port not in served
        }
        self._group, self._store = group, group.get_group_store()

    def exchange(self, sends: Messages, receives: Messages, timeout_s: float) -> None:
        peer, failure = self._wait_for_all(sends, receives, time.monotonic() + timeout_s)
        if failure is None:
            return
        if reason := self._reason():
            raise StateError(reason)
        if "timed out" in failure.lower():
            raise TimeoutError(f"no answer from rank {peer}")
        raise CommError(f"the connection to rank {peer} broke; it has probably died, so look for its error")

    def _wait_for_all(self, sends: Messages, receives: Messages, deadline: float) -> tuple[int, str | None]:
        """Returns a failure as text: a traceback would keep the transfers, and so the sockets, alive."""
        assert self._group is not None
        peer = self.rank
        transfers = []
        try:
            for start, messages in (self._group.recv, receives), (self._group.send, sends):
                for peer, memory in messages:
                    transfers.append((peer, start([torch.frombuffer(memory, dtype=torch.uint8)], peer, 0)))
            for peer, transfer in transfers:  # noqa: B007 - the handler reads it
                transfer.wait(datetime.timedelta(seconds=max(deadline - time.monotonic(), 0.001)))
        except RuntimeError as error:
            return peer, str(error)
        return peer, None

    def _reason(self) -> str | None:
        with contextlib.suppress(RuntimeError):  # The store dies with rank 0.
            if self._store.check([_REASON_KEY]):
                return str(self._store.get(_REASON_KEY).decode())
        return None

    def abandon(self, reason: str) -> None:
        with contextlib.suppress(RuntimeError):
            self._store.compare_set(_REASON_KEY, "", f"rank {self.rank} gave up: {reason}")
        # Closing would tell the others nothing while forked children, such as loader workers, share the sockets.
        for entry in self._sockets & _sockets():
            with contextlib.suppress(OSError), _borrowed(entry.descriptor) as connection:
                connection.shutdown(socket.SHUT_RDWR)
        self.close(False)

    def close(self, together: bool) -> None:
        group, self._group = self._group, None
        if group is not None and dist.is_initialized():
            with contextlib.suppress(ValueError):  # It went with an earlier default group.
                dist.destroy_process_group(group)


def process_group_comm(timeout_s: float | None = None) -> Comm:
    """A `Comm` over the ranks of the default process group, or this process alone without one. Collective."""
    return Comm(GlooTransport(), timeout_s=timeout_s) if get_world_size() > 1 else Comm.single()
