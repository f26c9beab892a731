"""Telling data sets apart by a few of their samples, on every rank and after a resume."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rankwise.comm import Comm
from rankwise.data.blend import Blend, outline_digest, sources_of, stages_of
from rankwise.data.stages import Stages, own_fingerprint
from rankwise.digests import named_digest
from rankwise.errors import MismatchError
from rankwise.torch.data.probe import NOTHING, Findings, probed_indices


def is_read_twice(dataset: Any) -> bool:
    """A fingerprint of 0 asks for no checks."""
    return all(own_fingerprint(source) != 0 for source in sources_of(dataset).values())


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
    """Of a plain data set, or of one source."""

    own: int | None
    contents: int
    numbers: int
    """What version 0.1 took. Like `contents`, it is 0 if it is unknown."""
    has_text: bool


def _compare_blends(comm: Comm, blend: Blend, shuffle: bool) -> None:
    """Every rank must probe the same sources, and one exchange then covers all that have a fingerprint."""
    outline = _with_order(outline_digest(blend), shuffle)
    digests = comm.allgather(np.array([outline], np.uint64), "comparing blends")
    if (rank := _first_other(digests[:, 0])) is not None:
        raise MismatchError(
            f"rank {rank} has another blend than rank 0; give every rank the same names, weights, stages and "
            "`shuffle`, and the whole of each source"
        )


def compare_ranks(
    comm: Comm, dataset: Any, found: Mapping[str, Findings], shuffle: bool
) -> dict[str, Fingerprints]:
    """By source, from what was `found` in those that were probed. Collective."""
    if isinstance(dataset, Blend):
        _compare_blends(comm, dataset, shuffle)
    fingerprints = {}
    for name, source in sorted(sources_of(dataset).items()):
        own, findings = own_fingerprint(source), found.get(name, NOTHING)
        try:
            digests = _agreed(comm, len(source), findings, shuffle) if own is None or not name else (own, own)
        except MismatchError as error:
            raise MismatchError(f'in the source "{name}", {error}') if name else error from None
        fingerprints[name] = Fingerprints(own, *(digests if own is None else (own, own)), findings.has_text)
    return fingerprints


def _record_blend(
    blend: Blend, ours: Mapping[str, Fingerprints], shuffle: bool, record: Callable[[Stages], Stages]
) -> Stages:
    """A source has the fingerprint that it would have alone, so that a plain data set can become one."""
    pairs = [
        (contents and _with_order(contents, shuffle), numbers and _with_order(numbers, shuffle))
        for _, contents, numbers, _ in map(ours.__getitem__, blend.names)
    ]
    try:
        return record(stages_of(blend, shuffle, pairs))
    except MismatchError as error:
        probed = (name for name, each in ours.items() if each.own is None)
        if any(f'"{name}" has changed: its content' in str(error) for name in probed):
            raise MismatchError(
                f"{error}. If it is the same data, with other paths or another transform, set that source's "
                "fingerprint to 0, and it goes on where it stood"
            ) from None
        raise


def compare_with_record(
    dataset: Any,
    ours: Mapping[str, Fingerprints],
    shuffle: bool,
    recorded: tuple[int, int],
    record: Callable[[Stages], Stages],
) -> Stages:
    """Gives what `record` makes of the data's stages. `recorded` is a plain data set's size and fingerprint."""
    if isinstance(dataset, Blend):
        return _record_blend(dataset, ours, shuffle, record)
    (own, contents, numbers, has_text), (known_size, known) = ours[""], recorded
    order, other_order = _with_order(0, shuffle), _with_order(0, not shuffle)
    fingerprint = _with_order(contents, shuffle)
    former = numbers and _with_order(numbers, shuffle)
    if known == order or (own == 0 and known != other_order):
        former = known
    elif not contents and known not in (0, other_order):
        fingerprint = 0  # The record stays, for a start at which every sample can be read.
    try:
        return record(stages_of(dataset, shuffle, [(fingerprint, None if former == fingerprint else former)]))
    except MismatchError as error:
        if known in (other_order, _with_order(contents, not shuffle), _with_order(numbers, not shuffle)):
            raise MismatchError(
                f"{error}. What differs is the order: the run has trained with shuffle={not shuffle}"
            ) from None
        if has_text and len(dataset) == known_size:
            raise MismatchError(
                f"{error}. The samples' text is compared too: if they name files that have only moved, allow that "
                "change once, or set dataset.fingerprint to an integer that stands for the data"
            ) from None
        raise
