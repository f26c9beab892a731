"""A sharded model that is not attached gets no fillers, so ranks with unequal shares would wait for each other."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Callable, Iterator
from typing import Any

from torch import nn

from rankwise.torch.promise import Promise


def _living_units() -> list[nn.Module]:
    """`fully_shard` gives each module a class of its making, so a process that has sharded none pays nothing."""
    base = getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", None)
    kinds = base.__subclasses__() if base else []
    return [each for each in gc.get_referrers(*kinds) if type(each) in kinds] if kinds else []


@contextlib.contextmanager
def refusing_sharded_calls(promise: Promise, is_uneven: Callable[[], bool]) -> Iterator[None]:
    """Around work without fillers: refuses a sharded module's forward pass while some ranks have a batch fewer."""

    def check(module: nn.Module, _: Any) -> None:
        if is_uneven():
            promise.refuse(
                f"a {type(module).__name__} is sharded but not attached, so the ranks would call it unequally often "
                "and wait for each other; attach it, even if it is frozen"
            )

    with contextlib.ExitStack() as undo:
        for unit in _living_units():
            undo.callback(unit.register_forward_pre_hook(check, prepend=True).remove)
        yield
