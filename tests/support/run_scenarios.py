"""Small trainings that use one feature of Run each. As a program, it runs all of them on its ranks.

run_scenarios.py FOLDER    writes FOLDER/rank-N.json, with each scenario's result or error
"""

import json
import logging
import os
import signal
import sys
import time
from pathlib import Path

import torch
from torch import nn

import rankwise as rw
import rankwise.torch as rwt

INVARIANT, FAULTS, KEPT = {}, {}, []


def scenario(group):
    return lambda function: group.setdefault(function.__name__, function)


class Noisy:
    def __len__(self):
        return 23

    def __getitem__(self, index):
        return torch.linspace(-1, 1, 6) * (index - 11) / 7 + torch.randn(6), torch.tensor(index % 3)


def network():
    return nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 3))


def open_run(folder=None, **options):
    return rwt.Run(
        **{"global_batch_size": 10, "micro_batch_size": 2, "train_iters": 6, "run_dir": folder, **options}
    )


def loss_of(model, batch):
    return nn.functional.cross_entropy(model(batch[0]), batch[1])


def fit(run, model, loss_of=loss_of, *, optimizer=None, dataset=None, after=None, also=None, **loading):
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), 0.05)
    run.attach(model=model, optimizer=optimizer, **(also or {}))
    for step in run.steps(dataset or Noisy(), **loading):
        for batch in step:
            loss = loss_of(model, batch)
            (loss / step.num_microbatches).backward()
            step.log(loss=loss)
        optimizer.step()
        if after:
            after(step)
        optimizer.zero_grad()
    return run.digest("model")


@scenario(INVARIANT)
def workers_and_random_collation(folder):
    def collate(samples):
        x, y = torch.utils.data.default_collate(samples)
        return x + torch.rand(()), y

    digests = []
    for workers in (0, 2):
        with open_run() as run:
            digests.append(fit(run, network(), num_workers=workers, collate_fn=collate))
    assert digests[0] == digests[1]
    return digests


@scenario(INVARIANT)
def everything_resumes(folder):
    """With two micro-batches, the third rank has none."""

    def train(folder, **options):
        with open_run(folder, global_batch_size=4, **options) as run:
            model = network()
            optimizer = torch.optim.Adam(model.parameters(), 0.05)
            scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=7)
            scaler = torch.amp.GradScaler("cpu", init_scale=2.0**19, growth_interval=2)
            average, seen = torch.optim.swa_utils.AveragedModel(model), {"scales": []}
            run.attach(
                model=model, optimizer=optimizer, scheduler=scheduler, scaler=scaler, ema=average, seen=seen
            )
            for step in run.steps(Noisy()):
                jitter = torch.rand(())
                for batch in step:
                    with torch.autocast("cpu", torch.float16):
                        loss = loss_of(model, batch)
                    scaler.scale(loss / step.num_microbatches).backward()
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(model.parameters(), 0.5 + jitter + torch.rand(()))
                scaler.step(optimizer)
                scaler.update()
                scheduler.step()
                average.update_parameters(model)
                seen["scales"].append(scaler.get_scale())
            return run.finished, run.digest(), seen["scales"]

    whole = train(None)
    assert whole[2][0] < 2.0**19 < 2**6 * whole[2][-1], "the first step overflows, but not every one"
    assert not train(folder, exit_interval=4)[0]
    assert train(folder) == whole
    return whole


@scenario(INVARIANT)
def a_plain_loop_over_the_parts(folder):
    def collate(samples):
        x, y = torch.utils.data.default_collate(samples)
        return x + torch.rand(()), y

    with open_run(seed=3, global_batch_size=4) as run:
        expected = network()
        fit(run, expected, collate_fn=collate, after=lambda _: expected[0].bias.data.add_(torch.rand(16)))

    schedule, seeds, consumed = rw.Schedule(micro_batch_size=2, global_batch_size=4), rwt.Seeds(3), 0
    with rwt.process_group_comm() as comm:
        seeds.start()
        model = network()
        optimizer = torch.optim.AdamW(model.parameters(), 0.05)
        gradients = rwt.GradientSum(model.parameters(), comm)
        for steps, workers in (range(4), 0), (range(4, 6), 1):
            with rwt.Order(
                Noisy(), 3, schedule, comm, consumed=consumed, collate_fn=collate, num_workers=workers
            ) as order:
                for index, (batch, microbatches) in zip(steps, order, strict=False):
                    gradients.begin(batch)
                    for position, inputs in microbatches:
                        seeds.microbatch(position)
                        (loss_of(model, inputs) / batch.num_microbatches).backward()
                        gradients.add()
                    assert gradients.finish(1 << comm.rank) == 2**comm.size - 1
                    seeds.update(index)
                    optimizer.step()
                    model[0].bias.data.add_(torch.rand(16))
            consumed = order.consumed
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0)
    return model[0].weight.tolist()


class Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.tied, self.frozen = (
            nn.Linear(6, 6),
            nn.Linear(6, 6),
            nn.Linear(6, 6).requires_grad_(False),
        )
        self.tied.weight = self.first.weight
        self.unused, self.rare = nn.Parameter(torch.ones(3)), nn.Parameter(torch.ones(6))
        self.narrow, self.wide = nn.Linear(6, 6).bfloat16(), nn.Linear(6, 6).double()
        self.complex = nn.Parameter(torch.randn(6, dtype=torch.complex64))
        self.conv = nn.Conv2d(2, 3, (3, 2), padding=(0, 1)).to(memory_format=torch.channels_last)
        self.table = nn.Embedding(5, 3, sparse=True)

    def forward(self, x):
        h = self.tied(self.frozen(self.first(x))) * (self.rare if x.sum() > 2 else 1)
        h = self.wide(self.narrow(h.bfloat16()).double()).float() + (x * self.complex).abs()
        return self.conv(h.view(-1, 2, 3, 1)).mean((2, 3)) + self.table((x[:, 0] > 0).long())


@scenario(INVARIANT)
def odd_parameters(folder):
    def train(folder, **options):
        with open_run(folder, **options) as run:
            model = Odd()

            def check(step):
                assert model.unused.grad is None
                assert model.table.weight.grad.is_sparse
                assert model.conv.weight.grad.stride() == model.conv.weight.stride()
                assert (model.frozen.weight.grad is None) == (step.index <= 4)
                model.frozen.requires_grad_(step.index >= 4)

            dense = [parameter for parameter in model.parameters() if parameter is not model.table.weight]
            groups = [
                {"params": dense, "momentum": 0.9, "weight_decay": 0.1},
                {"params": [model.table.weight]},
            ]
            digest = fit(run, model, optimizer=torch.optim.SGD(groups, 0.05), after=check)
            assert torch.equal(model.unused, torch.ones(3))
            return digest

    train(folder, exit_interval=3)
    assert train(folder) == train(None)
    return train(folder)


@scenario(INVARIANT)
def metrics_by_tokens_and_evaluation(folder):
    with open_run() as run:
        model, history = network(), []
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        run.attach(model=model, optimizer=optimizer)
        for step in run.steps(Noisy()):
            tokens = step.total(lambda batch: (batch[1] != 0).sum())
            for x, y in step:
                loss = nn.functional.cross_entropy(model(x), y, ignore_index=0, reduction="sum")
                (loss / tokens).backward()
                count = (y != 0).sum()
                step.log(loss=loss / count, weight=count)
                if x.sum() > 2:
                    step.log(rare=x.sum())
            optimizer.step()
            assert step.metrics.weights["loss"] == tokens
            history.append(
                [step.metrics, run.evaluate(Noisy(), lambda b: {"loss": loss_of(model, b)}, batch_size=12)]
            )
        return history, run.digest("model")


@scenario(INVARIANT)
def skipping(folder):
    with open_run(skip_steps=[1]) as run:
        model, skipped = network(), []
        optimizer = torch.optim.AdamW(model.parameters(), 0.05)
        run.attach(model=model, optimizer=optimizer)
        for step in run.steps(Noisy()):
            before = run.digest()
            for batch in step:
                loss_of(model, batch).backward()
                if batch[0][0, 0] > 2:
                    step.skip()
            optimizer.step()
            assert (run.digest() == before) == step.skipped
            skipped.append([step.index, step.skipped])
        assert [index for index, _ in skipped] == [0, 2, 3, 4, 5]
        assert {flag for _, flag in skipped} == {True, False}
        return skipped, run.digest()


@scenario(INVARIANT)
def two_passes_and_a_growing_batch(folder):
    with open_run(global_batch_size=None, step_batch_size_schedule="0:2 4:6 16:14") as run:
        models = nn.ModuleList([network(), network()])
        optimizers = [torch.optim.Adam(model.parameters(), 0.05) for model in models]
        run.attach(models=models, first=optimizers[0], second=optimizers[1])
        for step in run.steps(Noisy(), num_workers=1):
            for sign, optimizer in zip((1, -1), optimizers, strict=True):
                for x, _ in step:
                    (sign * (models[0](x) - models[1](x)).square().mean()).backward()
                optimizer.step()
        return run.progress.samples, run.digest()


@scenario(INVARIANT)
def batch_norm_and_its_average(folder):
    def train(**options):
        with open_run(folder, trace_interval=1, **options) as run:
            model = nn.Sequential(nn.BatchNorm1d(6), network())
            average = {name: value.clone() for name, value in model.state_dict().items()}

            def after(step):
                for name, value in model.state_dict().items():
                    average[name] += value

            fit(run, model, after=after, also={"average": average})
            return run.digest()

    train(exit_interval=3)
    return train()


@scenario(INVARIANT)
def compiled_batch_norm_called_twice(folder):
    torch.compiler.reset()
    with open_run() as run:
        model = nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 3), nn.BatchNorm1d(3, momentum=None))
        model[0].compile(backend="aot_eager")
        return fit(
            run, model, lambda model, batch: loss_of(model, batch) + model(batch[0] + 1).square().mean()
        )


@scenario(INVARIANT)
def samples_drawn_by_rank_0_in_training_mode(folder):
    with open_run() as run:
        model = nn.Sequential(nn.utils.spectral_norm(nn.Linear(6, 6)), nn.BatchNorm1d(6), network())
        return fit(run, model, after=lambda step: run.rank == 0 and model(torch.eye(6)))


@scenario(INVARIANT)
def parameters_in_another_order_on_each_rank(folder):
    with open_run(folder) as run:
        model = network()
        listed = list(model.parameters())
        fit(run, model, optimizer=torch.optim.Adam(listed[run.rank :] + listed[: run.rank], 0.05))
        return run.digest()


@scenario(INVARIANT)
def resnet_18(folder):
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(
        layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], num_labels=3
    )

    def loss(model, batch):
        return model(batch[0].repeat(1, 512).view(-1, 3, 32, 32), labels=batch[1]).loss

    def train(folder, **options):
        with open_run(folder, train_iters=2, global_batch_size=8, keep_last=1, **options) as run:
            model = ResNetForImageClassification(config)
            digest = fit(run, model, loss, optimizer=torch.optim.SGD(model.parameters(), 0.01))
            return digest, run.evaluate(Noisy(), lambda batch: {"loss": loss(model, batch)}, batch_size=8)

    if rwt.get_world_size() > 1:
        train(folder, exit_interval=1)
    return train(folder)


@scenario(INVARIANT)
def a_signal_to_the_last_rank_and_its_workers(folder):
    with open_run(folder) as run:

        def after(step):
            if step.index == 2 and run.rank == run.world_size - 1:
                for process in [
                    *torch.multiprocessing.active_children(),
                    torch.multiprocessing.current_process(),
                ]:
                    os.kill(process.pid, signal.SIGTERM)

        fit(run, network(), after=after, num_workers=2)
    assert run.progress.stop_reason == f"SIGTERM on rank {run.world_size - 1}"
    assert (run.progress.step, run.progress.saved, run.exit_code) == (3, True, 75)
    with open_run(folder) as run:
        return fit(run, network())


def on_rank(rank, action):
    def loss(model, batch):
        if rwt.get_rank() == rank:
            action()
        return loss_of(model, batch)

    return loss


@scenario(FAULTS)
def an_exception(folder):
    """The workers of a loader that outlives the run share its sockets."""
    with open_run(timeout=100) as run:
        KEPT.append(iter(torch.utils.data.DataLoader(Noisy(), num_workers=1)))
        fit(run, network(), on_rank(1, lambda: 1 / 0), num_workers=1)


@scenario(FAULTS)
def data_sets_that_differ(folder):
    with open_run() as run:
        fit(
            run, network(), dataset=torch.utils.data.Subset(Noisy(), range(run.rank // 2, 20 + run.rank // 2))
        )


@scenario(FAULTS)
def leaving_the_inner_loop(folder):
    with open_run() as run:
        run.attach(model=network())
        for step in run.steps(Noisy()):
            for _ in step:
                if run.rank == 0:
                    break


@scenario(FAULTS)
def leaving_the_outer_loop(folder):
    with open_run() as run:
        run.attach(model=network())
        for step in run.steps(Noisy()):
            if run.rank == 2:
                break
            list(step)


@scenario(FAULTS)
def weights_that_differ(folder):
    with open_run() as run:
        model = network()
        model[3].bias.data += run.rank == 2
        run.attach(model=model)


@scenario(FAULTS)
def a_flipped_bit(folder):
    with open_run(folder, trace_interval=2) as run:
        model = network()

        def flip(step):
            if (step.index, run.rank) == (3, 1):
                model[0].weight.data.view(torch.int32)[2, 3] ^= 1

        fit(run, model, after=flip)


def spoil_rank_1(model):
    model[0].weight.data += rwt.get_rank() == 1


@scenario(FAULTS)
def drift_without_a_run_directory(folder):
    with open_run() as run:
        fit(run, model := network(), after=lambda step: spoil_rank_1(model))


@scenario(FAULTS)
def drift_before_a_break(folder):
    with open_run() as run:
        run.attach(model=(model := network()))
        for _ in run.steps(Noisy()):
            spoil_rank_1(model)
            break


@scenario(FAULTS)
def a_break_at_two_points(folder):
    with open_run(folder) as run:
        run.attach(model=network(), notes=(notes := {"steps": 0}))
        for step in run.steps(Noisy()):
            list(step)
            if (step.index, run.rank) == (2, 1):
                break
            notes["steps"] += 1
            if step.index == 2:
                break


@scenario(FAULTS)
def synchronized_batch_norm(folder):
    with open_run() as run:
        fit(run, nn.Sequential(nn.SyncBatchNorm(6), network()))


@scenario(FAULTS)
def statistics_from_a_ranks_own_batch(folder):
    with open_run() as run:
        model = nn.Sequential(nn.BatchNorm1d(6), network())
        fit(run, model, after=lambda step: model(torch.eye(6) + run.rank))


@scenario(FAULTS)
def a_gradient_from_a_ranks_own_batch(folder):
    with open_run() as run:
        run.attach(model=(model := network()))
        for step in run.steps(Noisy()):
            model(torch.eye(6) + run.rank).sum().backward()
            list(step)


@scenario(FAULTS)
def a_counter_that_starts_late(folder):
    """With one micro-batch on each rank, the replicas never differ."""
    with open_run(global_batch_size=6) as run:
        model = network()
        model.register_buffer("count", torch.zeros(()))
        fit(run, model, lambda *given: loss_of(*given) + model.count.data.add_(run.progress.step > 2))


@scenario(FAULTS)
def a_generator_that_is_drawn_from_late(folder):
    with open_run(global_batch_size=6) as run:
        generator = torch.Generator()

        def loss(*given):
            return loss_of(*given) + (torch.rand((), generator=generator) if run.progress.step > 2 else 0)

        fit(run, network(), loss, also={"noise": generator})


@scenario(FAULTS)
def a_wrapped_model(folder):
    with open_run() as run:
        run.attach(model=nn.parallel.DistributedDataParallel(network()))


@scenario(FAULTS)
def options_that_differ(folder):
    open_run(seed=rwt.get_rank() // 2)


@scenario(FAULTS)
def a_stalled_rank(folder):
    with open_run(watchdog=False) as run:

        def stall(step):
            run.comm.timeout_s = 1
            while run.rank == 1 and not (folder.parent / "gave-up").exists():
                time.sleep(0.01)

        try:
            fit(run, network(), after=stall)
        finally:
            (folder.parent / "gave-up").touch()


def run_all(folder, scenarios):
    results, logger = {}, logging.getLogger("rankwise")
    for name, function in scenarios.items():
        messages, handler = [], logging.Handler()
        handler.emit = lambda record, messages=messages: messages.append(record.getMessage())
        logger.addHandler(handler)
        try:
            results[name] = {"result": function(folder / name)}
        except Exception as error:
            if name in INVARIANT:
                raise
            results[name] = {"error": f"{type(error).__name__}: {error}"}
        finally:
            logger.removeHandler(handler)
        results[name]["log"] = messages
    return json.loads(json.dumps(results))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    results = run_all(folder, {**INVARIANT, **FAULTS})
    (folder / f"rank-{rwt.get_rank()}.json").write_text(json.dumps(results))
