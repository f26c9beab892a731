"""What passes do to buffers and gradients, beside plain PyTorch, and what becomes of a loop that is left."""

import copy
import functools
import itertools

import pytest

import rankwise as rw
from rankwise.errors import StateError

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from run_scenarios import Noisy, fit, loss_of, network, open_run  # noqa: E402


class Activated(nn.BatchNorm2d):
    """Like timm's, it has a forward of its own."""

    def forward(self, x):
        self.num_batches_tracked.add_(1)
        return nn.functional.batch_norm(
            x, self.running_mean, self.running_var, self.weight, self.bias, True, 0.3
        ).relu()


class Direct(nn.BatchNorm2d):
    """It calls the operator itself, as compiled code does."""

    def forward(self, x):
        factor = 1 / self.num_batches_tracked.add_(1).item()
        return torch.batch_norm(
            x, self.weight, self.bias, self.running_mean, self.running_var, True, factor, 1e-5, False
        )


def twice(layer, x):
    return layer(x) + layer(2 * x + 1) if x.sum() > 0 else layer(x)


def compiled(layer, x):
    return twice(torch.compile(layer, backend="aot_eager"), x)


@pytest.mark.parametrize(
    ("make", "call", "dtype", "is_exact"),
    [
        (nn.BatchNorm2d, twice, torch.float32, True),
        (nn.BatchNorm2d, twice, torch.float64, True),
        (nn.BatchNorm2d, lambda layer, x: layer(x.bfloat16()), torch.float32, True),
        (nn.BatchNorm2d, lambda layer, x: layer(x) if x.sum() > 0 else x, torch.float32, True),
        (nn.BatchNorm2d, functools.partial(checkpoint, use_reentrant=False), torch.float32, True),
        (functools.partial(nn.BatchNorm2d, momentum=None), twice, torch.float32, True),
        (Activated, twice, torch.float32, True),
        (nn.BatchNorm2d, twice, torch.bfloat16, False),
        (functools.partial(nn.InstanceNorm2d, track_running_stats=True), twice, torch.float32, False),
        (nn.BatchNorm2d, compiled, torch.float32, False),
        (functools.partial(Direct, momentum=None), twice, torch.float32, False),
    ],
)
def test_running_statistics_are_those_of_a_plain_loop(make, call, dtype, is_exact):
    torch.compiler.reset()
    with open_run(train_iters=3) as run:
        layer, seen = make(40).to(dtype), []
        plain = copy.deepcopy(layer)
        run.attach(layer=layer)
        for step in run.steps(range(20)):
            for _ in step:
                seen.append(torch.randn(3, 40, 2, 2, dtype=dtype, requires_grad=True))
                call(layer, seen[-1]).sum().backward()
    for x in seen:
        call(plain, x).sum().backward()
    tolerance = 0 if is_exact else 8 * torch.finfo(dtype).eps
    torch.testing.assert_close(layer.state_dict(), plain.state_dict(), rtol=tolerance, atol=tolerance)
    assert not torch.equal(layer.running_mean, torch.zeros(40, dtype=dtype))


@pytest.mark.parametrize("normalise", [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm])
def test_spectral_norm_moves_once_a_pass_and_each_micro_batch_sees_the_same(normalise):
    with open_run(train_iters=2) as run:
        layer = normalise(nn.Linear(6, 30))
        plain = copy.deepcopy(layer)
        run.attach(layer=layer)
        for step in run.steps(Noisy()):
            expected = plain(torch.ones(6))
            assert all(torch.equal(layer(torch.ones(6)), expected) for _ in step)
            torch.testing.assert_close(layer.state_dict(), plain.state_dict(), rtol=0, atol=0)


def test_evaluation_comes_back_through_train():
    class Folding(nn.Linear):
        def train(self, mode=True):
            self.is_folded = not mode
            return super().train(mode)

    with open_run() as run:
        run.attach(model=(model := nn.Sequential(Folding(6, 3), Folding(3, 3).eval())))
        run.evaluate(Noisy(), lambda batch: {"loss": loss_of(model, batch)})
    assert [(layer.training, layer.is_folded) for layer in model] == [(True, False), (False, True)]


@pytest.mark.parametrize("grad_dtype", [torch.float32, torch.float64, None])
def test_a_parameters_grad_dtype_is_honoured(grad_dtype):
    with open_run(train_iters=1) as run:
        weight = nn.Parameter(torch.ones(1, dtype=torch.bfloat16))
        weight.grad_dtype = grad_dtype
        run.attach(weight=weight)
        for step in run.steps([257.0]):
            for _ in step:
                weight.grad = torch.full([1], 257.0, dtype=grad_dtype or torch.float32)
        assert (weight.grad.dtype, weight.grad.item()) == (grad_dtype or torch.float32, 5 * 257)


def one_pass(step, weight, factor):
    for _ in step:
        (factor * weight).backward()


@pytest.mark.parametrize("by_hand", [False, True])
def test_gradients_add_up_until_an_update_spends_them(by_hand):
    with open_run(train_iters=2) as run:
        weight = nn.Parameter(torch.zeros(()))
        optimizer = torch.optim.SGD([weight], 1)
        update = (lambda: weight.data.sub_(weight.grad)) if by_hand else optimizer.step
        run.attach(weight=weight, **({} if by_hand else {"optimizer": optimizer}))
        for step in run.steps([1]):
            (1000 * weight).backward()
            one_pass(step, weight, 1)
            one_pass(step, weight, 10)
            assert weight.grad == 1055
            update()
            one_pass(step, weight, 2)
            assert weight.grad == 10
            update()
        assert weight == -2 * 1065


@pytest.mark.parametrize(
    "habit", ["accumulates", "warms up", "updates late", "zeroes first", "zeroes in place", "skips a NaN"]
)
def test_gradients_from_before_a_step_are_refused_unless_they_are_worthless(habit, tmp_path):
    def script():
        with open_run(tmp_path) as run:
            weight = nn.Parameter(torch.zeros(()))
            run.attach(weight=weight, optimizer=(optimizer := torch.optim.SGD([weight], 1)))
            if habit in ("warms up", "zeroes first"):
                weight.backward()
            for step in run.steps([1]):
                if habit == "updates late":
                    optimizer.step()
                if habit in ("updates late", "zeroes first"):
                    optimizer.zero_grad()
                one_pass(step, weight, torch.nan if habit == "skips a NaN" and step.index % 2 == 0 else 1)
                if habit != "updates late" and step.index % 2:
                    optimizer.step()
                if habit == "zeroes in place":
                    optimizer.zero_grad(set_to_none=False)
            return weight.item()

    if habit in ("accumulates", "warms up", "updates late"):
        with pytest.raises(StateError, match="neither used nor zeroed"):
            script()
    else:
        assert script() == -15


@pytest.mark.parametrize(
    "weigh", [lambda count, tokens: count, lambda count, tokens: tokens], ids=["own", "total"]
)
def test_a_mean_that_is_weighted_by_tokens_is_the_mean_over_tokens(weigh):
    with open_run(global_batch_size=2, micro_batch_size=1, train_iters=1) as run:
        run.attach(model=network())
        for step in run.steps([(1.0, 1), (5.0, 9)]):
            tokens = step.total(lambda batch: batch[1])
            for loss, count in step:
                step.log(loss=loss, weight=weigh(count, tokens))
    assert (step.metrics["loss"], step.metrics.weights["loss"]) == (4.6, 10)


PARTS = "top", "first pass", "first update", "second pass", "second update", "average", "notes", "scheduler"


def leave(folder, last_part, at=2, then=None):
    """Does the parts of step `at` up to `last_part`, and breaks."""
    with open_run(folder) as run:
        models, notes = nn.ModuleList([network(), network()]), {"seen": [], "best": 0}
        average = copy.deepcopy(models[0])
        first, second = (torch.optim.Adam(model.parameters()) for model in models)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(first, 0.9)
        run.attach(
            models=models, first=first, second=second, average=average, notes=notes, scheduler=scheduler
        )
        for step in run.steps(Noisy()):
            actions = [
                lambda: None,
                lambda: [loss_of(models[0], batch).backward() for batch in step],  # noqa: B023
                first.step,
                lambda: [loss_of(models[1], batch).backward() for batch in step],  # noqa: B023
                second.step,
                lambda: [
                    ours.data.lerp_(theirs, 0.1)
                    for ours, theirs in zip(
                        average.parameters(), (p.data for p in models[0].parameters()), strict=True
                    )
                ],
                lambda: notes["seen"].append(step.index) or notes.update(best=min(step.index + 1, 1)),  # noqa: B023
                scheduler.step,
            ]
            for action in actions[: PARTS.index(last_part) + 1 if step.index == at else None]:
                action()
            if step.index == at:
                break
        if then:
            then(run, models, notes)
        return run.digest()


@pytest.mark.parametrize("part", PARTS)
def test_a_break_saves_a_whole_step_and_refuses_half_of_one(part, tmp_path):
    if part in ("top", "scheduler"):
        leave(tmp_path, part, then=lambda run, models, notes: models.eval())
        assert rw.checkpoint.saved_steps(tmp_path) == [2 if part == "top" else 3]
        assert leave(tmp_path, part, at=None) == leave(None, part, at=None)
    else:
        with pytest.raises(StateError, match=r"middle of step 2, before .* run\.stop\(\)"):
            leave(tmp_path, part)
        assert rw.checkpoint.saved_steps(tmp_path) == []


def test_a_first_step_is_judged_by_the_start_before_it_or_else_by_its_scheduler(tmp_path):
    with pytest.raises(StateError, match=r"before scheduler\.step\(\)"):
        leave(tmp_path, "notes", at=0)
    leave(tmp_path, "scheduler", at=1)
    with pytest.raises(StateError, match='before it changed "average/'):
        leave(tmp_path, "second update", at=2)
    leave(tmp_path, "scheduler", at=2)
    assert rw.checkpoint.saved_steps(tmp_path) == [2, 3]


def test_a_break_saves_the_weights_that_it_left_unless_the_script_saves_others(tmp_path, monkeypatch):
    def load_best(run, models, notes):
        nn.init.zeros_(models[0][0].bias)
        models[1].half()
        kept.append(models)

    kept = []
    leave(tmp_path / "left", "scheduler", then=load_best)
    assert not kept[0][0][0].bias.any() and kept[0][1][0].bias.dtype == torch.float16
    assert leave(tmp_path / "left", "scheduler", at=None) == leave(None, "scheduler", at=None)
    leave(tmp_path / "asked", "scheduler", then=lambda run, *more: [load_best(run, *more), run.save()])
    assert not rw.Checkpoint(tmp_path / "asked", 3).read("models/0.0.bias").any()
    monkeypatch.setattr("rankwise.torch.attached.snapshot._MOST_BYTES", 1)
    with pytest.raises(StateError, match="has changed since"):
        leave(tmp_path / "large", "scheduler", then=load_best)


def test_a_break_is_whole_however_often_an_optimizer_calls_its_closure(tmp_path):
    with open_run(tmp_path) as run:
        weight = nn.Parameter(torch.ones(()))
        run.attach(weight=weight, optimizer=(optimizer := torch.optim.SGD([weight])))
        for step in itertools.islice(run.steps([1]), 3):
            optimizer.step(lambda: [one_pass(step, weight, 1) for _ in range(4 - step.index)])  # noqa: B023
    assert rw.checkpoint.saved_steps(tmp_path) == [3]


def test_islice_keeps_the_training(tmp_path):
    with open_run(tmp_path, train_iters=None) as run:
        model = network()
        run.attach(model=model, optimizer=(optimizer := torch.optim.Adam(model.parameters())))
        steps = run.steps(Noisy())
        for _ in range(2):
            for step in itertools.islice(steps, 4):
                for batch in step:
                    loss_of(model, batch).backward()
                optimizer.step()
    assert rw.checkpoint.saved_steps(tmp_path) == [8]


def varying(run, lengths, evaluate=False, **how):
    torch.compiler.reset()
    plain, graphs = nn.Linear(6, 3), []
    model = torch.compile(plain, backend=lambda graph, inputs: graphs.append(graph) or graph, **how)

    def loss(model, batch):
        return model(batch[0].repeat(lengths[run.progress.step % len(lengths)], 1)).square().mean()

    def after(step):
        for size in (9, 3, 4) if evaluate else ():
            with torch.no_grad():
                model(torch.ones(size, 6))
        if evaluate:
            run.evaluate(Noisy(), lambda batch: {"loss": loss_of(model, batch)}, batch_size=7)
        plain.bias.requires_grad_(step.index < 2)  # So that training compiles again.

    fit(run, model, loss, after=after)
    return graphs


def test_a_switch_to_dynamic_shapes_is_refused_where_it_could_change_the_weights(tmp_path):
    with pytest.raises(StateError, match=r"switched .* to dynamic shapes"), open_run(tmp_path) as run:
        varying(run, [2, 3])
    assert run.progress.step == 1
    with open_run() as run:
        varying(run, [2, 3])
    for dynamic in True, False:
        with open_run(tmp_path / str(dynamic)) as run:
            varying(run, [2, 3], dynamic=dynamic)
        assert run.finished


def test_the_limit_of_recompilations_is_refused(tmp_path):
    refusal = pytest.raises(StateError, match="limit of recompilations")
    with refusal, torch._dynamo.config.patch(recompile_limit=2), open_run(tmp_path) as run:
        varying(run, [2, 3, 4], dynamic=False)


def test_evaluations_of_other_shapes_leave_training_static(tmp_path):
    with open_run(tmp_path) as run:
        graphs = varying(run, [1], evaluate=True)
    inputs = [
        [node.meta["example_value"] for node in graph.graph.find_nodes(op="placeholder")] for graph in graphs
    ]
    outputs = [graph.graph.find_nodes(op="output")[0].args[0][0].meta["example_value"] for graph in graphs]
    training = [given for given, output in zip(inputs, outputs, strict=True) if output.requires_grad]
    assert len(training) == 2
    assert not any(isinstance(value, torch.SymInt) for given in training for value in given)


@pytest.mark.filterwarnings("error:Dynamo does not know")
def test_a_compiled_update_is_compiled_once_and_still_watched(tmp_path):
    torch.compiler.reset()
    graphs = []
    with pytest.raises(StateError, match="StepLR has stepped"), open_run(tmp_path) as run:
        model = network()
        optimizer = torch.optim.Adam(model.parameters(), torch.tensor(0.01))
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
        update = torch.compile(
            lambda: optimizer.step(), backend=lambda graph, _: graphs.append(graph) or graph
        )
        run.attach(model=model, optimizer=optimizer)
        for step in run.steps(Noisy()):
            for batch in step:
                loss_of(model, batch).backward()
            update()
            if step.index == 3:
                assert len(graphs) == 1
                torch.compile(lambda: scheduler.step(), backend="eager")()
