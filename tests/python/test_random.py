import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from harness import run
from rankwise import random
from rankwise.errors import InvalidError
from rankwise.key import Key
from rankwise.mesh import FlatShard, Mesh, Partial, Replicate, Shard, StridedShard, TensorShard, ZigZagShard

KEY = Key(42).fold("weight", 7)
MESH = Mesh({"dp": 3, "tp": 2}, [[9, 4], [0, 7], [2, 5]])
DRAWS = {
    "bits": random.bits,
    "uniform": random.uniform,
    "normal": random.normal,
    "truncated_normal": random.truncated_normal,
    "bernoulli": random.bernoulli,
    "integers": lambda *arguments, **options: random.integers(*arguments, low=-5, high=1000, **options),
}


def test_keys_are_values():
    assert KEY == Key(np.int64(42)).fold("weight").fold(np.uint8(7)) == Key.from_words(KEY.words)
    assert KEY == pickle.loads(pickle.dumps(KEY)) == eval(repr(KEY))
    assert len({KEY, KEY.fold(), KEY.fold(1), KEY.fold("1"), KEY.fold("1\0")}) == 4
    assert_array_equal(KEY.stream(624, first=3), random.bits(KEY, 627)[3:])
    assert KEY.to_seed() == random.bits(KEY, (), dtype="uint64")


@pytest.mark.parametrize(
    "placements",
    [
        [Replicate(), Shard(1)],
        [Shard(0), Shard(0)],
        [StridedShard(0, 2), Shard(0)],
        [ZigZagShard(1), Shard(-1)],
        [Shard(2), Partial()],
        [FlatShard(), FlatShard()],
    ],
)
def test_every_shard_is_its_slice_of_the_whole(placements):
    shape = (7, 37, 2)
    for rank in 9, 4, 0, 7, 2, 5:
        shard = MESH.shard(shape, placements, rank)
        for draw in DRAWS.values():
            assert_array_equal(draw(KEY, shard), shard.take(draw(KEY, shape)), strict=True)
        x = random.normal(KEY.fold("x"), shape)
        assert_array_equal(
            random.dropout(KEY, shard.take(x), 0.3, shard=shard), shard.take(random.dropout(KEY, x, 0.3))
        )


def test_a_shard_of_a_huge_tensor_reads_its_own_words():
    shard = TensorShard((2**31, 2**31), [[(2**31 - 1, 2**31), (3, 4)], [(5, 9)]])
    expected = [KEY.stream(4, first=row * 2**31 + 5) for row in (2**31 - 1, 3)]
    assert_array_equal(random.bits(KEY, shard), expected)


@pytest.mark.parametrize(
    "view", [np.transpose, lambda a: a[::-1, 1::2], lambda a: a[2:5, 3:], lambda a: a[0, 0, ...]]
)
@pytest.mark.parametrize("name", DRAWS)
def test_out_may_have_any_strides(name, view):
    base = np.zeros((9, 70), DRAWS[name](KEY, 1).dtype)
    expected, out = base.copy(), view(base)
    view(expected)[...] = DRAWS[name](KEY, out.shape)
    assert DRAWS[name](KEY, out=out) is out
    assert_array_equal(base, expected)


def test_a_keyed_row_is_the_same_wherever_it_lies():
    ids = [[5, 2**64 - 1], [0, 5]]
    rows = [[random.normal(KEY.fold(number), 33) for number in pair] for pair in ids]
    assert_array_equal(random.normal(KEY, (2, 2, 33), row_ids=ids), rows)
    columns = TensorShard((2, 33), [None, [(7, 20)]])
    assert_array_equal(random.normal(KEY, columns, row_ids=ids[0]), np.array(rows[0])[:, 7:20])
    x = np.ones((2, 33))
    assert_array_equal(random.dropout(KEY, x, 0.5, row_ids=[8, 3])[1], random.dropout(KEY.fold(3), x[1], 0.5))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_dropout_in_place_backward_and_on_special_values(dtype):
    x = np.resize(np.array([1.5, -0.0, np.inf, np.nan, -2], dtype), (40, 25))
    kept = random.bits(KEY, x.shape, dtype="uint16") >= 2**15
    expected = np.where(kept, x * 2, 0).astype(dtype)
    assert random.dropout(KEY, x, 0.5).tobytes() == expected.tobytes()
    assert_array_equal(random.dropout(KEY, np.broadcast_to(np.ones(1, dtype), x.shape), 0.5), kept * 2)
    shifted = np.concatenate([x, x[:1]])
    assert_array_equal(random.dropout(KEY, shifted[:-1], 0.5, out=shifted[1:]), expected)
    assert random.dropout(KEY, x, 0.5, out=x) is x
    assert_array_equal(x, expected)


def test_a_raw_tensor_reaches_torchs_bfloat16():
    torch = pytest.importorskip("torch")
    tensor = torch.zeros(50, 30, dtype=torch.bfloat16).T
    raw = random.RawTensor(tensor.data_ptr(), str(tensor.dtype), tensor.shape, tensor.stride(), tensor.nbytes)
    random.normal(KEY, out=raw)
    expected = torch.from_numpy(random.normal(KEY, (30, 50))).bfloat16()
    assert torch.equal(tensor, expected)
    random.dropout(KEY, raw, 0.5, out=raw)
    assert torch.equal(
        tensor, torch.from_numpy(random.dropout(KEY, expected.float().numpy(), 0.5)).bfloat16()
    )


def test_thread_counts_and_concurrent_callers_agree():
    with ThreadPoolExecutor(4) as pool:
        fills = list(
            pool.map(lambda threads: random.normal(KEY, 2**20 + 3, threads=threads), [1, 0, 3, 1000])
        )
    assert len({fill.tobytes() for fill in fills}) == 1


def test_automatic_threads_honour_the_affinity_mask():
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("this process may use only one CPU")
    # Helpers' CPU time stays in the process's total, so it shows whether any ran.
    program = """
import os, time, numpy, rankwise.key, rankwise.random
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
out = numpy.ones(2**24, "float64")
for threads in 0, 4:
    process, own = time.process_time(), time.thread_time()
    rankwise.random.normal(rankwise.key.Key(0), out=out, threads=threads)
    print((time.thread_time() - own) / (time.process_time() - process))
"""
    output = run(sys.executable, "-c", program, env={"OPENBLAS_NUM_THREADS": 1}).stdout
    automatic, forced = map(float, output.split())
    assert automatic > 0.9 > forced


def test_the_variable_forces_a_kernel():
    program = (
        "import rankwise as rw, rankwise.random as r; print(r.normal(r.Key(1), 99).tolist(), rw.kernel())"
    )
    output = run(sys.executable, "-c", program, env={"RANKWISE_KERNEL": "portable"}).stdout
    assert output == f"{random.normal(Key(1), 99).tolist()} portable\n"
    refused = run(sys.executable, "-c", program, env={"RANKWISE_KERNEL": "sse9"}, check=False)
    assert 'RANKWISE_KERNEL names the kernel "sse9"' in refused.stderr


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda out: random.uniform(KEY, low=1, high=0, out=out), InvalidError, r"low \(1\) is above"),
        (lambda out: random.normal(KEY, std=float("nan"), out=out), InvalidError, "std is nan"),
        (lambda out: random.normal(KEY, std="1", out=out), TypeError, "str"),
        (lambda out: random.dropout(KEY, out, 1.5, out=out), InvalidError, "p is 1.5"),
        (lambda out: random.dropout(KEY, out, 0.5, shard=(3, 5)), InvalidError, r"x has shape \(3, 4\)"),
        (lambda out: random.dropout(KEY, [1, 2], 0.5), InvalidError, "cannot make int64"),
        (lambda out: random.uniform(KEY, (4, 4), out=out), InvalidError, r"needs \(4, 4\)"),
        (lambda out: random.uniform(KEY, dtype="float64", out=out), InvalidError, "holds float32"),
        (lambda out: random.uniform(KEY, 3, dtype="complex64"), InvalidError, "complex64"),
        (lambda out: random.uniform(KEY, out=out.view(">f4")), InvalidError, "byte-swapped"),
        (lambda out: random.uniform(KEY, out=np.broadcast_to(out, (3, 4))), InvalidError, "read-only"),
        (lambda out: random.uniform(KEY, out=[0.0]), TypeError, "is a list"),
        (
            lambda out: random.uniform(
                KEY, out=random.RawTensor(out.ctypes.data, "float32", [13], nbytes=48)
            ),
            InvalidError,
            "has 48 bytes",
        ),
        (lambda out: random.uniform(KEY, out=out, row_ids=[1, 2]), InvalidError, r"shape \(2,\)"),
        (lambda out: random.uniform(KEY, out=out, row_ids=[1, 2, -3]), InvalidError, "-3"),
        (lambda out: random.uniform(KEY, out=out, row_ids=[1, 2, 0.5]), InvalidError, "whole numbers"),
        (lambda out: random.uniform(KEY, out=out, threads=-2), InvalidError, "threads is -2"),
        (lambda out: random.uniform(42, out=out), TypeError, "42 is not a key"),
        (lambda out: random.uniform(KEY), InvalidError, "nothing to fill"),
        (lambda out: random.uniform(KEY, (2, -1)), InvalidError, r"\(2, -1\)"),
        (lambda out: random.uniform(KEY, (1,) * 17), InvalidError, "16 dimensions"),
        (lambda out: random.integers(KEY, 3), InvalidError, "empty"),
        (lambda out: random.integers(KEY, 3, 0, 2**63 + 1), InvalidError, "int64 cannot hold"),
        (lambda out: random.integers(KEY, 3, -1, 1, dtype="uint8"), InvalidError, "uint8 cannot hold"),
        (lambda out: Key(2**64), InvalidError, str(2**64)),
        (lambda out: KEY.fold(-1), InvalidError, "-1"),
        (lambda out: KEY.fold(0.5), TypeError, "0.5"),
        (lambda out: KEY.for_shard(MESH, [Shard(0), Shard(1)], 1), InvalidError, "1"),
        (lambda out: Key.from_words([1, 2, 3]), InvalidError, "four numbers"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(call, error, message):
    out = np.full((3, 4), 7, np.float32)
    with pytest.raises(error, match=message):
        call(out)
    assert (out == 7).all()
