"""Normalisation layers' running statistics, folded in micro-batch order, whichever ranks computed them."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.modules.batchnorm import _BatchNorm

from rankwise.comm import Comm
from rankwise.torch.tensors import raw_bytes

Array = np.ndarray[Any, Any]

# How a layer took part in a round.
_ABSENT, _PLAIN, _WIDE, _CUMULATIVE = 0, 1, 2, 4


def flatten(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def scatter(flat: torch.Tensor, tensors: Sequence[torch.Tensor]) -> None:
    parts = flat.split([tensor.numel() for tensor in tensors])
    torch._foreach_copy_(
        [tensor.detach() for tensor in tensors],
        [part.view_as(tensor) for part, tensor in zip(parts, tensors, strict=True)],
    )


@dataclasses.dataclass
class _Round:
    """At most one call of each layer. A micro-batch has as many rounds as it has calls of one layer."""

    values: torch.Tensor
    momenta: Array
    kinds: Array


class Statistics:
    """The layers whose statistics have one type and one device, as one vector: all means, then all variances.

    Each micro-batch finds the buffers as the pass did. A call of a layer writes its batch's own statistics aside,
    which the fold then takes in with torch's arithmetic. Compiled code cannot be diverted so, and moves the buffers
    themselves. As that is linear in what they held, the fold can still carry it over.
    """

    def __init__(self, layers: Sequence[Any], comm: Comm) -> None:
        self.layers, self._comm = layers, comm
        self._widths = [layer.running_mean.numel() for layer in layers]
        self._starts = [0, *itertools.accumulate(self._widths)]
        self._counted = [
            number
            for number, layer in enumerate(layers)
            if isinstance(layer, _BatchNorm) and layer.num_batches_tracked is not None
        ]
        self._dtype = layers[0].running_mean.dtype
        self._real = np.float64 if self._dtype == torch.float64 else np.float32

    def buffers(self) -> list[torch.Tensor]:
        return [layer._buffers[name] for name in ("running_mean", "running_var") for layer in self.layers]

    def counters(self) -> list[torch.Tensor]:
        return [self.layers[number]._buffers["num_batches_tracked"] for number in self._counted]

    def _read(self) -> tuple[torch.Tensor, torch.Tensor]:
        return flatten(self.buffers()), torch.stack(self.counters()) if self._counted else torch.zeros(
            0, dtype=torch.int64
        )

    def _write(self, values: torch.Tensor, counts: torch.Tensor) -> None:
        scatter(values, self.buffers())
        if self._counted:
            scatter(counts, self.counters())

    def begin(self) -> None:
        self._found = self._read()
        self._leaves: list[tuple[int, list[_Round], torch.Tensor, torch.Tensor]] = []
        self._next_leaf()

    def _next_leaf(self) -> None:
        self._rounds: list[_Round] = []
        self._calls = [0] * len(self.layers)
        self._versions = self._sum_versions()

    def _sum_versions(self) -> int:
        return sum(tensor._version + id(tensor) for tensor in (*self.buffers(), *self.counters()))

    def divert(self, number: int, momentum: float, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Zeros for one call of a layer, which a momentum of 1 fills with its batch's mean and variance."""
        if self._calls[number] == len(self._rounds):
            count = len(self.layers)
            self._rounds.append(_Round(torch.zeros_like(self._found[0]), np.zeros(count), np.zeros(count)))
        turn, layer = self._rounds[self._calls[number]], self.layers[number]
        self._calls[number] += 1
        is_batch = isinstance(layer, _BatchNorm)
        turn.momenta[number] = momentum
        turn.kinds[number] = _WIDE if is_batch and inputs.dtype == torch.float32 else _PLAIN
        turn.kinds[number] += _CUMULATIVE * (is_batch and layer.momentum is None)
        start, width = self._starts[number], self._widths[number]
        # Through .data each has a version of its own, which autograd may check.
        return turn.values.narrow(0, start, width).data, turn.values.narrow(
            0, self._starts[-1] + start, width
        ).data

    def take_back(self, number: int) -> None:
        """For a call that has failed."""
        self._calls[number] -= 1
        self._rounds[self._calls[number]].kinds[number] = _ABSENT

    def take(self, microbatch: int | None) -> None:
        """After the step's micro-batch of that number, or with None after a filler."""
        is_moved = self._rounds or self._sum_versions() != self._versions
        if is_moved or any(layer.training for layer in self.layers):
            if microbatch is not None:
                self._leaves.append((microbatch, self._rounds, *self._read()))
            self._write(*self._found)
            self._next_leaf()

    @property
    def has_moved(self) -> bool:
        return bool(self._leaves)

    def _to_host(self, tensor: torch.Tensor) -> Array:
        return raw_bytes(tensor.to(torch.promote_types(self._dtype, torch.float32))).view(self._real)

    def _rows(self) -> bytes:
        """One for each round, and one for what each micro-batch left in the buffers, marked by a negative kind."""
        found, found_counts = self._to_host(self._found[0]), self._found[1].cpu()
        rows = []
        for microbatch, rounds, left, counts in self._leaves:
            place, calls = np.array([microbatch], np.int64), np.zeros(len(self.layers))
            for turn in rounds:
                rows += [place, turn.kinds, turn.momenta, self._to_host(turn.values)]
                calls -= turn.kinds != _ABSENT
            unseen = np.zeros_like(calls)
            unseen[self._counted] = (counts.cpu() - found_counts).numpy() + calls[self._counted]
            if unseen.any() or self._to_host(left).tobytes() != found.tobytes():
                rows += [place, np.full_like(calls, -1), unseen, self._to_host(left)]
        return b"".join(row.tobytes() for row in rows)

    def _spread(self, by_layer: Array) -> Array:
        return np.tile(np.repeat(by_layer, self._widths), 2)

    def _rounded(self, values: Array) -> Array:
        return self._to_host(torch.from_numpy(values).to(self._dtype))

    def _fold_round(self, state: Array, counts: Array, kinds: Array, momenta: Array, values: Array) -> Array:
        counts += kinds != _ABSENT
        is_cumulative = kinds >= _CUMULATIVE
        momentum = self._spread(np.where(is_cumulative, 1 / np.maximum(counts, 1), momenta)).astype(
            self._real
        )
        kept = (1 - momentum) * state
        folded = momentum * values + kept
        # For float32 inputs, torch takes the variance's product and its sum in float64.
        half = self._starts[-1]
        wide = momentum[half:].astype(np.float64) * values[half:] + kept[half:]
        np.copyto(folded[half:], wide, "same_kind", np.repeat(kinds % _CUMULATIVE == _WIDE, self._widths))
        return np.where(self._spread(kinds != _ABSENT), self._rounded(folded), state)

    def _fold_left(
        self, state: Array, counts: Array, unseen: Array, left: Array, found: Array, found_counts: Array
    ) -> Array:
        is_moved = (left != found) & ((left == left) | (found == found))
        moved = (
            np.add.reduceat(is_moved[: self._starts[-1]] | is_moved[self._starts[-1] :], self._starts[:-1])
            > 0
        )
        calls = moved.astype(np.float64)
        calls[self._counted] = np.maximum(unseen[self._counted], 0)
        momenta = np.array([layer.momentum or 0 for layer in self.layers])
        is_cumulative = np.array(
            [layer.momentum is None and isinstance(layer, _BatchNorm) for layer in self.layers]
        ) & (calls > 0)
        total = np.maximum(counts + calls, 1)
        of_state = self._spread(np.where(is_cumulative, counts / total, (1 - momenta) ** calls))
        of_move = self._spread(np.where(is_cumulative, (found_counts + calls) / total, 1))
        counts += unseen
        start = found.astype(np.float64)
        folded = start + of_move * (left - start) + of_state * (state - start)
        return np.where(self._spread(moved | (calls > 0)), self._rounded(folded), state)

    def finish(self) -> None:
        """Collective."""
        layers, found = len(self.layers), self._to_host(self._found[0])
        row = np.dtype(
            [
                ("microbatch", "i8"),
                ("kinds", "f8", (layers,)),
                ("numbers", "f8", (layers,)),
                ("values", self._real, found.shape),
            ]
        )
        rows = np.frombuffer(
            b"".join(self._comm.gather(self._rows(), what="folding running statistics")), row
        )
        state, found_counts = found, np.zeros(layers)
        found_counts[self._counted] = self._found[1].cpu().numpy()
        counts = found_counts.copy()
        with np.errstate(all="ignore"):
            for _, kinds, numbers, values in rows[np.argsort(rows["microbatch"], kind="stable")]:
                if kinds[0] < 0:
                    state = self._fold_left(state, counts, numbers, values, found, found_counts)
                else:
                    state = self._fold_round(state, counts, kinds, numbers, values)
        self._write(
            torch.from_numpy(state).to(self._found[0]),
            torch.from_numpy(counts[self._counted]).to(self._found[1]),
        )
        self._leaves = []
