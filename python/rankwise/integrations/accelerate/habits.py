"""What scripts do between a step's iterations, or by their count, that would make the weights depend on the layout."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from rankwise.errors import StateError
from rankwise.integrations.accelerate.nesting import Nesting
from rankwise.integrations.accelerate.standing import members_of
from rankwise.integrations.accelerate.walk import Walk

ONE_BACKWARD = (
    "each batch of a loader that trains needs one accelerator.backward(), before the next batch is taken; filter the "
    "data set, resume with accelerator.skip_first_batches(), and evaluate under torch.no_grad()"
)


def _have_gradients(parameters: Sequence[torch.Tensor]) -> bool:
    return any(each.grad is not None for each in parameters)


def _repeats(tensor: torch.Tensor, loss: torch.Tensor) -> bool:
    """Scripts gather the loss itself only to log it."""
    if not (tensor.is_floating_point() and loss.numel() == 1):
        return False
    return bool(torch.isclose(tensor, loss.detach().to(tensor).reshape(()), 0, 0, equal_nan=True).all())


class Habits:
    def __init__(self, accelerator: Any, walks: Nesting, refuse: Callable[[str], None]) -> None:
        self._accelerator, self._walks, self._refuse = accelerator, walks, refuse
        self.knows_of_steps = False
        """Whether the script leaves it to the Accelerator to say where a step ends."""
        self._has_asked = self._has_updated = self._is_accumulating = False
        self._rates: dict[tuple[Any, ...], list[Any]] = {}
        """This step's learning rates, by how far the prepared schedulers had come."""
        self._first_accumulation: int | None = None

    @property
    def _accumulation(self) -> int:
        return int(self._accelerator.gradient_accumulation_steps)

    @property
    def _is_last_turn(self) -> bool:
        return bool(self._accelerator.gradient_state.sync_gradients)

    def note_question(self) -> None:
        """The script has asked where a step ends, or how many there have been."""
        self.knows_of_steps = self._has_asked = True

    def check_count(self, deed: str, turns: int) -> None:
        """For what a script does at a point of its choice in an epoch, whose steps have so many iterations."""
        if not self._has_asked and turns != self._first_accumulation:
            self._refuse(
                f"{deed} by a count of iterations, but on these ranks a step takes {turns} of them; "
                "count steps where accelerator.sync_gradients is true, or use accelerator.completed_steps"
            )

    @contextlib.contextmanager
    def accumulating(self) -> Iterator[None]:
        self.knows_of_steps, was, self._is_accumulating = True, self._is_accumulating, True
        try:
            yield
        finally:
            self._is_accumulating = was

    def begin_step(self) -> None:
        self._has_updated, self._rates = False, {}
        self._first_accumulation = self._first_accumulation or self._accumulation
        if self._first_accumulation != self._accumulation:
            self._refuse(
                "gradient_accumulation_steps has changed, but the global batch is fixed; leave it as it was"
            )

    def before_backward(self, walk: Walk, loss: torch.Tensor) -> None:
        if not all(_repeats(each, loss) for each in walk.gathered):
            self._refuse(
                "what is gathered before accelerator.backward() may enter the loss, and depends on the number of "
                "ranks; gather after it, and make the loss from one batch alone"
            )
        if not walk.has_backward:
            rates = [group.get("lr") for each in self._accelerator._optimizers for group in each.param_groups]
            counts = tuple(getattr(each.scheduler, "last_epoch", 0) for each in self._accelerator._schedulers)
            if self._rates.setdefault(counts, rates) != rates:
                self._refuse(
                    "the learning rate changes within a step, so it follows iterations, which depend on the number of "
                    "ranks; compute it from accelerator.completed_steps"
                )

    def before_update(self, parameters: Sequence[torch.Tensor], has_closure: bool) -> None:
        """Also where the optimizer will do nothing."""
        walk = self._walks.current
        self.knows_of_steps |= not self._is_last_turn
        self._has_updated |= self._is_last_turn
        has_backward = walk.has_backward if walk else self._first_accumulation is not None
        if not (has_backward or has_closure) and _have_gradients(parameters):
            raise StateError(
                "these gradients are one rank's alone, since they did not come from accelerator.backward(); call that "
                "in place of loss.backward(), before optimizer.step()"
            )

    def before_zeroing(self) -> None:
        walk = self._walks.current
        if (
            walk
            and walk.trains
            and not walk.has_backward
            and self._is_accumulating
            and self._accumulation > 1
        ):
            self._refuse(
                "zero_grad() before backward() inside accumulate() has the stock Accelerator drop all of a step's "
                "micro-batches but the last; call it after optimizer.step()"
            )

    def may_act(self, call: str) -> bool:
        """For what acts once a step. A script that takes each iteration for a step is served by waiting."""
        if not self._is_last_turn and self._accumulation > 1:
            self._refuse(
                f"{call} acts in the middle of a step, which depends on the number of ranks; put it under "
                "`if accelerator.sync_gradients:`"
            )
        return self._is_last_turn

    def _owes_update(self) -> bool:
        return not self._has_updated and _have_gradients(members_of(self._accelerator._optimizers))

    def before_saving(self) -> None:
        walk = self._walks.current
        if walk and walk.has_backward and walk.is_last_turn and self._owes_update():
            self._refuse(
                "a checkpoint would lack this step's update; call save_state() after optimizer.step()"
            )

    def after_turn(self, walk: Walk, is_resuming: bool) -> None:
        """When the script asks for the next batch."""
        if not walk.trains:
            if is_resuming and walk.skip and not walk.has_computed:
                self._refuse(ONE_BACKWARD)
            return
        if not walk.has_backward:
            raise StateError(ONE_BACKWARD)
        # A script that neither updates nor asks whether it should has divided the loss by itself.
        divides = self._accumulation == 1 and not self.knows_of_steps and self._accelerator._optimizers
        if self._owes_update() if walk.is_last_turn else divides:
            self._refuse(
                "accumulation by hand counts iterations, which depend on the number of ranks; call optimizer.step() in "
                "every iteration, leave the loss undivided, and give the Accelerator global_batch_size or "
                "gradient_accumulation_steps"
            )
