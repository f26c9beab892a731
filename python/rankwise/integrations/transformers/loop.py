"""Every rank runs Trainer's loop over all of a step's micro-batches, as one process would, but computes only its share.

The loop's first `training_step` of a step computes them and sums the gradients. That call and the later ones then
return each micro-batch's loss, so the loop's counts, logs and callbacks are those of one process.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Callable, Generator, Iterator
from typing import Any

import torch
from torch.utils.data import IterableDataset
from transformers.trainer_jit_checkpoint import JITCheckpointCallback
from transformers.trainer_utils import has_length

import rankwise as rw
import rankwise.torch as rwt
from rankwise.errors import InvalidError
from rankwise.integrations.accelerate_state import alone, unsplit
from rankwise.integrations.counters import Counters
from rankwise.integrations.patching import replace, wrap
from rankwise.integrations.training import Training, batch_size_of
from rankwise.integrations.transformers import resuming
from rankwise.integrations.transformers.notes import pass_on, taking_notes

NEEDED = (
    "_init_training_state _inner_training_loop _get_output_dir _load_rng_state _maybe_log_save_evaluate _run_epoch "
    "_save_checkpoint _save_rng_state _track_num_input_tokens create_accelerator_and_postprocess evaluation_loop "
    "floating_point_ops get_batch_samples get_resumed_dataloader get_total_train_batch_size store_flos"
)

Method = Callable[..., Any]


def share_weights(trainer: Any, training: Training) -> None:
    plugin = getattr(trainer.accelerator.state, "fsdp_plugin", None)
    # With that setting only rank 0 has any, and Accelerate sends them.
    if not (plugin and plugin.cpu_ram_efficient_loading):
        training.passes.share_weights(trainer.model)


def make_alone(original: Method, *arguments: Any, **named: Any) -> Any:
    """Makes the loader that one process would have."""
    with alone(as_first=True):
        return original(*arguments, **named)


@dataclasses.dataclass
class _Outcome:
    """Stands for a micro-batch in the loop."""

    loss: torch.Tensor | None = None
    operations: float = 0
    tokens: int = 0


class _Loader:
    """Stands for the loader, which the loop must not start, and hears where the loop is."""

    def __init__(self, loader: Any, set_epoch: Callable[[int], None]) -> None:
        self._loader, self.set_epoch = loader, set_epoch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        """For callbacks."""
        yield from self._loader


class Loop:
    """Takes over the trainer's methods until `undo` unwinds."""

    def __init__(
        self, trainer: Any, training: Training, checkpoint: str | None, trial: Any, undo: contextlib.ExitStack
    ) -> None:
        self._trainer, self._training, self._trial = trainer, training, trial
        self._resume = resuming.Resume(os.fspath(checkpoint), training) if checkpoint else None
        self._stored = self._resume.state if self._resume else {}
        self._fix_batch(undo)
        share_weights(trainer, training)
        self._hands: Generator[rwt.Hand] | None = None
        self._place, self._has_loader, self._has_saved = resuming.Place(), False, False
        self._load_generators = trainer._load_rng_state
        self._count_operations, self._count_tokens = (
            trainer.floating_point_ops,
            trainer._track_num_input_tokens,
        )
        undo.callback(self._close_hands)
        handler = trainer.callback_handler
        # It would catch the same signal, and have each rank save at another step.
        handler.callbacks[:] = [
            each for each in handler.callbacks if not isinstance(each, JITCheckpointCallback)
        ]
        wrap(
            undo,
            handler,
            on_train_begin=self._begin,
            on_epoch_begin=self._announce_epoch,
            on_step_end=self._end_step,
            on_epoch_end=self._end_epoch,
            on_save=self._after_save,
        )
        wrap(undo, trainer.accelerator, prepare_model=_prepare_without_ddp, no_sync=_never_sync)
        wrap(
            undo,
            trainer,
            get_train_dataloader=self._make_loader,
            _init_training_state=self._find_place,
            get_resumed_dataloader=lambda _, loader, count: loader,
            get_total_train_batch_size=_call_alone,
            get_batch_samples=self._deal,
            training_step=self._training_step,
            floating_point_ops=self._operations,
            _track_num_input_tokens=self._add_tokens,
            store_flos=_call_alone,
            _maybe_log_save_evaluate=self._between_steps,
            _save_rng_state=self._save_state,
            _load_rng_state=lambda *_: None,
        )

    def _fix_batch(self, undo: contextlib.ExitStack) -> None:
        args, training = self._trainer.args, self._training
        if self._stored:
            training.load_state_dict(self._stored["training"])
            replace(undo, args, "eval_on_start", False)  # Early stopping would count one evaluation more.
        if args.ignore_data_skip:
            training.forget_order()
        ranks = self._resume.stock_ranks if self._resume else training.comm.size
        stock_count = args.gradient_accumulation_steps * (
            1 if args.accelerator_config.split_batches else ranks
        )
        self._count = training.fix_batch(self._trainer._train_batch_size, stock_count)
        replace(undo, args, "gradient_accumulation_steps", self._count)

    def _make_loader(self, original: Method) -> Any:
        trainer = self._trainer
        if self._has_loader:  # A callback wants one of its own.
            return make_alone(original)
        self._has_loader = True
        self._training.share_generators()
        loader = make_alone(original)
        self._length = len(loader) if has_length(loader) else None
        if self._resume and not self._stored and not trainer.args.ignore_data_skip:
            self._resume.check_stock_batch(trainer._train_batch_size, self._count, self._length)
        plain, set_epoch = unsplit(loader), getattr(loader, "set_epoch", None)
        size, asked = batch_size_of(plain), trainer._train_batch_size
        if self._training.settings.global_batch_size and size not in (None, asked):
            raise InvalidError(
                f"the loader's batches have {size} samples, but per_device_train_batch_size is {asked}, by which "
                "global_batch_size is divided; make them equal"
            )
        self._dealer = self._training.dealer(plain, set_epoch, is_sharded=trainer.is_fsdp_enabled)
        return _Loader(loader, self._begin_epoch)

    def _find_place(self, original: Method, max_steps: int, per_epoch: int, epochs: int, *more: Any) -> Any:
        """Gives the epoch with which the loop starts, and the micro-batches that it has had."""
        place = resuming.Place(*original(max_steps, per_epoch, epochs, *more))
        is_same_data = self._stored and self._stored["length"] == self._length
        if is_same_data and not self._trainer.args.ignore_data_skip:
            place = resuming.Place(**self._stored["place"])
        # From its last checkpoint, Trainer would take one more step.
        self._is_finished = self._trainer.state.global_step >= max_steps
        if self._is_finished and (place.has_ended or not is_same_data):
            place = resuming.Place(epochs)
        elif place.is_spent and place.has_ended:
            place = resuming.Place(place.epoch + 1)
        self._place = dataclasses.replace(place, has_ended=False)
        return place.epoch, place.microbatches

    def _begin(self, original: Method, *arguments: Any) -> Any:
        trainer, training = self._trainer, self._training
        control = original(*arguments)
        control.should_training_stop |= self._is_finished
        if self._resume:
            resuming.restore_callbacks(trainer)
        if self._stored:
            trainer._tr_loss += self._stored["unlogged_loss"]
            trainer._total_loss_scalar -= self._stored["unlogged_loss"]  # It covers only this start's steps.
            trainer._globalstep_last_logged = self._stored["logged_step"]
        if (scaler := trainer.accelerator.scaler) is not None:
            # A scaler starts at its first scale(), which a rank with no micro-batch never calls.
            scaler.scale(torch.ones((), device=trainer.args.device))
        training.step = trainer.state.global_step
        directory = trainer._get_output_dir(self._trial)
        options = {
            name: getattr(trainer.args, name) for name in ("data_seed", "max_grad_norm", "mixed_precision")
        }
        training.start({"model": trainer.model}, [trainer.optimizer], directory, **options)
        modules = trainer.model.modules() if training.comm.size > 1 else []
        self._counters = Counters(modules, training.passes.refuse)
        return control

    def _announce_epoch(self, original: Method, *arguments: Any) -> Any:
        """Callbacks may draw the epoch's data, so they find the same generators on every rank and after a resume."""
        device = self._trainer.args.device
        if not self._resume:
            self._place = resuming.Place()
        elif self._stored:
            rwt.set_generator_states(self._place.generators or self._stored["training"]["generators"], device)
        self._training.share_generators()
        self._place.generators = rwt.generator_states(device)
        return original(*arguments)

    def _begin_epoch(self, epoch: int) -> None:
        self._close_hands()
        place = self._place
        if self._resume and not self._stored:
            with alone():
                self._load_generators(str(self._resume.folder))
        elif self._resume and place.microbatches:
            rwt.set_generator_states(self._stored["training"]["generators"], self._trainer.args.device)
        self._resume, place.epoch = None, epoch
        # Trainer stops at the length that a stream declares.
        limit = self._length if isinstance(self._dealer.loader.dataset, IterableDataset) else None
        self._hands = self._dealer.deal(epoch, self._count, place.microbatches, limit)

    def _close_hands(self) -> None:
        if self._hands is not None:
            self._hands.close()

    def _deal(self, original: Method, _: Any, count: int, device: torch.device) -> tuple[list[_Outcome], Any]:
        assert self._hands is not None
        if self._is_finished or self._place.is_spent or (hand := next(self._hands, None)) is None:
            return [], None
        with alone():
            parts = [original(iter([inputs]), 1, device) for inputs in hand.microbatches]
        self._hand = hand._replace(microbatches=[inputs for (inputs,), _ in parts])
        self._outcomes = [_Outcome() for _ in range(hand.batch.num_microbatches)]
        # The items by which a loss is divided, such as tokens.
        counts = self._training.in_order(
            hand, [None if items is None else float(items) for _, items in parts]
        )
        like = parts[0][1]
        if None in counts:
            return self._outcomes, None
        return self._outcomes, like.new_full(like.shape, sum(counts)) if torch.is_tensor(like) else type(
            like
        )(sum(counts))

    def _compute(self, step: Method, model: Any, inputs: Any, items: Any) -> tuple[torch.Tensor, Any]:
        trainer = self._trainer
        with contextlib.ExitStack() as undo, alone(), taking_notes(trainer) as notes:
            self._counters.mark()
            loss = step(model, inputs, items)
            self._counters.check()
            replace(undo, trainer.state, "num_input_tokens_seen", 0)
            self._count_tokens(inputs)
            return loss, (
                loss.dtype,
                float(self._count_operations(inputs)),
                trainer.state.num_input_tokens_seen,
                notes,
            )

    def _training_step(self, original: Method, model: Any, outcome: _Outcome, items: Any = None) -> Any:
        if outcome.loss is not None:
            return outcome.loss
        trainer, training, hand = self._trainer, self._training, self._hand
        # A rank with no micro-batch must change modes too: a schedule-free optimizer moves the weights as it does.
        trainer.optimizer.train()
        if not hand.batch.local_count:
            model.train()
        training.begin(hand)
        for turn, inputs in enumerate(hand.microbatches):
            training.enter(turn)
            is_needed = hand.number(turn) is not None or training.passes.is_sharded
            training.leave(*self._compute(original, model, inputs, items) if is_needed else ())
        for each, (loss, result) in zip(self._outcomes, training.finish(), strict=True):
            dtype, each.operations, each.tokens, notes = result
            each.loss = torch.tensor(loss, dtype=dtype, device=trainer.args.device)
            pass_on(trainer, notes)
        self._place.microbatches += len(self._outcomes)
        self._place.is_spent = hand.is_last
        return outcome.loss

    def _operations(self, original: Method, inputs: Any) -> Any:
        return inputs.operations if isinstance(inputs, _Outcome) else original(inputs)

    def _add_tokens(self, _: Method, outcome: _Outcome) -> None:
        self._trainer.state.num_input_tokens_seen += outcome.tokens

    def _end_step(self, original: Method, *arguments: Any) -> Any:
        self._training.end_step()
        return original(*arguments)

    def _end_epoch(self, original: Method, *arguments: Any) -> Any:
        self._place.has_ended = True
        self._training.compare_weights()
        return original(*arguments)

    def _after_save(self, original: Method, *arguments: Any) -> Any:
        """A resume repeats none of its draws, such as a prediction's, and some samplers would shuffle by them."""
        with rwt.preserved(self._training.device):
            return original(*arguments)

    def _between_steps(
        self, original: Method, loss: torch.Tensor, norm: Any, model: Any, *more: Any, **named: Any
    ) -> None:
        trainer = self._trainer
        self._has_saved = False
        if trainer.control.should_save:
            self._training.compare_weights()
        # Trainer logs the mean of the ranks' losses. They are equal, but in float32 even that mean would round.
        self._unlogged = loss.double()
        original(self._unlogged, norm, model, *more, **named)
        loss.copy_(self._unlogged)
        self._place.is_spent |= trainer.control.should_epoch_stop
        # What is due at the end of an epoch belongs to its last step.
        may_stop = self._place.has_ended or not self._place.is_spent
        if self._training.should_stop and may_stop and not trainer.control.should_training_stop:
            self._stop(model)

    def _stop(self, model: Any) -> None:
        trainer = self._trainer
        if not self._has_saved:
            self._training.compare_weights()
            with contextlib.ExitStack() as undo:
                replace(undo, trainer.args, "save_only_model", False)
                trainer._save_checkpoint(model, self._trial)
            trainer.control = trainer.callback_handler.on_save(trainer.args, trainer.state, trainer.control)
        self._training.comm.barrier("stopping")
        raise SystemExit(rw.EXIT_STOPPED)

    def _save_state(self, original: Method, checkpoint: str) -> None:
        trainer = self._trainer
        self._has_saved = True
        self._place.is_spent |= trainer.control.should_epoch_stop
        shared = self._training.from_first(self._training.state_dict())
        if not trainer.args.should_save:
            return
        with alone():
            original(checkpoint)
        place = {"place": vars(self._place), "length": self._length}
        logs = {"unlogged_loss": float(self._unlogged), "logged_step": trainer._globalstep_last_logged}
        resuming.write(checkpoint, {"training": shared, **place, **logs})


def _call_alone(original: Method, *arguments: Any) -> Any:
    with alone():
        return original(*arguments)


def _prepare_without_ddp(original: Method, model: Any, device_placement: Any = None, **_: Any) -> Any:
    return original(model, device_placement, evaluation_mode=True)


def _never_sync(*_: Any, **__: Any) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()
