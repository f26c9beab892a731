"""Which of a module's plain attributes are taken to carry over from one micro-batch into the next."""

import pytest
import torch
from torch import nn

from rankwise.integrations.counters import Counters


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls, self.length, self.mean, self.total = 0, 0, None, torch.zeros(())
        self.table, self.tally = torch.arange(4.0), 0

    def counts(self, x):
        self.calls += 1

    def forward(self, x):
        return x * self.calls + self.total

    def only_tallies(self, x):
        self.tally += len(x)

    def adds_in_place(self, x):
        self.total += x.sum()

    def averages(self, x):
        if self.mean is None:
            self.mean = x.mean()
        else:
            self.mean = 0.9 * self.mean + 0.1 * x.mean()

    def keeps_its_output(self, x):
        self.output = x + 1
        self.output = self.output.relu()

    def caches(self, x):
        if len(x) > self.length:
            self.length = len(x)

    def converts(self, x):
        self.table = self.table.to(x.dtype)


def refusals_of(method):
    layer, found = Layer(), []
    counters = Counters([layer], found.append)
    for length in 2, 3:
        counters.mark()
        getattr(layer, method)(torch.arange(length, dtype=torch.float64))
        counters.check()
    return found


@pytest.mark.parametrize(
    ("method", "name"), [("counts", "calls"), ("adds_in_place", "total"), ("averages", "mean")]
)
def test_what_is_computed_from_its_last_value_is_refused(method, name):
    assert f"changes Layer.{name}," in refusals_of(method)[-1]


@pytest.mark.parametrize("method", ["keeps_its_output", "caches", "converts", "only_tallies"])
def test_caches_and_what_nothing_reads_are_left_alone(method):
    assert refusals_of(method) == []
