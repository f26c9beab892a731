"""What a resume needs beside Trainer's own files, and what can be learned from a checkpoint that lacks it."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from pathlib import Path
from typing import Any

from transformers.trainer import SCHEDULER_NAME, TRAINER_STATE_NAME
from transformers.trainer_callback import ExportableState
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

from rankwise.errors import MismatchError
from rankwise.integrations.training import Training

_FILE = "rankwise.json"


@dataclasses.dataclass
class Place:
    """Where the loop is. Trainer infers that from the step, which fails for streams and for epochs cut short."""

    epoch: int = 0
    microbatches: int = 0
    is_spent: bool = False
    """Whether the epoch has no more steps."""
    has_ended: bool = False
    """Whether what is due at its end has been done."""
    generators: dict[str, Any] | None = None
    """The global ones, as `on_epoch_begin` found them."""


def latest_whole(directory: str) -> str | None:
    """A kill during a save leaves a checkpoint without Trainer's state, or with part of it."""
    folders = Path(directory).glob(f"{PREFIX_CHECKPOINT_DIR}-*")
    by_step = {int(text): each for each in folders if (text := each.name.partition("-")[2]).isdecimal()}
    for step in sorted(by_step, reverse=True):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, json.JSONDecodeError):
            json.loads((by_step[step] / TRAINER_STATE_NAME).read_bytes())
            return str(by_step[step])
    return None


def write(checkpoint: str, state: dict[str, Any]) -> None:
    """Trainer writes its own state last, and resumes from no folder without it, so this file needs no draft."""
    Path(checkpoint, _FILE).write_text(json.dumps(state))


class Resume:
    def __init__(self, checkpoint: str, training: Training) -> None:
        self.folder = Path(checkpoint)
        if not (self.folder / SCHEDULER_NAME).exists():
            training.passes.refuse(
                f"{checkpoint} has no optimizer, so a resume would start one afresh; turn save_only_model off, or "
                "start a new run from these weights"
            )
        ours = self.folder / _FILE
        self.state: dict[str, Any] = json.loads(ours.read_text()) if ours.exists() else {}
        """Empty if the stock trainer wrote the checkpoint."""
        self.stock_ranks = max(len(list(self.folder.glob("rng_state_*.pth"))), 1)

    def check_stock_batch(self, micro_batch_size: int, count: int, length: int | None) -> None:
        """The stock trainer does not record its global batch, but how far into an epoch its steps have taken it."""
        theirs = json.loads((self.folder / TRAINER_STATE_NAME).read_text())
        is_same = theirs["train_batch_size"] in (None, micro_batch_size)
        if length and theirs["epoch"] is not None:
            epochs, steps = divmod(theirs["global_step"], -(-length // count))
            is_same &= abs((theirs["epoch"] - epochs) * length - steps * count) < self.stock_ranks - 0.5
        if not is_same:
            raise MismatchError(
                f"{self.folder} was not trained with steps of {count} batches of {micro_batch_size} samples of "
                "this data; resume with the per_device_train_batch_size that it had, and give its global_batch_size"
            )


def restore_callbacks(trainer: Any) -> None:
    """By default Trainer forgets, for one, how long early stopping has waited."""
    stored = trainer.state.stateful_callbacks
    for name, states in stored.items():
        callbacks = [each for each in trainer.callback_handler.callbacks if type(each).__name__ == name]
        # Trainer appends to a list at each save, so the latest come last.
        latest = states[-len(callbacks) :] if isinstance(states, list) else [states]
        for callback, state in zip(callbacks, latest, strict=False):
            for attribute, value in (
                state.get("attributes", {}).items() if isinstance(callback, ExportableState) else ()
            ):
                setattr(callback, attribute, value)
