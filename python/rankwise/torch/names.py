"""The names of a model's tensors, which wrapping a layer must not change."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from torch import nn

WRAPPERS = frozenset({"_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"})
"""What torch.compile, checkpoint_wrapper and FSDP1 add to a name."""


def plain_name(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in WRAPPERS)


def plain_state_dict(model: nn.Module) -> Any:
    state = model.state_dict()
    if not isinstance(state, Mapping) or not any("_orig_mod." in str(key) for key in state):
        return state
    return OrderedDict((plain_name(key), value) for key, value in state.items())


def named_as(present: Any, saved: Mapping[Any, Any]) -> OrderedDict[Any, Any]:
    """A saved state under the keys of a model's `present` one, for its `load_state_dict`."""
    keys = {plain_name(str(key)): key for key in present}
    state: Any = OrderedDict((keys.get(plain_name(str(key)), key), value) for key, value in saved.items())
    # Without the modules' versions, they would take the state for an old one and convert it.
    state._metadata = getattr(present, "_metadata", None)
    return state  # type: ignore[no-any-return]
