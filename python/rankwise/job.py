"""A run as seen from outside its job: `rankwise status`, `rankwise samples` and `rankwise stop`."""

import os
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from rankwise._core import job as _c

if TYPE_CHECKING:
    from rankwise.text import Tokenizer

__all__ = ["Samples", "Status", "samples", "status", "stop"]


class Status(NamedTuple):
    """Prints as the command's page. What is not known is None, and times are as from `time.time()`."""

    state: Literal["running", "stopped", "finished", "failed"]
    stop: str | None
    """The kind of stop, such as "signal" or "time_limit"."""
    reason: str | None
    """Why it stopped or failed, for people."""
    step: int
    total_steps: int | None
    samples: int | None
    steps_per_second: float | None
    samples_per_second: float | None
    world_size: int | None
    reported_at: float | None
    saved_step: int | None
    saved_at: float | None
    host: str | None
    """Where rank 0 is running, as process `pid`."""
    pid: int | None
    stop_requested: bool
    page: str
    diverged: str | None = None
    """Such as `NaN in "model/w"`, if training has left NaN or infinity in the last save."""
    last_finite_step: int | None = None
    """Then the last save before that, which retention keeps."""
    sources: list[dict[str, Any]] | None = None
    """Each one's `name`, `size`, present `share`, and the `samples` and `epochs` read. A plain data set has no name."""

    def __str__(self) -> str:
        return self.page


def status(run_dir: str | os.PathLike[str]) -> Status:
    """How the run in `run_dir` stands. It changes nothing."""
    import json  # Slow to import, and few programs get here.

    page, text = _c.read_status(os.fsencode(run_dir))
    return Status(page=page, **json.loads(text))


class Samples(NamedTuple):
    """Prints as the command's page."""

    step: int
    samples: list[dict[str, Any]]
    """Each one's `position`, `microbatch`, `source`, `sample` and `epoch`, and for token files its `documents`."""
    notes: list[str]
    """What could not be shown, and why."""
    page: str

    def __str__(self) -> str:
        return self.page


def samples(run_dir: str | os.PathLike[str], step: int, tokenizer: "Tokenizer | None" = None) -> Samples:
    """What a step read, with the documents' text if there is a tokenizer. Steps count from 1, as in the logs."""
    import json

    page, text = _c.read_samples(os.fsencode(run_dir), step, tokenizer)
    return Samples(page=page, **json.loads(text))


def stop(run_dir: str | os.PathLike[str]) -> None:
    """Have the job save and stop after its current step, without waiting. StateError if none is running."""
    _c.request_stop(os.fsencode(run_dir))
