"""The settings that cannot have the promise."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.distributed.tensor import DTensor
from torch.nn.modules.batchnorm import _BatchNorm

from rankwise.errors import InvalidError, UnsupportedError
from rankwise.integrations.lightning import packages
from rankwise.integrations.lightning.hooks import CALLERS
from rankwise.integrations.training import require

_NEEDED = {
    "trainer.call": " ".join(CALLERS.values()),
    "loops.fit_loop": "_select_data_fetcher RestartStage",
    "loops.evaluation_loop": "_select_data_fetcher",
    "loops.prediction_loop": "_select_data_fetcher",
    "loops.optimization.automatic": "Closure ClosureResult",
    "utilities.combined_loader": "_SUPPORTED_MODES",
}
_TUNE_APART = "run the Tuner with a trainer of its own on one device, and give this one the result"
_CALLBACKS = {
    "BatchSizeFinder": f"would choose the batch by each GPU's memory, and the weights with it; {_TUNE_APART}",
    "LearningRateFinder": f"trains and rewinds behind the strategy's back; {_TUNE_APART}",
    "GradientAccumulationScheduler": (
        "changes the global batch, which is fixed; fit once for each size, each time from the last one's weights"
    ),
}
ONE_CLOSURE = (
    "needs each step's loss more than once, but the ranks compute it once, before the update; use another optimizer, "
    "or call the closure once"
)


def check_keywords(named: Mapping[str, Any]) -> None:
    for name in filter(named.get, ("ddp_comm_hook", "ddp_comm_state", "model_averaging_period")):
        raise UnsupportedError(
            f"rankwise sums the gradients itself, so {name} would do nothing; leave it out"
        )


def _check_version(trainer: Any) -> None:
    package, fit = packages.of(trainer), trainer.fit_loop
    needed = [(package.load(module), names) for module, names in _NEEDED.items()] + [
        (trainer, "_run_stage _signal_connector"),
        (trainer._accelerator_connector, "use_distributed_sampler"),
        (trainer._signal_connector, "_slurm_sigusr_handler_fn register_signal_handlers"),
        (trainer._logger_connector, "_current_fx _first_loop_iter should_reset_tensors"),
        (fit, "_last_train_dl_reload_epoch _restart_stage on_advance_end on_advance_start on_run_end reset"),
        (
            fit.epoch_loop,
            "_broadcast_sigterm_tensor _build_kwargs _skip_next_val on_advance_end on_run_start",
        ),
        (fit.epoch_loop.automatic_optimization, "_make_closure _make_zero_grad_fn _optimizer_step"),
        (trainer.validate_loop, "_build_kwargs _build_step_args_from_hook_kwargs"),
    ]
    for owner, names in needed:
        require("lightning", package.load().__version__, owner, names)


def _callbacks(trainer: Any, name: str) -> list[Any]:
    kind = getattr(packages.of(trainer).load("callbacks"), name)
    return [callback for callback in trainer.callbacks if isinstance(callback, kind)]


def check_trainer(trainer: Any) -> None:
    _check_version(trainer)
    for name, reason in _CALLBACKS.items():
        if _callbacks(trainer, name) and (trainer.training or name == "BatchSizeFinder"):
            raise UnsupportedError(f"{name} {reason}")
    if not trainer.training:
        return
    if not trainer.lightning_module.automatic_optimization:
        raise UnsupportedError(
            "under manual optimization training_step updates the weights itself, so no two batches can be computed at "
            "once; use automatic optimization, or write the loop with rankwise.torch.Run"
        )
    if trainer.strategy._layer_sync:
        raise InvalidError(
            "sync_batchnorm makes the batch of each norm depend on the number of ranks; turn it off, and give the "
            "loader a larger batch_size if need be"
        )
    if trainer._val_check_time_interval is not None:
        raise InvalidError(
            "a val_check_interval that is a time falls on other batches in each run; give a number of batches"
        )


def check_model(trainer: Any) -> None:
    model = trainer.lightning_module
    if any(isinstance(parameter, DTensor) for parameter in model.parameters()):
        raise UnsupportedError(
            "RankwiseStrategy does not serve sharded models; leave fully_shard out, or write the loop with "
            "rankwise.torch.Run, which does"
        )
    averages = trainer.training and _callbacks(trainer, "StochasticWeightAveraging")
    if averages and any(isinstance(module, _BatchNorm) for module in model.modules()):
        raise UnsupportedError(
            "for batch norm, StochasticWeightAveraging adds an epoch with another global batch; use WeightAveraging"
        )


def check_optimizers(optimizers: Iterable[torch.optim.Optimizer]) -> None:
    if any(isinstance(optimizer, torch.optim.LBFGS) for optimizer in optimizers):
        raise UnsupportedError(f"LBFGS {ONE_CLOSURE}")
