"""One process-wide run, behind the functions of Megatron-LM's global variables."""

from __future__ import annotations

import json
import os
from typing import Any

from rankwise.auto_resume import AutoResume
from rankwise.errors import InvalidError, StateError
from rankwise.options import Option, Options
from rankwise.run import Run, resolve_options
from rankwise.signals import SignalHandler
from rankwise.tensorboard import TensorBoard
from rankwise.timers import Timers

__all__ = [
    "WANDB_OPTIONS",
    "get_adlr_autoresume",
    "get_args",
    "get_current_global_batch_size",
    "get_global_memory_buffer",
    "get_num_microbatches",
    "get_run",
    "get_signal_handler",
    "get_tensorboard_writer",
    "get_timers",
    "get_tokenizer",
    "get_wandb_writer",
    "rebuild_tokenizer",
    "set_args",
    "set_global_variables",
    "unset_global_variables",
    "update_num_microbatches",
]

WANDB_OPTIONS = (
    Option("wandb_project", str, None, "The project to log to. Unset, nothing is.", group="Weights & Biases"),
    Option("wandb_exp_name", str, None, "The run's name there, which a project needs."),
    Option("wandb_entity", str, None, "The user or team that owns the project."),
    Option("wandb_save_dir", str, None, "For the client's files. Unset, wandb/ in --run-dir.", metavar="DIR"),
)
"""Megatron's options for `get_wandb_writer`. To take them as flags, give them to `Options.for_run`."""

_run: Run | None = None
_wandb_run: Any = None
_signal_handler: SignalHandler | None = None


def set_global_variables(args: Options | None = None, /, **arguments: Any) -> Run:
    """Open the process-wide run, with the arguments of `Run` and any of `WANDB_OPTIONS`. Collective."""
    return set_up(Run, args, arguments)


def set_up(kind: type[Run], args: Options | None, arguments: dict[str, Any]) -> Run:
    global _run, _signal_handler
    if _run is not None:
        raise StateError("the global variables are already set up; call unset_global_variables() first")
    given = args is not None and "wandb_project" in args
    if not given and any(option.name in arguments for option in WANDB_OPTIONS):
        args = resolve_options(args, {}).declare(*WANDB_OPTIONS)
    run = _run = kind(args, **arguments)
    if run.options.exit_signal_handler:
        _signal_handler = SignalHandler(*run.options.exit_signal, comm=run.comm)
    return run


def unset_global_variables() -> None:
    """Close the process-wide run, if there is one, so that another can be set up. Collective."""
    global _run, _signal_handler, _wandb_run
    run, handler, _run, _signal_handler = _run, _signal_handler, None, None
    wandb_run, _wandb_run = _wandb_run, None
    if handler is not None:
        handler.release()
    if run is not None:
        run.close()
    if wandb_run is not None:
        wandb_run.finish()


def get_run() -> Run:
    """The process-wide run. Like every getter here, it raises `StateError` before set-up."""
    if _run is None:
        raise StateError("the global variables are not set up; call set_global_variables() first")
    return _run


def get_args() -> Options:
    return get_run().options


def set_args(args: Options) -> None:
    """Replace the options. What was set up from the old ones stays as it is."""
    get_run().set_options(args)


def get_num_microbatches() -> int:
    """This rank's micro-batches in the current step."""
    return get_run().current_step.batch.local_count


def get_current_global_batch_size() -> int:
    return get_run().current_step.batch_size


def update_num_microbatches(consumed_samples: int, consistency_check: bool = True) -> None:
    """Move the batch schedule. With the check, a batch that the ranks cannot share evenly is an error."""
    get_run().seek(consumed_samples, consistency_check)


def get_timers() -> Timers:
    return get_run().timers


def get_tensorboard_writer() -> TensorBoard | None:
    """None on every rank but the last, and without a directory to write to."""
    run = get_run()
    return run.tensorboard if run.rank == run.world_size - 1 else None


def get_wandb_writer() -> Any:
    """The `wandb` module, whose run the first call starts. None on every rank but the last, and without a project.

    The run's options, without credentials, are its config.
    """
    global _wandb_run
    run = get_run()
    project, name, entity, folder = (getattr(run.options, option.name, None) for option in WANDB_OPTIONS)
    if project and not name:
        raise InvalidError("wandb_project is set, but its run has no name; give wandb_exp_name")
    if not project or run.rank != run.world_size - 1:
        return None
    import wandb

    if _wandb_run is None:
        if not folder and run.options.run_dir:
            folder = os.path.join(run.options.run_dir, "wandb")
        if folder:
            os.makedirs(folder, exist_ok=True)
        config = {key.replace("-", "_"): value for key, value in json.loads(run.options.to_json()).items()}
        _wandb_run = wandb.init(entity=entity or None, project=project, name=name, dir=folder, config=config)
    return wandb


def get_global_memory_buffer() -> Any:
    """The scratch buffers, whose `get_tensor(shape, dtype, name)` is Megatron's."""
    return get_run().scratch


def get_tokenizer() -> Any:
    tokenizer = get_run().tokenizer
    if tokenizer is None:
        raise StateError("the run has no tokenizer; set the option vocab_file, or give it one")
    return tokenizer


def rebuild_tokenizer(args: Options | None = None) -> Any:
    """Build the tokenizer afresh, after making `args` the options if they are given."""
    if args is not None:
        set_args(args)
    get_run().rebuild_tokenizer()
    return get_tokenizer()


def get_adlr_autoresume() -> AutoResume | None:
    """The object that was given or found through SUBMIT_SCRIPTS. Slurm's requeue needs none."""
    return get_run().auto_resume


def get_signal_handler() -> SignalHandler:
    get_run()
    if _signal_handler is None:
        raise StateError("the run has no signal handler; set the option exit_signal_handler")
    return _signal_handler
