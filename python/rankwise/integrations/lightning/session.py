"""One call of a trainer's `fit`, `validate`, `test` or `predict`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from torchmetrics import Metric

import rankwise as rw
from rankwise.errors import UnsupportedError
from rankwise.integrations.lightning import packages
from rankwise.integrations.lightning.evaluating import Evaluation
from rankwise.integrations.lightning.fitting import Fit
from rankwise.integrations.lightning.hooks import Hooks
from rankwise.integrations.lightning.relay import Fetcher
from rankwise.integrations.patching import replace, wrap
from rankwise.integrations.training import Settings, Training

_LOOPS = {
    "validate": ("validate_loop", "validation"),
    "test": ("test_loop", "test"),
    "predict": ("predict_loop", "predict"),
}


class Session:
    """Takes over the trainer's parts until `close`."""

    def __init__(self, trainer: Any, settings: Settings) -> None:
        self._trainer, self.is_in_loops = trainer, False
        self.fit: Fit | None = None
        package, environment = packages.of(trainer), trainer.strategy.cluster_environment
        requeues = trainer.training and getattr(environment, "auto_requeue", False)
        signals = [environment.requeue_signal] if requeues else []
        with contextlib.ExitStack() as undo:
            training = self.training = undo.enter_context(
                Training(settings, trainer.strategy.root_device, None, trainer.training, signals)
            )
            hooks = Hooks(trainer, undo)
            if trainer.training:
                requeue = undo.enter_context(rw.SignalHandler(*signals)) if signals else None
                self.fit = Fit(trainer, training, hooks, requeue, undo)
                self._evaluation = self.fit.validation
            else:
                loop, stage = _LOOPS[trainer.state.fn.value]
                self._evaluation = Evaluation(trainer, training, hooks, getattr(trainer, loop), stage)
            for name in ("fit_loop", "evaluation_loop", "prediction_loop"):
                wrap(undo, package.load(f"loops.{name}"), _select_data_fetcher=self._fetcher)
            wrap(undo, trainer, _run_stage=self._run_loops)
            replace(undo, trainer._accelerator_connector, "use_distributed_sampler", False)
            # Its handlers would broadcast, or save, in the middle of whatever the signal interrupts.
            replace(undo, trainer._signal_connector, "register_signal_handlers", lambda: None)
            # It would advise sync_dist=True.
            results = package.load("trainer.connectors.logger_connector.result")
            replace(undo, results, "_distributed_is_initialized", lambda: False)
            self._undo = undo.pop_all()

    def _fetcher(self, original: Callable[..., Any], trainer: Any, stage: Any) -> Any:
        stock = original(trainer, stage)
        if trainer is not self._trainer:
            return stock
        if type(stock).__name__ != "_PrefetchDataFetcher":
            raise UnsupportedError(
                "a step that takes dataloader_iter draws its own batches; have it take a batch"
            )
        return Fetcher(self.fit.steps if self.fit and stage == "train" else self._evaluation)

    def _run_loops(self, original: Callable[[], Any]) -> Any:
        logged = packages.of(self._trainer).load("trainer.connectors.logger_connector.result")._ResultMetric
        move = logged.to

        def move_if_elsewhere(result: Any, device: Any, **named: Any) -> Any:
            """Looking through a result is most of the cost of `self.log`, which each rank pays for every batch."""
            is_there = getattr(getattr(result, "value", None), "device", None) == device
            return result if is_there else move(result, device, **named)

        with contextlib.ExitStack() as undo:
            # Callbacks' metrics, too, see all batches on every rank.
            changes = [(Metric, "sync", lambda *_, **__: None), (logged, "to", move_if_elsewhere)]
            for owner, name, value in [*changes, (self, "is_in_loops", True)]:
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)
            return original()

    def close(self, error: BaseException | None) -> None:
        """After an error, the other ranks' waits end with its message."""
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self._undo.close()
        else:
            self._undo.__exit__(type(error), error, error.__traceback__)
