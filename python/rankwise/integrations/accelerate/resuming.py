"""What a resume needs beside Accelerate's own files, and what can be learned from a checkpoint that lacks it."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path
from typing import Any

from accelerate.utils import RNG_STATE_NAME

from rankwise.errors import InvalidError, MismatchError
from rankwise.integrations.accelerate import schedulers
from rankwise.integrations.accelerate.saves import FILE
from rankwise.integrations.accelerate.standing import (
    History,
    Moment,
    NextStep,
    Place,
    Resume,
    Source,
    Standing,
)
from rankwise.integrations.accelerate.walk import Walk


def _moment(stored: dict[str, Any] | None) -> Moment | None:
    return Moment(stored["generators"], [History(**each) for each in stored["loaders"]]) if stored else None


def read(standing: Standing, folder: Path) -> None:
    """After Accelerate has loaded its own files. Collective."""
    training, standing.folder, standing.next_step = standing.training, folder, None
    with training.comm.together(f"reading {FILE}"):
        text = (folder / FILE).read_text() if training.comm.rank == 0 and (folder / FILE).exists() else None
        try:
            state = text and json.loads(text)
        except ValueError as error:
            raise InvalidError(
                f"{folder / FILE} is damaged ({error}); resume from another checkpoint"
            ) from None
    if state := training.from_first(state):
        _read_ours(standing, state)
    else:
        _read_stock(standing, folder)
    counts = {standing.count_for(loader) for loader in standing.accelerator._dataloaders}
    if training.settings.global_batch_size is None and standing.counts_told - counts:
        standing.refuse(
            f"the checkpoint has steps of {min(counts)} batches, but len(loader) was taken before that was known, so "
            "what was computed from it is off; give global_batch_size, or take it after load_state()"
        )


def _read_ours(standing: Standing, state: dict[str, Any]) -> None:
    training = standing.training
    training.load_state_dict(state["training"])
    training.count = state["training"]["count"]
    at_save = Moment(state["training"]["generators"], [History(**each) for each in state["loaders"]])
    standing.resume, standing.restored_loaders = Resume(at_save), len(standing.histories)
    if following := state.get("next_step"):
        moments = {name: _moment(following[name]) for name in ("before_loader", "with_batch")}
        standing.next_step = NextStep(**following | moments)
    standing.return_to(at_save)
    standing.to_replay = {number for number, history in enumerate(standing.histories) if history.start}
    standing.place = state["place"] and Place(**state["place"])
    size, theirs = training.settings.global_batch_size, state["training"]["global_batch_size"]
    if size and theirs and size != theirs:
        raise MismatchError(
            f"the checkpoint has global_batch_size={theirs}, but this start has {size}; resume with the same, or start "
            "a new run from its weights"
        )


def _read_stock(standing: Standing, folder: Path) -> None:
    training, accelerator = standing.training, standing.accelerator
    training.share_generators()
    standing.stock_ranks = training.from_first(max(len(list(folder.glob(f"{RNG_STATE_NAME}_*.pkl"))), 1))
    states = (state for optimizer in accelerator._optimizers for state in optimizer.state.values())
    counts = [int(state["step"]) for state in states if "step" in state]
    counts = counts or [each.scheduler.last_epoch // standing.stock_ranks for each in accelerator._schedulers]
    training.step, training.count, standing.place = max(counts, default=0), None, None
    # A scaler leaves steps out.
    standing.resume = Resume(stock_steps=training.step if counts and not accelerator.scaler else None)
    for scheduler in standing.schedulers.resized:
        schedulers.move(scheduler, scheduler.last_epoch // standing.stock_ranks)


def entry(standing: Standing, loader: Source, epoch: int) -> tuple[int, int]:
    """The epoch in which a loader starts, and the micro-batches that it leaves out. `epoch` is the next new one."""
    epoch, skip = _place_of(standing, loader, epoch)
    following = standing.next_step
    if following and following.before_loader and not skip and loader.whole_length == following.length:
        # An expected moment may date from before this loader ended its epoch, so its history is spared.
        standing.return_to(following.before_loader, None if following.is_certain else loader)
    return epoch, skip


def _place_of(standing: Standing, loader: Source, epoch: int) -> tuple[int, int]:
    resume, place, count = standing.resume, standing.place, standing.count_for(loader)
    asked = loader.skip * count // standing.accumulation
    if resume and not resume.at_save:
        return _stock_entry(standing, loader, resume, asked)
    if not (resume and resume.at_save and place and _is_meant(standing, place, loader)):
        return epoch, asked
    if place.is_last:
        whole = -(-place.microbatches * standing.accumulation // count)
        goes_on = loader.skip >= min(whole, place.iterations)
    else:
        goes_on = bool(loader.skip) or not place.is_left
    # What the script has drawn since load_state, the first start did not draw here.
    standing.generators.set(resume.at_save.generators)
    history = standing.histories[loader.number] = dataclasses.replace(resume.at_save.loaders[place.loader])
    assert history.start is not None
    standing.to_replay.add(loader.number)
    history.iteration = history.start["iteration"] + (place.is_last and not goes_on)
    return (place.epoch, place.microbatches) if goes_on else (epoch, 0)


def _is_meant(standing: Standing, place: Place, loader: Source) -> bool:
    """A script that prepares a loader for each epoch gives it another number after a resume."""
    is_like = place.loader >= len(standing.histories) and loader.whole_length == place.length
    return bool(loader.skip) or loader.number == place.loader or is_like


def _stock_entry(standing: Standing, loader: Source, resume: Resume, asked: int) -> tuple[int, int]:
    """The stock class does not record its global batch, but its steps must have led to where the script goes on."""
    count, length = standing.count_for(loader), loader.whole_length
    if resume.stock_steps is None or not length:
        return 0, asked
    epoch, steps = divmod(resume.stock_steps, -(-length // count))
    loader.history.iteration = loader.history.iteration or epoch
    if not loader.skip:
        return epoch, 0
    for skip in asked, loader.skip * standing.stock_ranks:
        if steps == 0 and skip >= length:
            loader.history.iteration = max(epoch - 1, 0)
            return loader.history.iteration, length
        if skip == steps * count:
            return epoch, skip
    raise MismatchError(
        f"after the checkpoint's {resume.stock_steps} steps, steps of {count} batches would be {steps * count} batches "
        f"into an epoch, but the script skips {loader.skip}; resume with the global_batch_size that it had"
    )


def note_empty_rest(standing: Standing) -> None:
    """The script now repeats what followed the epoch, which is better than an expectation."""
    standing.resume = None
    if standing.next_step and not standing.next_step.is_certain:
        standing.next_step = None


def begin_step(standing: Standing, walk: Walk) -> None:
    following, standing.next_step = standing.next_step, None
    if following and following.with_batch:
        standing.return_to(following.with_batch, walk.loader)


def begin_training(standing: Standing, walk: Walk) -> None:
    """At a loader's first step."""
    resume, place, loader = standing.resume, standing.place, walk.loader
    standing.to_replay.discard(loader.number)
    if walk.skip % standing.count_for(loader):
        standing.refuse(
            f"skipping {loader.skip} batches ends in the middle of a step; skip a multiple of "
            "gradient_accumulation_steps"
        )
    if resume and place and not (place.is_last or place.is_left or walk.skip):
        standing.refuse(
            f"the checkpoint is in the middle of prepared loader {place.loader}, but loader {loader.number} trains; "
            "prepare the loaders in the same order, or give the right one to accelerator.skip_first_batches()"
        )
