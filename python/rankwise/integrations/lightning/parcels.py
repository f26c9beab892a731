"""Values on their way to other ranks. Pickle alone would be slow with tensors, and would keep the sender's device."""

from __future__ import annotations

import io
import pickle
from typing import Any

import torch

from rankwise.errors import UnsupportedError


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._known: dict[int, tuple[torch.Tensor, Any]] = {}

    def persistent_id(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return None
        if id(value) not in self._known:
            host = value.detach().cpu()
            is_plain = type(host) is torch.Tensor and host.layout == torch.strided and not host.is_nested
            if is_plain and host.numel() and host.is_contiguous() and not host.is_conj():
                data = host.as_strided([host.numel()], [1]).view(torch.uint8).numpy().tobytes()
                contents: Any = data, host.dtype, tuple(host.shape)
            else:
                contents = pickle.dumps(host.clone())
            self._known[id(value)] = value, (len(self._known), contents, value.is_cpu)
        return self._known[id(value)][1]


class _Unpacker(pickle.Unpickler):
    def __init__(self, data: bytes, device: torch.device) -> None:
        super().__init__(io.BytesIO(data))
        self._device, self._known = device, dict[int, torch.Tensor]()

    def persistent_load(self, identity: Any) -> torch.Tensor:
        number, contents, is_cpu = identity
        if number not in self._known:
            if isinstance(contents, bytes):
                tensor = pickle.loads(contents)
            else:
                data, dtype, shape = contents
                # Kernels may round by alignment, so it moves to torch's own memory.
                tensor = torch.frombuffer(bytearray(data), dtype=dtype).view(shape).clone()
            self._known[number] = tensor if is_cpu else tensor.to(self._device)
        return self._known[number]


def pack(value: Any) -> bytes:
    """Tensors lose their graphs."""
    file = io.BytesIO()
    try:
        _Packer(file).dump(value)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise UnsupportedError(
            f"the other ranks need a batch, or what a step has returned or kept, but it cannot be pickled ({error}); "
            "keep to tensors and plain values there"
        ) from error
    return file.getvalue()


def unpack(data: bytes, device: torch.device) -> Any:
    """Tensors that were on an accelerator come to `device`."""
    return _Unpacker(data, device).load()
