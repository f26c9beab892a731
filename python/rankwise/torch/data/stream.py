"""An iterable data set, which every rank reads whole, keeping the samples of its own micro-batches."""

from __future__ import annotations

import collections
import dataclasses
import logging
from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import DataLoader, IterableDataset

from rankwise.comm import Comm
from rankwise.data import MicroBatch
from rankwise.data.indexed import has_index
from rankwise.errors import InvalidError, MismatchError
from rankwise.key import Key
from rankwise.schedule import Batch
from rankwise.torch.data.contents import spare_copy
from rankwise.torch.data.cursor import Cursor, Place
from rankwise.torch.data.loader import on_one_thread
from rankwise.torch.data.parcel import Parcel
from rankwise.torch.data.unreadable import UnreadableError
from rankwise.torch.generators import preserved
from rankwise.torch.seeds import Seeds

STREAM_SIZE = 2**63 - 1
"""What a run records as the size of a stream."""

_log = logging.getLogger("rankwise")


def is_stream(dataset: Any) -> bool:
    if isinstance(dataset, (IterableDataset, Stream)):
        return True
    return isinstance(dataset, Iterable) and not (
        has_index(dataset) or isinstance(dataset, (DataLoader, Set))
    )


class EndedError(InvalidError):
    """Every rank raises it at the same step, before any has trained on it."""


class _Number(int):
    """A sample's number in the stream, which carries the sample to the process that collates it."""

    sample: Any


@dataclasses.dataclass
class Carried:
    """The data set that a loader reads in the place of a stream."""

    fingerprint: int

    def __len__(self) -> int:
        return STREAM_SIZE

    def __getitem__(self, index: _Number) -> Any:
        return index.sample


class _Step(NamedTuple):
    reached: int
    digest: int
    place: Place | None
    """None if the stream did not give the whole step."""
    failure: Exception | None


class Stream:
    """An iterable data set in an `Order`. It is read in the rank itself; a loader's workers only collate."""

    def __init__(self, source: Any, key: Key | int, comm: Comm) -> None:
        self.source, self._comm = source, comm
        with preserved(), on_one_thread():
            self._cursor = Cursor(source, Seeds(key))
        self.dataset = Carried(self._cursor.head or 1)
        self._origin = 0
        """The position in the run of the stream's first sample, had it been read without a break."""
        self._place: Place | None = None
        """After the last step that was given."""
        self._is_placed, self._may_differ = True, False
        self._ahead: collections.deque[_Step] = collections.deque()

    @classmethod
    def of(cls, dataset: Any, key: Key | int, comm: Comm) -> Stream:
        """A run gives the last loop's own, so that a second loop over the same source need not go back."""
        return dataset if isinstance(dataset, Stream) else cls(dataset, key, comm)

    def state_dict(self) -> dict[str, Any]:
        """Where it stands after the last step that was given. It serves any number of ranks."""
        return {"head": self._cursor.head, "place": self._place and list(self._place)}

    def follow(self, saved: Mapping[str, Any] | None, may_differ: bool) -> None:
        """Take the place from a `state_dict`, unless that is another stream's."""
        self._may_differ = may_differ
        if saved is not None and saved["head"] == self._cursor.head:
            place = saved["place"] and Place(*saved["place"])
            self._is_placed = self._is_placed and place == self._place
            self._place = place

    def compare_heads(self) -> None:
        """Collective."""
        self._compare(_Step(0, self._cursor.head, None, None), "the start", "its first samples")

    def start(self, position: int | None, origin: int) -> None:
        """Drop what was read ahead, and come to the first step's position, if there is one. Collective."""
        self._origin = origin
        self._ahead.clear()
        with self._comm.together("finding the place in the stream"), preserved(), on_one_thread():
            if position is not None:
                self._seek(position - self._origin)

    def _seek(self, target: int) -> None:
        cursor, place = self._cursor, self._place
        if place is not None and place.samples <= target and (cursor.samples > target or not self._is_placed):
            self._return_to(place)
        self._is_placed = True
        cursor.go_back_to(target)
        cursor.skip_to(target)

    def _return_to(self, place: Place) -> None:
        if self._cursor.restore(place):
            return
        if place.state is not None and self._cursor.has_state and self._comm.rank == 0:
            _log.warning(
                "the stream's state_dict() does not bring back the same samples, so its first %d are read again",
                place.samples,
            )
        if not self._cursor.skip_through(place) and not self._may_differ:
            raise MismatchError(
                f"the stream's samples {place.mark} to {place.samples - 1} are not those that the run has trained "
                'on; give the same stream, with any shuffle seeded, or name "data" in --allow-change'
            )

    def fill(self, batch: Batch, own: list[Any], travels: bool) -> list[MicroBatch | None]:
        """Read a step, and give `own`, which are micro-batches of it, their samples. They may have to `travel`.

        What goes wrong waits for `check`, since the run may never come to this step.
        """
        cursor, first = self._cursor, batch.position - self._origin
        wanted = {each.position - self._origin + i for each in own for i in range(len(each.indices))}
        kept, failure, before = {}, None, cursor.total
        if not self._ahead or self._ahead[-1].place is not None:
            try:
                with on_one_thread():
                    cursor.skip_to(first)
                    cursor.mark()
                    samples = enumerate(cursor.take(batch.batch_size), first)
                    kept = {number: sample for number, sample in samples if number in wanted}
            except Exception as error:
                failure = error
        is_whole = failure is None and cursor.samples == first + batch.batch_size
        digest = (cursor.total - before) % 2**64
        self._ahead.append(_Step(cursor.samples, digest, cursor.place() if is_whole else None, failure))
        return [self._carrying(each, kept, travels) if is_whole else None for each in own]

    def _carrying(self, wanted: MicroBatch, kept: Mapping[int, Any], travels: bool) -> MicroBatch:
        numbers = [_Number(wanted.position - self._origin + i) for i in range(len(wanted.indices))]
        for number in numbers:
            # A filler repeats a micro-batch, and a collator may change its samples.
            number.sample = Parcel(kept[number], 0) if travels else spare_copy(kept[number])
        return MicroBatch(wanted.position, [*numbers])

    def _compare(self, step: _Step, occasion: str, where: str) -> None:
        summary = np.array([step.reached, step.digest, step.failure is not None], np.uint64)
        rows = self._comm.allgather(summary, "comparing the ranks' streams")
        if rows[:, 2].any():
            with self._comm.together("reading the stream"):
                if step.failure is not None:
                    doing = f"reading sample {step.reached} of the stream"
                    raise UnreadableError(step.failure, doing).named(occasion)
        for rank in np.flatnonzero((rows != rows[0]).any(axis=1))[:1]:
            shorter, longer = sorted((0, rank), key=lambda each: rows[each, 0])
            difference = (
                f"the stream differs between rank 0 and rank {rank} in {where}"
                if rows[rank, 0] == rows[0, 0]
                else f"the stream ends after {rows[shorter, 0]} samples on rank {shorter}, but not on rank {longer}"
            )
            raise MismatchError(
                f"{difference}; give every rank the whole stream, not split by rank, with its files sorted and any "
                "shuffle seeded, and drop fields that differ between ranks"
            )

    def check(self, batch: Batch, occasion: str) -> None:
        """Before a step is given: every rank must have read the same samples, and all of them. Collective."""
        step = self._ahead.popleft()
        self._compare(step, occasion, f"the samples of {occasion}")
        if step.place is None:
            raise EndedError(
                f"the stream ended after {step.reached} samples, but {occasion} needs {batch.end - self._origin}; "
                "shorten the run, or make the stream repeat itself"
            )
        self._place = step.place
