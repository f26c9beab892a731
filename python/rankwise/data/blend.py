"""Several data sets, read by weight."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, NamedTuple, SupportsFloat, SupportsIndex

import numpy as np

from rankwise.data.stages import Source, Stages, own_fingerprint
from rankwise.errors import InvalidError
from rankwise.key import Key

_Entry = tuple[Any, SupportsFloat]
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
    return float(weight)


def _has_index(dataset: object) -> bool:
    # torch's IterableDataset inherits a __getitem__ that only raises.
    is_stream = any(kind.__name__ == "IterableDataset" for kind in type(dataset).__mro__)
    can_read = any(getattr(dataset, name, None) for name in ("__getitem__", "__getitems__"))
    return isinstance(dataset, Sized) and can_read and not is_stream and not isinstance(dataset, str)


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
            total = sum(dataset.weights)
            for inner, part, share in zip(dataset.names, dataset.datasets, dataset.weights, strict=True):
                yield name, f"{name}/{inner}", part, weight, share / total
        elif _has_index(dataset):
            yield name, name, dataset, weight, 1.0
        else:
            raise InvalidError(
                f'the source "{name}" is a {type(dataset).__qualname__}, which cannot be read by index; give a '
                "data set with __len__ and __getitem__"
            )


class Blend:
    """Named data sets, read by weight, each through its own shuffled epochs. No index is built.

    Give it to a run's `steps`, to `Order` or to one of rankwise's samplers. They order it under their own key, and
    can carry on with other weights or sources. A source is known by its name, and checked as a plain data set is.

    Anything else may index it as a data set as long as all its sources together: `blend[i]` is what position i
    reads under seed 0, so the weights hold there too. Every pass then has the same samples.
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
        self.weights: tuple[float, ...] = tuple(row[3] * row[4] for row in rows)
        self.stages: dict[int, tuple[float, ...]] = {}
        """Each later stage's weights, by its first position."""
        for start, weights in sorted((stages or {}).items()):
            if not (start > 0 and start % 1 == 0):
                raise InvalidError(f"a stage starts at {start}; give a whole number of samples above 0")
            if unknown := weights.keys() - {row[0] for row in rows}:
                raise InvalidError(
                    f'the stage from sample {start} weighs "{min(unknown)}", which is no source; list it among '
                    "the sources, with a weight of 0"
                )
            self.stages[int(start)] = tuple(_weight(row[0], weights.get(row[0], 0)) * row[4] for row in rows)
        self._order = stages_of(self)
        self._size = sum(map(len, self.datasets))

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: SupportsIndex | Pick) -> Any:
        source, sample, _ = index if isinstance(index, Pick) else self._pick(operator.index(index))
        dataset = self.datasets[source]
        return dataset[sample] if getattr(dataset, "__getitem__", None) else dataset.__getitems__([sample])[0]

    def _pick(self, position: int) -> Pick:
        if self.stages:
            raise InvalidError(
                "a blend with stages must be read in the run's order; give it, not wrapped, to run.steps() or to "
                "a sampler of rankwise's"
            )
        if not -self._size <= position < self._size:
            raise IndexError(f"there is no sample {position} in a blend of {self._size}")
        return Pick(*self._order.look_up(Key(0), np.array(position % self._size)).tolist())

    def __repr__(self) -> str:
        parts = [f"{name!r}: {weight:g}" for name, weight in zip(self.names[:8], self.weights, strict=False)]
        return f"<Blend of {', '.join(parts)}{' and more' if len(self.names) > 8 else ''}>"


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
