"""Waits on torch.distributed's store that end at a deadline, and name the ranks that are missing."""

from __future__ import annotations

import contextlib
import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

from rankwise.errors import DeadlineError
from rankwise.torch.distributed.sockets import open_sockets, shut_down

GRACE_S = 2.0
"""How long a store that is alive may take to answer."""

STORE_KEEPER = "rank 0, whose host keeps the job's store"

_LATEST_ROLL = "rankwise/latest"
_LISTED_RANKS = 8


def late(rank: int, timeout_s: float, culprit: str) -> DeadlineError:
    """The error of a rank that has waited in vain for the others to join it."""
    return DeadlineError(
        f"rank {rank} waited {timeout_s:g} s in joining the job: no answer from {culprit}; look for an "
        "error there, or raise the timeout if ranks are only slow"
    )


def port_of(store: Any) -> int | None:
    """Where the store's server listens, or None if it has none."""
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    return getattr(store, "port", None)


@contextlib.contextmanager
def store_deadline(port: int | None, rank: int, timeout_s: float) -> Iterator[None]:
    """Cut this process off from the store at `port` if the block outlasts `timeout_s` and the grace.

    torch's own timeouts need the server's answer, so a frozen rank 0 would hold its clients for ever.
    """
    ended, cut = threading.Event(), threading.Event()

    def watch() -> None:
        pause = timeout_s + GRACE_S
        while port is not None and not ended.wait(pause):
            cut.set()
            shut_down(entry for entry in open_sockets() if entry.peer_port == port)
            pause = 0.1  # A client that is still connecting tries again.

    watcher = threading.Thread(target=watch, name="rankwise-store", daemon=True)
    watcher.start()
    try:
        yield
    except RuntimeError:
        if cut.is_set():
            raise late(rank, timeout_s, STORE_KEEPER) from None
        raise
    finally:
        ended.set()
        watcher.join()


def call_roll(store: Any, rank: int, world_size: int, timeout_s: float) -> str:
    """Wait until every rank is here, and return a name that no other meeting on this store has. Collective.

    torchrun's store outlives its workers, whose agents each count restarts for themselves. So rank 0 names
    each roll afresh, and the others pass over one that was complete before they answered it.
    """
    started = time.monotonic()
    roll = ""
    with store_deadline(port_of(store), rank, timeout_s):
        if rank == 0:
            store.set(_LATEST_ROLL, f"rankwise/{secrets.token_hex(8)}")
        while not (roll and store.check([f"{roll}/complete"])):
            latest = read(store, _LATEST_ROLL)
            if latest and latest != roll and not store.check([f"{latest}/complete"]):
                roll = latest
                sign(store, roll, rank)
            waited_s = time.monotonic() - started
            if rank == 0 and not absent(store, roll, world_size):
                store.set(f"{roll}/complete", "yes")
            elif waited_s >= timeout_s:
                raise late(rank, timeout_s, name_ranks((roll and absent(store, roll, world_size)) or [0]))
            else:
                time.sleep(min(0.002 + waited_s / 32, GRACE_S / 4))
    return roll


def read(store: Any, key: str) -> str:
    """A key's text, which is empty if nobody has set it. It does not wait."""
    return str(store.get(key).decode()) if store.check([key]) else ""


def sign(store: Any, roll: str, rank: int) -> None:
    store.append(roll, f"{rank} ")


def absent(store: Any, roll: str, world_size: int) -> list[int]:
    """The ranks that have not signed."""
    return sorted(set(range(world_size)) - set(map(int, read(store, roll).split())))


def name_ranks(ranks: Sequence[int]) -> str:
    more = f" and {len(ranks) - _LISTED_RANKS} more" if len(ranks) > _LISTED_RANKS else ""
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks[:_LISTED_RANKS]))}{more}"
