"""rankwise for PyTorch."""

from rankwise.torch.attached import load_weights
from rankwise.torch.distributed import (
    get_rank,
    get_world_size,
    init_process_group,
    is_initialized,
    local_device,
)
from rankwise.torch.generators import preserved, seed_all
from rankwise.torch.metrics import Metrics
from rankwise.torch.run import Run
from rankwise.torch.run_globals import set_global_variables
from rankwise.torch.scratch import Scratch
from rankwise.torch.step import Step
from rankwise.torch.transport import process_group_comm

__all__ = [
    "Metrics",
    "Run",
    "Scratch",
    "Step",
    "get_rank",
    "get_world_size",
    "init_process_group",
    "is_initialized",
    "load_weights",
    "local_device",
    "preserved",
    "process_group_comm",
    "seed_all",
    "set_global_variables",
]
