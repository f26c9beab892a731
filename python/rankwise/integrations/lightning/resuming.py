"""Where a checkpoint was saved, and what Lightning's own part of it lacks for an exact resume."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torchmetrics import Metric

from rankwise.errors import MismatchError
from rankwise.integrations.lightning.attributes import Attributes
from rankwise.integrations.lightning.notes import metrics_of

KEY = "rankwise"
_OPTIONS = (
    "prog_bar",
    "logger",
    "on_step",
    "on_epoch",
    "enable_graph",
    "add_dataloader_idx",
    "metric_attribute",
)


class Place:
    """From the counts of the loops. An epoch that a limit or a stop has cut short goes on."""

    def __init__(self, checkpoint: Mapping[str, Any]) -> None:
        loop = checkpoint["loops"]["fit_loop"]
        epochs, batches = loop["epoch_progress"]["current"], loop["epoch_loop.batch_progress"]
        self.state: Mapping[str, Any] = checkpoint.get(KEY, {})
        """Empty if the stock trainer wrote the checkpoint."""
        self.batches: int = batches["current"]["processed"]
        self._all_batches: int = batches["total"]["processed"]
        self._steps: int = loop["epoch_loop.automatic_optimization.optim_progress"]["optimizer"]["step"][
            "current"
        ]["completed"]
        self.is_last_batch: bool = batches["is_last_batch"] and batches["current"]["ready"] == self.batches
        is_in_batch = batches["current"]["completed"] < self.batches
        if self.is_last_batch and is_in_batch and not self.state and epochs["started"] > epochs["processed"]:
            # As Lightning does, leave out this epoch's end, whose hooks would find none of its outputs.
            epochs = dict.fromkeys(epochs, epochs["started"])
        has_ended = epochs["started"] == epochs["processed"]
        is_cut = has_ended and epochs["ready"] == epochs["started"] > 0 and not self.is_last_batch
        self.is_between_epochs: bool = has_ended and not is_cut
        self.epoch: int = epochs["processed"] - is_cut
        """The one in progress, or the next."""
        self.owes_epoch_end: bool = self.is_between_epochs and epochs["completed"] < epochs["processed"]
        self.owes_validation: bool = not has_ended and is_in_batch
        self.owes_batch_end: bool = self.owes_validation or (
            not has_ended and self.batches > 0 and self.state.get("is_validating", True)
        )

    def stock_ranks(self, length: float, count: int | None, ranks_now: int) -> int:
        """The stock trainer counts each rank's batches, and records neither the ranks nor the global batch."""
        is_whole = self.is_between_epochs or self.is_last_batch
        earlier = (self._all_batches - self.batches) / self.epoch if self.epoch else 0
        if (each := self.batches if is_whole else earlier) and math.isfinite(length):
            return max(round(length / each), 1)
        if count is None and ranks_now > 1 and self.batches:
            raise MismatchError(
                "the stock checkpoint does not tell its global batch; give the strategy that global_batch_size"
            )
        # Only a first epoch's middle is left: of one process, or of this same launch.
        return ranks_now if self._steps and count == self.batches // self._steps * ranks_now else 1

    def convert_stock(self, ranks: int, count: int, length: float) -> None:
        """Count the batches as one process would."""
        is_whole = self.is_between_epochs or self.is_last_batch
        steps = (math.ceil if is_whole else math.floor)(self.batches * ranks / count)
        if self.batches and (steps != self._steps or count % ranks):
            raise MismatchError(
                f"the stock trainer took {self._steps} steps for about {self.batches * ranks} batches, but this start "
                f"has {count} in a step; resume with the global_batch_size and the loader that it had, from the end of "
                "an epoch if it had another number of ranks"
            )
        if ranks > 1:
            self.batches = int(min(self.batches * ranks, length))
            self._all_batches *= ranks

    def set_counts(self, fit: Any) -> None:
        """As an unbroken fit would have them. None of Lightning's own ways to restart is taken."""
        for loop in (fit, fit.epoch_loop, fit.epoch_loop.val_loop):
            loop.on_iteration_done()
        for counts in (fit.epoch_progress.total, fit.epoch_progress.current):
            counts.ready = counts.started = self.epoch + (not self.is_between_epochs)
            counts.processed = counts.completed = self.epoch
        progress = fit.epoch_loop.batch_progress
        progress.reset()
        progress.total.increment_by(self._all_batches)
        progress.current.increment_by(self.batches)
        progress.is_last_batch = self.is_last_batch


def _leaves(value: Any) -> list[Any]:
    if type(value) is dict:
        return _leaves([*value, *value.values()])
    return [leaf for part in value for leaf in _leaves(part)] if type(value) in (list, tuple) else [value]


def _stored(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those that `torch.load` reads without running code, and whether they are on an accelerator."""
    kept = {}
    for name, value in values.items():
        leaves = _leaves(value)
        if all(type(leaf) in (torch.Tensor, int, float, bool, str, type(None)) for leaf in leaves):
            is_cpu = all(leaf.is_cpu for leaf in leaves if torch.is_tensor(leaf))
            kept[name] = apply_to_collection(value, torch.Tensor, lambda each: each.detach().clone()), is_cpu
    return kept


def _restored(stored: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
    return {
        name: value if is_cpu else apply_to_collection(value, torch.Tensor, torch.Tensor.to, device)
        for name, (value, is_cpu) in stored.items()
    }


def _sums(trainer: Any) -> list[dict[str, Any]]:
    return [
        {
            "hook": result.meta.fx,
            "name": result.meta.name,
            "options": {
                **{name: getattr(result.meta, name) for name in _OPTIONS},
                "reduce_fx": result.meta.reduce_fx.__name__,
                "sync_dist": result.meta.sync.should,
                "rank_zero_only": result.meta.sync.rank_zero_only,
            },
            "state": _stored(result.metric_state) if result.is_tensor else None,
        }
        for result in trainer.fit_loop.epoch_loop._results.values()
        if result.meta.on_epoch and not result.has_reset and not result.meta.fx.endswith("epoch_end")
    ]


def gather_logs(trainer: Any, attributes: Attributes) -> dict[str, Any]:
    """What the epoch has logged and measured so far, and the module's attributes that the fit has changed."""
    model, changes = trainer.lightning_module, attributes.changes()
    changed = {path[1] for paths in changes for path in paths} & vars(model).keys()
    # Lightning resets these right after the hook that saves.
    spent = {id(result.value) for result in trainer.fit_loop.epoch_loop.val_loop._results.values()}
    return {
        "monitored": _stored(trainer._logger_connector._callback_metrics),
        "attributes": _stored({name: vars(model)[name] for name in sorted(changed)}),
        "sums": _sums(trainer),
        "metrics": {
            name: _stored({**metric.metric_state, "_update_count": metric.update_count})
            for name, metric in metrics_of(model).items()
            if isinstance(metric, Metric) and metric.update_called and id(metric) not in spent
        },
        "logged_metrics": sorted(
            name
            for name, metric in metrics_of(model).items()
            for result in trainer.fit_loop.epoch_loop._results.values()
            if result.value is metric
        ),
    }


def restore_attributes(trainer: Any, logs: Mapping[str, Any]) -> None:
    vars(trainer.lightning_module).update(_restored(logs["attributes"], trainer.strategy.root_device))


def restore_logs(trainer: Any, logs: Mapping[str, Any], is_between_epochs: bool) -> None:
    model, device, results = trainer.lightning_module, trainer.strategy.root_device, trainer._results
    trainer._logger_connector._callback_metrics.update(_restored(logs["monitored"], device))
    restore_attributes(trainer, logs)
    metrics = metrics_of(model)
    for name, state in logs["metrics"].items():
        if name in metrics and not (is_between_epochs and name in logs["logged_metrics"]):
            vars(metrics[name]).update(_restored(state, device), _computed=None)
    if is_between_epochs:
        return
    for each in logs["sums"]:
        state, options = each["state"], each["options"]
        value = torch.zeros((), device=device) if state else metrics.get(options["metric_attribute"])
        if value is not None:
            results.log(
                each["hook"],
                each["name"],
                value,
                sync_dist_fn=trainer.strategy.reduce,
                batch_size=1,
                **options,
            )
            vars(results[f"{each['hook']}.{each['name']}"]).update(_restored(state or {}, device))
