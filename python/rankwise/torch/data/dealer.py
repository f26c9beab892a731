"""Dealing out the batches of a DataLoader that was made for one process, in the order that it has there."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import json
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from rankwise.comm import Comm
from rankwise.data import MicroBatch
from rankwise.data.blend import Blend, outline_digest, refuse_wrapped
from rankwise.digests import named_digest
from rankwise.errors import InvalidError
from rankwise.key import Key
from rankwise.schedule import Batch, Schedule
from rankwise.torch.data.contents import content_digest, spare_copy
from rankwise.torch.data.loader import Loader, Task
from rankwise.torch.data.order import Care, take_readings, tasks_for
from rankwise.torch.data.reading import Reader
from rankwise.torch.generators import (
    Device,
    generator_states,
    preserved,
    set_generator_states,
    set_state,
    state_of,
)
from rankwise.torch.promise import Promise
from rankwise.torch.seeds import Seeds

# A sampler is asked for so many batches at a time, so that its draws do not depend on how far a rank reads ahead.
_INDEX_BATCHES_AT_ONCE = 1024


_Placed = tuple[Batch, list[Any], bool]


class Hand(NamedTuple):
    """What a rank is dealt for one step."""

    batch: Batch
    """The step, counted in micro-batches from the start of the epoch."""
    microbatches: list[Any]
    """This rank's, and then a filler if it has one fewer than other ranks."""
    key: Key
    is_last: bool
    order: int
    """A digest of the step's indices, or of a stream's first micro-batch, on which all ranks must agree."""
    contents: int
    """This rank's term in the digest of what the step's micro-batches hold."""

    def number(self, turn: int) -> int | None:
        """The place in the step of this rank's micro-batch `turn`, or None for a filler."""
        return self.batch.microbatches[turn] if turn < self.batch.local_count else None

    def seed(self, turn: int, device: Device = None) -> None:
        """Fill the global generators, and that of `device`, for that micro-batch."""
        Seeds(self.key, device).microbatch(self.batch.position + (self.number(turn) or 0))


class _Fetcher(Reader):
    """Reads a whole batch where a DataLoader would, since a transform may pad it."""

    def _samples(self, wanted: MicroBatch, backwards: bool = False) -> Any:
        reads_batches = getattr(self.dataset, "__getitems__", None) and not isinstance(
            self.collate, _Unbatched
        )
        return self._samples_at_once(wanted) if reads_batches else super()._samples(wanted, backwards)


class _Unbatched(NamedTuple):
    collate: Callable[[Any], Any]

    def __call__(self, samples: Sequence[Any]) -> Any:
        return self.collate(samples[0])


class _Source:
    """A sampler's or a stream's items. The first come from the global generators, and the rest from a copy."""

    def __init__(self, items: Iterator[Any], at_once: int) -> None:
        self._items, self._at_once = items, at_once
        self.first = list(itertools.islice(items, at_once))
        self._states = self._first_states = generator_states()

    def __iter__(self) -> Iterator[Any]:
        items, self.first = self.first, []
        while len(items) == self._at_once:
            yield from items
            with preserved():
                set_generator_states(self._states)
                items = list(itertools.islice(self._items, self._at_once))
                self._states = generator_states()
        yield from items

    def hand_back(self) -> None:
        """At the end: one process would go on from its later draws."""
        if self._states != self._first_states:
            set_generator_states(self._states)


def _steps(items: Iterator[Any], count: int) -> Iterator[tuple[list[Any], bool]]:
    """So many at a time, and whether they are the last."""
    ahead = list(itertools.islice(items, 1))
    while ahead:
        step = ahead + list(itertools.islice(items, count - 1))
        ahead = list(itertools.islice(items, 1))
        yield step, not ahead


@functools.cache
def _schedule(count: int) -> Schedule:
    return Schedule(global_batch_size=count)


def _parts_of(loader: DataLoader[Any]) -> list[Any]:
    """The loader and its samplers, outermost first."""
    parts = [loader]
    for part in parts:
        inner = (getattr(part, name, None) for name in ("batch_sampler", "sampler"))
        parts += [each for each in inner if each is not None and all(each is not known for known in parts)]
    return parts


class Dealer:
    """Gives each rank its share of the batches that `loader` gives one process, with their indices in the same order.

    Each batch is a micro-batch. A rank reads only its own, seeded by their place in the epoch, unless the data set is
    iterable: then every rank reads all of it. `set_epoch` is called before each epoch. Unless it `trains`, every
    epoch has the same seeds. Workers outlast `stop_signals`. `generators` are those that a stream draws from, beside
    the global ones and any `generator` of the loader, its samplers or its data set. `is_first` tells whether the
    loader has never been started, if the epoch does not: one with persistent workers draws their seed only once.
    """

    def __init__(
        self,
        loader: DataLoader[Any],
        key: Key | int,
        comm: Comm | None = None,
        *,
        set_epoch: Callable[[int], object] | None = None,
        trains: bool = True,
        round_robin: bool = True,
        is_first: bool | None = None,
        stop_signals: Sequence[int] = (),
        refuse: Callable[[str], None] | None = None,
        generators: Sequence[torch.Generator] = (),
    ) -> None:
        if not isinstance(loader, DataLoader):
            raise InvalidError(
                f"a {type(loader).__qualname__} does not tell its order, so it cannot be dealt out; give a DataLoader"
            )
        self.loader, self._seeds, self._comm = loader, Seeds(key), comm or Comm.single()
        self._set_epoch, self._trains, self._round_robin = set_epoch, trains, round_robin
        self._is_first = is_first
        self._care = Care(refuse or Promise(True).refuse, outlasts=stop_signals)
        self._is_stream = isinstance(loader.dataset, IterableDataset)
        parts = _parts_of(loader)
        if any(isinstance(part, DistributedSampler) and part.num_replicas > 1 for part in parts):
            raise InvalidError(
                "the loader has a DistributedSampler, but rankwise deals out the batches itself; make the loader as "
                "for one process, with shuffle=True in the sampler's place"
            )
        if self._is_stream and not getattr(loader, "in_order", True):
            raise InvalidError("batches that arrive out of order differ by rank; leave in_order=True")
        # Such workers' generators go on from epoch to epoch, so a resume must read every epoch again.
        self._keeps_workers = self._is_stream and loader.persistent_workers
        if trains and not self._is_stream:
            refuse_wrapped(loader.dataset)
        self._blend = f"{outline_digest(loader.dataset):x}" if isinstance(loader.dataset, Blend) else None
        self._more_generators = generators
        self._start: dict[str, Any] | None = None
        self._resumed: Mapping[str, Any] | None = None

    def _generators(self) -> list[torch.Generator]:
        found = (getattr(part, "generator", None) for part in (*_parts_of(self.loader), self.loader.dataset))
        return [each for each in (*found, *self._more_generators) if isinstance(each, torch.Generator)]

    def _own_states(self) -> list[str]:
        return list(map(state_of, self._generators()))

    def _length(self) -> int | None:
        sized: Any = self.loader.dataset if self._is_stream else self.loader
        with contextlib.suppress(TypeError):
            return len(sized)
        return None

    def _index_batches(self, is_first: bool) -> Iterator[MicroBatch]:
        """Makes the calls and the draws that starting the loader would."""
        loader = self.loader
        sampler: Any = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        batches = iter(sampler)
        if is_first or not (loader.persistent_workers and loader.num_workers):
            torch.empty((), dtype=torch.int64).random_(generator=loader.generator)
        if loader.num_workers and (is_first or not loader.persistent_workers):
            batches = iter(sampler)
        position = 0
        for batch in batches:
            indices = [batch] if loader.batch_sampler is None else list(batch)
            yield MicroBatch(position, indices)
            position += len(indices)

    def _digest(self, items: Sequence[Any]) -> int:
        if self._is_stream:
            return content_digest(items[:1], with_text=False)
        indices = [each.indices for each in items]
        # Naming them all at once is a hundred times faster than a digest of each.
        are_plain = all(type(index) is int for each in indices for index in each)
        return named_digest(repr(indices), 0) if are_plain else content_digest(indices)

    def _open(self, epoch: int, limit: int | None, is_first: bool) -> _Source:
        if self._set_epoch:
            self._set_epoch(epoch)
        if self._is_stream:
            return _Source(itertools.islice(self.loader, limit), 1)
        return _Source(itertools.islice(self._index_batches(is_first), limit), _INDEX_BATCHES_AT_ONCE)

    def _begin(self, epoch: int, limit: int | None) -> _Source:
        # Rank 0 stands for the one process, whatever the others have drawn.
        mine = {"global": generator_states(), "own": self._own_states(), "blend": self._blend}
        offer = json.dumps(mine).encode() if self._comm.rank == 0 else b""
        start = json.loads(self._comm.gather(offer, what="beginning an epoch")[0])
        self._restore(start)
        is_first = epoch == 0 and (self._trains or self._start is None)
        start["is_first"] = is_first if self._is_first is None else self._is_first
        if self._keeps_workers:
            start["first"] = (self._start or {}).get("first", start | {"epoch": epoch})
        source = self._open(epoch, limit, start["is_first"])
        self._start = start | {"epoch": epoch, "length": self._length(), "order": self._digest(source.first)}
        return source

    def _restore(self, start: Mapping[str, Any]) -> None:
        set_generator_states(start["global"])
        for generator, state in zip(self._generators(), start["own"], strict=False):
            set_state(generator, state)

    def _replay(self, start: Mapping[str, Any], limit: int | None) -> _Source:
        with preserved():
            first = start.get("first", start)
            for epoch in range(first["epoch"], start["epoch"]):
                self._restore(first)
                collections.deque(self._open(epoch, limit, False), maxlen=0)
            self._restore(start)
            source = self._open(start["epoch"], limit, start["is_first"])
        if (self._length(), self._digest(source.first)) != (start["length"], start["order"]):
            self._care.refuse(
                f"the loader gives epoch {start['epoch']} in another order than before the checkpoint; resume with the "
                "same data, and have its sampler draw from the global generators, from its `generator`, or from "
                "set_epoch()"
            )
        self._start = dict(start)
        return source

    def _moves_own_generators(self) -> bool:
        """Whether the rest of an epoch may. Reading a stream to its end is dear, so it needs some sign of that."""
        return not self._is_stream or self._keeps_workers or self._own_states() != (self._start or {})["own"]

    def _source(self, epoch: int, goes_on: bool, limit: int | None) -> _Source:
        resumed, self._resumed = self._resumed, None
        if resumed and goes_on and resumed["epoch"] == epoch:
            return self._replay(resumed, limit)
        # The last epoch has moved the sampler's own generator. Another length is new data, which starts afresh.
        if resumed and resumed["epoch"] < epoch and resumed["length"] == self._length():
            earlier = self._replay(resumed, limit)
            collections.deque(earlier if self._moves_own_generators() else (), maxlen=0)
        return self._begin(epoch, limit)

    def compare(self, orders: Sequence[int]) -> None:
        """Refuses ranks whose hands have another `order` than rank 0's."""
        if others := [rank for rank, order in enumerate(orders) if order != orders[0]]:
            self._care.refuse(
                f"rank {others[0]}'s loader gives other batches than rank 0's; make the data set, the sampler and the "
                "loader as for one process, without regard to the rank, and seed any generator of their own"
            )

    def deal(
        self, epoch: int, count: int, skip: int = 0, limit: int | None = None, *, goes_on: bool = False
    ) -> Generator[Hand, int | None]:
        """An epoch's steps of `count` micro-batches, after the first `skip` and up to `limit`. Collective.

        With a `skip`, or if it `goes_on`, an epoch that the loaded state had begun keeps its order. Sending another
        count, right after the first hand, deals the same batches again in steps of that size.
        """
        source = self._source(epoch, goes_on or skip > 0, limit)
        assert self._start is not None
        self.compare(
            self._comm.allgather([self._start["order"] >> 1], "comparing the loaders")[:, 0].tolist()
        )
        seeds = (
            Seeds(self._seeds.key.fold("rankwise.epoch", epoch))
            if self._trains
            else self._seeds.for_evaluation()
        )
        items, again = itertools.tee(itertools.islice(source, skip, None))
        with contextlib.closing(self._hands(source, items, seeds, epoch, count, skip)) as hands:
            first = next(hands, None)
            if not (other := (yield first) if first else None):
                del again, first  # They would keep every batch alive.
                yield from hands
                return
        del items, hands, first
        yield from self._hands(source, again, seeds, epoch, other, skip)

    def _hands(
        self, source: _Source, items: Iterator[Any], seeds: Seeds, epoch: int, count: int, skip: int
    ) -> Generator[Hand, Any]:
        steps = enumerate(_steps(items, count))
        placed = ((self._batch(skip + count * n, len(step)), step, last) for n, (step, last) in steps)
        hands = self._streamed(placed, seeds) if self._is_stream else self._read(placed, seeds, epoch, count)
        with contextlib.closing(hands):
            for hand in hands:
                if hand.is_last:
                    source.hand_back()
                yield hand

    def _batch(self, position: int, count: int) -> Batch:
        comm = self._comm
        return _schedule(count).batch(0, comm.rank, comm.size, self._round_robin)._replace(position=position)

    def _own(self, batch: Batch, step: Sequence[Any]) -> list[Any]:
        own = [step[number] for number in batch.microbatches]
        return own + [step[0]] * (-(-len(step) // self._comm.size) - len(own))

    def _hand(self, placed: _Placed, seeds: Seeds, microbatches: list[Any], digests: Iterator[int]) -> Hand:
        batch, step, is_last = placed
        terms = (
            named_digest(str(number), term) for number, term in zip(batch.microbatches, digests, strict=False)
        )
        return Hand(batch, microbatches, seeds.key, is_last, self._digest(step), sum(terms) % 2**64)

    def _streamed(self, steps: Iterator[_Placed], seeds: Seeds) -> Generator[Hand]:
        for placed in steps:
            own = self._own(*placed[:2])
            if len(own) > placed[0].local_count:
                own[-1] = spare_copy(own[-1])  # It may be this rank's own too, which a step may change.
            yield self._hand(placed, seeds, own, map(content_digest, own))

    def _tasks(self, steps: Iterator[_Placed], first_position: int) -> Iterator[Task]:
        wanted = (each for batch, step, _ in steps for each in self._own(batch, step))
        return tasks_for((MicroBatch(first_position + each.position, each.indices) for each in wanted), True)

    def _read(self, steps: Iterator[_Placed], seeds: Seeds, epoch: int, count: int) -> Generator[Hand]:
        loader = self.loader
        dataset: Any = loader.dataset
        collate: Any = _Unbatched(loader.collate_fn) if loader.batch_sampler is None else loader.collate_fn
        reader = _Fetcher(dataset, seeds, collate, self._trains, traced=self._trains, rereads=True)
        names = ["num_workers", "pin_memory", "timeout", "worker_init_fn", "multiprocessing_context"]
        options = {name: getattr(loader, name) for name in names}
        ahead, steps = itertools.tee(steps)
        with contextlib.closing(
            Loader(reader, -(-count // self._comm.size), self._care.outlasts, options)
        ) as reading:
            with preserved():
                reading.start(self._tasks(ahead, epoch * len(dataset) * self._trains))
            for placed in steps:
                with preserved():
                    turns = -(-len(placed[1]) // self._comm.size)
                    readings = take_readings(reading, self._care, turns, f"epoch {epoch}")
                digests = (each.digest for each in readings)
                yield self._hand(placed, seeds, [each.batch for each in readings], digests)

    def state_dict(self) -> dict[str, Any] | None:
        """How the latest epoch began, as JSON values that are the same on every rank."""
        return dict(self._resumed) if self._resumed else self._start

    def load_state_dict(self, state: Mapping[str, Any] | None) -> None:
        """Have the next `deal` go on in that epoch's order, or from where it left the sampler."""
        if state and self._blend and state.get("blend") not in (None, self._blend):
            self._care.refuse(
                "the loader's Blend has other sources or weights than before, and under a trainer it would repeat "
                "and skip samples; keep the blend as it was, or edit it in a loop of rankwise's Run or Order"
            )
        self._resumed = state
