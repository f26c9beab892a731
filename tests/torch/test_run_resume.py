"""A resume restores all that training depends on, and what it cannot restore is refused before work is lost."""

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

import rankwise as rw
from rankwise.errors import MismatchError, StateError

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.nn.utils import prune  # noqa: E402
from torch.optim import lr_scheduler  # noqa: E402

import rankwise.torch as rwt  # noqa: E402
from run_scenarios import Noisy, loss_of, network, open_run  # noqa: E402

SERVED, REFUSED = {}, {}


def served(script):
    return SERVED.setdefault(script.__name__, script)


def refused(words):
    return lambda script: REFUSED.setdefault(script.__name__, (script, words))[0]


def build():
    model = network()
    return model, torch.optim.Adam(model.parameters(), 0.05)


def train(run, model, optimizer, after=None, loss=loss_of):
    for step in run.steps(Noisy()):
        for batch in step:
            loss(model, batch).backward()
        optimizer.step()
        model.zero_grad()
        optimizer.zero_grad()
        if after:
            after(step.index)
    return values(model.state_dict())


def values(tensors):
    return {name: tensor.tolist() for name, tensor in tensors.items()}


def is_resumed(run):
    return bool(rw.checkpoint.saved_steps(run.options.run_dir))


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
def parameters_that_only_the_optimizer_holds(run):
    model, scale, late = network(), nn.Parameter(torch.ones(())), nn.Parameter(torch.ones(3), False)
    optimizer = torch.optim.Adam([*model.parameters(), scale, late], 0.05)
    run.attach(model=model, optimizer=optimizer)
    trained = train(
        run,
        model,
        optimizer,
        lambda index: index < 3 and late.requires_grad_(index < 2),
        lambda model, batch: loss_of(lambda x: model(x) * scale * late, batch),
    )
    return trained, scale.item(), late.tolist()


@served
def only_an_optimizer(run):
    model, optimizer = build()
    run.attach(optimizer=optimizer)
    return train(run, model, optimizer)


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
def a_group_added_in_mid_run_with_its_schedule(run):
    model = network()
    optimizer = torch.optim.Adam(model[3].parameters(), 0.05)
    scheduler, group = (
        lr_scheduler.LambdaLR(optimizer, lambda count: 1 / (1 + count)),
        optimizer.param_groups[0],
    )

    def after(index):
        if index == 1:
            optimizer.add_param_group({"params": model[0].parameters(), "lr": 0.01, "initial_lr": 0.01})
            scheduler.base_lrs.append(0.01)
            scheduler.lr_lambdas.append(scheduler.lr_lambdas[0])
        scheduler.step()
        group["eps"] = 10.0**-index

    run.attach(scheduler=scheduler, model=model, optimizer=optimizer)
    return train(run, model, optimizer, after)


@served
def groups_and_parameters_in_another_order(run):
    model, order = network(), -1 if is_resumed(run) else 1
    groups = [
        {"params": list(model[n].named_parameters())[::order], "lr": 0.01 * (n + 1), "layer": n}
        for n in (0, 3)
    ][::order]
    optimizer = torch.optim.Adam(groups)
    scheduler = lr_scheduler.LambdaLR(
        optimizer, [lambda count, n=group["layer"]: 1 / (1 + n + count) for group in groups]
    )
    run.attach(model=model, optimizer=optimizer, scheduler=scheduler)
    trained = train(run, model, optimizer, lambda _: scheduler.step())
    return trained, {
        group["layer"]: dict(zip(group["param_names"], [p.shape for p in group["params"]], strict=True))
        for group in optimizer.param_groups
    }


@served
def frozen_after_attaching_and_unfrozen_in_mid_run(run):
    model, optimizer = build()
    run.attach(model=model, optimizer=optimizer)
    model[0].requires_grad_(False)
    return train(run, model, optimizer, lambda index: index == 1 and model[0].requires_grad_(True))


@served
def dropout_turned_off_and_a_layer_frozen_in_mid_run(run):
    model, optimizer = build()
    run.attach(model=model, optimizer=optimizer)
    trained = train(
        run, model, optimizer, lambda index: index == 1 and model[2].eval() and model[0].requires_grad_(False)
    )
    model.eval()
    run.save()
    return trained


class WarmUpThen(lr_scheduler.LRScheduler):
    def __init__(self, optimizer, later):
        self.later, self.shape = later, lambda count: (count + 1) / 2
        super().__init__(optimizer)

    def get_lr(self):
        return [rate * self.shape(self.last_epoch) for rate in self.base_lrs]

    def step(self):
        self.later.step() if self.last_epoch >= 1 else super().step()


def scheduled(make_scheduler, attached=True, **group):
    def script(run):
        model = network()
        optimizer = torch.optim.AdamW([{"params": model.parameters(), **copy.deepcopy(group)}], 0.05)
        scheduler = make_scheduler(optimizer)
        run.attach(model=model, optimizer=optimizer, **({"scheduler": scheduler} if attached else {}))
        arguments = [1.0] if isinstance(scheduler, lr_scheduler.ReduceLROnPlateau) else []
        return train(run, model, optimizer, lambda _: scheduler.step(*arguments)), optimizer.param_groups[
            0
        ] | {"params": type(optimizer.param_groups[0]["betas"])}

    return script


def in_sequence(optimizer):
    parts = [
        lr_scheduler.LinearLR(optimizer, 0.1, total_iters=2),
        lr_scheduler.CosineAnnealingLR(optimizer, 5),
    ]
    return lr_scheduler.SequentialLR(optimizer, parts, [2])


class Noam:
    def __init__(self, optimizer):
        self.optimizer, self.count = optimizer, 0

    def step(self):
        self.count += 1
        self.optimizer.param_groups[0]["lr"] = 0.1 / self.count


SERVED["a_nested_scheduler"] = scheduled(lambda o: WarmUpThen(o, lr_scheduler.CosineAnnealingLR(o, 8)))
SERVED["schedulers_in_sequence"] = scheduled(in_sequence)
SERVED["a_scheduler_without_a_state_dict"] = scheduled(Noam)
SERVED["a_list_from_a_config_and_a_dtype"] = scheduled(
    lambda o: lr_scheduler.StepLR(o, 2), betas=collections.UserList([0.9, 0.95]), moments=torch.bfloat16
)
REFUSED["a_loose_scheduler"] = scheduled(lambda o: lr_scheduler.StepLR(o, 2), False), "StepLR has stepped"
REFUSED["a_loose_sequence"] = scheduled(in_sequence, False), "LR has stepped"
REFUSED["a_loose_plateau"] = scheduled(lr_scheduler.ReduceLROnPlateau, False), "ReduceLROnPlateau has stepped"
REFUSED["a_loose_scheduler_of_the_scripts_own"] = scheduled(Noam, False), "Noam has stepped"


@served
def a_trainer_that_saves_its_optimizer_and_scheduler(run):
    model, optimizer = build()
    parts = {"optimizer": optimizer, "scheduler": lr_scheduler.StepLR(optimizer, 2)}
    trainer = types.SimpleNamespace(
        state_dict=lambda: {name: part.state_dict() for name, part in parts.items()},
        load_state_dict=lambda state: [part.load_state_dict(state[name]) for name, part in parts.items()],
    )
    run.attach(model=model, trainer=trainer)
    return train(run, model, optimizer, lambda _: parts["scheduler"].step())


@served
def a_loose_optimizer_with_nothing_to_restore_and_a_loose_probe(run):
    def probe(index):
        layer = nn.Linear(3, 1)
        inner = torch.optim.Adam(layer.parameters())
        for _ in range(3):
            layer(torch.ones(3)).backward()
            inner.step()

    run.attach(model=(model := network()))
    return train(run, model, torch.optim.SGD(model.parameters(), 0.1), probe)


@served
def a_rate_set_from_the_step(run):
    model, optimizer = build()
    run.attach(model=model, optimizer=optimizer)
    return train(run, model, optimizer, lambda index: optimizer.param_groups[0].update(lr=0.1 / (1 + index)))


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


@served
def frozen_after_attaching_unless_resumed(run):
    model, optimizer = build()
    run.attach(model=model, optimizer=optimizer, notes=(notes := {}))
    notes.setdefault("average", model[0].bias.detach().clone())
    notes["starts"] = notes.get("starts", 0) + 1
    if not run.progress.resumed:
        model[0].requires_grad_(False)
    return train(run, model, optimizer)


@served
def a_loose_scheduler_that_is_told_its_epoch(run):
    model, optimizer = build()
    scheduler = lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 4)
    run.attach(model=model, optimizer=optimizer)
    return train(run, model, optimizer, lambda index: scheduler.step(index + 1))


@served
def a_head_whose_trunk_keeps_its_gradients_and_a_calibration(run):
    model = network()
    run.attach(model=model, optimizer=(optimizer := torch.optim.Adam(model[3].parameters())))
    for step in run.steps(Noisy()):
        for batch in step:
            loss_of(model, batch).backward()
        if step.index != 1:
            optimizer.step()
        optimizer.zero_grad()
        temperature = torch.ones(1, requires_grad=True)
        fitting = torch.optim.LBFGS([temperature])
        fitting.step(lambda: temperature.sum().backward() or 0.0)  # noqa: B023
    return values(model.state_dict())


@pytest.mark.parametrize("name", SERVED)
def test_a_resume_changes_nothing(name, tmp_path):
    results = []
    for folder, options in (
        ("whole", {}),
        ("cut", {"exit_interval": 3}),
        ("cut", {"exit_interval": 4}),
        ("cut", {}),
    ):
        with open_run(tmp_path / folder, **options) as run:
            results.append(SERVED[name](run))
    assert results[-1] == results[0]


@refused("Adam has stepped, but is not attached")
def a_loose_optimizer(run):
    model, optimizer = build()
    run.attach(model=model)
    train(run, model, optimizer)


@refused("Adam trains parameters that are not attached")
def a_loose_model(run):
    run.attach(other=network())
    train(run, *build())


@refused("GradScaler has stepped")
def a_loose_scaler(run):
    (model, optimizer), scaler = build(), torch.amp.GradScaler("cpu")
    run.attach(model=model, optimizer=optimizer)
    scaled = types.SimpleNamespace(
        step=lambda: [scaler.step(optimizer), scaler.update()], zero_grad=optimizer.zero_grad
    )
    train(run, model, scaled, loss=lambda *given: scaler.scale(loss_of(*given)))


@refused("only its optimizer is attached")
def batch_norm_that_only_an_optimizer_holds(run):
    model = nn.Sequential(nn.BatchNorm1d(6), network())
    run.attach(optimizer=(optimizer := torch.optim.Adam(model.parameters())))
    train(run, model, optimizer)


@refused("carries its state from one micro-batch into the next")
def an_inner_optimizer_that_remembers(run):
    (model, optimizer), (fast, inner) = build(), build()
    run.attach(model=model, optimizer=optimizer)
    train(
        run,
        model,
        optimizer,
        loss=lambda *given: [loss_of(fast, given[1]).backward(), inner.step(), loss_of(*given)][2],
    )


@refused(r'"model/0.weight" has changed between run.attach\(\) and the first step')
def initialised_after_attaching(run):
    model, optimizer = build()
    run.attach(model=model, optimizer=optimizer)
    model[0].weight.data.normal_()
    train(run, model, optimizer)


@refused("given a parameter that is not attached")
def a_group_of_loose_parameters_added_in_mid_run(run):
    model, optimizer = build()
    run.attach(model=model, optimizer=optimizer)
    train(run, model, optimizer, lambda _: optimizer.add_param_group({"params": nn.Parameter(torch.ones(1))}))


@refused('"notes/optimizer" holds a RAdam, which a resume cannot make')
def an_optimizer_that_is_replaced_by_another_kind(run):
    model, optimizer = build()
    run.attach(model=model, notes=(notes := {"optimizer": optimizer}))
    train(run, model, optimizer, lambda _: notes.update(optimizer=torch.optim.RAdam(model.parameters())))


@refused("SGD has stepped, but is not attached")
def a_loose_optimizer_that_takes_over(run):
    model, optimizer = build()
    run.attach(model=model, optimizer=optimizer)
    train(run, model, torch.optim.SGD(model.parameters()))


@refused('"model/0.weight" has come or gone')
def pruning_in_mid_run(run):
    model, optimizer = build()
    run.attach(model=model, optimizer=optimizer)
    train(run, model, optimizer, lambda index: index or prune.l1_unstructured(model[0], "weight", 0.5))


@refused('keeps "slow" for its parameters')
def an_optimizer_whose_state_dict_is_not_whole(run):
    model, inner = build()

    class Lookahead(torch.optim.Optimizer):
        def step(self):
            inner.step()
            for parameter in model.parameters():
                self.state[parameter].setdefault("slow", parameter.detach().clone())

        def state_dict(self):
            return inner.state_dict()

    run.attach(model=model, optimizer=(optimizer := Lookahead(model.parameters(), {})))
    train(run, model, optimizer)


@refused(r'"scheduler.last_epoch" has changed between')
def a_scheduler_stepped_before_the_loop(run):
    model, optimizer = build()
    run.attach(model=model, optimizer=optimizer, scheduler=(scheduler := lr_scheduler.StepLR(optimizer, 2)))
    optimizer.step()
    scheduler.step()
    train(run, model, optimizer)


@refused('"notes/late" holds a Linear, which a resume cannot make')
def a_module_made_in_mid_run(run):
    model, optimizer = build()
    run.attach(model=model, optimizer=optimizer, notes=(notes := {}))
    train(run, model, optimizer, lambda _: notes.update(late=nn.Linear(1, 1)))


@pytest.mark.parametrize("name", REFUSED)
def test_what_a_resume_would_lose_is_refused_at_once_but_only_in_a_run_that_saves(name, tmp_path, caplog):
    script, words = REFUSED[name]
    with pytest.raises(StateError, match=words), open_run(tmp_path / "kept") as run:
        script(run)
    assert run.progress.step <= 1
    with open_run() as run:
        script(run)
    assert run.finished
    with open_run(tmp_path / "given up", deterministic="warn", threads=1) as run:
        caplog.clear()
        script(run)
    assert run.finished and caplog.messages and len(set(caplog.messages)) == len(caplog.messages)


def test_weights_that_change_only_after_a_restore_are_refused_then(tmp_path):
    def script(**options):
        with open_run(tmp_path, **options) as run:
            model, optimizer = build()
            run.attach(model=model, optimizer=optimizer)
            model[3].bias.data += run.progress.step
            train(run, model, optimizer)

    script(exit_interval=3)
    with pytest.raises(StateError, match=r"model/3\.bias"):
        script()
    assert rw.checkpoint.saved_steps(tmp_path) == [3]


@pytest.mark.parametrize("place", ["average", "best"])
def test_state_that_a_script_resets_after_attaching_is_refused_at_the_resume(tmp_path, place):
    def script(**options):
        with open_run(tmp_path, **options) as run:
            model, optimizer = build()
            run.attach(
                model=model, optimizer=optimizer, notes=(notes := {"average": torch.ones(1), "best": 9})
            )
            notes[place] = torch.ones(1) if place == "average" else 9
            train(
                run, model, optimizer, lambda index: notes.update(average=notes["average"] / 2, best=-index)
            )

    script(exit_interval=3)
    with pytest.raises(StateError, match=f'"notes/{place}" has changed between'):
        script()


def test_what_becomes_unrestorable_is_refused_after_its_save_and_a_mended_script_goes_on(tmp_path):
    def script(is_mended):
        with open_run(tmp_path, save_interval=2) as run:
            model, optimizer = build()
            if is_mended:
                prune.identity(model[0], "weight")
            run.attach(model=model, optimizer=optimizer)
            train(
                run,
                model,
                optimizer,
                lambda index: index == 2 and prune.l1_unstructured(model[0], "weight", 0.5),
            )
        return model[0].weight_mask.mean()

    with pytest.raises(StateError, match=r"prune\.identity"):
        script(False)
    assert (rw.checkpoint.saved_steps(tmp_path), script(True)) == ([2, 4], 0.5)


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


def test_a_second_stage_trains_what_the_script_now_unfreezes(tmp_path):
    def stage(steps, unfrozen):
        with open_run(tmp_path, train_iters=steps) as run:
            model = network()
            model[0].requires_grad_(unfrozen)
            groups = [
                {"params": layer.parameters()} for layer in (model[0], model[3]) if layer.weight.requires_grad
            ]
            optimizer = torch.optim.Adam(groups, 0.05)
            scheduler = lr_scheduler.StepLR(optimizer, 2)
            run.attach(model=model, optimizer=optimizer, scheduler=scheduler)
            train(run, model, optimizer, lambda _: scheduler.step())
            return [optimizer.state[layer.weight].get("step", 0) for layer in (model[0], model[3])]

    assert [stage(2, False), stage(5, True), stage(6, True), stage(8, False)] == [
        [0, 2],
        [3, 5],
        [4, 6],
        [0, 8],
    ]


@pytest.mark.parametrize("marked", [True, False])
@pytest.mark.parametrize("schedule", ["none", "by hand", "scheduler"])
def test_a_new_rate_is_used_or_refused(tmp_path, schedule, marked):
    def script(*flags):
        declared = rw.Option("lr", float, 0.01, "The learning rate.", changes_results=marked)
        options = rw.Options.for_run(declared, micro_batch_size=2, train_iters=4, run_dir=tmp_path).parse(
            list(flags)
        )
        with rwt.Run(options) as run:
            model, rates = network(), []
            optimizer = torch.optim.AdamW(model.parameters(), options.lr)
            more = (
                {"scheduler": lr_scheduler.ExponentialLR(optimizer, 0.5)} if schedule == "scheduler" else {}
            )
            run.attach(model=model, optimizer=optimizer, **more)
            for step in run.steps(Noisy()):
                if schedule == "by hand":
                    optimizer.param_groups[0]["lr"] = options.lr / (1 + step.index)
                optimizer.step()
                rates.append(optimizer.param_groups[0]["lr"])
                for scheduler in more.values():
                    scheduler.step()
            return rates

    script("--exit-interval", "2")
    change = "--lr", "0.75", *(["--allow-change", "lr"] if marked else [])
    if schedule == "scheduler":
        with pytest.raises(
            StateError, match=r"changes lr.* lr of optimizer.param_groups\[0\] is 0.0025, not 0.75"
        ):
            script(*change)
    else:
        assert script(*change) == ([0.75, 0.75] if schedule == "none" else [0.25, 0.1875])


def test_loose_parameters_in_another_order_and_regrouped_ones_are_refused(tmp_path):
    def script(folder, arrange, attached):
        with open_run(tmp_path / folder, exit_interval=2) as run:
            model = nn.Sequential(nn.Linear(6, 6, bias=False), nn.Linear(6, 6, bias=False))
            optimizer = torch.optim.Adam(arrange(list(model.parameters())))
            run.attach(optimizer=optimizer, **({"model": model} if attached else {}))
            train(run, model, optimizer)

    for attached, arrange, words in (
        (False, reversed, "another order"),
        (True, lambda p: [{"params": x} for x in p], "groups its"),
    ):
        script(words, list, attached)
        with pytest.raises(MismatchError, match=words):
            script(words, arrange, attached)


@pytest.mark.parametrize("name", ["best_weights", "loose_parameter"])
def test_runs_that_the_first_release_saved_with_these_faults(name, tmp_path):
    import faulty_runs

    folder = shutil.copytree(Path(faulty_runs.FIXTURES) / name, tmp_path / name)
    if name == "loose_parameter":
        with pytest.raises(StateError, match='lacks "optimizer/parameters/0"'):
            faulty_runs.train(name, folder)
    else:
        assert faulty_runs.train(name, folder) == faulty_runs.train(name, None)
