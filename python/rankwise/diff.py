"""What `rankwise diff` finds, as data: where two runs part, and why."""

import json
import os
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from rankwise._core import job as _c

__all__ = ["Diff", "append_trace", "compare", "rewind_trace"]


class Diff(NamedTuple):
    """Prints as the command's page. Steps count from 1, and step 0 is the initial state."""

    same: bool
    """No difference in the steps that both runs have traced."""
    steps_compared: int
    step: int | None
    """The first at which they differ."""
    cause: Literal["data", "options", "hyperparameters", "platform", "arithmetic"] | None
    differs: list[str]
    """The trace's fields that differ at that step."""
    options: dict[str, list[Any]]
    """Each option that changes results and differs, with its two values."""
    tensors: list[str]
    """The first tensors known to differ, which they do at `tensor_step`."""
    tensor_step: int | None
    runs: list[dict[str, Any]]
    """Each run's first, last and missing steps, and its first report of replicas that drifted."""
    page: str
    hyperparameters: Mapping[str, list[Any]] = {}
    """Each that has differed since the tensors last agreed, with its two values and the first such step."""
    platform: Mapping[str, list[str]] = {}
    """The hardware, libraries and settings that differ, each with its two values."""

    def __str__(self) -> str:
        return self.page


def compare(one: str | os.PathLike[str], other: str | os.PathLike[str]) -> Diff:
    """Compare the traces of two run directories, whatever layouts wrote them."""
    page, text = _c.diff_runs(os.fsencode(one), os.fsencode(other))
    return Diff(page=page, **json.loads(text))


def rewind_trace(directory: str | os.PathLike[str], step: int) -> bool:
    """For a trainer's own loop: create a directory's trace, drop its lines after `step`, and say if it is empty."""
    return _c.rewind_trace(os.fsencode(directory), step)


def append_trace(directory: str | os.PathLike[str], line: Mapping[str, Any], durably: bool = False) -> None:
    """Add a step's line to that trace. With `durably` the file is synced, as it should be before a checkpoint."""
    _c.append_trace(os.fsencode(directory), json.dumps(line), durably)
