"""The loops of Accelerate and Lightning that read our sampler. It finds them among its callers."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from types import FrameType
from typing import Any

from rankwise.errors import InvalidError

_ACCELERATE = "accelerate.data_loader"
_LIGHTNING = "lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop"


def _callers(modules: Sequence[str], method: str) -> Iterator[Any]:
    """The objects of these modules whose methods with such a name have led to this call, innermost first."""
    frame: FrameType | None = sys._getframe() if any(each in sys.modules for each in modules) else None
    while frame is not None:
        if frame.f_globals.get("__name__") in modules and method in frame.f_code.co_name:
            yield frame.f_locals.get("self")
        frame = frame.f_back


def _readers() -> Iterator[Any]:
    """Accelerate's loaders and batch samplers."""
    return _callers([_ACCELERATE], "iter")


def epoch_of_loader(dataset: object = None) -> int | None:
    """That of the loader that is being iterated, if there is one, and it is over `dataset`."""
    loaders = (each for each in _readers() if hasattr(each, "iteration"))
    return next((each.iteration for each in loaders if dataset is None or each.dataset is dataset), None)


def refuse_second_split(num_replicas: int) -> None:
    for reader in _readers() if num_replicas > 1 else ():
        ranks = getattr(getattr(reader, "state", reader), "num_processes", 1)
        if ranks > 1:
            raise InvalidError(
                f"Accelerate splits this rank's share among {ranks} ranks again, so most samples would never be read; "
                "leave the loader out of prepare(), or give the sampler num_replicas=1 and rank=0"
            )


def refuse_unequal_epochs(lengths: Iterable[int], batches_left: int) -> None:
    """Lightning measures a loader once. It would cut a longer epoch short, and not validate after a shorter one.

    `lengths` are those of this epoch and the next ones, in batches.
    """
    loop = next(_callers(_LIGHTNING, "advance"), None)
    if loop is None or not (trainer := loop.trainer).training:
        return
    is_whole = isinstance(trainer.limit_train_batches, float) and trainer.limit_train_batches == 1
    limit = math.inf if is_whole else trainer.num_training_batches
    epochs = trainer.max_epochs - trainer.current_epoch if trainer.max_epochs > 0 else None
    steps = trainer.max_steps - trainer.global_step if trainer.max_steps > 0 else math.inf
    first, later = min(next(ahead := iter(lengths)), limit), itertools.islice(ahead, epochs and epochs - 1)
    steps -= math.ceil(min(batches_left, limit) / trainer.accumulate_grad_batches)
    for length in later:
        if steps <= 0:
            return
        if min(length, limit) != first:
            raise InvalidError(
                "this sampler's epochs differ by a step, so Lightning would skip validations, and batches after a "
                "resume; give the sampler drop_last=True"
            )
        steps -= math.ceil(first / trainer.accumulate_grad_batches)
