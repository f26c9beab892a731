"""Means and sums over all micro-batches, with the same bits on any number of ranks."""

from __future__ import annotations

import json
import math
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from rankwise.attached import objects
from rankwise.comm import Comm
from rankwise.errors import InvalidError
from rankwise.sums import TreeSum


def as_number(name: str, value: Any, otherwise: str = "") -> Any:
    """Check one number, and leave it on its device: reading it now would stall a GPU."""
    if isinstance(value, torch.Tensor) and value.numel() == 1:
        return value.detach().clone()
    try:
        return float(value)
    except (TypeError, ValueError, RuntimeError):
        shape = f" of shape {tuple(value.shape)}" if hasattr(value, "shape") else ""
        raise InvalidError(f"{name} is a {type(value).__name__}{shape}; give one number{otherwise}") from None


class Metrics(dict[str, float]):
    """Weighted means by name. `sums` has the weighted sums, and `weights` their divisors.

    `sums` also has the tensors that an evaluation was asked to sum.
    """

    def __init__(self, totals: Mapping[str, tuple[float, float]] | None = None) -> None:
        self.sums: dict[str, Any] = {name: total for name, (total, _) in (totals or {}).items()}
        self.weights = {name: weight for name, (_, weight) in (totals or {}).items()}
        super().__init__((name, self.sums[name] / w if w else math.nan) for name, w in self.weights.items())

    def merge(self, other: Metrics) -> None:
        """Take over the names of `other`."""
        self.update(other)
        self.sums.update(other.sums)
        self.weights.update(other.weights)


# So that the best evaluation so far can be kept in the run's state. It comes back as a plain dict.
objects.PLAIN[Metrics] = dict


class Tally:
    """What each of this rank's micro-batches has recorded. The names are agreed once, and then kept."""

    def __init__(self, comm: Comm, names: Sequence[str] = ()) -> None:
        self._comm = comm
        self._columns = {name: column for column, name in enumerate(names)}
        self._leaves: list[list[tuple[str, Any, Any]]] = []

    def begin(self) -> None:
        self._leaves = []

    def next_leaf(self) -> None:
        self._leaves.append([])

    def record(self, name: str, value: Any, weight: Any, otherwise: str = "") -> None:
        number = as_number(f'"{name}"', value, otherwise)
        self._leaves[-1].append((name, number, as_number("the weight", weight)))

    def record_all(self, values: Mapping[str, Any], weight: int, left_out: Container[str] = ()) -> None:
        """A value may be a pair that brings its own weight."""
        if not isinstance(values, Mapping):
            raise InvalidError(
                f'the measure gave a {type(values).__name__}; return a dict, as in {{"loss": loss}}'
            )
        for name, value in values.items():
            if name not in left_out:
                mean, own_weight = value if isinstance(value, tuple) else (value, weight)
                self.record(name, mean, own_weight, ", or name it in sums=, or use run.predict()")

    @property
    def has_values(self) -> bool:
        return any(self._leaves)

    @property
    def new_names(self) -> list[str]:
        return sorted({name for leaf in self._leaves for name, _, _ in leaf} - self._columns.keys())

    def finish(self, total: int, leaves: range, any_new_names: bool) -> Metrics:
        """Collective."""
        if any_new_names:
            lists = self._comm.gather(json.dumps(self.new_names).encode(), what="naming metrics")
            names = sorted({*self._columns, *(name for text in lists for name in json.loads(text))})
            self._columns = {name: column for column, name in enumerate(names)}
        summer = TreeSum((len(self._columns), 3), np.float64, self._comm)
        summer.begin(total, leaves)
        for leaf in self._leaves:
            rows = np.zeros(summer.result.shape)
            for name, value, weight in leaf:
                # A mean over no tokens is NaN, and must not spoil the others.
                scale = float(weight)
                rows[self._columns[name]] += (float(value) * scale if scale else 0, scale, 1)
            summer.add(rows)
        found = zip(self._columns, summer.finish().tolist(), strict=True)
        return Metrics({name: (value, weight) for name, (value, weight, count) in found if count})
