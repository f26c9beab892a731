"""Hugging Face's `Trainer`, ending on any number of ranks on the weights that it reaches on one process."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any, Literal

import torch
import transformers
from accelerate.utils import FullyShardedDataParallelPlugin, parse_flag_from_env

from rankwise.errors import InvalidError, UnsupportedError
from rankwise.integrations.accelerate_state import join, refuse_other_engines, shard_on_cpu
from rankwise.integrations.patching import wrap
from rankwise.integrations.training import Settings, Training, require
from rankwise.integrations.transformers.evaluation import dealt_evaluation
from rankwise.integrations.transformers.loop import NEEDED, Loop, make_alone, share_weights
from rankwise.integrations.transformers.resuming import latest_whole

__all__ = ["Seq2SeqTrainer", "Trainer", "TrainerMixin"]

if TYPE_CHECKING:
    _Base = transformers.Trainer
else:
    _Base = object


def _refuse_settings(args: Any, model: Any) -> None:
    if args.auto_find_batch_size:
        raise InvalidError(
            "auto_find_batch_size would choose the batch by each GPU's memory, and the weights with it; set "
            "per_device_train_batch_size and global_batch_size yourself"
        )
    if args.n_gpu > 1:
        raise InvalidError(
            f"this one process sees {args.n_gpu} GPUs, so Trainer would use DataParallel; launch it with torchrun, or "
            "choose one GPU with CUDA_VISIBLE_DEVICES"
        )
    if getattr(model, "is_distributed_loading_by_transformers", False):
        raise UnsupportedError(
            "a model that from_pretrained has distributed reduces its own gradients; load it plainly, and give "
            "TrainingArguments fsdp=True"
        )
    if getattr(args, "precompute_ref_log_probs", False):
        raise UnsupportedError(
            "precompute_ref_log_probs fills the last batches by the number of ranks, and they round differently; turn "
            "it off"
        )
    if hasattr(args, "max_completion_length"):  # TRL's trainers that generate have it.
        raise UnsupportedError(
            "this trainer keeps each rank's generations from one step to the next, so its weights depend on the number "
            "of ranks; use it without rankwise"
        )


class TrainerMixin(_Base):
    """Gives the promise to a subclass of `Trainer`, as in `class Ours(TrainerMixin, SFTTrainer): pass`.

    A step has `global_batch_size` samples on any number of ranks. Without it, a step has what the stock trainer would
    take at the first start, and checkpoints keep that. While it trains, `args.gradient_accumulation_steps` is the
    count for one process. Inside `training_step`, `prediction_step` and `compute_metrics`, Accelerate sees one process.

    `torch_compile` compiles for each shape. If batches have many, set `ACCELERATE_DYNAMO_USE_DYNAMIC=true`.

    On SIGTERM or SIGUSR1 it finishes the step, saves a checkpoint, and raises `SystemExit(rankwise.EXIT_STOPPED)`.
    The other keywords are as for `rankwise.torch.Run`.
    """

    _rankwise_training: Training | None = None

    def __init__(
        self,
        *arguments: Any,
        global_batch_size: int | None = None,
        sum_order: Literal["serial", "tree"] = "serial",
        deterministic: bool | Literal["warn"] = True,
        threads: int = 1,
        **named: Any,
    ) -> None:
        require("transformers", transformers.__version__, transformers.Trainer, NEEDED)
        self._rankwise_settings = Settings(global_batch_size, sum_order, deterministic, threads)
        super().__init__(*arguments, **named)

    def create_accelerator_and_postprocess(self) -> None:
        """Also joins the launcher's ranks where Accelerate would leave each alone, as on CPUs."""
        args: Any = self.args
        shards = bool(args.fsdp) or parse_flag_from_env("ACCELERATE_USE_FSDP")
        asked = args.fsdp_plugin_args or {}
        # It is told only the version, since the other settings of FSDP1 may fail first, and less clearly.
        version = FullyShardedDataParallelPlugin(fsdp_version=asked.get("fsdp_version")) if shards else None
        refuse_other_engines(args.deepspeed, version, args.parallelism_config)
        if join(args.use_cpu, shards):
            args.use_cpu |= not torch.cuda.is_available()
            del args._setup_devices
            _ = args.device  # Reading it makes Accelerate's state anew.
        _refuse_settings(args, self.model)
        super().create_accelerator_and_postprocess()
        refuse_other_engines(parallelism=self.accelerator.parallelism_config)
        shard_on_cpu(self.accelerator, FullyShardedDataParallelPlugin(**asked) if shards else None)
        self.is_fsdp_enabled = shards
        # Left to itself, each rank would switch to dynamic shapes at another batch.
        compiling = self.accelerator.state.dynamo_plugin
        compiling.dynamic = bool(compiling.dynamic)

    def train(self, resume_from_checkpoint: str | bool | None = None, *arguments: Any, **named: Any) -> Any:
        """`resume_from_checkpoint=True` passes over a checkpoint that a kill has cut short."""
        if resume_from_checkpoint is True:
            resume_from_checkpoint = latest_whole(str(self.args.output_dir)) or True
        return super().train(resume_from_checkpoint, *arguments, **named)

    def evaluate(self, *arguments: Any, **named: Any) -> Any:
        """The loader is made as for one process."""
        with contextlib.ExitStack() as undo:
            wrap(undo, self, get_eval_dataloader=make_alone)
            return super().evaluate(*arguments, **named)

    def predict(self, *arguments: Any, **named: Any) -> Any:
        """The loader is made as for one process."""
        with contextlib.ExitStack() as undo:
            wrap(undo, self, get_test_dataloader=make_alone)
            return super().predict(*arguments, **named)

    def _inner_training_loop(
        self,
        batch_size: int | None = None,
        args: Any = None,
        resume_from_checkpoint: str | None = None,
        trial: Any = None,
        ignore_keys_for_eval: list[str] | None = None,
    ) -> Any:
        _refuse_settings(self.args, self.model)
        with contextlib.ExitStack() as undo:
            training = undo.enter_context(Training(self._rankwise_settings, self.args.device, self.args.seed))
            undo.callback(delattr, self, "_rankwise_training")
            self._rankwise_training = training
            Loop(self, training, resume_from_checkpoint, trial, undo)
            return super()._inner_training_loop(
                batch_size, args, resume_from_checkpoint, trial, ignore_keys_for_eval
            )

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        """Each rank computes its share of the batches, and all get the results that one process would."""
        with contextlib.ExitStack() as undo:
            if (training := self._rankwise_training) is None:
                training = Training(
                    self._rankwise_settings, self.args.device, self.args.seed, catches_signal=False
                )
                undo.enter_context(training)
                share_weights(self, training)
            batches = undo.enter_context(
                dealt_evaluation(self, training, dataloader, prediction_loss_only, ignore_keys)
            )
            return super().evaluation_loop(
                batches, description, prediction_loss_only, ignore_keys, metric_key_prefix
            )


class Trainer(TrainerMixin, transformers.Trainer):
    """`transformers.Trainer`, with the keywords of `TrainerMixin`."""


class Seq2SeqTrainer(TrainerMixin, transformers.Seq2SeqTrainer):
    """`transformers.Seq2SeqTrainer`, with the keywords of `TrainerMixin`."""
