"""Validation, test and prediction. A hand has one batch for each rank."""

from __future__ import annotations

import contextlib
from collections.abc import Generator
from typing import Any

import rankwise.torch as rwt
from rankwise.integrations.lightning import loaders
from rankwise.integrations.lightning.attributes import Attributes
from rankwise.integrations.lightning.hooks import Hooks
from rankwise.integrations.lightning.relay import Outcome, Relay, Turn
from rankwise.integrations.training import Training


class Evaluation(Relay):
    def __init__(self, trainer: Any, training: Training, hooks: Hooks, loop: Any, stage: str) -> None:
        super().__init__(trainer, training, hooks, loop, stage, f"{stage}_step")
        hooks.routes["strategy", self._step_hook] = self._step
        self._is_shared = training.comm.size > 1
        """Until a step changes what the other ranks cannot be told. From then on, each computes every batch."""
        self.started: Any = None
        """The loaders whose persistent workers one process would have running, so that they would draw no seed."""

    def turns(self, combined: Any, length: int | None) -> Generator[Turn]:
        self._survey()
        is_sequential = combined._mode == "sequential"
        parts = (
            list(zip(combined.flattened, combined.limits, strict=True))
            if is_sequential
            else [(combined, length)]
        )
        self._names_loader = is_sequential and len(parts) > 1
        epoch, self.started = int(self.started is combined), combined
        final = max(number for number, (_, limit) in enumerate(parts) if limit != 0)
        with self._training.passes.evaluating() as self._measuring:
            for number, (batches, limit) in enumerate(parts[: final + 1]):
                dealer = loaders.dealer_for(self._training, batches, trains=False)
                hands = dealer.deal(epoch, self._training.comm.size, limit=loaders.limit_for(dealer, limit))
                with contextlib.closing(hands):
                    for hand in hands:
                        turns = self._spread(hand, number)
                        turns[-1].is_last = hand.is_last and number == final
                        self._go_ahead(hand, turns)
                        yield from turns

    def _go_ahead(self, hand: rwt.Hand, turns: list[Turn]) -> None:
        own = []
        self._measuring(hand.microbatches[0])  # The first call is collective.
        with self._ahead(), rwt.preserved(self._training.device):
            for number, turn in enumerate(turns):
                self._start(turn, *[turn.loader] * self._names_loader)
                if number in hand.batch.microbatches and self._is_shared:
                    own.append(self._seal(turn, self._try(turn), self._needs_batch_at_end))
        if self._is_shared:
            batches = [turn.batch for turn in turns]
            outcomes = list(map(self._open, turns, self._training.in_order(hand, own)))
            self._is_shared = all(outcome.is_whole for outcome in outcomes)
            for turn, batch in zip(turns, batches, strict=True) if not self._is_shared else ():
                turn.batch = batch
        if not self._is_shared and self._training.comm.size > 1:
            own = [self._seal(turns[number], Outcome(), True) for number in hand.batch.microbatches]
            for turn, data in zip(turns, self._training.in_order(hand, own), strict=True):
                self._open(turn, data)

    def _try(self, turn: Turn) -> Outcome:
        loop, watch = self._loop, Attributes(self._holders, can_undo=True)
        named = loop._build_kwargs(turn.batch, turn.index, turn.loader if self._names_loader else None)
        arguments = loop._build_step_args_from_hook_kwargs(named, self._step_hook)
        outcome = self._compute(turn, watch, lambda: self._measure(turn, *arguments))
        if self._changes.created or self._changes.others or self._notes.has_read_metrics:
            watch.undo(self._changes)
            return Outcome(is_whole=False)
        if not (self._needs_outputs or self._trainer.predicting):
            outcome.output = None
        return outcome

    def _measure(self, turn: Turn, *arguments: Any) -> Any:
        with self._measuring(turn.batch):
            return self._hooks.call("strategy", self._step_hook, *arguments)

    def _step(self, *arguments: Any) -> Any:
        if self._is_shared:
            return self._replay()
        with rwt.preserved(self._training.device):
            self._seeds.microbatch(self._turn.index)
            return self._measure(self._turn, *arguments)
