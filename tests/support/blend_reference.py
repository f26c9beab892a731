"""A blend's order as the manual defines it, a position at a time and in Python's own numbers."""

import math
from fractions import Fraction

from rankwise.data import Permutation
from rankwise.key import Key


def whole_weights(weights):
    scale = Fraction(2) ** (100 - math.frexp(max(weights.values()))[1])
    fine = {name: math.ceil(Fraction(weight) * scale) for name, weight in weights.items() if weight}
    shift = max(sum(fine.values()).bit_length() - 62, 0)
    return {name: -(-weight // 2**shift) for name, weight in fine.items()}


def descend(whole, k):
    """The source of a stage's position k, and how many of the stage's positions it has had before."""
    names = sorted(whole, key=str.encode)
    while len(names) > 1:
        half = names[: len(names) // 2]
        left, total = sum(whole[name] for name in half), sum(whole[name] for name in names)
        before, after = ((count * left + total // 2) // total for count in (k, k + 1))
        names, k = (half, before) if after > before else (names[len(half) :], k - before)
    return names[0], k


def sample(seed, name, size, count):
    """The index and the epoch of a source that has been read `count` times."""
    key = Key(seed).fold("rankwise.source", name) if name else Key(seed)
    epoch, entry = divmod(count, size)
    return Permutation(size, key.fold("rankwise.epoch", epoch))[entry], epoch


def order(seed, sizes, stages, count):
    """(name, index, epoch) for the first `count` positions. `stages` has weights by their first position."""
    read, whole, start = dict.fromkeys(sizes, 0), None, 0
    for position in range(count):
        if position in stages and shares(whole_weights(stages[position])) != shares(whole or {}):
            whole, start = whole_weights(stages[position]), position
        name, _ = descend(whole, position - start)
        yield name, *sample(seed, name, sizes[name], read[name])
        read[name] += 1


def shares(weights):
    total = sum(map(Fraction, weights.values()))
    return {name: Fraction(weight) / total for name, weight in weights.items() if weight}


class Labelled:
    """A data set whose samples say what they are."""

    def __init__(self, label, size, **attributes):
        self.label, self.size = label, size
        vars(self).update(attributes)

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.label, range(self.size)[index]
