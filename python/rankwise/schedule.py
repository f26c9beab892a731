"""Batch schedules: a run's own, which no layout changes, and Megatron-LM's calculator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from rankwise._core import schedule as _c
from rankwise.errors import InvalidError
from rankwise.handles import wrap

__all__ = ["Batch", "BatchCalculator", "Schedule", "microbatch_range"]


class Batch(NamedTuple):
    """One step, and one data-parallel rank's part of it."""

    position: int
    """The position of the step's first sample."""
    batch_size: int
    micro_batch_size: int
    num_microbatches: int
    """Over all ranks."""
    local_first: int
    local_count: int
    local_stride: int = 1
    """1 for a contiguous range. Round-robin has the number of ranks here, and the rank as `local_first`."""

    @property
    def microbatches(self) -> range:
        """The numbers of this rank's micro-batches, which may be none."""
        return range(
            self.local_first, self.local_first + self.local_count * self.local_stride, self.local_stride
        )

    @property
    def end(self) -> int:
        """The samples consumed once the step is done."""
        return self.position + self.batch_size

    def positions(self, microbatch: int) -> range:
        """The positions of the samples in one of the step's micro-batches."""
        if not 0 <= microbatch < self.num_microbatches:
            raise InvalidError(
                f"there is no micro-batch {microbatch}; the step has 0 to {self.num_microbatches - 1}"
            )
        first = self.position + microbatch * self.micro_batch_size
        return range(first, first + self.micro_batch_size)


def microbatch_range(total: int, rank: int, world_size: int) -> range:
    """A rank's contiguous part of `total` micro-batches. The first `total % world_size` take one more."""
    first, count = _c.microbatch_range(total, rank, world_size)
    return range(first, first + count)


def _options(
    micro_batch_size: int,
    global_batch_size: int | None,
    rampup: Sequence[int] | None,
    step_schedule: str | None,
    seq_length: int | None,
    decrease_if_needed: bool,
) -> _c._Options:
    # The library reads 0 as "not given", which is None's job here.
    for name, value in [("global_batch_size", global_batch_size), ("seq_length", seq_length)]:
        if value == 0:
            raise InvalidError(f"{name} is 0; give at least 1, or None")
    if rampup is not None and (len(rampup) != 3 or not any(rampup)):
        raise InvalidError(f"rampup is {rampup!r}; give a positive (start, increment, samples), or None")
    start, increment, samples = (0, 0, 0) if rampup is None else rampup
    sizes = (micro_batch_size, global_batch_size or 0, start, increment, samples)
    return (*sizes, step_schedule, seq_length or 0, decrease_if_needed)


class Schedule:
    """A run's batch sizes: Megatron's schedules evaluated as if on one rank. It is immutable.

    `str()` gives the canonical text, which `parse` reads and by which schedules compare.
    """

    __slots__ = ("_handle",)
    _handle: object

    def __init__(
        self,
        *,
        micro_batch_size: int = 1,
        global_batch_size: int | None = None,
        rampup: Sequence[int] | None = None,
        step_schedule: str | None = None,
        seq_length: int | None = None,
        decrease_if_needed: bool = False,
    ) -> None:
        """Check every batch that the options can reach.

        The global batch defaults to one micro-batch. `rampup` is (start, increment, samples).
        `step_schedule` looks like "0:768 250B:1536"; with `seq_length` its thresholds count tokens.
        """
        self._handle = _c.create(
            _options(
                micro_batch_size, global_batch_size, rampup, step_schedule, seq_length, decrease_if_needed
            )
        )

    @classmethod
    def parse(cls, text: str) -> Schedule:
        """The inverse of `str()`."""
        return wrap(cls, _c.parse(text))

    @property
    def micro_batch_size(self) -> int:
        """Samples in every micro-batch."""
        return _c.describe(self._handle)[1]

    @property
    def max_batch_size(self) -> int:
        """The largest global batch that it ever gives."""
        return _c.describe(self._handle)[2]

    def batch_size(self, consumed: int) -> int:
        """The global batch of the step that begins after `consumed` samples."""
        return _c.batch(self._handle, consumed, 0, 1, False)[1]

    def batch(self, consumed: int, rank: int = 0, world_size: int = 1, round_robin: bool = False) -> Batch:
        """That step, and the part of it that falls to a data-parallel rank.

        The part is a contiguous range of the micro-batches or, with `round_robin`, every `world_size`-th.
        """
        return Batch._make(_c.batch(self._handle, consumed, rank, world_size, round_robin))

    def advance(self, consumed: int, steps: int) -> int:
        """Where the run stands `steps` steps after `consumed` samples."""
        return _c.advance(self._handle, consumed, steps)

    def count_steps(self, consumed: int, stop: int) -> int:
        """How many steps from `consumed` on begin before position `stop`."""
        return _c.count_steps(self._handle, consumed, stop)

    def __str__(self) -> str:
        return _c.describe(self._handle)[0]

    def __repr__(self) -> str:
        return f"Schedule.parse({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return str(self) == str(other) if isinstance(other, Schedule) else NotImplemented

    def __hash__(self) -> int:
        return hash(str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return Schedule.parse, (str(self),)


class BatchCalculator:
    """Megatron-LM's micro-batch calculator, under its method names.

    Its batches must divide by the data-parallel size; a run that may change layout wants `Schedule`.
    """

    __slots__ = ("_consumed", "_data_parallel_size", "_handle", "_options")

    def __init__(
        self,
        *,
        micro_batch_size: int,
        data_parallel_size: int,
        global_batch_size: int | None = None,
        rampup: Sequence[int] | None = None,
        step_schedule: str | None = None,
        seq_length: int | None = None,
        decrease_if_needed: bool = False,
    ) -> None:
        """Start at 0 samples, unchecked. The global batch defaults to one micro-batch on each rank."""
        if global_batch_size is None and not step_schedule:
            global_batch_size = max(micro_batch_size * data_parallel_size, 1)
        options = _options(
            micro_batch_size, global_batch_size, rampup, step_schedule, seq_length, decrease_if_needed
        )
        self.__setstate__((options, data_parallel_size, 0))

    def update(self, consumed_samples: int, consistency_check: bool = True) -> None:
        """Call before each step. With the check, a batch that does not divide raises and changes nothing."""
        _c.calculator_update(self._handle, consumed_samples, consistency_check)
        self._consumed = consumed_samples

    def get(self) -> int:
        """Micro-batches for each rank."""
        return _c.calculator_read(self._handle)[0]

    def get_micro_batch_size(self) -> int:
        """Samples in every micro-batch."""
        return self._options[0]

    def get_current_global_batch_size(self) -> int:
        """The schedule's batch at the latest update."""
        return _c.calculator_read(self._handle)[1]

    def get_current_running_global_batch_size(self) -> int:
        """That batch after `decrease_if_needed` has rounded it down."""
        return _c.calculator_read(self._handle)[2]

    def __getstate__(self) -> tuple[_c._Options, int, int]:
        return self._options, self._data_parallel_size, self._consumed

    def __setstate__(self, state: tuple[_c._Options, int, int]) -> None:
        self._options, self._data_parallel_size, consumed = state
        self._handle = _c.calculator_create(self._options, self._data_parallel_size)
        self.update(consumed, consistency_check=False)
