"""Losses over the whole batch, predictions, sums, and copies of a model. The file is also three ranks' script."""

import copy
import json
import os
import sys
from pathlib import Path
from unittest import mock

import pytest

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.distributed.fsdp import fully_shard  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.optim.swa_utils import AveragedModel  # noqa: E402

import rankwise as rw  # noqa: E402
import rankwise.torch as rwt  # noqa: E402
from rankwise.torch.gradients.flat import FlatSum  # noqa: E402

SAMPLES = torch.randn(41, 2, 5, generator=torch.Generator().manual_seed(3))
NUMBERED = [(number, pair[0]) for number, pair in enumerate(SAMPLES)]
# Steps of 1, 2, 4 and 5 micro-batches.
OPTIONS = {"micro_batch_size": 3, "step_batch_size_schedule": "0:3 3:6 9:12 21:15", "train_iters": 4}

pytestmark = pytest.mark.slow


def build(is_sharded=False):
    model = nn.Sequential(
        nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Dropout(0.3)),
        nn.utils.parametrizations.spectral_norm(nn.Linear(8, 7)),
        nn.Linear(7, 4),
    )
    for module in (model[0], model) if is_sharded else ():
        fully_shard(module)
    return model


def encode(model, pairs):
    return model(pairs[:, 0]), model(pairs[:, 1])


def contrastive_loss(left, right, scale):
    return functional.cross_entropy(scale.exp() * left @ right.T, torch.arange(len(left)))


def contrastive(run_dir, is_sharded=False, **options):
    with rwt.Run(**OPTIONS, run_dir=run_dir, **options) as run:
        model, scale = build(is_sharded), nn.Parameter(torch.zeros(()))
        optimizer = torch.optim.AdamW([*model.parameters(), scale], 0.01, foreach=False)
        run.attach(model=model, scale=scale, optimizer=optimizer)
        for step in run.steps(SAMPLES):
            left, right = step.gather(lambda pairs: encode(model, pairs))
            contrastive_loss(left, right, scale).backward()
            for pairs in step:
                again = encode(model, pairs)
                assert torch.equal(again[0], left[step.rows])
                torch.autograd.backward(again, [left.grad[step.rows], right.grad[step.rows]])
            optimizer.step()
        return run.digest()


def test_two_passes_give_the_gradient_and_the_statistics_of_one_graph_over_the_whole_batch():
    with rwt.Run(micro_batch_size=3, global_batch_size=12, train_iters=3) as run:
        model, scale = nn.Sequential(build()[0], nn.Linear(8, 4)).double(), nn.Parameter(torch.zeros(()))
        optimizer = torch.optim.SGD([*model.parameters(), scale], 0.1)
        run.attach(model=model, scale=scale, optimizer=optimizer)
        for step in run.steps(SAMPLES.double()):
            plain, plain_scale, outputs = copy.deepcopy(model), scale.detach().clone().requires_grad_(), []
            left, right = step.gather(lambda pairs: encode(model, pairs))
            contrastive_loss(left, right, scale).backward()
            for pairs in step:
                with rwt.preserved():
                    outputs.append(encode(plain, pairs))
                torch.autograd.backward(encode(model, pairs), [left.grad[step.rows], right.grad[step.rows]])
            whole = [torch.cat(side) for side in zip(*outputs, strict=True)]
            assert torch.equal(whole[0], left)
            assert torch.equal(whole[1], right)
            contrastive_loss(*whole, plain_scale).backward()
            for ours, theirs in zip(
                [*model.parameters(), scale], [*plain.parameters(), plain_scale], strict=True
            ):
                torch.testing.assert_close(ours.grad, theirs.grad, rtol=1e-10, atol=1e-12)
            torch.testing.assert_close(list(model.buffers()), list(plain.buffers()), rtol=1e-12, atol=0)
            optimizer.step()
            optimizer.zero_grad()


def gathering_twice(other):
    """`other` makes the second features from the step and the model."""
    with rwt.Run(**OPTIONS) as run:
        model = build()
        run.attach(model=model)
        for step in run.steps(SAMPLES[:, 0]):
            contrastive_loss(step.gather(model), other(step, model), torch.zeros(())).backward()
            list(step)


def test_two_gathers_that_one_pass_cannot_both_repeat_are_refused():
    with pytest.raises(rw.errors.StateError, match="return all the features from one call"):
        gathering_twice(lambda step, model: step.gather(model))
    gathering_twice(lambda step, model: step.gather(model).detach())
    gathering_twice(lambda step, model: step.gather(lambda x: x[:, :4]))


def test_what_gathering_does_to_a_batch_is_not_done_twice_in_the_pass():
    def features(batch):
        return batch.pop("x").mul_(2)

    with rwt.Run(**OPTIONS) as run:
        run.attach(model=build())
        for step in run.steps([{"x": x} for x in SAMPLES]):
            ahead = step.gather(features)
            for batch in step:
                assert torch.equal(features(batch), ahead[step.rows])


class Counting(nn.Module):
    """On one rank, a forward pass may change a buffer and use it."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return x + self.calls


def gan_like(gathers):
    with rwt.Run(**OPTIONS) as run:
        model, draws = nn.Sequential(Counting(), build()), []
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        run.attach(model=model, optimizer=optimizer)
        for step in run.steps(SAMPLES[:, 0]):
            for _ in range(2):
                with torch.autocast("cpu"):
                    ahead = step.gather(model) if gathers else None
                    draws.append(torch.rand(()).item())
                    for x in step:
                        output = model(x)
                        assert ahead is None or torch.equal(output, ahead[step.rows])
                        output.float().square().mean().backward()
                optimizer.step()
        return run.digest(), draws


def test_gathering_foresees_each_pass_and_changes_nothing():
    assert gan_like(True) == gan_like(False)


def outputs_of(model, batch):
    numbers, x = batch
    return {
        "logits": model(x),
        "pair": (numbers.numpy(), torch.rand(len(x)).bfloat16()),
        "texts": [f"é{number}\n" for number in numbers.tolist()],
        "ragged": [torch.arange(number % 3) for number in numbers.tolist()],
    }


def measure(model, batch):
    numbers, x = batch
    logits = model(x)
    found = {
        "mean": logits.mean(),
        "confusion": torch.bincount(4 * (numbers % 4) + logits.argmax(1), minlength=16).view(4, 4),
        "moments": logits.T @ logits * 10.0 ** numbers[0].item(),
    }
    return found | ({"rare": 1} if numbers[0] % 5 == 3 else {})


def evaluations(is_sharded=False):
    def plain(value):
        return repr([value.dtype, value.tolist()])

    with rwt.Run(**OPTIONS) as run:
        model, found = build(is_sharded), []
        run.attach(model=model)
        for size in 4, 10, 41:
            data = NUMBERED[:size]
            metrics = run.evaluate(
                data, lambda batch: measure(model, batch), sums=["confusion", "moments", "rare"]
            )
            found.append([metrics, metrics.sums, run.predict(data, lambda batch: outputs_of(model, batch))])
        return json.dumps(found, default=plain)


def test_predictions_and_sums_are_those_of_a_plain_loop():
    with rwt.Run(**OPTIONS) as run:
        model = build()
        run.attach(model=model)
        found = run.predict(NUMBERED, lambda batch: outputs_of(model, batch), batch_size=7)
        metrics = run.evaluate(
            NUMBERED, lambda batch: measure(model, batch), sums=["confusion", "moments", "rare"]
        )
        assert model.training
    with torch.no_grad():
        logits = torch.cat([model.eval()(x.contiguous()) for x in SAMPLES[:, 0].split(7)])
        batches = [measure(model, batch) for batch in torch.utils.data.DataLoader(NUMBERED, 3)]
    assert torch.equal(found["logits"], logits)
    assert found["pair"][0].tolist() == list(range(41))
    assert found["pair"][1].dtype == torch.bfloat16
    assert found["texts"] == [f"é{number}\n" for number in range(41)]
    assert [each.tolist() for each in found["ragged"]] == [list(range(number % 3)) for number in range(41)]
    assert list(metrics) == ["mean"]
    torch.testing.assert_close(metrics.sums["confusion"], sum(each["confusion"] for each in batches))
    torch.testing.assert_close(metrics.sums["moments"], sum(each["moments"].double() for each in batches))
    assert metrics.sums["rare"].item() == 3


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda run: run.evaluate(range(5), lambda x: {"each": x}), "name it in sums="),
        (lambda run: run.evaluate(range(5), lambda x: {"n": x.bincount()}, sums=["n"]), "minlength"),
        (lambda run: run.evaluate(range(5), lambda x: {"n": 1}, sums=["m"]), "never gave"),
        (lambda run: run.evaluate(range(5), lambda x: {"n": "1"}, sums=["n"]), "not real numbers"),
        (lambda run: run.evaluate(range(5), lambda x: {"n": 2**52}, sums=["n"]), "not exact"),
        (lambda run: run.predict(range(5), lambda x: x.sum()), r"shape \(\), but its batch has 3"),
        (lambda run: run.predict(range(5), lambda x: {"a": None}), r"output\['a'\] is a NoneType"),
        (lambda run: run.predict(range(5), lambda x: x[:, None] * x), "as a list"),
        (lambda run: run.predict(range(5), lambda x: [object() for _ in x]), "is a object"),
    ],
)
def test_what_cannot_be_summed_or_joined_is_refused(call, words):
    with rwt.Run(**OPTIONS) as run, pytest.raises(rw.errors.InvalidError, match=words):
        call(run)


def with_a_copy(run_dir, is_sharded=False, **options):
    """From step 2 on, some micro-batches give the copy gradients after all."""
    with rwt.Run(**OPTIONS, run_dir=run_dir, **options) as run:
        model, twin = build(is_sharded), build(is_sharded)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        run.attach(twin=twin, model=model, optimizer=optimizer)
        for step in run.steps(SAMPLES[:, 0]):
            for x in step:
                is_late = step.rows.start >= 9 or step.is_filler
                loss = model(x).square().mean()
                (loss + twin(x).square().mean() if step.index >= 2 and is_late else loss).backward()
            optimizer.step()
            assert {parameter.grad is not None for parameter in twin.parameters()} == {step.index >= 2}
            with torch.no_grad():
                for parameter in twin.parameters() if step.index >= 2 else ():
                    parameter -= parameter.grad
        return run.digest()


def room_of(make_copy, is_sharded=False):
    """The elements that the sum allocates."""
    with (
        mock.patch.object(FlatSum, "empty", autospec=True, side_effect=FlatSum.empty) as empty,
        rwt.Run(**OPTIONS) as run,
    ):
        model = build(is_sharded)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        run.attach(model=model, optimizer=optimizer, average=make_copy(model))
        for step in run.steps(SAMPLES[:, 0]):
            for x in step:
                model(x).sum().backward()
            optimizer.step()
    return sum(torch.Size(call.args[1:]).numel() for call in empty.call_args_list)


@pytest.mark.parametrize("make_copy", [copy.deepcopy, AveragedModel, lambda model: copy.deepcopy(model[0])])
def test_an_average_of_the_weights_takes_no_room_in_the_sum(make_copy):
    assert room_of(make_copy) == room_of(lambda model: {}) > 0


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fine_tuning")


@pytest.fixture(scope="module")
def ranks(folder):
    from harness import launcher, run

    run(*launcher("fork", 3), sys.executable, __file__, folder)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(3)]


def assert_same_runs(ranks, folder, name, digest, alone):
    for layout in "replicated", "sharded":
        assert [rank[f"{name}-{layout}"] for rank in ranks] == [digest] * 3
        found = rw.diff.compare(alone, folder / f"{name}-{layout}")
        assert (found.same, found.steps_compared) == (True, 4), found


def test_a_contrastive_model_has_one_digest_on_any_layout(ranks, folder, tmp_path):
    assert_same_runs(ranks, folder, "contrastive", contrastive(tmp_path), tmp_path)


@pytest.mark.parametrize("order", ["tree", "serial"])
def test_a_copy_that_gets_gradients_after_all_has_the_sums_and_trace_of_one_with_room(
    ranks, folder, tmp_path, order
):
    with mock.patch("rankwise.torch.run.copies_among", return_value=[]):
        digest = with_a_copy(tmp_path / "room", sum_order=order)
    assert with_a_copy(tmp_path / "alone", sum_order=order) == digest
    assert rw.diff.compare(tmp_path / "room", tmp_path / "alone").same
    assert_same_runs(ranks, folder, order, digest, tmp_path / "room")


def test_a_sharded_copy_takes_no_room_either(ranks):
    for rank in ranks:
        assert rank["room"][0] == rank["room"][1] > 0


def test_predictions_and_sums_have_the_same_bits_on_any_layout(ranks):
    assert [rank["evaluations"] for rank in ranks] == [[evaluations()] * 2] * 3


if __name__ == "__main__":
    rwt.init_process_group()
    out = Path(sys.argv[1])
    found = {
        "evaluations": [evaluations(), evaluations(True)],
        "room": [room_of(lambda model: build(True), True), room_of(lambda model: {}, True)],
    }
    for layout, is_sharded in ("replicated", False), ("sharded", True):
        found[f"contrastive-{layout}"] = contrastive(out / f"contrastive-{layout}", is_sharded)
        for order in "tree", "serial":
            found[f"{order}-{layout}"] = with_a_copy(out / f"{order}-{layout}", is_sharded, sum_order=order)
    (out / f"{os.environ['RANK']}.json").write_text(json.dumps(found))
