"""Ranks tell each other which call they have come to, since scripts leave much to the main process alone."""

from __future__ import annotations

from typing import Any

from rankwise.errors import MismatchError
from rankwise.integrations.training import Training


def meet(training: Training, call: str, note: Any, may_be_alone: bool) -> list[Any] | None:
    """Every rank's note, or None for rank 0 if it `may_be_alone` and is. The others then wait for it to come back."""
    while True:
        calls, permits, notes = zip(
            *training.gather((call, may_be_alone, note), "a call of the Accelerator"), strict=True
        )
        if len(set(calls)) == 1:
            return list(notes)
        if not (permits[0] and calls[0] not in calls[1:]):
            rank = next(rank for rank, each in enumerate(calls) if each != calls[0])
            raise MismatchError(
                f"rank 0 has come to {calls[0]}, but rank {rank} to {calls[rank]}; all must make the same calls, "
                "so decide by what all have gathered, or by accelerator.step_loss, and not by one rank's own batch"
            )
        if training.comm.rank == 0:
            return None
