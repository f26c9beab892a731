"""Right, or refused: the checks that a run makes around each step and each pass, and when it makes them."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from rankwise.comm import Comm
from rankwise.torch.attached import flags
from rankwise.torch.attached.buffers import Buffers
from rankwise.torch.attached.optimizers import labels_of, member_ids, set_members
from rankwise.torch.attached.snapshot import Snapshot
from rankwise.torch.attached.state import TorchAttached
from rankwise.torch.dtensors import first_holder
from rankwise.torch.gradients.unspent import Unspent
from rankwise.torch.promise import Promise
from rankwise.torch.run.compiled import Compiled
from rankwise.torch.run.forward import PassWatch
from rankwise.torch.run.leaving import PASS, Habits
from rankwise.torch.run.sharded import Sharded
from rankwise.torch.run.starting import Start
from rankwise.torch.run.strangers import Strangers, watch_calls
from rankwise.torch.run.uncut import Uncut
from rankwise.torch.tensors import digests

_MOVED_BUFFERS, _CARRIED_GRADIENTS = 1, 2


class Checks:
    """What matters only to a resume is checked if the run `saves`, and what matters only to ranks if it has several."""

    def __init__(
        self,
        attached: TorchAttached,
        comm: Comm,
        promise: Promise,
        saves: bool,
        uncut: Uncut,
        undo: contextlib.ExitStack,
    ) -> None:
        self._attached, self._comm, self._promise, self._saves = attached, comm, promise, saves
        is_shared = comm.size > 1
        if is_shared:
            self._agree_on_order()
        self._uncut, self._sharded = uncut, Sharded(comm, promise, undo) if attached.is_sharded else None
        if self._sharded:
            uncut.serve_sums(undo)
            with comm.together("checking the sharded model"):
                uncut.check_slices()
            for optimizer in attached.optimizers.values():
                self._sharded.rehearsal.check(optimizer)
        self.buffers = Buffers(attached, comm, promise, saves)
        self._unspent = Unspent(
            comm, promise, self._optimized, lambda: bool(attached.optimizers or self._met)
        )
        self.compiled = Compiled(promise, saves or is_shared, undo)
        self._strangers = Strangers(attached, promise, saves, is_shared, undo)
        self._habits = Habits(attached) if saves else None
        self._watch = PassWatch(attached, promise) if is_shared else None
        watch_calls(undo, LRScheduler, "step", self._after_scheduler)
        watch_calls(undo, torch.optim.Optimizer, "add_param_group", self._strangers.note_new)
        watch_calls(undo, torch.amp.GradScaler, "update", self._after_scaler)
        self._start = Start(attached) if saves else None
        self._parameters: Sequence[torch.Tensor] = ()
        self._parameter_ids: set[int] = set()
        self._signature: object = None
        self._microbatch: object = None
        """Stands for the micro-batch in progress."""
        self._has_begun = self._in_step = self._is_updating = False
        self._met: set[int] = set()
        """The parameters that optimizers have stepped which are not attached by name."""
        self._at_leaving: Snapshot | None = None
        self._digests_at_leaving: dict[str, int] | None = None
        self.has_updated = False

    def _agree_on_order(self) -> None:
        """Groups that come from a set of names have another order in each process. Collective."""
        mine = self._attached.members()
        first = json.loads(self._comm.gather(json.dumps(mine).encode(), what="comparing the optimizers")[0])
        for name, optimizer in self._attached.optimizers.items() if mine != first else ():
            if list(map(set, mine[name])) != list(map(set, first[name])):
                self._promise.refuse(
                    f'"{name}" has other groups on rank {self._comm.rank} than on rank 0; make them in a fixed order'
                )
                continue
            labels = labels_of(optimizer.param_groups)
            for group, ours, theirs in zip(optimizer.param_groups, mine[name], first[name], strict=True):
                by_name = dict(zip(ours, group["params"], strict=True))
                set_members(group, [by_name[place] for place in theirs], labels)

    def _check_start(self, start: Start, is_restored: bool, may_be_guarded: bool) -> None:
        if changed := start.overwritten(is_restored, may_be_guarded):
            self._promise.refuse(
                f'"{changed[0]}" has changed between run.attach() and the first step, where a resume changes what it '
                "has just restored; do that before run.attach(), or inside a step"
            )
        if self._attached.lost:
            self._promise.refuse(
                f'the checkpoint lacks "{self._attached.lost}", since version 0.1 did not save what only an optimizer '
                "held; start a new run from this one's weights"
            )

    def trust_start(self) -> None:
        """For a script that restores by other means."""
        self._start = None

    def follow_options(
        self, marked: Mapping[str, tuple[Any, Any]], others: Mapping[str, tuple[Any, Any]]
    ) -> None:
        """After a resume that has changed options, of which the `marked` ones are declared to change results."""
        self._changed_options = [*marked, *others]
        self._attached.settings.follow({**others, **marked}, bool(marked))

    def begin_step(self, is_restored: bool, may_be_guarded: bool) -> None:
        """`may_be_guarded`: the script has looked at the run's progress, so it may know a first start from a resume."""
        self._attached.reshard()
        if not self._has_begun:
            self._has_begun = True
            if self._start is not None:
                self._check_start(self._start, is_restored, may_be_guarded)
            self._start = None
            self._attached.flags.begin_steps(self._attached.flagged(), may_be_guarded)
            self._survey()
        self._attached.flags.at_leaving = self._at_leaving = self._digests_at_leaving = None
        self._in_step, self.has_updated, self._passes, self._is_updating = True, False, 0, False
        self._strangers.begin_step()
        self._unspent.begin_step(self._parameters)
        if self._habits:
            self._habits.begin_step()

    def parameters(self) -> Sequence[torch.Tensor]:
        """As the pass in progress found them."""
        return self._parameters

    def _survey(self) -> None:
        parameters = self._attached.parameters()
        signature = [(id(parameter), parameter.dtype, parameter.device) for parameter in parameters]
        if self._sharded:
            self._sharded.watch(parameters)
        if signature != self._signature:
            self._parameters, self._parameter_ids, self._signature = (
                parameters,
                set(map(id, parameters)),
                signature,
            )
            self.buffers.survey(parameters)
            if self._watch:
                self._watch.survey(parameters)

    @contextlib.contextmanager
    def passing(self) -> Iterator[None]:
        """Around the micro-batches of a pass. Collective."""
        self._survey()
        self._check_averaged()
        self._carried = self._unspent.take(self._parameters)
        with self.buffers.passing(), self.compiled.passing():
            if self._watch:
                self._watch.begin()
            self._microbatch = object()
            if self._sharded:
                self._sharded.refuse_hooks(self._parameters)
                self._sharded.is_in_pass = True
            try:
                yield
            finally:
                self._microbatch = None
        if self._watch:
            self._watch.finish()
        self._passes += 1
        # An optimizer may call its closure any number of times.
        if self._habits and not self._is_updating:
            self._habits.count(PASS)

    @contextlib.contextmanager
    def previewing(self) -> Iterator[None]:
        """Around micro-batches that leave no trace, each followed by `after_microbatch(None)`. Collective."""
        self._survey()
        try:
            with self.buffers.previewing(), self.compiled.passing():
                if self._watch:
                    self._watch.begin()
                yield
        finally:
            self._microbatch = None
            self._attached.reshard()
        if self._watch:
            self._watch.finish(is_pass=False)

    def _check_averaged(self) -> None:
        if self._sharded and self._unspent.useful(self._sharded.take_averaged(self._parameters)):
            self._promise.refuse(
                "a backward pass through the sharded model outside the inner loop has left gradients that FSDP has "
                "averaged, which rounds by the number of ranks; move it into that loop, or call zero_grad() after it"
            )

    def after_microbatch(self, number: int | None) -> None:
        """`number` is its place in the step, or None for a filler."""
        self._microbatch = object()
        self.buffers.take(number)
        self.compiled.check()

    def news(self) -> int:
        """What the other ranks must hear before `after_sum`."""
        return _MOVED_BUFFERS * self.buffers.have_moved + _CARRIED_GRADIENTS * bool(self._carried)

    def after_sum(self, news: int, is_skipped: bool) -> None:
        """Collective."""
        if self._sharded:
            self._sharded.is_in_pass = False
        carried, self._carried = self._carried, {}
        if news & _CARRIED_GRADIENTS and not is_skipped:
            self._unspent.put_back(carried)
        self._unspent.note_sum()
        self.buffers.finish(bool(news & _MOVED_BUFFERS))

    def updates_our_parameters(self, optimizer: Any) -> bool:
        is_attached = any(optimizer is ours for ours in self._attached.optimizers.values())
        return is_attached or not self._parameter_ids.isdisjoint(member_ids(optimizer))

    def _optimized(self) -> set[int]:
        return member_ids(*self._attached.optimizers.values()) | self._met

    def before_update(self, optimizer: Any, is_ours: bool) -> None:
        if not is_ours:
            if self._microbatch is not None:
                self._strangers.note_inner_step(optimizer, self._microbatch)
            return
        self._is_updating = True
        if self._sharded:
            self._attached.reshard()  # Whole copies would outlast the update of their shards.
            self._sharded.rehearsal.check(optimizer)
            self._check_averaged()
        if self._saves and not self._passes:
            self._unspent.check_update()
        if overridden := self._attached.settings.take_overridden():
            self._promise.refuse(
                f"the resume changes {', '.join(self._changed_options)}, but the restored state overrides that: "
                f"{'; '.join(overridden)}; set those after run.attach(), or start a new run from this one's weights"
            )

    def after_update(self, optimizer: Any) -> None:
        if self._note_call(optimizer) and self.updates_our_parameters(optimizer):
            self.has_updated, self._is_updating = True, False
            if not self._strangers.is_known(optimizer):
                self._met |= member_ids(optimizer)
            self._unspent.note_update()

    def _note_call(self, caller: Any, counts: bool = True) -> bool:
        """Whether it belongs to the step, and not to a micro-batch."""
        is_trial = self._sharded and self._sharded.rehearsal.is_trying
        if not self._in_step or self._microbatch is not None or is_trial:
            return False
        self._strangers.note_step(caller, counts)
        if self._habits:
            self._habits.count(caller)
        return True

    def _after_scheduler(self, scheduler: Any, epoch: object = None, *_: Any) -> None:
        counts = epoch is None or isinstance(scheduler, ReduceLROnPlateau)
        if self._microbatch is not None and self.updates_our_parameters(scheduler.optimizer):
            self._strangers.note_step(scheduler, counts)
        self._note_call(scheduler, counts)

    def _after_scaler(self, scaler: Any, *_: Any) -> None:
        # It has had the gradients used, or has found them wanting.
        if self._note_call(scaler) and scaler.is_enabled():
            self._unspent.note_update()

    def end_step(self) -> None:
        """Collective."""
        self._in_step = False
        self._attached.reshard()
        self._uncut.check_slices()
        self._strangers.end_step(self._parameter_ids)
        if self._habits:
            self._habits.end_step()
        self.buffers.settle()

    def note_leaving(self) -> None:
        """When the loop is left inside a step."""
        if not self._in_step:
            return
        self._in_step = False
        self._attached.reshard()
        if self._comm.size > 1 and not self._saves:
            self._digests_at_leaving = self._digest_parameters()
        if self._habits:
            self._habits.note_leaving()
            self._attached.flags.at_leaving = flags.read(self._attached.flagged())
            self._at_leaving = Snapshot(self._attached.models)

    def _digest_parameters(self) -> dict[str, int]:
        weights = self._attached.weights(self._attached.walk())
        return digests({name: value for name, value in weights.items() if id(value) in self._parameter_ids})

    def compare_replicas(self) -> None:
        """For a run that saves nothing: as the loop left them, since rank 0 may export them afterwards. Collective."""
        if self._comm.size == 1:
            return
        self.join_digests(
            self._digests_at_leaving or self._digest_parameters(),
            " where the loop was left; every rank must make the same updates, and leave at the same point",
            "leaving the loop without run.stop()",
        )

    def join_digests(
        self, mine: Mapping[str, int], advice: str, what: str = "comparing the weights"
    ) -> dict[str, int]:
        """From this rank's terms, the digests of the whole weights. It refuses unequal replicas. Collective."""
        weights = self._attached.weights(self._attached.walk())
        rows = [list(mine.values()), [first_holder(weights[name]) for name in mine]]
        gathered = self._comm.allgather(np.array(rows, np.uint64), what)
        terms, firsts = gathered[:, 0], gathered[:, 1].astype(np.intp)
        for rank, column in np.argwhere(terms != np.take_along_axis(terms, firsts, 0))[:1]:
            self._promise.refuse(
                f'replicas of "{list(mine)[column]}" differ on ranks {firsts[rank, column]} and {rank}{advice}'
            )
        is_first = firsts == np.arange(self._comm.size)[:, None]
        return dict(zip(mine, (terms * is_first).sum(axis=0).tolist(), strict=True))

    def judge_left_step(self, index: int, allows_changes: bool) -> tuple[bool, str | None]:
        """Whether the step that was left has begun its work, and why it cannot be saved, if it cannot."""
        assert self._habits is not None
        self._attached.reshard()
        has_begun, lacking = self._habits.judge(index)
        if has_begun and self._attached.habits is None and self._attached.optimizers and not self.has_updated:
            lacking.append("its update")
        if has_begun and lacking:
            return True, f"in the middle of step {index}, before {lacking[0]}"
        if self._at_leaving and not allows_changes and (changed := self._at_leaving.lost()):
            return has_begun, f'in step {index}, and "{changed}" has changed since without a run.save()'
        return has_begun, None

    def as_left(self) -> contextlib.AbstractContextManager[None]:
        """Gives the models, for a while, the weights that they had when the loop was left."""
        self._attached.reshard()
        return self._at_leaving.restored() if self._at_leaving else contextlib.nullcontext()
