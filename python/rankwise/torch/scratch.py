"""Reusable buffers for temporary tensors, on the current device."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from rankwise.errors import InvalidError
from rankwise.scratch import Buffer, Statistics
from rankwise.torch.tensors import type_name

__all__ = ["Scratch"]


@dataclass(slots=True)
class _Held:
    flat: torch.Tensor
    requests: int = 0
    allocations: int = 0


class Scratch:
    """One flat, uninitialised, grow-only tensor for each name, type and device, from PyTorch's allocator.

    The views of a buffer share its memory until it grows. An older view then keeps the old memory, with its
    contents, for as long as it lives. For one thread and one stream at a time.
    """

    def __init__(self, device: torch.device | str | None = None) -> None:
        """Without a `device`, each request goes to the current GPU, or to the CPU if there is none."""
        if device is None:
            device = "cuda" if torch.cuda.is_available() else "cpu"
        self._device = torch.device(device)
        self._follows_current_gpu = self._device.type == "cuda" and self._device.index is None
        self._held: dict[tuple[str, torch.dtype, int | None], _Held] = {}
        self._bytes = self._peak_bytes = self._requests = self._allocations = 0

    def get_tensor(self, tensor_shape: int | Iterable[int], dtype: torch.dtype, name: str) -> torch.Tensor:
        """View the start of the buffer as a contiguous tensor, growing it if need be."""
        shape = tuple(tensor_shape) if isinstance(tensor_shape, Iterable) else (tensor_shape,)
        if shape and min(shape) < 0:
            raise InvalidError(f'the scratch buffer "{name}" cannot have the shape {shape}; give 0 or more')
        count = math.prod(shape)
        key = (name, dtype, torch.cuda.current_device() if self._follows_current_gpu else None)
        held = self._held.get(key)
        if held is None or held.flat.numel() < count:
            held = self._held[key] = self._grow(held, count, dtype)
        if held.flat.is_cuda:
            # After growth, the allocator then waits for this stream before it reuses the old memory.
            held.flat.record_stream(torch.cuda.current_stream(held.flat.device))
        held.requests += 1
        self._requests += 1
        # Detached, so that autograd history written into one view never reaches the next.
        return held.flat[:count].view(shape).detach()

    def _grow(self, held: _Held | None, count: int, dtype: torch.dtype) -> _Held:
        # An inference tensor could not be written once training goes on.
        with torch.inference_mode(False):
            flat = torch.empty(count, dtype=dtype, device=self._device)
        self._peak_bytes = max(self._peak_bytes, self._bytes + flat.nbytes)
        self._bytes += flat.nbytes - (held.flat.nbytes if held else 0)
        self._allocations += 1
        return _Held(flat, held.requests, held.allocations + 1) if held else _Held(flat, 0, 1)

    def clear(self) -> None:
        """Let go of every buffer. Views stay valid, and the totals and the peak remain."""
        self._held.clear()
        self._bytes = 0

    def statistics(self) -> Statistics:
        """The totals. `allocations` stops rising once the set is warm."""
        return Statistics(len(self._held), self._bytes, self._peak_bytes, self._requests, self._allocations)

    def buffers(self) -> list[Buffer]:
        """The buffers in order of first use."""
        return [
            Buffer(name, type_name(dtype), held.flat.nbytes, held.requests, held.allocations)
            for (name, dtype, _), held in self._held.items()
        ]
