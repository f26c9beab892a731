"""The helpers of `accelerate.utils.environment`, under their names. None of them initialises CUDA.

None runs `nvidia-smi` either. They differ from Accelerate's in these ways:

- An integer is plain decimal and below 2^63, so `1_000` and digits that are not ASCII are errors.
- `convert_dict_to_env_variables` also skips a value with `$`, a backtick, `|`, `&`, a quote, a tab or a
  carriage return, and a name such as `1A`. Its warning leaves the value out.
- `purge_accelerate_environment` brings back an `ACCELERATE_` variable that the function deletes.
- `get_gpu_info` counts only visible GPUs, and knows AMD's. With none it gives `([], 0)`.
- `check_cuda_p2p_ib_support` is false whenever peer-to-peer is known to be unusable. A Quadro RTX 4000 is no
  RTX 40 card.
- `check_cuda_fp8_capability` asks it of every visible GPU.
- `get_cpu_distributed_information` takes all four numbers from the innermost launcher, where Accelerate mixes
  launchers field by field. A missing rank or size is an error, or None for the local ones.
- `set_numa_affinity` follows `CUDA_VISIBLE_DEVICES`, stays within the job's CPUs, moves running threads,
  gives each rank its own cores, and returns the binding. `override_numa_affinity` starts from the original
  mask. `verbose` logs to the `rankwise` logger.
"""

from __future__ import annotations

import contextlib
import inspect
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar, cast

import torch

from rankwise import env, hw
from rankwise.errors import InvalidError

__all__ = [
    "CPUInformation",
    "are_libraries_initialized",
    "check_cuda_fp8_capability",
    "check_cuda_p2p_ib_support",
    "clear_environment",
    "convert_dict_to_env_variables",
    "get_cpu_distributed_information",
    "get_current_device_type",
    "get_driver_version",
    "get_gpu_info",
    "get_int_from_env",
    "override_numa_affinity",
    "parse_choice_from_env",
    "parse_flag_from_env",
    "patch_environment",
    "purge_accelerate_environment",
    "set_numa_affinity",
    "str_to_bool",
]

_Default = TypeVar("_Default")
_Decorated = TypeVar("_Decorated", bound=Callable[..., Any])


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


@contextlib.contextmanager
def _restoring(covers: Callable[[str], bool]) -> Iterator[None]:
    """Afterwards, the variables whose names it `covers` are as they were."""
    before = {name: value for name, value in os.environ.items() if covers(name)}
    try:
        yield
    finally:
        for name in filter(covers, os.environ.keys() - before.keys()):
            del os.environ[name]
        os.environ.update(before)


@contextlib.contextmanager
def patch_environment(**kwargs: object) -> Iterator[None]:
    """Set these variables for a block, with their names in upper case and their values as text."""
    patch = {name.upper(): str(value) for name, value in kwargs.items()}
    with _restoring(patch.__contains__):
        os.environ.update(patch)
        yield


@contextlib.contextmanager
def clear_environment() -> Iterator[None]:
    """Run a block with no variables. Those that it sets end with it."""
    with _restoring(lambda name: True):
        os.environ.clear()
        yield


def purge_accelerate_environment(func_or_cls: _Decorated) -> _Decorated:
    """Undo a function's changes to the ACCELERATE_ variables; or each test method's, in a class and its heirs."""
    if not isinstance(func_or_cls, type):
        purging = _restoring(lambda name: name.startswith("ACCELERATE_"))
        return purging(func_or_cls)
    base: Any = func_or_cls
    own_hook = vars(base).get("__init_subclass__")

    def purge_heir(heir: Any, /, **options: Any) -> None:
        hook = own_hook.__get__(None, heir) if own_hook else super(base, heir).__init_subclass__
        hook(**options)
        _purge_tests(heir)

    _purge_tests(base)
    base.__init_subclass__ = classmethod(purge_heir)
    return cast("_Decorated", base)


def _purge_tests(suite: type) -> None:
    for name in dir(suite):
        test = inspect.getattr_static(suite, name) if name.startswith("test") else None
        if isinstance(test, staticmethod | classmethod):
            setattr(suite, name, type(test)(purge_accelerate_environment(test.__func__)))
        elif inspect.isfunction(test):
            setattr(suite, name, purge_accelerate_environment(test))


def get_current_device_type() -> tuple[str, str]:
    """The kind of device that this torch was built for, and Accelerate's name for a job on several of them.

    Such as ("cuda", "MULTI_GPU") or ("cpu", "NO"). It does not ask whether there is such a device.
    """
    device = torch.accelerator.current_accelerator()
    if device is None:
        return "cpu", "NO"
    if device.type == "cuda":
        return "cuda", "MULTI_GPU"
    has_backend = device.type in ("hpu", "mlu", "musa", "neuron", "npu", "sdaa") or (
        device.type == "xpu" and torch.distributed.is_available() and torch.distributed.is_xccl_available()
    )
    return device.type, f"MULTI_{device.type.upper()}" if has_backend else "NO"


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
    return hw.gpus().fp8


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
