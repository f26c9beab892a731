"""The weights as a loop left them, so that a script may load its best ones before the run saves that step."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

import torch
from torch import nn

from rankwise.torch.attached.state import slots_of
from rankwise.torch.dtensors import local_of, version_of

# A copy is also made when an error ends the loop, and must not then exhaust the host's memory.
_MOST_BYTES = 2**31


class Snapshot:
    def __init__(self, models: Mapping[str, nn.Module]) -> None:
        slots = [
            (place, holder, key)
            for name, model in models.items()
            for place, holder, key in slots_of(name, model)
        ]
        self._slots = [
            (place, holder, key, tensor, local_of(tensor).data, version_of(tensor))
            for place, holder, key in slots
            if (tensor := holder[key]) is not None and tensor.layout == torch.strided
        ]
        memory = {id(tensor): data for *_, tensor, data, _ in self._slots}
        fits = sum(data.nbytes for data in memory.values()) <= _MOST_BYTES
        self._copies = (
            [(data, data.to("cpu", copy=True)) for data in memory.values() if 0 not in data.stride()]
            if fits
            else None
        )

    def lost(self) -> str | None:
        """A weight that has changed, if there was no room for copies."""
        for place, holder, key, tensor, data, version in self._slots if self._copies is None else ():
            if holder.get(key) is not tensor or (local_of(tensor).data_ptr(), version_of(tensor)) != (
                data.data_ptr(),
                version,
            ):
                return place
        return None

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            for _, holder, key, tensor, data, _ in self._slots if self._copies is not None else ():
                undo.callback(holder.__setitem__, key, holder.get(key))
                local = local_of(tensor)
                undo.callback(setattr, local, "data", local.data)
                holder[key], local.data = tensor, data
            for data, copy in self._copies or ():
                undo.callback(data.copy_, data.to("cpu", copy=True))
                data.copy_(copy)
            yield
