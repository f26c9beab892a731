"""How the ranks of one launch find the store through which torch.distributed connects them."""

from __future__ import annotations

import contextlib
import datetime
import hashlib
import os
import socket
import struct
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from rankwise.env import Launch
from rankwise.errors import CommError, DeadlineError, Error, InvalidError
from rankwise.torch.distributed.store_waits import call_roll, late, port_of, store_deadline

if TYPE_CHECKING:
    from torch._C._distributed_c10d import Store

# torch's stubs do not export its stores.
dist: Any = torch.distributed

_LOOPBACK = "127.0.0.1"
_PORT = struct.Struct("=H")
_PEER = struct.Struct("=iII")  # struct ucred: process, user, group
_RETRY_S = 0.01


@contextlib.contextmanager
def meeting(launch: Launch, timeout: datetime.timedelta) -> Iterator[Store]:
    """The store that every rank of `launch` shares, with keys of its own, to make a group over. Collective."""
    if launch.world_size == 1:
        yield dist.HashStore()
        return
    store, name = _gather(launch, timeout)
    with connecting(store, launch.rank, timeout.total_seconds()):
        yield dist.PrefixStore(name, store)


@contextlib.contextmanager
def connecting(store: Store, rank: int, timeout_s: float) -> Iterator[None]:
    """For making a group once every rank is known to be here: it has a deadline, and a failure has a remedy."""
    try:
        with store_deadline(port_of(store), rank, timeout_s):
            yield
    except RuntimeError as error:
        if isinstance(error, Error) or "gloo" not in str(error).lower():
            raise
        raise CommError(
            f"rank {rank} cannot connect to the other ranks: {error}; if they are alive, set "
            "GLOO_SOCKET_IFNAME to the network interface that joins their hosts"
        ) from None


def _gather(launch: Launch, timeout: datetime.timedelta) -> tuple[Any, str]:
    rank, timeout_s = launch.rank, timeout.total_seconds()
    deadline = time.monotonic() + timeout_s
    left = timeout
    while True:
        try:
            store = _connect(launch, left)
            store.set_timeout(timeout)
            return store, call_roll(store, rank, launch.world_size, timeout_s)
        except dist.DistNetworkError as error:
            # A rank that is ahead may have reached the store of rank 0's last group, or of its last life.
            if rank == 0:
                raise CommError(f"rank 0 cannot open the job's store: {error}; check MASTER_PORT") from None
            if (left_s := deadline - time.monotonic()) < 1:
                raise late(rank, timeout_s, f"rank 0 ({str(error).splitlines()[0]})") from None
            left = datetime.timedelta(seconds=left_s)
            time.sleep(_RETRY_S)


def _connect(launch: Launch, timeout: datetime.timedelta) -> Any:
    if launch.master_port is None and launch.node_count == 1 and (identity := _identify(launch)):
        digest = hashlib.sha256(os.fsencode(f"{os.getuid()}/{identity}")).hexdigest()
        # An abstract socket's name vanishes with its process, so a killed job leaves nothing stale.
        name = f"\0rankwise-{digest}"
        if launch.rank == 0:
            return _host_store(name, launch.world_size, timeout)
        host, port = _LOOPBACK, _ask_port(name, timeout)
    elif "MASTER_ADDR" in (variables := launch.torchrun_variables):
        host, port = variables["MASTER_ADDR"].strip("[]"), int(variables["MASTER_PORT"])
    else:
        raise InvalidError(
            f"the launcher ({launch.launcher}) does not say where rank 0 of {launch.world_size} runs; "
            "set MASTER_ADDR to its host on every rank"
        )
    serves = launch.rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    with store_deadline(port, launch.rank, timeout.total_seconds()):
        # torch may spend its timeout twice on a port that nobody serves.
        return dist.TCPStore(
            host, port, is_master=serves, timeout=timeout / 2, wait_for_workers=False, multi_tenant=True
        )


def _identify(launch: Launch) -> str | None:
    """What the ranks of a one-node launch have in common with each other and with no other job."""
    if launch.job_id is not None:
        return f"{launch.started_by}/{launch.job_id}"
    if launch.started_by in ("env", "override", "lightning"):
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
