"""The library's sum over flat tensors, in the host's memory or a GPU's."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from rankwise._core import tree_sum as _c
from rankwise.comm import Comm
from rankwise.schedule import Batch
from rankwise.torch.gradients.device import DeviceMemory
from rankwise.torch.gradients.lanes import Lane
from rankwise.torch.tensors import is_plain, raw_bytes, type_name

_ONE_RANK = Comm.single()


class Dealing(NamedTuple):
    is_serial: bool = False
    round_robin: bool = False


class Piece(NamedTuple):
    """Elements `offset` onward of a leaf. What no piece covers is absent."""

    offset: int
    values: torch.Tensor
    address: int


class FlatSum:
    """Its calls run where they are made, so the collective ones belong in a job on `lane`."""

    def __init__(
        self,
        elements: int,
        dtype: torch.dtype,
        lane: Lane,
        dealing: Dealing,
        *,
        ranks: Sequence[int] | None = None,
        scatters: bool = False,
        repeatable: bool = False,
        is_unchecked: bool = False,
    ) -> None:
        self.lane, self._dtype, self._elements, self._is_serial = lane, dtype, elements, dealing.is_serial
        self._comm = lane.comm if ranks is None else lane.comm.group(ranks)
        ranks = range(lane.comm.size) if ranks is None else ranks
        self._memory = DeviceMemory(dtype, lane.device, lane.group, ranks) if lane.on_device else None
        form = *dealing, scatters, repeatable, True, is_unchecked, self._memory
        self._handle = _c.create(self._comm, type_name(dtype), elements, *form)
        self._result: tuple[torch.Tensor, int] | None = None

    def empty(self, *shape: int) -> torch.Tensor:
        return torch.empty(shape, dtype=self._dtype, device=self.lane.device)

    def piece(self, offset: int, values: torch.Tensor, must_last: bool = False) -> Piece:
        """From a contiguous tensor. One that `must_last` keeps these values, whatever then happens to the tensor."""
        if values.requires_grad or values.is_neg():
            values = values.detach().resolve_neg()
        if self._memory is None and not (values.is_cpu and is_plain(values)):
            values = torch.from_numpy(raw_bytes(values).copy()).view(values.dtype)
        address = values.data_ptr()
        if must_last:
            try:
                # Whoever writes to shared memory first is given a copy of it, so this one stays at its address.
                values = torch._lazy_clone(values)
            except RuntimeError:  # The memory is not torch's own.
                values = values.clone()
                address = values.data_ptr()
        return Piece(offset, values, address)

    def _address_of(self, tensor: torch.Tensor) -> int:
        return self._memory.address_of(tensor.view(-1)) if self._memory else tensor.data_ptr() or 1

    @contextlib.contextmanager
    def _addresses(self, *tensors: torch.Tensor) -> Iterator[list[int]]:
        """They last for one call."""
        addresses = list(map(self._address_of, tensors))
        try:
            yield addresses
        finally:
            for address in addresses:
                self._release(address)

    def _release(self, address: int) -> None:
        if self._memory:
            self._memory.release(address)

    def _call(self, function: Callable[[object, Any], None], handle: object, pieces: Sequence[Piece]) -> None:
        with self._addresses(*(piece.values for piece in pieces if self._memory)) as on_device:
            addresses = on_device or [piece.address for piece in pieces]
            fields = (
                (offset, type_name(values.dtype), address, values.nbytes)
                for (offset, values, _), address in zip(pieces, addresses, strict=True)
            )
            function(handle, tuple(fields))

    def begin(self, batch: Batch, result: torch.Tensor) -> None:
        self.drop_result()
        self._result = result, self._address_of(result)
        _c.begin(self._handle, batch.num_microbatches, batch.local_first, batch.local_count, self._result[1])

    def drop_result(self) -> None:
        if self._result is not None:
            self._release(self._result[1])
        self._result = None

    def add(self, pieces: Sequence[Piece]) -> None:
        """Collective under round-robin."""
        self._call(_c.add, self._handle, pieces)

    def pack(self, pieces: Sequence[Piece], whole: torch.Tensor) -> None:
        """Lay a leaf out in one tensor, as a sum of that leaf alone does. Not collective."""
        with self._addresses(whole) as (address,):
            _c.begin(self._alone, 1, 0, 1, address)
            self._call(_c.add, self._alone, pieces)

    @functools.cached_property
    def _alone(self) -> object:
        form = self._is_serial, False, False, False, True, True, self._memory
        return _c.create(_ONE_RANK, type_name(self._dtype), self._elements, *form)

    def finish_with(self, pieces: Sequence[Piece]) -> None:
        """The last leaf, or nothing from a rank that has none left. Collective."""
        self._call(_c.finish_with, self._handle, pieces)
        if self._memory and self._result:
            self._result[0].nan_to_num_(math.nan, math.inf, -math.inf)  # A GPU's own NaN has other bits.

    def gather(self, own: torch.Tensor, whole: torch.Tensor) -> None:
        """Collective."""
        with self._addresses(own, whole) as addresses:
            _c.gather(self._handle, *addresses)
