import json
import logging
import os
import pickle
import socket
import sys

import numpy as np
import pytest

import harness
from rankwise import errors, state
from rankwise.checkpoint import Checkpoint, DeviceTensor, LocalTensor, Store, lease_holder, saved_steps
from rankwise.mesh import TensorShard

DTYPES = [
    "float16",
    "float32",
    "float64",
    "bool",
    *(f"{u}int{b}" for u in ("", "u") for b in (8, 16, 32, 64)),
]


def flip_last_byte(run_dir, step):
    path = run_dir / "checkpoints" / f"step-{step:09}" / "rank-00000.safetensors"
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)


def save_steps(run_dir, *steps):
    with Store(run_dir) as store:
        for step in steps:
            store.save(step, {"model/w": np.full(4, step)})


def test_arrays_and_their_facts_come_back(tmp_path):
    grid = np.arange(24).reshape(2, 3, 4)
    arrays = {f"model/{dtype}": grid.astype(dtype) for dtype in DTYPES}
    arrays |= {"odd/strided": grid[:, ::2].T, "odd/scalar": np.float32(3), "odd/empty": np.zeros((0, 2))}
    arrays['odd/é "\n'] = grid.astype(">i4")
    metadata = {"huge": 2**80, "tenth": 0.1, "text": "é\0"}
    with Store(tmp_path) as store:
        assert store.resume() is None and store.newest_step is None
        store.save(7, arrays, samples=2**40, seed=2**64 - 1, schedule="0:8 1K:16", metadata=metadata)
        assert store.newest_step == 7
    saved = pickle.loads(pickle.dumps(Checkpoint(tmp_path)))
    assert (saved.step, saved.samples, saved.seed, saved.schedule) == (7, 2**40, 2**64 - 1, "0:8 1K:16")
    assert saved.metadata == metadata
    assert list(saved.tensors) == list(arrays)
    for name, array in arrays.items():
        np.testing.assert_array_equal(saved.read(name), array.astype(array.dtype.name), strict=True)
    shard = TensorShard(grid.shape, [None, [(2, 3), (0, 1)], (1, 3)])
    np.testing.assert_array_equal(saved.read("model/int8", shard), grid[:, [2, 0], 1:3])


def test_raw_memory_is_saved_under_a_type_that_numpy_lacks(tmp_path):
    bits = np.array([[0x3F80, 0xC000]], np.uint16)
    with Store(tmp_path) as store:
        store.save(1, {"model/w": LocalTensor(bits.tobytes(), (1, 2), dtype="bfloat16")})
    saved, memory = Checkpoint(tmp_path), bytearray(4)
    assert (saved.tensors["model/w"].dtype, saved.tensors["model/w"].shape) == ("bfloat16", (1, 2))
    saved.read_into({"model/w": LocalTensor(memory, (1, 2), dtype="bfloat16")})
    assert memory == bits.tobytes()
    np.testing.assert_array_equal(saved.read("model/w"), bits, strict=True)


def test_nested_state_keeps_its_arrays_as_tensors(tmp_path):
    original, tensors = {"state": {0: {"exp_avg": np.ones(3)}}, "betas": (0.9, 0.99)}, {}
    tree = state.encode(original, "optimizer", tensors.__setitem__)
    with Store(tmp_path) as store:
        store.save(1, tensors, metadata=tree)
    saved = Checkpoint(tmp_path)
    assert list(saved.tensors) == ["optimizer/state/0/exp_avg"]
    assert repr(state.decode(saved.metadata, lambda name, _: saved.read(name))) == repr(original)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"tensors": {"m/w": [1.0]}}, TypeError, '"m/w" is a list'),
        ({"tensors": {"m/w": np.array([1j])}}, errors.InvalidError, "complex128"),
        ({"tensors": {"m/w": LocalTensor(np.ones((2, 3)), (3, 2))}}, errors.InvalidError, r"\(2, 3\)"),
        ({"tensors": {"m/w": LocalTensor(b"abc", (2,), dtype="bfloat16")}}, errors.InvalidError, "3 bytes"),
        ({"tensors": {"m/w": LocalTensor(b"ab", (1,), dtype="half")}}, errors.InvalidError, '"half"'),
        ({"metadata": float("nan")}, errors.InvalidError, "state.encode"),
        ({"step": -1}, errors.InvalidError, "-1"),
    ],
)
def test_bad_saves_are_refused(tmp_path, arguments, error, message):
    with Store(tmp_path) as store, pytest.raises(error, match=message):
        store.save(**{"step": 1, "tensors": {}, **arguments})
    assert saved_steps(tmp_path) == []


def test_reading_into_memory_that_would_not_change_is_refused(tmp_path):
    save_steps(tmp_path, 1)
    frozen = np.frombuffer(bytes(32), np.int64)
    for target in (frozen, np.zeros(8, np.int64)[::2], np.zeros(4, ">i8"), np.int64(0)):
        with pytest.raises(errors.InvalidError, match="in place"):
            Checkpoint(tmp_path).read_into({"model/w": target})


def on_fake_device(array, hosts):
    memory = array.reshape(-1).view(np.uint8)

    def to_host(offset, host):
        hosts.append(host)
        host[:] = memory[offset : offset + len(host)]

    def from_host(offset, host):
        hosts.append(host)
        memory[offset : offset + len(host)] = host

    return DeviceTensor(
        id(array) | 1 << 63, array.shape, array.dtype.name, to_host=to_host, from_host=from_host
    )


@pytest.mark.parametrize("staging", [None, bytearray(256 << 10)], ids=["default", "own"])
def test_device_tensors_pass_through_one_buffer(tmp_path, staging):
    weight, hosts = np.arange(300_000.0).reshape(300, 1000), []
    tensors = {
        "model/w": on_fake_device(weight, hosts),
        "step": np.int64(3),
        "model/tied": on_fake_device(weight, hosts),
    }
    with Store(tmp_path) as store:
        store.save(1, tensors, staging=staging)
    checkpoint, loaded, step = Checkpoint(tmp_path), np.zeros_like(weight), np.zeros((), np.int64)
    checkpoint.read_into({"step": step, "model/tied": on_fake_device(loaded, hosts)}, staging=staging)
    assert np.array_equal(loaded, weight) and step == 3
    assert checkpoint.tensors["model/tied"].same_as == "model/w"
    assert sum(map(len, hosts)) == 2 * weight.nbytes
    assert staging is None or all(np.shares_memory(host, np.frombuffer(staging)) for host in hosts)


def test_a_failed_or_missing_device_copy_is_raised(tmp_path):
    def fail(offset, host):
        raise ZeroDivisionError

    save_steps(tmp_path, 1)
    broken = {"model/w": DeviceTensor(8, (4,), "int64", to_host=fail, from_host=fail)}
    with Store(tmp_path) as store:
        with pytest.raises(ZeroDivisionError):
            store.save(2, broken)
        with pytest.raises(ZeroDivisionError):
            store.resume(lambda checkpoint: checkpoint.read_into(broken))
        with pytest.raises(errors.InvalidError, match="to_host"):
            store.save(2, {"model/w": DeviceTensor(8, (4,), "int64")})
        with pytest.raises(errors.InvalidError, match="read-only"):
            store.save(2, broken, staging=bytes(1 << 20))
    assert saved_steps(tmp_path) == [1]


def test_resume_falls_back_loudly_and_disarms_the_damaged_step(tmp_path, caplog):
    save_steps(tmp_path, 1, 2)
    flip_last_byte(tmp_path, 2)
    weights, seen = np.zeros(4, np.int64), []

    def load(saved):
        seen.append(saved)
        saved.read_into({"model/w": weights})

    with Store(tmp_path) as store, caplog.at_level(logging.WARNING):
        resumed = store.resume(load)
    assert [saved.step for saved in seen] == [2, 1] and resumed is seen[1]
    assert weights.tolist() == resumed.read("model/w").tolist() == [1] * 4
    assert "DAMAGED" in caplog.text and "damaged-step-000000002" in caplog.text
    with pytest.raises(errors.StateError, match="step 2"):
        seen[0].verify()


@pytest.mark.parametrize("error", [KeyError("lr"), KeyboardInterrupt(), errors.FormatError("my own")])
def test_a_loaders_own_failure_is_raised_and_moves_nothing(tmp_path, error):
    save_steps(tmp_path, 1, 2)

    def load(saved):
        raise error

    with Store(tmp_path) as store, pytest.raises(type(error)):
        store.resume(load)
    assert saved_steps(tmp_path) == [1, 2]


def test_the_lease_stays_the_parents_across_fork(tmp_path):
    with Store(tmp_path) as store:
        child = os.fork()
        if child == 0:
            store.close()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        assert lease_holder(tmp_path) == (socket.gethostname(), os.getpid())
        store.save(1, {})
    assert lease_holder(tmp_path) is None
    with pytest.raises(errors.StateError, match="closed"):
        store.save(2, {})


JOB = """
import sys
import numpy as np
from rankwise.checkpoint import LocalTensor, Store
from rankwise.comm import Comm
from rankwise.mesh import Mesh, Shard

whole = np.arange(35.0).reshape(5, 7)
with Comm() as comm, Store(sys.argv[1], comm) as store:
    shard = Mesh({"tp": comm.size}).shard(whole.shape, [Shard(comm.size % 2)], comm.rank)
    local = LocalTensor(shard.take(whole if store.newest_step is None else 0 * whole), shard)
    store.resume(lambda saved: saved.read_into({"model/w": local}))
    assert (local.data == shard.take(whole)).all()
    try:
        store.save(comm.size, {"model/w": local if comm.rank != 1 else "text"})
        sys.exit("rank 1's bad tensor went unnoticed")
    except Exception as error:
        assert '"model/w" is a str' in str(error), error
    store.save(comm.size, {"model/w": local})
"""


@pytest.mark.parametrize("kind", harness.MPI_LAUNCHERS)
def test_real_ranks_resume_on_another_layout(tmp_path, kind):
    for ranks in (2, 3):
        harness.run(*harness.launcher(kind, ranks), sys.executable, "-c", JOB, tmp_path)
    manifest = json.loads((tmp_path / "checkpoints/step-000000003/manifest.json").read_text())
    assert len(manifest["files"]) == 3
    np.testing.assert_array_equal(Checkpoint(tmp_path).read("model/w"), np.arange(35.0).reshape(5, 7))
