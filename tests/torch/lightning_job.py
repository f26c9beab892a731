"""A job that Lightning's own launcher runs on two ranks. Each prints what rankwise made of it."""

import json

import pytorch_lightning as lightning
import torch

import rankwise as rw
import rankwise.torch as rwt
from rankwise.torch.data import DistributedSampler
from rankwise.torch.transport import process_group_comm


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.seen = []

    def train_dataloader(self):
        sampler = DistributedSampler(range(8), batch_size=2)
        return sampler.track(torch.utils.data.DataLoader(range(8), 2, sampler=sampler))

    def training_step(self, batch):
        self.seen += batch.tolist()
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())

    def on_train_end(self):
        with process_group_comm() as comm:
            seen = comm.allgather(self.seen).ravel().tolist()
        with rwt.Run(micro_batch_size=1, train_iters=1) as run:
            places = [rw.env.discover()[:5], [run.rank, run.world_size]]
        print(json.dumps([self.global_rank, *places, sorted(seen)]) + "\n", end="", flush=True)


lightning.Trainer(
    accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, use_distributed_sampler=False, barebones=True
).fit(Recorder())
