"""What `prepare` gives for a DataLoader."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import accelerate
from accelerate.data_loader import DataLoaderDispatcher
from torch.utils.data import DataLoader

from rankwise.errors import InvalidError
from rankwise.integrations.accelerate.loop import Loop
from rankwise.integrations.accelerate.standing import History, Source


class DealtLoader(Source, DataLoader[Any]):
    """Gives this rank its share of what `whole`, which Accelerate has prepared for one process, would give."""

    def __init__(self, whole: Any, loop: Loop, number: int | None = None, skip: int = 0) -> None:
        # DataLoader is a base for scripts that look for it. Its attributes are those of `whole`.
        if number is None:
            number = len(loop.histories)
            loop.histories.append(History())
        Source.__init__(self, whole, loop.histories, number, skip)
        self._loop = loop
        places = type(whole) is DataLoaderDispatcher or whole.device is not None
        self.device = loop.training.device if places else None

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "whole"), name)

    @property
    def total_batch_size(self) -> int | None:
        size = self.micro_batch_size
        return size and size * self._loop.training.comm.size

    def set_epoch(self, epoch: int) -> None:
        self.history.iteration = epoch
        self.whole.set_epoch(epoch)

    def __len__(self) -> int:
        length, loop, history = len(self.whole.base_dataloader), self._loop, self.history
        if loop.is_closed:
            return length
        is_walked = any(walk.loader.number == self.number for walk in loop.walks)
        if history.has_evaluated and history.start is None and (is_walked or loop.completed_steps):
            return max(-(-length // loop.training.comm.size) - self.skip, 0)
        count = loop.count_for(self)
        loop.counts_told.add(count)
        return max(-(-length * loop.accumulation // count) - self.skip, 0)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        batches: Iterator[Any] = iter(self.whole) if self._loop.is_closed else self._loop.walk_through(self)
        return batches


def skip_first_batches(dataloader: Any, num_batches: int = 0) -> Any:
    """As Accelerate's, which would make a loader that is not dealt out."""
    if not isinstance(dataloader, DealtLoader):
        return accelerate.skip_first_batches(dataloader, num_batches)
    if num_batches < 0:
        raise InvalidError(f"num_batches is {num_batches}; give 0 or more")
    return DealtLoader(
        dataloader.whole, dataloader._loop, dataloader.number, dataloader.skip + int(num_batches)
    )
