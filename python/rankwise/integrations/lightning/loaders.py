"""Lightning takes any iterable, and several at once. The dealer takes one DataLoader."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

import rankwise.torch as rwt
from rankwise.integrations.lightning import packages
from rankwise.integrations.training import Training, batch_size_of


class _Stream(IterableDataset[Any]):
    def __init__(self, batches: Any, is_combined: bool) -> None:
        self._batches, self._is_combined = batches, is_combined

    def __iter__(self) -> Iterator[Any]:
        for item in self._batches:
            yield item[0] if self._is_combined else item


def _unchanged(batch: Any) -> Any:
    return batch


def _generators_of(loader: Any) -> list[torch.Generator]:
    parts = [loader, *(getattr(loader, name, None) for name in ("dataset", "sampler", "batch_sampler"))]
    found = (getattr(part, "generator", None) for part in (*parts, getattr(parts[-1], "sampler", None)))
    return [each for each in found if isinstance(each, torch.Generator)]


def common_batch_size(combined: Any) -> int | None:
    """If all of its loaders have the same."""
    sizes = {getattr(loader, "batch_size", None) or batch_size_of(loader) for loader in combined.flattened}
    return sizes.pop() if len(sizes) == 1 else None


def measure(combined: Any) -> int | None:
    """Its batches, if they are known. It tells them only once it has an iterator, whose start would draw numbers."""
    module = packages.of(combined).load("utilities.combined_loader")
    combined._iterator = module._SUPPORTED_MODES[combined._mode]["iterator"](
        combined.flattened, combined.limits
    )
    length: int | None = module.sized_len(combined)
    return length


def dealer_for(training: Training, batches: Any, trains: bool) -> rwt.Dealer:
    """Every rank reads all of what is not one plain DataLoader."""
    inner = getattr(batches, "flattened", None)
    if inner and batches.iterables is inner[0]:
        batches, inner = inner[0], None
    if isinstance(batches, DataLoader) and type(batches).__iter__ is DataLoader.__iter__:
        return training.dealer(batches, trains=trains)
    stream = _Stream(batches, inner is not None)
    loader = DataLoader(stream, batch_size=None, collate_fn=_unchanged, generator=torch.Generator())
    generators = [each for part in inner or [batches] for each in _generators_of(part)]
    return training.dealer(loader, trains=trains, generators=generators)


def limit_for(dealer: rwt.Dealer, length: float | None) -> int | None:
    """Lightning asks for no batch beyond the last, but workers do, and a sampler may then draw once more."""
    loader = dealer.loader
    reads_past = (
        loader.num_workers and not isinstance(loader.dataset, IterableDataset) and length == len(loader)
    )
    return None if length is None or length == float("inf") or reads_past else int(length)
