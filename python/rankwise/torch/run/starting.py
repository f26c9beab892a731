"""What a script changes between `attach` and its first step, which at a resume overwrites what was restored."""

from __future__ import annotations

from typing import Any

from rankwise.state import SCALARS
from rankwise.torch.attached.outline import EVERYTHING, Outline
from rankwise.torch.attached.state import TorchAttached
from rankwise.torch.tensors import digests


class Start:
    def __init__(self, attached: TorchAttached) -> None:
        self._attached = attached
        self._counted = {*map(id, attached.optimizers.values()), *map(id, attached.schedulers.values())}
        self._passed_over = {*self._counted, *map(id, attached.models.values()), *map(id, attached.scalers)}
        self._weights, self._others = self._describe_weights(), self._outline(True)

    def _describe_weights(self) -> dict[str, object]:
        """The settings of optimizers and schedulers are the script's to change here, but not their counts."""
        attached = self._attached
        groups = {f"{name}.param_groups": members for name, members in attached.members().items()}
        counts = {
            f"{name}.last_epoch": getattr(value, "last_epoch", 0)
            for name, value in attached.schedulers.items()
        }
        return {**digests(attached.weights(attached.walk())), **groups, **counts}

    def _outline(self, whole: bool) -> Outline:
        return Outline(
            self._attached.objects,
            self._passed_over,
            EVERYTHING if whole else (),
            whole,
        )

    def overwritten(self, is_restored: bool, may_be_guarded: bool) -> list[str]:
        """`may_be_guarded`: the script has looked at the run's progress, so it may know a first start from a resume."""
        attached, weights = self._attached, self._describe_weights()
        if attached.first_values is None and not is_restored:
            attached.first_values = {
                name: mark for name, mark in self._outline(False).marks.items() if type(mark) in SCALARS
            }
        changed = [name for name in self._weights | weights if self._weights.get(name) != weights.get(name)]
        if not is_restored:
            return [] if may_be_guarded else changed
        # A first start may fill in what a resume leaves alone, so only a resume shows these.
        now = self._outline(True)
        first: dict[str, Any] = attached.first_values or {}
        return changed + [
            name
            for name in now.changed_since(self._others)
            if name in self._others.digests or (name in first and now.marks.get(name) == first[name])
        ]
