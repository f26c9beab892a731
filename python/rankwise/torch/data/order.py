"""The micro-batches of each step, and the batches of an evaluation, read ahead and checked."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch.utils.data import default_collate

from rankwise.comm import Comm
from rankwise.data import Blend, MicroBatch, Sampler
from rankwise.data.blend import sources_of, stages_of
from rankwise.data.stages import Stages, allows_other_data, own_fingerprint
from rankwise.errors import MismatchError
from rankwise.key import Key
from rankwise.schedule import Batch, Schedule
from rankwise.torch.data.fingerprint import compare_ranks, compare_with_record, is_read_twice
from rankwise.torch.data.loader import Loader, Task, dataset_size, to_device
from rankwise.torch.data.probe import Probe, probed_indices
from rankwise.torch.data.reading import Reader, Reading
from rankwise.torch.data.stream import Stream, is_stream
from rankwise.torch.data.unreadable import UnreadableError
from rankwise.torch.generators import Device, preserved
from rankwise.torch.promise import Promise
from rankwise.torch.seeds import Seeds

# How many samples are read twice before the first step. A data set with a fingerprint is spared most of it.
_TRIAL_SAMPLES, _FEW_TRIAL_SAMPLES = 128, 8


class Care(NamedTuple):
    """How reading is checked and protected. The defaults suit any loop."""

    refuse: Callable[[str], None] = Promise(True).refuse
    finds_state: bool = True
    """Whether to look for a state of the data's own. Looking moves that state, which one rank alone may rely on."""
    digests: bool = False
    rereads: bool = True
    """Whether the loop comes back to samples."""
    outlasts: Sequence[int] = ()
    """The signals that workers leave to their rank."""


class Record(NamedTuple):
    """What is known of the data that was read before `position`."""

    position: int
    stages: Stages | None
    plain: tuple[int, int]
    """The size and the fingerprint of a plain data set, each 0 if it is unknown."""
    carry_on: Callable[[Stages], Stages]
    """Gives the stages with which the data goes on, or refuses it."""
    stream: Mapping[str, Any] | None = None
    """Where the last stream that was read stands."""


def collator(options: Mapping[str, Any]) -> Callable[[Any], Any]:
    return options.get("collate_fn") or default_collate


def needs_filler(own: int, total: int, comm: Comm) -> bool:
    """Whether a rank with `own` of `total` batches has one fewer than some other, and would miss its collectives."""
    return own * comm.size < total


def first_positions(batch: Batch, count: int) -> list[int]:
    """Where this rank's `count` micro-batches begin. A filler repeats the rank's first, or else the step's."""
    starts = [batch.positions(number).start for number in batch.microbatches]
    return [*starts, starts[0] if starts else batch.position][:count]


def _of_step(sampler: Sampler, position: int) -> Iterator[MicroBatch]:
    sampler.seek(position)
    return sampler.microbatches(position + 1)


def _load(wanted: MicroBatch | None, twice: bool, reader: Reader) -> Reading | UnreadableError | None:
    return None if wanted is None else reader.load(wanted, twice)


def tasks_for(microbatches: Iterable[MicroBatch | None], checked: bool) -> Iterator[Task]:
    """Ever fewer are read twice: those numbered 0, 1, 2, 4, 8 and so on."""
    for number, wanted in enumerate(microbatches):
        yield functools.partial(_load, wanted, checked and number.bit_count() < 2)


def _refuse_unsteady(care: Care, fields: list[str], purpose: str) -> None:
    if fields:
        place = "".join(f"[{name}]" for name in fields[0].split("/")[1:2])
        care.refuse(
            f"The {purpose} data differs each time that it is read, in batch{place}, so it would differ on "
            "another layout and after a resume. The data set or the collator has a generator or other state "
            "of its own. Draw from the global generators of torch, NumPy and Python, or seed yours from "
            "torch.initial_seed() in each call; give a Hugging Face collator no `seed`. If nothing is trained "
            "on that field, drop it in the collator."
        )


def take_readings(loader: Loader, care: Care, count: int, occasion: str) -> list[Reading]:
    readings = list(filter(None, loader.take(count or 1)))
    for reading in readings:
        if isinstance(reading, UnreadableError):
            raise reading.named(occasion)
        _refuse_unsteady(care, reading.unsteady, "training" if loader.reader.trains else "evaluation")
    return readings


@contextlib.contextmanager
def evaluation_batches(
    dataset: Any, seeds: Seeds, spans: Sequence[range], care: Care, options: Mapping[str, Any]
) -> Iterator[Iterator[Any]]:
    """A batch for each span of indices."""
    reader = Reader(dataset, seeds, collator(options), False)
    with contextlib.closing(Loader(reader, 0, care.outlasts, options)) as loader:
        checked = care.finds_state and is_read_twice(dataset)
        loader.start(tasks_for((MicroBatch(span.start, list(span)) for span in spans), checked))
        yield (take_readings(loader, care, 1, "an evaluation")[0].batch for _ in spans)


class Order:
    """Gives each step's `Batch`, and this rank's micro-batches of it as (position, inputs), without end.

    Every rank gives the same data set or `Blend`, and `loading` goes to a DataLoader. While the data stays the
    same, the whole state is `consumed`. To carry on with other weights, sources or data, as a run does, save
    `state_dict()` and give the next order `allow_change=["data"]`.

    An iterable data set is a stream: every rank reads all of it, in its own order whatever `shuffle` says, and
    workers only collate. To come to `consumed` it is read from its start, unless a loaded `state_dict()` holds a
    state of the stream's own that gives the same samples again.

    `round_robin` deals as a serial sum and a sharded model need. With `fillers`, which a sharded model needs too,
    a rank that has one micro-batch fewer than others gets a copy of a real one, after its `batch.local_count`.
    `care` is how a `Run` adjusts the checks; leave it out.
    """

    def __init__(
        self,
        dataset: Any,
        key: Key | int,
        schedule: Schedule,
        comm: Comm | None = None,
        *,
        shuffle: bool = True,
        consumed: int = 0,
        device: Device = None,
        round_robin: bool = False,
        fillers: bool = False,
        allow_change: Collection[str] = (),
        care: Care | None = None,
        **loading: Any,
    ) -> None:
        comm = self._comm = comm or Comm.single()
        care = self._care = care or Care()
        self.stream = Stream.of(dataset, key, comm) if is_stream(dataset) else None
        """How a `Run` follows an iterable data set; leave it alone."""
        if self.stream is not None:
            dataset, shuffle = self.stream.dataset, False
        self._dataset, self._schedule = dataset, schedule
        self._device = torch.device(device or "cpu")
        dataset_size(dataset)
        self._sampler = Sampler(
            dataset,
            key,
            schedule,
            rank=comm.rank,
            world_size=comm.size,
            shuffle=bool(shuffle),
            consumed=consumed,
            round_robin=round_robin,
        )
        self._whole = Sampler(dataset, key, schedule, shuffle=bool(shuffle))
        self._allows_change = allows_other_data(allow_change)
        self._fills = fillers
        self.consumed = consumed
        """The samples of the steps that have been given, over all ranks. Set it to go on from elsewhere."""
        self._checked = care.finds_state and is_read_twice(dataset)
        reader = Reader(dataset, Seeds(key, device), collator(loading), True, care.digests, care.rereads)
        most = -(-schedule.max_batch_size // (schedule.micro_batch_size * comm.size))
        self._loader = Loader(reader, most, care.outlasts, loading)
        self._expected: Iterator[int] = iter(())
        self._next: int | None = None
        self.carry_on_from(Record(0, None, (0, 0), lambda stages: stages))

    def carry_on_from(self, record: Record) -> None:
        """How a `Run` gives its record, with which the data is compared when reading begins; leave it alone."""
        self.close()
        self._record: Record | None = record
        # Workers read ahead while fingerprints are being taken, so they begin with the stages that are likeliest.
        unknown = [(0, None)] * len(sources_of(self._dataset))
        likely = stages_of(self._dataset, self._sampler.shuffle, unknown)
        if record.stages is not None:
            with contextlib.suppress(MismatchError):
                likely = likely.after(record.stages, record.position, allow_change=True)
        self._follow(likely)
        if self.stream is not None:
            self.stream.follow(record.stream, self._allows_change)

    def _follow(self, stages: Stages) -> None:
        self._stages = self._sampler.stages = self._whole.stages = stages
        self._loader.reader.first_position = stages.first_position

    def state_dict(self) -> dict[str, Any]:
        """The samples consumed and the data's stages, as JSON values that serve every rank."""
        unread = self._record and self._record.stages
        state = self._whole.state_dict(self.consumed) | {"stages": str(unread or self._stages)}
        return state if self.stream is None else state | {"stream": self.stream.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Carry on from a `state_dict`, on any layout. Reading raises `MismatchError` if the data has changed."""
        if state["key"] != list(self._whole.key.words):
            raise MismatchError("the saved order has another key than this one; give the same seed")
        self.consumed, past = state["consumed"], Stages.parse(state["stages"])
        carry_on = functools.partial(
            Stages.after, past=past, position=self.consumed, allow_change=self._allows_change
        )
        self.carry_on_from(Record(self.consumed, past, past.plain, carry_on, state.get("stream")))

    def _batch(self, position: int) -> Batch:
        return self._schedule.batch(position, self._comm.rank, self._comm.size, self._sampler.round_robin)

    def _has_filler(self, batch: Batch) -> bool:
        return self._fills and needs_filler(batch.local_count, batch.num_microbatches, self._comm)

    def _microbatches(self, positions: Iterable[int]) -> Iterator[MicroBatch | None]:
        """A step with none gives None, so that reading ahead goes only so far."""
        for position in positions:
            own: list[MicroBatch | None] = [*_of_step(self._sampler, position)]
            # It is read afresh, since no copy of a batch of any type is sure to escape changes in place.
            if self._has_filler(self._batch(position)):
                own.append(own[0] if own else next(_of_step(self._whole, position)))
            if self.stream is not None:
                own = self.stream.fill(self._batch(position), own, travels=self._loader.has_workers)
            yield from own or [None]

    def _probes(self, positions: Iterable[int]) -> dict[str, Probe]:
        """By source. The trials go with the name "", as a plain data set does."""
        is_blend = isinstance(self._dataset, Blend)
        probes = {
            name: Probe(probed_indices(len(source)), [], self._checked, number if is_blend else None)
            for number, (name, source) in enumerate(sources_of(self._dataset).items())
            if own_fingerprint(source) is None
        }
        count = (_TRIAL_SAMPLES if probes else _FEW_TRIAL_SAMPLES) // self._schedule.micro_batch_size
        # Every layout tries the same ones.
        upcoming = (each for position in positions for each in _of_step(self._whole, position))
        if trials := list(itertools.islice(upcoming, max(count, 1) if self._checked else 0)):
            probes.setdefault("", Probe([], [], self._checked)).trials = trials
        return probes

    def _check(self, record: Record, probed: Collection[str]) -> Stages:
        found = dict(zip(probed, self._loader.take(len(probed)), strict=True)) if probed else {}
        with self._comm.together("checking the data set"):
            _refuse_unsteady(
                self._care, [field for each in found.values() for field in each.unsteady], "training"
            )
        shuffle = self._sampler.shuffle
        ours = compare_ranks(self._comm, self._dataset, found, shuffle)
        return compare_with_record(self._dataset, ours, shuffle, record.plain, record.carry_on)

    def _start_stream(self, stream: Stream) -> None:
        """Other data is refused before any is skipped, which may take long."""
        self.close()
        stream.compare_heads()
        if self._record is not None:
            self._follow(self._check(self._record, ()))
            self._record = None
        stream.start(self._next, self._stages.first_position)

    def expect(self, positions: Iterable[int]) -> None:
        """Read ahead for the steps that begin at these positions. The first call checks the data, and is collective."""
        self._expected, ahead, tried, again = itertools.tee(positions, 4)
        self._next = next(self._expected, None)
        if self.stream is not None:
            self._start_stream(self.stream)
        probes = {} if self._record is None else self._probes(tried)
        self._loader.start(
            itertools.chain(probes.values(), tasks_for(self._microbatches(ahead), self._checked))
        )
        if self._record is not None:
            upcoming, self._next, likely = self._next, None, self._stages
            self._follow(self._check(self._record, probes))
            self._record, self._next = None, upcoming
            if self._stages.order != likely.order:
                self.expect(again)

    def expects(self, position: int) -> bool:
        """Whether the step that begins there is the next that has been read ahead."""
        return self._loader.is_open and position == self._next

    def read(self, batch: Batch, occasion: str) -> list[Reading]:
        """This rank's micro-batches of a step and any filler, on the host. `occasion` names the step in errors."""
        if not self.expects(batch.position):
            self.expect(
                itertools.accumulate(itertools.repeat(1), self._schedule.advance, initial=batch.position)
            )
        self._next, self.consumed = next(self._expected, None), batch.end
        readings = take_readings(
            self._loader, self._care, batch.local_count + self._has_filler(batch), occasion
        )
        if self.stream is not None:
            self.stream.check(batch, occasion)
        return readings

    def __iter__(self) -> Iterator[tuple[Batch, list[tuple[int, Any]]]]:
        while True:
            batch = self._batch(self.consumed)
            with preserved():
                readings = self.read(batch, f"the step from sample {batch.position}")
            starts = first_positions(batch, len(readings))
            yield (
                batch,
                [
                    (start, to_device(each.batch, self._device))
                    for start, each in zip(starts, readings, strict=True)
                ],
            )

    def close(self) -> None:
        """End the workers. Reading again starts others."""
        self._loader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
