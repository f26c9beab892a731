"""Many fits under Lightning in one launch, since importing it takes seconds.

lightning_jobs.py FOLDER JOB...    A job is KIND:CASE or KIND:CASE:CHECKPOINT, where KIND is "stock" or "ours".
                                   With a "+" at its end, it saves after every step and epoch.

Each leaves its output in FOLDER/KIND-CASE, or in FOLDER/KIND-CASE-CHECKPOINT'S NAME, with a result for each rank.
Every case takes steps of 5 micro-batches of 2 samples unless it says otherwise, and 27 samples end each epoch on a
short step whose last micro-batch is short too.
"""

import collections
import dataclasses
import hashlib
import json
import logging
import os
import random
import signal
import sys
import warnings
from pathlib import Path

import lightning.pytorch as pl
import numpy as np
import pytorch_lightning
import torch
import torchmetrics
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.utilities import CombinedLoader
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader

from rankwise.integrations.lightning import RankwiseStrategy

CLASSES = 3


class Points(torch.utils.data.Dataset):
    def __init__(self, count, seed=0, noise=0.0):
        draw = torch.Generator().manual_seed(seed)
        self.inputs, self.noise = torch.randn(count, 4, 3, generator=draw), noise
        self.labels = torch.randint(CLASSES, (count,), generator=draw)

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        """Augments from all three global generators."""
        noise = self.noise and self.noise * (random.random() + np.random.rand() + torch.randn(4, 3))
        return self.inputs[index] + noise, self.labels[index]


class Stream(torch.utils.data.IterableDataset):
    """Shuffles through a buffer, from Python's global generator, and has no length."""

    def __iter__(self):
        points, waiting = Points(27), []
        for index in range(27):
            waiting.append(points[index])
            if len(waiting) > 6:
                yield waiting.pop(random.randrange(len(waiting)))
        yield from waiting


def network(*middle):
    return nn.Sequential(nn.Conv1d(4, 6, 1), *middle, nn.Tanh(), nn.Flatten(), nn.Linear(18, CLASSES))


class Steps:
    """Logs as scripts do, under either package."""

    def __init__(self, net):
        super().__init__()
        self.net, self.outputs = net, collections.defaultdict(list)
        self.losses = []
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=CLASSES)
        self.total = torchmetrics.SumMetric()
        kinds = (torchmetrics.Precision, torchmetrics.Recall, torchmetrics.AUROC)
        self.scores = torchmetrics.MetricCollection(
            [kind("multiclass", num_classes=CLASSES, average="macro") for kind in kinds]
        )

    def loss_of(self, batch):
        logits = self.net(batch[0])
        return nn.functional.cross_entropy(logits, batch[1]), logits

    def training_step(self, batch, batch_idx):
        loss, logits = self.loss_of(batch)
        self.accuracy(logits, batch[1])
        self.log("loss", loss, on_epoch=True)
        self.log("accuracy", self.accuracy, on_epoch=True)
        self.log("index", float(batch_idx), on_epoch=True, sync_dist=True, reduce_fx="sum")
        self.losses.append(loss.detach())
        return {"loss": loss, "logits": logits}

    def on_train_epoch_end(self):
        self.log("median", torch.stack(self.losses).median())
        self.losses.clear()

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        loss, logits = self.loss_of(batch)
        self.scores.update(logits.float(), batch[1])
        self.total.update(loss)
        self.log("val_loss", loss, add_dataloader_idx=dataloader_idx > 0)
        self.log("worst", loss, on_step=True, reduce_fx="max", sync_dist=True)
        self.log("total", self.total)
        self.outputs["logits"].append(logits)
        return logits

    def on_validation_epoch_end(self):
        self.log_dict(self.scores.compute())
        self.scores.reset()
        logits = self.all_gather(torch.cat(self.outputs.pop("logits"))).flatten().float()
        self.log("checksum", (logits * torch.arange(len(logits))).sum())

    def test_step(self, batch):
        self.log("test_loss", self.loss_of(batch)[0])

    def predict_step(self, batch):
        return self.net(batch[0])

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW([each for each in self.parameters() if each.requires_grad], 0.05)
        steps = self.trainer.estimated_stepping_batches if self.trainer.max_steps < 0 else 9
        rates = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / (steps + 9))
        return [optimizer], [{"scheduler": rates, "interval": "step"}]


class Model(Steps, pl.LightningModule):
    pass


class OlderModel(Steps, pytorch_lightning.LightningModule):
    pass


class Plateau(Model):
    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.3, momentum=0.9)
        rates = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=0.9)
        return {"optimizer": optimizer, "lr_scheduler": rates, "monitor": "val_loss"}


class Hooked(Model):
    """Its hooks read and change the batches, and it skips some."""

    seen = 0.0

    def on_after_batch_transfer(self, batch, dataloader_idx):
        return [batch[0] * 2, batch[1]]

    def on_train_batch_start(self, batch, batch_idx):
        batch[0] += batch_idx / 10
        self.log("start", batch[0].mean(), on_epoch=True)
        return -1 if (self.current_epoch, batch_idx) == (1, 10) else None

    def training_step(self, batch, batch_idx):
        return None if batch_idx in (1, 4) else super().training_step(batch, batch_idx)

    def on_train_batch_end(self, outputs, batch, batch_idx):
        self.seen += float(batch[0].sum()) + (float(outputs["logits"].detach().sum()) if outputs else 0)
        self.log("seen", self.seen, on_epoch=True)

    def on_validation_batch_end(self, outputs, batch, batch_idx):
        self.log("paired", outputs.sum() * batch[0].sum())


class Averaging(Model):
    """Its hooks keep state, and one draws for every rank."""

    def __init__(self, net):
        super().__init__(net)
        self.register_buffer("average", torch.zeros(CLASSES))
        self.weight = 1.0

    def on_train_epoch_start(self):
        self.weight *= 0.9

    def on_after_batch_transfer(self, batch, dataloader_idx):
        return [batch[0] + torch.rand(()), batch[1]]

    def loss_of(self, batch):
        loss, logits = super().loss_of(batch)
        return loss * self.weight, logits

    def on_train_batch_end(self, *_):
        self.average.lerp_(self.net[-1].bias.detach(), 0.1)
        self.log("weight", self.weight, on_epoch=True)


class Counting(Model):
    """Its validation keeps sums by hand."""

    def on_validation_epoch_start(self):
        self.right, self.sums = 0, torch.zeros(CLASSES)

    def validation_step(self, batch, batch_idx):
        logits = super().validation_step(batch, batch_idx)
        if batch_idx > 1:
            self.right += int((logits.argmax(1) == batch[1]).sum())
            self.sums += logits.sum(0)

    def on_validation_epoch_end(self):
        super().on_validation_epoch_end()
        self.log_dict({"right": float(self.right), "sums": self.sums.prod()})


class Paired(Model):
    def training_step(self, batch, batch_idx):
        return super().training_step(
            [torch.cat(pair) for pair in zip(*batch.values(), strict=True)], batch_idx
        )


class Tallying(Model):
    def __init__(self, net):
        super().__init__(net)
        self.tally = 0

    def training_step(self, batch, batch_idx):
        self.tally += 1
        self.latest_inputs = batch[0]
        return super().training_step(batch, batch_idx)


class ReadingItsTally(Tallying):
    def on_train_epoch_end(self):
        super().on_train_epoch_end()
        assert self.tally


class Annealing(nn.Module):
    def __init__(self):
        super().__init__()
        self.temperature = 1.0

    def forward(self, inputs):
        self.temperature *= 0.99
        return inputs / self.temperature


class Manual(Model):
    automatic_optimization = False


class Searching(Model):
    def configure_optimizers(self):
        return torch.optim.LBFGS(self.parameters())


class Twice(Model):
    def optimizer_step(self, epoch, batch_idx, optimizer, optimizer_closure):
        optimizer_closure()
        optimizer.step(optimizer_closure)


class Fetching(Model):
    def training_step(self, dataloader_iter):
        return self.loss_of(next(dataloader_iter)[0])[0]


class Sharded(Model):
    def configure_model(self):
        fully_shard(self.net)


class Recorder(pl.loggers.Logger):
    name, version = "recorder", 0

    def __init__(self):
        super().__init__()
        self.lines = []

    def log_hyperparams(self, *_):
        pass

    def log_metrics(self, metrics, step):
        self.lines.append({"step": step, **metrics})


class Interrupting(pl.Callback):
    """Only the last rank gets the signal."""

    def __init__(self, batch, number=signal.SIGTERM):
        self.batch, self.number = batch, number

    def on_train_batch_end(self, trainer, *_):
        if trainer.fit_loop.total_batch_idx == self.batch and not self.number:
            trainer.should_stop = True
        elif trainer.fit_loop.total_batch_idx == self.batch and trainer.global_rank == trainer.world_size - 1:
            os.kill(os.getpid(), self.number)


class Drifting(pl.Callback):
    def on_train_epoch_start(self, trainer, pl_module):
        pl_module.net[0].bias.data[0] += trainer.global_rank


class Slurm(pl.plugins.environments.TorchElasticEnvironment):
    """Asks for a requeue as Slurm's does, with a stand-in for scontrol on the path."""

    auto_requeue, requeue_signal = True, SLURMEnvironment().requeue_signal


def shuffled(**options):
    return DataLoader(Points(27, noise=options.pop("noise", 0)), 2, shuffle=True, **options)


def seeded():
    return shuffled(generator=torch.Generator().manual_seed(5))


def sliced():
    """Its sampler gives whole batches."""
    points = Points(27)
    batches = torch.utils.data.BatchSampler(torch.utils.data.RandomSampler(points), 2, False)
    return DataLoader(points, None, sampler=batches)


def held_out(**options):
    return DataLoader(Points(11, 1, options.pop("noise", 0)), 2, **options)


@dataclasses.dataclass
class Case:
    model: type = Model
    net: object = network
    train: object = shuffled
    validate: object = held_out
    more: object = dict
    """Makes further keywords for the trainer."""
    ours: dict = dataclasses.field(default_factory=dict)


def options(**named):
    return lambda: named


def callbacks(make, **named):
    return lambda: {"callbacks": make(), **named}


def lora():
    import peft  # It takes seconds.

    return peft.get_peft_model(network(), peft.LoraConfig(r=2, target_modules=["3"]))


def scaled():
    """It starts so high that the first steps overflow."""
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**40, backoff_factor=2.0**-15)
    return {"plugins": [pl.plugins.MixedPrecision("16-mixed", "cpu", scaler)]}


def noisy(*interruptions, workers=0, ours=None, **named):
    """With all that draws or keeps state, and validations in the middle of steps."""
    loading = {"noise": 0.1, "num_workers": workers}
    return Case(
        Averaging,
        lambda: network(nn.BatchNorm1d(6), nn.Dropout(0.3), nn.utils.spectral_norm(nn.Conv1d(6, 6, 1))),
        lambda: shuffled(**loading),
        lambda: held_out(**loading),
        callbacks(lambda: [Interrupting(*each) for each in interruptions], val_check_interval=7, **named),
        ours or {},
    )


def finding(name, *arguments):
    return Case(more=callbacks(lambda: [getattr(pl.callbacks, name)(*arguments)]))


PERSISTENT = {"num_workers": 1, "persistent_workers": True}
CASES = {
    "plain": Case(),
    "older": Case(OlderModel),
    "bf16": Case(more=options(precision="bf16-mixed")),
    "scaler": Case(more=scaled),
    "norm": Case(net=lambda: network(nn.BatchNorm1d(6))),
    "lora": Case(net=lora),
    "persistent": Case(train=lambda: shuffled(**PERSISTENT), validate=lambda: held_out(**PERSISTENT)),
    "sliced": Case(train=sliced),
    "seeded": Case(train=seeded),
    "stream": Case(train=lambda: DataLoader(Stream(), 2), more=options(max_steps=5)),
    "several": Case(
        Paired,
        train=lambda: CombinedLoader({"long": seeded(), "short": held_out(shuffle=True)}, "max_size_cycle"),
        validate=lambda: [held_out(), DataLoader(Points(5, 2), 2)],
    ),
    "limits": Case(more=options(limit_train_batches=12, limit_val_batches=0.7, val_check_interval=4)),
    "reloaded": Case(more=options(reload_dataloaders_every_n_epochs=2, max_epochs=3)),
    "overfit": Case(more=options(overfit_batches=7)),
    "trial": Case(more=options(fast_dev_run=True)),
    "hooked": Case(Hooked),
    "counting": Case(Counting),
    "plateau": Case(
        Plateau, more=callbacks(lambda: [pl.callbacks.EarlyStopping("val_loss", 9, 3)], max_epochs=9)
    ),
    "halves": Case(more=options(accumulate_grad_batches=2), ours={"global_batch_size": None}),
    "even": Case(more=options(accumulate_grad_batches=4), ours={"global_batch_size": None}),
    "dropout": noisy(),
    "workers": noisy(workers=2),
    "tree": noisy(ours={"sum_order": "tree"}),
    "unsized": noisy(ours={"global_batch_size": None}),
    "signal": noisy((16,)),
    "late_signal": noisy((6,)),
    "requeue": dataclasses.replace(
        noisy(), more=lambda: noisy((16, Slurm.requeue_signal), plugins=[Slurm()]).more()
    ),
    "timed": noisy((17, None)),
    "shorter": noisy(max_steps=2),
    "longer": noisy(max_steps=6),
    "larger": Case(ours={"global_batch_size": 12}),
    "odd": Case(ours={"global_batch_size": 9}),
    "unread": Case(Tallying),
    "tallying": Case(ReadingItsTally),
    "annealing": Case(net=lambda: network(Annealing())),
    "manual": Case(Manual, more=options(gradient_clip_val=None)),
    "lbfgs": Case(Searching),
    "twice": Case(Twice),
    "fetching": Case(Fetching),
    "sharded": Case(Sharded),
    "synced": Case(more=options(sync_batchnorm=True)),
    "clocked": Case(more=options(val_check_interval="00:00:10:00")),
    "split": Case(
        train=lambda: DataLoader(Points(8), 2, sampler=torch.utils.data.DistributedSampler(Points(8)))
    ),
    "drifting": Case(more=callbacks(lambda: [Drifting()])),
    "scheduled": finding("GradientAccumulationScheduler", {1: 2}),
    "rate_finder": finding("LearningRateFinder"),
    "size_finder": finding("BatchSizeFinder"),
}


class Data(pl.LightningDataModule):
    def __init__(self, case):
        super().__init__()
        self.case = case

    def train_dataloader(self):
        return self.case.train()

    def val_dataloader(self):
        return self.case.validate()


def make(kind, case, folder, saves):
    package = pytorch_lightning if case.model is OlderModel else pl
    ranks = int(os.environ.get("DEVICES", os.environ.get("WORLD_SIZE", 1)))
    named = {
        "default_root_dir": folder,
        "accelerator": "cpu",
        "max_epochs": 2,
        "gradient_clip_val": 0.5,
        "log_every_n_steps": 1,
        "logger": Recorder(),
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    if kind == "ours":
        named["strategy"] = RankwiseStrategy(**{"global_batch_size": 10} | case.ours)
        named["devices"] = int(os.environ.get("DEVICES", 1))  # torchrun's number prevails.
    else:
        named |= {"accumulate_grad_batches": 5, "devices": ranks}
    named |= case.more()
    moments = {
        "step{step}": {"every_n_train_steps": 1},
        "epoch{epoch}": {"save_on_train_epoch_end": True},
        "val{step}": {"monitor": "val_loss", "save_on_train_epoch_end": False},
    }
    named["callbacks"] = [
        *named.get("callbacks", ()),
        *(
            package.callbacks.ModelCheckpoint(
                folder, name, save_top_k=-1, auto_insert_metric_name=False, **when
            )
            for name, when in list(moments.items())[0 if saves else -1 :]
        ),
    ]
    return package.Trainer(**named)


def fit(kind, case, folder, checkpoint, saves):
    rank = int(os.environ.get("LOCAL_RANK", 0))
    pl.seed_everything(1 + rank * (kind == "ours"), workers=True)  # Rank 0's must prevail.
    model, passes = case.model(case.net()), []
    model.net.register_forward_pre_hook(lambda net, _: passes.append(net.training))
    trainer = make(kind, case, folder, saves)
    data = {"datamodule": Data(case)}
    if case.model is OlderModel:
        data = {"train_dataloaders": case.train(), "val_dataloaders": case.validate()}
    accumulation, logger = trainer.accumulate_grad_batches, trainer.logger
    trainer.fit(model, **data, ckpt_path=checkpoint)
    assert trainer.accumulate_grad_batches == accumulation
    if not trainer.fast_dev_run:
        trainer.save_checkpoint(Path(folder, "after.ckpt"))
    weights = {name: value.double().flatten().tolist() for name, value in model.state_dict().items()}
    return {
        "digest": hashlib.sha256(json.dumps(weights).encode()).hexdigest()[:16],
        "weights": weights,
        "logs": list(vars(logger).get("lines", ())),
        "steps": trainer.global_step,
        "best": Path(trainer.checkpoint_callbacks[-1].best_model_path).name,
        "passes": passes.count(True),
        "measurements": passes.count(False),
        "tested": trainer.test(model, held_out(), verbose=False),
        "predicted": [each.tolist() for each in trainer.predict(model, held_out())],
    }


def main(folder, *jobs):
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    if "RANK" in os.environ:
        os.environ.setdefault("TORCHELASTIC_RUN_ID", "forked")
    for job in jobs:
        kind, name, checkpoint = [*job.rstrip("+").split(":"), None][:3]
        origin = f"-{Path(checkpoint).parent.name}-{Path(checkpoint).stem}" if checkpoint else ""
        output = Path(folder, f"{kind}-{name}{origin}")
        try:
            result = fit(kind, CASES[name], str(output), checkpoint, job.endswith("+"))
        except SystemExit as stop:
            result = {"exit": stop.code}
        except Exception as error:
            if not type(error).__module__.startswith("rankwise"):
                raise
            result = {"error": str(error)}
        output.mkdir(parents=True, exist_ok=True)
        (output / f"result-{os.environ.get('LOCAL_RANK', 0)}.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
