"""The sum of every micro-batch's gradients over all ranks, with the same bits on any number of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Self

import torch
from torch import nn

from rankwise.comm import Comm
from rankwise.errors import InvalidError, StateError
from rankwise.schedule import Batch
from rankwise.sums import SumOrder, is_serial
from rankwise.torch import fsdp
from rankwise.torch.dtensors import local_of
from rankwise.torch.gradients.buckets import Buckets
from rankwise.torch.gradients.flat import Dealing
from rankwise.torch.gradients.sharded import groups_of
from rankwise.torch.layout import is_dtensor

__all__ = ["GradientSum"]

Parameters = Iterable[torch.Tensor] | Callable[[], Iterable[torch.Tensor]]

_SKIP, _UNUSUAL = 64, 128  # The bits of the ranks' agreement that are not the caller's.


def _is_foreign(gradient: torch.Tensor, buckets: Buckets | None) -> bool:
    is_last_sum = buckets is not None and buckets.handed_out.get(id(gradient)) is gradient
    return not is_last_sum and bool(local_of(gradient).to_dense().any())


class GradientSum:
    """Takes each micro-batch's gradients out of `.grad`, and puts their sum back. They travel during backward.

    Every rank gives the same `parameters` in the same order. A function for them is asked again at each `begin`. If
    `fully_shard` has sharded any, give their `modules` too. Around a pass, `with` takes its hooks off after an error.
    """

    def __init__(
        self,
        parameters: Parameters,
        comm: Comm | None = None,
        order: SumOrder = "tree",
        modules: Iterable[nn.Module] = (),
    ) -> None:
        self._list = parameters if callable(parameters) else list(parameters).copy
        self._comm = comm or Comm.single()
        self._is_serial, self._units = is_serial(order), fsdp.units(modules)
        groups_of(self._units)
        self._buckets: Buckets | None = None
        self._to_add: int | None = None
        self._wants_skip = False
        self.skipped = False
        """After `finish`, whether any rank called `skip`."""

    def begin(self, batch: Batch) -> None:
        """Start a step's sum from no gradients. One that is not its last sum is an error, unless it is zero."""
        fsdp.reshard_units(self._units)
        parameters = list(self._list())
        if any(
            _is_foreign(parameter.grad, self._buckets)
            for parameter in parameters
            if parameter.grad is not None
        ):
            raise StateError(
                "a gradient from outside the sum would be dropped; call backward() only between begin() and add(), "
                "or after finish(), or call zero_grad() first"
            )
        size, is_sharded = self._comm.size, any(map(is_dtensor, parameters))
        dealing = Dealing(self._is_serial, self._is_serial or is_sharded or batch.local_stride > 1)
        if dealing.round_robin and batch.local_stride != size:
            raise InvalidError(
                "serial order and sharded models need micro-batches that are dealt round-robin; give round_robin=True "
                "to the Order or to Schedule.batch()"
            )
        self.__exit__()
        if self._buckets is None or self._buckets.signature != Buckets.sign(parameters, dealing):
            self._buckets = None  # Its memory goes before the next is made.
            self._buckets = Buckets(parameters, self._units, self._comm, dealing)
        self._buckets.begin(batch)
        self._to_add = -(-batch.num_microbatches // size) if is_sharded else batch.local_count
        self._fillers, self._wants_skip = self._to_add - batch.local_count, False

    def add(self) -> None:
        """Take what the next of this rank's micro-batches has left in `.grad`. Call it after a filler too."""
        if not self._to_add or self._buckets is None:
            raise StateError(
                "this rank has no micro-batch left to add; call begin(), and then add() once for each"
            )
        self._to_add -= 1
        self._buckets.take(is_filler=self._to_add < self._fillers)

    def skip(self) -> None:
        """Have `finish` leave every `.grad` None, on every rank. Any rank may call it."""
        self._wants_skip = True

    def finish(self, flags: int = 0, what: str = "the end of a step's micro-batches") -> int:
        """Put the sums in `.grad`, which stays None where no rank had a gradient. Collective.

        It gives the bitwise or of every rank's `flags`, six bits that travel with its own agreement.
        """
        if self._to_add != 0 or self._buckets is None:
            raise StateError(
                "the sum is not complete; call begin(), and then add() once for each micro-batch and filler"
            )
        if not 0 <= flags < _SKIP:
            raise InvalidError(f"flags is {flags}; give 0 to {_SKIP - 1}")
        self._to_add = None
        is_unusual = self._buckets.send_the_rest()
        agreed = self._comm.any_bits(flags | _SKIP * self._wants_skip | _UNUSUAL * is_unusual, what)
        self.skipped = bool(agreed & _SKIP)
        fsdp.reshard_units(self._units)
        self._buckets.finish(bool(agreed & _UNUSUAL), self.skipped)
        return agreed % _SKIP

    def digest_terms(self) -> list[int]:
        """After `finish`: this rank's term in the digest of the sums of each device and type, on any layout."""
        return [] if self._buckets is None else self._buckets.digest_terms()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._buckets is not None:
            self._buckets.stop_listening()
