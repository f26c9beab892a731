"""The loops over loaders that a script is inside."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

import rankwise.torch as rwt
from rankwise.integrations.accelerate.standing import OwnGenerators
from rankwise.integrations.accelerate.walk import Walk


class Nesting:
    """Each iteration is seeded by its place. Only loaders draw from the script's own generators, as on one process."""

    def __init__(self, gradient_state: Any, device: torch.device, own: OwnGenerators) -> None:
        self._gradient_state, self._device, self._own = gradient_state, device, own
        self._walks: list[Walk] = []

    def __iter__(self) -> Iterator[Walk]:
        return iter(self._walks)

    def __len__(self) -> int:
        return len(self._walks)

    @property
    def current(self) -> Walk | None:
        return self._walks[-1] if self._walks else None

    def enter(self, walk: Walk) -> None:
        """Whenever it is asked for a batch, since a script may keep an iterator while it uses others."""
        if walk not in self._walks:
            states = rwt.generator_states(self._device)
            walk.enclosing, self._own.aside = states if self._walks else None, self._own.aside or states
            self._walks.append(walk)
            self._gradient_state._add_dataloader(walk)
        for inner in self._walks[self._walks.index(walk) + 1 :]:
            self._set_aside(inner, walk.trains)

    def set_others_aside(self, walk: Walk) -> None:
        """When this one trains."""
        for other in [each for each in self._walks if each is not walk]:
            self._set_aside(other, True)

    def _set_aside(self, walk: Walk, for_training: bool) -> None:
        self._walks.remove(walk)
        walk.this_turn.close()
        self._gradient_state._remove_dataloader(walk)
        if for_training:
            walk.note_unheeded()

    def leave(self, walk: Walk) -> None:
        if walk not in self._walks:
            return
        was_current = walk is self.current
        self._set_aside(walk, False)
        if was_current:
            states = walk.enclosing if self._walks and walk.enclosing else self._own.get()
            rwt.set_generator_states(states, self._device)
        if not self._walks:
            self._own.aside = None
