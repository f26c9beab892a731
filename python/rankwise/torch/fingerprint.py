"""Telling data sets apart by a few of their samples, on every rank and after a resume."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rankwise.comm import Comm
from rankwise.digests import named_digest
from rankwise.errors import MismatchError
from rankwise.torch.loader import Loader, Probe


def probes(dataset: Any, micro_batch_size: int) -> list[Probe]:
    """What the loader must read first. It is read twice, to see whether it is reproducible."""
    if isinstance(getattr(dataset, "fingerprint", None), int):
        return []
    spread = [(2 * part + 1) * len(dataset) // (2 * micro_batch_size) for part in range(micro_batch_size)]
    return [Probe(0, spread)] * 2


def fingerprint(dataset: Any, shuffle: bool, loader: Loader, comm: Comm, warn: Callable[[str], None]) -> int:
    """The data set's own, or else that of its `probes`; 0 is unknown. Collective."""
    if isinstance(found := getattr(dataset, "fingerprint", None), int):
        return found and named_digest(f"shuffle={bool(shuffle)}", found % 2**64)
    by_rank = comm.allgather(
        np.array([digest for _, digest in loader.take(2)], np.uint64), "comparing data sets"
    )
    if (by_rank[:, 0] != by_rank[:, 1]).any():
        warn(
            "A sample differs each time that it is read, so the run is not reproducible. The data set should draw "
            "only from the global generators of torch, NumPy and Python."
        )
        return 0
    if (others := np.flatnonzero(by_rank[:, 0] != by_rank[0, 0])).size:
        raise MismatchError(
            f"rank {others[0]} has other samples than rank 0; give every rank the whole of one data set, and make any "
            "random split inside the run's `with` block. To accept the difference, set dataset.fingerprint = 0"
        )
    return int(by_rank[0, 0]) and named_digest(f"shuffle={bool(shuffle)}", int(by_rank[0, 0]))
