"""Telling data sets apart by a few of their samples, on every rank and after a resume."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rankwise.comm import Comm
from rankwise.digests import named_digest
from rankwise.errors import MismatchError
from rankwise.torch.loader import Loader, Probe

_SAMPLES = 32


def probes(dataset: Any) -> list[Probe]:
    """What the loader must read first. Workers read it, since a data set may open files that must not be forked."""
    if isinstance(getattr(dataset, "fingerprint", None), int):
        return []
    return [Probe(0, sorted({(2 * part + 1) * len(dataset) // (2 * _SAMPLES) for part in range(_SAMPLES)}))]


def _compare_probes(loader: Loader, comm: Comm, warn: Callable[[str], None]) -> int:
    repeats, digests = comm.allgather(np.array(loader.take(1)[0], np.uint64), "comparing data sets").T
    if not repeats.all():
        warn(
            "A sample differs each time that it is read, so the run is not reproducible. The data set should draw "
            "only from the global generators of torch, NumPy and Python."
        )
    if not (repeats.all() and digests.all()):
        return 0
    if (others := np.flatnonzero(digests != digests[0])).size:
        raise MismatchError(
            f"rank {others[0]} has other samples than rank 0; give every rank the whole of one data set, and make "
            "any random split inside the run's `with` block. To accept the difference, set dataset.fingerprint = 0"
        )
    return int(digests[0])


def fingerprint(dataset: Any, shuffle: bool, loader: Loader, comm: Comm, warn: Callable[[str], None]) -> int:
    """The data set's own, or else that of its `probes`; 0 is unknown. Collective."""
    own = getattr(dataset, "fingerprint", None)
    found = own % 2**64 if isinstance(own, int) else _compare_probes(loader, comm, warn)
    return found and named_digest(f"shuffle={bool(shuffle)}", found)
