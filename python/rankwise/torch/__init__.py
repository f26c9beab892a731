"""rankwise for PyTorch: `Run`, and pieces that each work alone in an existing loop."""

from rankwise.torch import environment, init, rng
from rankwise.torch.attached import load_weights
from rankwise.torch.data import DistributedSampler, Order, SeededDataset, get_worker_init_fn
from rankwise.torch.data.dealer import Dealer, Hand
from rankwise.torch.distributed import (
    get_rank,
    get_world_size,
    init_process_group,
    is_initialized,
    local_device,
)
from rankwise.torch.documents import collate_documents
from rankwise.torch.generators import generator_states, preserved, seed_all, set_generator_states
from rankwise.torch.gpu import time_on_gpu
from rankwise.torch.gradients import GradientSum
from rankwise.torch.gradients.clipping import clip_grad_norm_
from rankwise.torch.gradients.metrics import Metrics
from rankwise.torch.layout import shard_of
from rankwise.torch.masking import Dropout, dropout, key_tensor
from rankwise.torch.materialize import init_module
from rankwise.torch.rng import (
    determinate_rng,
    enable_auto_rand_ctrl,
    init_auto_parallel_rng,
    is_enable_auto_rand_ctrl,
    parallel_manual_seed,
    rng_state,
)
from rankwise.torch.run import Run
from rankwise.torch.run.passes import Passes
from rankwise.torch.run_globals import set_global_variables
from rankwise.torch.scratch import Scratch
from rankwise.torch.seeds import Seeds
from rankwise.torch.step import Step
from rankwise.torch.transport import process_group_comm

__all__ = [
    "Dealer",
    "DistributedSampler",
    "Dropout",
    "GradientSum",
    "Hand",
    "Metrics",
    "Order",
    "Passes",
    "Run",
    "Scratch",
    "SeededDataset",
    "Seeds",
    "Step",
    "clip_grad_norm_",
    "collate_documents",
    "determinate_rng",
    "dropout",
    "enable_auto_rand_ctrl",
    "environment",
    "generator_states",
    "get_rank",
    "get_worker_init_fn",
    "get_world_size",
    "init",
    "init_auto_parallel_rng",
    "init_module",
    "init_process_group",
    "is_enable_auto_rand_ctrl",
    "is_initialized",
    "key_tensor",
    "load_weights",
    "local_device",
    "parallel_manual_seed",
    "preserved",
    "process_group_comm",
    "rng",
    "rng_state",
    "seed_all",
    "set_generator_states",
    "set_global_variables",
    "shard_of",
    "time_on_gpu",
]
