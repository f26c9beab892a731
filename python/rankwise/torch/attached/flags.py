"""Which parameters train, and which modules are in training mode, across a resume."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import torch
from torch import nn

Flagged = Mapping[str, nn.Module | torch.Tensor]


def modules_of(models: Iterable[nn.Module]) -> dict[str, nn.Module]:
    """Parents come before their children."""
    return {
        f"{number}:{path}": module
        for number, model in enumerate(models)
        for path, module in model.named_modules()
    }


def read(flagged: Flagged) -> dict[str, bool]:
    return {
        name: value.training if isinstance(value, nn.Module) else value.requires_grad
        for name, value in flagged.items()
    }


def apply(flags: Mapping[str, bool], flagged: Flagged) -> None:
    """Modes go through `train`, where a module may do more. That sets the children too, so parents come first."""
    wanted = read(flagged) | dict(flags)
    for name, value in flagged.items():
        if isinstance(value, torch.Tensor):
            if value.requires_grad != wanted[name]:
                value.requires_grad_(wanted[name])
        elif value.training != wanted[name]:
            value.train(wanted[name])


class Flags:
    """Only what the run has changed is saved. The rest is the script's to choose at each start."""

    def __init__(self, flagged: Flagged) -> None:
        self._as_attached = read(flagged)
        self._restored: dict[str, dict[str, bool]] = {"before": {}, "in_loop": {}}
        self._at_first_step: dict[str, bool] | None = None
        self._before: dict[str, bool] = {}
        self.at_leaving: dict[str, bool] | None = None
        """What follows the loop, such as `model.eval()`, is no part of the step that is then saved."""

    def changes(self, flagged: Flagged) -> dict[str, dict[str, bool]]:
        if self._at_first_step is None:
            return self._restored
        now = self.at_leaving or read(flagged)
        return {
            "before": self._before,
            "in_loop": {name: flag for name, flag in now.items() if self._at_first_step.get(name) != flag},
        }

    def restore(self, changes: dict[str, dict[str, bool]] | None, flagged: Flagged) -> None:
        self._restored = changes or self._restored
        apply(self._as_attached | self._restored["before"] | self._restored["in_loop"], flagged)

    def begin_steps(self, flagged: Flagged, may_be_guarded: bool) -> None:
        """The script may have set flags since it attached: at every start, or, under a guard, only at the first."""
        now, before, in_loop = read(flagged), self._restored["before"], self._restored["in_loop"]
        first = {
            name: (not flag if in_loop.get(name) == flag else flag)
            for name, flag in now.items()
            if name in self._as_attached
        }
        self._at_first_step = first
        self._before = {
            name: flag
            for name, flag in first.items()
            if flag != self._as_attached[name]
            and (before.get(name) == flag or (may_be_guarded and name not in in_loop))
        }
        apply(in_loop, flagged)
