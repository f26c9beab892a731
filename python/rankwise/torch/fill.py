"""The one place where random values reach a tensor's memory, by a backend for each type of device."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from rankwise import random
from rankwise.errors import InvalidError
from rankwise.key import Key
from rankwise.mesh import TensorShard
from rankwise.torch import gpu
from rankwise.torch.tensors import is_plain, strided

__all__ = ["BACKENDS", "Draw", "fill"]


class Draw(NamedTuple):
    """A call of `rankwise.random`, less its memory."""

    distribution: str
    """The function's name."""
    parameters: tuple[float, ...]
    """Its arguments after the shard; for dropout, `p`."""
    key: Key | torch.Tensor
    """A tensor is from `key_tensor`. On the output's GPU, it is read when the kernel runs."""
    shard: TensorShard | None
    """None is the whole tensor."""


def _is_writable(address: int) -> bool:
    """Have the kernel copy a byte onto itself: it reports what would be a segmentation fault for us."""
    byte = (ctypes.c_char * 1).from_address(address)
    reader, writer = os.pipe()
    try:
        os.write(writer, byte)
        os.readv(reader, [byte])
    except OSError:
        return False
    finally:
        os.close(reader)
        os.close(writer)
    return True


def _key_for(key: Key | torch.Tensor, device: torch.device) -> Key | random.RawTensor:
    if not isinstance(key, torch.Tensor):
        return key
    if key.device == device and gpu.has_kernels_for(device):
        return strided(key.to(torch.int32).contiguous())
    return Key.from_words(key.tolist())


def _fill_in_place(draw: Draw, out: torch.Tensor, source: torch.Tensor | None) -> None:
    # torch has no read-only flag, but only memory that it did not allocate can be read-only.
    is_foreign = out.is_cpu and out.numel() and not out.untyped_storage().resizable()
    if is_foreign and not _is_writable(out.data_ptr()):
        raise InvalidError("the tensor lies in read-only memory; fill a clone() of it")
    key = _key_for(draw.key, out.device)
    options: dict[str, Any] = {"out": strided(out), "threads": torch.get_num_threads()}
    if source is None:
        getattr(random, draw.distribution)(key, draw.shard, *draw.parameters, **options)
    else:
        random.dropout(key, strided(source), *draw.parameters, shard=draw.shard, **options)


def _fill_through_host(draw: Draw, out: torch.Tensor, source: torch.Tensor | None) -> None:
    staged = torch.empty(out.shape, dtype=out.dtype, device="cpu")
    _fill_in_place(draw, staged, None if source is None else staged.copy_(source))
    out.copy_(staged)


BACKENDS: dict[str, Callable[[Draw, torch.Tensor, torch.Tensor | None], None]] = {"cpu": _fill_in_place}
"""By device type. Each takes `fill`'s arguments, as plain strided tensors that may be empty."""
if gpu.has_kernels_for(torch.device("cuda")):
    BACKENDS["cuda"] = _fill_in_place


def _is_addressable(tensor: torch.Tensor) -> bool:
    return is_plain(tensor) and not tensor.is_neg()


def fill(draw: Draw, out: torch.Tensor, source: torch.Tensor | None = None) -> None:
    """Write a draw into `out`, one rank's local tensor. `source` is dropout's input, on the same device.

    A device with no backend, or a subclass of `Tensor`, gets a copy of values drawn on the host.
    """
    if out.layout != torch.strided or out.is_nested or out.is_quantized:
        raise InvalidError("the tensor is sparse, nested or quantised; give a dense one")
    if out.is_inference() and not torch.is_inference_mode_enabled():
        raise InvalidError("a tensor made in inference mode is read-only outside it; fill a clone() of it")
    if not out.is_contiguous() and any(
        n > 1 and not step for n, step in zip(out.shape, out.stride(), strict=True)
    ):
        raise InvalidError(
            f"the tensor's elements share memory (strides {out.stride()}); fill a clone() of it"
        )
    if out.is_meta:
        return
    backend = BACKENDS.get(out.device.type)
    if backend is None or not _is_addressable(out) or not (source is None or _is_addressable(source)):
        with torch.no_grad():
            _fill_through_host(draw, out, source)
    else:
        backend(draw, out, source)
        torch.autograd.graph.increment_version(out)
