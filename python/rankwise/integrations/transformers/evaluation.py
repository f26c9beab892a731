"""Every rank runs Trainer's evaluation loop over all batches, as one process would, but computes only its share."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from accelerate.data_loader import DataLoaderDispatcher, DataLoaderShard
from accelerate.utils import send_to_device
from transformers.trainer_pt_utils import find_batch_size
from transformers.trainer_utils import has_length

import rankwise.torch as rwt
from rankwise.integrations.accelerate_state import alone, unsplit
from rankwise.integrations.patching import replace
from rankwise.integrations.training import Training, batch_size_of
from rankwise.integrations.transformers.notes import pass_on, taking_notes


class _Batches:
    """Stands for the loader. Each rank computes a batch, and the loop then goes over all that they have computed."""

    def __init__(
        self,
        trainer: Any,
        training: Training,
        loader: Any,
        predict: Callable[[Any], Any],
        measuring: Callable[[Any], Any],
    ) -> None:
        self._trainer, self._training, self._predict, self._measuring = trainer, training, predict, measuring
        self._given, self._loader = loader, unsplit(loader)
        self._preprocess = trainer.preprocess_logits_for_metrics
        self.dataset, self.batch_size = self._loader.dataset, trainer.args.eval_batch_size
        self.end_of_dataloader, self.remainder = False, -1
        """Accelerate reads these, to drop the repeats of a short last batch's loss."""
        self.outputs: Any = None
        """What `prediction_step` gave for the latest batch."""

    def __len__(self) -> int:
        return len(self._loader)

    def _remainder(self, inputs: Any) -> int:
        """As the given loader has it on one process. Accelerate cuts the last batch's results to so many rows."""
        if isinstance(self._given, DataLoaderDispatcher):
            return find_batch_size(inputs) or -1
        is_cut = isinstance(self._given, DataLoaderShard) and not self._given._drop_last
        size = batch_size_of(self._loader)
        return len(self.dataset) % size if is_cut and size and has_length(self.dataset) else -1

    def _compute(self, hand: rwt.Hand) -> Any:
        trainer = self._trainer
        inputs = send_to_device(hand.microbatches[0], trainer.args.device)
        with self._measuring(inputs), rwt.preserved(trainer.args.device), taking_notes(trainer) as notes:
            if hand.number(0) is None and not trainer.is_fsdp_enabled:
                return None
            hand.seed(0, trainer.args.device)
            size = find_batch_size(inputs)
            loss, logits, labels = self._predict(inputs)
            if logits is not None and self._preprocess is not None:
                logits = self._preprocess(logits, labels)
        if "inputs" not in trainer.args.include_for_metrics:
            inputs = {} if size is None else {"size": torch.empty(size, 0)}
        return send_to_device((inputs, (loss, logits, labels)), "cpu"), notes

    def __iter__(self) -> Iterator[Any]:
        trainer, training = self._trainer, self._training
        state = trainer.accelerator.gradient_state
        state._add_dataloader(self)
        try:
            for hand in training.dealer(self._loader, trains=False).deal(0, training.comm.size):
                results = training.in_order(hand, [self._compute(hand)])
                for number, (tensors, notes) in enumerate(results, 1):
                    pass_on(trainer, notes)
                    inputs, self.outputs = send_to_device(tensors, trainer.args.device)
                    self.end_of_dataloader = hand.is_last and number == len(results)
                    self.remainder = self._remainder(inputs)
                    yield inputs
        finally:
            state._remove_dataloader(self)


@contextlib.contextmanager
def dealt_evaluation(
    trainer: Any, training: Training, loader: Any, loss_only: bool | None, ignore_keys: list[str] | None
) -> Iterator[Any]:
    """Gives what the loop should iterate, and has its `prediction_step` return what the ranks have computed."""
    if trainer.is_fsdp_enabled and not trainer.accelerator._models:
        trainer.model = trainer.model_wrapped = trainer.accelerator.prepare(trainer.model)
    step = trainer.prediction_step
    loss_only = trainer.args.prediction_loss_only if loss_only is None else loss_only

    def predict(inputs: Any) -> Any:
        return step(trainer.model, inputs, loss_only, ignore_keys=ignore_keys)

    with contextlib.ExitStack() as undo:
        batches = _Batches(
            trainer, training, loader, predict, undo.enter_context(training.passes.evaluating())
        )
        replace(undo, trainer, "prediction_step", lambda *_, **__: batches.outputs)
        replace(undo, trainer, "preprocess_logits_for_metrics", None)
        # Callbacks are handed it from now on, and may read it.
        undo.callback(setattr, trainer.callback_handler, "eval_dataloader", loader)
        undo.enter_context(alone())
        yield batches
