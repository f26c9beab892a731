"""Where a script's training stands: what its loop, its loaders and its checkpoints all need to know."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

import rankwise as rw
import rankwise.torch as rwt
from rankwise.integrations.accelerate.schedulers import Schedulers
from rankwise.integrations.training import Training, batch_size_of


@dataclasses.dataclass
class History:
    """What has become of a loader, which its copies from `skip_first_batches` share. Checkpoints hold it."""

    iteration: int = 0
    """The passes that have reached the end, which is what Accelerate gives to `set_epoch`."""
    has_started: bool = False
    has_evaluated: bool = False
    start: dict[str, Any] | None = None
    """How the latest epoch began that trained on it."""


@dataclasses.dataclass
class Place:
    """Where the latest step ended."""

    loader: int
    length: int | None
    epoch: int
    """Counted over all loaders that have trained."""
    microbatches: int
    iterations: int
    is_last: bool
    is_left: bool = False
    """Whether the script's loop over that epoch has ended."""


@dataclasses.dataclass
class Moment:
    """What decides the order of the epochs to come. Every start of a loader changes it, an evaluation's too."""

    generators: dict[str, Any]
    loaders: list[History]


@dataclasses.dataclass
class NextStep:
    """How the step after a checkpoint began, or is expected to."""

    length: int | None
    """Of its loader."""
    before_loader: Moment | None
    """Unless that loader was under way already."""
    with_batch: Moment | None
    is_certain: bool


@dataclasses.dataclass
class Resume:
    """From `load_state` until the next step."""

    at_save: Moment | None = None
    """None for a checkpoint of the stock class."""
    stock_steps: int | None = None


class OwnGenerators:
    """The script's global generators, which are set aside while it is inside a loop over a loader."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.aside: dict[str, Any] | None = None

    def get(self) -> dict[str, Any]:
        return self.aside or rwt.generator_states(self._device)

    def set(self, states: dict[str, Any]) -> None:
        if self.aside:
            self.aside = states
        else:
            rwt.set_generator_states(states, self._device)

    @contextlib.contextmanager
    def in_place(self, keeps: bool = True) -> Iterator[None]:
        """It `keeps` what is drawn from them meanwhile."""
        rwt.set_generator_states(self.get(), self._device)
        yield
        if keeps:
            self.aside = rwt.generator_states(self._device)


class Source:
    """A loader, `whole`, that Accelerate has prepared for one process, and how many batches to `skip`."""

    def __init__(self, whole: Any, histories: list[History], number: int, skip: int) -> None:
        self.whole, self._histories, self.number, self.skip = whole, histories, number, skip
        self.device: torch.device | None = None

    @property
    def history(self) -> History:
        return self._histories[self.number]

    @property
    def micro_batch_size(self) -> int | None:
        return batch_size_of(self.whole.base_dataloader)

    @property
    def whole_length(self) -> int | None:
        try:
            return len(self.whole.base_dataloader)
        except TypeError:
            return None


class Standing:
    def __init__(self, accelerator: Any, training: Training) -> None:
        self.accelerator, self.training = accelerator, training
        self.single: rw.Comm = rw.Comm.single()
        self.refuse: Callable[[str], None] = training.passes.refuse
        self.schedulers = Schedulers(self.refuse)
        self.generators = OwnGenerators(accelerator.device)
        self.histories: list[History] = []
        self.place: Place | None = None
        self.resume: Resume | None = None
        self.next_step: NextStep | None = None
        """The checkpoint's, until that step is taken."""
        self.restored_loaders = 0
        """How many were prepared before `load_state`. Later ones have other numbers than they had."""
        self.to_replay: set[int] = set()
        """The loaders that have not trained since a checkpoint restored their history."""
        self.stock_ranks = training.comm.size
        self.counts_told: set[int] = set()
        """The sizes of a step by which lengths of loaders were computed."""
        self.folder: Path | None = None
        """The latest checkpoint."""
        self.is_in_pass: bool = False
        self._is_summed = False

    @property
    def accumulation(self) -> int:
        """The script's own setting."""
        return int(self.accelerator.gradient_accumulation_steps)

    @property
    def completed_steps(self) -> int:
        return self.training.step + self._is_summed

    @property
    def is_sharded(self) -> bool:
        return bool(self.accelerator.is_fsdp2) or self.training.passes.is_sharded

    def _stock_count(self) -> int:
        return self.accumulation * (1 if self.accelerator.split_batches else self.stock_ranks)

    def count_for(self, loader: Source) -> int:
        """The micro-batches of a step, should that loader train."""
        size, micro = self.training.settings.global_batch_size, loader.micro_batch_size
        if size and micro and size % micro == 0:
            return size // micro
        return self.training.count or self._stock_count()

    def moment(self) -> Moment:
        return Moment(self.generators.get(), list(map(dataclasses.replace, self.histories)))

    def return_to(self, moment: Moment, spared: Source | None = None) -> None:
        self.generators.set(moment.generators)
        for number, history in enumerate(moment.loaders[: self.restored_loaders]):
            if spared is None or number != spared.number:
                self.histories[number] = dataclasses.replace(history)


def members_of(optimizers: list[Any]) -> list[Any]:
    return [each for optimizer in optimizers for group in optimizer.param_groups for each in group["params"]]
