"""Follows a script's own loop from what it calls, and makes steps of its iterations."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn

import rankwise as rw
import rankwise.torch as rwt
from rankwise.errors import StateError
from rankwise.integrations.accelerate import resuming
from rankwise.integrations.accelerate.averaging import refuse_averaging
from rankwise.integrations.accelerate.habits import ONE_BACKWARD, Habits
from rankwise.integrations.accelerate.meeting import meet
from rankwise.integrations.accelerate.nesting import Nesting
from rankwise.integrations.accelerate.saves import Saves
from rankwise.integrations.accelerate.standing import Source, Standing, members_of
from rankwise.integrations.accelerate.walk import Walk
from rankwise.integrations.counters import Counters
from rankwise.integrations.patching import replace
from rankwise.integrations.training import Settings, Training

_open: list[Loop] = []
"""torch's settings and the stop signal are the process's, so there is one at most."""


def _close_at_exit() -> None:
    for loop in [each for each in _open if each.pid == os.getpid()]:
        loop.wind_up(getattr(sys, "last_value", None))


class Loop(Standing):
    """A step's pass begins with its first forward or backward pass, and is summed after its last backward pass.

    Nothing tells when the script has made the last of its updates, so the step ends only where the ranks next meet.
    """

    def __init__(self, accelerator: Any, settings: Settings) -> None:
        for earlier in list(_open):
            earlier.wind_up(StateError("another Accelerator has taken over") if earlier.is_in_pass else None)
        super().__init__(accelerator, Training(settings, accelerator.device))
        self.pid, self.is_closed = os.getpid(), False
        _open.append(self)
        # It must come before the handlers of the process group and the communicator, which were registered just now.
        atexit.unregister(_close_at_exit)
        atexit.register(_close_at_exit)
        self.walks = Nesting(accelerator.gradient_state, accelerator.device, self.generators)
        self.habits = Habits(accelerator, self.walks, self.refuse)
        self.saves = Saves(self, self.walks)
        self.losses: list[float] = []
        self.own_loss: float | None = None
        self._attached: list[object] = []
        self._watched: tuple[list[int], list[nn.Module]] = [], []
        self.counters = Counters([], self.refuse)
        self._shared: set[int] = set()
        self._holding = contextlib.ExitStack()

    @property
    def walk(self) -> Walk | None:
        return self.walks.current

    @property
    def is_together(self) -> bool:
        """Whether other ranks have other batches of the loop that this one is in."""
        is_alone = self.is_closed or (self.walk is not None and not self.walk.is_together)
        return self.training.comm.size > 1 and not is_alone

    @property
    def has_filler(self) -> bool:
        return self.walk is not None and self.walk.has_filler

    def share_weights(self, model: nn.Module) -> None:
        self.meet("prepare()")
        self.training.passes.share_weights(model)

    def meet(self, call: str, note: Any = None) -> list[Any]:
        """Every rank's note, once all have come to that call."""
        notes = meet(self.training, call, note, False)
        assert notes is not None
        return notes

    def meets(self, call: str) -> bool:
        """Unless this rank is alone."""
        return self.is_together and bool(self.meet(call))

    def settle(self, call: str) -> None:
        """Between two steps."""
        if self.is_in_pass:
            raise StateError(
                f"{call} comes in the middle of a step, at a point that depends on the number of ranks; count steps "
                "and leave the loop only where accelerator.sync_gradients is true"
            )
        self.meet(call)
        self._end_step()

    def check_leaving(self, call: str) -> None:
        """A loop cannot be refused as it is left, so the next call does that. Not collective."""
        if any(walk.trains for walk in self.walks):
            return
        if self.is_in_pass:
            self.settle(call)
        if self.place and not (self.place.is_last or self.resume):
            self._check_count("the loop was left early")

    def _check_count(self, deed: str) -> None:
        if self.training.count:
            self.habits.check_count(deed, -(-self.training.count // self.training.comm.size))

    def _end_step(self) -> None:
        if self._is_summed:
            self._is_summed = False
            with rwt.preserved(self.training.device):
                self.training.end_step()

    def _start_walk(self, loader: Source) -> Walk:
        epoch = self.place.epoch + 1 if self.place else 0
        self.check_leaving("the next loop")
        if any(walk.trains for walk in self.walks):
            # Its start draws from the generator that shuffles the next epoch.
            self._check_count("an evaluation was begun")
        # While gradients travel, ranks cannot wait to see whether the others come.
        if self.is_in_pass:
            return Walk(self, loader, False, epoch, loader.skip)
        note = loader.history.iteration, loader.history.has_started, torch.initial_seed()
        notes = meet(self.training, f"the start of prepared loader {loader.number}", note, True)
        if notes is None:
            return Walk(self, loader, False, epoch, loader.skip)
        self._end_step()
        loader.history.iteration, loader.history.has_started, seed = notes[0]
        if not (self.completed_steps or self.walks or self.resume):
            self.training.seed = seed
        if self.training.should_stop and loader.history.start and not self.walks:
            self.stop()
        self._share_loose_parameters()
        return Walk(self, loader, True, *resuming.entry(self, loader, epoch))

    def _share_loose_parameters(self) -> None:
        """Those of a model that was not prepared."""
        optimizers, models = self.accelerator._optimizers, self.accelerator._models
        if new := [each for each in optimizers if id(each) not in self._shared]:
            self._shared |= set(map(id, new))
            inside = {id(each) for model in models for each in model.parameters()}
            loose = [each for each in members_of(new) if id(each) not in inside]
            self.training.passes.share_weights(nn.ParameterList(loose))

    def walk_through(self, loader: Source) -> Iterator[Any]:
        walk = self._start_walk(loader)
        self.walks.enter(walk)
        try:
            with contextlib.closing(walk.batches()) as batches:
                for batch in batches:
                    with walk.this_turn:
                        self._begin_turn(walk)
                        yield batch
                        self.walks.enter(walk)
                    self._end_turn(walk)
            if walk.trains:
                self.settle("the end of an epoch")
                self.training.compare_weights()
            elif self.resume and self.place and walk.epoch == self.place.epoch and not walk.iterations:
                # The script has gone through what was left of that epoch, which is nothing.
                resuming.note_empty_rest(self)
        finally:
            if walk.trains and self.place:
                self.place.is_left = True
            self.walks.leave(walk)
            outer = self.walk
            self.set_sync(outer.is_last_turn if outer and outer.trains else not self.is_in_pass)

    def set_sync(self, is_last: bool) -> None:
        self.accelerator.gradient_state.sync_gradients = is_last
        self._holding.close()
        if not is_last:
            self.schedulers.hold(self._holding, self.habits.may_act)

    def _begin_turn(self, walk: Walk) -> None:
        if (is_last := walk.ends_step()) is not None:
            self.set_sync(is_last)
        walk.hand.seed(walk.turn, self.training.device)
        modules = self._modules_to_watch()
        self.counters.mark()
        if walk.is_together and not self.is_in_pass:
            for module in modules:
                replace(walk.this_turn, module, "_call_impl", types.MethodType(_announcing, module))

    def _end_turn(self, walk: Walk) -> None:
        if walk.trains and not walk.is_last_turn:
            self.counters.check()
        self.habits.after_turn(walk, self.resume is not None)
        if walk.is_first and not walk.trains:
            self.saves.note_evaluation(walk)
        if walk.trains and walk.is_last_turn and self.training.should_stop and not walk.hand.is_last:
            self.stop()

    def _modules_to_watch(self) -> list[nn.Module]:
        models = self.accelerator._models
        if self._watched[0] != list(map(id, models)):
            parts = (part for model in models for part in model.modules() if _holds_state(part))
            self._watched = list(map(id, models)), list(dict.fromkeys([*models, *parts]))
            if self.training.comm.size > 1:
                self.counters = Counters((part for model in models for part in model.modules()), self.refuse)
        return self._watched[1]

    def note_forward(self, module: nn.Module) -> None:
        """Buffers are folded, and sharded gradients caught, only in a pass, which otherwise waits for `backward`."""
        if (walk := self.walk) is None or not walk.is_together:
            return
        walk.has_computed = True
        if torch.is_grad_enabled() and self.accelerator._optimizers:
            is_known = walk.loader.history.start is not None and module.training
            if walk.trains or is_known or self.is_sharded or (module.training and _holds_state(module)):
                self._begin(walk)
        else:
            walk.loader.history.has_evaluated = True

    @contextlib.contextmanager
    def accumulating(self) -> Iterator[None]:
        if self.walk and torch.is_grad_enabled():
            self._begin(self.walk)
        with self.habits.accumulating():
            yield

    def _begin(self, walk: Walk) -> None:
        if not walk.is_together:
            raise StateError(
                "this loader was started by the main process alone, or in the middle of another loader's step, so it "
                "cannot train; start it on every rank, between steps"
            )
        if self.is_in_pass or walk.has_backward:
            return
        if not (walk.trains or walk.is_first):
            raise StateError(ONE_BACKWARD)
        walk.this_turn.close()
        with rwt.preserved(self.training.device):
            self.settle("the start of a step")
            self.walks.set_others_aside(walk)
            is_its_first = not (walk.trains or walk.skip)
            self._attach(walk)
            resuming.begin_step(self, walk)
            self.saves.note_step(walk, is_its_first)
            self.training.begin(walk.hand)
        self.is_in_pass, self.own_loss = True, None
        self.habits.begin_step()

    def _attach(self, walk: Walk) -> None:
        accelerator, training = self.accelerator, self.training
        if not walk.trains:
            count = training.fix_batch(walk.loader.micro_batch_size, training.count or self._stock_count())
            resuming.begin_training(self, walk)
            training.follow(walk.dealer)
        parts = [*accelerator._models, *accelerator._optimizers, *accelerator._schedulers]
        if parts and (list(map(id, parts)) != list(map(id, self._attached)) or self.resume):
            self._attached = parts
            models = {f"model{number or ''}": model for number, model in enumerate(accelerator._models)}
            optimizers = [each.optimizer for each in accelerator._optimizers]
            is_stock_batch = training.count == self.accumulation * training.comm.size
            self.schedulers.start(accelerator._optimizers, accelerator._schedulers, is_stock_batch)
            training.start(
                models, optimizers, accelerator.project_dir, mixed_precision=accelerator.mixed_precision
            )
        if not self._attached:
            raise StateError(
                "nothing has been prepared that could train; give the model to accelerator.prepare()"
            )
        if not walk.trains:
            walk.train(count)
            self.set_sync(walk.is_last_turn)
        self.resume = None

    @contextlib.contextmanager
    def backward(self, loss: torch.Tensor) -> Iterator[int]:
        """Around a backward pass. It gives what to divide the loss by."""
        if (walk := self.walk) is None:
            raise StateError(
                "accelerator.backward() has no batch of a prepared loader, so the ranks' shares are unknown; loop over "
                "a loader from this Accelerator's prepare() or skip_first_batches(), without itertools.cycle"
            )
        self._begin(walk)
        training, is_repeated = self.training, walk.has_backward
        assert training.count is not None
        if is_repeated and (training.count > 1 or self.is_sharded):
            raise StateError(
                "a second accelerator.backward() for one batch cannot be summed in order; add the losses and call it "
                "once, or, for updates that alternate as a GAN's, write the loop with rankwise.torch.Run"
            )
        self.habits.before_backward(walk, loss)
        self.counters.check()
        if is_repeated:
            training.begin(walk.hand)
            self.is_in_pass = True
        walk.has_backward = walk.has_computed = True
        yield training.count
        training.leave(loss)
        if walk.is_last_turn:
            with rwt.preserved(training.device) if is_repeated else contextlib.nullcontext():
                self.losses = [each or 0.0 for each, _ in training.finish()]
            self.is_in_pass, self._is_summed, self.place = False, True, walk.place()
            self.own_loss = float(loss.detach().double().sum())
        else:
            refuse_averaging(walk.this_turn, self.accelerator._optimizers, self.refuse)

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        """In the middle of a step, what is saved is how that step began."""
        self.check_leaving("save_state()")
        self.habits.before_saving()
        self._holding.close()
        try:
            yield
        finally:
            self.set_sync(self.accelerator.gradient_state.sync_gradients)

    def stop(self) -> None:
        self.settle("a stop")
        self.training.compare_weights()
        parent = self.folder.parent if self.folder else Path(self.accelerator.project_dir or ".")
        self.accelerator.save_state(os.fspath(parent / f"step_{self.completed_steps}"))
        self.close()
        raise SystemExit(rw.EXIT_STOPPED)

    def wind_up(self, error: BaseException | None) -> None:
        """For a script that has not called `end_training`, and may have destroyed its process group."""
        if error is None and (self.training.comm.size == 1 or rwt.is_initialized()):
            self.close()
        else:
            self.abandon(error)

    def close(self) -> None:
        """Collective."""
        try:
            if not self.training.should_stop:
                self._leave_all()
                self.check_leaving("the end of training")
            self.settle("the end of training")
            self.training.compare_weights()
        except BaseException as error:
            self.abandon(error)
            raise
        self.abandon(None)

    def _leave_all(self) -> None:
        while self.walk:
            self.walks.leave(self.walk)

    def abandon(self, error: BaseException | None) -> None:
        """The other ranks' waits end with the error's message."""
        self.is_in_pass = False
        self._leave_all()
        self.set_sync(True)
        self.is_closed = True
        _open.remove(self)
        self.single.close()
        with rwt.preserved(self.training.device):
            self.training.__exit__(error and type(error), error, None)
        if error is None and not self.training.should_stop:
            self.saves.withdraw()


def _holds_state(module: nn.Module) -> bool:
    return bool(module._buffers.keys() - getattr(module, "_non_persistent_buffers_set", set()))


def _announcing(module: nn.Module, *arguments: Any, **named: Any) -> Any:
    """A forward hook would come too late to add hooks for the same call, as the sum of a sharded model does."""
    if not torch.compiler.is_compiling():
        for loop in _open:
            loop.note_forward(module)
    return type(module)._call_impl(module, *arguments, **named)
