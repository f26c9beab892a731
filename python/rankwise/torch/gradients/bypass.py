"""Tells FSDP that a layer's backward pass is over, without changing the order in which autograd adds gradients.

FSDP's own signal is a node that the layer's inputs pass through. It adds up their uses in that layer before they meet
any others, so a tensor that is also used elsewhere, such as an encoder's output, gets other bits than in the model
unsharded. Ours lies beside the layer and carries nothing. Autograd runs the newest node that is ready, so one that was
made before the layer's nodes runs after them.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only


class _Entrance(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, group: Any, *inputs: torch.Tensor) -> torch.Tensor:
        context.group = group
        # The device chooses the thread that runs this node, which must be the layer's.
        return torch.empty(0, device=group.device)

    @staticmethod
    def backward(context: Any, *_: Any) -> tuple[None, ...]:
        context.group.post_backward()
        return (None,) * len(context.needs_input_grad)


class _Exit(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, output: torch.Tensor, token: torch.Tensor) -> torch.Tensor:
        context.set_materialize_grads(False)
        context.nothing = token.detach()
        return output.detach()  # A view could not be changed in place.

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, torch.Tensor]:
        return gradients[0], context.nothing


class Bypass:
    """For one of FSDP's groups. `enter` and `leave` go around each of its forward passes."""

    def __init__(self, group: Any) -> None:
        self._group = group
        self._token: Any = None

    def enter(self, arguments: Any) -> bool:
        """False leaves this pass to FSDP."""
        self._token = None
        if torch.is_grad_enabled():
            leaves = tree_leaves(arguments)
            if inputs := [each for each in leaves if isinstance(each, torch.Tensor) and each.requires_grad]:
                self._token = _Entrance.apply(self._group, *inputs)
        return self._token is not None

    def leave(self, output: Any) -> Any:
        token, self._token = self._token, None
        if token is None:
            return output
        start, joined = token.grad_fn._sequence_nr(), {}

        def join(tensor: Any) -> Any:
            # An input that is handed on must stay the same tensor, for the order of its uses.
            if tensor.grad_fn is None or tensor.grad_fn._sequence_nr() < start:
                return tensor
            if id(tensor) not in joined:
                joined[id(tensor)] = _Exit.apply(tensor, token)
            return joined[id(tensor)]

        return tree_map_only(torch.Tensor, join, output)
