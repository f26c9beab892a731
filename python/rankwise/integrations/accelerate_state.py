"""Accelerate's process-wide state, which Hugging Face's Trainer stands on too."""

from __future__ import annotations

import contextlib
import copy
import os
from collections.abc import Iterator
from typing import Any

import torch
from accelerate import DistributedType, PartialState
from accelerate.data_loader import BatchSamplerShard, IterableDatasetShard
from accelerate.state import AcceleratorState
from torch.utils.data import DataLoader

import rankwise as rw
import rankwise.torch as rwt
from rankwise.errors import UnsupportedError


def _states() -> list[dict[str, Any]]:
    return [state for state in (PartialState._shared_state, AcceleratorState._shared_state) if state]


@contextlib.contextmanager
def alone(as_first: bool = False) -> Iterator[None]:
    """Has Accelerate see one process, so that it neither splits a loader, nor wraps a model, nor gathers.

    The rank keeps its number, and so its part in printing and saving, unless it acts `as_first`.
    """
    single: dict[str, Any] = {"distributed_type": DistributedType.NO, "num_processes": 1}
    single |= {"process_index": 0} if as_first else {}
    with contextlib.ExitStack() as undo:
        for state in _states():
            undo.callback(state.update, {name: state[name] for name in single})
            state.update(single)
        yield


def unsplit(loader: Any) -> DataLoader[Any]:
    """The plain loader for one process, from which Accelerate has made this one."""
    whole: DataLoader[Any] = copy.copy(getattr(loader, "base_dataloader", loader))
    for name, kind, inner in [
        ("batch_sampler", BatchSamplerShard, "batch_sampler"),
        ("sampler", BatchSamplerShard, "batch_sampler"),
        ("dataset", IterableDatasetShard, "dataset"),
    ]:
        if isinstance(part := getattr(whole, name, None), kind):
            vars(whole)[name] = getattr(part, inner)  # A loader refuses to have these set.
    return whole


def join(cpu: bool, shards: bool) -> bool:
    """Make a group of the launcher's ranks where Accelerate would leave each alone, and say whether it had to.

    That is on CPUs, and under srun or mpirun. If so, its state is reset, for the caller to make again, with
    `cpu=True` if there is no GPU. A model that `shards` needs a group even on one process.
    """
    if PartialState._shared_state.get("distributed_type", DistributedType.NO) != DistributedType.NO:
        return False
    launch, has_gpu = rw.env.discover(), torch.cuda.is_available() and not cpu
    size = rwt.get_world_size() if rwt.is_initialized() else launch.world_size
    if (size == 1 and not shards) or (has_gpu and "LOCAL_RANK" in os.environ):
        return False
    device = rwt.local_device() if has_gpu else torch.device("cpu")
    rwt.init_process_group(device=device)
    local_rank = device.index if has_gpu else launch.local_rank or 0
    os.environ.update(RANK=str(rwt.get_rank()), WORLD_SIZE=str(size), LOCAL_RANK=str(local_rank))
    os.environ.setdefault("LOCAL_WORLD_SIZE", str(launch.local_world_size or size))
    os.environ.setdefault("MASTER_ADDR", "127.0.0.1")  # Accelerate insists on one, though the group is up.
    AcceleratorState._reset_state(reset_partial_state=True)
    return True


def refuse_other_engines(deepspeed: Any = None, fsdp_plugin: Any = None, parallelism: Any = None) -> None:
    """Those that reduce the gradients by themselves, whether an argument or `accelerate launch` asks for them."""

    def is_on(name: str) -> bool:
        return os.environ.get(f"ACCELERATE_USE_{name}", "").lower() == "true"

    sizes = [getattr(parallelism, f"{kind}_size", None) or 1 for kind in ("tp", "cp", "sp")]
    asked = {
        "DeepSpeed": deepspeed or is_on("DEEPSPEED"),
        "Megatron-LM": is_on("MEGATRON_LM"),
        "FSDP1": fsdp_plugin is not None and fsdp_plugin.fsdp_version != 2,
        "tensor, context or sequence parallelism": max(sizes) > 1,
    }
    for name in filter(asked.get, asked):
        raise UnsupportedError(
            f"{name} reduces gradients in its own order, so the weights would depend on the number of ranks; train a "
            "replicated model, or shard it with FSDP2"
        )


def shard_on_cpu(accelerator: Any, fsdp_plugin: Any) -> None:
    """Accelerate drops the plug-in on CPUs. With it put back, its own code shards, saves and loads, as on GPUs."""
    if fsdp_plugin is None or accelerator.distributed_type == DistributedType.FSDP:
        return
    for state in _states():
        state["distributed_type"] = DistributedType.FSDP
    accelerator.state.fsdp_plugin = fsdp_plugin
    if accelerator.mixed_precision != "no":
        fsdp_plugin.set_mixed_precision(accelerator.mixed_precision)
