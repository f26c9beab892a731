"""The sum of every micro-batch's gradients over all ranks, with the same bits on any number of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import torch

from rankwise.comm import Comm
from rankwise.errors import InvalidError, StateError
from rankwise.schedule import Batch
from rankwise.torch.gradients.buckets import Buckets

__all__ = ["GradientSum"]

Parameters = Iterable[torch.Tensor] | Callable[[], Iterable[torch.Tensor]]

_SKIP, _UNUSUAL = 64, 128  # The bits of the ranks' agreement that are not the caller's.


def _is_foreign(gradient: torch.Tensor, buckets: Buckets | None) -> bool:
    is_last_sum = buckets is not None and buckets.handed_out.get(id(gradient)) is gradient
    return not is_last_sum and bool(gradient.to_dense().any())


class GradientSum:
    """Takes each micro-batch's gradients out of `.grad`, and puts their tree sum back.

    Every rank gives the same `parameters` in the same order. A function for them is asked again at each `begin`.
    """

    def __init__(self, parameters: Parameters, comm: Comm | None = None) -> None:
        self._list = parameters if callable(parameters) else list(parameters).copy
        self._comm = comm or Comm.single()
        self.buckets: Buckets | None = None
        """Where the sums lie. It is made anew when the parameters change."""
        self._to_add: int | None = None
        self._wants_skip = False
        self.skipped = False
        """After `finish`, whether any rank called `skip`."""

    def begin(self, batch: Batch) -> None:
        """Start a step's sum from no gradients. One that is not its last sum is an error, unless it is zero."""
        parameters = list(self._list())
        if any(
            _is_foreign(parameter.grad, self.buckets)
            for parameter in parameters
            if parameter.grad is not None
        ):
            raise StateError(
                "a gradient from outside the sum would be dropped; call backward() only between begin() and add(), "
                "or after finish(), or call zero_grad() first"
            )
        if self.buckets is None or self.buckets.signature != Buckets.sign(parameters):
            self.buckets = None  # Its memory goes before the next is made.
            self.buckets = Buckets(parameters, self._comm)
        self.buckets.begin(batch.num_microbatches, batch.microbatches)
        self._to_add, self._wants_skip = batch.local_count, False

    def add(self) -> None:
        """Take what the next of this rank's micro-batches has left in `.grad`."""
        if not self._to_add or self.buckets is None:
            raise StateError(
                "this rank has no micro-batch left to add; call begin(), and then add() once for each"
            )
        self._to_add -= 1
        self.buckets.take()

    def skip(self) -> None:
        """Have `finish` leave every `.grad` None, on every rank. Any rank may call it."""
        self._wants_skip = True

    def finish(self, flags: int = 0, what: str = "the end of a step's micro-batches") -> int:
        """Put the sums in `.grad`, which stays None where no rank had a gradient. Collective.

        It gives the bitwise or of every rank's `flags`, six bits that travel with its own agreement.
        """
        if self._to_add != 0 or self.buckets is None:
            raise StateError(
                "the sum is not complete; call begin(), and then add() once for each micro-batch"
            )
        if not 0 <= flags < _SKIP:
            raise InvalidError(f"flags is {flags}; give 0 to {_SKIP - 1}")
        self._to_add = None
        agreed = self._comm.any_bits(
            flags | _SKIP * self._wants_skip | _UNUSUAL * self.buckets.is_unusual, what
        )
        self.skipped = bool(agreed & _SKIP)
        if not self.skipped:
            self.buckets.finish(self._comm, bool(agreed & _UNUSUAL))
        return agreed % _SKIP
