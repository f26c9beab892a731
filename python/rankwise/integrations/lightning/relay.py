"""Every rank runs Lightning's loop over all batches, as one process would, but computes only its share.

When the loop asks for the first batch of a hand, the ranks go ahead of it. Each calls the hooks that start every batch
of that hand, and computes its own. The loop then gets what they have found, in place of those hooks and of the step.
"""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Generator, Iterator
from typing import Any

import torch

import rankwise.torch as rwt
from rankwise.integrations.lightning import loaders, packages
from rankwise.integrations.lightning.attributes import Attributes, append
from rankwise.integrations.lightning.hooks import Hooks
from rankwise.integrations.lightning.notes import Note, Notes
from rankwise.integrations.lightning.parcels import pack, unpack
from rankwise.integrations.training import Training

_TRANSFER_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
_STEP, _START, _TRANSFER = range(3)  # Each has its own seed, since not every rank goes through all three.

ELSEWHERE: Any = object()
"""Stands for a batch that only another rank has read."""


@dataclasses.dataclass
class Turn:
    """One batch on its way through the loop."""

    index: int
    loader: int = 0
    is_last: bool = False
    batch: Any = ELSEWHERE
    start_notes: list[Note] = dataclasses.field(default_factory=list)
    response: Any = None
    """What the module's hook has returned at its start."""
    outcome: Outcome | None = None


@dataclasses.dataclass
class Outcome:
    """What the rank that has computed a batch tells the others."""

    output: Any = None
    notes: list[Note] = dataclasses.field(default_factory=list)
    appended: dict[Any, list[Any]] = dataclasses.field(default_factory=dict)
    created: dict[str, bytes] = dataclasses.field(default_factory=dict)
    is_whole: bool = True
    """Whether that is all that the step has done."""
    asks_to_stop: bool = False
    batch: Any = None
    """The batch, or its size if no hook needs more."""


class Fetcher:
    """Stands for Lightning's. It starts no loader before the first batch is asked for."""

    def __init__(self, relay: Relay) -> None:
        self._relay = relay
        self._turns: Generator[Turn] | None = None
        self.fetched, self.done = 0, False

    def setup(self, combined: Any) -> None:
        self._combined = combined
        self._relay.notice(combined)

    def __iter__(self) -> Fetcher:
        self.teardown()
        self.length = loaders.measure(self._combined)
        self.fetched, self.done = 0, self.length == 0
        return self

    def __next__(self) -> tuple[Any, int, int]:
        if self.done:
            raise StopIteration
        self._turns = self._turns or self._relay.turns(self._combined, self.length)
        turn = self._relay.present(next(self._turns))
        self.done = turn.is_last
        if turn.is_last:
            self._turns.close()
        return turn.batch, turn.index, turn.loader

    def teardown(self) -> None:
        turns, self._turns = self._turns, None
        if turns is not None:
            turns.close()


class Relay:
    """For one of the trainer's loops, whose hooks have `stage` in their names."""

    def __init__(
        self, trainer: Any, training: Training, hooks: Hooks, loop: Any, stage: str, step: str
    ) -> None:
        self._trainer, self._training, self._hooks, self._loop = trainer, training, hooks, loop
        self._start_hook, self._end_hook, self._step_hook = (
            f"on_{stage}_batch_start",
            f"on_{stage}_batch_end",
            step,
        )
        self._size_of = packages.of(trainer).load("utilities.data").extract_batch_size
        hooks.routes["callbacks", self._start_hook] = lambda *_: self._notes.pass_on(self._turn.start_notes)
        hooks.routes["module", self._start_hook] = lambda *_: self._turn.response

    def notice(self, combined: Any) -> None:
        """The loop has new loaders."""

    def turns(self, combined: Any, length: int | None) -> Generator[Turn]:
        """Those of an epoch."""
        raise NotImplementedError

    def present(self, turn: Turn) -> Turn:
        """The loop gets this one next. Its batch has been moved to the device already."""
        self._turn, routes = turn, self._hooks.routes

        def moved(batch: Any, **_: Any) -> Any:
            del routes["strategy", "batch_to_device"]
            del routes["module", _TRANSFER_HOOKS[0]], routes["datamodule", _TRANSFER_HOOKS[0]]
            return batch

        routes["strategy", "batch_to_device"] = moved
        routes["module", _TRANSFER_HOOKS[0]] = routes["datamodule", _TRANSFER_HOOKS[0]] = lambda batch, *_: (
            batch
        )
        return turn

    def _survey(self, *inner_hooks: str) -> None:
        """At the start of an epoch. `inner_hooks` are called only where a batch is computed."""
        hooks, model = self._hooks, self._trainer.lightning_module
        self._notes = Notes(self._trainer)
        self._holders = [model, *(owner for owner in hooks.owners(*inner_hooks) if owner is not model)]
        self._has_start_hooks = bool(hooks.owners(self._start_hook))
        self._has_transfer_hooks = bool(hooks.owners(*_TRANSFER_HOOKS))
        self._needs_batch_at_start = hooks.any_reads(self._start_hook, 0)
        self._needs_outputs = hooks.any_reads(self._end_hook, 0)
        self._needs_batch_at_end = hooks.any_reads(self._end_hook, 1)

    def _spread(self, hand: rwt.Hand, loader: int = 0) -> list[Turn]:
        turns = [Turn(hand.batch.position + number, loader) for number in range(hand.batch.num_microbatches)]
        own = dict(zip(hand.batch.microbatches, hand.microbatches, strict=False))
        if self._needs_batch_at_start and self._training.comm.size > 1:
            for number, data in enumerate(self._training.in_order(hand, list(map(pack, own.values())))):
                own[number] = own[number] if number in own else unpack(data, self._training.device)
        for number, batch in own.items():
            turns[number].batch = batch
        self._seeds = rwt.Seeds(hand.key, self._training.device)
        return turns

    @contextlib.contextmanager
    def _ahead(self) -> Iterator[None]:
        """Puts back what counts the batches, for the loop to count them again."""
        progress, logger, results = (
            self._loop.batch_progress,
            self._trainer._logger_connector,
            self._trainer._results,
        )
        counts = [(vars(each), dict(vars(each))) for each in (progress, progress.total, progress.current)]
        counts += [
            (vars(logger), {name: getattr(logger, name) for name in ("_first_loop_iter", "_current_fx")})
        ]
        counts += [] if results is None else [(vars(results), dict(vars(results)))]
        try:
            yield
        finally:
            for held, values in counts:
                held.update(values)

    def _start(self, turn: Turn, *more: int) -> None:
        """What the loop does before a step. `more` is the loader's number, if the hooks are told it."""
        trainer, hooks, progress = self._trainer, self._hooks, self._loop.batch_progress
        if turn.batch is not ELSEWHERE:
            if self._has_transfer_hooks:
                self._seeds.microbatch(turn.index, _TRANSFER)
            batch = trainer.precision_plugin.convert_input(turn.batch)
            batch = trainer.lightning_module._on_before_batch_transfer(batch, dataloader_idx=turn.loader)
            turn.batch = hooks.call("strategy", "batch_to_device", batch, dataloader_idx=turn.loader)
        progress.increment_ready()
        progress.is_last_batch = turn.is_last
        if self._has_start_hooks and turn.batch is not None:
            self._seeds.microbatch(turn.index, _START)
            with self._notes.of_logs() as turn.start_notes:
                hooks.call("callbacks", self._start_hook, turn.batch, turn.index, *more)
                turn.response = hooks.call("module", self._start_hook, turn.batch, turn.index, *more)
        progress.increment_started()

    def _compute(self, turn: Turn, watch: Attributes, step: Callable[[], Any]) -> Outcome:
        """Leaves none of its logs, calls of metrics or appended items behind."""
        trainer, would_stop = self._trainer, self._trainer.should_stop
        self._seeds.microbatch(turn.index, _STEP)
        with self._notes.of_all() as notes:
            output = step()
        self._changes = watch.changes()
        watch.take_back(self._changes.appended)
        asks_to_stop, trainer.should_stop = trainer.should_stop and not would_stop, would_stop
        return Outcome(output, notes, self._changes.appended, asks_to_stop=asks_to_stop)

    def _seal(self, turn: Turn, outcome: Outcome, with_batch: bool) -> bytes:
        if self._training.comm.size == 1 or turn.batch is None:
            return pack(outcome)
        if with_batch and not self._needs_batch_at_start:
            outcome.batch = [turn.batch]
            return pack(outcome)
        outcome.batch = 0
        # Lightning weighs a logged mean by the size that it guesses, and complains by itself where it needs one.
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception):
            outcome.batch = self._size_of(turn.batch)
        return pack(outcome)

    def _open(self, turn: Turn, data: bytes) -> Outcome:
        outcome: Outcome = unpack(data, self._training.device)
        if turn.batch is ELSEWHERE:
            told = outcome.batch
            turn.batch = (torch.empty(told, 0) if told else ()) if isinstance(told, int) else told and told[0]
        turn.outcome = outcome
        return outcome

    def _replay(self) -> Any:
        """In place of the step."""
        outcome, self._turn.outcome = self._turn.outcome, None
        assert outcome is not None
        self._notes.pass_on(outcome.notes)
        append(self._holders, outcome.appended)
        self._trainer.should_stop |= outcome.asks_to_stop
        return outcome.output
