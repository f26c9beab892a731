"""Megatron-LM's global variables, for a program that has a process group and keeps its own loop."""

from __future__ import annotations

from typing import Any

from rankwise.comm import Comm
from rankwise.globals import set_up
from rankwise.options import Options
from rankwise.run import Run
from rankwise.torch.distributed import init_process_group
from rankwise.torch.scratch import Scratch
from rankwise.torch.transport import process_group_comm

__all__ = ["set_global_variables"]


class _RunInGroup(Run):
    def _join(self, timeout_s: float | None) -> Comm:
        init_process_group(timeout=timeout_s)
        return process_group_comm(timeout_s)


def set_global_variables(args: Options | None = None, /, **arguments: Any) -> Run:
    """`rankwise.globals.set_global_variables` over the default process group, with tensors for buffers."""
    run = set_up(_RunInGroup, args, arguments)
    run.scratch = Scratch()
    return run
