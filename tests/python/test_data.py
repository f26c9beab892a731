import itertools
import json
import pickle
import random
import tracemalloc

import numpy as np
import pytest

from harness import read_vectors
from rankwise import data
from rankwise.data import Permutation, Sampler
from rankwise.errors import InvalidError, LimitError, MismatchError
from rankwise.key import Key
from rankwise.schedule import Schedule

KEY = Key(42)


def philox(counter, key):
    (c0, c1, c2, c3), (k0, k1) = counter, key
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(0xD2511F53 * c0, 2**32), divmod(0xCD9E8D57 * c2, 2**32)
        c0, c1, c2, c3 = high1 ^ c1 ^ k0, low1, high0 ^ c3 ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return c0, c1, c2, c3


def reference(words, size, x):
    """The definition in docs/formats.md, in Python's own integers."""

    def mix(half, round_key):
        y = (half ^ round_key) * 0x85EBCA6B % 2**32
        y = (y ^ y >> 16) * 0xC2B2AE35 % 2**32
        return y ^ y >> 16

    keys = [word for block in range(3) for word in philox((block, 0, *words[2:]), words[:2])]
    bits = max(8, (size - 1).bit_length())
    low_size, high_size = 2 ** (bits // 2), 2 ** (bits - bits // 2)
    while True:
        high, low = divmod(x, low_size)
        for r in range(0, 12, 2):
            high = (high + mix(low, keys[r])) % high_size
            low = (low + mix(high, keys[r + 1])) % low_size
        x = high * low_size + low
        if x < size:
            return x


def test_the_permutation_follows_its_definition():
    rng = random.Random(0)
    for bits in range(1, 64):
        for size in 2 ** (bits - 1), 2**bits - 1, rng.randrange(2 ** (bits - 1), 2**bits):
            key = KEY.fold(size)
            entries = [0, size - 1, *(rng.randrange(size) for _ in range(9))]
            expected = [reference(key.words, size, entry) for entry in entries]
            assert Permutation(size, key)[entries].tolist() == expected


def test_known_answers():
    rows = read_vectors("data_order.tsv")
    assert {row["function"] for row in rows} == {"permutation", "index", "sample", "microbatch", "worker"}
    for row in rows:
        seed, arguments = int(row["seed"]), [int(word) for word in row["arguments"].split()]
        match row["function"]:
            case "permutation":
                found = Permutation(arguments[0], Key(seed))[arguments[1]]
            case "index":
                found = data.sample_indices(Key(seed), *arguments, 1)[0]
            case "sample":
                found = data.sample_key(Key(seed), *arguments).to_seed()
            case "microbatch":
                found = data.microbatch_key(Key(seed), *arguments).to_seed()
            case "worker":
                found = data.worker_seed(seed, *arguments)
        assert found == int(row["result"]), row


def test_keys_follow_their_paths():
    assert data.epoch_key(KEY, 3) == data.epoch_key(42, 3) == KEY.fold("rankwise.epoch", 3)
    assert data.sample_key(KEY, 2**40) == KEY.fold("rankwise.sample", 2**40)
    assert data.microbatch_key(KEY, 8) == KEY.fold("rankwise.microbatch", 8)
    assert data.worker_key(42, 1, 2, 3) == KEY.fold("rankwise.worker", 1, 2, 3)


def test_a_permutation_indexes_like_an_array():
    permutation = Permutation(5000, KEY)
    table = np.array([permutation[entry] for entry in range(5000)])
    assert list(permutation) == np.asarray(permutation).tolist() == table.tolist()
    slices = [
        np.s_[:],
        np.s_[7:7],
        np.s_[9:2],
        np.s_[-3:],
        np.s_[::-7],
        np.s_[1 : 10**9 : 10**30],
        np.s_[:0:-1],
    ]
    arrays = [[], [-1, 0, 0], np.array([[1, 2], [3, 4]], np.uint8).T]
    for entries in [-1, np.int16(5), *slices, *arrays]:
        np.testing.assert_array_equal(permutation[entries], table[entries], strict=not np.isscalar(entries))
    assert permutation.index(table[1234]) == 1234
    assert (4999 in permutation, 5000 in permutation) == (True, False)
    assert list(Permutation(0, KEY)) == Permutation(0, KEY)[::-1].tolist() == []
    assert permutation == pickle.loads(pickle.dumps(permutation)) == eval(repr(permutation))
    assert permutation != Permutation(5000, 43)


def test_a_large_permutation_looks_shuffled():
    size = 10**12
    values = Permutation(size, KEY)[: 2**18]
    for pairs in np.stack([values[:-1], values[1:]]) * 64 // size, np.stack([values[:-1], values[1:]]) % 64:
        counts = np.bincount(pairs[0] * 64 + pairs[1], minlength=4096)
        assert abs(counts.var() / counts.mean() - 1) < 0.1


def test_seeds_and_epochs_do_not_trade_places():
    assert data.sample_indices(0, 100, 100, 100).tolist() != data.sample_indices(1, 100, 0, 100).tolist()


SCHEDULE = Schedule(micro_batch_size=2, global_batch_size=12, rampup=(4, 4, 40))


def in_order(microbatches):
    return [index for _, indices in sorted(microbatches) for index in indices]


@pytest.mark.parametrize("world_size", [1, 2, 5, 7])
def test_epochs_on_any_layout_read_one_unbroken_order(world_size):
    read = []
    for rank in range(world_size):
        sampler = Sampler(range(25), KEY, SCHEDULE, rank=rank, world_size=world_size)
        for epoch in range(4):
            sampler.set_epoch(epoch)
            microbatches = list(sampler.microbatches())
            assert list(sampler) == sampler.indices().tolist() == in_order(microbatches)
            assert len(sampler) == 2 * len(microbatches)
            read += microbatches
    order = in_order(read)
    assert 100 <= len(order) < 112
    assert order == data.sample_indices(KEY, 25, 0, len(order)).tolist()
    assert all(sorted(order[first : first + 25]) == list(range(25)) for first in range(0, 100, 25))


def test_a_resume_on_other_ranks_neither_repeats_nor_skips():
    read = [
        batch for rank in range(4) for batch in Sampler(50, KEY, rank=rank, world_size=4).microbatches(68)
    ]
    state = json.loads(json.dumps(Sampler(50, KEY, world_size=4).state_dict(consumed=68)))
    for rank in range(3):
        sampler = Sampler(50, KEY, rank=rank, world_size=3)
        sampler.load_state_dict(state)
        for epoch in range(sampler.epoch, 4):
            sampler.set_epoch(epoch)
            read += pickle.loads(pickle.dumps(sampler)).microbatches()
    assert in_order(read) == data.sample_indices(KEY, 50, 0, 200).tolist()
    with pytest.raises(MismatchError, match="size is 50, but this one's is 51"):
        Sampler(51, KEY).load_state_dict(state)


def test_without_a_shuffle_or_a_schedule_ranks_take_turns():
    assert list(Sampler(10, rank=3, world_size=4, shuffle=False)) == [3, 7, 1]


def test_an_iterator_outlives_its_sampler_in_little_memory():
    tracemalloc.start()
    indices = iter(Sampler(10**15, KEY, consumed=10**14))
    last = next(itertools.islice(indices, 50_000, None))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert last == Permutation(10**15, data.epoch_key(KEY, 0))[10**14 + 50_000]
    assert peak < 2**20


def test_a_real_loader_gives_the_micro_batches():
    torch_data = pytest.importorskip("torch.utils.data")
    sampler = Sampler(25, KEY, SCHEDULE, rank=1, world_size=2)
    loader = torch_data.DataLoader(range(25), batch_size=2, sampler=sampler, num_workers=1)
    expected = [indices for _, indices in sampler.microbatches()]
    assert [batch.tolist() for batch in loader] == expected
    assert len(loader) == len(expected) > 0


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Permutation(-1, KEY), InvalidError, "-1 is out of range"),
        (lambda: Permutation(2**63, KEY), LimitError, "9223372036854775808"),
        (lambda: Permutation(1e3, KEY), TypeError, "float"),
        (lambda: Permutation(5, KEY)[5], IndexError, "entry 5"),
        (lambda: Permutation(5, KEY)[[0, -6]], IndexError, "entry -6"),
        (lambda: Permutation(5, KEY)[np.array([2**64 - 1], np.uint64)], IndexError, "18446744073709551615"),
        (lambda: Permutation(5, KEY)[1.0], TypeError, "float"),
        (lambda: Permutation(5, KEY)[[True, False]], TypeError, "bool"),
        (lambda: Permutation(5, KEY).index(5), InvalidError, "5 is outside"),
        (lambda: Sampler([], KEY), InvalidError, "0 samples"),
        (lambda: Sampler(5, KEY, rank=2, world_size=2), InvalidError, "rank 2 of 2"),
        (lambda: Sampler(5, KEY, world_size=0), InvalidError, "rank 0 of 0"),
        (lambda: Sampler(5, KEY, 8), TypeError, "Schedule"),
        (lambda: Sampler(5, KEY, consumed=-1), InvalidError, "-1"),
        (lambda: data.worker_seed(-1, 0, 0, 0), InvalidError, "seed is -1"),
        (lambda: data.worker_seed(0, 0, 0, -1), InvalidError, "worker -1"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
