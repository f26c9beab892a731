"""The default process group: whether it is up, who we are in it, and setting it up under any launcher."""

from __future__ import annotations

import datetime
import itertools

import torch
import torch.distributed as dist

from rankwise import env
from rankwise.errors import InvalidError, UnsupportedError
from rankwise.torch.rendezvous import open_store

__all__ = ["get_rank", "get_world_size", "init_process_group", "is_initialized", "local_device"]

_DEFAULT_TIMEOUT = datetime.timedelta(minutes=30)
_groups_made = itertools.count()


def is_initialized() -> bool:
    """Whether this torch has torch.distributed, and its default process group is up."""
    return dist.is_available() and dist.is_initialized()


def get_rank() -> int:
    """The rank in the default process group, or 0 without one."""
    return dist.get_rank() if is_initialized() else 0


def get_world_size() -> int:
    """The size of the default process group, or 1 without one."""
    return dist.get_world_size() if is_initialized() else 1


def local_device() -> torch.device:
    """The GPU for this local rank, or the CPU if there is none. Ranks wrap around the GPUs that they see."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    launch = env.discover()
    local_rank = launch.rank if launch.local_rank is None else launch.local_rank
    return torch.device("cuda", local_rank % torch.cuda.device_count())


def _as_duration(timeout: datetime.timedelta | float | None) -> datetime.timedelta | None:
    if timeout is None:
        return None
    seconds = timeout.total_seconds() if isinstance(timeout, datetime.timedelta) else timeout
    if not 0 < seconds < 1e9:
        raise InvalidError(f"the timeout is {seconds} s; give a positive number of seconds, under 10**9")
    return datetime.timedelta(seconds=seconds)


def init_process_group(backend: str | None = None, timeout: datetime.timedelta | float | None = None) -> bool:
    """Set up the default process group under whichever launcher started us, or alone. Collective.

    Returns False, having done nothing, if it is already up. The default backend is gloo, with NCCL beside it
    if there are GPUs; `local_device()` then becomes the current one. A number for `timeout` counts seconds.
    """
    duration = _as_duration(timeout)
    if not dist.is_available():
        raise UnsupportedError("this build of torch has no torch.distributed; install one that does")
    if dist.is_initialized():
        return False
    launch = env.discover()
    device = local_device()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if backend is None:
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"
    # torchrun's store outlives groups and restarts, and a group must not read an earlier one's addresses.
    attempt = f"rankwise/{launch.restart_count}/{next(_groups_made)}"
    store = open_store(launch, attempt, duration or _DEFAULT_TIMEOUT)
    dist.init_process_group(
        backend, timeout=duration, world_size=launch.world_size, rank=launch.rank, store=store
    )
    return True
