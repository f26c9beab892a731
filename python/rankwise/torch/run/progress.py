"""A progress bar on a terminal, and plain lines in a log."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Mapping

from tqdm import tqdm

from rankwise.base import printable
from rankwise.run import Progress


class ProgressBar:
    def __init__(self, start: Progress) -> None:
        if start.step:
            print(f"resumed after step {start.step}", file=sys.stderr, flush=True)
        self._redraws = sys.stderr.isatty()
        count = "step {n}" if start.total_steps is None else "step {n}/{total}"
        bar = "  |{bar:20}|" if self._redraws and start.total_steps else ""
        left = "" if start.total_steps is None else "  {remaining} left"
        self._bar = tqdm(
            initial=start.step,
            total=start.total_steps,
            unit="step",
            bar_format=count + bar + "{desc}  {rate_fmt}" + left,
            # tqdm would draw nothing on a terminal that reports no size.
            ncols=shutil.get_terminal_size().columns - 1 if self._redraws else None,
            nrows=2,
            delay=0 if self._redraws else float("inf"),  # In a log it never draws by itself.
        )

    def update(self, done: int, metrics: Mapping[str, float], ends_interval: bool) -> None:
        self._bar.set_description_str(
            "".join(f"  {printable(name)} {value:.5g}" for name, value in metrics.items()), False
        )
        self._bar.update(done - self._bar.n)
        if ends_interval and not self._redraws:
            print(self._bar, file=sys.stderr, flush=True)

    def close(self, end: Progress | None = None) -> None:
        self._bar.close()
        if end is not None and not end.finished:
            advice = (
                "saved, so run it again to resume" if end.saved else "not saved, since there is no run_dir"
            )
            print(
                f"stopped after step {end.step} by {end.stop_reason}; {advice}", file=sys.stderr, flush=True
            )
