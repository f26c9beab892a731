"""What a resume cannot restore is refused before work is lost."""

import types

import pytest

import rankwise as rw
from rankwise.errors import StateError

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.nn.utils import prune  # noqa: E402
from torch.optim import lr_scheduler  # noqa: E402

from resume_scripts import (  # noqa: E402
    Noam,
    build,
    in_sequence,
    scheduled,
    train,
)
from run_scenarios import loss_of, network, open_run  # noqa: E402

REFUSED = {}


def refused(words):
    return lambda script: REFUSED.setdefault(script.__name__, (script, words))[0]


REFUSED["a_loose_scheduler"] = scheduled(lambda o: lr_scheduler.StepLR(o, 2), False), "StepLR has stepped"
REFUSED["a_loose_sequence"] = scheduled(in_sequence, False), "LR has stepped"
REFUSED["a_loose_plateau"] = scheduled(lr_scheduler.ReduceLROnPlateau, False), "ReduceLROnPlateau has stepped"
REFUSED["a_loose_scheduler_of_the_scripts_own"] = scheduled(Noam, False), "Noam has stepped"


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
