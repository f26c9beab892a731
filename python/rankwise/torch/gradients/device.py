"""The tree sum in torch operations, so that gradients stay on their device and cross over NCCL."""

from __future__ import annotations

import contextlib
import datetime
import math
import time
import weakref
from collections.abc import Sequence

import torch
import torch.distributed as dist

from rankwise.comm import Comm
from rankwise.errors import CommError, DeadlineError, InvalidError, MismatchError, StateError
from rankwise.sums import TreePlan, tree_plan
from rankwise.torch import gpu
from rankwise.torch.distributed import bound_device

_WHAT = "a tree sum on the device"
_ALIGNMENT = 64  # Elements, so that each rank's slice begins on a vector.

_Messages = list[tuple[int, torch.Tensor]]
_verdicts: weakref.WeakKeyDictionary[Comm, dict[torch.device, bool]] = weakref.WeakKeyDictionary()


def can_sum_on(device: torch.device, comm: Comm) -> bool:
    """Whether every rank has NCCL and a GPU to itself, which NCCL insists on. Collective, the first time."""
    name = gpu.identify(device)
    if not name or comm.size == 1:
        return bool(name)
    verdicts = _verdicts.setdefault(comm, {})
    if device not in verdicts:
        usable = f"{device.type}:nccl" in dist.get_backend_config() and bound_device() in (None, device)
        names = comm.gather(name.encode() if usable else b"", what="choosing where to sum gradients")
        verdicts[device] = gpu.are_distinct([name.decode() for name in names])
    return verdicts[device]


class DeviceSum:
    """Gives `HostSum`'s bits. `comm` spans the default process group, and its deadline bounds every wait."""

    def __init__(self, elements: int, dtype: torch.dtype, device: torch.device, comm: Comm) -> None:
        self._comm = comm
        # Slices are equal and never empty, so every rank is in every exchange, as NCCL's first one needs.
        self._slice = max(-(-elements // (comm.size * _ALIGNMENT)), 1) * _ALIGNMENT
        self._levels = [torch.zeros(comm.size * self._slice, dtype=dtype, device=device)]
        self._inbox = self._levels[0].new_empty((0, self._slice))
        self.result = self._levels[0][:elements]
        self.begin(0, range(0))

    def begin(self, total: int, leaves: range) -> None:
        if leaves.step != 1 or not 0 <= leaves.start <= leaves.stop <= total:
            raise InvalidError(f"a rank's leaves are consecutive ones of the {total}, but these are {leaves}")
        plan = tree_plan([leaves.start, len(leaves), total - leaves.stop]).subtrees if leaves else ()
        self._total, self._leaves = total, leaves
        self._to_come = [len(subtree.leaves) for subtree in reversed(plan) if subtree.rank == 1]
        self._depth = self._added = 0  # Levels in use, and leaves of the present subtree.

    def _push(self) -> torch.Tensor:
        if self._depth == len(self._levels):
            self._levels.append(torch.empty_like(self._levels[0]))
        self._depth += 1
        # -0 stands for an absent value: it is the one number that changes nothing when added, even to +0.
        return self._levels[self._depth - 1].fill_(-0.0)

    @torch.no_grad()
    def add(self, pieces: Sequence[tuple[int, torch.Tensor]]) -> None:
        if not self._to_come:
            raise StateError(f"this rank has added all {len(self._leaves)} of its leaves; finish the sum")
        self._added += 1
        # A binary counter: one addition for each carry, and at a subtree's end one for each level left.
        additions = (self._added & -self._added).bit_length() - 1
        if self._added == self._to_come[-1]:
            additions += self._added.bit_count() - 1
            self._added = 0
            self._to_come.pop()
        top = self._levels[self._depth - 1] if additions else self._push()
        if pieces:
            targets = [top[offset : offset + piece.numel()] for offset, piece in pieces]
            torch._foreach_add_(targets, [piece.view(-1) for _, piece in pieces])
        for _ in range(additions - 1):
            self._depth -= 1
            self._levels[self._depth - 1].add_(self._levels[self._depth])

    def _agree_on_plan(self) -> TreePlan:
        """Over the host's connections, which name a rank that is missing or has failed, as NCCL does not."""
        mine = [self._total, self.result.numel(), self._leaves.start, len(self._leaves), len(self._to_come)]
        rows = self._comm.allgather(mine, _WHAT).tolist()
        expected = 0
        for rank, (total, elements, first, count, unfinished) in enumerate(rows):
            if unfinished:
                raise StateError(f"rank {rank} has not added all {count} of its leaves")
            if [total, elements] != rows[0][:2] or (count and first != expected):
                raise MismatchError(
                    f"rank {rank} has {count} leaves from {first} of {total}, of {elements} elements, which do "
                    "not continue the ranks before it; give every rank the same model and batch"
                )
            expected += count
        if expected != self._total:
            raise MismatchError(f"the ranks hold {expected} of the sum's {self._total} leaves")
        return tree_plan(row[3] for row in rows)

    @torch.no_grad()
    def finish(self) -> None:
        plan, me = self._agree_on_plan(), self._comm.rank
        peers = [rank for rank in range(self._comm.size) if rank != me]
        own = [level.view(self._comm.size, -1) for level in self._levels[: self._depth]]
        if len(self._inbox) < (foreign := len(plan.subtrees) - len(own)):
            self._inbox = self._inbox.new_empty((foreign, self._slice))
        kept, arriving = (level[me] for level in own), iter(self._inbox)
        parts = [(subtree.rank, next(kept if subtree.rank == me else arriving)) for subtree in plan.subtrees]
        sends = [(peer, level[peer]) for level in own for peer in peers]
        self._exchange(sends, [(rank, part) for rank, part in parts if rank != me])

        stack: list[torch.Tensor] = []
        for subtree, (_, part) in zip(plan.subtrees, parts, strict=True):
            stack.append(part)
            for _ in range(subtree.additions):
                right = stack.pop()
                stack[-1].add_(right)
        slices = self._levels[0].view(self._comm.size, -1)
        mine = slices[me].copy_(stack[0]) if stack else slices[me].fill_(-0.0)
        mine.masked_fill_(mine.isnan(), math.nan)
        self._exchange([(peer, mine) for peer in peers], [(peer, slices[peer]) for peer in peers])
        self.begin(0, range(0))

    def _exchange(self, sends: _Messages, receives: _Messages) -> None:
        if not sends and not receives:
            return
        timeout_s = self._comm.timeout_s
        deadline = time.monotonic() + timeout_s
        # Messages between two ranks arrive in the order of these lists.
        operations = [dist.P2POp(dist.irecv, tensor, peer) for peer, tensor in receives]
        operations += [dist.P2POp(dist.isend, tensor, peer) for peer, tensor in sends]
        try:
            with torch.cuda.device(self.result.device) if self.result.is_cuda else contextlib.nullcontext():
                for work in dist.batch_isend_irecv(operations):
                    # Only with a timeout does NCCL's wait hold the thread, and so keep a deadline.
                    work.wait(datetime.timedelta(seconds=max(deadline - time.monotonic(), 0.001)))
        except RuntimeError as error:
            self._comm.abandon(f"{_WHAT} failed")
            if time.monotonic() >= deadline - 0.002:  # torch rounds a timeout down to milliseconds.
                raise DeadlineError(
                    f"{_WHAT} did not end within {timeout_s:g} s; look for another rank's error, or raise the timeout"
                ) from error
            raise CommError(f"{_WHAT} failed; look for another rank's error: {error}") from error
