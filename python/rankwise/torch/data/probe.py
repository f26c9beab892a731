"""Reading a few samples before a run trains, to tell its data from other data and to find a state of its own."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from rankwise.data import MicroBatch
from rankwise.digests import named_digest
from rankwise.key import Key
from rankwise.torch.data.contents import (
    Fields,
    content_digest,
    differing,
    digests_of,
    field_digest,
    fields_of,
    holds_array,
    is_stamp,
    spare_copy,
)
from rankwise.torch.data.reading import Reader, read_one
from rankwise.torch.data.unreadable import UnreadableError

_SAMPLES = 32
_FEW_REREAD = 4
_TRIAL_SECONDS = 2


def probed_indices(size: int) -> list[int]:
    return sorted({(2 * part + 1) * size // (2 * _SAMPLES) for part in range(_SAMPLES)})


@dataclasses.dataclass
class Findings:
    digests: list[int]
    """Of each probed sample; 0 for one that could not be read."""
    numbers: int
    """The digest that 0.1 took, of the numbers alone; 0 if a sample could not be read."""
    has_text: bool
    unsteady: list[str]
    """The fields of a batch that differed between two readings."""


NOTHING = Findings([], 0, False, [])


class _Sample(NamedTuple):
    value: Any
    fields: Fields
    collated: Fields
    """Only for a sample with no numbers, since text becomes numbers when it is collated."""
    numbers: int | None


def _key(index: int) -> Key:
    """All runs share it."""
    return Key(0).fold("rankwise.probe", index)


def _read(reader: Reader, index: int) -> _Sample | None:
    try:
        reader.seeds.fill(_key(index))
        with reader.at(0):
            value = spare_copy(read_one(reader.dataset, index))
    except Exception:  # A bad sample is for its own step to report, or to skip.
        return None
    fields = {path: spare_copy(part) for path, part in fields_of(value).items()}
    if numbers := content_digest(value, str(index), False):
        return _Sample(value, fields, {}, numbers)
    try:
        batch = reader.collate([spare_copy(value)])
    except Exception:
        return _Sample(value, fields, {}, None)
    # The batch's text is the sample's again.
    collated = {f"batch{path}": part for path, part in fields_of(batch).items() if not isinstance(part, str)}
    return _Sample(value, fields, spare_copy(collated), content_digest(batch, str(index), False))


def _lasting_differences(reader: Reader, index: int, first: _Sample, second: _Sample) -> list[str]:
    """Where two readings of a sample still differ once they are collated. The collator may drop a field."""
    with_stamps = not holds_array(first.fields)

    def collated(sample: _Sample) -> Fields:
        reader.seeds.fill(_key(index))
        with contextlib.suppress(Exception):
            return fields_of(reader.collate([spare_copy(sample.value)]))
        return sample.fields

    return differing(*(digests_of(collated(sample), with_stamps) for sample in (first, second)))


def _is_path(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("/") and "\n" not in value


def _portable(samples: Sequence[_Sample], unsteady: set[str]) -> list[Fields]:
    """The samples without what may differ between nodes or starts: a field's common folder, and stamps."""
    rows = [{p: v for p, v in (s.fields | s.collated).items() if p not in unsteady} for s in samples]
    texts: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        for path, value in row.items():
            if isinstance(value, str):
                texts[path].append(value)
    folders = {
        path: os.path.commonpath([os.path.dirname(value) for value in values])
        for path, values in texts.items()
        if all(map(_is_path, values))
    }
    constant = {path for path, values in texts.items() if len(set(values)) == 1 and is_stamp(values[0])}
    for row, sample in zip(rows, samples, strict=True):
        for path in constant if holds_array(sample.fields) else ():
            row.pop(path, None)
        for path in folders.keys() & row.keys():
            if isinstance(row[path], str):
                row[path] = os.path.relpath(row[path], folders[path])
    return rows


@dataclasses.dataclass
class Probe:
    """A task for the loader. Its workers do it, since a data set may open files that must not be forked."""

    indices: list[int]
    trials: list[MicroBatch]
    """Micro-batches to read twice, while time allows."""
    is_strict: bool
    """If not, it reads just what 0.1 did, so that a generator of the data's own gives the same draws."""
    source: int | None = None
    """In a blend, the one whose `indices` these are."""

    def __call__(self, reader: Reader) -> Findings:
        if self.source is not None:
            reader = dataclasses.replace(reader, dataset=reader.dataset.datasets[self.source])
        samples = {index: sample for index in self.indices if (sample := _read(reader, index))}
        varying, unsteady = self._reread(reader, samples)
        rows = dict(zip(samples, _portable(list(samples.values()), varying), strict=True))
        digests = {
            index: sum(field_digest(f"{index}{path}", value) for path, value in row.items()) % 2**64
            or named_digest(str(index), 0)
            for index, row in rows.items()
        }
        numbers = [sample.numbers for sample in samples.values() if sample.numbers is not None]
        return Findings(
            [digests.get(index, 0) for index in self.indices],
            sum(numbers) % 2**64 if len(numbers) == len(self.indices) else 0,
            any(isinstance(value, str) for row in rows.values() for value in row.values()),
            unsteady or self._try(reader),
        )

    def _reread(self, reader: Reader, samples: dict[int, _Sample]) -> tuple[set[str], list[str]]:
        """The fields of samples that vary, and those of batches that do as a result."""
        varying: set[str] = set()
        unsteady: list[str] = []
        for index in list(samples)[: None if self.is_strict else _FEW_REREAD]:
            first = samples[index]
            if (second := _read(reader, index)) is None:
                continue
            own = differing(digests_of(first.fields), digests_of(second.fields))
            varying.update(own)
            if digests_of(first.collated) != digests_of(second.collated):
                varying.update(path for sample in samples.values() for path in sample.collated)
            if own and not unsteady and (self.is_strict or first.numbers != second.numbers):
                unsteady = _lasting_differences(reader, index, first, second)
        return varying, unsteady

    def _try(self, reader: Reader) -> list[str]:
        deadline = time.monotonic() + _TRIAL_SECONDS
        for wanted in self.trials:
            with contextlib.suppress(UnreadableError):
                if unsteady := reader.read_twice(wanted, is_used=False)[1]:
                    return unsteady
            if time.monotonic() > deadline:
                break
        return []
