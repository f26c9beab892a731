"""A resume restores optimizers, their schedules, and which parameters train."""

import collections
import types

import pytest

import rankwise as rw
from rankwise.errors import MismatchError, StateError

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.optim import lr_scheduler  # noqa: E402

import rankwise.torch as rwt  # noqa: E402
from resume_scripts import (  # noqa: E402
    Noam,
    assert_a_resume_changes_nothing,
    build,
    in_sequence,
    is_resumed,
    scheduled,
    train,
    values,
)
from run_scenarios import Noisy, loss_of, network, open_run  # noqa: E402

SERVED = {}


def served(script):
    return SERVED.setdefault(script.__name__, script)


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


SERVED["a_nested_scheduler"] = scheduled(lambda o: WarmUpThen(o, lr_scheduler.CosineAnnealingLR(o, 8)))
SERVED["schedulers_in_sequence"] = scheduled(in_sequence)
SERVED["a_scheduler_without_a_state_dict"] = scheduled(Noam)
SERVED["a_list_from_a_config_and_a_dtype"] = scheduled(
    lambda o: lr_scheduler.StepLR(o, 2), betas=collections.UserList([0.9, 0.95]), moments=torch.bfloat16
)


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
    assert_a_resume_changes_nothing(SERVED[name], tmp_path)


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
