"""This process's TCP sockets. Neither gloo nor torch's store says which are its own, or can be interrupted."""

from __future__ import annotations

import contextlib
import os
import socket
import stat
from collections.abc import Iterable
from typing import NamedTuple


class Socket(NamedTuple):
    descriptor: int
    identity: int
    port: int
    peer_port: int | None
    """None for a socket that listens."""


def open_sockets() -> set[Socket]:
    """Those that listen or are connected."""
    found = set()
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            # Only sockets are duplicated, because closing a copy of a file would release its locks.
            if stat.S_ISSOCK((status := os.fstat(descriptor)).st_mode):
                with _borrowed(descriptor) as other:
                    if other.family in (socket.AF_INET, socket.AF_INET6):
                        listens = other.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
                        peer_port = None if listens else other.getpeername()[1]
                        found.add(Socket(descriptor, status.st_ino, other.getsockname()[1], peer_port))
    return found


def shut_down(sockets: Iterable[Socket]) -> None:
    """End every wait on these, at both ends, even while forked children share them."""
    for entry in sockets:
        with contextlib.suppress(OSError), _borrowed(entry.descriptor) as connection:
            connection.shutdown(socket.SHUT_RDWR)


def _borrowed(descriptor: int) -> socket.socket:
    # With a default timeout, Python would make the socket non-blocking for its owner too.
    return socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK, fileno=os.dup(descriptor))
