"""Hugging Face's `Accelerator`, ending on any number of ranks on the weights that it reaches on one process.

**The loop.** Each batch of a prepared loader is a micro-batch, and a step's are dealt among the ranks. So a step takes
one iteration or several, and the optimizer, the schedulers and clipping act only in its last, where `sync_gradients` is
true, with or without `accumulate`. Whatever else a script does once a step, such as counting it or moving an average of
the weights, belongs under `if accelerator.sync_gradients`. Arithmetic on the weights in another iteration is refused,
but a counter of the script's own cannot be seen. A rank that has no micro-batch in a step's last iteration gets a
filler, which leaves no trace in gradients, buffers or anything that is gathered.

A loader trains once the script calls `accelerator.backward` for its first batch. Each of its batches then needs one
such call, and each step an update. `len(loader)` counts `gradient_accumulation_steps` for each step on any layout, so
schedules and `skip_first_batches` can be computed from it as usual.

**Schedulers** step once a step, so count their lengths in steps. Where a script has multiplied those of a `LambdaLR`,
such as transformers' schedules, by `num_processes`, that factor is taken out again. Other numbers that it computes from
`num_processes`, such as a learning rate, are its own affair.

**Evaluation.** Any other loader gives each rank every `num_processes`th batch. `gather`, `gather_for_metrics` and
`reduce` leave fillers out, so that what they give, joined over the loop, is what one process gets. A loop that has not
gathered by its last iteration gets no filler there, and can add up its sums afterwards. A loader that the main process
starts alone gives it every batch, provided that the others next call this class, and not torch.distributed.

**Checkpoints** hold the place in the epoch, and the loader goes on from there after `load_state`, whatever number
`skip_first_batches` is given. Every loader draws from the global generator when it starts, so an evaluation changes the
next shuffle. The checkpoint's rankwise.json is therefore rewritten when the next step begins, and a resume may repeat
the evaluations around the save or leave them out. docs/limits.md says what holds if no step followed.
"""

from __future__ import annotations

import contextlib
import inspect
import os
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import accelerate
import torch
from accelerate.utils import FullyShardedDataParallelPlugin, parse_flag_from_env
from torch.utils.data import DataLoader

import rankwise.torch as rwt
from rankwise.errors import InvalidError, StateError, UnsupportedError
from rankwise.integrations.accelerate import gathering, resuming, schedulers
from rankwise.integrations.accelerate.loader import DealtLoader, skip_first_batches
from rankwise.integrations.accelerate.loop import Loop
from rankwise.integrations.accelerate.optimizer import watch
from rankwise.integrations.accelerate_state import alone, join, refuse_other_engines, shard_on_cpu
from rankwise.integrations.patching import replace
from rankwise.integrations.training import Settings, require

__all__ = ["Accelerator", "skip_first_batches"]

_NEEDED = "_prepare_fsdp2 _prepare_one gather_for_metrics is_fsdp2 prepare_data_loader prepare_model prepare_scheduler"


def _refuse_automatic_batch() -> None:
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_qualname.startswith("find_executable_batch_size."):
            raise InvalidError(
                "find_executable_batch_size would choose the batch by each GPU's memory, and the weights with it; set "
                "the loader's batch_size and global_batch_size yourself"
            )


class Accelerator(accelerate.Accelerator):  # type: ignore[misc]
    """A step has `global_batch_size` samples on any number of ranks, and the loss is divided by its micro-batches.

    Without it, a step has what the stock class would take at the first start, and checkpoints keep that. The trace goes
    to `project_dir`. The other keywords are as for `rankwise.torch.Run`, and hold from `prepare` to `end_training`.

    On SIGTERM or SIGUSR1 it finishes the step, calls `save_state`, and raises `SystemExit(rankwise.EXIT_STOPPED)`.
    Unless checkpoints are named automatically, the folder is `step_N`, beside the latest one or in `project_dir`.
    """

    _loop: Loop | None = None
    flag_tensor: torch.Tensor | None

    def __init__(
        self,
        *arguments: Any,
        global_batch_size: int | None = None,
        sum_order: Literal["serial", "tree"] = "serial",
        deterministic: bool | Literal["warn"] = True,
        threads: int = 1,
        **named: Any,
    ) -> None:
        require("accelerate", accelerate.__version__, accelerate.Accelerator, _NEEDED)
        self._settings = Settings(global_batch_size, sum_order, deterministic, threads)
        named = inspect.signature(super().__init__).bind(*arguments, **named).arguments
        plugin = named.get("fsdp_plugin")
        if plugin is None and parse_flag_from_env("ACCELERATE_USE_FSDP"):
            plugin = named["fsdp_plugin"] = FullyShardedDataParallelPlugin()
        deepspeed = named.get("deepspeed_plugin") or named.get("deepspeed_plugins")
        refuse_other_engines(deepspeed, plugin, named.get("parallelism_config"))
        if join(named.get("cpu") or parse_flag_from_env("ACCELERATE_USE_CPU"), plugin is not None):
            named["cpu"] = named.get("cpu") or not torch.cuda.is_available()
        super().__init__(**named)
        refuse_other_engines(parallelism=self.parallelism_config)
        shard_on_cpu(self, plugin)
        if self.fp8_enabled:
            raise UnsupportedError("fp8 scales by what each rank has seen of late; use bf16 or fp16")
        if not self.gradient_state.sync_with_dataloader:
            raise UnsupportedError("a step cannot span two epochs; leave sync_with_dataloader=True")

    def _opened(self) -> Loop:
        if self._loop is None or self._loop.is_closed:
            self._loop = Loop(self, self._settings)
        return self._loop

    @property
    def _open(self) -> Loop | None:
        return None if self._loop is None or self._loop.is_closed else self._loop

    @property
    def completed_steps(self) -> int:
        """The steps whose gradients have been summed, also before a resume."""
        if self._loop is None:
            return 0
        self._loop.habits.note_question()
        return self._loop.completed_steps

    @property
    def completed_epochs(self) -> int:
        """After `load_state`, the number of the epoch with which to go on."""
        place = self._loop.place if self._loop else None
        return 0 if place is None else place.epoch + place.is_last

    @property
    def step_loss(self) -> float | None:
        """The mean of the losses that `backward` was given in the latest step, which is the same on any layout."""
        losses = self._loop.losses if self._loop else []
        return sum(losses) / len(losses) if losses else None

    @property
    def num_processes(self) -> int:
        """As the stock class's. Until the first step, products of it can be told from other integers."""
        size: int = self.state.num_processes
        return size if size == 1 or (self._loop and self._loop.losses) else schedulers.traced(size)

    @property
    def sync_gradients(self) -> bool:
        """Whether this iteration is its step's last."""
        if self._loop:
            self._loop.habits.note_question()
        return bool(self.gradient_state.sync_gradients)

    @sync_gradients.setter
    def sync_gradients(self, value: bool) -> None:
        if value != self.gradient_state.sync_gradients:
            raise StateError(
                "rankwise decides where a step ends; give global_batch_size, and only read sync_gradients"
            )

    def prepare(self, *objects: Any, device_placement: Any = None) -> Any:
        """Also gives every rank rank 0's weights. Collective."""
        loop = self._opened()
        for model in objects if self.is_fsdp2 else ():
            # With that setting only rank 0 has any weights, and Accelerate sends them.
            if isinstance(model, torch.nn.Module) and not self.state.fsdp_plugin.cpu_ram_efficient_loading:
                loop.share_weights(model)
        return super().prepare(*objects, device_placement=device_placement)

    def prepare_model(self, model: Any, device_placement: Any = None, evaluation_mode: bool = False) -> Any:
        """No DistributedDataParallel is put around it."""
        if self.is_fsdp2 and not evaluation_mode:
            return super().prepare_model(model, device_placement)
        model = super().prepare_model(model, device_placement, evaluation_mode=True)
        if not evaluation_mode:
            self._opened().share_weights(model)
        return model

    def prepare_data_loader(self, data_loader: Any, *arguments: Any, **named: Any) -> DataLoader[Any]:
        """Make it as for one process."""
        if isinstance(data_loader, DealtLoader):
            return data_loader
        _refuse_automatic_batch()
        loop = self._opened()
        with contextlib.ExitStack() as undo, alone(as_first=True):
            replace(undo, self.state, "device_mesh", None)
            replace(undo, self.dataloader_config, "use_stateful_dataloader", False)
            whole = super().prepare_data_loader(data_loader, *arguments, **named)
        self._dataloaders[-1] = DealtLoader(whole, loop)
        return self._dataloaders[-1]  # type: ignore[no-any-return]

    def prepare_optimizer(self, optimizer: Any, device_placement: Any = None) -> Any:
        """It acts only in a step's last iteration."""
        prepared = super().prepare_optimizer(optimizer, device_placement)
        if self.has_lomo_optimizer:
            raise UnsupportedError(
                "LOMO updates the weights before the gradients are summed; use another optimizer"
            )
        return watch(prepared, self._opened())

    def prepare_scheduler(self, scheduler: Any) -> Any:
        """It steps once a step."""
        prepared = super().prepare_scheduler(scheduler)
        prepared.split_batches = True
        self._opened().schedulers.resize(prepared.scheduler)
        return prepared

    @contextlib.contextmanager
    def accumulate(self, *models: Any) -> Iterator[None]:
        """The loader knows where a step ends, so a script may leave this out."""
        with self._open.accumulating() if self._open else contextlib.nullcontext():
            yield

    def no_sync(self, model: Any) -> contextlib.AbstractContextManager[None]:
        """Does nothing."""
        return contextlib.nullcontext()

    def join_uneven_inputs(self, *_: Any, **__: Any) -> contextlib.AbstractContextManager[None]:
        """Does nothing, since fillers even the ranks out."""
        return contextlib.nullcontext()

    def backward(self, loss: torch.Tensor, **named: Any) -> None:
        """After it, in a step's last iteration, `.grad` holds the sum over all its micro-batches. Collective."""
        with self._opened().backward(loss) as count, contextlib.ExitStack() as undo:
            state = self.gradient_state
            replace(undo, state, "plugin_kwargs", state.plugin_kwargs | {"num_steps": count})
            super().backward(loss, **named)

    def unscale_gradients(self, optimizer: Any = None) -> None:
        """Acts only in a step's last iteration."""
        if self._may_act("unscale_gradients()"):
            super().unscale_gradients(optimizer)

    def clip_grad_norm_(self, parameters: Any, max_norm: float, norm_type: float = 2) -> Any:
        """Acts only in a step's last iteration, and gives 0 in the others."""
        if not self._may_act("clip_grad_norm_()"):
            return torch.zeros((), device=self.device)
        if not self.is_fsdp2:
            return super().clip_grad_norm_(parameters, max_norm, norm_type)
        self.unscale_gradients()
        return rwt.clip_grad_norm_(parameters, max_norm, norm_type)

    def clip_grad_value_(self, parameters: Any, clip_value: float) -> None:
        """Acts only in a step's last iteration."""
        if self._may_act("clip_grad_value_()"):
            super().clip_grad_value_(parameters, clip_value)

    def _may_act(self, call: str) -> bool:
        return self._open is None or self._open.habits.may_act(call)

    def gather(self, tensor: Any) -> Any:
        """The ranks' tensors, joined in the order of their batches, without fillers. Their lengths may differ."""
        return gathering.joined(self._loop, tensor) if self._loop else super().gather(tensor)

    def gather_for_metrics(self, input_data: Any, use_gather_object: bool = False) -> Any:
        """As `gather`, also for lists of any objects."""
        if self._loop is None:
            return super().gather_for_metrics(input_data, use_gather_object)
        with contextlib.ExitStack() as undo, alone():
            replace(undo, self, "gather", lambda tensors: tensors)
            own = super().gather_for_metrics(input_data, use_gather_object)
        return gathering.joined(self._loop, own, use_gather_object)

    def reduce(self, tensor: Any, reduction: str = "sum", scale: float = 1.0) -> Any:
        """In the order of the ranks' batches, without fillers. As with the stock class, only XLA has a `scale`."""
        if self._loop is None:
            return super().reduce(tensor, reduction, scale)
        return gathering.reduced(self._loop, tensor, reduction)

    def pad_across_processes(self, tensor: Any, *arguments: Any, **named: Any) -> Any:
        """As the stock class's. The padding depends on which batches meet, so a metric must ignore it."""
        if self._loop and not self._loop.meets("pad_across_processes()"):
            return tensor
        return super().pad_across_processes(tensor, *arguments, **named)

    def check_trigger(self) -> bool:
        """False until the step's last iteration."""
        if self._open is None:
            return bool(super().check_trigger())
        self._open.habits.note_question()
        if self._open.is_in_pass:
            return False
        is_set, self.flag_tensor = self.flag_tensor is not None, None
        return any(self._open.meet("check_trigger()", is_set)) if self._open.is_together else is_set

    def wait_for_everyone(self) -> None:
        """Ranks that are elsewhere are named in an error."""
        if self._open is None:
            super().wait_for_everyone()
        else:
            self._open.check_leaving("wait_for_everyone()")
            self._open.meet("wait_for_everyone()")

    def log(self, values: dict[str, Any], step: int | None = None, log_kwargs: Any = None) -> None:
        """This rank's latest loss is logged as one process would have it, as that of the step's last micro-batch."""
        super().log(gathering.with_last_loss(self._loop, values) if self._loop else values, step, log_kwargs)

    def skip_first_batches(self, dataloader: Any, num_batches: int = 0) -> Any:
        """`num_batches` counts as `len(dataloader)` does."""
        return skip_first_batches(dataloader, num_batches)

    def save_state(self, output_dir: Any = None, safe_serialization: bool = True, **named: Any) -> Any:
        """Also writes rankwise.json. As with the stock class, the main process may call it alone."""
        if (loop := self._open) is None:
            return super().save_state(output_dir, safe_serialization, **named)
        # Our file comes first, so that a checkpoint that was cut short is never taken for one of the stock class's.
        hook = self.register_save_state_pre_hook(lambda _, __, folder: loop.saves.write(Path(folder)))
        with hook, loop.saving():
            return super().save_state(output_dir, safe_serialization, **named)

    def load_state(self, input_dir: Any = None, load_kwargs: Any = None, **named: Any) -> None:
        """Of any number of ranks, also what the stock class has saved. Collective."""
        loop, folders = self._opened(), list[Path]()
        loop.settle("load_state()")
        loop.saves.withdraw()
        with self.register_load_state_pre_hook(lambda _, folder: folders.append(Path(os.fspath(folder)))):
            super().load_state(input_dir, load_kwargs, **named)
        resuming.read(loop, folders[0])

    def end_training(self) -> None:
        """Also ends the trace and puts torch's settings back, which otherwise happens at exit. Collective."""
        if self._open:
            self._open.close()
        super().end_training()
