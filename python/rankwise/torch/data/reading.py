"""Reading and collating a micro-batch, in the rank or in a worker, with draws that follow from its position."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch.utils.data import Subset

from rankwise.data import Blend, MicroBatch, Pick
from rankwise.torch.data.contents import (
    content_digest,
    differing,
    digests_of,
    fields_of,
    holds_array,
    spare_copy,
)
from rankwise.torch.data.unreadable import UnreadableError
from rankwise.torch.seeds import Seeds

epoch_being_read: contextvars.ContextVar[int | None] = contextvars.ContextVar("epoch", default=None)
"""While a run reads a sample to train on, its epoch. This reaches a `SeededDataset` through any wrapper."""


@contextlib.contextmanager
def _in_epoch(epoch: int | None) -> Iterator[None]:
    token = epoch_being_read.set(epoch)
    try:
        yield
    finally:
        epoch_being_read.reset(token)


class _OnlyBatchesError(Exception):
    """The data set has `__getitems__`, and its `__getitem__` is missing or a stub."""


def _has_getitem(dataset: Any) -> bool:
    if getattr(type(dataset), "__getitem__", None) is Subset.__getitem__:
        return _has_getitem(dataset.dataset)
    return getattr(dataset, "__getitem__", None) is not None


def _read_by_index(dataset: Any, index: int) -> Any:
    try:
        if _has_getitem(dataset):
            return dataset[index]
    except NotImplementedError:
        if not getattr(dataset, "__getitems__", None):
            raise
    raise _OnlyBatchesError


def read_one(dataset: Any, index: int) -> Any:
    """One sample, also of a data set that reads only batches."""
    with contextlib.suppress(_OnlyBatchesError):
        return _read_by_index(dataset, index)
    samples = dataset.__getitems__([index])
    return samples[0] if isinstance(samples, list) and len(samples) == 1 else samples


class Reading(NamedTuple):
    """A micro-batch as it was loaded."""

    batch: Any
    digest: int
    unsteady: list[str]
    """The fields that another reading gave differently."""


@dataclasses.dataclass
class Reader:
    dataset: Any
    seeds: Seeds
    collate: Callable[[Any], Any]
    trains: bool
    """Whether positions count epochs. In an evaluation they are just indices."""
    traced: bool = False
    rereads: bool = False
    """Whether the run comes back to samples, so that a collator must not change the data set's own."""
    first_position: int = 0
    """From where the epochs of a data set that has followed another are counted."""

    def __post_init__(self) -> None:
        self._size = len(self.dataset)

    def at(self, position: int) -> contextlib.AbstractContextManager[None]:
        """For reading the sample at a position."""
        return _in_epoch(max(position - self.first_position, 0) // self._size if self.trains else None)

    def _sample(self, position: int, index: int | Pick) -> Any:
        if self.trains and isinstance(self.dataset, Blend) and not isinstance(index, Pick):
            index = self.dataset.pick(
                index, position // self._size
            )  # The index is a trainer's own sampler's.
        if isinstance(index, Pick):
            with _in_epoch(index.epoch):
                return read_one(self.dataset.datasets[index.source], index.sample)
        with self.at(position):
            return _read_by_index(self.dataset, index)

    def _name(self, index: int | Pick) -> str:
        return (
            f'{index.sample} of "{self.dataset.names[index.source]}"'
            if isinstance(index, Pick)
            else str(index)
        )

    def _samples(self, wanted: MicroBatch, backwards: bool = False) -> Any:
        """One at a time wherever the data set allows, so that each has its own key."""
        order = slice(None, None, -1 if backwards else 1)
        samples = []
        for position, index in list(enumerate(wanted.indices, wanted.position))[order]:
            try:
                self.seeds.sample(position)
                samples.append(self._sample(position, index))
            except _OnlyBatchesError:
                break
            except Exception as error:
                raise UnreadableError(error, f"reading sample {self._name(index)}") from None
        else:
            return samples[order]
        return self._samples_at_once(wanted)

    def _samples_at_once(self, wanted: MicroBatch) -> Any:
        self.seeds.sample(wanted.position)
        with self.at(wanted.position):
            try:
                return self.dataset.__getitems__(list(wanted.indices))
            except Exception as error:
                failure = UnreadableError(error, f"reading samples {wanted.indices}")
            for index in wanted.indices:
                try:
                    self.dataset.__getitems__([index])
                except Exception as error:
                    if str(error) == str(failure.error):
                        raise UnreadableError(error, f"reading sample {index}") from None
        raise failure

    def _collated(self, samples: Any, wanted: MicroBatch) -> Any:
        self.seeds.collation(wanted.position)
        try:
            return self.collate(samples)
        except Exception as error:
            names = ", ".join(map(self._name, wanted.indices))
            raise UnreadableError(error, f"collating samples [{names}]") from None

    def read_twice(self, wanted: MicroBatch, is_used: bool) -> tuple[Any, list[str]]:
        """The second reading, and the fields in which the first differed."""
        # Going backwards shows a state that comes round again with each micro-batch.
        samples = self._samples(wanted, backwards=True)
        with_stamps = not holds_array(fields_of(samples))
        batch = self._collated(samples if self.rereads else spare_copy(samples), wanted)
        first = digests_of(fields_of(batch), with_stamps)
        samples = self._samples(wanted)
        batch = self._collated(samples if self.rereads or is_used else spare_copy(samples), wanted)
        return batch, differing(first, digests_of(fields_of(batch), with_stamps))

    def load(self, wanted: MicroBatch, twice: bool) -> Reading | UnreadableError:
        unsteady: list[str] = []
        try:
            if twice:
                batch, unsteady = self.read_twice(wanted, is_used=True)
            else:
                batch = self._collated(self._samples(wanted), wanted)
        except UnreadableError as failure:
            return failure
        return Reading(batch, content_digest(batch) if self.traced else 0, unsteady)
