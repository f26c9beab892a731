"""The sum for one set of parameters, replicated or sharded, whose plans and buffers it keeps from step to step."""

from __future__ import annotations

import functools
import weakref
import zlib
from collections.abc import Container, Sequence

import numpy as np
import torch
from torch import nn

from rankwise import cuda
from rankwise.comm import Comm
from rankwise.errors import MismatchError
from rankwise.schedule import Batch
from rankwise.torch.gradients.flat import Dealing
from rankwise.torch.gradients.idle import Idle, absent_terms
from rankwise.torch.gradients.lanes import host_lane
from rankwise.torch.gradients.replicated import Replicated
from rankwise.torch.gradients.sharded import Sharded
from rankwise.torch.gradients.slots import DENSE, Slot, Term, grad_dtype, lay_out, refuse_unfrozen
from rankwise.torch.layout import is_dtensor
from rankwise.torch.tensors import describe, first_gpu


class Buckets:
    def __init__(
        self,
        parameters: Sequence[torch.Tensor],
        modules: Sequence[nn.Module],
        comm: Comm,
        dealing: Dealing,
        idle: Container[int],
    ) -> None:
        """`idle` has the `id` of each parameter that is not expected to get a gradient. Collective."""
        self.signature = self.sign(parameters, dealing)
        self._parameters, self._comm = parameters, comm
        self._frozen = [parameter for parameter in parameters if not parameter.requires_grad]
        slots = lay_out(parameters, dealing.is_serial)
        self._kind_count = len({slot.kind for slot in slots})
        self._idle_slots = {slot.number: slot for slot in slots if id(slot.parameter) in idle}
        whole = [slot for slot in slots if not is_dtensor(slot.parameter)]
        self._whole_idle = [slot for slot in whole if slot.number in self._idle_slots]
        self._idle = Idle(self._whole_idle, comm, dealing)
        whole = [slot for slot in whole if slot.number not in self._idle_slots]
        cut = [slot for slot in slots if is_dtensor(slot.parameter)]
        self._sharded = Sharded(cut, modules, comm, dealing, self._idle_slots) if cut else None
        # A guess would leave among FSDP's collectives, even a frozen model's, at a point that differs by rank.
        self._replicated = Replicated(whole, comm, dealing, may_guess=not any(map(is_dtensor, parameters)))
        self._parts: list[Replicated | Sharded] = [self._replicated, *filter(None, [self._sharded])]
        self._host = host_lane(comm)
        self._lanes = {self._host, *(lane for part in self._parts for lane in part.lanes)}
        places = [(slot.number, slot.kind.dtype, slot.elements, is_dtensor(slot.parameter)) for slot in slots]
        layout = zlib.crc32(repr([dealing, places, *self._idle_slots]).encode())
        self._about = f"{len(slots)} gradients whose sizes and dealing hash to {layout:08x}"
        self._usual = np.array([DENSE * parameter.requires_grad for parameter in parameters], np.uint8)
        self._usual[list(self._idle_slots)] = 0
        self._received = np.zeros_like(self._usual)
        self.woken: list[Slot] = []
        """The idle ones that have had a gradient. The next pass needs other buckets, which have room for them."""
        self._absent: tuple[int, list[int]] = 0, [0] * self._kind_count
        """How many slots were absent from the last sum, and their digests."""
        self._agreed_departures: list[int] = []
        self.handed_out: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()

    @staticmethod
    def sign(parameters: Sequence[torch.Tensor], dealing: Dealing) -> list[object]:
        """While this stays the same, so does the layout of the sum."""
        return [
            dealing,
            *(
                (id(p), p.requires_grad, p.dtype, grad_dtype(p), p.device, p.shape, p.stride())
                for p in parameters
            ),
        ]

    def _wait(self) -> None:
        for lane in self._lanes:
            lane.wait()

    def begin(self, batch: Batch) -> None:
        self._wait()
        # The buckets themselves travel unchecked.
        what = f"summing {batch.num_microbatches} micro-batches of {self._about}"
        self._host.submit(functools.partial(self._host.comm.barrier, what))
        for parameter in self._parameters:
            parameter.grad = None
        self._received.fill(0)
        self._has_leaves = batch.local_count > 0
        self._replicated.begin(batch)
        self._idle.begin(batch)
        if self._sharded:
            self._sharded.begin(batch, self._received)

    def stop_listening(self) -> None:
        """Take the hooks off the model."""
        for part in self._parts:
            part.stop_listening()

    @torch.no_grad()
    def take(self, is_filler: bool) -> None:
        """Move what one micro-batch has left into the sum."""
        if any(parameter.grad is not None for parameter in self._frozen):
            raise refuse_unfrozen()
        if self._sharded:
            self._sharded.take()
        self._idle.take(self._received, is_filler)
        if is_filler:
            self._replicated.drop_filler()
        else:
            self._replicated.take(self._received)

    def send_the_rest(self) -> bool:
        """Gives whether the ranks have more to tell each other than usual."""
        self.stop_listening()
        self._replicated.send_the_rest()
        lacks_gradients = self._has_leaves and not np.array_equal(self._received, self._usual)
        has_new_order = self._sharded is not None and self._sharded.departures != self._agreed_departures
        return lacks_gradients or has_new_order or self._replicated.has_guessed_wrongly

    def _compare_departures(self, sharded: Sharded) -> None:
        orders = self._comm.allgather(sharded.departures, "comparing the order of sharded layers")
        for rank in np.flatnonzero((orders != orders[0]).any(axis=1))[:1]:
            raise MismatchError(
                f"ranks 0 and {rank} have run different sharded layers, so FSDP has mixed their weights; every "
                "micro-batch must run the same ones, so turn LayerDrop off, or shard only what always runs"
            )
        self._agreed_departures = sharded.departures

    def finish(self, any_unusual: bool, is_skipped: bool) -> None:
        """Put the sums over all ranks in `.grad`, which stays None where no rank had one. Collective."""
        received, sums_again = self._usual, False
        if any_unusual:
            mine = np.append(self._received, np.uint8(self._replicated.has_guessed_wrongly))
            received = np.bitwise_or.reduce(self._comm.allgather(mine, "finding unused parameters"))
            sums_again = bool(received[-1]) and not is_skipped
            if self._sharded:
                self._compare_departures(self._sharded)
        self._replicated.end(sums_again)
        self._wait()
        self.woken = [slot for number, slot in self._idle_slots.items() if received[number]]
        if late := self._idle.sum_late(received):
            self._parts.append(late)
            self._lanes |= late.lanes
            self._wait()
        for part in () if is_skipped else self._parts:
            for parameter, gradient in part.totals(received):
                parameter.grad = self.handed_out[id(gradient)] = gradient

    def digest_terms(self) -> list[int]:
        woken = {slot.number for slot in self.woken}
        absent = [slot for slot in self._whole_idle if slot.number not in woken]
        absent += self._sharded.idle_slots() if self._sharded else []
        if len(absent) != self._absent[0]:
            self._absent = len(absent), self._digest(list(absent_terms(absent, self._comm)))
        present = self._digest([term for part in self._parts for term in part.terms()])
        return [sum(pair) % 2**64 for pair in zip(present, self._absent[1], strict=True)]

    def _digest(self, terms: Sequence[Term]) -> list[int]:
        on_gpu = first_gpu(term.values.device for term in terms)
        digests = cuda.digests(
            {str(n): describe(term.values, term.shard, on_gpu) for n, term in enumerate(terms)}
        )
        totals = [0] * self._kind_count
        for term, digest in zip(terms, digests.values(), strict=True):
            totals[term.kind.number] += digest
        return totals
