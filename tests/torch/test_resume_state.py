"""A resume restores tensors, containers and objects, and the memory that they share."""

import argparse
import collections
import copy
import dataclasses
import enum
import itertools
import logging
import random
import shutil
import types
from pathlib import Path

import numpy as np
import pytest

from rankwise.errors import StateError

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.optim import lr_scheduler  # noqa: E402

from resume_scripts import (  # noqa: E402
    assert_a_resume_changes_nothing,
    build,
    train,
    values,
)
from run_scenarios import Noisy, loss_of, network, open_run  # noqa: E402

SERVED = {}


def served(script):
    return SERVED.setdefault(script.__name__, script)


@served
def best_weights_that_start_as_the_models_own(run):
    model, optimizer = build()
    run.attach(best=(best := {"weights": model.state_dict()}), model=model, optimizer=optimizer)
    keep = lambda index: index in (0, 2) and best.update(weights=copy.deepcopy(model.state_dict()))  # noqa: E731
    return train(run, model, optimizer, keep), values(best["weights"])


@served
def weights_that_come_to_share_the_models_memory(run):
    model, optimizer = build()
    run.attach(
        model=model, optimizer=optimizer, latest=(latest := {"weights": copy.deepcopy(model.state_dict())})
    )
    train(run, model, optimizer, lambda index: index == 1 and latest.update(weights=model.state_dict()))
    return values(latest["weights"])


@served
def an_anchor_that_the_state_held_at_first(run):
    model, optimizer = build()
    anchor = copy.deepcopy(model.state_dict())
    run.attach(model=model, optimizer=optimizer, best=(best := {"weights": anchor}))
    return train(
        run,
        model,
        optimizer,
        lambda _: best.update(weights=copy.deepcopy(model.state_dict())),
        lambda *given: loss_of(*given) + (model[0].weight - anchor["0.weight"]).square().sum(),
    )


@served
def an_average_that_starts_in_the_models_memory(run):
    model, optimizer = build()
    average = network()
    pairs = list(zip(average.parameters(), model.parameters(), strict=True))
    for ours, theirs in pairs:
        ours.data = theirs.data

    def blend(index):
        for ours, theirs in pairs:
            ours.data = 0.9 * ours.data + 0.1 * theirs.data

    run.attach(model=model, optimizer=optimizer, average=average)
    return train(run, model, optimizer, blend), values(average.state_dict())


@served
def buffers_that_start_as_one_tensor_and_grow(run):
    model, optimizer = build()
    zeros = torch.zeros(1)
    model.register_buffer("first", zeros)
    model.register_buffer("second", zeros)

    def grow(index):
        model.first, model.second = torch.cat([model.first, torch.rand(1)]), model.second + 1

    run.attach(model=model, optimizer=optimizer)
    return train(run, model, optimizer, grow)


@served
def a_transposed_parameter_in_a_dict_and_no_optimizer(run):
    weight = nn.Parameter(torch.randn(3, 6).T)
    run.attach(extra={"nested": [weight]})
    for step in run.steps(Noisy()):
        for batch in step:
            loss_of(lambda x: x @ weight, batch).backward()
        weight.data = weight.data - 0.1 * weight.grad
    return weight.tolist(), weight.stride()


@served
def models_and_schedulers_in_containers(run):
    model, optimizer = build()
    scheduler = lr_scheduler.CosineAnnealingLR(optimizer, 8)
    run.attach(parts={"model": model, "optimizers": [optimizer]}, schedulers=[scheduler])
    return train(run, model, optimizer, lambda _: scheduler.step())


class Phase(enum.Enum):
    WARM, COLD = 1, 2


@dataclasses.dataclass
class Record:
    step: int
    phase: Phase


class Meter:
    def __init__(self):
        self.total = 0


Point = collections.namedtuple("Point", ["x", "y"])


@served
def containers_and_objects_that_the_script_holds_by_other_names(run):
    held = history, recent, seen, meter, options, array = (
        [],
        collections.deque(maxlen=2),
        set(),
        Meter(),
        argparse.Namespace(),
        np.zeros((2, 3)).T,
    )
    by_step, nested = (
        collections.defaultdict(list),
        collections.defaultdict(lambda: collections.defaultdict(lambda: 7)),
    )
    generators = (
        random.Random(1),
        np.random.default_rng(2),
        np.random.RandomState(3),
        torch.Generator().manual_seed(4),
    )
    notes = {
        "held": list(held),
        "again": history,
        "by_step": by_step,
        "nested": nested,
        "generators": generators,
    }
    run.attach(notes=notes, top=(top := collections.defaultdict(int)))
    for step in run.steps(Noisy()):
        history.append(Record(step.index, Phase(1 + step.index % 2)))
        recent.append(
            [
                generators[0].random(),
                generators[1].random(),
                generators[2].rand(),
                torch.rand((), generator=generators[3]).item(),
            ]
        )
        seen.add(Point(step.index, torch.Size([2])))
        meter.total += step.index
        options.last = types.SimpleNamespace(
            dtype=torch.float16, device=run.device, version=torch.__version__
        )
        array += step.index
        by_step[step.index].append(1)
        nested[step.index % 2][step.index] += 1
        top[step.index] += 1
        notes.setdefault("late", collections.defaultdict(set))[step.index].add(1)
        notes.setdefault("twin", notes["late"])
    assert notes["again"] is history is notes["held"][0] and notes["twin"] is notes["late"]
    return (
        history,
        recent,
        {point.x for point in seen},
        meter.total,
        options,
        array.tolist(),
        by_step,
        nested,
        top,
        notes["late"],
    )


@served
def lists_that_change_places(run):
    even, odd = [], []
    run.attach(turns=(turns := {"now": even, "next": odd}))
    for step in run.steps(Noisy()):
        turns["now"].append(step.index)
        turns.update(now=turns["next"], next=turns["now"])
    return even, odd


@served
def an_object_that_clears_its_own_list_when_it_loads(run):
    class History(list):
        def state_dict(self):
            return {"items": items}

        def load_state_dict(self, state):
            items.clear()
            items.extend(state["items"])

    items = []
    run.attach(history=History())
    items.extend(step.index for step in run.steps(Noisy()))
    return items


@served
def a_column_major_tensor_made_in_mid_run(run):
    run.attach(notes=(notes := {}))
    for _ in run.steps(Noisy()):
        notes.setdefault("basis", torch.linalg.qr(torch.rand(3, 3)).Q)
    return notes["basis"].stride(), notes["basis"].tolist()


@served
def initialised_after_attaching_unless_resumed(run):
    model, optimizer = build()
    run.attach(model=model, optimizer=optimizer)
    if not run.progress.resumed:
        nn.init.xavier_uniform_(model[0].weight)
    return train(run, model, optimizer)


@served
def a_teacher_that_starts_as_the_model_and_a_best_model_that_comes_later(run):
    model, optimizer = build()
    run.attach(model=model, optimizer=optimizer, others=(others := {"teacher": model, "best": None}))

    def after(index):
        if index == 1:
            others.update(
                teacher=copy.deepcopy(model).eval().requires_grad_(False), best=copy.deepcopy(model)
            )

    trained = train(
        run, model, optimizer, after, lambda *given: loss_of(*given) * loss_of(others["teacher"], given[1])
    )
    return trained, values(others["best"].state_dict()), others["teacher"][0].weight.requires_grad


@served
def buffers_that_start_as_none_or_empty(run):
    model, optimizer = build()
    model.register_buffer("center", None)
    model.register_buffer("bank", torch.zeros(0))

    def after(index):
        model.center = torch.rand(2) if model.center is None else model.center / 2
        model.bank = torch.cat([model.bank, model.center])

    run.attach(model=model, optimizer=optimizer, notes={"log": logging.getLogger("training")})
    return train(run, model, optimizer, after)


@pytest.mark.parametrize("name", SERVED)
def test_a_resume_changes_nothing(name, tmp_path):
    assert_a_resume_changes_nothing(SERVED[name], tmp_path)


def test_two_runs_in_one_process_may_take_turns(tmp_path):
    with open_run(tmp_path / "a") as first, open_run(tmp_path / "b") as second:
        pairs = [build(), build()]
        for run, (model, optimizer) in zip((first, second), pairs, strict=True):
            run.attach(model=model, optimizer=optimizer)
        for steps in itertools.zip_longest(first.steps(Noisy()), second.steps(Noisy())):
            for step, (model, optimizer) in zip(steps, pairs, strict=True):
                for batch in step:
                    loss_of(model, batch).backward()
                optimizer.step()
    assert first.finished and second.finished


@pytest.mark.parametrize("name", ["best_weights", "loose_parameter"])
def test_runs_that_the_first_release_saved_with_these_faults(name, tmp_path):
    import faulty_runs

    folder = shutil.copytree(Path(faulty_runs.FIXTURES) / name, tmp_path / name)
    if name == "loose_parameter":
        with pytest.raises(StateError, match='lacks "optimizer/parameters/0"'):
            faulty_runs.train(name, folder)
    else:
        assert faulty_runs.train(name, folder) == faulty_runs.train(name, None)
