"""A strategy for Lightning, ending on any number of ranks on the weights that its trainer reaches on one process."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

import torch

import rankwise.torch as rwt
from rankwise.integrations.lightning import packages, refusals, resuming
from rankwise.integrations.lightning.session import Session
from rankwise.integrations.training import Settings

__all__ = ["RankwiseStrategy"]

if TYPE_CHECKING:
    from lightning.pytorch.strategies import DDPStrategy as _Base
else:
    _Base = object


class RankwiseStrategy(_Base):
    """As in `Trainer(strategy=RankwiseStrategy(global_batch_size=64))`, of `lightning` or of `pytorch_lightning`.

    A step has `global_batch_size` samples on any number of ranks. Without it, a step has what `DDPStrategy` would
    take at the first start, and checkpoints keep that. `sum_order`, `deterministic` and `threads` are as for
    `rankwise.torch.Run`, and the other keywords are `DDPStrategy`'s.

    Every rank goes through all batches as one process would, but computes only its share. So `batch_idx`,
    `accumulate_grad_batches` and whatever counts batches are those of one process, every rank has all logged values,
    metrics and predictions, and `self.all_gather` and `sync_dist` see one process. Of what a step does to the module's
    attributes, the other ranks learn its calls of torchmetrics objects and what it appends to lists. After any other
    change, an evaluation has each rank compute all batches, and a training on several ranks is refused if the module
    or a callback reads that attribute. One that none reads, such as a count of calls, covers only its rank's share.

    All of a step's micro-batches are computed before the first one's `on_train_batch_end`. So in these ways all layouts
    equal each other, but not the stock trainer:

    - What `on_train_batch_end` changes reaches `training_step` in the next step.
    - A validation in the middle of a step sees batch norm's statistics of the whole step.
    - In `on_after_backward`, `.grad` is that micro-batch's alone.
    - In `training_step`, those lists and a metric's `compute()` lack the step's other micro-batches.
    - `on_before_zero_grad` precedes the step's first forward pass, and checkpoints follow `on_train_batch_end`.

    In an evaluation's step those lists lack the batches that other ranks are computing, so limit what you collect by
    `batch_idx`, and not by a list's length. Of submodules' plain attributes, only those are watched that a training
    step computes from their own last value, such as a count; on several ranks they are refused.

    On SIGTERM or SIGUSR1 it finishes the step, saves a checkpoint that `ckpt_path="hpc"` finds, and raises
    `SystemExit(rankwise.EXIT_STOPPED)`. On Slurm's requeue signal it also requeues the job.
    """

    _session: Session | None = None

    def __new__(cls, *_: Any, **__: Any) -> Self:
        packages.register(RankwiseStrategy)
        made: Self = object.__new__(packages.within(cls, packages.in_use()[0]))
        return made

    def __init__(
        self,
        global_batch_size: int | None = None,
        *,
        sum_order: Literal["serial", "tree"] = "serial",
        deterministic: bool | Literal["warn"] = True,
        threads: int = 1,
        **named: Any,
    ) -> None:
        self._settings = Settings(global_batch_size, sum_order, deterministic, threads)
        self._last_fit: dict[str, Any] | None = None
        refusals.check_keywords(named)
        super().__init__(**named)

    @property
    def accelerator(self) -> Any:
        return self._accelerator

    @accelerator.setter
    def accelerator(self, accelerator: Any) -> None:
        """A trainer gives it first, and so tells which package it is from."""
        self._accelerator = accelerator
        self.__class__ = packages.within(type(self), packages.of(accelerator))

    def __reduce__(self) -> tuple[Any, ...]:
        state = {name: value for name, value in self.__getstate__().items() if name != "_session"}
        return packages.blank, (packages.plain(type(self)), packages.of(self).name), state

    def set_world_ranks(self) -> None:
        """Under torchrun, the launcher's numbers prevail over the trainer's `devices` and `num_nodes`."""
        environment = packages.of(self).load("plugins.environments").TorchElasticEnvironment
        if isinstance(self.cluster_environment, environment) and "LOCAL_WORLD_SIZE" in os.environ:
            ranks, devices = int(os.environ["LOCAL_WORLD_SIZE"]), self.parallel_devices or []
            self.parallel_devices = (devices * ranks if devices[0].type == "cpu" else devices)[:ranks]
            self.num_nodes = int(os.environ["WORLD_SIZE"]) // ranks
        super().set_world_ranks()

    def setup_environment(self) -> None:
        assert self.lightning_module is not None
        trainer = self.lightning_module.trainer
        refusals.check_trainer(trainer)
        with rwt.preserved():  # DDPStrategy seeds again, which the strategy for one process does not.
            super().setup_environment()
        self._session = Session(trainer, self._settings)

    def setup(self, trainer: Any) -> None:
        refusals.check_model(trainer)
        super().setup(trainer)
        refusals.check_optimizers(self.optimizers)

    def configure_ddp(self) -> None:
        """No wrapper sums the gradients."""
        assert self._session is not None and self.model is not None
        self._session.training.passes.share_weights(self.model)

    def process_dataloader(self, dataloader: object) -> object:
        """Every rank's workers are seeded as one process's are."""
        packages.of(self).load("trainer.connectors.data_connector")._auto_add_worker_init_fn(dataloader, 0)
        return dataloader

    def reduce(self, tensor: torch.Tensor, group: Any = None, reduce_op: Any = "mean") -> torch.Tensor:
        """While the loops run, every rank has the whole value already."""
        return tensor if self._is_in_loops() else super().reduce(tensor, group, reduce_op)

    def all_gather(self, tensor: torch.Tensor, group: Any = None, sync_grads: bool = False) -> torch.Tensor:
        """While the loops run, it gives what it would on one rank."""
        if not self._is_in_loops():
            return super().all_gather(tensor, group, sync_grads)
        return (tensor if sync_grads else tensor.detach()).unsqueeze(0)

    def _is_in_loops(self) -> bool:
        return self._session is not None and self._session.is_in_loops

    def reduce_boolean_decision(self, decision: bool, all: bool = True) -> bool:
        if self._session is None:
            return super().reduce_boolean_decision(decision, all)
        decisions = self._session.training.gather(bool(decision), "agreeing on a decision")
        return False not in decisions if all else True in decisions

    def barrier(self, name: str | None = None) -> None:
        """Before `setup`, which may split the data at random, every rank gets rank 0's generators."""
        if name == "pre_setup" and self._session is not None:
            self._session.training.share_generators()
        super().barrier(name)

    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        super().load_model_state_dict(checkpoint, strict)
        if self._session is not None and self._session.fit is not None:
            self._session.fit.resume_from(checkpoint)

    def save_checkpoint(self, checkpoint: dict[str, Any], filepath: Any, storage_options: Any = None) -> None:
        """Adds what an exact resume needs, under the key "rankwise"."""
        fit = self._session and self._session.fit
        if fit:
            fit.compare_weights()
        if "optimizer_states" in checkpoint and (state := fit.state_dict() if fit else self._last_fit):
            checkpoint = {**checkpoint, resuming.KEY: state}
        super().save_checkpoint(checkpoint, filepath, storage_options)

    def _close(self, error: BaseException | None) -> None:
        session, self._session = self._session, None
        if session is None:
            return
        try:
            self._last_fit = session.fit.state_dict() if session.fit else self._last_fit
        finally:
            session.close(error)

    def on_exception(self, exception: BaseException) -> None:
        self._close(exception)

    def teardown(self) -> None:
        self._close(None)
        super().teardown()


packages.register(RankwiseStrategy)
