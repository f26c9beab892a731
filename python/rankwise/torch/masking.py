"""Dropout that gives the same global tensor on every layout, and stores a key instead of a mask.

Activation checkpointing and `torch.compile` draw the same masks as eager code.

- **With a key,** give the same one on every rank, and a new one for each call. Compiled code takes it as a
  `key_tensor`, since a new `Key` would recompile.
- **Without one,** each call draws a key from torch's CPU generator, or for a CUDA tensor from its GPU's.
  Ranks that share the tensor must have that generator in the same state: call `seed_all(microbatch_key(seed,
  position), device)` before each forward pass.
- A `Partial` DTensor is reduced first, so its values are those of that all-reduce.
- `ColwiseParallel` returns a plain local tensor, which does not know its offset. Give it
  `use_local_output=False`, or give dropout a `shard=`. The module's `shard` compiles; the function's breaks
  the graph.
- Swapping modules does not reach the dropout inside attention kernels.

In a CUDA graph, dropout without a key draws one from the GPU's generator, so each replay differs. To give a
key there, use `key_tensor(key, device)` and `copy_` a new key into it before each replay. A key on the host
is refused, since every replay would repeat its mask.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch._library.effects import EffectType

from rankwise.errors import InvalidError
from rankwise.key import Key, check_key
from rankwise.mesh import TensorShard
from rankwise.torch.fill import Draw, fill
from rankwise.torch.layout import check_shard, decode_axes, encode_axes, is_dtensor

__all__ = ["Dropout", "dropout", "key_tensor"]

_FLOAT_TYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
_KEY_WORDS = 4
_FLAT = -1

# A shard's global shape, and its ranges as (dimension or _FLAT, start, stop), one after another.
_Ranges = tuple[list[int], list[int]]


def key_tensor(key: Key, device: torch.device | str = "cpu") -> torch.Tensor:
    """A key as four int64 words. torch.compile recompiles for a new `Key`, but not for these.

    On a GPU the kernel reads them as it runs, so a CUDA graph's replay sees what was last copied in.
    """
    return torch.tensor(check_key(key).words, dtype=torch.int64, device=device)


def _encode_ranges(shard: TensorShard) -> _Ranges:
    if shard.is_partial:
        raise InvalidError(f"{shard} holds unreduced terms; reduce them before dropout")
    fields: list[int] = []
    for dim, pairs in enumerate(shard.ranges):
        for pair in pairs or [(0, 0)]:
            fields += [_FLAT if shard.is_flat else dim, *pair]
    return list(shard.global_shape), fields


@functools.lru_cache(1024)
def _decode_ranges(shape: tuple[int, ...], fields: tuple[int, ...]) -> TensorShard:
    if fields[0] == _FLAT:
        return TensorShard.flat(shape, *fields[1:])
    ranges: list[list[tuple[int, int]]] = [[] for _ in shape]
    for at in range(0, len(fields), 3):
        ranges[fields[at]].append((fields[at + 1], fields[at + 2]))
    return TensorShard(shape, ranges)


# The operator is a pure function of its arguments, so it may be recomputed, and is its own backward pass.
torch.library.define(
    "rankwise::dropout",
    "(Tensor x, Tensor key, float p, SymInt[] shape, SymInt[] axes, SymInt[] ranges) -> Tensor",
    tags=[torch.Tag.pt2_compliant_tag],
)


def _apply(
    x: torch.Tensor, key: torch.Tensor, p: float, shape: list[int], axes: list[int], ranges: list[int]
) -> torch.Tensor:
    shard = None
    if axes:
        shard = decode_axes(tuple(shape), tuple(axes), tuple(x.shape))
    elif ranges:
        shard = _decode_ranges(tuple(shape), tuple(ranges))
    if x.is_cuda and key.device != x.device and torch.cuda.is_current_stream_capturing():
        raise InvalidError(
            "a CUDA graph would keep this key, and drop the same elements in every replay; give no key, or "
            "key_tensor(key, x.device) and copy new keys into it"
        )
    out = torch.empty_like(x)
    fill(Draw("dropout", (p,), key, shard), out, x)
    return out


def _remember(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.settings = inputs[2:]


def _backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    return torch.ops.rankwise.dropout(gradient, *ctx.saved_tensors, *ctx.settings), *[None] * 5


torch.library.impl("rankwise::dropout", "default", _apply)
torch.library.register_fake("rankwise::dropout", lambda x, *_: torch.empty_like(x))
torch.library.register_autograd("rankwise::dropout", _backward, setup_context=_remember)


def _blank_key(device: torch.device) -> torch.Tensor:
    return torch.empty(_KEY_WORDS, dtype=torch.int64, device=device)


# Inductor would swap torch.randint for a generator of its own, so the draw is an operator too. As an ordered
# effect it is never merged with another, moved or recomputed, so compiled code draws what eager code does.
_library = torch.library.Library("rankwise", "FRAGMENT")
_library.define(
    "draw_key(Device device) -> Tensor", tags=[torch.Tag.pt2_compliant_tag, torch.Tag.nondeterministic_seeded]
)
_library._register_effectful_op("rankwise::draw_key", EffectType.ORDERED)
torch.library.impl("rankwise::draw_key", "default", lambda device: _blank_key(device).random_(2**32))
torch.library.register_fake("rankwise::draw_key", _blank_key)


def _as_key_tensor(key: Key | torch.Tensor | None, x: torch.Tensor) -> torch.Tensor:
    if key is None:
        # A GPU's own generator moves on in each replay of a graph, and the CPU's does not.
        drawn: torch.Tensor = torch.ops.rankwise.draw_key(x.device if x.is_cuda else torch.device("cpu"))
        return drawn
    if not isinstance(key, torch.Tensor):
        key = key_tensor(key)
    if key.dtype != torch.int64 or key.shape != (_KEY_WORDS,):
        raise InvalidError(
            f"a {key.dtype} tensor of shape {tuple(key.shape)} is not a key; use key_tensor(key)"
        )
    # The compiler may capture graphs of its own.
    return key.to(x.device) if x.is_cuda and torch.compiler.is_compiling() else key


def _check_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise InvalidError(f"the dropout probability is {p}; give one from 0 to 1")


def _drop_distributed(x: Any, key: torch.Tensor, p: float) -> torch.Tensor:
    from torch.distributed.tensor import DTensor, Replicate

    if any(placement.is_partial() for placement in x.placements):
        x = x.redistribute(placements=[Replicate() if old.is_partial() else old for old in x.placements])
    local = torch.ops.rankwise.dropout(x.to_local(), key, p, list(x.shape), encode_axes(x) or [], [])
    return DTensor.from_local(local, x.device_mesh, x.placements, shape=x.shape, stride=x.stride())


def _drop(
    x: torch.Tensor,
    p: float,
    training: bool,
    inplace: bool,
    key: Key | torch.Tensor | None,
    ranges: _Ranges | None,
) -> torch.Tensor:
    _check_probability(p)
    if not training or p == 0:
        return x
    if x.dtype not in _FLOAT_TYPES:
        raise InvalidError(
            f"dropout cannot scale {x.dtype}; convert to float32, float64, bfloat16 or float16"
        )
    if is_dtensor(x):
        y = _drop_distributed(x, _as_key_tensor(key, x), p)
    else:
        shape, fields = ranges or ([], [])
        y = torch.ops.rankwise.dropout(x, _as_key_tensor(key, x), p, shape, [], fields)
    return x.copy_(y) if inplace else y


def dropout(
    x: torch.Tensor,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    key: Key | torch.Tensor | None = None,
    shard: TensorShard | None = None,
) -> torch.Tensor:
    """torch's dropout, for a plain tensor, a DTensor, or with `shard` one rank's part of a tensor.

    Ranks that share a tensor give the same `key`. Without one it is drawn from torch's generator for a CUDA
    tensor's GPU, or else the CPU's. Activation checkpointing restores it, and those ranks must seed it alike.
    """
    check_shard(x, shard)
    return _drop(x, p, training, inplace, key, None if shard is None else _encode_ranges(shard))


class Dropout(torch.nn.Dropout):
    """`dropout` as a module. It has no state, and its `shard`, unlike the function's, compiles."""

    def __init__(self, p: float = 0.5, inplace: bool = False, *, shard: TensorShard | None = None) -> None:
        _check_probability(p)
        super().__init__(p, inplace)
        self._shard = shard
        self._ranges = _encode_ranges(shard) if isinstance(shard, TensorShard) else None

    def forward(self, input: torch.Tensor, key: Key | torch.Tensor | None = None) -> torch.Tensor:
        check_shard(input, self._shard)
        return _drop(input, self.p, self.training, self.inplace, key, self._ranges)
