"""Warnings of habits that would silently break the promise. Each is given once, by rank 0."""

from __future__ import annotations

import logging
from typing import Any

import torch

from rankwise.torch.attached import TorchAttached, tensor_digest


class Checks:
    def __init__(self, attached: TorchAttached, speaks: bool, saves: bool) -> None:
        self._attached, self._speaks, self._saves = attached, speaks, saves
        self._given: set[str] = set()
        self._buffers_before: dict[tuple[int, str, torch.Size], int] | None = None
        self._has_checked_buffers = not speaks

    def warn(self, text: str) -> None:
        if self._speaks and text not in self._given:
            self._given.add(text)
            logging.getLogger("rankwise").warning("%s", text)

    def updates_our_parameters(self, optimizer: torch.optim.Optimizer, is_inside: bool) -> bool:
        """For an optimizer that is about to step."""
        if any(optimizer.param_groups is ours.param_groups for ours in self._attached.optimizers):
            return True
        stranger = f"This {type(optimizer).__name__} is not attached to the run, so"
        ours = {id(parameter) for parameter in self._attached.parameters()}
        if any(id(parameter) in ours for group in optimizer.param_groups for parameter in group["params"]):
            if self._saves:
                self.warn(f"{stranger} a resume will not restore its state.")
            return True
        if not is_inside:  # Inside, it is a micro-batch's own affair, as in meta-learning.
            self.warn(f"{stranger} its gradients are not summed across ranks.")
        return False

    def check_schedulers(self) -> None:
        for optimizer in self._attached.optimizers if self._saves else ():
            # Every scheduler leaves this key behind.
            is_scheduled = any("initial_lr" in group for group in optimizer.param_groups)
            if is_scheduled and not any(
                _drives(value, optimizer) for value in self._attached.objects.values()
            ):
                self.warn(
                    f"The learning-rate scheduler of this {type(optimizer).__name__} is not attached to the run, so "
                    "a resume will start it afresh; make it before run.attach(), and attach it too."
                )

    def check_gradients_were_used(self) -> None:
        """After a step in which no optimizer stepped."""
        gradients = (parameter.grad for parameter in self._attached.parameters())
        if (
            self._speaks
            and self._attached.optimizers
            and any(g is not None and g.to_dense().any() for g in gradients)
        ):
            self.warn(
                "A step's gradients were neither used nor zeroed, and the next step discards them. To accumulate, "
                "raise global_batch_size, and call optimizer.step() in every step."
            )

    def _digest_buffers(self) -> dict[tuple[int, str, torch.Size], int]:
        return {
            (number, name, buffer.shape): tensor_digest(buffer)
            for number, model in enumerate(self._attached.modules)
            for name, buffer in model.named_buffers()
            if buffer.layout == torch.strided
        }

    def before_pass(self) -> None:
        if not self._has_checked_buffers:
            self._buffers_before = self._digest_buffers()

    def after_pass(self, has_warned_of_buffers: bool) -> None:
        """Only the first pass is checked. It finds buffers that the ranks change alike, or do not save."""
        before, self._buffers_before, self._has_checked_buffers = self._buffers_before, None, True
        if not before or has_warned_of_buffers:
            return
        if changed := [
            key[1] for key, after in self._digest_buffers().items() if before.get(key, after) != after
        ]:
            self.warn(
                f'Training changes the buffer "{changed[0]}", so its value will depend on the number of ranks. So will '
                "the parameters, if training also reads it; batch norm's does not read its running statistics."
            )


def _drives(value: Any, optimizer: Any) -> bool:
    driven = getattr(value, "optimizer", None)
    return getattr(driven, "param_groups", None) is optimizer.param_groups
