"""Scripts composed from seeded choices of ingredients. As a program, it runs the starts in a file on its ranks."""

import collections
import copy
import itertools
import json
import random
import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn.utils import parametrizations
from torch.optim import lr_scheduler

import rankwise as rw
import rankwise.torch as rwt
from run_scenarios import Noisy, open_run

STEPS = 5


class Cache(nn.Module):
    """It grows with the longest input so far, and its length is Python state, as a rotary cache's is."""

    def __init__(self):
        super().__init__()
        self.length = 0
        self.register_buffer("table", torch.zeros(0), persistent=False)

    def forward(self, x):
        length = 6 + int(x.abs().sum())
        if length > self.length:
            self.length, self.table = length, torch.arange(length).cos()
        return x + self.table[length - 6 : length]


class Codebook(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(6))

    def forward(self, x):
        self.mean.data.lerp_(x.detach().mean(0), 0.1)
        return x - self.mean


class Masked(nn.Linear):
    def forward(self, x):
        self.weight.data.tril_()
        return super().forward(x)


class Sometimes(nn.BatchNorm1d):
    def forward(self, x):
        return super().forward(super().forward(x)) if x.sum() > 0 else x


LAYERS = {
    "dropout": lambda: nn.Dropout(0.2),
    "batch norm": lambda: nn.BatchNorm1d(6),
    "cumulative batch norm": lambda: nn.BatchNorm1d(6, momentum=None),
    "batch norm, twice or never": lambda: Sometimes(6),
    "instance norm": lambda: nn.Sequential(
        nn.Unflatten(1, (2, 3)), nn.InstanceNorm1d(2, track_running_stats=True), nn.Flatten()
    ),
    "spectral norm": lambda: parametrizations.spectral_norm(nn.Linear(6, 6)),
    "hooked spectral norm": lambda: nn.utils.spectral_norm(nn.Linear(6, 6)),
    "growing cache": Cache,
    "codebook": Codebook,
    "masked weight": lambda: Masked(6, 6),
}
OPTIMIZERS = {
    "SGD": lambda groups: torch.optim.SGD(groups, 0.01, momentum=0.9),
    "AdamW": lambda groups: torch.optim.AdamW(groups, 0.01),
    "Adagrad": lambda groups: torch.optim.Adagrad(groups, 0.01),
}
HABITS = [
    "best weights",
    "average",
    "loose parameter",
    "parameter in a dict",
    "history",
    "unfreezing",
    "scheduler",
    "second pass",
    "two passes, one update",
    "gradient penalty",
    "inner optimizer",
    "own generator",
    "evaluation",
    "counter in the pass",
    "loose scheduler",
    "loose optimizer",
    "late initialisation",
]
REFUSED_ON_SEVERAL = {"codebook", "masked weight", "counter in the pass"}
REFUSED_IF_SAVING = {"loose scheduler", "loose optimizer", "late initialisation"}
STOPS = "interval", "request", "break", "break at the top", "islice"


def choose(seed):
    choices = random.Random(seed)
    chosen = [*choices.sample(list(LAYERS), 2), *choices.sample(HABITS, 5)]
    # Most scripts are to be served, or the refusals would hide the rest.
    refused = REFUSED_ON_SEVERAL | REFUSED_IF_SAVING
    return {
        "seed": seed,
        "has": [name for name in chosen if name not in refused or choices.random() < 0.4],
        "optimizer": choices.choice(list(OPTIMIZERS)),
        "microbatches": choices.choice([2, 3, 5]),
        "stop": choices.choice(STOPS),
        "stop_after": choices.randrange(1, STEPS),
        "ranks": [choices.randint(1, 3), choices.randint(1, 3)],
    }


def _meta_loss(model, x):
    fast = nn.Linear(6, 6)
    inner = torch.optim.Adam(fast.parameters(), 0.1)
    for _ in range(2):
        inner.zero_grad()
        fast(x).square().mean().backward()
        inner.step()
    return model(fast(x).detach()).square().mean()


def _script(run, plan, stop):
    has = plan["has"]
    layers = [LAYERS[name]() for name in has if name in LAYERS]
    model, critic = nn.Sequential(nn.Linear(6, 6), *layers, nn.Tanh(), nn.Linear(6, 3)), nn.Linear(3, 1)
    scale, shift = (
        nn.Parameter(torch.ones(()), "loose parameter" in has),
        nn.Parameter(torch.zeros(3, 2).T, "parameter in a dict" in has),
    )
    model[0].requires_grad_("unfreezing" not in has)
    optimizer = OPTIMIZERS[plan["optimizer"]]([*model.parameters(), scale, shift])
    second = torch.optim.Adam(critic.parameters(), 0.01)
    history, by_step, average = (
        [],
        collections.defaultdict(list),
        copy.deepcopy(critic if "hooked spectral norm" in has else model),
    )
    notes = {"history": history, "by_step": by_step, "shift": shift, "seen": 0, "best": model.state_dict()}
    state = {"model": model, "critic": critic, "second": second, "notes": notes, "average": average}
    state |= {} if "loose optimizer" in has else {"optimizer": optimizer}
    schedulers = {
        name: lr_scheduler.StepLR(optimizer if name == "scheduler" else second, 2, 0.5)
        for name in has
        if "scheduler" in name
    }
    run.attach(**state, **({"scheduler": schedulers["scheduler"]} if "scheduler" in has else {}))
    if "late initialisation" in has:
        nn.init.orthogonal_(model[-1].weight)

    def forward(x):
        return model(x) * scale + shift

    steps = run.steps(Noisy())
    for step in itertools.islice(steps, plan["stop_after"]) if stop == "islice" else steps:
        if (stop, step.index) == ("break at the top", plan["stop_after"]):
            break
        noise = (
            torch.rand((), generator=torch.Generator().manual_seed(step.key.to_seed()))
            if "own generator" in has
            else 0
        )
        if "second pass" in has:
            for x, _ in step:
                critic(forward(x)).square().mean().backward()
            second.step()
        for _ in range(1 + ("two passes, one update" in has)):
            for x, y in step:
                notes["seen"] += "counter in the pass" in has
                output = forward(x.requires_grad_() + noise)
                loss = nn.functional.cross_entropy(output, y) + critic(output).mean() * (
                    1 + notes["seen"] / 100
                )
                if "gradient penalty" in has:
                    loss = loss + torch.autograd.grad(output.sum(), x, create_graph=True)[0].square().mean()
                if "inner optimizer" in has:
                    loss = loss + _meta_loss(model[-1], x.detach())
                loss.backward()
                step.log(loss=loss)
        optimizer.step()
        if "loose scheduler" in has:
            second.step()
        for scheduler in schedulers.values():
            scheduler.step()
        if "average" in has:
            for ours, theirs in zip(
                average.parameters(),
                (critic if "hooked spectral norm" in has else model).parameters(),
                strict=True,
            ):
                ours.data.lerp_(theirs.data, 0.1)
        if "history" in has:
            history.append(step.metrics["loss"])
            by_step[step.index % 2].append(step.index)
        if "evaluation" in has and "codebook" not in has and "masked weight" not in has:
            history.append(
                run.evaluate(Noisy(), lambda batch: {"mean": model(batch[0]).mean()}, batch_size=9)["mean"]
            )
        if step.index == 1:
            model[0].requires_grad_(True)
            if "best weights" in has:
                notes["best"] = {name: value.clone() for name, value in model.state_dict().items()}
        if step.index + 1 == plan["stop_after"] and stop == "request":
            run.stop()
        if step.index + 1 == plan["stop_after"] and stop == "break":
            break
    return [run.digest(), scale.item(), history, list(by_step.items())]


def start(plan, run_dir=None, stops=False):
    """What the script ends on, or why it was refused."""
    stop = plan["stop"] if stops else None
    options = {"exit_interval": plan["stop_after"]} if stop == "interval" else {}
    try:
        with open_run(
            run_dir,
            seed=plan["seed"],
            train_iters=STEPS,
            global_batch_size=2 * plan["microbatches"],
            bind="none",
            **options,
        ) as run:
            result = _script(run, plan, stop)
    except rw.Error as error:
        return {"refused": str(error)}
    return json.loads(json.dumps({"result": result, "step": run.progress.step}))


if __name__ == "__main__":
    path = Path(sys.argv[1])
    rwt.init_process_group("gloo")
    results = [start(*arguments) for arguments in json.loads(path.read_text())]
    if rwt.get_rank() == 0:
        path.with_suffix(".out").write_text(json.dumps(results))
