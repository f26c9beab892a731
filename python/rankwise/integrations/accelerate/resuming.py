"""What a resume needs beside Accelerate's own files, and what can be learned from a checkpoint that lacks it."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path
from typing import Any

from accelerate.utils import RNG_STATE_NAME

from rankwise.errors import InvalidError, MismatchError
from rankwise.integrations.accelerate import schedulers
from rankwise.integrations.accelerate.loader import DealtLoader, History
from rankwise.integrations.accelerate.walk import Place, Walk

Loop = Any
"""That of loop.py, which imports this module."""

_FILE = "rankwise.json"


@dataclasses.dataclass
class Resume:
    """From `load_state` until the next step."""

    generators: dict[str, Any]
    is_stock: bool
    stock_steps: int | None = None
    history: History = dataclasses.field(default_factory=History)
    """Of the loader that was training."""


def write(loop: Loop, folder: Path) -> None:
    loop.folder, accelerator = folder, loop.accelerator
    on_each_node = accelerator.project_configuration.save_on_each_node
    if not (accelerator.is_local_main_process if on_each_node else accelerator.is_main_process):
        return
    ahead = {"step": loop.completed_steps, "generators": loop.walks.generators(), "dealer": None}
    state = {
        "training": loop.training.state_dict() | ahead,
        "loaders": list(map(dataclasses.asdict, loop.histories)),
        "place": loop.place and dataclasses.asdict(loop.place),
    }
    draft = folder / f"{_FILE}.{accelerator.process_index}"
    draft.write_text(json.dumps(state))
    draft.replace(folder / _FILE)


def read(loop: Loop, folder: Path) -> None:
    """After Accelerate has loaded its own files. Collective."""
    training, loop.folder = loop.training, folder
    with training.comm.together(f"reading {_FILE}"):
        text = (folder / _FILE).read_text() if training.comm.rank == 0 and (folder / _FILE).exists() else None
        try:
            state = text and json.loads(text)
        except ValueError as error:
            raise InvalidError(
                f"{folder / _FILE} is damaged ({error}); resume from another checkpoint"
            ) from None
    if state := training.from_first(state):
        _read_ours(loop, state)
    else:
        _read_stock(loop, folder)
    counts = {loop.count_for(loader) for loader in loop.accelerator._dataloaders}
    if training.settings.global_batch_size is None and loop.counts_told - counts:
        loop.refuse(
            f"the checkpoint has steps of {min(counts)} batches, but len(loader) was taken before that was known, so "
            "what was computed from it is off; give global_batch_size, or take it after load_state()"
        )


def _read_ours(loop: Loop, state: dict[str, Any]) -> None:
    training = loop.training
    training.load_state_dict(state["training"])
    training.count = state["training"]["count"]
    loop.resume = Resume(state["training"]["generators"], False)
    loop.walks.set_generators(loop.resume.generators)
    histories = [History(**each) for each in state["loaders"]][: len(loop.histories)]
    loop.histories[: len(histories)] = histories
    loop.to_replay = {number for number, history in enumerate(histories) if history.start}
    place = loop.place = state["place"] and Place(**state["place"])
    if place:
        loop.resume.history = History(**state["loaders"][place.loader])
    size, theirs = training.settings.global_batch_size, state["training"]["global_batch_size"]
    if size and theirs and size != theirs:
        raise MismatchError(
            f"the checkpoint has global_batch_size={theirs}, but this start has {size}; resume with the same, or start "
            "a new run from its weights"
        )


def _read_stock(loop: Loop, folder: Path) -> None:
    training, accelerator = loop.training, loop.accelerator
    training.share_generators()
    loop.stock_ranks = training.from_first(max(len(list(folder.glob(f"{RNG_STATE_NAME}_*.pkl"))), 1))
    states = (state for optimizer in accelerator._optimizers for state in optimizer.state.values())
    counts = [int(state["step"]) for state in states if "step" in state]
    counts = counts or [each.scheduler.last_epoch // loop.stock_ranks for each in accelerator._schedulers]
    training.step, training.count, loop.place = max(counts, default=0), None, None
    # A scaler leaves steps out.
    loop.resume = Resume(
        loop.walks.generators(), True, training.step if counts and not accelerator.scaler else None
    )
    for scheduler in loop.schedulers.resized:
        schedulers.move(scheduler, scheduler.last_epoch // loop.stock_ranks)


def entry(loop: Loop, loader: DealtLoader, epoch: int) -> tuple[int, int]:
    """The epoch in which a loader starts, and the micro-batches that it leaves out. `epoch` is the next new one."""
    resume, place, count = loop.resume, loop.place, loop.count_for(loader)
    asked = loader.skip * count // loop.accumulation
    if resume and resume.is_stock:
        return _stock_entry(loop, loader, resume, asked)
    if not (resume and place and _is_meant(loop, place, loader)):
        return epoch, asked
    # What the script has drawn since load_state, the first start did not draw here.
    loop.walks.set_generators(resume.generators)
    history = loop.histories[loader.number] = dataclasses.replace(resume.history)
    assert history.start is not None
    loop.to_replay.add(loader.number)
    if place.is_last:
        whole = -(-place.microbatches * loop.accumulation // count)
        goes_on = loader.skip >= min(whole, place.iterations)
    else:
        goes_on = bool(loader.skip) or not place.is_left
    history.iteration = history.start["iteration"] + (place.is_last and not goes_on)
    return (place.epoch, place.microbatches) if goes_on else (epoch, 0)


def _is_meant(loop: Loop, place: Place, loader: DealtLoader) -> bool:
    """A script that prepares a loader for each epoch gives it another number after a resume."""
    is_like = place.loader >= len(loop.histories) and loader.whole_length == place.length
    return bool(loader.skip) or loader.number == place.loader or is_like


def _stock_entry(loop: Loop, loader: DealtLoader, resume: Resume, asked: int) -> tuple[int, int]:
    """The stock class does not record its global batch, but its steps must have led to where the script goes on."""
    count, length = loop.count_for(loader), loader.whole_length
    if resume.stock_steps is None or not length:
        return 0, asked
    epoch, steps = divmod(resume.stock_steps, -(-length // count))
    loader.history.iteration = loader.history.iteration or epoch
    if not loader.skip:
        return epoch, 0
    for skip in asked, loader.skip * loop.stock_ranks:
        if steps == 0 and skip >= length:
            loader.history.iteration = max(epoch - 1, 0)
            return loader.history.iteration, length
        if skip == steps * count:
            return epoch, skip
    raise MismatchError(
        f"after the checkpoint's {resume.stock_steps} steps, steps of {count} batches would be {steps * count} batches "
        f"into an epoch, but the script skips {loader.skip}; resume with the global_batch_size that it had"
    )


def begin_training(loop: Loop, walk: Walk) -> None:
    """At a loader's first step."""
    resume, place, loader = loop.resume, loop.place, walk.loader
    loop.to_replay.discard(loader.number)
    if walk.skip % loop.count_for(loader):
        loop.refuse(
            f"skipping {loader.skip} batches ends in the middle of a step; skip a multiple of "
            "gradient_accumulation_steps"
        )
    if resume and place and not (place.is_last or place.is_left or walk.skip):
        loop.refuse(
            f"the checkpoint is in the middle of prepared loader {place.loader}, but loader {loader.number} trains; "
            "prepare the loaders in the same order, or give the right one to accelerator.skip_first_batches()"
        )
