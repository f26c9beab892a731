"""Loading micro-batches whose content follows from their position alone, in workers that outlast a signal."""

from __future__ import annotations

import contextlib
import copy
import functools
import multiprocessing
import signal
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate

from rankwise.data import MicroBatch, microbatch_key, sample_key
from rankwise.digests import digest, named_digest
from rankwise.errors import InvalidError
from rankwise.key import Key
from rankwise.torch.attached import tensor_digest
from rankwise.torch.generators import seed_all
from rankwise.torch.workers import blocked

_OURS = ("batch_size", "sampler", "batch_sampler", "drop_last", "generator", "in_order")


def dataset_size(dataset: Any) -> int:
    if isinstance(dataset, DataLoader):
        raise InvalidError("this is a DataLoader, but Run makes its own; give it the loader's data set")
    if isinstance(dataset, IterableDataset) or not all(
        hasattr(dataset, n) for n in ("__len__", "__getitem__")
    ):
        raise InvalidError(
            f"a {type(dataset).__qualname__} has no length or no index, so its order cannot follow from a "
            "position; give a data set with __len__ and __getitem__"
        )
    if len(dataset) == 0:
        raise InvalidError("the data set is empty; give one with at least one sample")
    return len(dataset)


class Probe(MicroBatch):
    """Asks only for a digest of the numbers in some samples, under a key that all runs share."""


class _MicroBatches(Dataset[Any]):
    def __init__(self, dataset: Any, key: Key, collate: Callable[[list[Any]], Any], traced: bool) -> None:
        self._dataset, self._key, self._collate, self._traced = dataset, key, collate, traced

    def __getitem__(self, wanted: MicroBatch | None) -> Any:
        if wanted is None:
            return None
        if isinstance(wanted, Probe):
            return self._probe(wanted.indices)
        batch = self._load(wanted)
        return batch, _content_digest(batch, "", True) if self._traced else 0

    def _probe(self, indices: list[int]) -> tuple[int, int]:
        """Whether a second reading gave the same, and the digest, which is 0 if a sample failed."""

        def read(index: int) -> int:
            seed_all(Key(0).fold("rankwise.probe", index))
            sample, path = self._dataset[index], str(index)
            # Text becomes numbers only when it is collated.
            return _content_digest(sample, path, False) or _content_digest(
                self._collate([sample]), path, False
            )

        try:
            digests = [read(index) for index in indices]
            return all(read(index) == first for index, first in zip(indices[:4], digests, strict=False)), sum(
                digests
            ) % 2**64
        except Exception:  # A bad sample is for its own step to report, or to skip.
            return True, 0

    def _load(self, wanted: MicroBatch) -> Any:
        samples = []
        for position, index in enumerate(wanted.indices, wanted.position):
            seed_all(sample_key(self._key, position))
            samples.append(self._dataset[index])
        seed_all(microbatch_key(self._key, wanted.position).fold("rankwise.collate"))
        return self._collate(samples)


def _content_digest(value: Any, path: str, with_text: bool) -> int:
    """Only numbers and dense arrays on the CPU count. Text is optional, since paths may differ by node."""
    if isinstance(value, torch.Tensor):
        is_plain = (
            value.is_cpu and value.layout == torch.strided and not (value.is_nested or value.is_quantized)
        )
        with contextlib.suppress(InvalidError):  # A type that the library lacks.
            return named_digest(path, tensor_digest(value)) if is_plain else 0
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.itemsize <= 8:
        return named_digest(path, digest(value))
    if isinstance(value, (int, float, str, bytes) if with_text else (int, float)):
        return named_digest(f"{path}={value!a}", 0)
    parts = (
        value.items()
        if isinstance(value, Mapping)
        else enumerate(value if isinstance(value, (list, tuple)) else ())
    )
    return sum(_content_digest(part, f"{path}/{name!a}", with_text) for name, part in parts) % 2**64


def _unchanged(batch: Any) -> Any:
    return batch


def _start_worker(signals: Sequence[int], then: Callable[[int], None] | None, worker: int) -> None:
    for number in signals:
        signal.signal(number, signal.SIG_IGN)
    if then is not None:
        then(worker)


class Loader:
    """Gives the wanted micro-batches in order, each with a digest. A wanted None, for a step with none, gives None."""

    def __init__(
        self,
        dataset: Any,
        key: Key,
        wanted: Iterable[MicroBatch | None],
        traced: bool,
        read_ahead: int,
        stop_signals: Sequence[int],
        options: Mapping[str, Any],
    ) -> None:
        """`options` are a DataLoader's. Workers leave `stop_signals` to the rank, which needs them to save."""
        if refused := [name for name in _OURS if name in options]:
            raise InvalidError(f"Run decides the batches and their order itself; leave out {refused[0]}")
        chosen = dict(options)
        batches = _MicroBatches(dataset, key, chosen.pop("collate_fn", None) or default_collate, traced)
        self._in_process = not chosen.get("num_workers")
        if not self._in_process:
            chosen.setdefault("prefetch_factor", max(2, -(-read_ahead // chosen["num_workers"])))
            chosen["worker_init_fn"] = functools.partial(
                _start_worker, stop_signals, chosen.get("worker_init_fn")
            )
        # With a generator of its own, a loader leaves the model's alone.
        loader = DataLoader(
            batches,
            batch_size=None,
            sampler=wanted,
            collate_fn=_unchanged,
            generator=torch.Generator(),
            **chosen,
        )
        others = set(multiprocessing.active_children())
        with blocked(stop_signals):
            self._batches: Iterator[Any] = iter(loader)
        self._workers = set(multiprocessing.active_children()) - others

    def take(self, count: int) -> list[Any]:
        """The next micro-batches. Loading them in this process reseeds its generators."""
        threads = torch.get_num_threads()
        # A worker has one thread, and kernels round by their number.
        changes = self._in_process and threads > 1
        if changes:
            torch.set_num_threads(1)
        try:
            return [next(self._batches) for _ in range(count)]
        finally:
            if changes:
                torch.set_num_threads(threads)

    def close(self) -> None:
        batches, self._batches = self._batches, iter(())
        if self._workers:
            batches._shutdown_workers()  # type: ignore[attr-defined]
        while self._workers:
            # One that is stuck has ignored the loader's SIGTERM.
            worker = self._workers.pop()
            worker.kill()
            worker.join()


def to_device(batch: Any, device: torch.device) -> Any:
    """The batch, with the tensors in its lists, tuples and mappings moved."""
    if device.type == "cpu":
        return batch
    if isinstance(batch, torch.Tensor):
        return batch.to(device, non_blocking=True)
    if isinstance(batch, MutableMapping):
        moved = copy.copy(batch)
        moved.update({name: to_device(value, device) for name, value in batch.items()})
        return moved
    if isinstance(batch, (list, tuple)):
        items = [to_device(item, device) for item in batch]
        return type(batch)(*items) if hasattr(batch, "_fields") else type(batch)(items)
    return batch.to(device) if callable(getattr(batch, "to", None)) else batch
