"""Joining a run's ranks: its device, the default process group, and the library's collectives over it."""

from __future__ import annotations

import contextlib
import sys

import torch

from rankwise.comm import Comm
from rankwise.torch.distributed import choose_device, forgo_teardown, init_process_group
from rankwise.torch.transport import process_group_comm


def _note_failure() -> None:
    if isinstance(sys.exception(), Exception | KeyboardInterrupt):
        forgo_teardown()


def join(
    device: torch.device | str | None, timeout_s: float | None, after_closing: contextlib.ExitStack
) -> tuple[torch.device, Comm]:
    """The run closes the `Comm`, and then unwinds `after_closing`. Collective.

    A group that this makes lasts until exit, since scripts use it after the run, and later runs share it.
    """
    init_process_group(timeout=timeout_s, device=device)
    after_closing.callback(_note_failure)
    chosen = choose_device(device)
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen)
    return chosen, process_group_comm(timeout_s)
