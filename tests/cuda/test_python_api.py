"""rankwise.cuda. Each case runs in a process of its own, since a process keeps the first driver that it starts."""

import sys

import numpy as np
import pytest

import rankwise as rw
from harness import run
from rankwise import cuda
from rankwise.cuda import DeviceArray
from rankwise.errors import InvalidError, UnsupportedError

KEY = rw.Key(3)


def draws():
    assert cuda.is_available()
    assert cuda.describe(1) == ("Simulated GPU 1", 90, 13000)
    shard = rw.Mesh({"tp": 3}).shard((10, 33), [rw.Shard(1)], rank=1)
    ids = np.arange(10) * 2**40
    for dtype in "float32", "bfloat16":
        out = DeviceArray.empty(shard.local_shape, dtype, cuda.Stream(1))
        assert rw.random.normal(KEY, shard, std=0.02, out=out) is out
        expected = rw.random.normal(KEY, shard, std=0.02, dtype=dtype)
        assert out.to_numpy().tobytes() == expected.tobytes()

        key = cuda.fold_key(DeviceArray.copy_of(KEY, out.stream), 5)
        rw.random.dropout(key, out, 0.5, shard=shard, out=out, row_ids=DeviceArray.copy_of(ids, out.stream))
        expected = rw.random.dropout(KEY.fold(5), expected, 0.5, shard=shard, dtype=dtype, row_ids=ids)
        assert out.to_numpy().tobytes() == expected.tobytes()
    assert DeviceArray.empty((0, 3)).to_numpy().shape == (0, 3)
    assert DeviceArray.copy_of(np.array(5, ">i4")).to_numpy() == 5


def bad_input():
    host, device = np.zeros(4, np.float32), DeviceArray.empty((4,))
    key, elsewhere = DeviceArray.copy_of(KEY), DeviceArray.empty((4,), stream=cuda.Stream(1))
    for words, call in [
        (
            "not device memory",
            lambda: rw.random.uniform(KEY, out=DeviceArray(host.ctypes.data, "float32", (4,))),
        ),
        ("only one of x and out", lambda: rw.random.dropout(KEY, device, 0.5)),
        ("only one of x and out", lambda: rw.random.dropout(KEY, host, 0.5, out=device)),
        ("only one of out and row_ids", lambda: rw.random.uniform(KEY, out=device, row_ids=[1, 2, 3, 4])),
        ("give 64-bit integers", lambda: rw.random.uniform(KEY, out=device, row_ids=key)),
        ("the key is on a GPU", lambda: rw.random.uniform(key, (4,))),
        ("is not a key", lambda: rw.random.uniform(device, out=device)),
        ("contiguous", lambda: DeviceArray(device.address, "float32", (2,), (2,)).to_numpy()),
        ("another stream", lambda: cuda.digests({"a": device, "b": elsewhere})),
        ("no CUDA device 9", lambda: DeviceArray.empty((1,), stream=cuda.Stream(9))),
    ]:
        with pytest.raises(InvalidError, match=words):
            call()
    with pytest.raises(MemoryError, match="out of memory"):
        DeviceArray.empty((2**40,))


def digests_and_checkpoints(directory):
    values = rw.random.normal(KEY, (300, 7))
    device, loaded = DeviceArray.copy_of(values), DeviceArray.empty(values.shape)
    assert cuda.digests({"a": device, "b": values}) == dict.fromkeys("ab", rw.digest(values))
    assert rw.digest_tensors({"a": device.as_tensor()}) == rw.digest_tensors({"a": values})
    with rw.Store(directory) as store:
        store.save(1, {"model/w": device.as_tensor()})
    rw.Checkpoint(directory).read_into({"model/w": loaded.as_tensor()})
    assert np.array_equal(loaded.to_numpy(), values)


def timers():
    timed = rw.Timers()
    cuda.use_for_timers(timed)
    timed("draw").start()
    rw.random.uniform(KEY, out=DeviceArray.empty((4,)))
    timed("draw").stop()
    assert timed.line() == "time (ms) | draw: 2.00"


def no_driver():
    assert not cuda.is_available()
    with pytest.raises(UnsupportedError, match="no CUDA driver"):
        DeviceArray.empty((4,))


@pytest.mark.parametrize("case", ["draws", "bad_input", "timers"])
def test_on_the_double(on_the_double, case):
    run(sys.executable, __file__, case, env={**on_the_double, "PYTHONPATH": ":".join(sys.path)})


def test_digests_and_checkpoints(on_the_double, tmp_path):
    variables = {**on_the_double, "PYTHONPATH": ":".join(sys.path)}
    run(sys.executable, __file__, "digests_and_checkpoints", tmp_path, env=variables)


def test_without_a_driver(tmp_path):
    variables = {"RANKWISE_CUDA_DRIVER": tmp_path / "absent.so", "PYTHONPATH": ":".join(sys.path)}
    run(sys.executable, __file__, "no_driver", env=variables)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
