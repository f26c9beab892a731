"""The trace that `rankwise diff` reads, in a trainer's output directory."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from typing import Any

from rankwise.diff import append_trace, rewind_trace


def _hexadecimal(digests: Mapping[str, int]) -> dict[str, str]:
    return {name: f"{value % 2**64:016x}" for name, value in digests.items()}


class Trace:
    """Rank 0's. The latest line is held back, since the weights' digests may still join it."""

    def __init__(
        self, directory: str, step: int, setup: Mapping[str, Any], weights: Mapping[str, int]
    ) -> None:
        os.makedirs(directory, exist_ok=True)
        self._directory, self._line = directory, dict[str, Any]()
        self._owed: dict[str, Any] = {"setup": {"format": 1, **setup}}
        if rewind_trace(directory, step):
            self._owed["initial"] = _hexadecimal(weights)
        self._hyperparameters: dict[str, object] = {}

    def add(
        self, step: int, samples: int, digests: Mapping[str, int], hyperparameters: Mapping[str, float]
    ) -> None:
        self.write()
        now = {name: value if math.isfinite(value) else str(value) for name, value in hyperparameters.items()}
        if changed := {
            name: value for name, value in now.items() if self._hyperparameters.get(name) != value
        }:
            self._owed["hyperparameters"] = changed
        self._line = {"step": step, "samples": samples, **_hexadecimal(digests), **self._owed}
        self._owed, self._hyperparameters = {}, dict(now)

    def add_weights(self, weights: Mapping[str, int]) -> None:
        if self._line:
            self._line["tensors"] = _hexadecimal(weights)
        self.write(durably=True)

    def write(self, durably: bool = False) -> None:
        line, self._line = self._line, {}
        if line:
            append_trace(self._directory, line, durably)
