"""Python's objects over the library's. Each holds a capsule as `_handle`, where the extension looks for it."""

import itertools
from collections.abc import Callable
from typing import TypeVar

_Wrapper = TypeVar("_Wrapper")
_Item = TypeVar("_Item")


def wrap(kind: type[_Wrapper], handle: object, **attributes: object) -> _Wrapper:
    """An object over a handle that exists already, where the constructor would make a new one."""
    wrapper = kind.__new__(kind)
    for name, value in {"_handle": handle, **attributes}.items():
        object.__setattr__(wrapper, name, value)
    return wrapper


def listed(item_at: Callable[[object, int], _Item | None], owner: object) -> list[_Item]:
    """Every item, from a function of the extension that gives None past the last."""
    indices = itertools.count()
    return list(iter(lambda: item_at(owner, next(indices)), None))
