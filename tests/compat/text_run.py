"""A `Run` on text beside a label. As a program it records a stopped run in the fixtures of its rankwise."""

import contextlib
from pathlib import Path

import torch
from recording import FIXTURES, tidy

import rankwise as rw
import rankwise.torch as rwt


def rows_of(word):
    return [{"text": f"{word} {n}", "label": n % 2} for n in range(6)]


def train(run_dir, word="rain", **options):
    return train_on(run_dir, rows_of(word), **options)


def train_on(run_dir, rows, **options):
    """The batches that it trained on."""
    with rwt.Run(micro_batch_size=2, train_iters=3, run_dir=run_dir, **options) as run:
        run.attach(weight=torch.zeros(1))
        return [batch["text"] for step in run.steps(rows) for batch in step]


if __name__ == "__main__":
    with contextlib.chdir(FIXTURES / rw.__version__):
        train("text", exit_interval=1)
        tidy(Path("text"))
