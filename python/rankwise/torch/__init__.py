"""rankwise for PyTorch."""

from rankwise.torch.distributed import (
    get_rank,
    get_world_size,
    init_process_group,
    is_initialized,
    local_device,
)
from rankwise.torch.generators import preserved, seed_all

__all__ = [
    "get_rank",
    "get_world_size",
    "init_process_group",
    "is_initialized",
    "local_device",
    "preserved",
    "seed_all",
]
