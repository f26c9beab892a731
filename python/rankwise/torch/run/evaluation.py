"""One reading of a whole data set, in batches that do not depend on the number of ranks."""

from __future__ import annotations

import collections
import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

from rankwise.comm import Comm
from rankwise.schedule import microbatch_range
from rankwise.torch import fsdp
from rankwise.torch.attached import flags
from rankwise.torch.data.loader import to_device
from rankwise.torch.data.order import Care, collator, evaluation_batches, needs_filler
from rankwise.torch.generators import preserved
from rankwise.torch.gradients.metrics import Metrics, Tally
from rankwise.torch.gradients.totals import Total
from rankwise.torch.rows import Rows
from rankwise.torch.run import compiled
from rankwise.torch.seeds import Seeds


class Reading(NamedTuple):
    """What a run gives one evaluation."""

    dataset: Any
    batch_size: int
    loading: Mapping[str, Any]
    models: list[nn.Module]
    is_sharded: bool
    before_turn: Callable[[int, int], None]
    """It is told the turn, from 0, and how many there are. Every rank calls it equally often."""

    @property
    def batches(self) -> int:
        return -(-len(self.dataset) // self.batch_size)


@contextlib.contextmanager
def _evaluating(models: list[nn.Module], device: torch.device) -> Iterator[None]:
    modules = flags.modules_of(models)
    modes = flags.read(modules)
    try:
        for model in models:
            model.eval()
        with torch.no_grad(), preserved(device):
            yield
    finally:
        flags.apply(modes, modules)
        fsdp.reshard(models)
        torch.clear_autocast_cache()  # Its copies of the weights have no gradient.


class Evaluator:
    """`care` gives the checks on the data, and is told whether they may read it twice."""

    def __init__(self, comm: Comm, device: torch.device, seeds: Seeds, care: Callable[[bool], Care]) -> None:
        self._comm, self._device, self._seeds, self._care = comm, device, seeds.for_evaluation(), care
        self._counts: collections.Counter[object] = collections.Counter()

    def _own(self, reading: Reading) -> range:
        return microbatch_range(reading.batches, self._comm.rank, self._comm.size)

    def _care_for(self, reading: Reading) -> Care:
        """Of the evaluations that look alike, the first is read twice, and then ever fewer."""
        collate = collator(reading.loading)
        kind = type(reading.dataset), len(reading.dataset), getattr(collate, "__code__", type(collate))
        self._counts[kind] += 1
        return self._care(self._counts[kind].bit_count() == 1)

    def _read(
        self, reading: Reading, compute: Callable[[Any], Any], keep: Callable[[int, Any, int], None]
    ) -> None:
        """`keep` gets each of this rank's batches: its number, its output, and how many samples it has."""
        own, width = self._own(reading), reading.batch_size
        has_filler = reading.is_sharded and needs_filler(len(own), reading.batches, self._comm)
        indices = range(len(reading.dataset))
        spans = [indices[number * width : (number + 1) * width] for number in [*own, *[0] * has_filler]]
        turns, care = -(-reading.batches // self._comm.size), self._care_for(reading)
        with (
            _evaluating(reading.models, self._device),
            evaluation_batches(reading.dataset, self._seeds, spans, care, reading.loading) as batches,
        ):
            first = list(itertools.islice(batches, 1))
            usual = self._comm.gather(compiled.shapes_of(first), what="beginning an evaluation")[0]
            for turn, batch in enumerate(itertools.chain(first, batches)):
                reading.before_turn(turn, turns)
                self._seeds.measurement(spans[turn].start)
                with compiled.evaluating(compiled.shapes_of([batch]) == usual):
                    output = compute(to_device(batch, self._device))
                if turn < len(own):
                    keep(own[turn], output, len(spans[turn]))
            for turn in range(len(spans), turns):
                reading.before_turn(turn, turns)

    def evaluate(
        self, reading: Reading, measure: Callable[[Any], Mapping[str, Any]], sums: Iterable[str]
    ) -> Metrics:
        own, tally = self._own(reading), Tally(self._comm)
        names = [sums] if isinstance(sums, str) else sorted(sums)
        totals = {name: Total(name, self._comm, reading.batches, own) for name in names}

        def keep(_: int, values: Mapping[str, Any], samples: int) -> None:
            tally.next_leaf()
            tally.record_all(values, samples, totals.keys())
            for total in totals.values():
                total.add(values)

        self._read(reading, measure, keep)
        metrics = tally.finish(reading.batches, own, True)
        metrics.sums.update({name: total.finish() for name, total in totals.items()})
        return metrics

    def predict(self, reading: Reading, compute: Callable[[Any], Any]) -> Any:
        rows = Rows()
        self._read(reading, compute, rows.add)
        return rows.join(self._comm, "gathering predictions")
