"""Scripts that version 0.1 resumed wrongly. As a program, run with that version, it saves them as fixtures."""

import contextlib
import copy
import shutil
from pathlib import Path

import torch

import rankwise.torch as rwt

FIXTURES = Path(__file__).parents[1] / "compat" / "fixtures" / "0.1.0" / "faulty"


def train(name, run_dir, **options):
    """Its arithmetic is exact, and so the same on any CPU."""
    with rwt.Run(micro_batch_size=1, train_iters=4, run_dir=run_dir, **options) as run:
        model, loose = torch.nn.ParameterDict({"weight": torch.zeros(2)}), torch.nn.Parameter(torch.zeros(()))
        best = {"weights": model.state_dict()}
        optimizer = torch.optim.SGD([model.weight, *[loose][: name == "loose_parameter"]], 0.5)
        run.attach(model=model, optimizer=optimizer, best=best)
        for step in run.steps([1.0, 2.0, 3.0]):
            for value in step:
                (value * (model.weight + loose)).sum().backward()
            optimizer.step()
            if step.index == 0:
                best["weights"] = copy.deepcopy(model.state_dict())
        return model.weight.tolist(), best["weights"]["weight"].tolist()


if __name__ == "__main__":
    FIXTURES.mkdir()
    with contextlib.chdir(FIXTURES):
        for name in "best_weights", "loose_parameter":
            train(name, name, exit_interval=2, trace=False)
            Path(name, "status.json").unlink()
            shutil.rmtree(Path(name, "lease"))
            shutil.rmtree(Path(name, "tensorboard"))
