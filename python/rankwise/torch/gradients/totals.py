"""Tensors that an evaluation adds up over its batches, with the same bits on any number of ranks."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from rankwise.comm import Comm
from rankwise.errors import InvalidError
from rankwise.sums import TreeSum

_EXACT_BELOW = 2**53


class _Form(NamedTuple):
    shape: list[int]
    is_count: bool

    def __str__(self) -> str:
        return f"{'integers' if self.is_count else 'floats'} of shape {tuple(self.shape)}"


class Total:
    """The sum of one name's values, in float64. It keeps only the tree's open nodes, however many batches there are."""

    def __init__(self, name: str, comm: Comm, batches: int, own: range) -> None:
        self._name, self._comm, self._batches, self._own = name, comm, batches, own
        self._form: _Form | None = None
        self._absent = 0
        """How many of this rank's batches came before the first value."""

    def _expect(self, form: _Form) -> None:
        if self._form is None:
            self._form, self._sum = form, TreeSum(form.shape, np.float64, self._comm)
            self._sum.begin(self._batches, self._own)
            for _ in range(self._absent):
                self._sum.add(None)
        elif form != self._form:
            raise InvalidError(
                f'"{self._name}" has {self._form} in one batch, but {form} in another, so it cannot be summed; give '
                "it one shape and type, as minlength does for torch.bincount"
            )

    def _as_tensor(self, value: Any) -> torch.Tensor:
        try:
            tensor = value if isinstance(value, torch.Tensor) else torch.from_numpy(np.array(value))
            if not tensor.is_complex():
                return tensor.detach().to_dense()
        except (TypeError, ValueError):
            pass
        raise InvalidError(f'"{self._name}" is not real numbers; give a tensor, an array or a number to sum')

    def add(self, values: Mapping[str, Any]) -> None:
        """What this rank's next batch has measured, which may lack the name."""
        if self._name in values:
            tensor = self._as_tensor(values[self._name])
            self._expect(_Form(list(tensor.shape), not tensor.is_floating_point()))
            self._sum.add(tensor.cpu().double().numpy())
        elif self._form is None:
            self._absent += 1
        else:
            self._sum.add(None)

    def finish(self) -> torch.Tensor:
        """Integers come back as int64, and floats as float64. Collective."""
        told = self._comm.gather(json.dumps(self._form).encode(), what="comparing the shapes of a sum")
        for form in filter(None, map(json.loads, dict.fromkeys(told))):
            self._expect(_Form(*form))
        if self._form is None:
            raise InvalidError(
                f'sums names "{self._name}", but the measure never gave it; check its spelling'
            )
        total = torch.from_numpy(self._sum.finish().copy())
        if self._form.is_count and bool((total.abs() >= _EXACT_BELOW).any()):
            raise InvalidError(
                f'the sum of "{self._name}" reaches 2**53, where it is not exact; give it as floats'
            )
        return total.long() if self._form.is_count else total
