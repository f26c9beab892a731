"""One step of a `Run`: the loop over this rank's micro-batches, and the sums that follow it."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from rankwise import run as base
from rankwise._core import run_trace as _trace
from rankwise.data import microbatch_key
from rankwise.errors import StateError
from rankwise.torch.generators import seed_all
from rankwise.torch.loader import Loader, to_device
from rankwise.torch.metrics import Metrics, Tally

if TYPE_CHECKING:
    from rankwise._core.run import _Step
    from rankwise.torch.run import Run

__all__ = ["Step"]


class _News(enum.IntFlag):
    """What the ranks tell each other after their micro-batches, so that the usual case needs nothing more."""

    SKIP = 1
    UNUSUAL_GRADIENTS = 2
    METRICS = 4
    NEW_METRICS = 8


class Step(base.Step):
    """Iterate it for this rank's micro-batches, which may be none. Afterwards `.grad` is the sum over all.

    Each pass starts from no gradients, so a second one, for a second optimizer, gives sums of its own.
    """

    def __init__(self, fields: _Step, run: Run, loader: Loader) -> None:
        super().__init__(fields)
        self._run = run
        loaded = loader.take(self.batch.local_count or 1)
        self._batches = []
        for number, (batch, digest) in zip(self.batch.microbatches, filter(None, loaded), strict=True):
            self._batches.append(batch)
            _trace.samples(run._handle, self.batch.positions(number).start, digest)
        self._passes = 0
        self._is_inside = self._wants_skip = self._has_updated = False
        self.metrics = Metrics()
        """After the inner loop, the means over all ranks of what was given to `log`."""
        self.skipped = False
        """After the inner loop, whether any rank called `skip`."""

    def __len__(self) -> int:
        """This rank's micro-batches. Divide a loss by `num_microbatches`, which counts all."""
        return len(self._batches)

    def __bool__(self) -> bool:
        return True

    def _check_between_passes(self) -> None:
        if self._is_inside:
            raise StateError(
                f"the inner loop of step {self.index} has not run to its end, so the gradients are not summed; "
                "keep optimizer.step() after it, and use step.skip() or run.stop() in place of break"
            )

    def _check_current(self) -> None:
        self._check_between_passes()
        if self._run._open_step is not self:
            raise StateError(f"step {self.index} is over; use each step inside the loop that gives it")

    def __iter__(self) -> Iterator[Any]:
        self._check_current()
        run, leaves = self._run, self.batch.microbatches
        gradients, tally = run._current_gradients(), run._tally
        self._is_inside, self._wants_skip = True, False
        run._checks.before_pass()
        gradients.begin(self.num_microbatches, leaves)
        tally.begin()
        for number, batch in zip(leaves, self._batches, strict=True):
            tally.next_leaf()
            key = microbatch_key(run.key, self.batch.positions(number).start)
            seed_all(key.fold("rankwise.pass", self._passes), run.device)
            yield to_device(batch, run.device)
            gradients.take()
            run.keep_alive()

        news = _News.SKIP * self._wants_skip + _News.UNUSUAL_GRADIENTS * gradients.is_unusual
        news += _News.METRICS * tally.has_values + _News.NEW_METRICS * bool(tally.new_names)
        news = run.comm.any_bits(news, f"the end of step {self.index}'s micro-batches")
        self.skipped = bool(news & _News.SKIP)
        if not self.skipped:
            gradients.finish(run.comm, bool(news & _News.UNUSUAL_GRADIENTS))
        if news & _News.METRICS:
            self.metrics.merge(tally.finish(self.num_microbatches, leaves, bool(news & _News.NEW_METRICS)))
        if self.traced and not self.skipped:
            _trace.gradients(run._handle, gradients.for_trace(self._passes))
        run._buffers.equalize()
        run._checks.after_pass(run._buffers._warned)
        self._is_inside = False
        self._passes += 1
        seed_all(self.key.fold("rankwise.pass", self._passes), run.device)

    def _check_inside(self, method: str, otherwise: str) -> None:
        if not self._is_inside:
            raise StateError(f"step.{method}() belongs inside the loop over micro-batches; {otherwise}")

    def log(self, *, weight: Any = 1, **values: Any) -> None:
        """Record numbers for this micro-batch. Their weighted means go to `metrics` and to TensorBoard."""
        self._check_inside("log", "outside it, use run.log()")
        for name, value in values.items():
            self._run._tally.record(name, value, weight)

    def skip(self) -> None:
        """Drop this pass's gradients on every rank, so that `optimizer.step()` changes nothing."""
        self._check_inside("skip", "outside it, just leave out optimizer.step()")
        self._wants_skip = True

    def total(self, count: Callable[[Any], Any]) -> float:
        """Sum `count(batch)` over every rank's micro-batches, as for the tokens of a loss. Collective."""
        self._check_current()
        tally = Tally(self._run.comm, ["total"])
        for batch in self._batches:
            tally.next_leaf()
            tally.record("total", count(batch), 1)
        return tally.finish(self.num_microbatches, self.batch.microbatches, False).sums["total"]
