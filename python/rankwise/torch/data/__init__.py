"""The order of a run's samples: as micro-batches, or as pieces for a DataLoader of your own.

**How `Order` checks the data.** It reads one sample at a time, and calls `__getitems__` only if there is no
`__getitem__`, once for each micro-batch. An exception from the data set or the collator keeps its type, and
its message names the sample and the step. It finds a generator or a counter that they keep between calls by
reading twice. Before the first step it rereads 32 fixed samples and, for up to two seconds, the micro-batches
of the first 128. After that it rereads ever fewer micro-batches. A `Run` on one rank with no `run_dir`
rereads only four samples, and leaves a collator's generator alone.

Between ranks and across a resume, the data's length, `shuffle`, and the numbers, text and images in those 32
samples are compared, at any depth. These cases are special:

- The common folder of absolute paths is left out, so files may move together or lie elsewhere on each node.
- A time, a UUID or a host's name, as one word with a digit, beside an array, is left out if it changes
  between readings or is the same in every sample.
- Any other field that changes between readings is allowed if the collator drops it.
- An integer attribute `fingerprint` on the data set takes the place of the 32 samples. Some micro-batches are
  still read twice.
- With `fingerprint = 0`, nothing is read twice, and only the length and `shuffle` are compared.

**`DistributedSampler`.** Layouts with the same global batch get the same samples in each step. If you leave
`batch_size` out, the loader's last batch may be short. Without `drop_last`, epochs can differ by one step.
Without `shuffle`, it fills its last step with samples from the start, like torch's; a state that version 0.1
saved keeps its order, in which unshuffled epochs run on too. Iterating counts nothing, so `state_dict` raises
`StateError` if the sampler was read and neither `track` nor `advance` has counted. Use `advance` in a loop
that prefetches after the loader, or that saves in the middle of an accumulation.

**In Lightning,** return the tracked loader from `train_dataloader`, and checkpoints save and restore it. Give
the sampler `drop_last=True`, unless the global batch divides N. Lightning assumes that epochs are equally
long, so a fit that would reach one of another length is refused.

**In Hugging Face's Trainer,** return it from `get_train_dataloader`, and a resume finds its place from the step.
Accelerate's `prepare` would split a rank's share again, which the sampler refuses.

**`SeededDataset`.** Given directly to `DistributedSampler`, a sample's key is `sample_key(seed, position)`.
Otherwise it is `Key(seed).fold("rankwise.indexed_sample", epoch, index)`. The epoch is that of the sample's
position under `Run` and that sampler, and under any other sampler it is the one given to `set_epoch`, which
reaches persistent workers too. The generators are restored after each batch, though torch itself draws one
number when a loader's iterator is made, unless the loader has a `generator`.

A wrapper around it may be a `Subset`, a `ConcatDataset`, a `StackDataset` or a class of your own, to any
depth. Under `DistributedSampler`, an epoch that you set on the data set takes precedence. A `__getitems__` of
your own should pass its whole batch on in one call, or loop over the indices that it was given. Otherwise a
batch that spans two epochs takes the first one's keys.
"""

from __future__ import annotations

import functools
import itertools
import operator
import sys
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sized
from types import FrameType
from typing import Any, Generic, TypeVar

import torch
from torch.utils import data as torch_data

from rankwise import env
from rankwise.data import Blend, Pick, Sampler, _as_key, worker_key
from rankwise.data.blend import refuse_wrapped
from rankwise.errors import InvalidError, StateError
from rankwise.key import Key
from rankwise.schedule import Schedule
from rankwise.torch.data.order import Order
from rankwise.torch.data.readers import epoch_of_loader, refuse_second_split, refuse_unequal_epochs
from rankwise.torch.data.reading import epoch_being_read, read_one
from rankwise.torch.distributed import get_rank, get_world_size, is_initialized
from rankwise.torch.generators import preserved, seed_all
from rankwise.torch.seeds import Seeds

__all__ = ["DistributedSampler", "Order", "SeededDataset", "TrackedLoader", "get_worker_init_fn"]

_Item = TypeVar("_Item")


def _place() -> tuple[int, int]:
    """Our rank and the world's size: the launcher's until the process group is up."""
    if is_initialized():
        return get_rank(), get_world_size()
    launch = env.discover()
    if launch.launcher == "lightning":
        raise StateError(
            "Lightning's first process does not know of the other ranks until the trainer starts; make this in "
            "train_dataloader() or setup(), or give a sampler its rank and num_replicas"
        )
    return launch.rank, launch.world_size


def _check_indexed(dataset: object) -> int:
    if isinstance(dataset, torch_data.IterableDataset) or not isinstance(dataset, Sized):
        raise TypeError(
            f"a {type(dataset).__name__} has no length or no index, so its samples have no positions; "
            "give a data set with __len__ and __getitem__"
        )
    return len(dataset)


def _seed_worker(key: Key, epoch: int, rank: int, worker_id: int) -> None:
    seed_all(worker_key(key, epoch, rank, worker_id))


def get_worker_init_fn(
    seed: Key | int, num_workers: int, epoch: int, worker_init_fn: Callable[[int], None] | None = None
) -> Callable[[int], None]:
    """A `worker_init_fn` that fills torch's, NumPy's and Python's generators for each rank, epoch and worker.

    A caller's own `worker_init_fn` is returned as it is. No seed depends on `num_workers`.
    """
    if worker_init_fn is not None:
        return worker_init_fn
    if operator.index(num_workers) < 0:
        raise InvalidError(f"num_workers is {num_workers}; give 0 or more")
    # The rank is read here, since a spawned worker has no process group; and a bad epoch fails here.
    arguments = _as_key(seed), epoch, _place()[0]
    worker_key(*arguments, 0)
    return functools.partial(_seed_worker, *arguments)


class _PlacedIndex(int):
    """An index that carries its place in the run to a loader's worker."""

    epoch: int
    position: int | None
    """Known if the sampler was given the `SeededDataset` itself."""


def _placed(index: int, epoch: int, position: int | None) -> _PlacedIndex:
    placed = _PlacedIndex(index)
    placed.epoch, placed.position = epoch, position
    return placed


def _placed_pick(pick: Pick, position: int) -> Pick:
    return pick._replace(sample=_placed(pick.sample, pick.epoch, position))


def _epochs_of_callers(count: int) -> list[int]:
    """The sampler's epoch for each of `count` samples that a wrapper is reading, else Accelerate's, or 0.

    A wrapper such as `Subset` passes on indices of its own, so the sampler's are found among the callers. An
    epoch kept in the data set would be wrong for a batch that spans two, and for splits that are read in turns.
    """
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if any(name in frame.f_code.co_qualname for name in ("__getitem", "Fetcher.fetch")):
            values = list(frame.f_locals.values())
            batches = [v for v in values if type(v) is list and v and type(v[0]) is _PlacedIndex]
            for batch in batches:
                if len(batch) == count and all(type(index) is _PlacedIndex for index in batch):
                    return [index.epoch for index in batch]
            for value in *values, *(batch[0] for batch in batches):
                if type(value) is _PlacedIndex:
                    return [value.epoch] * count
        frame = frame.f_back
    return [epoch_of_loader() or 0] * count


# While there is none, no wrapper can hold one, and the sampler gives plain integers.
_seeded_datasets: weakref.WeakValueDictionary[int, SeededDataset[Any]] = weakref.WeakValueDictionary()


class SeededDataset(torch_data.Dataset[_Item]):
    """Seeds torch's, NumPy's and Python's generators for each sample, and puts them back afterwards.

    Given directly to `DistributedSampler`, a sample's key comes from its position in the run, and otherwise from
    its index and the epoch. `Run` and that sampler tell it the epoch, through any wrapper. Under another
    sampler, call `set_epoch`.
    """

    def __init__(self, dataset: torch_data.Dataset[_Item] | Any, seed: Key | int = 0) -> None:
        _check_indexed(dataset)
        self.dataset = dataset
        self.key = _as_key(seed)
        # Shared, so that persistent workers see it change. It is -1 until it is set.
        self._epoch = torch.full((), -1, dtype=torch.int64, device="cpu").share_memory_()
        _seeded_datasets[id(self)] = self

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._epoch.share_memory_()
        _seeded_datasets[id(self)] = self

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch for indices that carry no position. The steps of a `Run` go by their own."""
        if not 0 <= operator.index(epoch) < 2**63:
            raise InvalidError(f"the epoch is {epoch}; give one from 0 to 2**63 - 1")
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        # On several ranks Accelerate may tell only the sampler of a new epoch, but that asks for the length.
        if (epoch := epoch_of_loader(self)) is not None:
            self.set_epoch(epoch)
        return _check_indexed(self.dataset)

    def _epochs(self, count: int) -> list[int]:
        of_run = epoch_being_read.get()
        epoch = int(self._epoch) if of_run is None else of_run
        return _epochs_of_callers(count) if epoch < 0 else [epoch] * count

    def _read(self, index: Any, epoch: int) -> _Item:
        position = None
        if isinstance(index, Pick):
            position = getattr(index.sample, "position", None)
        elif isinstance(index, _PlacedIndex):
            position, index = index.position, int(index)
        if position is not None:
            Seeds(self.key).sample(position)
        else:
            size = _check_indexed(self.dataset)
            if not -size <= operator.index(index) < size:
                raise IndexError(f"there is no sample {index} in a data set of {size}")
            Seeds(self.key).indexed_sample(epoch, operator.index(index) % size)
        sample: _Item = read_one(self.dataset, index)
        return sample

    def __getitems__(self, indices: Iterable[int]) -> list[_Item]:
        indices = list(indices)
        with preserved():
            return list(map(self._read, indices, self._epochs(len(indices))))

    def __getitem__(self, index: int) -> _Item:
        return self.__getitems__([index])[0]


class DistributedSampler(torch_data.DistributedSampler[int]):
    """torch's sampler in constant memory, resumable on any number of ranks. Every rank has the same length.

    A step is `batch_size` samples on each rank. An epoch's last step runs on into the next epoch's order, so
    nothing is padded or dropped; with `drop_last` that step is left out, and all epochs are equally long.
    Without `shuffle`, as for validation, each epoch starts again from the first sample.

    A `Blend` is read as in a run, and an epoch is as many positions as it is long. With `allow_change=["data"]`, a
    loaded state may be of other weights, sources or data. Without `shuffle` it is read as any other data set.
    """

    def __init__(
        self,
        dataset: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: Key | int = 0,
        drop_last: bool = False,
        *,
        batch_size: int = 1,
        allow_change: Collection[str] = (),
    ) -> None:
        # The base class is there for trainers that look for it. None of its code is used.
        size = _check_indexed(dataset)
        if rank is None or num_replicas is None:
            own_rank, world_size = _place()
            rank = own_rank if rank is None else rank
            num_replicas = world_size if num_replicas is None else num_replicas
        if operator.index(batch_size) < 1 or operator.index(num_replicas) < 1:
            raise InvalidError(
                f"batch_size is {batch_size} and num_replicas {num_replicas}; both must be 1 or more"
            )
        self.dataset, self.num_replicas, self.rank = dataset, num_replicas, rank
        self.shuffle, self.drop_last, self.batch_size = shuffle, drop_last, batch_size
        self.seed = seed  # type: ignore[assignment]
        self._step = batch_size * num_replicas
        if drop_last and size < self._step:
            raise InvalidError(
                f"{size} samples make no step of {self._step}; turn drop_last off, or use smaller batches"
            )
        schedule = Schedule(micro_batch_size=batch_size, global_batch_size=self._step)
        inner = dataset.dataset if isinstance(dataset, SeededDataset) else dataset
        if shuffle:
            refuse_wrapped(inner)
        self._order = Sampler(
            inner if shuffle and isinstance(inner, Blend) else size,
            seed,
            schedule,
            rank=rank,
            world_size=num_replicas,
            shuffle=shuffle,
            allow_change=allow_change if shuffle else (),
        )
        self.num_samples = (size // self._step if drop_last else -(-size // self._step)) * batch_size
        self.total_size = self.num_samples * num_replicas
        self._whole_passes = not shuffle
        self._resumed_at = self._consumed = self.epoch = 0
        self._has_been_read = self._is_counted = False

    @property
    def consumed(self) -> int:
        """The position in the run: the samples trained on by all ranks, and any that were skipped."""
        return self._consumed

    @property
    def epoch_length(self) -> int:
        """This rank's samples in the whole current epoch, even after a resume."""
        return self._steps_from(self._first_step(self.epoch)) * self.batch_size

    def _first_step(self, epoch: int) -> int:
        """Where an epoch's steps begin, counting those before a resume."""
        start = self._order.epoch_start(epoch)
        if self.drop_last or self._whole_passes:
            return start
        return start + (self._resumed_at - start) % self._step

    def _steps_from(self, position: int) -> int:
        left = self._order.epoch_start(self.epoch + 1) - position
        return max(left // self._step if self.drop_last else -(-left // self._step), 0)

    def _move_to(self, position: int) -> None:
        self._consumed, self.epoch = position, self._order.epoch_at(position)
        if not self._steps_from(position):
            self.epoch += 1
            self._consumed = self._first_step(self.epoch)

    def set_epoch(self, epoch: int) -> None:
        """Move to an epoch's first step that a loaded state has not trained on. Earlier epochs are empty."""
        if not 0 <= operator.index(epoch) < 2**63 // self._order.size:
            raise InvalidError(f"the epoch is {epoch}; give one from 0 to {2**63 // self._order.size - 1}")
        self.epoch = operator.index(epoch)
        self._consumed = max(self._first_step(self.epoch), self._resumed_at)

    def __len__(self) -> int:
        return self._steps_from(self._consumed) * self.batch_size

    def __iter__(self) -> Iterator[Any]:
        refuse_second_split(self.num_replicas)
        if not (self.drop_last or self._whole_passes) and self._order.size % self._step:
            # The lengths repeat after as many epochs as a step has samples.
            starts = map(self._first_step, range(self.epoch, self.epoch + self._step + 1))
            lengths = ((end - start) // self._step for start, end in itertools.pairwise(starts))
            refuse_unequal_epochs(lengths, self._steps_from(self._consumed))
        self._has_been_read = True
        self._order.seek(self._consumed)
        steps = self._order.microbatches(self._consumed + self._steps_from(self._consumed) * self._step)
        if not _seeded_datasets:
            return (index for step in steps for index in step.indices)
        epoch_at, is_direct = self._order.epoch_at, isinstance(self.dataset, SeededDataset)
        return (
            _placed_pick(index, position)
            if isinstance(index, Pick)
            else _placed(index, epoch_at(position), position if is_direct else None)
            for first, indices in steps
            for position, index in enumerate(indices, first)
        )

    def advance(self, samples: int) -> None:
        """Count `samples` more as trained on by each rank. `track` does this for you."""
        if not 0 <= operator.index(samples) <= len(self) or samples % self.batch_size:
            raise InvalidError(
                f"cannot advance by {samples} samples; give a multiple of {self.batch_size}, up to the "
                f"{len(self)} that this rank has left in epoch {self.epoch}"
            )
        self._is_counted = True
        if samples:
            position = self._consumed + samples * self.num_replicas
            self._move_to(
                min(position, (self.epoch + 1) * self._order.size) if self._whole_passes else position
            )

    def track(self, loader: torch_data.DataLoader[Any]) -> TrackedLoader[Any]:
        """Wrap a loader over this sampler, so that each batch is counted as the training loop receives it."""
        return TrackedLoader(loader, self)

    def state_dict(self) -> dict[str, Any]:
        """The samples trained on, as JSON values that are the same on every rank."""
        if self._has_been_read and not self._is_counted:
            raise StateError(
                "the sampler cannot tell samples trained on from samples prefetched; iterate over "
                "sampler.track(loader), or call sampler.advance(samples) after each batch"
            )
        return self._order.state_dict(self._consumed) | ({"whole_passes": True} if self._whole_passes else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume, on any number of ranks and any batch size. `MismatchError` if the order would differ."""
        missing = self._order.state_dict().keys() - {"stages", "epoch_origin", *state}
        if missing:
            raise InvalidError(
                f"the state lacks {sorted(missing)}; give what this sampler's state_dict returned"
            )
        self._order.load_state_dict(state)
        # In a state of 0.1, unshuffled epochs run on into one another too.
        self._whole_passes = bool(state.get("whole_passes"))
        self._resumed_at = self._order.position
        self._move_to(self._resumed_at)


class _EpochBatches:
    """A tracked loader's batch sampler, from which Hugging Face's Trainer makes a loader that skips into an epoch."""

    def __init__(self, batches: Iterable[Any], sampler: DistributedSampler) -> None:
        self._batches, self.sampler, self.set_epoch = batches, sampler, sampler.set_epoch

    def __len__(self) -> int:
        return operator.length_hint(self._batches)

    def __iter__(self) -> Iterator[Any]:
        if len(self.sampler) != self.sampler.epoch_length:
            raise StateError(
                "both the trainer and the sampler's loaded state would skip what was trained on; leave out "
                "load_state_dict(), or have the trainer skip nothing"
            )
        return iter(self._batches)


class TrackedLoader(Generic[_Item]):
    """A loader that counts each batch as it hands it over. A pass continues from the last one counted."""

    def __init__(self, loader: torch_data.DataLoader[_Item], sampler: DistributedSampler) -> None:
        batches = getattr(loader, "batch_sampler", None)
        source: Any = loader if batches is None else batches
        if getattr(source, "sampler", None) is not sampler:
            raise InvalidError(
                "the loader does not read this sampler; build it with DataLoader(..., sampler=sampler)"
            )
        size = 1 if batches is None else getattr(batches, "batch_size", None)
        if size is None or size % sampler.batch_size:
            raise InvalidError(
                f"the loader's batch size is {size}, no multiple of the sampler's {sampler.batch_size}; "
                "give both the same"
            )
        if not getattr(loader, "in_order", True):
            raise InvalidError("batches that arrive out of order cannot be counted; leave in_order=True")
        self.loader, self.dataset = loader, loader.dataset
        self.sampler: DistributedSampler = sampler
        self.batch_size: int = size
        self.drop_last: bool = getattr(source, "drop_last", False)
        self.batch_sampler = None if batches is None else _EpochBatches(batches, sampler)
        sampler.advance(0)

    def __getattr__(self, name: str) -> Any:
        """The loader's other settings, such as `collate_fn`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(object.__getattribute__(self, "loader"), name)

    def set_epoch(self, epoch: int) -> None:
        """The sampler's. Hugging Face's Trainer calls it."""
        self.sampler.set_epoch(epoch)

    def __len__(self) -> int:
        """The batches of the whole current epoch, even after a resume, as trainers expect."""
        sampler = self.sampler
        samples = sampler.epoch_length
        return samples // self.batch_size if self.drop_last else -(-samples // self.batch_size)

    def __iter__(self) -> Iterator[_Item]:
        sampler = self.sampler
        left = len(sampler)
        for batch in self.loader:
            count = min(self.batch_size, left)
            if self.drop_last and left - count < self.batch_size:
                count = left
            left -= count
            sampler.advance(count)
            yield batch
        if left:
            sampler.advance(left)

    def state_dict(self) -> dict[str, Any]:
        """The sampler's. Lightning saves and restores it with its checkpoints."""
        return self.sampler.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The inverse of `state_dict`."""
        self.sampler.load_state_dict(state)
