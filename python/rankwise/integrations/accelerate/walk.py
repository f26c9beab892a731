"""One pass of a script over a prepared loader, which turns out to train or not by what is done with its first batch."""

from __future__ import annotations

import contextlib
from collections.abc import Generator
from typing import Any

import torch
import torch.distributed as dist
from accelerate.utils import send_to_device
from torch.utils._pytree import tree_leaves

import rankwise.torch as rwt
from rankwise.integrations.accelerate.standing import Place, Source, Standing


def _collectives() -> int:
    """How many torch.distributed has made, as for Accelerate's own functions."""
    world: Any = dist.group.WORLD
    return int(world._get_sequence_number_for_group()) if world else 0


class Walk:
    """Until it trains, it deals a batch to each rank at a time. The first is the same in steps of any size."""

    def __init__(self, standing: Standing, loader: Source, is_together: bool, epoch: int, skip: int) -> None:
        self._standing, self.loader, self.is_together = standing, loader, is_together
        self.epoch, self.skip = epoch, skip
        self._comm = standing.training.comm if is_together else standing.single
        self.before = standing.moment()
        self._iteration = loader.history.iteration
        self.trains = self.is_first = self.has_computed = self.has_backward = False
        self.turn = self.iterations = self._unheeded = 0
        self.gathered: list[torch.Tensor] = []
        """What this iteration has gathered before its backward pass."""
        self._has_gathered = False
        self.end_of_dataloader, self.remainder = False, -1
        """Accelerate reads these, to drop the repeats of a short last batch's loss."""
        self.enclosing: dict[str, Any] | None = None
        """The global generators of the iteration inside which this loop runs."""
        self.this_turn = contextlib.ExitStack()

    def _set_epoch(self, epoch: int) -> None:
        start = self.loader.history.start
        self.loader.whole.set_epoch(
            start["iteration"] if start and start["epoch"] == epoch else self._iteration
        )

    def _deal(self) -> None:
        standing, history, whole = self._standing, self.loader.history, self.loader.whole
        self.dealer = rwt.Dealer(
            whole.base_dataloader,
            standing.training.seed,
            self._comm,
            set_epoch=self._set_epoch,
            is_first=not history.has_started,
            stop_signals=standing.training.stop_signals,
            refuse=standing.refuse,
        )
        if self.loader.number in standing.to_replay:
            self.dealer.load_state_dict(history.start)
        # How often a script gets here in the middle of a step depends on the layout, so that leaves no trace.
        history.has_started |= not standing.is_in_pass
        will_train = self.is_together and history.start is not None and torch.is_grad_enabled()
        self._count = standing.count_for(self.loader) if will_train else self._comm.size
        self._hands = self.dealer.deal(self.epoch, self._count, self.skip)

    def train(self, count: int) -> None:
        """In the first iteration."""
        if count != self._count:
            with self._standing.generators.in_place():
                self.hand, self._count = self._hands.send(count), count
        self.trains = True
        self.loader.history.start = {**(self.dealer.state_dict() or {}), "iteration": self._iteration}
        self._tell_of_turn()

    @property
    def has_filler(self) -> bool:
        return self.hand.number(self.turn) is None

    @property
    def is_last_turn(self) -> bool:
        return self.turn == len(self.hand.microbatches) - 1

    def place(self) -> Place:
        batch, loader = self.hand.batch, self.loader
        done = batch.position + batch.num_microbatches
        return Place(loader.number, loader.whole_length, self.epoch, done, self.iterations, self.hand.is_last)

    def note_gathering(self, value: Any) -> None:
        self._has_gathered = True
        if not self.has_backward:
            self.gathered += filter(torch.is_tensor, tree_leaves(value))

    def _tell_of_turn(self) -> None:
        loader, hand = self.loader, self.hand
        self.end_of_dataloader = hand.is_last and self.is_last_turn
        has_last = hand.number(self.turn) == hand.batch.num_microbatches - 1
        self.remainder = 0
        if has_last and loader.micro_batch_size and not loader.whole._drop_last:
            with contextlib.suppress(TypeError):
                self.remainder = len(loader.whole.dataset) % loader.micro_batch_size

    def ends_step(self) -> bool | None:
        """Whether this iteration is its step's last, or None in an evaluation."""
        standing, loader = self._standing, self.loader
        if self.trains:
            return self.is_last_turn
        if self.is_first and self.is_together and (loader.history.start or not standing.completed_steps):
            # A script may act before its backward pass shows that it trains.
            return (
                min(standing.count_for(loader), (loader.whole_length or 2**63) - self.skip) <= self._comm.size
            )
        return None

    def _needs_filler(self, collectives: int) -> bool:
        """An evaluation that adds up its own sums would count it."""
        if self.trains or self.is_first or self._standing.is_sharded or not self.end_of_dataloader:
            return True
        return self._has_gathered or collectives != _collectives()

    def note_unheeded(self) -> None:
        """Another loader has trained during this one's iteration."""
        self._unheeded = 0 if self.has_computed else self._unheeded + 1
        if self._unheeded > 1:
            self._standing.refuse(
                "a step can take its batches from one prepared loader only; pair the data sets instead, as "
                "torch.utils.data.StackDataset does"
            )

    def batches(self) -> Generator[Any]:
        standing, loader = self._standing, self.loader
        self._deal()
        collectives, self.is_first = _collectives(), True
        with contextlib.closing(self._hands):
            while True:
                with standing.generators.in_place(keeps=not standing.is_in_pass):
                    hand = next(self._hands, None)
                if hand is None:
                    break
                self.hand, self.turn = hand, 0
                while self.turn < len(self.hand.microbatches):
                    self._tell_of_turn()
                    if not self.has_filler or self._needs_filler(collectives):
                        batch = self.hand.microbatches[self.turn]
                        if loader.device is not None:
                            batch = send_to_device(batch, loader.device, loader.whole._non_blocking)
                        self.iterations += 1
                        self.has_computed = self.has_backward = False
                        self.gathered.clear()
                        yield batch
                    self.turn, self.is_first = self.turn + 1, False
        loader.history.iteration += not standing.is_in_pass
