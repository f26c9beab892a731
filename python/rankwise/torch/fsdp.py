"""Models that torch's `fully_shard` has sharded. Nothing here imports FSDP for a program that has not."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from torch import nn


def units(modules: Iterable[nn.Module]) -> list[nn.Module]:
    """The modules that `fully_shard` was called on, among and under these, each once, and parents first."""
    kind = getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", None)
    if kind is None:
        return []
    parts = (part for module in modules for part in module.modules())
    return list({id(part): part for part in parts if isinstance(part, kind)}.values())


def reshard(modules: Iterable[nn.Module]) -> None:
    """Have them hold their sharded parameters again. A forward pass with no backward leaves the root's whole."""
    reshard_units(units(modules))


def reshard_units(found: Iterable[Any]) -> None:
    """As `reshard`, for what `units` gave, without another walk over the modules."""
    for unit in found:
        unit.reshard()
