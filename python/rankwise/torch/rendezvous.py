"""How the ranks of one launch find the store through which torch.distributed connects them."""

from __future__ import annotations

import datetime
import hashlib
import os
import socket
import struct
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from rankwise.env import Launch
from rankwise.errors import CommError, DeadlineError, InvalidError

if TYPE_CHECKING:
    from torch._C._distributed_c10d import Store

# torch's stubs do not export its stores.
dist: Any = torch.distributed

_LOOPBACK = "127.0.0.1"
_PORT = struct.Struct("=H")
_PEER = struct.Struct("=iII")  # struct ucred: process, user, group
_RETRY_S = 0.01


def open_store(launch: Launch, attempt: str, timeout: datetime.timedelta) -> Store:
    """The store that every rank of `launch` shares, with keys of this `attempt`'s own. Collective."""
    store: Store = dist.PrefixStore(attempt, _connect(launch, attempt, timeout))
    return store


def _connect(launch: Launch, attempt: str, timeout: datetime.timedelta) -> Any:
    if launch.world_size == 1:
        return dist.HashStore()
    if launch.master_port is None and launch.node_count == 1 and (identity := _identify(launch)):
        digest = hashlib.sha256(os.fsencode(f"{os.getuid()}/{identity}/{attempt}")).hexdigest()
        # An abstract socket's name vanishes with its process, so a killed job leaves nothing stale.
        name = f"\0rankwise-{digest}"
        if launch.rank == 0:
            return _host_store(name, launch.world_size, timeout)
        return dist.TCPStore(_LOOPBACK, _ask_port(name, timeout), timeout=timeout)

    host, port = map(launch.torchrun_variables.get, ("MASTER_ADDR", "MASTER_PORT"))
    if host is None:
        raise InvalidError(
            f"the launcher ({launch.launcher}) does not say where rank 0 of {launch.world_size} runs; "
            "set MASTER_ADDR to its host on every rank"
        )
    url = f"tcp://[{host}]:{port}" if ":" in host and not host.startswith("[") else f"tcp://{host}:{port}"
    return next(dist.rendezvous(url, launch.rank, launch.world_size, timeout=timeout))[0]


def _identify(launch: Launch) -> str | None:
    """What the ranks of a one-node launch have in common with each other and with no other job."""
    if launch.job_id is not None:
        return f"{launch.started_by}/{launch.job_id}"
    if launch.started_by in ("env", "override"):
        return None
    return f"{launch.started_by}/{_launcher_process(launch)}"


def _launcher_process(launch: Launch) -> int:
    """The nearest ancestor that lacks one of our launcher's variables: wrapper scripts inherit them all."""
    ours = {
        os.fsencode(f"{found.variable}={found.value}") for found in launch.evidence if found.reason == "rank"
    }
    process = os.getppid()
    try:
        while ours and ours <= set(Path(f"/proc/{process}/environ").read_bytes().split(b"\0")):
            process = int(Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()[1])
    except OSError:
        pass  # Another user's daemon, or the edge of a container: the launcher either way.
    return process


def _is_ours(connection: socket.socket) -> bool:
    user: int = _PEER.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size))[1]
    return user == os.getuid()


def _host_store(name: str, world_size: int, timeout: datetime.timedelta) -> Any:
    """Open a store on a port that the kernel picks, and tell that port to each of the other ranks."""
    deadline = time.monotonic() + timeout.total_seconds()
    with socket.socket(socket.AF_UNIX) as door:
        try:
            door.bind(name)
        except OSError as error:
            raise CommError(
                f"cannot open this job's meeting point ({error.strerror}); set MASTER_PORT to a free port"
            ) from None
        door.listen(world_size)
        listener = socket.create_server((_LOOPBACK, 0))
        port = listener.getsockname()[1]
        store = dist.TCPStore(
            _LOOPBACK,
            port,
            is_master=True,
            timeout=timeout,
            wait_for_workers=False,
            master_listen_fd=listener.detach(),
        )
        missing = world_size - 1
        while missing:
            door.settimeout(max(deadline - time.monotonic(), _RETRY_S))
            try:
                connection = door.accept()[0]
            except TimeoutError:
                raise DeadlineError(
                    f"{missing} of {world_size} ranks did not call init_process_group within "
                    f"{timeout.total_seconds():g} s; look for their errors, or raise the timeout"
                ) from None
            with connection:
                if _is_ours(connection):
                    connection.sendall(_PORT.pack(port))
                    missing -= 1
    return store


def _ask_port(name: str, timeout: datetime.timedelta) -> int:
    deadline = time.monotonic() + timeout.total_seconds()
    while (left := deadline - time.monotonic()) > 0:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(left)
            try:
                connection.connect(name)
                if _is_ours(connection) and len(answer := connection.recv(_PORT.size)) == _PORT.size:
                    return int(_PORT.unpack(answer)[0])
            except (ConnectionError, BlockingIOError, TimeoutError):
                pass  # Rank 0 is not there yet.
        time.sleep(_RETRY_S)
    raise DeadlineError(
        f"rank 0 did not call init_process_group within {timeout.total_seconds():g} s; look for its error, "
        "raise the timeout, or set MASTER_ADDR and MASTER_PORT if the ranks run in separate containers"
    )
