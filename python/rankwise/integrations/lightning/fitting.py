"""What happens between the steps of a fit: its start, a resume, validations, a stop and the state to save."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Mapping
from typing import Any

import torch

import rankwise as rw
import rankwise.torch as rwt
from rankwise.integrations.lightning import loaders, packages, resuming
from rankwise.integrations.lightning.attributes import Attributes
from rankwise.integrations.lightning.evaluating import Evaluation
from rankwise.integrations.lightning.hooks import Hooks
from rankwise.integrations.lightning.stepping import Steps
from rankwise.integrations.patching import wrap
from rankwise.integrations.training import Training

Method = Callable[..., Any]
_TRACED = ("gradient_clip_val", "precision", "limit_train_batches")


class Fit:
    """Takes over the loops' methods until `undo` unwinds."""

    def __init__(
        self,
        trainer: Any,
        training: Training,
        hooks: Hooks,
        requeue: rw.SignalHandler | None,
        undo: contextlib.ExitStack,
    ) -> None:
        self._trainer, self._training, self._hooks, self._requeue = trainer, training, hooks, requeue
        self._package, self._loop, self._epoch_loop = (
            packages.of(trainer),
            trainer.fit_loop,
            trainer.fit_loop.epoch_loop,
        )
        self.steps = Steps(trainer, training, hooks, undo)
        self.validation = Evaluation(trainer, training, hooks, self._epoch_loop.val_loop, "validation")
        self._place: resuming.Place | None = None
        self._attributes: Attributes | None = None
        self._is_validating = False
        wrap(
            undo,
            self._loop,
            run=self._run,
            reset=self._enter_epoch,
            on_advance_start=self._begin_epoch,
            on_advance_end=self._end_epoch,
        )
        wrap(
            undo,
            self._epoch_loop,
            reset=self._reset,
            on_run_start=self._catch_up,
            on_advance_end=self._end_batch,
        )
        wrap(undo, self._epoch_loop.val_loop, run=self._validate)
        # A checkpoint must hold what the module does at the end of a batch, as it does at the end of an epoch.
        hooks.routes["callbacks", "on_train_batch_end"] = self._call_callbacks_at_batch_end
        hooks.routes["module", "on_train_batch_end"] = self._call_module_at_batch_end

    def _call_callbacks_at_batch_end(self, *arguments: Any) -> None:
        self._hooks.call("callbacks", "on_train_batch_end", *arguments, monitoring_callbacks=False)

    def _call_module_at_batch_end(self, *arguments: Any) -> None:
        self._hooks.call("module", "on_train_batch_end", *arguments)
        self._hooks.call("callbacks", "on_train_batch_end", *arguments, monitoring_callbacks=True)

    def resume_from(self, checkpoint: Mapping[str, Any]) -> None:
        if self._attributes is not None or not {"loops", "optimizer_states"} <= checkpoint.keys():
            return  # A callback loads weights, or Lightning will refuse the checkpoint.
        place = self._place = resuming.Place(checkpoint)
        if place.state:
            with rwt.preserved(self._training.device):
                self._training.load_state_dict(json.loads(place.state["training"]))
        else:
            self.steps.stock_ranks = self._stock_ranks
        self.steps.check_count()

    def _stock_ranks(self, combined: Any) -> int:
        if self._place is not None:
            size, micro = self._training.settings.global_batch_size, loaders.common_batch_size(combined)
            count = size and micro and size // micro
            length = loaders.measure(combined) or float("inf")
            self._ranks = self._place.stock_ranks(length, count, self._training.comm.size)
        return self._ranks

    def _run(self, original: Method) -> None:
        loop, place = self._loop, self._place
        if place is not None:
            place.set_counts(loop)
            loop.setup_data()
            if not place.state and loop._combined_loader is not None:
                place.convert_stock(self._ranks, self._trainer.accumulate_grad_batches, loop.max_batches)
                place.set_counts(loop)
        original()
        if self._attributes is None and place is not None and place.state:  # Nothing was left to do.
            resuming.restore_attributes(self._trainer, place.state["logs"])

    def _enter_epoch(self, original: Method) -> None:
        """Lightning has just judged the restart, and has loaded the data in whichever epoch it was first asked."""
        original()
        loop, place, every = self._loop, self._place, self._trainer.reload_dataloaders_every_n_epochs
        if place is None:
            return
        begun = max(place.epoch - place.is_between_epochs, 0)
        loop._last_train_dl_reload_epoch = begun - begun % every if every else 0
        if not place.is_between_epochs:
            loop._restart_stage = self._package.load("loops.fit_loop").RestartStage.RESTARTED_MID_EPOCH

    def _begin_epoch(self, original: Method) -> None:
        if self._attributes is None:
            self._attributes = Attributes([self._trainer.lightning_module])
            if self._place is not None:
                self._restore(self._place)
            self._start()
        original()

    def _start(self) -> None:
        trainer, training = self._trainer, self._training
        if (scaler := trainer.scaler) is not None:
            # A scaler starts at its first scale(), which a rank with no micro-batch never calls.
            scaler.scale(torch.ones((), device=training.device))
        training.step = trainer.global_step
        is_traced = "://" not in trainer.default_root_dir and not trainer.fast_dev_run
        options = {name: getattr(trainer, name) for name in _TRACED}
        directory = trainer.default_root_dir if is_traced else None
        training.start({"model": trainer.lightning_module}, trainer.optimizers, directory, **options)

    def _restore(self, place: resuming.Place) -> None:
        trainer, state = self._trainer, place.state
        self.steps.goes_on = not place.is_between_epochs
        for callback in trainer.checkpoint_callbacks:
            if getattr(callback, "_every_n_train_steps", 0):  # It would save this step again.
                callback._last_global_step_saved = trainer.global_step
        if not state:
            return
        rwt.set_generator_states(json.loads(state["training"])["generators"], self._training.device)
        resuming.restore_logs(trainer, state["logs"], place.is_between_epochs)
        self.steps.vectors = state["vectors"]
        if state["has_validated"]:
            validation = self._epoch_loop.val_loop
            trainer.validating = True
            validation.setup_data()
            trainer.training = True
            validation._seen_batches_per_dataloader.update(state["validated_batches"])
            self.validation.started = validation._combined_loader
        if place.owes_epoch_end:
            self._loop.epoch_progress.current.completed -= 1
            self._epoch_loop.update_lr_schedulers("epoch", update_plateau_schedulers=True)
            self._loop.epoch_progress.current.completed += 1

    def _reset(self, original: Method) -> None:
        if self._place is None or self._place.is_between_epochs:
            original()

    def _catch_up(self, _: Method, fetcher: Any) -> None:
        """At the start of an epoch's batches. After a resume, it does what followed the save."""
        place, self._place = self._place, None
        iter(fetcher)
        if place is None or place.is_between_epochs:
            return
        self._trainer._logger_connector._first_loop_iter = False if place.batches else None
        if place.owes_batch_end:
            self._epoch_loop._skip_next_val = not place.owes_validation
            self._epoch_loop.on_advance_end(fetcher)

    def _validate(self, original: Method) -> Any:
        trainer = self._trainer
        self._training.release_generators()  # It may fall in the middle of a step.
        with contextlib.ExitStack() as undo:
            if trainer.should_stop and not trainer.sanity_checking and not self._is_validation_due():
                undo.enter_context(
                    rwt.preserved(self._training.device)
                )  # An unbroken fit would not make its draws.
            self._is_validating = True
            undo.callback(setattr, self, "_is_validating", False)
            return original()

    def _is_validation_due(self) -> bool:
        self._trainer.should_stop = False
        is_due: bool = self._epoch_loop._should_check_val_fx(self._loop._data_fetcher)
        self._trainer.should_stop = True
        return is_due

    def _end_batch(self, original: Method, fetcher: Any) -> None:
        original(fetcher)
        if self._training.should_stop and not self.steps.is_open and not self._epoch_loop.done:
            self._stop()

    def _end_epoch(self, original: Method) -> None:
        self._loop._data_fetcher.teardown()
        self.steps.abandon()
        self._training.compare_weights()
        original()
        if self._training.should_stop and not self._loop.done:
            self._stop()

    def _stop(self) -> None:
        trainer, training = self._trainer, self._training
        for callback in trainer.checkpoint_callbacks:
            if getattr(callback, "save_last", None) is True:
                callback._save_last_checkpoint(trainer, callback._monitor_candidates(trainer))
        if self._requeue and any(training.gather(self._requeue.received)):
            trainer._signal_connector._slurm_sigusr_handler_fn(
                trainer.strategy.cluster_environment.requeue_signal, None
            )
        else:
            trainer.save_checkpoint(
                trainer._checkpoint_connector.hpc_save_path(trainer.default_root_dir), False
            )
        # Lightning's own launcher kills rank 0 once another ends with a status.
        is_launched = training.from_first(bool(getattr(trainer.strategy.launcher, "procs", None)))
        raise SystemExit(0 if is_launched and training.comm.rank else rw.EXIT_STOPPED)

    def compare_weights(self) -> None:
        if not (self.steps.is_open or self._trainer.interrupted):
            self._training.compare_weights()

    def state_dict(self) -> dict[str, Any] | None:
        """Not collective."""
        if self._attributes is None:
            return dict(self._place.state) if self._place else None
        return {
            "training": json.dumps(self._training.state_dict()),  # torch.save is slow with so many numbers.
            "logs": resuming.gather_logs(self._trainer, self._attributes),
            "vectors": self.steps.vectors,
            "is_validating": self._is_validating,
            "validated_batches": dict(self._epoch_loop.val_loop._seen_batches_per_dataloader),
            "has_validated": self.validation.started is not None,
        }
