"""Writing our part of a checkpoint, and adding to it how the next step began.

Every start of a loader, an evaluation's too, draws from the generators that shuffle later epochs. Which of the
evaluations around a save a resumed script repeats is its own affair, so a resume takes its first step as it was taken.
"""

from __future__ import annotations

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

from rankwise.integrations.accelerate.nesting import Nesting
from rankwise.integrations.accelerate.standing import NextStep, Standing
from rankwise.integrations.accelerate.walk import Walk

FILE = "rankwise.json"


class Saves:
    def __init__(self, standing: Standing, walks: Nesting) -> None:
        self._standing, self._walks = standing, walks
        self._latest: NextStep | None = None
        self._open: dict[Path, tuple[dict[str, Any], str]] = {}
        """The files that no step has followed yet, each with what was saved and its present text."""

    def _undecided(self, evaluation: Walk | None = None) -> Walk | None:
        """A loop that has given its first batch, which a step may yet take."""
        fresh = (walk for walk in self._walks if walk.is_first and not (walk.trains or walk.has_computed))
        return next((walk for walk in fresh if walk is not evaluation), None)

    def write(self, folder: Path) -> None:
        standing, accelerator = self._standing, self._standing.accelerator
        standing.folder = folder
        on_each_node = accelerator.project_configuration.save_on_each_node
        if not (accelerator.is_local_main_process if on_each_node else accelerator.is_main_process):
            return
        following = self._latest if standing.is_in_pass else standing.next_step
        if following is None and (walk := self._undecided()):
            following = NextStep(walk.loader.whole_length, walk.before, None, is_certain=False)
        ahead = {"step": standing.completed_steps, "generators": standing.generators.get(), "dealer": None}
        state = {
            "training": standing.training.state_dict() | ahead,
            "loaders": list(map(dataclasses.asdict, standing.histories)),
            "place": standing.place and dataclasses.asdict(standing.place),
            "next_step": following and dataclasses.asdict(following),
        }
        path, text = folder.absolute() / FILE, json.dumps(state)
        self._publish(path, text)
        if not (following and following.is_certain):
            self._open[path] = state, text

    def _publish(self, path: Path, text: str) -> None:
        draft = path.with_name(f"{FILE}.{self._standing.accelerator.process_index}")
        with draft.open("w") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())  # A power cut must not empty the file of a checkpoint that was whole.
        draft.replace(path)

    def _amend(self, following: NextStep | None) -> None:
        """None puts back what was saved."""
        for path, (state, text) in list(self._open.items()):
            wanted = json.dumps(state | {"next_step": dataclasses.asdict(following)} if following else state)
            # The script may have moved the checkpoint, or put another in its place.
            if wanted != text and path.exists() and path.read_text() == text:
                self._publish(path, wanted)
                self._open[path] = state, wanted

    def note_step(self, walk: Walk, is_its_first: bool) -> None:
        """Once a step has its batch from that walk."""
        start = walk.before if is_its_first else None
        self._latest = NextStep(walk.loader.whole_length, start, self._standing.moment(), is_certain=True)
        self._amend(self._latest)
        self._open.clear()

    def note_evaluation(self, evaluation: Walk) -> None:
        """After its first batch. A job may die in it, so the files expect training to go on as the script last did."""
        standing, place = self._standing, self._standing.place
        if not self._open or standing.is_in_pass:
            return
        now = standing.moment()
        if walk := self._undecided(evaluation):
            self._amend(NextStep(walk.loader.whole_length, walk.before, now, is_certain=False))
        elif place and place.is_last:
            self._amend(NextStep(place.length, now, None, is_certain=False))
        elif place and not place.is_left:
            self._amend(NextStep(place.length, None, now, is_certain=False))

    def withdraw(self) -> None:
        """No step follows, so an evaluation since the save was a final test, which a longer run would not make."""
        self._amend(None)
        self._open.clear()
