"""Whether the step in which a script leaves its loop is whole, judged by what every earlier step has changed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch
from torch.optim.lr_scheduler import ReduceLROnPlateau

from rankwise.torch.attached.optimizers import member_ids
from rankwise.torch.attached.outline import EVERYTHING, Outline, attributes_of
from rankwise.torch.attached.state import TorchAttached
from rankwise.torch.dtensors import local_of

PASS = "the inner loop"


class Habits:
    """A habit is a call that every step has made, such as an optimizer's, or a place that every step has changed."""

    def __init__(self, attached: TorchAttached) -> None:
        self._attached = attached
        self._labels = {
            id(value): f"{name}.step()" for name, value in (attached.optimizers | attached.schedulers).items()
        }
        self._labels |= {id(scaler): "the scaler's update()" for scaler in attached.scalers}
        trained = member_ids(*attached.optimizers.values())
        # An optimizer's call stands for its model, which is then not worth a walk in each step.
        models = [
            model for model in attached.models.values() if trained.intersection(map(id, model.parameters()))
        ]
        counted = [*attached.optimizers.values(), *attached.scalers, *models]
        self._passed_over = set(map(id, counted))
        self._parts = {
            name: attributes_of(value)
            for name, value in attached.objects.items()
            if id(value) not in self._passed_over
        }
        for name, scheduler in attached.schedulers.items():
            if hasattr(scheduler, "last_epoch"):
                self._parts.pop(name, None)
        self._models = models
        self._by_content: Any = EVERYTHING
        self._knows_one_step = False
        self._calls: Counter[str] = Counter()
        self._at_leaving: set[str] | None = None

    def _outline(self) -> Outline:
        return Outline(self._parts, self._passed_over, self._by_content)

    def begin_step(self) -> None:
        self._calls.clear()
        self._before, self._at_leaving = self._outline(), None

    def count(self, caller: object) -> None:
        """For an object that has stepped, or for a text that names some other event."""
        if label := caller if isinstance(caller, str) else self._labels.get(id(caller)):
            self._calls[label] += 1

    def _done(self, now: Outline) -> set[str]:
        calls = {
            label if turn == 1 else f"{label}, {turn} times"
            for label, count in self._calls.items()
            for turn in range(1, min(count, 16) + 1)
        }
        return calls | set(now.changed_since(self._before))

    def end_step(self) -> None:
        now, known = self._outline(), self._attached.habits
        done, self._knows_one_step = self._done(now), known is None
        if known is None:
            # A view of a trained weight, as in `best = model.state_dict()`, changes only until it is replaced.
            weights = {
                local_of(value).data_ptr()
                for model in self._models
                for value in (*model.parameters(), *model.buffers())
                if value.layout == torch.strided
            }
            done = {
                name
                for name in done
                if not (type(mark := now.marks.get(name)) is tuple and mark[0] in weights)
            }
        habits = self._attached.habits = (
            sorted(done) if known is None else [name for name in known if name in done]
        )
        if self._by_content is EVERYTHING:
            # One small tensor can speak for an object that is changed through .data.
            hidden = sorted(
                set(now.misleading(self._before)).intersection(habits),
                key=lambda name: (-now.sizes[name], name),
            )
            unspoken = set(hidden)
            self._by_content = set({name.partition("/")[0]: name for name in hidden}.values())
            habits = self._attached.habits = [
                name for name in habits if name in self._by_content or name not in unspoken
            ]
        if habits != known:
            changing = {name.partition("/")[0] for name in habits}
            self._parts = {name: value for name, value in self._parts.items() if name in changing}

    def note_leaving(self) -> None:
        """What the script does after its loop is no part of the step."""
        self._at_leaving = self._done(self._outline())

    def _expected(self) -> Iterable[str]:
        if self._attached.habits is not None:
            return self._attached.habits
        # With no earlier step to go by, those that usually step each time must have.
        usual = [
            value
            for name, value in self._attached.schedulers.items()
            if "/" not in name and hasattr(value, "last_epoch") and not isinstance(value, ReduceLROnPlateau)
        ]
        usual += [scaler for scaler in self._attached.scalers if scaler.is_enabled()]
        return [self._labels[id(value)] for value in usual]

    def judge(self, index: int) -> tuple[bool, list[str]]:
        """Whether the step of that index has begun its work, and what it still lacks."""
        done = self._done(self._outline()) if self._at_leaving is None else self._at_leaving
        expected = set(self._expected()) - self._before.hollow
        if index == 1 or self._knows_one_step:
            # One step cannot tell a place that is made once from one that changes each time, so objects count whole.
            done, expected = ({name.partition("/")[0] for name in names} for names in (done, expected))
        events = (*self._labels.values(), PASS)
        lacking = [
            name if name.startswith(events) else f'it changed "{name}"' for name in sorted(expected - done)
        ]
        return bool(self._calls or done & expected), lacking
