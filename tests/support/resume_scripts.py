"""Parts of the scripts that the tests of a resume stop and start again."""

import copy

import torch
from torch.optim import lr_scheduler

import rankwise as rw
from run_scenarios import Noisy, loss_of, network, open_run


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


def assert_a_resume_changes_nothing(script, folder):
    results = []
    for name, options in (
        ("whole", {}),
        ("cut", {"exit_interval": 3}),
        ("cut", {"exit_interval": 4}),
        ("cut", {}),
    ):
        with open_run(folder / name, **options) as run:
            results.append(script(run))
    assert results[-1] == results[0]
