"""Passing a run's scalars on to the program's own loggers: on rank 0, and each name once a step."""

from __future__ import annotations

import contextlib
import json
import logging
import os
from collections.abc import Callable

from rankwise.base import printable
from rankwise.comm import Comm
from rankwise.errors import StateError

Logger = Callable[[dict[str, float], int], object]

_MARK_FILE = "logged"
_ON_RANK_0, _ON_ANY_RANK = 1, 2

_log = logging.getLogger("rankwise")


class _Mark:
    """How far the loggers have heard. It outlives a kill, so that they do not hear replayed steps again."""

    def __init__(self, run_dir: str | None) -> None:
        self._path = run_dir and os.path.join(os.path.abspath(run_dir), _MARK_FILE)
        self._file: int | None = None
        self._step = -1
        self._names: set[str] = set()

    def recall(self) -> None:
        # A file that is missing or torn only makes the loggers hear some steps twice.
        with contextlib.suppress(OSError, ValueError, TypeError), open(self._path or "", "rb") as file:
            step, names = json.loads(file.readline())
            self._step, self._names = int(step), set(names)

    def unheard(self, step: int, values: dict[str, float]) -> dict[str, float]:
        if step != self._step:
            return values if step > self._step else {}
        return {name: value for name, value in values.items() if name not in self._names}

    def advance(self, step: int, values: dict[str, float]) -> None:
        self._step, self._names = step, {*values, *(self._names if step == self._step else ())}
        if not self._path:
            return
        try:
            if self._file is None:
                self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o666)
            os.pwrite(self._file, json.dumps([step, sorted(self._names)]).encode() + b"\n", 0)
        except OSError as error:
            self._path = None
            _log.warning("after a crash, the loggers may hear some steps twice: %s", printable(str(error)))

    def close(self) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):
                os.close(self._file)
        self._file = self._path = None


class Loggers:
    """`replays` tells whether the steps that an earlier start has logged will give the same values again."""

    def __init__(self, comm: Comm, run_dir: str | None, replays: Callable[[], bool]) -> None:
        self._comm, self._mark = comm, _Mark(run_dir)
        self._replays: Callable[[], bool] | None = replays
        self._loggers: list[Logger] = []
        self._has_worked: set[int] = set()
        self._has_failed: set[int] = set()
        self._held: dict[int, dict[str, float]] = {}
        self._is_on: bool | None = None
        """Whether rank 0 has a logger, once the ranks have agreed on that."""

    def add(self, logger: Logger) -> None:
        if not callable(logger):
            raise TypeError(
                f"a {type(logger).__name__} is not callable; give a function of values and a step"
            )
        if self._is_on is not None:
            raise StateError("the steps have begun; call run.log_to() before the loop")
        self._loggers.append(logger)

    def agree(self) -> None:
        """When the steps begin. Collective."""
        if self._is_on is not None:
            return
        mine = bool(self._loggers) * (_ON_ANY_RANK | _ON_RANK_0 * (self._comm.rank == 0))
        votes = self._comm.any_bits(mine, "starting the steps")
        if votes == _ON_ANY_RANK:
            raise StateError("only rank 0 calls the loggers, but it has none; call run.log_to() on rank 0")
        self._is_on = bool(votes)

    @property
    def may_listen(self) -> bool:
        if self._comm.rank == 0:
            return bool(self._loggers)
        return self._is_on is not False

    def hold(self, step: int, name: str, value: float) -> None:
        if self.may_listen:
            self._held.setdefault(step, {})[name] = value

    def share(self) -> None:
        """Pass on what every rank holds. Where several have a name, the last of them is heard. Collective."""
        if self._is_on and self._comm.size > 1:
            held, self._held = json.dumps(list(self._held.items())).encode(), {}
            texts = self._comm.gather(held, 0, "gathering values for the loggers")
            # Ranks mostly say the same, so only the last copy of each text is parsed.
            for text in reversed(dict.fromkeys(reversed(texts))):
                for step, values in json.loads(text):
                    self._held.setdefault(step, {}).update(values)
        self.pass_on()

    def pass_on(self) -> None:
        """What rank 0 holds. Not collective."""
        if self._comm.rank != 0 or not self._held:
            return
        replays, self._replays = self._replays, None
        if replays is not None and replays():
            self._mark.recall()
        held, self._held = self._held, {}
        for step, values in sorted(held.items()):
            if unheard := self._mark.unheard(step, values):
                for number in range(len(self._loggers)):
                    self._call(number, unheard, step)
                self._mark.advance(step, unheard)

    def _call(self, number: int, values: dict[str, float], step: int) -> None:
        """A logger that has never worked is a mistake in the script. One that fails later must not end training."""
        try:
            self._loggers[number](dict(values), step)
            self._has_worked.add(number)
            self._has_failed.discard(number)
        except Exception as error:
            if number not in self._has_worked:
                raise
            if number not in self._has_failed:
                self._has_failed.add(number)
                _log.warning(
                    "a logger loses its values from step %d until it works again: %s",
                    step,
                    printable(repr(error)),
                )

    def close(self) -> None:
        self._mark.close()
