"""Training. A hand has the micro-batches of one step."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Generator
from typing import Any

import rankwise.torch as rwt
from rankwise.errors import InvalidError, MismatchError, UnsupportedError
from rankwise.integrations.counters import Counters, read_in
from rankwise.integrations.lightning import loaders, packages, refusals
from rankwise.integrations.lightning.attributes import Attributes, Path
from rankwise.integrations.lightning.hooks import Hooks
from rankwise.integrations.lightning.parcels import pack
from rankwise.integrations.lightning.relay import Outcome, Relay, Turn
from rankwise.integrations.patching import replace, wrap
from rankwise.integrations.training import Training

_VECTORS = ("_u", "_v")  # Spectral norm's.


class Steps(Relay):
    def __init__(self, trainer: Any, training: Training, hooks: Hooks, undo: contextlib.ExitStack) -> None:
        super().__init__(trainer, training, hooks, trainer.fit_loop.epoch_loop, "train", "training_step")
        self._automatic = packages.of(trainer).load("loops.optimization.automatic")
        self._accumulation: int = trainer.accumulate_grad_batches
        undo.callback(setattr, trainer, "accumulate_grad_batches", self._accumulation)
        self.stock_ranks: Callable[[Any], int] = lambda _: training.comm.size
        """From the loaders, the ranks of the first start."""
        self._dealer: rwt.Dealer | None = None
        self.is_open = False
        """Whether a step has been computed, but not applied."""
        self.goes_on = False
        """Whether the next epoch was begun before a resume."""
        self.vectors: dict[str, Any] = {}
        """Spectral norm's, as the open step found them."""
        replace(undo, self._loop, "_broadcast_sigterm_tensor", lambda: None)
        replace(undo, self._loop.automatic_optimization, "_make_closure", self._make_closure)
        wrap(undo, self._loop.automatic_optimization, _optimizer_step=self._update)

    def notice(self, combined: Any) -> None:
        self._dealer = None
        self._trainer.accumulate_grad_batches = self._count_for(combined)

    def _count_for(self, combined: Any) -> int:
        count = self._accumulation * self.stock_ranks(combined)
        return self._training.fix_batch(loaders.common_batch_size(combined), count)

    def check_count(self) -> None:
        """After a checkpoint is loaded, since the script may have asked for the number of steps before that."""
        combined = self._trainer.fit_loop._combined_loader
        if combined is not None and self._count_for(combined) != self._trainer.accumulate_grad_batches:
            raise MismatchError(
                "the steps were counted before the checkpoint told its global batch; give the strategy that "
                "global_batch_size"
            )

    def _deal(self, combined: Any, length: int | None, done: int) -> Generator[rwt.Hand]:
        fit, count = self._trainer.fit_loop, self._trainer.accumulate_grad_batches
        epoch, goes_on, self.goes_on = fit.epoch_progress.current.processed, self.goes_on, False
        self._dealer = self._dealer or loaders.dealer_for(self._training, combined, trains=True)
        if fit._last_train_dl_reload_epoch == epoch > 0 and not goes_on:
            self._dealer.load_state_dict(None)
            iter(combined)  # Lightning starts a new loader twice, and each start draws.
        limit = loaders.limit_for(self._dealer, length)
        return self._dealer.deal(epoch, count, done - done % count, limit, goes_on=goes_on)

    def turns(self, combined: Any, length: int | None) -> Generator[Turn]:
        self._survey("on_before_backward", "on_after_backward")
        self._has_zeroing_hooks = bool(self._hooks.owners("on_before_zero_grad"))
        buffers = self._trainer.lightning_module.named_buffers()
        self._vector_names = [name for name, _ in buffers if name.endswith(_VECTORS)]
        _, *parts = self._trainer.lightning_module.modules()
        self._readers = [*map(type, (self._trainer.lightning_module, *self._trainer.callbacks))]
        self._counters = Counters(
            parts if self._training.comm.size > 1 else [], self._training.passes.refuse, self._readers
        )
        done = self._loop.batch_progress.current.ready
        with contextlib.closing(self._deal(combined, length, done)) as hands:
            for hand in hands:
                self.abandon()
                turns = self._spread(hand)
                turns[-1].is_last = hand.is_last and length in (None, turns[-1].index + 1)
                behind = max(done - turns[0].index, 0)
                with self._ahead(), self._again(behind) if behind else contextlib.nullcontext():
                    self._go_ahead(hand, turns)
                yield from turns[behind:]

    @contextlib.contextmanager
    def _again(self, behind: int) -> Generator[None]:
        """A checkpoint from the middle of a step lacks its gradients, but has its buffers."""
        model, progress = self._trainer.lightning_module, self._loop.batch_progress
        progress.increment_by(-behind)
        buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
        for name, vector in self.vectors.items():
            model.get_buffer(name).copy_(vector)
        yield
        for name, buffer in buffers.items():
            model.get_buffer(name).copy_(buffer)

    def _go_ahead(self, hand: rwt.Hand, turns: list[Turn]) -> None:
        trainer, training = self._trainer, self._training
        if trainer.accumulate_grad_batches != training.count:
            raise InvalidError(
                "accumulate_grad_batches has been changed during the fit, but the global batch is fixed; leave it alone"
            )
        training.hold_generators()
        for number, turn in enumerate(turns):
            self._start(turn)
            if turn.response == -1 and number == 0:
                return training.release_generators()
            if turn.response == -1:
                raise UnsupportedError(
                    "on_train_batch_start has ended the epoch in the middle of a step; return -1 only where batch_idx "
                    "is a multiple of trainer.accumulate_grad_batches"
                )
            if number == 0:
                self._begin(hand, turn)
            if number in hand.batch.microbatches:
                outcome = self._train(turn) if turn.batch is not None else Outcome()
                loss = outcome.output and outcome.output["loss"]
                training.leave(loss, self._seal(turn, outcome, self._needs_batch_at_end))
        for _ in hand.microbatches[hand.batch.local_count :]:
            training.leave()
        self._compare_created(
            [self._open(turn, data) for turn, (_, data) in zip(turns, training.finish(), strict=True)]
        )

    def _begin(self, hand: rwt.Hand, first: Turn) -> None:
        trainer, training = self._trainer, self._training
        if self._has_zeroing_hooks:
            rwt.Seeds(training.seed, training.device).step(training.step)
        with self._notes.of_logs() as notes:
            self._loop.automatic_optimization._make_zero_grad_fn(first.index, trainer.optimizers[0])()
        first.start_notes += notes
        self.vectors = {
            name: trainer.lightning_module.get_buffer(name).clone() for name in self._vector_names
        }
        training.begin(hand)
        self.is_open = True

    def _train(self, turn: Turn) -> Outcome:
        watch = Attributes(self._holders)
        self._counters.mark()
        outcome = self._compute(turn, watch, functools.partial(self._forward_and_backward, turn))
        if self._training.comm.size > 1:
            self._counters.check()
            for path in filter(self._is_read, self._changes.others):
                self._refuse_change(watch.name(path))
            created = self._changes.created
            outcome.created = {
                watch.name(path): pack(created[path]) for path in filter(self._is_read, created)
            }
        return outcome

    def _is_read(self, path: Path) -> bool:
        return any(path[1] in read_in(kind) for kind in self._readers)

    def _forward_and_backward(self, turn: Turn) -> dict[str, Any] | None:
        trainer = self._trainer
        arguments = self._loop._build_kwargs(collections.OrderedDict(), turn.batch, turn.index).values()
        output = self._hooks.call("strategy", "training_step", *arguments)
        result = self._automatic.ClosureResult.from_training_step_output(
            output, trainer.accumulate_grad_batches
        )
        if result.closure_loss is None:
            return None
        self._hooks.call("strategy", "backward", result.closure_loss, trainer.optimizers[0])
        return {"loss": result.loss, **(result.extra if self._needs_outputs else {})}

    def _compare_created(self, outcomes: list[Outcome]) -> None:
        """Every rank may make the same cache, in its first micro-batch."""
        if names := [name for outcome in outcomes for name in outcome.created]:
            made = [outcome.created for outcome in outcomes if outcome.created]
            ranks = min(len(outcomes), self._training.comm.size)
            if made != [outcomes[0].created] * ranks:
                self._refuse_change(names[0])

    def _refuse_change(self, name: str) -> None:
        self._training.passes.refuse(
            f"training_step changes {name}, so its value would depend on the number of ranks; append to a list or "
            "update a torchmetrics object instead, or change it in on_train_batch_end, from the step's outputs"
        )

    def _make_closure(self, *_: Any) -> Any:
        return self._automatic.Closure(step_fn=self._result)

    def _result(self) -> Any:
        if self._turn.outcome is None:
            raise UnsupportedError(f"this optimizer {refusals.ONE_CLOSURE}")
        output = self._replay() or {"loss": None}
        return self._automatic.ClosureResult(output.pop("loss"), extra=output)

    def _update(self, original: Callable[..., None], *arguments: Any) -> None:
        training = self._training
        training.hold_generators()
        rwt.Seeds(training.seed, training.device).update(training.step)
        original(*arguments)
        self.is_open = False
        training.end_step()

    def abandon(self) -> None:
        """Lightning drops a step that it leaves in the middle."""
        if self.is_open:
            self.is_open = False
            self._training.passes.end_step()
            self._training.release_generators()
