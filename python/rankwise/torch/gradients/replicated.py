"""The gradients of parameters that every rank holds whole. They leave in buckets during the last backward pass.

A script may still change them afterwards, so what leaves then is a guess. It stays in `.grad`, marked as memory that is
copied on a write, which shows any later change without reading it. A wrong guess on any rank is summed again.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from rankwise.comm import Comm
from rankwise.mesh import TensorShard
from rankwise.schedule import Batch, microbatch_range
from rankwise.torch.gradients.flat import Dealing, FlatSum, Piece
from rankwise.torch.gradients.lanes import Lane, lane_for
from rankwise.torch.gradients.slots import DENSE, SPARSE, WIDE, Kind, Slot, Term, grad_dtype
from rankwise.torch.tensors import as_real, is_plain

# The first bucket is small, so that the link starts early. Each one costs the host some time, so the next ones double.
_FIRST_BYTES, _MOST_BYTES, _MOST_BYTES_ON_DEVICE = 1 << 20, 16 << 20, 64 << 20


def _memory_order(parameter: torch.Tensor) -> tuple[int, ...] | None:
    """The dimensions from outermost to innermost in memory, unless that is the usual order."""
    if parameter.is_contiguous():
        return None
    return tuple(sorted(range(parameter.ndim), key=lambda dim: -parameter.stride()[dim]))


def _cut(slots: Sequence[Slot], lanes: Mapping[Kind, Lane]) -> list[list[Slot]]:
    """Neighbours of one kind, in the order in which a backward pass usually ends with them."""
    buckets: list[list[Slot]] = []
    for kind, lane in lanes.items():
        limit, most = _FIRST_BYTES, _MOST_BYTES_ON_DEVICE if lane.on_device else _MOST_BYTES
        bucket: list[Slot] = []
        for slot in (slot for slot in reversed(slots) if slot.kind is kind):
            # A parameter that would fill a bucket by itself gets one, so that it holds no others back.
            nbytes = max(bucket[-1].end - slot.end, slot.elements) * kind.dtype.itemsize if bucket else 0
            if not bucket or slot.end != bucket[0].offset or (lane.overlaps and nbytes >= limit):
                limit = min(2 * limit, most) if bucket else limit
                buckets.append(bucket := [])
            bucket.insert(0, slot)
    return sorted(buckets, key=lambda bucket: -bucket[0].number)


def take_gradient(slot: Slot, received: np.ndarray[Any, Any]) -> torch.Tensor:
    """Take it out of `.grad`, and note its kind in `received`."""
    parameter, gradient = slot.parameter, slot.parameter.grad
    assert gradient is not None
    parameter.grad = None
    is_wide = gradient.dtype != parameter.dtype and grad_dtype(parameter) is None
    received[slot.number] |= (SPARSE if gradient.is_sparse else DENSE) | WIDE * is_wide
    return gradient


class _Mark:
    """Tells whether a gradient is as it was, also if it was written through `.data` or from outside Python."""

    def __init__(self, gradient: torch.Tensor) -> None:
        self._view, self._version = gradient.detach(), gradient._version
        if not torch._C._is_cow_tensor(gradient):  # Its piece is a copy.
            torch._lazy_clone(self._view)

    def fits(self, gradient: torch.Tensor | None) -> bool:
        if gradient is None or gradient.is_sparse or gradient._version != self._version:
            return False
        is_same = gradient.dtype == self._view.dtype and gradient.is_set_to(self._view)
        return is_same and torch._C._is_cow_tensor(gradient)


class _Bucket:
    def __init__(self, slots: Sequence[Slot], lane: Lane, dealing: Dealing, repeatable: bool) -> None:
        self.slots, self._start = slots, slots[0].offset
        self._orders = [_memory_order(slot.parameter) for slot in slots]
        self.sum = FlatSum(
            slots[-1].end - self._start,
            slots[0].kind.dtype,
            lane,
            dealing,
            repeatable=repeatable,
            is_unchecked=True,
        )
        self.result = self.sum.empty(slots[-1].end - self._start)
        self.totals = list(map(self._view, slots, self._orders))
        self.last: list[Piece] = []
        """The last leaf, as it was sent."""
        self._marks: list[tuple[torch.Tensor, _Mark]] = []
        self.awaited: set[int] = set()

    def _view(self, slot: Slot, order: tuple[int, ...] | None) -> torch.Tensor:
        parameter, flat = slot.parameter, self.result.narrow(0, slot.offset - self._start, slot.elements)
        if parameter.is_complex():
            flat = torch.view_as_complex(flat.view(-1, 2))
        if order is None:
            return flat.view(parameter.shape)
        stored = flat.view([parameter.shape[dim] for dim in order])
        return stored.permute([order.index(dim) for dim in range(parameter.ndim)])

    def pieces(self, must_last: bool) -> list[Piece]:
        """What `.grad` holds now."""
        pieces = []
        for slot, order in zip(self.slots, self._orders, strict=True):
            if (gradient := slot.parameter.grad) is not None and slot.elements:
                dense = gradient.to_dense() if gradient.is_sparse else gradient
                values = as_real(dense.permute(order) if order else dense).contiguous()
                pieces.append(self.sum.piece(slot.offset - self._start, values, must_last))
        return pieces

    def guess(self) -> bool:
        """Send what `.grad` holds as the last leaf, if a change to it could be seen."""
        found: list[tuple[torch.Tensor, Any]] = [
            (slot.parameter, slot.parameter.grad) for slot in self.slots if slot.elements
        ]
        if not all(each is not None and is_plain(each) and not each.is_sparse for _, each in found):
            return False
        pieces = self.pieces(True)
        try:
            self._marks = [(parameter, _Mark(gradient)) for parameter, gradient in found]
        except RuntimeError:  # The memory is not torch's own.
            return False
        self.send_last(pieces)
        return True

    def confirm_guess(self) -> bool:
        """If it was wrong, what `.grad` holds now is kept for the second sum."""
        marks, self._marks = self._marks, []
        was_right = all(mark.fits(parameter.grad) for parameter, mark in marks)
        self.last = self.last if was_right else self.pieces(True)
        return was_right

    def send_last(self, pieces: list[Piece]) -> None:
        self.last = pieces if self.sum.lane.overlaps else []
        self.sum.lane.submit(functools.partial(self.sum.finish_with, pieces))

    def send_earlier(self) -> None:
        """A leaf before the last turn waits in the result, which is still free, so that it takes no more memory."""
        self.sum.pack(self.pieces(False), self.result)
        self.sum.lane.submit(functools.partial(self.sum.add, [self.sum.piece(0, self.result)]))

    def clear(self, received: np.ndarray[Any, Any]) -> None:
        for slot in self.slots:
            if slot.parameter.grad is not None:
                take_gradient(slot, received)


class Replicated:
    def __init__(self, slots: Sequence[Slot], comm: Comm, dealing: Dealing, may_guess: bool) -> None:
        self._comm, self._takes_turns = comm, dealing.round_robin and comm.size > 1
        lanes = {kind: lane_for(kind.device, comm) for kind in dict.fromkeys(slot.kind for slot in slots)}
        self.lanes = set(lanes.values())
        self._guesses = may_guess and all(lane.overlaps for lane in self.lanes)
        self._buckets = [
            _Bucket(members, lanes[members[0].kind], dealing, self._guesses) for members in _cut(slots, lanes)
        ]
        self._hooks: list[Any] = []
        self._arriving = threading.Lock()  # Each device's gradients come on a thread of their own.
        self.has_guessed_wrongly = False

    def begin(self, batch: Batch) -> None:
        self._left, self._sent, self.has_guessed_wrongly = batch.local_count, 0, False
        self._has_last = (
            not self._takes_turns or batch.local_count * self._comm.size >= batch.num_microbatches
        )
        for bucket in self._buckets:
            bucket.sum.begin(batch, bucket.result)
        self._listen()

    def _listen(self) -> None:
        if not (self._guesses and self._has_last and self._left == 1):
            return
        for bucket in self._buckets:
            bucket.awaited = {id(slot.parameter) for slot in bucket.slots if slot.elements}
            hook = functools.partial(self._note_arrival, bucket.awaited)
            # torch refuses a hook on a parameter that the script has frozen since the pass began.
            training = (slot.parameter for slot in bucket.slots if slot.parameter.requires_grad)
            self._hooks += [parameter.register_post_accumulate_grad_hook(hook) for parameter in training]

    def stop_listening(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()

    @torch.no_grad()
    def _send_what_is_ready(self) -> None:
        with self._arriving:
            for bucket in self._buckets[self._sent :]:
                if bucket.awaited or not bucket.guess():
                    return
                self._sent += 1

    def _note_arrival(self, awaited: set[int], parameter: torch.Tensor) -> None:
        awaited.discard(id(parameter))
        if not awaited:
            self._send_what_is_ready()

    def take(self, received: np.ndarray[Any, Any]) -> None:
        """Move what one micro-batch left in `.grad` into the sum."""
        self.stop_listening()
        self._left -= 1
        is_last = self._has_last and not self._left
        for lane in self.lanes if self._takes_turns and not is_last else ():
            lane.wait()
        for number, bucket in enumerate(self._buckets):
            if number < self._sent:
                if not bucket.confirm_guess():
                    # A script that does so once will do so again, and waiting is cheaper than summing twice.
                    self.has_guessed_wrongly, self._guesses = True, False
            elif is_last:
                bucket.send_last(bucket.pieces(bucket.sum.lane.overlaps))
            elif self._takes_turns:
                bucket.send_earlier()
            else:
                bucket.sum.add(bucket.pieces(False))
            bucket.clear(received)
        self._sent = len(self._buckets) * is_last
        self._listen()

    def drop_filler(self) -> None:
        for bucket in self._buckets:
            for slot in bucket.slots:
                slot.parameter.grad = None

    def send_the_rest(self) -> None:
        """For a rank that has no leaf in the last turn."""
        for bucket in self._buckets[self._sent :]:
            bucket.send_last([])

    def end(self, sums_again: bool) -> None:
        """`sums_again` if any rank has guessed wrongly."""
        for bucket in self._buckets:
            if sums_again:
                bucket.send_last(bucket.last)
            bucket.last = []

    def totals(self, received: np.ndarray[Any, Any]) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Each parameter that any rank had a gradient for, with the sum."""
        for bucket in self._buckets:
            for slot, total in zip(bucket.slots, bucket.totals, strict=True):
                if kind := received[slot.number]:
                    parameter = slot.parameter
                    dtype = total.dtype if kind & WIDE else grad_dtype(parameter) or parameter.dtype
                    # A fresh view with a version of its own, since optimizers and hooks may rebind or change it.
                    gradient = total.data.to(parameter.device, dtype)
                    yield parameter, gradient if kind & DENSE else gradient.to_sparse(1)

    def terms(self) -> Iterator[Term]:
        for bucket in self._buckets:
            kind, start = bucket.slots[0].kind, bucket.slots[0].offset
            own = microbatch_range(len(bucket.result), self._comm.rank, self._comm.size)
            shard = TensorShard((kind.elements,), [(start + own.start, start + own.stop)])
            yield Term(kind, bucket.result[own.start : own.stop], shard)
