"""The settings of optimizers and schedulers, which a resume restores even if an option has changed them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from rankwise.torch.attached.optimizers import Names

# A scheduler moves these, so none can take a new value by itself.
_SCHEDULED = ("lr", "initial_lr", "momentum", "betas")


def _numbers(value: Any) -> Any:
    """A number or a list of them, or None for anything else."""
    if isinstance(value, torch.Tensor):
        return value.item() if value.numel() == 1 else None
    if isinstance(value, Sequence) and not isinstance(value, (str, bytes)):
        numbers = [_numbers(item) for item in value]
        return None if None in numbers else numbers
    return float(value) if isinstance(value, float) else value if type(value) in (int, bool) else None


class _Setting(NamedTuple):
    label: str
    holder: dict[str, Any]
    key: str
    given: Any

    @property
    def now(self) -> Any:
        return _numbers(self.holder.get(self.key))


class Settings:
    def __init__(self, optimizers: Mapping[str, Any], schedulers: Mapping[str, Any], names: Names) -> None:
        # A group is known by a parameter, since the groups' order may change.
        holders = {
            f"{name}:{min((names(value) or '' for value in group['params']), default=number)}": (
                f"{name}.param_groups[{number}]",
                group,
            )
            for name, optimizer in optimizers.items()
            for number, group in enumerate(optimizer.param_groups)
        }
        holders |= {name: (name, vars(scheduler)) for name, scheduler in schedulers.items()}
        self._settings = {
            f"{place}:{key}": _Setting(f"{key} of {label}", holder, key, value)
            for place, (label, holder) in holders.items()
            for key, value in holder.items()
            if isinstance(key, str)
            and key != "params"
            and not key.startswith("_")
            and _numbers(value) is not None
        }
        self.as_attached = {place: setting.now for place, setting in self._settings.items()}
        self._first: Mapping[str, Any] | None = None
        self._overridden: dict[str, Any] = {}

    def note_resume(self, first: Mapping[str, Any] | None) -> None:
        """`first` is `as_attached` of the start that saved, if it is known."""
        self._first = first

    def follow(self, changed: Mapping[str, tuple[Any, Any]], changes_results: bool) -> None:
        """Give the script's new value to each setting that options have changed, unless the run has moved it."""
        for place, setting in self._settings.items():
            given, restored = self.as_attached[place], setting.now
            direct = [old for old, new in changed.values() if type(new) is float and new == given]
            first = next(iter(direct), given) if self._first is None else self._first.get(place, given)
            if given in (first, restored) or not (changes_results or direct):
                continue
            is_scheduled = "optimizer" in setting.holder or (
                "initial_lr" in setting.holder and setting.key in _SCHEDULED
            )
            if restored == first and not is_scheduled:
                setting.holder[setting.key] = (
                    torch.full_like(setting.given, given)
                    if isinstance(setting.given, torch.Tensor)
                    else setting.given
                )
            else:
                self._overridden[place] = restored

    def take_overridden(self) -> list[str]:
        """Those that still have the restored value, as the script has not set them since."""
        overridden, self._overridden = self._overridden, {}
        return [
            f"{self._settings[place].label} is {restored}, not {self.as_attached[place]}"
            for place, restored in overridden.items()
            if self._settings[place].now == restored
        ]
