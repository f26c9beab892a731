"""Reading a stream on one rank, and coming back to a place in it.

A stream's own `state_dict` may lose samples, as one with a shuffle buffer does. So a place holds a state from some
way before it, and a digest of the samples in between: a state is believed only if it gives those samples again.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from rankwise import state
from rankwise.digests import named_digest
from rankwise.errors import InvalidError, MismatchError
from rankwise.torch.data.contents import digests_of, fields_of, holds_array
from rankwise.torch.seeds import Seeds

# So many first samples tell one stream from another.
_HEAD_SAMPLES = 8

# States are taken a sixteenth of the samples so far apart, and at most this far.
_MOST_BETWEEN_MARKS = 1024


class Place(NamedTuple):
    """Where a stream stands, in values that JSON holds."""

    samples: int
    mark: int
    """An earlier number of samples."""
    state: str | None
    """The stream's own at the mark, if it has one that can be saved."""
    digest: int
    """Of the samples from the mark on."""


class _Mark(NamedTuple):
    samples: int
    state: str | None
    total: int


def _with_arrays(value: Any) -> Any:
    """A list of token ids is digested a hundred times faster as an array."""
    if isinstance(value, Mapping):
        return {name: _with_arrays(part) for name, part in value.items()}
    if not isinstance(value, (list, tuple)):
        return value
    if value and type(value[0]) in (int, float, bool):
        with contextlib.suppress(ValueError):
            return np.array(value)
    return [_with_arrays(part) for part in value]


def _digest(number: int, sample: Any) -> int:
    fields = fields_of(_with_arrays(sample))
    return named_digest(str(number), sum(digests_of(fields, not holds_array(fields)).values()) % 2**64)


def _tensor_as_array(_: str, value: Any) -> Any:
    return value.numpy(force=True) if isinstance(value, torch.Tensor) else NotImplemented


def _is_hugging_face(source: Any) -> bool:
    return any(kind.__module__ == "datasets.iterable_dataset" for kind in type(source).__mro__)


def _has_shuffle_buffer(stage: Any) -> bool:
    """For Hugging Face's streams. Replaying could miss one that feeds only a rare source of a mixture."""
    parts = [getattr(stage, name, None) for name in ("_ex_iterable", "ex_iterable")]
    parts += getattr(stage, "ex_iterables", ())
    return "BufferShuffled" in type(stage).__name__ or any(
        _has_shuffle_buffer(p) for p in parts if p is not None
    )


class Cursor:
    """Before each sample the global generators are seeded from its number, so the stream may draw from them."""

    def __init__(self, source: Any, seeds: Seeds) -> None:
        self._source, self._seeds = source, seeds
        self._is_copied = _is_hugging_face(source)
        has_state = all(callable(getattr(source, name, None)) for name in ("state_dict", "load_state_dict"))
        self.has_state = has_state and not (self._is_copied and _has_shuffle_buffer(source))
        self._first_state = copy.deepcopy(source.state_dict()) if has_state and not self._is_copied else None
        self.head = self._begin()
        """A digest of the first samples."""
        if not self._ahead:
            raise InvalidError(
                "the stream is empty; give one with samples, and not one that has been read already"
            )

    def _open(self, samples: int, own_state: Any) -> None:
        self._stream = self._source
        if self._is_copied:
            # Hugging Face's would begin at a loaded state ever after. Its plain copy shares even its __dict__.
            self._stream = copy.copy(self._source)
            self._stream.__dict__ = dict(vars(self._source))
        if own_state is not None:
            self._stream.load_state_dict(own_state)
        self._seeds.fill(self._seeds.key.fold("rankwise.stream"))
        self._iterator, self._drawn = iter(self._stream), samples
        self._ahead: collections.deque[Any] = collections.deque()
        self._marks: collections.deque[_Mark] = collections.deque()
        self.total = 0
        """The sum of the digests of the samples taken."""

    def _begin(self, own_state: Any = None) -> int:
        self._open(0, own_state)
        self._ahead.extend([*itertools.islice(self._samples(), _HEAD_SAMPLES)])
        return sum(itertools.starmap(_digest, enumerate(self._ahead))) % 2**64

    def _rewind(self) -> None:
        is_spent = isinstance(self._source, Iterator) and self._first_state is None
        if is_spent or self._begin(copy.deepcopy(self._first_state)) != self.head:
            raise MismatchError(
                "the run must go back in the stream, which does not begin again as it did; give an object whose "
                "__iter__ starts afresh, or whose state_dict() holds all that it has read ahead"
            )

    @property
    def samples(self) -> int:
        """How many have been taken or skipped."""
        return self._drawn - len(self._ahead)

    def _samples(self) -> Iterator[Any]:
        while self._ahead:
            yield self._ahead.popleft()
        with contextlib.suppress(StopIteration):
            while True:
                self._seeds.sample(self._drawn)
                sample = next(self._iterator)
                self._drawn += 1
                yield sample

    def take(self, count: int) -> Iterator[Any]:
        """The next samples, or as many as there are."""
        for number, sample in enumerate(itertools.islice(self._samples(), count), self.samples):
            self.total = (self.total + _digest(number, sample)) % 2**64
            yield sample

    def skip_to(self, samples: int) -> None:
        if samples > self.samples:
            collections.deque(itertools.islice(self._samples(), samples - self.samples), 0)
            self._marks.clear()

    def _own_state(self) -> str | None:
        if not self.has_state or self._ahead:
            return None
        own = self._stream.state_dict()
        try:
            return json.dumps(state.encode(own, external=_tensor_as_array))
        except InvalidError:  # Skipping serves too.
            return None

    def mark(self) -> None:
        """Call it before a step's samples are taken."""
        gap = min(self.samples // 16, _MOST_BETWEEN_MARKS)
        if not self._marks or self.samples - self._marks[-1].samples >= gap:
            self._marks.append(_Mark(self.samples, self._own_state(), self.total))
        if len(self._marks) > 2:
            self._marks.popleft()

    def place(self) -> Place:
        """Call it after them."""
        mark = self._marks[0]
        return Place(self.samples, mark.samples, mark.state, (self.total - mark.total) % 2**64)

    def _replays(self, place: Place) -> bool:
        self.total = 0
        collections.deque(self.take(place.samples - place.mark), 0)
        matches = (self.samples, self.total) == (place.samples, place.digest)
        self._marks = collections.deque([_Mark(place.mark, place.state, 0)] if matches else [])
        return matches

    def go_back_to(self, samples: int) -> None:
        """Begins again if it has passed them."""
        if self.samples > samples:
            self._rewind()

    def restore(self, place: Place) -> bool:
        """By the stream's own state. If that does not give the same samples, it is false, and the stream is rewound."""
        if place.state is None or not self.has_state:
            return False
        self._open(
            place.mark, state.decode(json.loads(place.state), lambda _, array: torch.from_numpy(array))
        )
        if self._replays(place):
            return True
        self._rewind()
        return False

    def skip_through(self, place: Place) -> bool:
        """By reading all before it. False if the last samples are not the same as they were."""
        self.go_back_to(place.mark)
        self.skip_to(place.mark)
        return self._replays(place._replace(state=None))
