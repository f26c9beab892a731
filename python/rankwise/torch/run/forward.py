"""Parameters and attached Python state that a forward pass changes, which each rank would change its own way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from rankwise.attached import objects
from rankwise.torch.attached.outline import EVERYTHING, Outline
from rankwise.torch.attached.state import TorchAttached
from rankwise.torch.promise import Promise

_AUDIT_INTERVAL = 128  # Passes. An audit reads every weight twice.


def _has_extra_state(module: nn.Module) -> bool:
    return type(module).get_extra_state is not nn.Module.get_extra_state


class PassWatch:
    """Every pass compares marks. The first, and an occasional audit, also compare contents."""

    def __init__(self, attached: TorchAttached, promise: Promise) -> None:
        self._attached, self._promise = attached, promise
        apart = (*attached.models.values(), *attached.optimizers.values(), *attached.scalers)
        self._passed_over = set(map(id, apart))
        self._parts = {
            name: value for name, value in attached.objects.items() if id(value) not in self._passed_over
        }
        self._costly = {name for name, value in self._parts.items() if self._copies(value)}
        self._by_content: set[str] = set()
        self._passes = 0

    def _copies(self, value: Any) -> bool:
        """Whether its `state_dict` makes new tensors each time, so that only their contents can be compared."""
        if not objects.has_state_dict(value):
            return False
        held = [{"": objects.open_up(value)} for _ in range(2)]
        first, second = (Outline(parts, self._passed_over) for parts in held)
        return first.marks != second.marks

    def survey(self, parameters: Sequence[torch.Tensor]) -> None:
        """Again whenever the parameters have changed."""
        names = {
            id(value): name for name, value in reversed(self._attached.weights(self._attached.walk()).items())
        }
        self._parameters = {
            names.get(id(value), f"parameter {number}"): value for number, value in enumerate(parameters)
        }
        self._extras = {
            f"{name}/{path}._extra_state": module
            for name, model in self._attached.models.items()
            for path, module in model.named_modules()
            if _has_extra_state(module)
        }

    def _outline(self) -> Outline:
        if self._passes % _AUDIT_INTERVAL == 0:
            extras = {name: module.get_extra_state() for name, module in self._extras.items()}
            return Outline(self._parameters | self._parts | extras, self._passed_over, EVERYTHING, True)
        parts = {name: value for name, value in self._parts.items() if name not in self._costly}
        return Outline(self._parameters | parts, self._passed_over, self._by_content)

    def begin(self) -> None:
        self._before = self._outline()

    def finish(self, is_pass: bool = True) -> None:
        """Only passes count, so that each audit covers one."""
        after = self._outline()
        self._passes += is_pass
        self._by_content.update(after.misleading(self._before))
        for name in after.changed_since(self._before):
            top = name.partition("/")[0]
            if (
                top in self._parts
                and name not in after.digests
                and type(after.marks.get(name)) is tuple
                and self._copies(self._parts[top])
            ):
                self._costly.add(top)
                continue
            self._promise.refuse(
                f'the inner loop changes "{name}", so its value would depend on the number of ranks; change it after '
                "that loop instead, from what every rank knows, such as step.metrics or step.total(). If it is a "
                "normalisation layer's, attach its module by name"
            )
            return
