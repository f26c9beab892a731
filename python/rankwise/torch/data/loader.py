"""A DataLoader that does a run's reading in order, in the rank or in workers that end with it."""

from __future__ import annotations

import contextlib
import copy
import multiprocessing
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

from rankwise.data.indexed import has_index
from rankwise.errors import InvalidError
from rankwise.torch.data.parcel import Parcel, spare_files
from rankwise.torch.data.reading import Reader
from rankwise.torch.data.workers import starting_workers, worker_start
from rankwise.torch.generators import torch_generators

Task = Callable[[Reader], Any]

_OURS = ("batch_size", "sampler", "batch_sampler", "drop_last", "generator", "in_order")


def dataset_size(dataset: Any) -> int:
    if isinstance(dataset, DataLoader):
        raise InvalidError("this is a DataLoader, but rankwise makes its own; give it the loader's data set")
    if isinstance(dataset, IterableDataset) or not (has_index(dataset) and hasattr(dataset, "__len__")):
        raise InvalidError(
            f"a {type(dataset).__qualname__} has no length or no index, so its order cannot follow from a "
            "position; give a data set with __len__ and __getitem__"
        )
    if len(dataset) == 0:
        raise InvalidError("the data set is empty; give one with at least one sample")
    return len(dataset)


@contextlib.contextmanager
def on_one_thread() -> Iterator[None]:
    """A worker has one thread, and kernels round by their number."""
    with contextlib.ExitStack() as undo:
        if (threads := torch.get_num_threads()) > 1:
            undo.callback(torch.set_num_threads, threads)
            torch.set_num_threads(1)
        yield


class _Results(Dataset[Any]):
    """Its indices are tasks."""

    def __init__(self, reader: Reader, files: int) -> None:
        self._reader, self._files = reader, files

    def __getitem__(self, task: Task) -> Any:
        if get_worker_info() is None:
            return task(self._reader)
        had_gpu = torch.cuda.is_initialized()
        result = task(self._reader)
        if not had_gpu and torch.cuda.is_initialized():
            result = task(self._reader)  # Only now can the GPU's generator be seeded.
        return Parcel(result, self._files)


def _unchanged(batch: Any) -> Any:
    return batch


class Loader:
    """Gives the results of tasks in order."""

    def __init__(
        self, reader: Reader, read_ahead: int, stop_signals: Sequence[int], options: Mapping[str, Any]
    ) -> None:
        """`options` are a DataLoader's. Workers leave `stop_signals` to the rank, which needs them to save."""
        if refused := [name for name in _OURS if name in options]:
            raise InvalidError(f"rankwise decides the batches and their order itself; leave out {refused[0]}")
        self.reader, self._stop_signals = reader, stop_signals
        self._options = {**options, "collate_fn": _unchanged}
        self._results: Iterator[Any] | None = None
        self._workers: set[multiprocessing.process.BaseProcess] = set()
        self._in_process, self._files = True, 0
        if (workers := options.get("num_workers", 0)) > 0:
            prefetched = options.get("prefetch_factor") or max(2, -(-read_ahead // workers))
            start = worker_start(stop_signals, options.get("worker_init_fn"))
            self._options.update(prefetch_factor=prefetched, worker_init_fn=start)
            # The last step's micro-batches are still held while the next one's are taken.
            self._in_process, self._files = (
                False,
                spare_files() // (2 * read_ahead + prefetched * workers + 2),
            )

    @property
    def is_open(self) -> bool:
        return self._results is not None

    @property
    def has_workers(self) -> bool:
        return not self._in_process

    def start(self, tasks: Iterable[Task]) -> None:
        """Drop what was read ahead, and begin on these."""
        self.close()
        # With a generator of its own, a loader leaves the model's alone.
        loader = DataLoader(
            _Results(self.reader, self._files),
            batch_size=None,
            sampler=tasks,
            generator=torch.Generator(),
            **self._options,
        )
        others = set(multiprocessing.active_children())
        with contextlib.nullcontext() if self._in_process else starting_workers(loader, self._stop_signals):
            self._results = iter(loader)
        self._workers = set(multiprocessing.active_children()) - others

    def take(self, count: int) -> list[Any]:
        """The next results. Reading in this process reseeds its generators, but puts a GPU's back."""
        assert self._results is not None
        with contextlib.ExitStack() as undo:
            if self._in_process:
                undo.enter_context(on_one_thread())
                for generator in torch_generators(self.reader.seeds.device)[1:]:
                    undo.callback(generator.set_state, generator.get_state())
            return [next(self._results) for _ in range(count)]

    def close(self) -> None:
        results, self._results = self._results, None
        if self._workers:
            results._shutdown_workers()  # type: ignore[union-attr]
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
