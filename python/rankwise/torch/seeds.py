"""The keys from which a run seeds the global generators. docs/formats.md lists them, and they are frozen."""

from __future__ import annotations

import torch
from torch.utils.data import get_worker_info

from rankwise.data import microbatch_key, sample_key
from rankwise.key import Key
from rankwise.torch.generators import Device, seed_all

__all__ = ["Seeds"]

_PASS = "rankwise.pass"


class Seeds:
    """Each method fills the generators of torch, NumPy and Python, and that of `device`, from a place in the run.

    `turn` counts the passes over one step's micro-batches, from 0.
    """

    def __init__(self, key: Key | int, device: Device = None) -> None:
        self.key, self.device = key if isinstance(key, Key) else Key(key), device

    def fill(self, key: Key) -> None:
        """Seed from any key."""
        is_worker = get_worker_info() is not None
        seed_all(key, None if is_worker else self.device)
        # A forked worker cannot use a GPU, and a spawned one should not pay for one that it does not use.
        if is_worker and torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(key.to_seed())

    def start(self) -> None:
        """Before the model is built."""
        self.fill(self.key.fold("rankwise.start"))

    def step(self, index: int) -> None:
        """Before a step's first micro-batch."""
        self.update(index, -1)

    def microbatch(self, position: int, turn: int = 0) -> None:
        """Before the forward pass of the micro-batch that begins at `position`."""
        self.fill(microbatch_key(self.key, position).fold(_PASS, turn))

    def update(self, index: int, turn: int = 0) -> None:
        """After a step's last micro-batch, so that every rank draws alike while it updates the weights."""
        self.fill(self.key.fold("rankwise.step", index, _PASS, turn + 1))

    def end(self, steps: int) -> None:
        """After the last of so many steps."""
        self.fill(self.key.fold("rankwise.end", steps))

    def sample(self, position: int) -> None:
        """Before a sample is read. `Order` calls it."""
        self.fill(sample_key(self.key, position))

    def indexed_sample(self, epoch: int, index: int) -> None:
        """Before a sample whose position is unknown. `SeededDataset` calls it."""
        self.fill(self.key.fold("rankwise.indexed_sample", epoch, index))

    def collation(self, position: int) -> None:
        """Before a micro-batch is collated. `Order` calls it."""
        self.fill(microbatch_key(self.key, position).fold("rankwise.collate"))

    def for_evaluation(self) -> Seeds:
        """Seeds that share nothing with training's. Their positions are the data set's indices."""
        return Seeds(self.key.fold("rankwise.evaluate"), self.device)

    def measurement(self, first: int) -> None:
        """Before an evaluation measures the batch that begins at that index."""
        self.fill(self.key.fold(first))
