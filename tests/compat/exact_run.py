"""A `Run` whose arithmetic is exact on any CPU, so that its bits are rankwise's alone.

As a program it records the answers, and a stopped run, in the fixtures of the rankwise that it imports.
"""

import contextlib
import json
import random
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from recording import FIXTURES, tidy

import rankwise as rw
import rankwise.torch as rwt

TRACED = "indices", "contents", "loss", "gradients"
STEPS, STOP = 4, 2


def draws():
    """What each global generator gives next."""
    return [
        torch.initial_seed(),
        torch.randint(2**24, ()).item(),
        np.random.randint(2**24),
        random.getrandbits(24),
    ]


def noise(*shape):
    """Of mixed size, so that the order of a sum shows in its bits."""
    return torch.randint(-(2**20), 2**20, shape) / 2.0 ** torch.randint(16, 28, shape)


class Samples:
    def __len__(self):
        return 11

    def __getitem__(self, index):
        return index, draws()


def collate(samples):
    return {"samples": samples, "collate": draws()}


def train(run_dir, **options):
    """The draws at each place where the run seeds, and the digest of the last state."""
    with rwt.Run(
        seed=9, global_batch_size=10, micro_batch_size=2, train_iters=STEPS, run_dir=run_dir, **options
    ) as run:
        seen = {"start": draws()}
        kinds = {"f32": torch.float32, "f64": torch.float64, "bf16": torch.bfloat16}
        model = torch.nn.ParameterDict({name: noise(7).to(dtype) for name, dtype in kinds.items()})
        model["transposed"], model["unused"] = noise(3, 5).T, noise(2)
        # Products by powers of two round alike, fused or not.
        optimizer = torch.optim.SGD(model.parameters(), 0.25, momentum=0.5)
        run.attach(model=model, optimizer=optimizer)
        for step in run.steps(Samples(), collate_fn=collate):
            seen[f"step {step.index}"] = [step.key.to_seed(), *draws()]
            for turn in range(2):
                for number, batch in zip(step.batch.microbatches, step, strict=True):
                    seen[f"step {step.index} pass {turn} micro-batch {number}"] = [batch, draws()]
                    for name in *kinds, "transposed":
                        model[name].backward(noise(*model[name].shape).to(model[name].dtype))
                    step.log(loss=noise())
                seen[f"step {step.index} after pass {turn}"] = draws()
                optimizer.step()
        seen["end"] = draws()
        run.evaluate(
            Samples(),
            lambda batch: seen.setdefault("evaluate", []).append([batch, draws()]) or {},
            collate_fn=collate,
        )
        return json.loads(json.dumps(seen)), f"{run.digest():016x}"


def traced(run_dir):
    lines = (Path(run_dir) / "trace.jsonl").read_text().splitlines()
    return [{field: json.loads(line)[field] for field in TRACED} for line in lines]


def record(folder):
    with contextlib.chdir(folder):
        seen, digest = train("exact")
        answers = {"digest": digest, "trace": traced("exact"), "draws": seen}
        shutil.rmtree("exact")
        train("exact", exit_interval=STOP)
        tidy(Path("exact"))
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in answers.items())
        Path("exact.json").write_text("{" + ",\n".join(lines) + "}\n")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        train(sys.argv[1])
    else:
        record(FIXTURES / rw.__version__)
