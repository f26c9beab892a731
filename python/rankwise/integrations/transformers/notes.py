"""What a trainer logs or notes down while it computes a batch, which every rank must hear of in order."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from accelerate.utils import send_to_device

from rankwise.integrations.patching import replace

_RUNNING_TOTAL = "num_tokens"


@dataclasses.dataclass
class Notes:
    metrics: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Those of TRL's trainers, by mode and name."""
    logs: list[Any] = dataclasses.field(default_factory=list)
    """The arguments of each call of `log`."""

    def log(self, logs: dict[str, Any], *more: Any, **named: Any) -> None:
        self.logs.append((send_to_device(logs, "cpu"), more, named))


@contextlib.contextmanager
def taking_notes(trainer: Any) -> Iterator[Notes]:
    """Keeps what is noted meanwhile from the trainer, and gives it instead."""
    notes = Notes()
    with contextlib.ExitStack() as undo:
        replace(undo, trainer, "log", notes.log)
        metrics = getattr(trainer, "_metrics", None)
        if isinstance(metrics, dict) and metrics.keys() == {"train", "eval"}:
            notes.metrics = {mode: collections.defaultdict(list) for mode in metrics}
            replace(undo, trainer, "_metrics", notes.metrics)
            replace(undo, trainer, "_total_train_tokens", 0)
        yield notes


def pass_on(trainer: Any, notes: Notes) -> None:
    for mode, by_name in notes.metrics.items():
        for name, values in by_name.items():
            if name == _RUNNING_TOTAL:
                trainer._total_train_tokens += values[-1]
                trainer._metrics[mode][name] = [trainer._total_train_tokens]
            else:
                trainer._metrics[mode][name] += values
    for logs, more, named in notes.logs:
        trainer.log(logs, *more, **named)
