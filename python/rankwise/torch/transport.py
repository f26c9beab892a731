"""The library's collectives, carried by a gloo group of their own."""

from __future__ import annotations

import contextlib
import datetime
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from rankwise.comm import Comm
from rankwise.errors import CommError, StateError
from rankwise.torch.distributed import get_world_size

if TYPE_CHECKING:
    from rankwise.comm import Messages

__all__ = ["process_group_comm"]

_REASON_KEY = "rankwise/abandoned"


class GlooTransport:
    """Point-to-point bytes between the ranks of the default process group."""

    name = "gloo"
    slice_bytes = 4 << 20

    def __init__(self, before_abandoning: Callable[[], None] | None = None) -> None:
        """Forked children share our sockets, and keep them open, so `before_abandoning` should end them."""
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        group: Any = dist.new_group(backend="gloo")
        self._group, self._store = group, group.get_group_store()
        self._before_abandoning = before_abandoning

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
        if self._before_abandoning is not None:
            self._before_abandoning()
        self.close(False)

    def close(self, together: bool) -> None:
        group, self._group = self._group, None
        if group is not None and dist.is_initialized():
            with contextlib.suppress(ValueError):  # It went with an earlier default group.
                dist.destroy_process_group(group)


def process_group_comm(timeout_s: float | None = None) -> Comm:
    """A `Comm` over the ranks of the default process group, or this process alone without one. Collective."""
    return Comm(GlooTransport(), timeout_s=timeout_s) if get_world_size() > 1 else Comm.single()
