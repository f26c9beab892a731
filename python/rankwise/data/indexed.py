"""What can be told of a data set from the outside."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

# A list of samples looks like a list of data sets, so a search has to end somewhere.
_MOST_PARTS, _MOST_OBJECTS = 64, 1024


def has_index(dataset: object) -> bool:
    """torch's IterableDataset passes too, since it inherits a `__getitem__` that only raises."""
    return any(getattr(dataset, name, None) for name in ("__getitem__", "__getitems__"))


def _parts(holder: object) -> Iterable[Any]:
    if type(holder) is list or type(holder) is tuple:
        return holder
    if type(holder) is dict:
        return holder.values()
    return vars(holder).values() if has_index(type(holder)) and type(holder).__dictoffset__ else ()


def held_by(dataset: object) -> Iterator[Any]:
    """What a wrapper such as `Subset` or `ConcatDataset` has in its attributes, at any depth and nearest first."""
    found = list(itertools.islice(_parts(dataset), _MOST_PARTS))
    for holder in itertools.islice(found, _MOST_OBJECTS):
        yield holder
        found += itertools.islice(_parts(holder), _MOST_PARTS)
