"""Several data sets, read by weight."""

from __future__ import annotations

import contextlib
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, NamedTuple, SupportsFloat, SupportsIndex

import numpy as np

from rankwise.data.indexed import has_index, held_by
from rankwise.data.stages import Source, Stages, own_fingerprint
from rankwise.digests import named_digest
from rankwise.errors import InvalidError
from rankwise.key import Key

_Entry = tuple[Any, SupportsFloat]
_LEAST = math.ulp(0.0)
_EXAMPLE = 'as in Blend({"web": (web, 0.7), "code": (code, 0.3)})'


class Pick(NamedTuple):
    """What a position reads in a blend. Samplers give these in place of indices."""

    source: int
    """Its place in the blend's `names` and `datasets`."""
    sample: int
    """The index in that source."""
    epoch: int
    """That source's own."""


def _weight(name: str, weight: object) -> float:
    if not isinstance(weight, SupportsFloat):
        raise InvalidError(f'the weight of "{name}" is a {type(weight).__name__}; give a number, {_EXAMPLE}')
    try:
        return float(weight) or (0.0 if weight == 0 else math.copysign(_LEAST, weight))
    except OverflowError:
        return math.inf


def _shares(weights: Sequence[float]) -> list[float]:
    # Scaling by a power of two is exact, and keeps the sum finite.
    exponent = math.frexp(max(weights))[1]
    scaled = [math.ldexp(weight, -exponent) for weight in weights]
    total = math.fsum(scaled)
    return [weight and max(part / total, _LEAST) for weight, part in zip(weights, scaled, strict=True)]


def _part_of(weight: float, share: float) -> float:
    return max(weight * share, _LEAST) if weight > 0 and share > 0 else weight * share


def _can_be_source(dataset: object) -> bool:
    is_stream = any(kind.__name__ == "IterableDataset" for kind in type(dataset).__mro__)
    return (
        isinstance(dataset, Sized) and has_index(dataset) and not is_stream and not isinstance(dataset, str)
    )


def _flattened(entries: Iterable[Any]) -> Iterator[tuple[str, str, Any, float, float]]:
    """The name that was given, the full name, the data set, the weight, and the part of it that is its own."""
    for entry in entries:
        match entry:
            case (str() as name, tuple([dataset, weight]) | list([dataset, weight])) if (
                name and "\0" not in name
            ):
                weight = _weight(name, weight)
            case _:
                raise InvalidError(f"give each source a name, a data set and a weight, {_EXAMPLE}")
        if isinstance(dataset, Blend):
            if dataset.stages:
                raise InvalidError(
                    f'the source "{name}" is a blend with stages; give them to the outer blend'
                )
            shares = _shares(dataset.weights)
            for inner, part, share in zip(dataset.names, dataset.datasets, shares, strict=True):
                yield name, f"{name}/{inner}", part, weight, share
        elif _can_be_source(dataset):
            refuse_wrapped(dataset)
            yield name, name, dataset, weight, 1.0
        else:
            raise InvalidError(
                f'the source "{name}" is a {type(dataset).__qualname__}, which cannot be read by index; give a '
                "data set with __len__ and __getitem__"
            )


def _checked_stage(start: Any, weights: Any) -> tuple[int, Mapping[str, SupportsFloat]]:
    if not (hasattr(start, "__float__") and start > 0 and start % 1 == 0):
        raise InvalidError(f"a stage starts at {start!r}; give a whole number of samples above 0")
    if not isinstance(weights, Mapping):
        raise InvalidError(
            f'the stage from sample {start} is a {type(weights).__name__}; give weights by name, as in {{"web": 1}}'
        )
    return int(start), weights


class Blend:
    """Named data sets, read by weight, each through its own shuffled epochs. No index is built.

    Give it to a run's `steps`, to `Order` or to one of rankwise's samplers. They order it under their own key, and
    can carry on with other weights or sources. A source is known by its name, and checked as a plain data set is.

    It is also a data set as long as all its sources together: `blend[i]` is what position i reads under seed 0, so
    the weights hold in an evaluation too. A trainer's integration takes the next so many positions in each epoch.
    A plain `DataLoader` cannot tell it of epochs, so to train with one, give it a sampler of rankwise's. Training
    on a wrapper around a blend is refused: wrap or split its sources instead.
    """

    def __init__(
        self,
        sources: Mapping[str, _Entry] | Iterable[tuple[str, _Entry]],
        stages: Mapping[int, Mapping[str, SupportsFloat]] | None = None,
    ) -> None:
        """`sources` gives each name a data set and a weight. Only the weights' ratios count, and 0 rests a source.

        `stages` gives other weights from some positions on, which count the run's samples. A source that a stage
        leaves out rests. A source that is itself a blend stands for its own sources, as "outer/inner".
        """
        rows = list(_flattened(sources.items() if isinstance(sources, Mapping) else sources))
        self.names: tuple[str, ...] = tuple(row[1] for row in rows)
        self.datasets: tuple[Any, ...] = tuple(row[2] for row in rows)
        self.weights: tuple[float, ...] = tuple(_part_of(*row[3:]) for row in rows)
        self.stages: dict[int, tuple[float, ...]] = {}
        """Each later stage's weights, by its first position."""
        for start, weights in sorted(dict(itertools.starmap(_checked_stage, (stages or {}).items())).items()):
            if unknown := weights.keys() - {row[0] for row in rows}:
                raise InvalidError(
                    f'the stage from sample {start} weighs "{min(unknown)}", which is no source; list it among '
                    "the sources, with a weight of 0"
                )
            self.stages[start] = tuple(
                _part_of(_weight(row[0], weights.get(row[0], 0)), row[4]) for row in rows
            )
        self._order = stages_of(self)
        self._size = sum(map(len, self.datasets))

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: SupportsIndex | Pick) -> Any:
        source, sample, _ = index if isinstance(index, Pick) else self.pick(index)
        dataset = self.datasets[source]
        if not getattr(dataset, "__getitems__", None):
            return dataset[sample]
        # One that reads only batches may still inherit torch's stub.
        with contextlib.suppress(NotImplementedError):
            if getattr(dataset, "__getitem__", None):
                return dataset[sample]
        return dataset.__getitems__([sample])[0]

    def pick(self, index: SupportsIndex, epoch: int = 0) -> Pick:
        """What a plain index reads, after so many whole passes."""
        position = operator.index(index)
        if self.stages:
            raise InvalidError(
                "a blend with stages must be read in the run's order; give it, not wrapped, to run.steps() or to "
                "a sampler of rankwise's"
            )
        if not -self._size <= position < self._size:
            raise IndexError(f"there is no sample {position} in a blend of {self._size}")
        return Pick(
            *self._order.look_up(Key(0), np.array(epoch * self._size + position % self._size)).tolist()
        )

    def __repr__(self) -> str:
        parts = [f"{name!r}: {weight:g}" for name, weight in zip(self.names[:8], self.weights, strict=False)]
        return f"<Blend of {', '.join(parts)}{' and more' if len(self.names) > 8 else ''}>"


def refuse_wrapped(dataset: Any) -> None:
    """For data that is trained on. Behind plain indices, a blend cannot tell one pass from the next."""
    if not isinstance(dataset, Blend) and any(issubclass(type(part), Blend) for part in held_by(dataset)):
        raise InvalidError(
            f"this {type(dataset).__qualname__} holds a Blend, which would give the same part of its sources in every "
            "pass, and could be neither edited nor split; wrap each source, or split it, and blend those"
        )


def outline_digest(blend: Blend) -> int:
    """Of all that can be told without reading a sample, however the sources are listed."""
    facts = (
        map(len, blend.datasets),
        map(own_fingerprint, blend.datasets),
        blend.weights,
        *blend.stages.values(),
    )
    return named_digest(ascii([[*blend.stages], sorted(zip(blend.names, *facts, strict=True))]), 0)


def sources_of(dataset: Any) -> dict[str, Any]:
    """The data sets by name. A plain one is named ""."""
    return (
        dict(zip(dataset.names, dataset.datasets, strict=True))
        if isinstance(dataset, Blend)
        else {"": dataset}
    )


def stages_of(
    dataset: Any, shuffle: bool = True, fingerprints: Sequence[tuple[int, int | None]] | None = None
) -> Stages:
    """The order of a blend, a data set or a size, from position 0.

    `fingerprints` has each source's, and its former one. Without it they are those that the data sets give.
    """
    is_blend = isinstance(dataset, Blend)
    names, parts = (dataset.names, dataset.datasets) if is_blend else ([""], [dataset])
    fingerprints = fingerprints or [(own_fingerprint(part) or 0, None) for part in parts]
    sources = []
    for name, part, (fingerprint, former) in zip(names, parts, fingerprints, strict=True):
        size = len(part) if isinstance(part, Sized) else operator.index(part)
        # A wrapper that only passes attributes on may well change the samples.
        origin: Any = part.origin if hasattr(type(part), "origin") else None
        sources.append(
            Source(name, size, fingerprint, origin if isinstance(origin, str) else "", not shuffle, former)
        )
    return Stages(sources, {0: dataset.weights, **dataset.stages} if is_blend else {0: [1.0]})
