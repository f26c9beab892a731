"""Asynchronous saves, tags and frozen weights. The file is also the script that the ranks run."""

import json
import os
import sys
from pathlib import Path

import pytest

import harness

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.distributed.device_mesh import init_device_mesh  # noqa: E402
from torch.distributed.fsdp import fully_shard  # noqa: E402

import rankwise as rw  # noqa: E402
import rankwise.torch as rwt  # noqa: E402
from rankwise.checkpoint import Checkpoint, saved_steps  # noqa: E402

DATA = torch.from_numpy(rw.random.normal(rw.Key(3), (30, 8)))
SIZES = {"global_batch_size": 6, "micro_batch_size": 2, "train_iters": 6}
BASE = {"model/0.weight", "model/0.bias"}


def build(base_seed=0):
    torch.manual_seed(base_seed)
    base = nn.Linear(8, 700).requires_grad_(False)
    torch.manual_seed(100)
    return nn.Sequential(base, nn.Tanh(), nn.Linear(700, 5), nn.Linear(5, 1))


def shard(model):
    mesh = init_device_mesh("cpu", (rwt.get_world_size(),))
    for module in model[0], model[2], model:
        fully_shard(module, mesh=mesh)
    return model


def train(run_dir, sharded=False, base_seed=0, during=lambda run, step, model: None, **options):
    with rwt.Run(**SIZES, run_dir=run_dir, **options) as run:
        model = shard(build(base_seed)) if sharded else build(base_seed)
        optimizer = torch.optim.AdamW([value for value in model.parameters() if value.requires_grad])
        run.attach(model=model, optimizer=optimizer)
        for step in run.steps(DATA):
            for x in step:
                model(x).square().mean().backward()
            optimizer.step()
            if during(run, step, model) == "break":
                break
        return run.digest()


def tag_the_second(run, step, model):
    if step.index == 1:
        run.save(tag="best")


def refusal(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except rw.errors.MismatchError as error:
        return str(error)


def work(folder):
    small = {
        "async_save": True,
        "save_frozen": False,
        "save_interval": 1,
        "keep_last": 1,
        "during": tag_the_second,
    }
    found = {}
    with rwt.process_group_comm():
        for kind, sharded in ("whole", False), ("sharded", True):
            found[kind] = train(folder / kind, sharded, async_save=True, save_interval=1)
            train(folder / f"small-{kind}", sharded, exit_interval=4, **small)
            found[f"other-{kind}"] = refusal(
                train, folder / f"small-{kind}", not sharded, base_seed=1, **small
            )
            found[f"small-{kind}"] = train(folder / f"small-{kind}", not sharded, **small)
        found["loads"] = [
            refusal(rwt.load_weights, shard(build(seed)), folder / "small-whole") for seed in (0, 1)
        ]
    return found


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    return folder, train(folder, save_interval=1)


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    paths = {"PYTHONPATH": f"{harness.BUILD / 'python'}:{Path(harness.__file__).parent}"}
    harness.run(*harness.launcher("fork", 2), sys.executable, __file__, folder, env=paths)
    return folder, json.loads((folder / "found.json").read_text())


def contents(checkpoint, names=None):
    return {name: checkpoint.read(name).tobytes() for name in names or checkpoint.tensors}


@pytest.mark.parametrize("kind", ["whole", "sharded"])
def test_each_asynchronous_save_on_two_ranks_equals_a_plain_one(reference, ranks, kind):
    assert ranks[1][kind] == reference[1]
    assert saved_steps(ranks[0] / kind) == [1, 2, 3, 4, 5, 6]
    for step in range(1, 7):
        assert contents(Checkpoint(ranks[0] / kind, step)) == contents(Checkpoint(reference[0], step))
    harness.run(harness.BIN / "rankwise", "diff", reference[0], ranks[0] / kind)


@pytest.mark.parametrize("kind", ["whole", "sharded"])
def test_frozen_weights_are_checked_on_another_layout_and_not_written(reference, ranks, kind):
    assert ranks[1][f"small-{kind}"] == reference[1]
    assert 'only a digest of the frozen "model/0.weight"' in ranks[1][f"other-{kind}"]
    assert saved_steps(ranks[0] / f"small-{kind}") == [2, 6]
    best, full = Checkpoint(ranks[0] / f"small-{kind}", tag="best"), Checkpoint(reference[0], 2)
    assert best.frozen == full.frozen == {name: rw.digests.digest(full.read(name)) for name in BASE}
    assert contents(best) == contents(full, full.tensors.keys() - BASE)


def test_load_weights_checks_the_frozen_weights_of_a_sharded_model(ranks):
    with_the_same, with_others = ranks[1]["loads"]
    assert with_the_same is None
    assert 'only a digest of the frozen "0.weight"' in with_others


def test_load_weights_takes_a_tag_and_checks_what_was_not_written(reference, ranks):
    model, expected = build(), build(1)
    rwt.load_weights(model, ranks[0] / "small-sharded", tag="best")
    rwt.load_weights(expected, reference[0], step=2)
    assert all(map(torch.equal, model.parameters(), expected.parameters()))
    with pytest.raises(rw.errors.MismatchError, match=r'only a digest of the frozen "0\.weight"'):
        rwt.load_weights(build(1), ranks[0] / "small-sharded", tag="best")
    with pytest.raises(rw.errors.NotFoundError, match='has no tag "worst"'):
        rwt.load_weights(model, ranks[0] / "small-sharded", tag="worst")
    with pytest.raises(rw.errors.InvalidError, match="keep one"):
        rwt.load_weights(model, ranks[0] / "small-sharded", step=2, tag="best")


def test_a_new_run_loads_a_tag(reference, ranks, tmp_path):
    steps = []
    best = ranks[0] / "small-whole" / "checkpoints" / "tags" / "best"
    assert (
        train(tmp_path, load=best, during=lambda run, step, model: steps.append(step.index)) == reference[1]
    )
    assert steps == [2, 3, 4, 5]


def test_weights_that_a_resume_could_not_make_again_are_written_though_they_do_not_train(tmp_path):
    def freeze_one_and_decay_another(run, step, model):
        if step.index == 1:
            model[2].requires_grad_(False)
        model[0].bias.mul_(0.9)

    options = {"save_frozen": False, "during": freeze_one_and_decay_another}
    expected = train(tmp_path / "whole", **options)
    train(tmp_path / "resumed", exit_interval=3, **options)
    assert train(tmp_path / "resumed", **options) == expected
    assert Checkpoint(tmp_path / "resumed").frozen.keys() == {"model/0.weight"}


def test_leaving_the_loop_commits_the_save_in_flight_and_the_steps_since(reference, tmp_path):
    train(
        tmp_path,
        async_save=True,
        save_interval=2,
        during=lambda run, step, model: step.index == 2 and "break",
    )
    assert saved_steps(tmp_path) == [2, 3]
    assert train(tmp_path, async_save=True) == reference[1]


def test_saving_again_waits_for_the_save_in_flight_and_can_tag_it(tmp_path):
    with rwt.Run(**SIZES, run_dir=tmp_path, async_save=True, save_interval=2) as run:
        model = build()
        run.attach(model=model)
        for step in run.steps(DATA):
            if step.index == 2:
                break
            for x in step:
                model(x).sum().backward()
        assert not run.progress.saved
        run.save(tag="best")
        assert run.progress.saved and Checkpoint(tmp_path, tag="best").step == 2
        model[0].bias.add_(1)
        with pytest.raises(rw.errors.StateError, match="NOT saved"):
            run.save(tag="other")
    assert os.listdir(tmp_path / "checkpoints" / "tags") == ["best"]


def test_loader_workers_that_fork_beside_a_save_leave_it_whole(reference, tmp_path):
    def evaluate(run, step, model):
        if step.index == 2:
            run.evaluate(DATA[:4], lambda x: {"y": model(x).mean()}, num_workers=1)

    assert train(tmp_path, async_save=True, save_interval=1, during=evaluate) == reference[1]
    assert contents(Checkpoint(tmp_path, 3)) == contents(Checkpoint(reference[0], 3))


if __name__ == "__main__":
    results = work(Path(sys.argv[1]))
    if os.environ["RANK"] == "0":
        Path(sys.argv[1], "found.json").write_text(json.dumps(results))


def test_a_tag_cannot_name_weights_that_are_an_update_past_those_evaluated(tmp_path):
    def tag_the_evaluated(run, model):
        run.evaluate(DATA[:4], lambda x: {"y": model(x).mean()})
        run.save(tag="best")

    options = {"micro_batch_size": 2, "train_iters": 2, "run_dir": tmp_path, "device": "cpu", "bind": "none"}
    with (
        pytest.raises(rw.errors.StateError, match="one update past those evaluated"),
        rwt.Run(**options) as run,
    ):
        model = build()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        run.attach(model=model, optimizer=optimizer)
        for step in run.steps(DATA):
            if step.index == 1:
                tag_the_evaluated(run, model)
            for x in step:
                model(x).sum().backward()
            optimizer.step()
            tag_the_evaluated(run, model)
    assert Checkpoint(tmp_path, tag="best").step == 1
