"""What the sampler and `SeededDataset` can learn of a loader of Accelerate's that reads them. It tells them nothing."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from rankwise.errors import InvalidError

_MODULE = "accelerate.data_loader"


def _readers() -> Iterator[Any]:
    """Accelerate's loaders and batch samplers whose iteration has led to this call, innermost first."""
    frame: FrameType | None = sys._getframe() if _MODULE in sys.modules else None
    while frame is not None:
        if frame.f_globals.get("__name__") == _MODULE and "iter" in frame.f_code.co_name:
            yield frame.f_locals.get("self")
        frame = frame.f_back


def epoch_of_loader(dataset: object = None) -> int | None:
    """That of the loader that is being iterated, if there is one, and it is over `dataset`."""
    loaders = (each for each in _readers() if hasattr(each, "iteration"))
    return next((each.iteration for each in loaders if dataset is None or each.dataset is dataset), None)


def refuse_second_split(num_replicas: int) -> None:
    for reader in _readers() if num_replicas > 1 else ():
        ranks = getattr(getattr(reader, "state", reader), "num_processes", 1)
        if ranks > 1:
            raise InvalidError(
                f"Accelerate splits this rank's share among {ranks} ranks again, so most samples would never be read; "
                "leave the loader out of prepare(), or give the sampler num_replicas=1 and rank=0"
            )
