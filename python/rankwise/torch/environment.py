"""The helpers of `accelerate.utils.environment`, under their names. None of them initialises CUDA."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

from rankwise import env, hw
from rankwise.errors import InvalidError

__all__ = [
    "CPUInformation",
    "are_libraries_initialized",
    "check_cuda_fp8_capability",
    "check_cuda_p2p_ib_support",
    "convert_dict_to_env_variables",
    "get_cpu_distributed_information",
    "get_driver_version",
    "get_gpu_info",
    "get_int_from_env",
    "override_numa_affinity",
    "parse_choice_from_env",
    "parse_flag_from_env",
    "set_numa_affinity",
    "str_to_bool",
]

_Default = TypeVar("_Default")


def str_to_bool(value: str, to_bool: bool = False) -> int:
    """1 for y, yes, t, true, on or 1, and 0 for their opposites, in any case; with `to_bool`, a bool."""
    truth = env.parse_bool(value)
    return truth if to_bool else int(truth)


def get_int_from_env(env_keys: Iterable[str], default: _Default) -> int | _Default:
    """The first of these variables that holds a non-negative integer, or `default`."""
    return env.get_int(env_keys, default)


def parse_flag_from_env(key: str, default: bool | int | str = False) -> bool:
    """A variable as a truth value, or `default` if it is unset."""
    return env.get_flag(key, default)


def parse_choice_from_env(key: str, default: object = "no") -> str:
    """A variable's text, or that of `default` if it is unset."""
    return env.get_choice(key, str(default))


def convert_dict_to_env_variables(current_env: Mapping[str, str]) -> list[str]:
    """`NAME=value` lines. One that a shell would not read as plain text is skipped, with a warning."""
    return env.format_variables(current_env)


def are_libraries_initialized(*library_names: str) -> list[str]:
    """Those of these modules that are already imported."""
    return env.imported_libraries(*library_names)


def get_gpu_info() -> tuple[list[str], int]:
    """The names and the number of the GPUs that this process can see."""
    names = [gpu.name or "unknown" for gpu in hw.gpus().visible]
    return names, len(names)


def get_driver_version() -> str | None:
    """The GPU driver's version, or None without one."""
    return hw.gpus().driver_version


def check_cuda_p2p_ib_support() -> bool:
    """False where NCCL should leave both alone, as with several RTX 40 cards on an old driver.

    Having no InfiniBand adapter does not count. `rankwise.hw.gpus` gives each answer, with its reason.
    """
    return hw.gpus().peer_to_peer.usable is not False


def check_cuda_fp8_capability() -> bool:
    """Whether there are visible GPUs, and all of them have FP8."""
    visible = hw.gpus().visible
    return bool(visible) and all(gpu.fp8 for gpu in visible)


class CPUInformation(NamedTuple):
    """Who this process is. None stands for what the launcher does not say."""

    rank: int
    world_size: int
    local_rank: int | None
    local_world_size: int | None


def get_cpu_distributed_information() -> CPUInformation:
    """The ranks and sizes, all from the one innermost launcher."""
    launch = env.discover()
    return CPUInformation(launch.rank, launch.world_size, launch.local_rank, launch.local_world_size)


def _bind(local_rank: int, verbose: bool | None, again: bool) -> hw.Binding:
    if local_rank < 0:
        raise InvalidError(f"the local rank is {local_rank}; give 0 or more")
    binding = hw.bind(local_rank, again=again)
    if verbose:
        logging.getLogger("rankwise").info(
            "local rank %d is %s: CPUs %s", local_rank, binding.outcome, list(binding.cpus)
        )
    return binding


def set_numa_affinity(local_process_index: int, verbose: bool | None = None) -> hw.Binding:
    """Bind every thread of this process near its GPU, once; later calls repeat the first one's answer."""
    return _bind(local_process_index, verbose, again=False)


def override_numa_affinity(local_process_index: int, verbose: bool | None = None) -> hw.Binding:
    """Bind again, whatever earlier calls did."""
    return _bind(local_process_index, verbose, again=True)
