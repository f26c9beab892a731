"""One step of a `Run`: the loop over this rank's micro-batches, and the sums that follow it.

Until an update, gradients add up within a step, also those of a backward pass outside the inner loop, which
must be the same on every rank. Gradients that are left from an earlier step are refused, unless they are zero
or not finite: call `zero_grad()` to drop them.

A filler is a real micro-batch of the step, read again. Its gradients, running statistics and spectral vectors
are dropped, and so are its calls of `step.log`, `step.skip` and `run.log` and its part of `step.total`. It is
not traced, and moves no later random number. `len(step)` counts it, and `step.batch.local_count` does not. In
an evaluation, `measure` must call a sharded model equally often for every batch.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import enum
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from rankwise import run as base
from rankwise._core import run as _c
from rankwise.comm import Comm
from rankwise.errors import StateError
from rankwise.torch.data.loader import to_device
from rankwise.torch.data.order import first_positions
from rankwise.torch.generators import generator_states, preserved
from rankwise.torch.gradients import GradientSum
from rankwise.torch.gradients.metrics import Metrics, Tally
from rankwise.torch.rows import Rows
from rankwise.torch.seeds import Seeds

__all__ = ["Step"]


class _News(enum.IntFlag):
    """What the ranks tell each other after their micro-batches, so that the usual case needs nothing more."""

    METRICS = 1
    NEW_METRICS = 2
    WATCHER = 4
    """The first of the watcher's own bits."""


class Watcher(Protocol):
    """What a run does around each pass."""

    def passing(self) -> contextlib.AbstractContextManager[None]: ...
    def previewing(self) -> contextlib.AbstractContextManager[None]: ...
    def after_microbatch(self, number: int | None) -> None: ...
    def news(self) -> int: ...
    def after_sum(self, news: int, is_skipped: bool) -> None: ...


@dataclasses.dataclass
class Parts:
    """What the steps of a run share."""

    comm: Comm
    device: torch.device
    seeds: Seeds
    gradients: GradientSum
    tally: Tally
    watcher: Watcher
    keep_alive: Callable[[], None]
    trace_sum: Callable[[int], None]
    current: Step | None = None
    is_inside: bool = False
    is_gathering: bool = False

    def check_between_passes(self) -> None:
        if self.is_inside and self.current is not None:
            raise StateError(
                f"the inner loop of step {self.current.index} has not run to its end, so the gradients are not summed; "
                "keep optimizer.step() after it, and use step.skip() or run.stop() in place of break"
            )


class Step(base.Step):
    """Iterate it for this rank's micro-batches, which may be none. Afterwards `.grad` is the sum over all.

    After an update a pass starts from no gradients, as a GAN's second one needs. Without one, passes add up.
    """

    def __init__(self, fields: _c._Step, parts: Parts, batches: Sequence[Any]) -> None:
        """Only a `Run` makes one."""
        super().__init__(fields)
        self._parts, self._batches = parts, batches
        self._passes = self._leaf = 0
        self._totals: list[tuple[float, list[Any]]] = []
        self._gathered: list[tuple[Any, list[int]]] = []
        """Since the last pass, each result of `gather`, and the micro-batches here that drew random numbers."""
        self.metrics = Metrics()
        """After the inner loop, the means over all ranks of what was given to `log`."""
        self.skipped = False
        """After the inner loop, whether any rank called `skip`."""
        self.is_filler = False
        """Whether the micro-batch in progress only keeps this rank in step with a sharded model's collectives.

        Compute it as any other. Its gradients, its statistics, and its calls of `log` and `skip` are dropped.
        """

    @property
    def rows(self) -> slice:
        """Where the micro-batch in progress lies in the whole batch, and so in a result of `gather`."""
        if not self._parts.is_gathering:
            self._check_inside("rows", "outside it, use the whole batch")
        start = first_positions(self.batch, len(self))[self._leaf] - self.batch.position
        return slice(start, start + self.batch.micro_batch_size)

    def __len__(self) -> int:
        """This rank's micro-batches, and any filler. Divide a loss by `num_microbatches`, which counts all."""
        return len(self._batches)

    def __bool__(self) -> bool:
        return True

    def _check_current(self) -> None:
        self._parts.check_between_passes()
        if self._parts.current is not self:
            raise StateError(f"step {self.index} is over; use each step inside the loop that gives it")

    def _check_replayable(self) -> None:
        """Every `gather` starts from the pass's first random number, so the pass can repeat only one that draws."""
        gathered, self._gathered = self._gathered, []
        if len(gathered) < 2:
            return
        draws = collections.Counter(
            leaf
            for outputs, drawing in gathered
            if any(isinstance(each, torch.Tensor) and each.grad is not None for each in tree_leaves(outputs))
            for leaf in drawing
        )
        if self._parts.comm.any(max(draws.values(), default=0) > 1, "comparing a step's gathers"):
            raise StateError(
                f"step {self.index} has gradients for several calls of step.gather() that each draw random numbers, "
                "as dropout does, and the inner loop can repeat the draws of only one; return all the features from "
                "one call, as a tuple, or detach those that the loop does not compute again"
            )

    def __iter__(self) -> Iterator[Any]:
        self._check_current()
        self._check_replayable()
        parts, leaves = self._parts, self.batch.microbatches
        seeds, gradients, tally, watcher = parts.seeds, parts.gradients, parts.tally, parts.watcher
        parts.is_inside = True
        with watcher.passing(), gradients:
            gradients.begin(self.batch)
            tally.begin()
            for leaf, position in enumerate(first_positions(self.batch, len(self))):
                number = leaves[leaf] if leaf < len(leaves) else None
                self._leaf, self.is_filler = leaf, number is None
                if not self.is_filler:
                    tally.next_leaf()
                seeds.microbatch(position, self._passes)
                yield to_device(self._batches[leaf], parts.device)
                self.is_filler = False
                gradients.add()
                watcher.after_microbatch(number)
                parts.keep_alive()

        news = _News.METRICS * tally.has_values + _News.NEW_METRICS * bool(tally.new_names)
        news = gradients.finish(
            news + _News.WATCHER * watcher.news(), f"the end of step {self.index}'s micro-batches"
        )
        self.skipped = gradients.skipped
        if news & _News.METRICS:
            self.metrics.merge(tally.finish(self.num_microbatches, leaves, bool(news & _News.NEW_METRICS)))
        if self.traced and not self.skipped:
            parts.trace_sum(self._passes)
        watcher.after_sum(news // _News.WATCHER, self.skipped)
        parts.is_inside = False
        seeds.update(self.index, self._passes)
        self._passes += 1

    def _check_inside(self, member: str, otherwise: str) -> None:
        if not (self._parts.is_inside and self._parts.current is self):
            raise StateError(f"step.{member} belongs inside the loop over micro-batches; {otherwise}")

    def log(self, *, weight: Any = 1, **values: Any) -> None:
        """Record means over this micro-batch. Their weighted means go to `metrics` and to TensorBoard.

        `weight` is what they are means of, such as its tokens. A result of `total` stands for this micro-batch's part.
        """
        self._check_inside("log()", "outside it, use run.log()")
        if self.is_filler:
            return
        weight = next((counts[self._leaf] for total, counts in self._totals if total is weight), weight)
        for name, value in values.items():
            self._parts.tally.record(name, value, weight)

    def skip(self) -> None:
        """Drop this pass's gradients on every rank, so that `optimizer.step()` changes nothing."""
        self._check_inside("skip()", "outside it, just leave out optimizer.step()")
        if not self.is_filler:
            self._parts.gradients.skip()

    def total(self, count: Callable[[Any], Any]) -> float:
        """Sum `count(batch)` over every rank's micro-batches, as for the tokens of a loss. Collective."""
        self._check_current()
        tally = Tally(self._parts.comm, ["total"])
        # A filler is counted and dropped, since `count` may run a sharded model.
        counts = [count(batch) for batch in self._batches][: self.batch.local_count]
        for counted in counts:
            tally.next_leaf()
            tally.record("total", counted, 1)
        total: float = tally.finish(self.num_microbatches, self.batch.microbatches, False).sums["total"]
        self._totals.append((total, counts))
        return total

    def gather(self, compute: Callable[[Any], Any]) -> Any:
        """`compute(batch)` for every rank's micro-batches, joined in order on this rank's device. Collective.

        It serves a loss over the whole batch. `compute` returns what `Run.predict` takes. It runs without
        gradients, leaves the buffers alone, and draws the random numbers that the next pass will draw, so that pass
        gets the same outputs by making the same calls first. The floating-point tensors of the result are leaves
        that require gradients: in that pass, give `backward` their `.grad[step.rows]`.

        Features that draw random numbers, such as two views under dropout, must all come from one call. `compute`
        gets a copy of a batch of tensors in plain containers, and must leave any other object as it is.
        """
        self._check_current()
        parts, leaves, rows = self._parts, self.batch.microbatches, Rows()
        drawing = []
        parts.is_gathering = True
        try:
            with torch.no_grad(), preserved(parts.device), parts.watcher.previewing():
                for leaf, position in enumerate(first_positions(self.batch, len(self))):
                    self._leaf, self.is_filler = leaf, leaf >= len(leaves)
                    parts.seeds.microbatch(position, self._passes)
                    seeded = generator_states(parts.device)
                    batch = to_device(self._batches[leaf], parts.device)
                    output = compute(tree_map_only(torch.Tensor, torch.clone, batch))
                    if generator_states(parts.device) != seeded:
                        drawing.append(leaf)
                    if not self.is_filler:
                        rows.add(leaves[leaf], output, self.batch.micro_batch_size)
                    parts.watcher.after_microbatch(None)
                    parts.keep_alive()
        finally:
            parts.is_gathering = self.is_filler = False
            torch.clear_autocast_cache()  # Its copies of the weights have no gradient.
        joined = rows.join(parts.comm, f"gathering step {self.index}'s outputs")
        outputs = tree_map_only(
            torch.Tensor, lambda each: each.to(parts.device).requires_grad_(each.is_floating_point()), joined
        )
        self._gathered.append((outputs, drawing))
        return outputs
