"""The runtime under each rank of a distributed training job: one run, any layout.

Names and submodules load when they are first used, so importing the package costs next to nothing.
"""

import sys

from rankwise._core import base as _c
from rankwise.base import cpu_count, cpu_quota, kernel, select_kernel
from rankwise.errors import Error

TYPE_CHECKING = False  # Type checkers take the name as true, and importing typing for it would be slow.
if TYPE_CHECKING:
    from rankwise import checkpoint as checkpoint
    from rankwise import cuda as cuda
    from rankwise import data as data
    from rankwise import diff as diff
    from rankwise import doctor as doctor
    from rankwise import env as env
    from rankwise import errors as errors
    from rankwise import globals as globals
    from rankwise import hw as hw
    from rankwise import job as job
    from rankwise import legacy as legacy
    from rankwise import random as random
    from rankwise import schedule as schedule
    from rankwise import streams as streams
    from rankwise import text as text
    from rankwise import tokens as tokens
    from rankwise.checkpoint import Checkpoint, LocalTensor, Store
    from rankwise.comm import Comm
    from rankwise.data import Blend, Permutation, Sampler
    from rankwise.digests import digest, digest_tensors
    from rankwise.key import Key
    from rankwise.mesh import (
        FlatShard,
        Mesh,
        Partial,
        Replicate,
        Shard,
        StridedShard,
        TensorShard,
        ZigZagShard,
    )
    from rankwise.options import Option, Options
    from rankwise.run import EXIT_STOPPED, Run
    from rankwise.schedule import Schedule
    from rankwise.scratch import Scratch
    from rankwise.signals import SignalHandler
    from rankwise.streams import Streams
    from rankwise.sums import TreeSum, tree_plan, tree_sum
    from rankwise.tensorboard import TensorBoard
    from rankwise.text import Tokenizer
    from rankwise.timers import Timers
    from rankwise.tokens import TokenDataset, TokenWriter, tokenize

__version__ = _c.version()
__all__ = [
    "EXIT_STOPPED",
    "Blend",
    "Checkpoint",
    "Comm",
    "Error",
    "FlatShard",
    "Key",
    "LocalTensor",
    "Mesh",
    "Option",
    "Options",
    "Partial",
    "Permutation",
    "Replicate",
    "Run",
    "Sampler",
    "Schedule",
    "Scratch",
    "Shard",
    "SignalHandler",
    "Store",
    "Streams",
    "StridedShard",
    "TensorBoard",
    "TensorShard",
    "Timers",
    "TokenDataset",
    "TokenWriter",
    "Tokenizer",
    "TreeSum",
    "ZigZagShard",
    "cpu_count",
    "cpu_quota",
    "digest",
    "digest_tensors",
    "kernel",
    "select_kernel",
    "tokenize",
    "tree_plan",
    "tree_sum",
]

_MODULES = {
    "checkpoint": ("Checkpoint", "LocalTensor", "Store"),
    "comm": ("Comm",),
    "data": ("Blend", "Permutation", "Sampler"),
    "digests": ("digest", "digest_tensors"),
    "key": ("Key",),
    "mesh": (
        "FlatShard",
        "Mesh",
        "Partial",
        "Replicate",
        "Shard",
        "StridedShard",
        "TensorShard",
        "ZigZagShard",
    ),
    "options": ("Option", "Options"),
    "run": ("EXIT_STOPPED", "Run"),
    "schedule": ("Schedule",),
    "scratch": ("Scratch",),
    "signals": ("SignalHandler",),
    "streams": ("Streams",),
    "sums": ("TreeSum", "tree_plan", "tree_sum"),
    "tensorboard": ("TensorBoard",),
    "text": ("Tokenizer",),
    "timers": ("Timers",),
    "tokens": ("TokenDataset", "TokenWriter", "tokenize"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        import importlib.util

        home = next((module for module, names in _MODULES.items() if name in names), None)
        if home is not None:
            value = getattr(importlib.import_module(f"rankwise.{home}"), name)
            setattr(sys.modules[__name__], name, value)
            return value
        if name.isidentifier() and name[0] != "_" and importlib.util.find_spec(f"rankwise.{name}"):
            return importlib.import_module(f"rankwise.{name}")
        raise AttributeError(f"module 'rankwise' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *vars(sys.modules[__name__])})
