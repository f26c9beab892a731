"""Loading an optimizer's state exactly as it was saved."""

from __future__ import annotations

import warnings
from typing import Any

import torch


def _as_saved(saved: Any, loaded: Any, parameter: torch.Tensor) -> Any:
    if isinstance(saved, dict) and isinstance(loaded, dict):
        return {key: _as_saved(saved.get(key), value, parameter) for key, value in loaded.items()}
    if isinstance(saved, (list, tuple)) and type(loaded) is type(saved) and len(loaded) == len(saved):
        return type(saved)(_as_saved(*pair, parameter) for pair in zip(saved, loaded, strict=True))
    if not (isinstance(saved, torch.Tensor) and isinstance(loaded, torch.Tensor)):
        return loaded
    if saved.shape == parameter.shape and not parameter.is_contiguous():
        return torch.empty_like(parameter, dtype=saved.dtype, device=loaded.device).copy_(saved)
    return loaded if loaded.dtype == saved.dtype else saved.to(loaded.device)


def load_exactly(optimizer: torch.optim.Optimizer, saved: dict[str, Any]) -> None:
    """`load_state_dict` casts the state to each parameter's type, which changes the results.

    A checkpoint also holds tensors row-major, while fused kernels take the parameter's strides for granted.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Optimizer.load_state_dict currently casts", FutureWarning)
        optimizer.load_state_dict(saved)
    for ours, theirs in zip(optimizer.param_groups, saved["param_groups"], strict=True):
        for parameter, number in zip(ours["params"], theirs["params"], strict=True):
            if number in saved["state"] and parameter in optimizer.state:
                state = optimizer.state[parameter]
                state.update(_as_saved(saved["state"][number], state, parameter))
