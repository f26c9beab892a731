"""Random tensors that are the same on every layout.

Each function takes a key and a `shard`: a `TensorShard`, or a plain shape for the whole tensor. They share
these keywords:

- `dtype`: NumPy has no bfloat16, so `"bfloat16"` gives a uint16 array of its bit patterns.
- `out`: an array with any strides, or a `RawTensor`. It is returned, and `shard` and `dtype` default to its.
- `row_ids`: an id for each local row, in the shape of the leading dimensions. A row then comes from
  `key.fold(id)` wherever it lies.
- On a GPU, `out`, `x`, `row_ids` and perhaps the key are a `rankwise.cuda.DeviceArray`, and the draw is queued.
- `threads`: the most to use. 0 gives a large fill every CPU that the process may use.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from rankwise._core import random as _c
from rankwise.errors import InvalidError
from rankwise.key import Key, check_key
from rankwise.mesh import TensorShard

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

    _Key: TypeAlias = "Key | RawTensor"
    _Rows: TypeAlias = "ArrayLike | RawTensor | None"
    _Shard = TensorShard | int | Iterable[int] | None
    _Out: TypeAlias = "NDArray[Any] | RawTensor | None"

__all__ = ["RawTensor", "bernoulli", "bits", "dropout", "integers", "normal", "truncated_normal", "uniform"]

_BITS, _UNIFORM, _NORMAL, _TRUNCATED, _BERNOULLI, _INTEGERS, _DROPOUT = range(7)

# NumPy's dtype.name takes microseconds, so the names are remembered.
_names: dict[Any, str] = {"bfloat16": "bfloat16"}


class RawTensor:
    """CPU memory that NumPy cannot describe, such as a bfloat16 `torch.Tensor`, for `out` or dropout's `x`.

    `address` is the first element's, and `strides` count elements. The caller keeps the memory alive.
    If `nbytes`, the size of the memory from its lowest element on, is given, it is checked.
    """

    __slots__ = ("_fields", "dtype", "shape")

    def __init__(
        self,
        address: int,
        dtype: str,
        shape: Iterable[int],
        strides: Iterable[int] | None = None,
        nbytes: int | None = None,
    ) -> None:
        self.dtype = dtype.removeprefix("torch.")
        self.shape = tuple(shape)
        strides = _row_major(self.shape) if strides is None else tuple(strides)
        if len(strides) != len(self.shape):
            raise InvalidError(
                f"the shape {self.shape} has the strides {strides}; give one for each dimension"
            )
        size = 2**64 - 1 if nbytes is None else nbytes
        self._fields: tuple[Any, ...] = (address, size, self.shape, strides)  # The extension reads them.


def _row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


def _name_of(dtype: Any) -> str:
    name = _names.get(dtype)
    if name is None:
        parsed = np.dtype(dtype)
        if not parsed.isnative:
            raise InvalidError(f"the dtype {parsed} is byte-swapped; use {parsed.name}")
        name = _names[dtype] = parsed.name
    return name


def _memory(role: str, tensor: Any, shape: tuple[int, ...], dtype: Any) -> tuple[object, str]:
    """What the extension takes for a caller's tensor, and the name of its type."""
    raw = not isinstance(tensor, np.ndarray)
    if raw and not isinstance(tensor, RawTensor):
        raise TypeError(f"{role} is a {type(tensor).__name__}; give a NumPy array or a RawTensor")
    if tensor.shape != shape:
        raise InvalidError(f"{role} has shape {tensor.shape}, but the shard needs {shape}")
    own = tensor.dtype if raw else _name_of(tensor.dtype)
    name = own if dtype is None else _name_of(dtype)
    if name != own and (name, own) != ("bfloat16", "uint16"):
        raise InvalidError(f"{role} holds {own}, but the draw is {name}; make them agree")
    # The bfloat16 arrays of ml_dtypes export no buffer.
    return tensor.view(np.uint16) if own == "bfloat16" and not raw else tensor, name


def _allocate(shape: Any, name: str) -> NDArray[Any]:
    try:
        return np.empty(shape, "uint16" if name == "bfloat16" else name)
    except ValueError as error:
        raise InvalidError(f"cannot make an array of shape {shape}: {error}") from None


def _as_shape(shape: Any) -> tuple[int, ...]:
    return tuple(shape) if isinstance(shape, (tuple, Iterable)) else (operator.index(shape),)


def _is_on_gpu(tensor: object) -> bool:
    return isinstance(tensor, RawTensor) and hasattr(tensor, "stream")


def dense_address(array: Any) -> int:
    """The address of a `rankwise.cuda.DeviceArray` that is contiguous."""
    steps = zip(array.shape, array.strides, _row_major(array.shape), strict=True)
    if 0 not in array.shape and any(size > 1 and stride != step for size, stride, step in steps):
        raise InvalidError(
            f"the array of shape {array.shape} has the strides {array.strides}; give a contiguous one"
        )
    return int(array.address)


def key_address(array: Any) -> int:
    if array.dtype not in ("uint32", "int32") or array.shape != (4,):
        raise InvalidError(f"{array.dtype} {array.shape} is not a key; use DeviceArray.copy_of(key)")
    return dense_address(array)


def _as_key(key: Any) -> Key | int:
    return key if type(key) is Key else key_address(key) if _is_on_gpu(key) else check_key(key)


def _as_row_ids(row_ids: Any, shape: tuple[int, ...]) -> object:
    if _is_on_gpu(row_ids):
        if row_ids.dtype not in ("uint64", "int64") or row_ids.shape != shape[: len(row_ids.shape)]:
            raise InvalidError(
                f"row_ids is {row_ids.dtype} {row_ids.shape}; give 64-bit integers in the leading dimensions of {shape}"
            )
        return dense_address(row_ids), math.prod(row_ids.shape), len(row_ids.shape)
    ids = np.asarray(row_ids)
    if ids.dtype.kind not in "iu":
        # NumPy reads a list that mixes small numbers with those past 2**63 as floats.
        ids = np.asarray(row_ids, object)
        if not all(isinstance(number, (int, np.integer)) and int(number) < 2**64 for number in ids.flat):
            raise InvalidError("row_ids must be whole numbers from 0 to 2**64 - 1")
    if ids.size and ids.min() < 0:
        raise InvalidError(f"row_ids holds {ids.min()}; give whole numbers from 0 to 2**64 - 1")
    if ids.shape != shape[: ids.ndim]:
        raise InvalidError(f"row_ids has shape {ids.shape}; give the leading dimensions of {shape}")
    return np.require(ids, np.uint64, ["C", "A"])


def _fill(
    kind: int,
    parameters: tuple[float, ...],
    key: _Key,
    shard: Any,
    dtype: Any,
    default: str,
    out: Any,
    row_ids: _Rows,
    threads: int,
) -> Any:
    part = None
    if isinstance(shard, TensorShard):
        part, shard = shard, shard.local_shape
    if out is not None:
        memory, name = _memory("out", out, np.shape(out) if shard is None else _as_shape(shard), dtype)
    elif shard is None:
        raise InvalidError("there is nothing to fill; give a shape, a shard or out")
    else:
        name = default if dtype is None else _name_of(dtype)
        memory = out = _allocate(shard, name)
    rows = None if row_ids is None else _as_row_ids(row_ids, out.shape)
    _c.fill(kind, parameters, _as_key(key), part, name, None, memory, rows, threads)
    return out


def bits(
    key: _Key,
    shard: _Shard = None,
    *,
    dtype: DTypeLike | None = None,
    out: _Out = None,
    row_ids: _Rows = None,
    threads: int = 0,
) -> Any:
    """The stream itself, as uint32 or any other integer type."""
    return _fill(_BITS, (), key, shard, dtype, "uint32", out, row_ids, threads)


def uniform(
    key: _Key,
    shard: _Shard = None,
    low: float = 0.0,
    high: float = 1.0,
    *,
    dtype: DTypeLike | None = None,
    out: _Out = None,
    row_ids: _Rows = None,
    threads: int = 0,
) -> Any:
    """Floats in [low, high), float32 by default. No rounding leaves that range."""
    return _fill(_UNIFORM, (low, high), key, shard, dtype, "float32", out, row_ids, threads)


def normal(
    key: _Key,
    shard: _Shard = None,
    mean: float = 0.0,
    std: float = 1.0,
    *,
    dtype: DTypeLike | None = None,
    out: _Out = None,
    row_ids: _Rows = None,
    threads: int = 0,
) -> Any:
    """Normal floats, float32 by default."""
    return _fill(_NORMAL, (mean, std), key, shard, dtype, "float32", out, row_ids, threads)


def truncated_normal(
    key: _Key,
    shard: _Shard = None,
    mean: float = 0.0,
    std: float = 1.0,
    lower: float = -2.0,
    upper: float = 2.0,
    *,
    dtype: DTypeLike | None = None,
    out: _Out = None,
    row_ids: _Rows = None,
    threads: int = 0,
) -> Any:
    """A normal held between `lower` and `upper` standard deviations from the mean.

    The bounds count standard deviations, as in JAX and SciPy; those of `torch.nn.init.trunc_normal_` do not.
    """
    return _fill(_TRUNCATED, (mean, std, lower, upper), key, shard, dtype, "float32", out, row_ids, threads)


def bernoulli(
    key: _Key,
    shard: _Shard = None,
    p: float = 0.5,
    *,
    dtype: DTypeLike | None = None,
    out: _Out = None,
    row_ids: _Rows = None,
    threads: int = 0,
) -> Any:
    """True with probability `p`; as 1 and 0 in a type other than bool."""
    return _fill(_BERNOULLI, (p,), key, shard, dtype, "bool", out, row_ids, threads)


def integers(
    key: _Key,
    shard: _Shard = None,
    low: int = 0,
    high: int | None = None,
    *,
    dtype: DTypeLike | None = None,
    out: _Out = None,
    row_ids: _Rows = None,
    threads: int = 0,
) -> Any:
    """Integers in [low, high), or in [0, low) without `high`; int64 by default."""
    low, high = map(operator.index, (0, low) if high is None else (low, high))
    if low >= high:
        raise InvalidError(f"integers: [{low}, {high}) is empty; give a high above low")
    # The bounds cross as 64 bits, which the library reads by the type's sign.
    name = _name_of(getattr(out, "dtype", "int64") if dtype is None else dtype)
    least = 0 if name.startswith("u") else -(2**63)
    if low < least or high > least + 2**64:
        raise InvalidError(
            f"integers: {name} cannot hold [{low}, {high}); narrow the range or change the type"
        )
    return _fill(_INTEGERS, (low, high - 1), key, shard, dtype, "int64", out, row_ids, threads)


def dropout(
    key: _Key,
    x: ArrayLike | RawTensor,
    p: float,
    *,
    shard: _Shard = None,
    dtype: DTypeLike | None = None,
    out: _Out = None,
    row_ids: _Rows = None,
    threads: int = 0,
) -> Any:
    """Zero each element of `x` with probability `p`, and scale the rest by 1 / (1 - p).

    `out=x` works in place. The backward pass is the same call on the gradient.
    """
    tensor: Any = x if isinstance(x, (np.ndarray, RawTensor)) else np.asarray(x)
    part, shape = None, tensor.shape
    if isinstance(shard, TensorShard):
        part, shape = shard, shard.local_shape
    elif shard is not None:
        shape = _as_shape(shard)
    arrays = isinstance(out, np.ndarray) and isinstance(tensor, np.ndarray)
    if arrays and out is not tensor and np.may_share_memory(tensor, out):
        tensor = tensor.copy()
    source, name = _memory("x", tensor, shape, dtype)
    if out is None:
        out = _allocate(shape, name)
        memory: object = out
        if name == "bfloat16" and isinstance(tensor, np.ndarray):
            out = out.view(tensor.dtype)
    else:
        memory = source if out is tensor else _memory("out", out, shape, name)[0]
    rows = None if row_ids is None else _as_row_ids(row_ids, shape)
    _c.fill(_DROPOUT, (p,), _as_key(key), part, name, source, memory, rows, threads)
    return out
