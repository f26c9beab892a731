"""Saving arrays from any layout, and loading them on any other."""

from __future__ import annotations

import _thread
import operator
import os
import sys
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from rankwise._core import checkpoint as _c
from rankwise.comm import Comm
from rankwise.errors import InvalidError, NotFoundError, StateError
from rankwise.memory import BITS, DeviceTensor, Fields, LocalTensor, fields_of
from rankwise.mesh import TensorShard

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    import torch
    from numpy.typing import NDArray

    _Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]
    _Tensor: TypeAlias = "NDArray[Any] | torch.Tensor | LocalTensor | DeviceTensor"

__all__ = ["Checkpoint", "DeviceTensor", "LocalTensor", "SavedTensor", "Store", "lease_holder", "saved_steps"]

_STAGING_BYTES = 16 << 20


def _from_torch(tensors: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are torch's, bare or in a `LocalTensor`. A program that has not imported torch has none."""
    kind = getattr(sys.modules.get("torch"), "Tensor", ())
    return {
        name: given
        for name, given in tensors.items()
        if isinstance(given.data if isinstance(given, LocalTensor) else given, kind)
    }


def _described(tensors: Mapping[str, Any]) -> Mapping[str, Any]:
    if not (found := _from_torch(tensors)):
        return tensors
    from rankwise.torch.tensors import describe_all

    return {**tensors, **describe_all(found)}


def _as_fields(tensors: Mapping[str, Any], writable: bool = False) -> tuple[Fields, ...]:
    """As `fields_of`, where some may be torch's."""
    return fields_of(_described(tensors), writable)


def _prepare(tensors: Mapping[str, Any], reading: bool, staging: Any, *info: Any) -> object:
    """A request for a save or a read, with a way to its device tensors if it has any."""
    request, listed = _c.prepare(_as_fields(tensors, reading), reading, *info), list(tensors.values())
    if any(isinstance(tensor, DeviceTensor) for tensor in listed):
        buffer = np.empty(_STAGING_BYTES, np.uint8) if staging is None else np.frombuffer(staging, np.uint8)
        if not buffer.flags.writeable:
            raise InvalidError("the staging buffer is read-only; give writeable memory")

        def copy(index: int, offset: int, count: int) -> None:
            (listed[index].from_host if reading else listed[index].to_host)(offset, buffer[:count])

        _c.stage(request, copy, buffer)
    return request


class SavedTensor:
    """A global tensor in a checkpoint. `same_as` names the earlier one whose memory it shared, if any."""

    __slots__ = ("dtype", "name", "same_as", "shape")

    def __init__(self, name: str, dtype: str, shape: tuple[int, ...], same_as: str | None) -> None:
        self.name, self.dtype, self.shape, self.same_as = name, dtype, shape, same_as

    def __repr__(self) -> str:
        return f"SavedTensor({self.name!r}, {self.dtype!r}, {self.shape}, {self.same_as!r})"


class Checkpoint:
    """One saved step, open for reading. It takes no lease, and holds no file open between calls."""

    path: str
    step: int
    samples: int
    seed: int
    schedule: str
    world_size: int
    """How many ranks saved it."""
    nbytes: int
    """The size of its tensor files."""
    tensors: dict[str, SavedTensor]
    """In the order that they were saved."""

    def __init__(self, path: _Path, step: int | None = None, *, tag: str | None = None) -> None:
        """Open a step of a run directory: by its number, by its tag, or else the newest.

        `path` may also be one step's directory, or a tag's file, `RUN_DIR/checkpoints/tags/TAG`.
        """
        if tag is None:
            self._adopt(_c.open_checkpoint(os.fsencode(path), *(() if step is None else (step,))))
        elif step is None:
            self._adopt(_c.open_tagged(os.fsencode(path), tag))
        else:
            raise InvalidError(f'step={step} and tag="{tag}" both choose a step; keep one')

    def _adopt(self, handle: object) -> None:
        self._handle: object | None = handle
        self._lock = _thread.allocate_lock()
        found = _c.describe(handle)
        self.path = os.fsdecode(found[0])
        self.step, self.samples, self.seed, self.schedule, self._metadata = found[1:6]
        self.world_size, self.nbytes = found[6:8]
        self.tensors = {fields[0]: SavedTensor(*fields) for fields in found[8]}
        self._frozen = _c.frozen(handle)

    def _call(self, function: Callable[..., None], *arguments: object) -> None:
        with self._lock:
            if self._handle is None:
                raise StateError(f"step {self.step} was not resumed from; use the one that resume() returns")
            function(self._handle, *arguments)

    @property
    def metadata(self) -> Any:
        """A fresh copy of the JSON value that was saved with it."""
        import json  # Slow to import.

        return json.loads(self._metadata)

    @property
    def frozen(self) -> dict[str, int]:
        """The digests of the tensors that the run had never changed. With `save_frozen=False`, `tensors` lacks them."""
        import json  # Slow to import.

        return {name: int(digits, 16) for name, digits in json.loads(self._frozen).items()}

    def read(self, name: str, shard: TensorShard | None = None) -> NDArray[Any]:
        """A new array with a tensor, or a shard of it. Types that NumPy lacks come as unsigned bits."""
        saved = self.tensors.get(name)
        if saved is None:
            raise NotFoundError(f'{self.path} has no tensor "{name}"; `tensors` lists those it has')
        shard = TensorShard(saved.shape) if shard is None else shard
        array = np.empty(shard.local_shape, BITS.get(saved.dtype, saved.dtype))
        self.read_into({name: LocalTensor(array, shard, dtype=saved.dtype)})
        return array

    def read_into(self, tensors: Mapping[str, _Tensor], *, staging: Any = None) -> None:
        """Fill tensors in place, reading only the blocks that they need. Names and shapes are checked first.

        A DTensor gets this rank's shard. `staging` is as for `Store.save`.
        """
        if not (found := _from_torch(tensors)):
            self._call(_c.read, _prepare(tensors, True, staging))
            return
        from rankwise.torch.tensors import receiving

        with receiving(found) as memory:
            self._call(_c.read, _prepare({**tensors, **memory}, True, staging))

    def verify(self) -> None:
        """Check every byte, and raise `FormatError` at the first damage."""
        self._call(_c.verify)

    def export(
        self,
        path: _Path,
        object: str = "model",
        *,
        untie: bool = False,
        trainable: bool = False,
        adapter: str | None = None,
        max_shard_bytes: int | None = None,
    ) -> None:
        """Write the tensors named "OBJECT/NAME", as NAME, to one safetensors file; "" writes them all.

        Tied weights are written once, as `safetensors.torch.load_model` expects, unless `untie`. `trainable` leaves
        out the `frozen` ones. So does `adapter`, such as "default", which also gives the names that PEFT loads.
        With `max_shard_bytes`, Hugging Face's shards and their index take the place of the one file.
        """
        limit = _as_count("max_shard_bytes", max_shard_bytes)
        self._call(_c.export, os.fsencode(path), object, untie, trainable, adapter, limit)

    def __reduce__(self) -> tuple[Any, ...]:
        return Checkpoint, (self.path,)

    def __repr__(self) -> str:
        return f"Checkpoint({self.path!r})"


class Offered(Checkpoint):
    """A step that the library has opened. `with` ends a loan of one, since a traceback may outlive it."""

    def __init__(self, handle: object) -> None:
        self._adopt(handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._handle = None

    def renew(self, handle: object) -> Self:
        self._handle = handle
        return self


class Store:
    """One job's hold on a run directory. Each method but `close` is collective, and fails on all or none."""

    def __init__(
        self,
        run_dir: _Path,
        comm: Comm | None = None,
        *,
        keep_last: int | None = None,
        keep_every: int | None = None,
        lease_s: float = 60,
    ) -> None:
        """Create `run_dir` if need be, take its lease, and check that every rank sees the same directory.

        Without `comm` this process is alone. With `keep_last`, a save removes all but that many of the newest
        steps, the multiples of `keep_every`, and the last step before any tensor turned NaN or infinite. The
        lease outlives its last heartbeat by `lease_s`.
        """
        self._comm = Comm.single() if comm is None else comm
        with self._comm.together("checking a store's options"):
            path = os.fsencode(run_dir)
            self.run_dir = os.path.abspath(os.fsdecode(path)) if path else ""
            last, every = _as_count("keep_last", keep_last), _as_count("keep_every", keep_every)
            if not 0.001 <= lease_s <= 1e9:
                raise InvalidError(f"lease_s is {lease_s}; give 0.001 to 1e9 seconds")
        self._handle: object | None = _c.open_store(self._comm, path, last, every, int(lease_s * 1000))

    def _open_handle(self) -> object:
        if self._handle is None:
            raise StateError(f"the store of {self.run_dir} is closed; open another")
        return self._handle

    @property
    def newest_step(self) -> int | None:
        """The newest committed step, or None. Not collective."""
        return _c.newest_step(self._open_handle())

    def resume(self, load: Callable[[Checkpoint], object] | None = None) -> Checkpoint | None:
        """Find the newest whole step, or None if nothing was ever saved.

        `load` reads the caller's state from a step, with no collective call. It runs again on an older step
        if any rank meets damage. Without it, the ranks first share the work of checking every byte.
        """
        tried: list[Offered] = []

        def lend(handle: object) -> None:
            assert load is not None
            with Offered(handle) as checkpoint:
                tried[:] = [checkpoint]
                load(checkpoint)

        handle = _c.resume(self._open_handle(), None if load is None else lend)
        return None if handle is None else tried[0].renew(handle) if tried else Offered(handle)

    def save(
        self,
        step: int,
        tensors: Mapping[str, _Tensor],
        *,
        samples: int = 0,
        seed: int = 0,
        schedule: str = "",
        metadata: Any = None,
        staging: Any = None,
    ) -> None:
        """Commit a step durably. Only arrays that are not contiguous are copied.

        Names are "OBJECT/NAME". A tensor is NumPy's or torch's, and a DTensor stands for this rank's shard.
        Ranks with equal shards of a name are taken to hold equal values. `schedule` and `metadata` are rank
        0's; `rankwise.state.encode` makes a JSON value of any nested state.
        Device tensors pass through `staging`, a buffer of at least 256 KiB such as pinned memory, or else
        through 16 MiB of ordinary memory.
        """
        with self._comm.together("checking a checkpoint's tensors"):
            text = _as_json(metadata) if self._comm.rank == 0 else "null"
            request = _prepare(_described(tensors), False, staging, step, samples, seed, schedule, text)
        _c.save(self._open_handle(), request)

    def close(self) -> None:
        """Give the lease back. It also happens when the store is collected, but not in a forked child."""
        self._handle = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Store of {self.run_dir}>"


def _as_count(option: str, value: int | None) -> int:
    count = 0 if value is None else operator.index(value)
    if not 0 <= count < 2**63:
        raise InvalidError(f"{option} is {value}; give a positive number, or None")
    return count


def _as_json(metadata: Any) -> str:
    import json  # Slow to import.

    try:
        return json.dumps(metadata, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError) as error:
        raise InvalidError(f"the metadata is not JSON ({error}); use rankwise.state.encode on it") from None


def saved_steps(run_dir: _Path) -> list[int]:
    """The committed steps of a run directory, ascending."""
    return list(_c.list_steps(os.fsencode(run_dir)))


def lease_holder(run_dir: _Path) -> tuple[str, int] | None:
    """The host and process id of the live job that holds a run directory, or None."""
    return _c.holder(os.fsencode(run_dir))
