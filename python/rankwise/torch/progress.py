"""A progress bar on a terminal, and plain lines in a log."""

from __future__ import annotations

import math
import shutil
import sys
import time
from collections.abc import Mapping

from rankwise.run import Progress

_BAR_WIDTH = 20
_REDRAW_S = 0.1


def _duration(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}"


class ProgressBar:
    def __init__(self, first: int, total: int | None, shows: bool) -> None:
        self._first, self._total, self._shows = first, total, shows
        self._stream = sys.stderr
        self._redraws = shows and self._stream.isatty()
        self._started, self._drawn = time.monotonic(), -math.inf
        if first:
            self._write_line(f"resumed after step {first}")

    def _write_line(self, text: str) -> None:
        if self._shows:
            print(text, file=self._stream, flush=True)

    def _text(self, done: int, metrics: Mapping[str, float]) -> str:
        step_s = (time.monotonic() - self._started) / max(done - self._first, 1)
        parts = [f"step {done}" if self._total is None else f"step {done}/{self._total}"]
        if self._total and self._redraws:
            parts.append(f"[{'#' * (_BAR_WIDTH * done // self._total):<{_BAR_WIDTH}}]")
        parts += [f"{name} {value:.5g}" for name, value in metrics.items()]
        parts.append(f"{step_s:.3g} s/step")
        if self._total is not None:
            parts.append(f"{_duration(step_s * (self._total - done))} left")
        return "  ".join(parts)

    def update(self, done: int, metrics: Mapping[str, float], ends_interval: bool) -> None:
        if not self._redraws:
            if ends_interval:
                self._write_line(self._text(done, metrics))
        elif ends_interval or time.monotonic() - self._drawn >= _REDRAW_S:
            self._drawn = time.monotonic()
            text = self._text(done, metrics)[: shutil.get_terminal_size().columns - 1]
            print(f"\r{text}\033[K", end="", file=self._stream, flush=True)

    def close(self, end: Progress | None = None) -> None:
        if self._drawn > -math.inf:
            self._drawn = -math.inf
            self._write_line("")
        if end is not None and not end.finished:
            advice = (
                "saved, so run it again to resume" if end.saved else "not saved, since there is no run_dir"
            )
            self._write_line(f"stopped after step {end.step} by {end.stop_reason}; {advice}")
