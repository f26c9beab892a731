"""A `Run` with what version 0.2 added to the formats: a blend's stages, serial sums, a tag and frozen weights.

Its arithmetic is exact on any CPU. As a program it records a stopped run, and its answers, in the fixtures.
"""

import contextlib
import json
import shutil
from pathlib import Path

import torch
from exact_run import noise, traced
from recording import FIXTURES, tidy

import rankwise as rw
import rankwise.torch as rwt

STEPS, EDIT, STOP = 6, 2, 3
SOURCES = {
    name: [f"{name} {n}" for n in range(size)] for name, size in (("web", 7), ("code", 3), ("math", 9))
}
FIRST = {"web": 0.7, "code": 0.3}
EDITED = {"code": 1, "math": 2}
# This stage lies after the stop, and brings back a source that the edit left out.
LATER = {32: {"web": 1, "math": 1}}


def train(run_dir, is_edited=True, **options):
    """The samples of each step, and the digest of the last state."""
    weights = {**dict.fromkeys(SOURCES, 0), **EDITED} if is_edited else FIRST
    blend = rw.Blend({name: (SOURCES[name], weights[name]) for name in weights}, LATER if is_edited else {})
    sizes = {"global_batch_size": 8, "micro_batch_size": 2, "train_iters": STEPS}
    saving = {
        "run_dir": run_dir,
        "save_interval": 1,
        "keep_last": 1,
        "async_save": True,
        "save_frozen": False,
    }
    read = []
    with rwt.Run(seed=3, sum_order="serial", **sizes, **saving, **options) as run:
        model = torch.nn.ParameterDict({"adapter": noise(5), "base": noise(4)})
        model["base"].requires_grad_(False)
        optimizer = torch.optim.SGD([model["adapter"]], 0.25, momentum=0.5)
        run.attach(model=model, optimizer=optimizer)
        for step in run.steps(blend):
            read.append([])
            for batch in step:
                read[-1] += batch
                model["adapter"].backward(noise(5))
                step.log(loss=noise())
            optimizer.step()
            optimizer.zero_grad()
            if step.index == 0:
                run.save(tag="best")
        return read, f"{run.digest():016x}"


def train_until(run_dir, **options):
    """From the start, with the edit on the way."""
    first, _ = train(run_dir, is_edited=False, exit_interval=EDIT)
    rest, digest = train(run_dir, allow_change=["data"], **options)
    return first + rest, digest


def record(folder):
    with contextlib.chdir(folder):
        read, digest = train_until("blended")
        answers = {"digest": digest, "samples": read, "trace": traced("blended")}
        shutil.rmtree("blended")
        train_until("blended", exit_interval=STOP)
        tidy(Path("blended"))
        Path("blended.json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    record(FIXTURES / rw.__version__)
