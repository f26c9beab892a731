"""The sum of every micro-batch's gradients over all ranks, with the same bits on any number of them.

Tied, frozen and unused parameters need nothing. A parameter that no rank used keeps `.grad = None`. 16-bit
gradients are summed in float32, unless the order is serial, and come back in the parameter's `grad_dtype`.
Sparse ones are summed densely and handed back sparse. `.grad` is a view of a buffer that the next pass
overwrites, so clone it to keep it.

Gradients leave in buckets during a rank's last backward pass, so the sum overlaps with it as DDP's does.
Inside the inner loop `.grad` is still this micro-batch's own, and the script may read it, change it in any
way, or call `backward` again. `Run` notices a change without reading the gradient, sums again, and from then
on waits for the end of the micro-batch. A parameter that gets no gradient holds back its bucket and those of
the parameters before it, so freeze one that is never used.

In serial order the layouts always equal each other, but they differ from a plain loop on one process where:

- the model or the data draws random numbers, since each micro-batch is seeded from its position;
- one micro-batch adds to a gradient twice, by two calls of `backward` or through a layer that reentrant
  checkpoints share, since the loop computes (s + a) + b and this sum computes s + (a + b);
- the inner loop changes `.grad`, which holds the running sum in a plain loop;
- gradients are sparse, since torch then keeps their terms apart until the optimizer needs them;
- FSDP's `MixedPrecisionPolicy` casts the parameters, or the model has spectral norm;
- the loop has another number of threads, another PyTorch, or another model of CPU or GPU.

**Sharded models.** The sum takes each layer's unsharded gradients just before FSDP would reduce them, and
sends every slice to its owner while the backward pass goes on. Every micro-batch must run its backward pass,
also after `skip`, or the other ranks wait for it until the timeout.

Tied, frozen and unused parameters, activation checkpointing, compiled layers, and inputs that several layers
share need nothing. Under `MixedPrecisionPolicy` the sum is made in float32, whatever `reduce_dtype` says.
FSDP's own settings for its reduction, such as `set_requires_gradient_sync`, have no effect. On a CPU, torch
refuses batch norm with bf16 weights and float32 statistics, so cast its buffers, or shard it by itself
without the policy.

The traffic is that of stock FSDP when it reduces every micro-batch in float32. Under HSDP, slices also cross
between the replicas in every micro-batch. In serial order a rank holds one shard of the gradients, and in
tree order up to log2 of the step's micro-batches more.

This relies on private parts of FSDP, and is tested on torch 2.10 and 2.16. A version that lacks them is
refused at `attach`, and one that reduces the gradients in spite of them at the first micro-batch.

**Clipping.** For `rankwise.torch.clip_grad_norm_`, one rank of each shard group gathers each gradient and
measures it, so a rank needs room for the largest gradient, or 1 MiB if that is more. A gradient that is cut
along another dimension than the first needs that room twice.

Once a sharded model is attached, torch's own `clip_grad_norm_` and `get_total_norm` give the same bits, as a
DTensor. So do the norms, sums, means and matrix products of DTensors, such as `p.grad.norm()`, for which
every rank gathers the whole tensor. A reduction that you make of `to_local()` parts depends on the cut, and
nothing can see it.

**On a GPU,** the sum runs in torch operations on a side stream, and slices cross by the sends and receives of
an NCCL group of its own. The host waits for none of them, and NCCL's watchdog keeps the run's timeout.
Without NCCL the sum runs on the host, with the same bits. Over `process_group_comm()` the sum overlaps with
the backward pass, and over another communicator it follows it.
"""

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

    Those that are also `idle`, such as an average's, take no room in the sum until they get a gradient.
    """

    def __init__(
        self,
        parameters: Parameters,
        comm: Comm | None = None,
        order: SumOrder = "tree",
        modules: Iterable[nn.Module] = (),
        idle: Iterable[torch.Tensor] = (),
    ) -> None:
        self._list = parameters if callable(parameters) else list(parameters).copy
        self._comm = comm or Comm.single()
        self._is_serial, self._units = is_serial(order), fsdp.units(modules)
        groups_of(self._units)
        self._idle = {id(parameter): parameter for parameter in idle}
        self._buckets: Buckets | None = None
        self._to_add: int | None = None
        self._wants_skip = False
        self.skipped = False
        """After `finish`, whether any rank called `skip`."""

    def begin(self, batch: Batch, fillers: bool = False) -> None:
        """Start a step's sum from no gradients. One that is not its last sum is an error, unless it is zero.

        With `fillers`, and always for a sharded model, every rank adds as often as the busiest.
        """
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
        woken = [
            self._idle.pop(id(slot.parameter)) for slot in (self._buckets.woken if self._buckets else ())
        ]
        if self._buckets is None or woken or self._buckets.signature != Buckets.sign(parameters, dealing):
            self._buckets = None  # Its memory goes before the next is made.
            self._buckets = Buckets(parameters, self._units, self._comm, dealing, self._idle)
        self._buckets.begin(batch)
        self._to_add = -(-batch.num_microbatches // size) if fillers or is_sharded else batch.local_count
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
