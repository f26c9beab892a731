"""64-bit fingerprints of tensors that are the same on every layout. They find accidents, not forgeries."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rankwise._core import digest as _c
from rankwise.checkpoint import LocalTensor, _as_fields
from rankwise.comm import Comm, checking

if TYPE_CHECKING:
    from collections.abc import Mapping

    import torch
    from numpy.typing import NDArray

    from rankwise.mesh import TensorShard

__all__ = ["digest", "digest_tensors", "named_digest"]


def digest(data: Any, shard: TensorShard | None = None, *, dtype: str | None = None) -> int:
    """An array's digest; or a shard's term of it, where the distinct shards' terms add up modulo 2**64.

    With `dtype`, such as "bfloat16", `data` is raw memory. `data` may be a torch tensor. For a DTensor the call is
    collective over its mesh, and gives the whole tensor's digest.
    """
    term = _c.of_shards(_as_fields({"the array": LocalTensor(data, shard, dtype=dtype)}))[0]
    if not hasattr(data, "device_mesh"):
        return term
    from rankwise.torch.dtensors import add_up

    return add_up(term, data)


def named_digest(name: str, digest: int) -> int:
    """A tensor's term in the digest of a set of tensors."""
    return _c.named(name, digest)


def digest_tensors(
    tensors: Mapping[str, NDArray[Any] | torch.Tensor | LocalTensor], comm: Comm | None = None
) -> int:
    """The digest of named, sharded tensors. Replicas that differ raise `MismatchError`. Collective.

    A DTensor stands for this rank's shard, so `comm` must span its mesh.
    """
    comm = Comm.single() if comm is None else comm
    with checking(comm, "listing tensors for a digest"):
        fields = _as_fields(tensors)
    return _c.of_tensors(comm, fields)
