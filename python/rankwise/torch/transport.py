"""The library's collectives, carried by a gloo group of their own."""

from __future__ import annotations

import contextlib
import datetime
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import torch
import torch.distributed as dist

from rankwise.comm import Comm
from rankwise.errors import CommError, DeadlineError, StateError
from rankwise.torch.distributed import get_world_size
from rankwise.torch.distributed.rendezvous import connecting
from rankwise.torch.distributed.sockets import open_sockets, shut_down
from rankwise.torch.distributed.store_waits import (
    STORE_KEEPER,
    absent,
    call_roll,
    name_ranks,
    port_of,
    read,
    sign,
    store_deadline,
)

if TYPE_CHECKING:
    from rankwise.comm import Messages

__all__ = ["process_group_comm"]

_ROLL_CALL_S = 1.0
_NEVER_SENT = 2  # A tag.

_Verdict = tuple[type[Exception], str]


class GlooTransport:
    """Point-to-point bytes between the ranks of the default process group."""

    name = "gloo"
    slice_bytes = 4 << 20

    def __init__(self, timeout_s: float) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        world: Any = dist.group.WORLD
        store = self._store = world.get_group_store()
        self._keys = call_roll(store, self.rank, self.size, timeout_s)
        earlier = open_sockets()
        with connecting(store, self.rank, timeout_s):
            self._group: Any = dist.new_group(backend="gloo", timeout=datetime.timedelta(seconds=timeout_s))
        served = {entry.port for entry in earlier if entry.peer_port is None}  # Such as the store's.
        self._sockets = {
            entry for entry in open_sockets() - earlier if entry.peer_port and entry.port not in served
        }
        self._awaited: dict[int, int] = {}
        self._diagnosing = threading.Lock()
        self._verdict: _Verdict | None = None
        self.on_closing: list[Callable[[bool], object]] = []

    def exchange(self, sends: Messages, receives: Messages, timeout_s: float, tag: int = 0) -> None:
        """Threads may exchange at once under different tags. A failure ends all, and they give one account of it."""
        peer, failure = self._wait_for_all(sends, receives, time.monotonic() + timeout_s, tag)
        if failure is not None:
            self._fail(peer, failure)

    def check(self, tag: int) -> None:
        """Fail as the exchange under `tag` should, if the connection that it waits on has broken.

        gloo never wakes a thread whose message was half sent or half received when that happened.
        """
        peer, failure = self._awaited.get(tag, self.rank), None if self._group else "closed"
        try:
            if self._group and peer != self.rank:
                self._group.recv([torch.empty(1)], peer, _NEVER_SENT)
        except RuntimeError as error:
            failure = str(error)
        if failure is not None:
            self._fail(peer, failure)

    def _fail(self, peer: int, failure: str) -> NoReturn:
        with self._diagnosing:
            kind, text = self._verdict = self._verdict or self._diagnose(peer, failure)
        raise kind(text)

    def _diagnose(self, peer: int, failure: str) -> _Verdict:
        timed_out = "timed out" in failure.lower() or "application timeout" in failure.lower()
        reason, silent = "", f"rank {peer}" if timed_out else ""
        try:
            with store_deadline(port_of(self._store), self.rank, _ROLL_CALL_S):
                reason = self._reason()
                if not reason and self.size > 2:
                    silent = self._find_silent_ranks(timed_out) or silent
                    reason = self._reason()
        except DeadlineError:
            silent = STORE_KEEPER
        except RuntimeError:
            pass  # The store dies with rank 0.
        if reason:
            return StateError, reason
        if silent:
            return TimeoutError, f"no answer from {silent}"
        return CommError, f"the connection to rank {peer} broke; it has probably died, so look for its error"

    def _find_silent_ranks(self, timed_out: bool) -> str:
        """The peer that we waited for may only be waiting too. Those that are waiting wake up, and sign."""
        roll = f"{self._keys}/waiting"
        if not timed_out:
            time.sleep(_ROLL_CALL_S / 4)  # gloo hangs up on a timeout, before its rank can open the roll.
            if not self._store.check([roll]):
                return ""
        sign(self._store, roll, self.rank)
        self._hang_up()
        time.sleep(_ROLL_CALL_S)
        missing = absent(self._store, roll, self.size)
        return name_ranks(missing) if missing else ""

    def _wait_for_all(
        self, sends: Messages, receives: Messages, deadline: float, tag: int
    ) -> tuple[int, str | None]:
        """Returns a failure as text: a traceback would keep the transfers, and so the sockets, alive."""
        peer, group = self.rank, self._group
        if group is None:
            return peer, "closed"
        transfers = []
        try:
            # A receive invites the peer's data, and gloo's thread would spin while a send holds the connection.
            for start, messages in (group.send, sends), (group.recv, receives):
                for peer, memory in messages:
                    transfers.append((peer, start([torch.frombuffer(memory, dtype=torch.uint8)], peer, tag)))
            for peer, transfer in transfers:
                self._awaited[tag] = peer
                transfer.wait(datetime.timedelta(seconds=max(deadline - time.monotonic(), 0.001)))
        except RuntimeError as error:
            return peer, str(error)
        return peer, None

    def _reason(self) -> str:
        return read(self._store, f"{self._keys}/abandoned")

    def _hang_up(self) -> None:
        # Closing would tell the others nothing while forked children, such as loader workers, share the sockets.
        shut_down(self._sockets & open_sockets())

    def give_up(self, reason: str) -> None:
        """End every exchange, on all ranks. Any thread may call it."""
        with contextlib.suppress(RuntimeError), store_deadline(port_of(self._store), self.rank, 0):
            self._store.compare_set(f"{self._keys}/abandoned", "", f"rank {self.rank} gave up: {reason}")
        self._hang_up()

    def abandon(self, reason: str) -> None:
        self.give_up(reason)
        self.close(False)

    def close(self, together: bool) -> None:
        while self.on_closing:
            self.on_closing.pop()(together)
        group, self._group = self._group, None
        if group is not None and dist.is_initialized():
            with contextlib.suppress(ValueError):  # It went with an earlier default group.
                dist.destroy_process_group(group)


def process_group_comm(timeout_s: float | None = None) -> Comm:
    """A `Comm` over the ranks of the default process group, or this process alone without one. Collective."""
    if get_world_size() == 1:
        return Comm.single()
    with Comm.single() as alone:  # It knows the default deadline, and refuses a bad one.
        if timeout_s is not None:
            alone.timeout_s = timeout_s
        return Comm(GlooTransport(alone.timeout_s), timeout_s=timeout_s)
