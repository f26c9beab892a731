"""Replacing an object's attributes for a while. Unlike an override, this also goes around a user's subclass."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any


def replace(undo: contextlib.ExitStack, owner: object, name: str, value: Any) -> None:
    """Until `undo` unwinds."""
    attributes = vars(owner)
    if name in attributes:
        undo.callback(attributes.__setitem__, name, attributes[name])
    else:
        undo.callback(attributes.pop, name, None)
    attributes[name] = value


def wrap(undo: contextlib.ExitStack, owner: object, **wrappers: Callable[..., Any]) -> None:
    """Each wrapper is called in place of the method of its name, and gets that method as its first argument."""
    for name, wrapper in wrappers.items():
        replace(undo, owner, name, functools.partial(wrapper, getattr(owner, name)))
