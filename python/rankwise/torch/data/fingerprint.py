"""Telling data sets apart by a few of their samples, on every rank and after a resume."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rankwise.comm import Comm
from rankwise.digests import named_digest
from rankwise.errors import MismatchError
from rankwise.torch.data.probe import Findings, probed_indices


def own_fingerprint(dataset: Any) -> int | None:
    own = getattr(dataset, "fingerprint", None)
    return own % 2**64 if isinstance(own, int) else None


def _with_order(contents: int, shuffle: bool) -> int:
    """With contents of 0, which are unknown, it stands for the order alone."""
    return named_digest(f"shuffle={shuffle}", contents)


def _first_other(values: np.ndarray[Any, Any]) -> int | None:
    """The first rank whose value differs from rank 0's. A 0 is unknown, and differs from nothing."""
    others = np.flatnonzero((values != values[0]) & (values != 0) & (values[0] != 0))
    return int(others[0]) if others.size else None


def _agreed(comm: Comm, size: int, found: Findings, shuffle: bool) -> tuple[int, int]:
    """The digests of all contents and of the numbers, each 0 if some rank does not know it."""
    digests = [0 if found.unsteady else digest for digest in found.digests]
    summary = [size, 1 + shuffle, len(digests), 0 if found.unsteady else found.numbers]
    sizes, orders, counts, numbers = comm.allgather(np.array(summary, np.uint64), "comparing data sets").T
    if (rank := _first_other(orders)) is not None:
        raise MismatchError(f"rank {rank} has another `shuffle` than rank 0; give every rank the same")
    remedy = (
        "give every rank the whole of one data set, and make any random split inside the run's `with` block"
    )
    if (rank := _first_other(sizes)) is not None:
        raise MismatchError(f"rank {rank} has {sizes[rank]} samples, and rank 0 has {sizes[0]}; {remedy}")
    if not counts.all():
        return 0, 0
    columns = comm.allgather(np.array(digests, np.uint64), "comparing samples").T
    for index, column in zip(probed_indices(size), columns, strict=True):
        if (rank := _first_other(column)) is not None:
            raise MismatchError(
                f"rank {rank} has other samples than rank 0, such as sample {index}; {remedy}. Sort any list of "
                "files. If the samples differ only in what is not trained on, set dataset.fingerprint to an "
                "integer that stands for the data"
            )
    return sum(digests) % 2**64 if columns.all() else 0, int(numbers[0]) if numbers.all() else 0


class Fingerprints(NamedTuple):
    size: int
    shuffle: bool
    own: int | None
    contents: int
    numbers: int
    """What version 0.1 took. Like `contents`, it is 0 if it is unknown."""
    has_text: bool


def compare_ranks(comm: Comm, dataset: Any, found: Findings, shuffle: bool) -> Fingerprints:
    """Collective."""
    own, digests = own_fingerprint(dataset), _agreed(comm, len(dataset), found, shuffle)
    return Fingerprints(len(dataset), shuffle, own, *(digests if own is None else (own, own)), found.has_text)


def compare_with_record(
    ours: Fingerprints, recorded: tuple[int, int], record: Callable[[int, int, int | None], None]
) -> None:
    """`record` takes a size, a fingerprint and the one that it replaces, and refuses other data than `recorded`."""
    (size, shuffle, own, contents, numbers, has_text), (known_size, known) = ours, recorded
    order, other_order = _with_order(0, shuffle), _with_order(0, not shuffle)
    fingerprint = _with_order(contents, shuffle)
    former = numbers and _with_order(numbers, shuffle)
    if known == order or (own == 0 and known != other_order):
        former = known
    elif not contents and known not in (0, other_order):
        fingerprint = 0  # The record stays, for a start at which every sample can be read.
    try:
        record(size, fingerprint, None if former == fingerprint else former)
    except MismatchError as error:
        if known in (other_order, _with_order(contents, not shuffle), _with_order(numbers, not shuffle)):
            raise MismatchError(
                f"{error}. What differs is the order: the run has trained with shuffle={not shuffle}"
            ) from None
        if has_text and size == known_size:
            raise MismatchError(
                f"{error}. The samples' text is compared too: if they name files that have only moved, allow that "
                "change once, or set dataset.fingerprint to an integer that stands for the data"
            ) from None
        raise
