"""Named timers, with Megatron's log line and reports across ranks."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from rankwise import env
from rankwise._core import timers as _c
from rankwise._core.timers import Timer
from rankwise.errors import InvalidError
from rankwise.handles import listed

if TYPE_CHECKING:
    from rankwise.comm import Comm

__all__ = ["Report", "Summary", "Timer", "Timers"]

Style = Literal["max", "minmax", "all", "table", "stragglers"]
_STYLES = {"max": 1, "minmax": 2, "all": 3, "table": 4, "stragglers": 5}
_ANY_LEVEL = -1


class _Writer(Protocol):
    def add_scalar(self, tag: str, value: Any, step: Any, /) -> object: ...


class Summary(NamedTuple):
    """One timer over the ranks that ran it since its last reset. Times are normalized."""

    name: str
    depth: int
    """How many of the report's timers it is nested in."""
    ranks: int
    """How many ran it."""
    min_s: float
    max_s: float
    mean_s: float
    median_s: float
    min_rank: int
    max_rank: int
    rank_s: tuple[float, ...]
    """One for each rank of the job; NaN for those that did not run it."""
    stragglers: tuple[int, ...]
    """Slowest first."""


class Report(Mapping[str, Summary]):
    """Summaries by name, the same on every rank. It prints as a table."""

    def __init__(self, handle: object) -> None:
        self._handle = handle
        self._summaries = {row[0]: Summary(*row) for row in listed(_c.summary_at, handle)}

    def text(self, style: Style = "table") -> str:
        """Megatron's "max", "minmax" or "all"; a nested "table"; or only the "stragglers". May be ""."""
        if style not in _STYLES:
            raise InvalidError(f"a report has no style {style!r}; give one of {', '.join(_STYLES)}")
        return _c.report_text(self._handle, _STYLES[style])

    def write(self, writer: _Writer | None, iteration: int) -> None:
        """Write each timer's maximum, in seconds, as the scalar "NAME-time"."""
        _write(writer, {name: summary.max_s for name, summary in self.items()}, iteration)

    def __getitem__(self, name: str) -> Summary:
        return self._summaries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._summaries)

    def __len__(self) -> int:
        return len(self._summaries)

    def __str__(self) -> str:
        return self.text()


def _write(writer: _Writer | None, seconds: Mapping[str, float], iteration: int) -> None:
    if writer is not None:
        for name, value in seconds.items():
            writer.add_scalar(f"{name}-time", value, iteration)


def _names(names: Iterable[str] | None) -> tuple[str, ...] | None:
    return None if names is None else (names,) if isinstance(names, str) else tuple(names)


def _place_in_job() -> tuple[int, int]:
    """For timers without a communicator, so that a job's ranks do not all print."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    launch = env.discover()
    return launch.rank, launch.world_size


class Timers(_c.Table):
    """A set of timers, for one thread at a time. `timers(name, log_level=None)` finds or makes one.

    A timer made without a level has level 2. One whose level is above the set's is off. Wherever a method
    takes `names`, None selects all, and names without a timer are passed over.
    """

    def __init__(
        self,
        log_level: int = 2,
        *,
        comm: Comm | None = None,
        synchronize: Callable[[], object] | None = None,
        level_1_barriers: bool = True,
        straggler_ratio: float = 4 / 3,
        straggler_margin_s: float = 0.001,
    ) -> None:
        """Barriers and reports span `comm`, or this process alone without one.

        A straggler took over `straggler_ratio` times the median, and at least `straggler_margin_s` more.
        """
        limits = (straggler_ratio, straggler_margin_s)
        self._handle = _c.create(log_level, not level_1_barriers, *limits, comm)
        self.set_synchronize(synchronize)

    @functools.cached_property
    def _known(self) -> dict[tuple[str, int | None], Timer]:
        return {}

    def _find(self, name: str, log_level: int | None = None) -> Timer:
        timer = self._known.get((name, log_level))
        if timer is None:
            if log_level == _ANY_LEVEL:
                raise InvalidError(f'the timer "{name}" cannot have level {log_level}; give 0 to 2')
            level = _ANY_LEVEL if log_level is None else log_level
            timer = self._known[name, log_level] = _c.get(self._handle, name, level)
        return timer

    def set_synchronize(self, hook: Callable[[], object] | None) -> None:
        """Call `hook`, such as torch.cuda.synchronize, before each start, stop and running read."""
        if hook is not None and not callable(hook):
            raise TypeError(f"the hook is {hook!r}; give a function, or None")
        _c.set_synchronize(self._handle, hook)

    def names(self) -> list[str]:
        """The timers in order of creation."""
        return listed(_c.name_at, self)

    def line(self, names: Iterable[str] | None = None, normalizer: float = 1, reset: bool = True) -> str:
        """This rank's "time (ms) | forward: 12.34 | backward: 23.45", each divided by `normalizer`."""
        return _c.line(self._handle, _names(names), normalizer, reset)

    def log(
        self,
        names: Iterable[str] | None = None,
        normalizer: float = 1,
        reset: bool = True,
        *,
        rank: int | None = None,
        barrier: bool = False,
    ) -> None:
        """Print the `line` on `rank`, or else on the last. Collective only with `barrier`, which comes first."""
        own, size = _c.place(self._handle) or _place_in_job()
        if rank is not None and not 0 <= rank < size:
            raise InvalidError(f"rank {rank} cannot log the timers; the ranks are 0 to {size - 1}")
        if barrier:
            _c.barrier(self._handle)
        line = self.line(names, normalizer, reset)
        if own == (size - 1 if rank is None else rank):
            print(line, flush=True)

    def write(
        self,
        names: Iterable[str] | None,
        writer: _Writer | None,
        iteration: int,
        normalizer: float = 1,
        reset: bool = False,
        barrier: bool = False,
    ) -> None:
        """Write this rank's seconds as the scalars "NAME-time", to anything that has `add_scalar`."""
        if barrier:
            _c.barrier(self._handle)
        _write(writer, _c.read(self._handle, _names(names), normalizer, reset), iteration)

    def report(self, names: Iterable[str] | None = None, normalizer: float = 1, reset: bool = True) -> Report:
        """Summarise the timers over the ranks, which may hold and select different ones. Collective."""
        return Report(_c.report(self._handle, _names(names), normalizer, reset))
