"""The sharded tensors of a run's state: which ones it takes, and how those that a resume must make are cut."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import nn

from rankwise.attached import Notes
from rankwise.errors import InvalidError
from rankwise.torch.dtensors import Cut
from rankwise.torch.gradients.sharded import groups_of
from rankwise.torch.layout import is_dtensor
from rankwise.torch.names import plain_name


def refuse_foreign(weights: Mapping[str, torch.Tensor], models: Iterable[nn.Module]) -> None:
    """Of a model's DTensors, only those that `fully_shard` has cut over all the ranks can be trained."""
    members = (member for group in groups_of(models) for member in group.fsdp_params)
    made = {id(member.sharded_param) for member in members if not member.is_dtensor}
    for name, tensor in weights.items():
        if not is_dtensor(tensor):
            continue
        *others, last = tensor.placements
        is_cut = last.is_shard() and all(other.is_replicate() for other in others)
        if id(tensor) not in made or not is_cut:
            raise InvalidError(
                f'"{name}" is a DTensor, placed as {list(tensor.placements)}, that is not the work of fully_shard '
                "alone on an attached module; attach the root that was given to fully_shard, without tensor "
                "parallelism, or keep your own loop and use the sampler, initialisers and dropout of rankwise.torch"
            )
        ranks, size = tensor.device_mesh.mesh, torch.distributed.get_world_size()
        if ranks.numel() != size or (ranks.diff() < 0).any():
            raise InvalidError(
                f'"{name}" is sharded over the ranks {ranks.tolist()}, but the mesh must hold all {size} in order; '
                "leave out mesh=, or for replicas of a sharded model give fully_shard a mesh of two axes"
            )


def note_cuts(made: Mapping[str, torch.Tensor]) -> dict[str, int | None]:
    """The dimension that is cut in each DTensor, or None where every rank holds all of it."""
    return {
        name: getattr(value.placements[-1], "dim", None) for name, value in made.items() if is_dtensor(value)
    }


class Cuts:
    """A checkpoint holds whole tensors, so this start's parameters say how the rest of the state is to be cut."""

    def __init__(
        self, attached: Mapping[str, Any], weights: Mapping[str, torch.Tensor], members: Notes, notes: Notes
    ) -> None:
        """`members` gives the places of each optimizer's parameters, in the order of its saved state."""
        self._attached, self._noted = attached, notes.get("cuts")
        self._owners = {
            f"{name}/state/{number}": attached.get(place)
            for name, groups in members.items()
            for number, place in enumerate(place for group in groups for place in group)
        }
        self._by_key = {
            name.rpartition("/")[2]: value for name, value in weights.items() if is_dtensor(value)
        }

    def _owner_of(self, name: str) -> Any:
        while name and name not in self._owners:
            name = name.rpartition("/")[0]
        return self._owners.get(name)

    def find(self, name: str, shape: tuple[int, ...]) -> Cut | None:
        """None stands for a plain tensor."""
        if not self._by_key:
            return None
        owner = self._owner_of(name)
        parent, _, key = name.rpartition("/")
        key = plain_name(key)  # Version 0.1 saved a compiled layer's prefix.
        models = [owner, self._attached.get(name), self._attached.get(f"{parent}/{key}")]
        if self._noted is None or name in self._noted:
            models.append(self._by_key.get(key))  # As in a copy of a state_dict.
        for model in models:
            if isinstance(model, torch.Tensor) and model.shape == shape:
                return Cut.of(model)
        mesh = next(iter(self._by_key.values())).device_mesh
        if self._noted is not None:
            return Cut.along(mesh, self._noted[name]) if name in self._noted else None
        # An optimizer's summaries of a sharded tensor, such as Adafactor's, are whole on every rank.
        return Cut.along(owner.device_mesh, None) if shape and is_dtensor(owner) else None
