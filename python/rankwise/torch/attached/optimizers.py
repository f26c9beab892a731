"""Loading an optimizer's state exactly as it was saved, and to the parameters that it was saved for."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch

from rankwise.errors import MismatchError

Names = Callable[[torch.Tensor], str | None]
Members = list[list[torch.Tensor]]

# The lists in which torch's and timm's schedulers keep a value for each group.
_FOR_EACH_GROUP = re.compile(r"(lrs?|momentums|values|warmup_steps)$")


def members_of(optimizer: Any) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def member_ids(*optimizers: Any) -> set[int]:
    return {id(parameter) for optimizer in optimizers for parameter in members_of(optimizer)}


def schedulers_in(found: Mapping[str, Any], optimizers: Iterable[Any]) -> dict[str, Any]:
    """Those that drive one of `optimizers`, with the ones that a sequence or a chain holds."""
    driven = set(map(id, optimizers))
    schedulers = {
        name: value
        for name, value in found.items()
        if id(getattr(value, "optimizer", None)) in driven and not hasattr(value, "param_groups")
    }
    for name, value in list(schedulers.items()):
        parts = {
            f"{name}/_schedulers/{number}": part
            for number, part in enumerate(getattr(value, "_schedulers", ()))
        }
        schedulers |= schedulers_in(parts, optimizers)
    return schedulers


def _as_saved(saved: Any, loaded: Any, parameter: torch.Tensor) -> Any:
    if isinstance(saved, dict) and isinstance(loaded, dict):
        return {key: _as_saved(saved.get(key), value, parameter) for key, value in loaded.items()}
    if isinstance(saved, (list, tuple)) and type(loaded) is type(saved) and len(loaded) == len(saved):
        return type(saved)(_as_saved(*pair, parameter) for pair in zip(saved, loaded, strict=True))
    if not (isinstance(saved, torch.Tensor) and isinstance(loaded, torch.Tensor)):
        return loaded
    if saved.shape == parameter.shape and saved.is_contiguous() and not parameter.is_contiguous():
        return torch.empty_like(parameter, dtype=saved.dtype, device=loaded.device).copy_(saved)
    return loaded if loaded.dtype == saved.dtype else saved.to(loaded.device)


def _load_exactly(optimizer: Any, saved: dict[str, Any]) -> None:
    """`load_state_dict` casts the state to each parameter's type, which changes the results.

    A checkpoint also holds tensors row-major, while fused kernels take the parameter's strides for granted.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Optimizer.load_state_dict currently casts", FutureWarning)
        optimizer.load_state_dict(saved)
    if not (isinstance(optimizer, torch.optim.Optimizer) and {"state", "param_groups"} <= saved.keys()):
        return
    for ours, theirs in zip(optimizer.param_groups, saved["param_groups"], strict=True):
        for parameter, number in zip(ours["params"], theirs["params"], strict=True):
            if number in saved["state"] and parameter in optimizer.state:
                state = optimizer.state[parameter]
                state.update(_as_saved(saved["state"][number], state, parameter))


def _ids(members: Sequence[Sequence[torch.Tensor]]) -> list[set[int]]:
    return [set(map(id, group)) for group in members]


def set_members(group: dict[str, Any], members: Sequence[torch.Tensor], labels: Mapping[int, str]) -> None:
    group["params"] = list(members)
    if "param_names" in group:
        group["param_names"] = [labels.get(id(parameter), "") for parameter in members]


def labels_of(groups: Iterable[dict[str, Any]]) -> dict[int, str]:
    """The names that the script gave to the optimizer, if any."""
    pairs = (
        pair for group in groups for pair in zip(group["params"], group.get("param_names", ()), strict=False)
    )
    return {id(parameter): label for parameter, label in pairs}


class Groups:
    """An optimizer's groups as this start attached them.

    A resume compares them with the groups as the saving start attached them, and as it saved them. What the run
    changed is changed again, and what the script has changed since stays.
    """

    def __init__(self, optimizer: Any, names: Names) -> None:
        self._optimizer = optimizer
        self._groups: list[dict[str, Any]] = list(optimizer.param_groups)
        self._copies = [dict(group) for group in self._groups]
        self._members: Members = [list(group["params"]) for group in self._groups]
        self._named = self.named(names)
        self._saved_count = 0
        self._sources: list[int | None] = []
        """For each group after a load, which saved one it is."""

    def named(self, names: Names) -> list[list[str | None]]:
        return [list(map(names, group["params"])) for group in self._optimizer.param_groups]

    def _drivers(self, schedulers: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in schedulers.items() if value.optimizer is self._optimizer}

    def notes(self, names: Names, schedulers: Mapping[str, Any]) -> dict[str, Any]:
        """A scheduler's functions cannot be saved, but which groups share one can."""
        named = self.named(names)
        functions = {
            name: getattr(value, "lr_lambdas", None) for name, value in self._drivers(schedulers).items()
        }
        shared = {
            name: [listed.index(each) for each in listed] for name, listed in functions.items() if listed
        }
        return {
            "saved": named,
            "attached": None if named == self._named else self._named,
            "functions": shared,
        }

    def load(
        self, name: str, state: Any, notes: Mapping[str, Any] | None, by_name: Mapping[str, Any]
    ) -> None:
        """Without notes, as from version 0.1, the order must be the same as it was."""
        saved = first = self._members
        if notes is not None:
            if unknown := [place for group in notes["saved"] for place in group if place not in by_name]:
                raise MismatchError(
                    f'"{name}" trained {unknown[0] or "a parameter that was not attached"}, which this start has not '
                    "attached; attach the module or the parameter by name"
                )
            saved = [[by_name[place] for place in group] for group in notes["saved"]]
            first = [
                [by_name[place] for place in group if place in by_name]
                for group in notes["attached"] or notes["saved"]
            ]
        homes = self._match(name, saved, first)
        listed, labels = self._optimizer.param_groups, labels_of(self._copies)
        listed[:] = [
            {**(self._copies[0 if home is None else home]), "params": list(members)}
            for home, members in zip(homes, saved, strict=True)
        ]
        _load_exactly(self._optimizer, state)
        loaded = list(self._optimizer.param_groups)
        labels |= labels_of(loaded)
        groups = self._merge(loaded, homes, saved, first, labels)
        # The script, or an optimizer that wraps this one, may hold the old list or its groups.
        listed[:] = self._optimizer.param_groups[:] = groups

    def _match(self, name: str, saved: Members, first: Members) -> list[int | None]:
        """For each saved group, the attached one that it is."""
        present, before = _ids(self._members), _ids(first)
        links = [
            (now, then)
            for now, ours in enumerate(present)
            for then, theirs in enumerate(before)
            if ours & theirs
        ]
        if not len(links) == len(dict(links)) == len({then for _, then in links}):
            raise MismatchError(
                f'"{name}" groups its parameters otherwise than it did; use the same groups, or start a new run from '
                "this one's weights"
            )
        homes: list[int | None] = []
        for members in _ids(saved):
            fitting = (now for now, ours in enumerate(present) if ours & members or ours == members)
            homes.append(next((now for now in fitting if now not in homes), None))
        return homes

    def _merge(
        self,
        loaded: list[dict[str, Any]],
        homes: list[int | None],
        saved: Members,
        first: Members,
        labels: Mapping[int, str],
    ) -> list[dict[str, Any]]:
        present, before, then = (set().union(*_ids(members)) for members in (self._members, first, saved))
        pairs: list[tuple[int | None, int | None]] = [(source, home) for source, home in enumerate(homes)]
        pairs += [(None, home) for home in range(len(self._groups)) if home not in homes]
        if _ids(self._members) != _ids(first):
            pairs.sort(key=lambda pair: len(self._groups) if pair[1] is None else pair[1])
        groups, self._sources, self._saved_count = [], [], len(saved)
        for source, home in pairs:
            kept = [] if source is None else saved[source]
            members = [value for value in kept if id(value) in present or id(value) not in before]
            members += [
                value
                for value in ([] if home is None else self._members[home])
                if id(value) not in then and id(value) not in before
            ]
            for value in kept:
                if id(value) in before and id(value) not in present:
                    self._optimizer.state.pop(value, None)
            if members or not (source is None or kept):
                group = {} if home is None else self._groups[home]
                group.clear()
                group.update(self._copies[home or 0] if source is None else loaded[source])
                set_members(group, members, labels)
                groups.append(group)
                self._sources.append(source)
        return groups

    def align(self, schedulers: Mapping[str, Any], notes: Mapping[str, Any] | None) -> None:
        """After every object is loaded: a scheduler's lists are in the saved groups' order."""
        groups = self._optimizer.param_groups
        for name, scheduler in self._drivers(schedulers).items():
            for key, values in (
                vars(scheduler).items() if self._sources != list(range(self._saved_count)) else ()
            ):
                if (
                    type(values) is not list
                    or len(values) != self._saved_count
                    or key.endswith(("milestones", "lambdas", "schedulers"))
                ):
                    continue
                is_known = _FOR_EACH_GROUP.search(key) and (
                    None not in self._sources or key in ("base_lrs", "_last_lr") or len(set(values)) == 1
                )
                if not is_known:
                    raise MismatchError(
                        f'the optimizer\'s groups have changed, and "{name}" has a value for each in {key}; give the '
                        "same groups in the same order"
                    )
                values[:] = [
                    values[source]
                    if source is not None
                    else group["lr"]
                    if key in ("base_lrs", "_last_lr")
                    else values[0]
                    for source, group in zip(self._sources, groups, strict=True)
                ]
            functions = getattr(scheduler, "lr_lambdas", [])
            shared = notes["functions"].get(name, []) if notes and functions else []
            for number in shared[len(functions) : len(groups)]:
                if number >= len(functions):
                    raise MismatchError(
                        f'"{name}" was given a function for a group in mid-run, which a resume cannot make; make every '
                        "group before run.attach()"
                    )
                functions.append(functions[number])
