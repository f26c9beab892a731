"""Gradient accumulation as anyone would write it on one process. It must never import rankwise."""

import hashlib

import torch
from torch import nn

STEPS, MICROBATCHES, MICRO = 6, 5, 4
_INPUTS = torch.randn(47, 6, generator=torch.Generator().manual_seed(1))
DATASET = [(row, row[:2].sin()) for row in _INPUTS]


class Model(nn.Module):
    """One layer serves only some micro-batches, one norm is called twice, and one layer is never used."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(2)
        self.first, self.norm = nn.Linear(6, 16), nn.BatchNorm1d(16, momentum=0.3)
        self.sometimes = nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(16, momentum=None))
        self.unused, self.last = nn.Linear(3, 3), nn.Linear(16, 2)

    def forward(self, x):
        hidden = self.norm(self.first(x)).tanh()
        if x[0, 0] > 0:
            hidden = hidden + self.sometimes(hidden)
        return self.last(self.norm(hidden))


def build():
    model = Model()
    return model, torch.optim.AdamW(model.parameters(), 0.01)


def backward(model, x, y):
    (nn.functional.mse_loss(model(x), y) / MICROBATCHES).backward()


def update(model, optimizer):
    nn.utils.clip_grad_norm_(model.parameters(), 0.5)
    optimizer.step()
    optimizer.zero_grad()


def hashes(model):
    return {
        name: hashlib.sha256(value.numpy().tobytes()).hexdigest()
        for name, value in model.state_dict().items()
    }


def train():
    model, optimizer = build()
    samples = DATASET * (STEPS * MICROBATCHES * MICRO // len(DATASET) + 1)
    batches = iter(torch.utils.data.DataLoader(samples, MICRO))
    for _ in range(STEPS):
        for _ in range(MICROBATCHES):
            backward(model, *next(batches))
        update(model, optimizer)
    return hashes(model)
