"""The gradients that a pass finds in `.grad`: spent ones are dropped, and the others are used or refused."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence

import numpy as np
import torch

from rankwise.comm import Comm
from rankwise.digests import named_digest
from rankwise.torch.dtensors import local_of, version_of
from rankwise.torch.layout import is_dtensor
from rankwise.torch.promise import Promise
from rankwise.torch.tensors import digests

_Marks = dict[int, tuple[weakref.ref[torch.Tensor], int]]


def _mark(parameters: Sequence[torch.Tensor]) -> _Marks:
    return {
        id(p): (weakref.ref(gradient), version_of(gradient))
        for p in parameters
        if (gradient := p.grad) is not None
    }


def _is_marked(marks: _Marks, parameter: torch.Tensor, gradient: torch.Tensor) -> bool:
    mark = marks.get(id(parameter))
    return mark is not None and mark[0]() is gradient and mark[1] == version_of(gradient)


def _largest(gradients: Sequence[torch.Tensor]) -> list[float]:
    values = [each.coalesce().values() if each.is_sparse else local_of(each) for each in gradients]
    sizes = [
        torch.linalg.vector_norm(each, torch.inf) if each.numel() else each.new_zeros(()).real
        for each in values
    ]
    return torch.stack([size.to(sizes[0].device, torch.float64) for size in sizes]).tolist()


class Unspent:
    """An update spends every gradient, so that a GAN's next pass starts from none."""

    def __init__(
        self, comm: Comm, promise: Promise, held: Callable[[], set[int]], has_optimizer: Callable[[], bool]
    ) -> None:
        self._comm, self._promise, self._has_optimizer = comm, promise, has_optimizer
        self._held = held
        """The parameters that an optimizer may step, by `id`."""
        self._parameters: Sequence[torch.Tensor] = ()
        self._spent: _Marks = {}
        self._left_over: _Marks = {}
        self._weights: object = None
        """How the weights stood after the last pass, until an optimizer steps."""
        self._has_dropped = False

    def _sign_weights(self) -> object:
        """Without an optimizer, the script may update through `.data`, which only the contents show."""
        if self._has_optimizer():
            return sum(map(version_of, self._parameters))
        return digests({str(number): p for number, p in enumerate(self._parameters) if p.requires_grad})

    def note_update(self) -> None:
        self._spent, self._left_over, self._weights = _mark(self._parameters), {}, None

    def note_sum(self) -> None:
        self._weights = self._sign_weights()

    def _have_weights_changed(self) -> bool:
        """A rank's own shards may be empty, or have had no gradient, so the ranks of a sharded model vote."""
        changed = self._weights != self._sign_weights()
        return (
            self._comm.any(changed, "comparing the weights")
            if any(map(is_dtensor, self._parameters))
            else changed
        )

    def _drop_spent(self) -> list[torch.Tensor]:
        """Gives the parameters that still have a gradient."""
        if self._weights is not None and self._have_weights_changed():
            self._spent, self._weights = _mark(self._parameters), None
            if self._has_dropped:
                self._refuse_left_over()
        holding = []
        for parameter in self._parameters:
            if (gradient := parameter.grad) is not None:
                if _is_marked(self._spent, parameter, gradient):
                    parameter.grad = None
                else:
                    holding.append(parameter)
        return holding

    def useful(self, holding: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Zeros are as none, and an update is left out for good reason after a gradient that is not finite."""
        sizes = np.array(_largest([p.grad for p in holding if p.grad is not None]) if holding else [])
        if sharded := [number for number, p in enumerate(holding) if is_dtensor(p)]:
            sizes[sharded] = self._comm.allgather(sizes[sharded], "measuring gradients").max(axis=0)
        return [p for p, size in zip(holding, sizes, strict=True) if size] if np.isfinite(sizes).all() else []

    def begin_step(self, parameters: Sequence[torch.Tensor]) -> None:
        """A resumed start has no gradients, so none may reach into this step."""
        self._parameters = parameters
        holding = self._drop_spent()
        held = self._held() if holding and self._has_optimizer() else None
        self._left_over = _mark(self.useful([p for p in holding if held is None or id(p) in held]))
        for parameter in holding:
            if id(parameter) not in self._left_over:
                parameter.grad = None

    def _are_left_over(self, parameters: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        marks = ((p, self._left_over.get(id(p))) for p in parameters if self._left_over)
        return [p for p, mark in marks if mark is not None and p.grad is not None and mark[0]() is p.grad]

    def _refuse_left_over(self) -> None:
        self._promise.refuse(
            "gradients from before this step have been neither used nor zeroed, and they cannot be carried over; to "
            "accumulate, raise global_batch_size and update in every step, and to drop them, call zero_grad()"
        )

    def check_update(self) -> None:
        """Before an update that no pass of this step has preceded."""
        if self.useful(self._are_left_over(self._parameters)):
            self._refuse_left_over()

    def take(self, parameters: Sequence[torch.Tensor]) -> dict[torch.Tensor, torch.Tensor]:
        """Before a pass: clear `.grad`, and give the gradients to add to its sum."""
        self._parameters = parameters
        holding = self._drop_spent()
        useful = self.useful(holding)
        left_over, self._left_over = self._are_left_over(useful), {}
        carried = {} if left_over else {p: p.grad.clone() for p in useful if p.grad is not None}
        for parameter in holding:
            parameter.grad = None
        if left_over:
            if self._has_optimizer():
                self._refuse_left_over()
            else:
                self._has_dropped = True  # Until the weights change, it may only be measuring.
        return carried

    def put_back(self, carried: dict[torch.Tensor, torch.Tensor]) -> None:
        """Add what `take` gave to the sums. Nothing sums that part, so the ranks must have the same."""
        if self._comm.size > 1:
            named = {
                str(number): carried[p].to_dense()
                for number, p in enumerate(self._parameters)
                if p in carried and not is_dtensor(p)
            }
            total = sum(named_digest(*item) for item in digests(named).items()) % 2**64
            totals = self._comm.allgather(np.array([total], np.uint64), "comparing gradients")
            if (totals != totals[0]).any():
                self._promise.refuse(
                    "a backward pass outside the inner loop has left other gradients on each rank; move it into that "
                    "loop, or call zero_grad() after it"
                )
                return
        for parameter, earlier in carried.items():
            pair = (
                [earlier]
                if parameter.grad is None
                else sorted((earlier, parameter.grad), key=lambda each: each.is_sparse)
            )
            parameter.grad = pair[0] if len(pair) == 1 else pair[0].add_(pair[1])
