"""What becomes of a script that cannot get the same weights on every layout and across a resume."""

from __future__ import annotations

import logging

from rankwise.base import printable
from rankwise.errors import StateError


class Promise:
    """Refuses such a script or, once `deterministic="warn"` has given the promise up, warns of it once."""

    def __init__(self, is_kept: bool) -> None:
        self.is_kept = is_kept
        self._given: set[str] = set()

    def refuse(self, text: str) -> None:
        """`text` names the cause and the remedy. One rank's refusal ends the others' waits, as any error does."""
        text = printable(text)
        if self.is_kept:
            raise StateError(text)
        if text not in self._given:
            self._given.add(text)
            logging.getLogger("rankwise").warning("%s", text)
