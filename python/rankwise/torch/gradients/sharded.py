"""The gradients of parameters that `fully_shard` has sharded.

During a pass, each FSDP group's unsharded gradients are taken just before FSDP would reduce them, so that it finds
none. That point lies in the same place among FSDP's all-gathers on every rank, whichever parameters a rank has used.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from rankwise.comm import Comm
from rankwise.errors import InvalidError, StateError, UnsupportedError
from rankwise.mesh import TensorShard
from rankwise.schedule import Batch
from rankwise.torch import fsdp
from rankwise.torch.gradients.bypass import Bypass
from rankwise.torch.gradients.flat import Dealing, FlatSum
from rankwise.torch.gradients.lanes import lane_for
from rankwise.torch.gradients.slots import ALIGNMENT, DENSE, Slot, Term, aligned, refuse_unfrozen

_OVERRIDDEN = ("_register_post_backward_hook", "post_backward")


def _state_of(group: Any) -> Any:
    return group.modules[0]._get_fsdp_state()


def groups_of(modules: Iterable[nn.Module]) -> list[Any]:
    """FSDP's private groups of parameters. A PyTorch that lacks what we use of them is refused."""
    try:
        states: list[Any] = [unit._get_fsdp_state() for unit in fsdp.units(modules)]  # type: ignore[operator]
        lists = (getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group] for state in states)
        groups = list({id(group): group for each in lists for group in each if group is not None}.values())
        for group in groups:
            for name in (*_OVERRIDDEN, "device"):
                getattr(group, name)
            _ = _state_of(group)._register_pre_backward_hook
            for member in group.fsdp_params:
                _ = member.sharded_param, member.to_sharded_dtensor
    except AttributeError as error:
        raise UnsupportedError(
            f"the FSDP of torch {torch.__version__} is not built as rankwise expects ({error}); upgrade rankwise, "
            "or install a version of torch that its manual names"
        ) from error
    return groups


class _Cut(NamedTuple):
    """How FSDP cuts one parameter: into chunks of `rows` along `dim`, the last ones short or empty."""

    slot: Slot
    member: Any
    dim: int
    rows: int
    others: tuple[int, ...]
    """The other dimensions."""
    offset: int
    """In a shard's flat gradients."""

    def chunks(self, flat: torch.Tensor) -> torch.Tensor:
        """Its part of flat gradients in the last dimension, with `dim` first."""
        part = flat.narrow(-1, self.offset, self.rows * math.prod(self.others))
        return part.view(*flat.shape[:-1], self.rows, *self.others)

    def own_rows(self, shard: int) -> range:
        return range(self.slot.parameter.shape[self.dim])[shard * self.rows : (shard + 1) * self.rows]


def _grid_of(parameter: Any, comm: Comm) -> tuple[np.ndarray[Any, Any], int]:
    """The ranks by shard and then by replica, and the dimension that is cut."""
    ranks, cuts = parameter.device_mesh.mesh.numpy(), [place.is_shard() for place in parameter.placements]
    if ranks.size != comm.size or sum(cuts) > 1:
        raise InvalidError(
            f"a parameter is placed as {parameter.placements} on {ranks.size} of the {comm.size} ranks; use "
            "fully_shard alone, on a mesh of all the ranks"
        )
    if not any(cuts):
        return ranks.reshape(1, -1), 0
    axis = cuts.index(True)
    return np.moveaxis(ranks, axis, 0).reshape(ranks.shape[axis], -1), parameter.placements[axis].dim


class _Bucket:
    """A group's gradients of one kind. Each shard's are laid end to end, and cut again among HSDP's replicas."""

    def __init__(
        self, members: Sequence[tuple[Slot, Any]], device: torch.device, comm: Comm, dealing: Dealing
    ) -> None:
        grid, _ = _grid_of(members[0][0].parameter, comm)
        self._shards, self._replicas = grid.shape
        self._shard, self._replica = np.argwhere(grid == comm.rank)[0].tolist()
        self.cuts, end = [], 0
        for slot, member in members:
            dim, shape = _grid_of(slot.parameter, comm)[1], slot.parameter.shape
            cut = _Cut(
                slot, member, dim, -(-shape[dim] // self._shards), (*shape[:dim], *shape[dim + 1 :]), end
            )
            self.cuts.append(cut)
            end += aligned(cut.rows * math.prod(cut.others))
        self._width = aligned(max(end, 1), ALIGNMENT * self._replicas)

        dtype, lane = members[0][0].kind.dtype, lane_for(device, comm)
        self.sum = FlatSum(self._shards * self._width, dtype, lane, dealing, scatters=True)
        peers = grid[self._shard].tolist()
        self._among_replicas = (
            FlatSum(self._width, dtype, lane, dealing, ranks=peers, scatters=True) if len(peers) > 1 else None
        )
        by_rank = np.argsort(grid, axis=None)
        self._by_rank = (
            None if (by_rank == np.arange(comm.size)).all() else torch.tensor(by_rank, device=lane.device)
        )
        self.result: torch.Tensor | None = None

    def _pack(self, gradients: dict[int, torch.Tensor]) -> torch.Tensor:
        """Rank r's slice is the r-th. Each gradient is let go as soon as it is copied."""
        packed = self.sum.empty(self._shards, self._width)
        for cut in self.cuts:
            chunks, gradient = cut.chunks(packed), gradients.pop(cut.slot.number, None)
            if gradient is None or not cut.slot.elements:
                chunks.fill_(-0.0)
                continue
            rows = gradient.to_dense().movedim(cut.dim, 0)
            whole, rest = divmod(len(rows), cut.rows)
            chunks[:whole].copy_(rows[: whole * cut.rows].unflatten(0, (whole, cut.rows)))
            if rest:
                chunks[whole, :rest].copy_(rows[-rest:])
        return (
            packed
            if self._by_rank is None
            else packed.view(len(self._by_rank), -1).index_select(0, self._by_rank)
        )

    def send(self, batch: Batch, gradients: dict[int, torch.Tensor] | None, is_last: bool) -> None:
        """A filler gives no `gradients`."""
        # Waiting keeps one group in flight, while the next one's gradients are computed.
        self.sum.lane.wait()
        pieces = [] if gradients is None else [self.sum.piece(0, self._pack(gradients))]
        is_first = self.result is None
        result = self.result = self.sum.empty(self._width) if self.result is None else self.result
        own = result.view(self._replicas, -1)[self._replica]
        if is_first:
            self.sum.begin(batch, own)

        def finish() -> None:
            self.sum.finish_with(pieces)
            if self._among_replicas:
                self._among_replicas.gather(own, result)

        self.sum.lane.submit(finish if is_last else functools.partial(self.sum.add, pieces))

    def drop_result(self) -> None:
        self.result = None
        self.sum.drop_result()

    def local(self, cut: _Cut) -> torch.Tensor:
        assert self.result is not None
        return cut.chunks(self.result)[: len(cut.own_rows(self._shard))].movedim(0, cut.dim).contiguous()

    def terms(self) -> Iterator[Term]:
        for cut in self.cuts if self._replica == 0 else ():
            slot, rows, shape = cut.slot, cut.own_rows(self._shard), cut.slot.parameter.shape
            inner, whole = math.prod(shape[cut.dim + 1 :]), (slot.kind.elements,)
            if rows and slot.elements:
                starts = range(slot.offset, slot.offset + slot.elements, shape[cut.dim] * inner)
                spans = [(start + rows.start * inner, start + rows.stop * inner) for start in starts]
                yield Term(slot.kind, self.local(cut).view(-1), TensorShard(whole, [spans]))
            if self._shard == 0 and (padding := slot.end - slot.offset - slot.elements):
                yield Term(
                    slot.kind,
                    self.sum.empty(padding).fill_(-0.0),
                    TensorShard(whole, [(slot.end - padding, slot.end)]),
                )


class _Group:
    """One of FSDP's, whose gradients leave together, once in each micro-batch."""

    def __init__(self, group: Any, slots: dict[int, Slot], comm: Comm, dealing: Dealing) -> None:
        self.theirs, self.state, self.bypass = group, _state_of(group), Bypass(group)
        self.members = [(slots.pop(id(member.sharded_param), None), member) for member in group.fsdp_params]
        kinds: dict[object, list[tuple[Slot, Any]]] = {}
        for slot, member in self.members:
            if slot is not None:
                kinds.setdefault((slot.kind, member.sharded_param.device_mesh), []).append((slot, member))
        self.buckets = [_Bucket(members, group.device, comm, dealing) for members in kinds.values()]
        self.slots = [slot for slot, _ in self.members if slot is not None]
        self.is_idle = False
        """Whether it sends nothing, since it is not expected to have a backward pass and has had none."""
        self.reset()

    def reset(self) -> None:
        self.gradients: dict[int, torch.Tensor] = {}
        self.has_left = False
        self.forwards = 0
        """The forward passes whose backward is still to come."""

    def collect(self) -> None:
        for slot, member in self.members:
            whole = getattr(member, "_unsharded_param", None)
            if whole is None or (gradient := whole.grad) is None:
                continue
            whole.grad = None
            if slot is None:
                raise refuse_unfrozen()
            if self.has_left:
                raise StateError(
                    "a sharded layer got a second gradient in one micro-batch, after its first had been sent; add the "
                    "losses and call backward() once, and checkpoint a shared layer with use_reentrant=False. A model "
                    "that torch.autograd.grad() also goes through must stay replicated"
                )
            earlier = self.gradients.get(slot.number)
            self.gradients[slot.number] = gradient if earlier is None else earlier + gradient


class Sharded:
    def __init__(
        self,
        slots: Sequence[Slot],
        modules: Sequence[nn.Module],
        comm: Comm,
        dealing: Dealing,
        idle: Container[int],
    ) -> None:
        unclaimed = {id(slot.parameter): slot for slot in slots}
        self._groups = [_Group(group, unclaimed, comm, dealing) for group in groups_of(modules)]
        if unclaimed:
            raise InvalidError(
                "a parameter is a DTensor, but none of the modules that were given has it from fully_shard; "
                "give its module too"
            )
        for group in self._groups:
            group.is_idle = bool(group.slots) and all(slot.number in idle for slot in group.slots)
        self._parameters = [slot.parameter for slot in slots]
        self._buckets = [bucket for group in self._groups for bucket in group.buckets]
        self.lanes = {bucket.sum.lane for bucket in self._buckets}
        self._ranks = comm.size
        self.departures: list[int] = []
        """The groups in the order in which they have left in this pass."""

    def begin(self, batch: Batch, received: np.ndarray[Any, Any]) -> None:
        self._batch, self._received, self._turn, self.departures = batch, received, 0, []
        self._has_had_backward = False
        for bucket in self._buckets:
            bucket.drop_result()
        for number, group in enumerate(self._groups):
            group.reset()
            theirs, kind = group.theirs, type(group.theirs)
            theirs._register_post_backward_hook = functools.partial(
                self._note_forward, group, kind._register_post_backward_hook
            )
            theirs.post_backward = functools.partial(self._after_backward, number, kind.post_backward)
            group.state._register_pre_backward_hook = functools.partial(
                self._after_forward, group, group.state._register_pre_backward_hook
            )

    def stop_listening(self) -> None:
        for group in self._groups:
            for name in _OVERRIDDEN:
                vars(group.theirs).pop(name, None)
            vars(group.state).pop("_register_pre_backward_hook", None)

    @staticmethod
    def _note_forward(group: _Group, original: Any, *arguments: Any) -> Any:
        is_recomputing = torch._C._current_graph_task_id() != -1
        group.forwards += torch.is_grad_enabled() and not is_recomputing
        return arguments if group.bypass.enter(arguments) else original(group.theirs, *arguments)

    @staticmethod
    def _after_forward(group: _Group, original: Any, output: Any) -> Any:
        return group.bypass.leave(original(output))

    def _after_backward(self, number: int, original: Any, *arguments: Any) -> None:
        group, self._has_had_backward = self._groups[number], True
        group.collect()
        original(group.theirs, *arguments)
        # FSDP also calls this for a group that has not run, which a later backward pass may yet reach.
        was_due, group.forwards = group.forwards == 1, max(group.forwards - 1, 0)
        if not group.has_left and not group.forwards and (was_due or group.gradients):
            self._send(number)

    @torch.no_grad()
    def _send(self, number: int) -> None:
        group, is_filler = self._groups[number], self._turn >= self._batch.local_count
        is_last = (self._turn + 1) * self._ranks >= self._batch.num_microbatches
        if not is_filler:
            self._received[list(group.gradients)] = DENSE
        # Every rank runs the same layers, so all wake an idle group together. It had no gradient in earlier turns.
        for _ in range(self._turn * group.is_idle):
            for bucket in group.buckets:
                bucket.send(self._batch, None, False)
        group.is_idle = False
        for bucket in group.buckets:
            bucket.send(self._batch, None if is_filler else group.gradients, is_last)
        group.gradients, group.has_left = {}, True
        self.departures.append(number)

    def take(self) -> None:
        """After each micro-batch, and each filler."""
        if self._ranks > 1 and not self._has_had_backward and any(group.forwards for group in self._groups):
            raise StateError(
                "a micro-batch ran a sharded model but not its backward pass, in which other ranks would wait for this "
                "one; call backward() in any case, since a skipped step drops its result, or use torch.no_grad()"
            )
        self._has_had_backward = False
        for number, group in reversed(list(enumerate(self._groups))):
            group.collect()
            if not group.has_left and (not group.is_idle or group.forwards or group.gradients):
                self._send(number)
            group.reset()
        self._turn += 1
        if any(parameter.grad is not None for parameter in self._parameters):
            raise StateError(
                "a sharded parameter has a gradient of its own inside the inner loop, which cannot be summed by "
                "micro-batch; use parameters only inside the forward pass of their module, and leave weight decay to "
                f"the optimizer. If the script does, then the FSDP of torch {torch.__version__} has reduced it, which "
                "rankwise does not expect"
            )

    def totals(self, received: np.ndarray[Any, Any]) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Each parameter that any rank had a gradient for, with this rank's shard of the sum."""
        for bucket in self._buckets:
            for cut in bucket.cuts:
                if received[cut.slot.number]:
                    parameter = cut.slot.parameter
                    local = bucket.local(cut).data.to(parameter.device, parameter.dtype)
                    yield parameter, cut.member.to_sharded_dtensor(local)

    def idle_slots(self) -> list[Slot]:
        return [slot for group in self._groups if group.is_idle for slot in group.slots]

    def terms(self) -> Iterator[Term]:
        for group in self._groups:
            for bucket in () if group.is_idle else group.buckets:
                yield from bucket.terms()
