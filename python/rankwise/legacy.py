"""Other libraries' seed formulas, faults included, only for reproducing a run that used them."""

from __future__ import annotations

import os
from collections.abc import Iterable

from rankwise._core import legacy as _c
from rankwise.errors import InvalidError
from rankwise.key import _locate
from rankwise.mesh import Mesh, Placement

__all__ = ["paddle_seed", "vggt_worker_seed"]


def vggt_worker_seed(
    seed: int,
    *,
    epoch: int,
    num_workers: int,
    worker_id: int,
    rank: int = 0,
    world_size: int = 1,
    env_rank: int | None = None,
) -> int:
    """VGGT's seed for a loader worker. It adds both `rank` and the `RANK` variable, or `env_rank`."""
    if env_rank is None:
        text = os.environ.get("RANK", "-1")
        try:
            env_rank = int(text)
        except ValueError:
            raise InvalidError(f"RANK is {text!r}; set it to a whole number, or give env_rank") from None
    return _c.vggt_worker_seed(seed, epoch, world_size, rank, env_rank, num_workers, worker_id)


def paddle_seed(
    mesh: Mesh,
    rank: int,
    *,
    mesh_id: int,
    placements: Iterable[Placement] | None = None,
    dims_mapping: Iterable[int] | None = None,
    seed: int = 42,
    name: str = "",
) -> tuple[str, int]:
    """The state name and seed of Paddle's `determinate_rng`.

    `mesh_id` counts from 1, in the order that the old program built its meshes.
    """
    return _c.paddle_seed(seed, name, mesh_id, _locate(mesh, rank, placements, dims_mapping))
