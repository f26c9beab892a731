"""The default process group: whether it is up, who we are in it, and setting it up under any launcher.

No environment variable is changed. Where the ranks meet depends on the launch:

- One process needs no meeting, and its store is in memory.
- If `MASTER_PORT` is set, they meet there.
- On one node, they meet on a loopback port that the kernel picks, so jobs cannot collide. Rank 0 announces it
  on an abstract socket named after the job's id or the launcher's process.
- On several nodes, they meet on rank 0's host, at a port derived from the job's id, or 29500 without one. If
  the launcher does not name that host, set `MASTER_ADDR`.

torchrun's agents each count their own restarts, so rank 0 names each attempt afresh in torchrun's store.

Before they make the group, the ranks compare their GPUs. If each has its own, the group is gloo for CPU
tensors and NCCL, bound to that GPU, for CUDA ones. If two share a GPU, or use MIG slices of one card, NCCL
would refuse them, so the group is gloo alone. Your own collectives then go through gloo, which has
`all_reduce` and `broadcast` for CUDA tensors.

A group that rankwise made lasts until the process exits, so later runs and code after the `with` block can
use it. It is destroyed then, unless the job has failed: torch is left to abort NCCL, whose orderly end could
wait for a dead rank. A group that you made is yours to destroy.
"""

from __future__ import annotations

import atexit
import datetime
import os
import sys
import weakref
from typing import TYPE_CHECKING

import torch
import torch.distributed as dist

from rankwise import env
from rankwise.errors import InvalidError, UnsupportedError
from rankwise.torch import gpu
from rankwise.torch.distributed.rendezvous import meeting

if TYPE_CHECKING:
    from torch._C._distributed_c10d import ProcessGroup, Store

__all__ = ["get_rank", "get_world_size", "init_process_group", "is_initialized", "local_device"]

_DEFAULT_TIMEOUT = datetime.timedelta(minutes=30)


def is_initialized() -> bool:
    """Whether this torch has torch.distributed, and its default process group is up."""
    return dist.is_available() and dist.is_initialized()


def get_rank() -> int:
    """The rank in the default process group, or 0 without one."""
    return dist.get_rank() if is_initialized() else 0


def get_world_size() -> int:
    """The size of the default process group, or 1 without one."""
    return dist.get_world_size() if is_initialized() else 1


def bound_device() -> torch.device | None:
    """The one device whose tensors the default group's NCCL takes, if the group was given one."""
    group = dist.group.WORLD if is_initialized() else None
    return None if group is None else group.bound_device_id


def _local_rank() -> int:
    """Without a launcher that knows it, the rank stands in, as it does in torch."""
    try:
        launch = env.discover()
    except InvalidError:
        if not is_initialized():
            raise
        return get_rank()
    if is_initialized() and launch.world_size != get_world_size():
        return get_rank()  # The variables describe a process that went on to start the ranks itself.
    return launch.rank if launch.local_rank is None else launch.local_rank


def local_device() -> torch.device:
    """The GPU for this local rank, or the CPU if there is none. Ranks wrap around the GPUs that they see.

    A process group that is up is believed over the launcher, and so is the GPU that it is bound to.
    """
    if not torch.cuda.is_available():
        return torch.device("cpu")
    bound = bound_device()
    if bound is not None and bound.type == "cuda":
        return bound
    return torch.device("cuda", _local_rank() % torch.cuda.device_count())


def choose_device(device: torch.device | str | None) -> torch.device:
    """`device` or else the local one. A GPU comes back with its number."""
    chosen = local_device() if device is None else torch.device(device)
    if chosen.type != "cuda" or chosen.index is not None:
        return chosen
    # GPU 0 is current until a program chooses, so it says nothing.
    current = torch.cuda.current_device()
    return torch.device("cuda", current) if current else local_device()


def _as_duration(timeout: datetime.timedelta | float | None) -> datetime.timedelta | None:
    if timeout is None:
        return None
    seconds = timeout.total_seconds() if isinstance(timeout, datetime.timedelta) else timeout
    if not 0 < seconds < 1e9:
        raise InvalidError(f"the timeout is {seconds} s; give a positive number of seconds, under 10**9")
    return datetime.timedelta(seconds=seconds)


def _nccl_is_usable(store: Store, launch: env.Launch, device: torch.device) -> bool:
    """Whether every rank has NCCL and a GPU to itself. Collective, through the store."""
    mine = gpu.identify(device) if dist.is_nccl_available() else ""
    store.set(f"gpu/{launch.rank}", mine)
    if launch.rank == 0:
        names = store.multi_get([f"gpu/{rank}" for rank in range(launch.world_size)])
        store.set("gpu/usable", "yes" if gpu.are_distinct([bytes(name).decode() for name in names]) else "no")
    return store.get("gpu/usable") == b"yes"


def _destroy_at_exit(made: weakref.ref[ProcessGroup], pid: int) -> None:
    # After a failure NCCL's orderly end could wait for a rank that has gone, so torch is left to abort it.
    if (
        pid == os.getpid()
        and not hasattr(sys, "last_value")
        and is_initialized()
        and dist.group.WORLD is made()
    ):
        dist.destroy_process_group()


def forgo_teardown() -> None:
    """For a job that has failed: leave the group that we made for torch to abort at exit."""
    atexit.unregister(_destroy_at_exit)


def init_process_group(
    backend: str | None = None,
    timeout: datetime.timedelta | float | None = None,
    *,
    device: torch.device | str | None = None,
) -> bool:
    """Set up the default process group under whichever launcher started us, or alone. Collective.

    Returns False, having done nothing, if it is already up. `device`, by default `local_device()`, becomes
    the current one. The default backend is gloo, with NCCL beside it if every rank has a GPU to itself. A
    number for `timeout` counts seconds. The group is destroyed at exit, unless the program has done so.
    """
    duration = _as_duration(timeout)
    if not dist.is_available():
        raise UnsupportedError("this build of torch has no torch.distributed; install one that does")
    if dist.is_initialized():
        return False
    launch = env.discover()
    chosen = choose_device(device)
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen)
    with meeting(launch, duration or _DEFAULT_TIMEOUT) as store:
        # NCCL connects as soon as it has a device, and fails there if two ranks share one.
        with_nccl = (backend is None or "nccl" in backend.lower()) and _nccl_is_usable(store, launch, chosen)
        dist.init_process_group(
            backend or ("cpu:gloo,cuda:nccl" if with_nccl else "gloo"),
            timeout=duration,
            world_size=launch.world_size,
            rank=launch.rank,
            store=store,
            device_id=chosen if with_nccl else None,
        )
    assert dist.group.WORLD is not None
    atexit.register(_destroy_at_exit, weakref.ref(dist.group.WORLD), os.getpid())
    return True
