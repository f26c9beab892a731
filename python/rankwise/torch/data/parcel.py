"""A worker's batch on its way to the rank. Each tensor in shared memory holds a file open, so only some may."""

from __future__ import annotations

import io
import os
import pickle
import resource
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch

# Below this, the pipe is faster than passing a file.
_SHARED_FROM_BYTES = 1 << 15

# Each is also a mapping, of which Linux allows a process 65,530.
_MOST_FILES = 1 << 14


def spare_files() -> int:
    """How many more files a loader may keep open: half of what is left."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return min(max(limit - len(os.listdir("/proc/self/fd")), 0) // 2, _MOST_FILES)


def _as_array(storage: torch.UntypedStorage) -> np.ndarray[Any, Any]:
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()


def _storage_of(data: bytes) -> torch.UntypedStorage:
    # The memory is torch's own, since kernels may round by its alignment.
    storage = torch.UntypedStorage(len(data), device="cpu")
    _as_array(storage)[:] = np.frombuffer(data, np.uint8)
    return storage


def _is_small_view(value: Any) -> bool:
    """A sample may be a view of the whole data set, which must not be copied with it."""
    is_dense = (
        type(value) is torch.Tensor and value.is_cpu and value.layout == torch.strided and not value.is_nested
    )
    return is_dense and value.untyped_storage().nbytes() > 2 * value.nbytes + _SHARED_FROM_BYTES


def _unchanged(value: Any) -> Any:
    return value


class _Pickler(ForkingPickler):
    files: int

    def reducer_override(self, value: Any) -> Any:
        if type(value) is torch.UntypedStorage and value.device.type == "cpu":
            if value.nbytes() < _SHARED_FROM_BYTES or not self.files:
                return _storage_of, (_as_array(value).tobytes(),)
            self.files -= 1
        elif not self.files and _is_small_view(value):
            return _unchanged, (value.detach().clone(),)
        return NotImplemented


class Parcel:
    """Unpickles as `value`, with at most `files` of its tensors in shared memory."""

    def __init__(self, value: Any, files: int) -> None:
        # It is packed at once, since a batch that waits in the worker holds files too.
        buffer = io.BytesIO()
        pickler = _Pickler(buffer)
        pickler.files = files
        pickler.dump(value)
        self._data = buffer.getvalue()

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._data,)
