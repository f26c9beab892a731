"""Megatron-LM's global variables, for a program that has a process group and keeps its own loop."""

from __future__ import annotations

from typing import Any

from rankwise import globals as _globals
from rankwise.options import Options
from rankwise.run import Run
from rankwise.torch.distributed import init_process_group
from rankwise.torch.scratch import Scratch
from rankwise.torch.transport import process_group_comm

__all__ = ["set_global_variables"]


def set_global_variables(args: Options | None = None, /, **arguments: Any) -> Run:
    """`rankwise.globals.set_global_variables` over the default process group, with tensors for buffers."""
    _globals._check_unset()
    init_process_group()
    comm = process_group_comm()
    try:
        run = _globals.set_global_variables(args, comm=comm, **arguments)
    except BaseException as error:
        comm.__exit__(None, error, None)
        raise
    run._owns_comm, run.scratch = True, Scratch()
    return run
