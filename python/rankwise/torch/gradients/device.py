"""The library's plan for a sum, carried out in torch operations, so that gradients stay on their GPU."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from rankwise.errors import CommError

_OFFSET_BITS = 44

_Messages = Sequence[tuple[int, int, int]]


class DeviceMemory:
    """An `rw_sum_device`. The addresses that the library sees are a tensor's number, and then an offset in bytes."""

    def __init__(self, dtype: torch.dtype, device: torch.device, group: Any, ranks: Sequence[int]) -> None:
        self._dtype, self._device, self._group, self._ranks = dtype, device, group, ranks
        self._tensors: dict[int, torch.Tensor] = {}
        self._numbers = itertools.cycle(range(1, 1 << 16))

    def address_of(self, tensor: torch.Tensor) -> int:
        """It holds the flat tensor until `release`."""
        number = next(number for number in self._numbers if number not in self._tensors)
        self._tensors[number] = tensor
        return number << _OFFSET_BITS

    def allocate(self, nbytes: int) -> int:
        elements = -(-nbytes // self._dtype.itemsize)
        return self.address_of(torch.empty(elements, dtype=self._dtype, device=self._device))

    def release(self, address: int) -> None:
        del self._tensors[address >> _OFFSET_BITS]

    def _at(self, address: int, elements: int) -> torch.Tensor:
        number, offset = divmod(address, 1 << _OFFSET_BITS)
        tensor = self._tensors[number]
        return tensor.narrow(0, offset // tensor.itemsize, elements)

    def add(self, out: int, left: int, pieces: Sequence[tuple[int, int, int]], elements: int) -> None:
        total = self._at(out, elements)
        values = [self._at(address, length) for _, address, length in pieces]
        if len(pieces) == 1 and pieces[0][2] == elements:
            if left:
                torch.add(self._at(left, elements), values[0], out=total)
            elif pieces[0][1] != out:
                total.copy_(values[0])
            return
        if not left:
            total.fill_(-0.0)
        elif left != out:
            total.copy_(self._at(left, elements))
        if pieces:
            torch._foreach_add_([total.narrow(0, offset, length) for offset, _, length in pieces], values)

    def _message(self, address: int, nbytes: int) -> torch.Tensor:
        """NCCL asks for a pointer that it may write through, even to send. torch would then copy a lent gradient on
        the default stream, which NCCL does not wait for."""
        part = self._at(address, nbytes // self._dtype.itemsize)
        return part.clone() if torch._C._is_cow_tensor(part) else part

    def exchange(self, sends: _Messages, receives: _Messages) -> None:
        operations = [
            dist.P2POp(kind, self._message(address, nbytes), self._ranks[peer], self._group)
            for kind, messages in ((dist.irecv, receives), (dist.isend, sends))
            for peer, address, nbytes in messages
        ]
        try:
            # With no timeout, NCCL's wait only orders the current stream.
            for work in dist.batch_isend_irecv(operations):
                work.wait()
        except RuntimeError as error:
            raise CommError(f"a sum on the device failed; look for another rank's error: {error}") from error
