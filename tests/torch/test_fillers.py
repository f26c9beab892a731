"""Fillers, and evaluation with a sharded model. The file is also the script that three ranks run."""

import itertools
import json
import math
import os
import sys
import types
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard  # noqa: E402
from torch.distributed.tensor import DTensor, init_device_mesh  # noqa: E402

import rankwise as rw  # noqa: E402
import rankwise.torch as rwt  # noqa: E402

SAMPLES = torch.randn(41, 5, generator=torch.Generator().manual_seed(3))
# Steps of 1, 2, 3, 4 and 5 micro-batches.
OPTIONS = {"micro_batch_size": 3, "step_batch_size_schedule": "0:3 3:6 9:9 18:12 30:15", "train_iters": 5}
EVALUATED = [1, 4, 9, 10, 14]

pytestmark = pytest.mark.slow


def collate(rows):
    """An object that no generic copy would protect."""
    return types.SimpleNamespace(x=torch.stack(rows) + torch.rand(()))


def build():
    return nn.Sequential(
        nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Dropout(0.2)),
        nn.utils.parametrizations.spectral_norm(nn.Linear(8, 7)),
        nn.Linear(7, 1),
    )


def shard(model, ranks, **options):
    mesh = init_device_mesh("cpu", (ranks,))
    for module in model[0], model:
        fully_shard(module, mesh=mesh, **options)


def evaluations(run, model):
    def measure(batch):
        return {"mean": model(batch.x).float().mean(), "draw": (torch.rand(()), 2)}

    found = [run.evaluate(SAMPLES[:size], measure, collate_fn=collate) for size in EVALUATED]
    assert len({isinstance(parameter, DTensor) for parameter in model.parameters()}) == 1
    return [[each.sums, each.weights] for each in found]


def train(run_dir, is_sharded, sum_order):
    """Every filler does its worst."""
    shared, own = [], []
    with rwt.Run(**OPTIONS, run_dir=run_dir, sum_order=sum_order) as run:
        model = build()
        if is_sharded:
            shard(model, run.world_size)
        optimizer = torch.optim.AdamW(model.parameters(), 0.01)
        run.attach(model=model, optimizer=optimizer)
        shared.append(evaluations(run, model))
        for step in run.steps(SAMPLES, collate_fn=collate):
            total, seen = step.total(lambda batch: len(batch.x)), []
            for turn in range(2):
                for batch in step:
                    if turn == 0:
                        seen.append([step.is_filler, batch.x.sum().item()])
                    batch.x.mul_(math.nan if step.is_filler else 2)
                    loss = model(batch.x).square().sum()
                    (loss / total).backward()
                    step.log(loss=loss, weight=total)
                    if step.is_filler:
                        step.log(spoilt=1)
                        run.log(spoilt=1)
                        step.skip()
                if turn == 0 and step.index == 3:
                    shared.append(evaluations(run, model))
                optimizer.step()
            shared.append([total, step.metrics, step.skipped, step.is_filler, torch.rand(()).item()])
            own.append([len(step), seen])
        shared += [evaluations(run, model), run.digest()]
    return {"shared": shared, "own": own}


def in_bfloat16():
    """Under a policy that gives one batch norm 16-bit inputs, and another 16-bit weights too."""
    with rwt.Run(**OPTIONS, sum_order="serial") as run:
        model = nn.Sequential(build()[0], nn.BatchNorm1d(8), nn.Linear(8, 1))
        # On a CPU, torch wants a layer's statistics in the type of its weights.
        narrow, wide = model[0][1], model[1]
        narrow.running_mean, narrow.running_var = (
            narrow.running_mean.bfloat16(),
            narrow.running_var.bfloat16(),
        )
        fully_shard(wide, mesh=init_device_mesh("cpu", (run.world_size,)))
        shard(model, run.world_size, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        run.attach(model=model, optimizer=optimizer)
        for step in run.steps(SAMPLES):
            for x in step:
                model(x).float().square().mean().backward()
            optimizer.step()
        return [
            run.digest(),
            wide.num_batches_tracked.item(),
            narrow.running_mean.abs().min().item(),
        ]


def in_an_order():
    schedule = rw.Schedule(step_schedule="0:2 2:4")
    with (
        rwt.process_group_comm() as comm,
        rwt.Order(range(10, 20), 0, schedule, comm, shuffle=False, round_robin=True, fillers=True) as order,
    ):
        return [[[at, x.item()] for at, x in own] for _, own in itertools.islice(order, 2)]


def with_a_teacher_that_is_not_attached():
    errors = []
    with rwt.Run(**OPTIONS) as run:
        teacher = build().eval()
        shard(teacher, run.world_size)
        run.attach(model=nn.Linear(1, 1))
        run.evaluate(SAMPLES[:9], lambda x: {"mean": teacher(x).mean()})
        with pytest.raises(rw.Error) as failure:
            run.evaluate(SAMPLES[:12], lambda x: {"mean": teacher(x).mean()})
        errors.append(str(failure.value))
    with pytest.raises(rw.Error) as failure, rwt.Run(global_batch_size=4, micro_batch_size=1) as run:
        run.attach(model=nn.Linear(1, 1))
        [teacher(x) for step in run.steps(SAMPLES) for x in step]
    return [*errors, str(failure.value)]


def launched(folder, ranks):
    from harness import launcher, run

    run(*launcher("fork", ranks), sys.executable, __file__, folder)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(ranks)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fillers")


@pytest.fixture(scope="module")
def ranks(folder):
    return launched(folder, 3)


@pytest.mark.parametrize("order", ["tree", "serial"])
def test_fillers_leave_no_trace_in_training_or_evaluation(ranks, folder, tmp_path, order):
    alone = train(tmp_path, False, order)
    assert [rank[order]["shared"] for rank in ranks] == [alone["shared"]] * 3
    found = rw.diff.compare(tmp_path, folder / order)
    assert (found.same, found.steps_compared) == (True, 5)
    events = b"".join(path.read_bytes() for path in (folder / order / "tensorboard").iterdir())
    assert b"loss" in events
    assert b"spoilt" not in events


def test_a_filler_comes_last_and_is_a_real_microbatch_as_it_was_read(ranks):
    for total, step in enumerate(zip(*(rank["tree"]["own"] for rank in ranks), strict=True), 1):
        rounds, real = (
            -(-total // 3),
            {value for _, seen in step for is_filler, value in seen if not is_filler},
        )
        assert len(real) == total
        for rank, (length, seen) in enumerate(step):
            assert length == rounds
            assert [is_filler for is_filler, _ in seen] == [
                rank + 3 * turn >= total for turn in range(rounds)
            ]
            assert {value for _, value in seen} <= real


def test_batch_norm_in_bfloat16_is_the_same_on_one_rank(ranks, tmp_path):
    (alone,) = launched(tmp_path, 1)
    assert [rank["bfloat16"] for rank in ranks] == [alone["bfloat16"]] * 3
    _, count, smallest_mean = alone["bfloat16"]
    assert count == 15
    assert smallest_mean > 0


def test_a_sharded_model_that_is_not_attached_is_refused_where_it_would_need_fillers(ranks):
    for rank in ranks:
        assert ["is sharded but not attached" in error for error in rank["teacher"]] == [True, True]


def test_an_order_deals_round_robin_and_fills(ranks):
    assert [rank["order"] for rank in ranks] == [
        [[[0, 10]], [[2, 12], [5, 15]]],
        [[[1, 11]], [[3, 13], [3, 13]]],
        [[[0, 10]], [[4, 14], [4, 14]]],
    ]


if __name__ == "__main__":
    rwt.init_process_group()
    found = {"bfloat16": in_bfloat16(), "order": in_an_order()}
    if os.environ["WORLD_SIZE"] != "1":
        found |= {order: train(Path(sys.argv[1], order), True, order) for order in ("tree", "serial")}
        found["teacher"] = with_a_teacher_that_is_not_attached()
    Path(sys.argv[1], f"{os.environ['RANK']}.json").write_text(json.dumps(found))
