"""The metrics that TRL's trainers note down while they compute a batch, which every rank must hear of in order."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator
from typing import Any

from rankwise.integrations.patching import replace

_RUNNING_TOTAL = "num_tokens"


@contextlib.contextmanager
def taking_notes(trainer: Any) -> Iterator[dict[str, Any]]:
    """Keeps what is noted meanwhile from the trainer, and gives it instead."""
    notes: dict[str, Any] = {}
    with contextlib.ExitStack() as undo:
        if isinstance(getattr(trainer, "_metrics", None), dict) and trainer._metrics.keys() == {
            "train",
            "eval",
        }:
            notes.update((mode, collections.defaultdict(list)) for mode in trainer._metrics)
            replace(undo, trainer, "_metrics", notes)
            replace(undo, trainer, "_total_train_tokens", 0)
        yield notes


def pass_on(trainer: Any, notes: dict[str, Any]) -> None:
    for mode, by_name in notes.items():
        for name, values in by_name.items():
            if name == _RUNNING_TOTAL:
                trainer._total_train_tokens += values[-1]
                trainer._metrics[mode][name] = [trainer._total_train_tokens]
            else:
                trainer._metrics[mode][name] += values
