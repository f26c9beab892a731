import math
import os
import re
import signal
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import rankwise as rw
from harness import MPI_LAUNCHERS, TEST_BIN, descendants, run, started
from trainer import STOPPED, TEXT, command, digest, losses, train

each_mpi = pytest.mark.parametrize("kind", MPI_LAUNCHERS)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return train(tmp_path_factory.mktemp("alone"))


@each_mpi
@pytest.mark.parametrize(
    ("ranks", "tp"), [(1, 1), (2, 1), (3, 1), (5, 1), (7, 1), (8, 1), (2, 2), (6, 2), (4, 4), (8, 4)]
)
def test_every_layout_gives_the_same_weights_and_losses(alone, tmp_path, kind, ranks, tp):
    result = train(tmp_path, kind, ranks, tensor_model_parallel_size=tp)
    assert f"{ranks // tp} data-parallel x {tp} tensor-parallel" in result.stdout
    assert digest(result) == digest(alone)
    assert losses(result) == losses(alone)


def test_the_portable_kernels_give_the_same_weights(alone, tmp_path):
    result = train(tmp_path, env={"RANKWISE_KERNEL": "portable"})
    assert "portable kernels" in result.stdout
    assert digest(result) == digest(alone)


def test_another_seed_gives_other_weights(alone, tmp_path):
    assert digest(train(tmp_path, seed=2**32 + 1234)) != digest(alone)


def test_a_growing_batch_is_the_same_on_every_layout(alone, tmp_path):
    growing = {"step_batch_size_schedule": "0:2 128:6 640:14", "global_batch_size": None}
    one, three = train(tmp_path / "1", **growing), train(tmp_path / "3", "hydra", 3, **growing)
    assert digest(one) == digest(three) != digest(alone)


def test_stops_and_resumes_on_changing_layouts(alone, tmp_path):
    seen = []
    for kind, ranks, tp in [("openmpi", 4, 4), ("hydra", 3, 1), ("openmpi", 4, 2)]:
        result = train(tmp_path, kind, ranks, tensor_model_parallel_size=tp, exit_interval=3, check=False)
        assert result.returncode == STOPPED, result.stderr
        seen += losses(result)
    last = train(tmp_path)
    assert "resumed after step 9" in last.stdout
    assert digest(last) == digest(alone)
    assert seen + losses(last) == losses(alone)


@pytest.mark.parametrize(("kind", "ranks"), [("none", 1), ("openmpi", 2), ("hydra", 3)])
def test_serial_order_adds_the_microbatches_one_after_another(tmp_path, kind, ranks):
    leaves = np.frombuffer(run(TEST_BIN / "train-leaves", TEXT, text=False).stdout, np.float32)
    a, b, c, d, e, f, g = leaves.reshape(7, -1)
    serial, tree = a + b + c + d + e + f + g, ((a + b) + (c + d)) + ((e + f) + g)
    train(tmp_path, kind, ranks, sum_order="serial", train_iters=1, clip_grad=0)
    saved = rw.Checkpoint(tmp_path)
    # After one step AdamW's mean is a multiple of the gradient. Sorting spares knowing the parameters' order.
    means = [saved.read(name).ravel() for name in saved.tensors if name.startswith("optimizer/mean/")]
    found, weight = np.sort(np.concatenate(means)), 1 - np.float32(0.9)
    assert np.array_equal(found, np.sort(weight * serial))
    assert not np.array_equal(found, np.sort(weight * tree))


def test_serial_order_is_the_same_on_every_layout_and_across_resumes(alone, tmp_path):
    one = train(tmp_path / "1", sum_order="serial")
    assert digest(one) != digest(alone)
    for kind, ranks, tp in [("openmpi", 2, 1), ("hydra", 3, 1), ("hydra", 4, 2)]:
        options = {"sum_order": "serial", "tensor_model_parallel_size": tp}
        leg = train(tmp_path / "legs", kind, ranks, **options, exit_interval=4, check=False)
        assert leg.returncode == (0 if ranks == 4 else STOPPED), leg.stderr
    assert digest(leg) == digest(one)
    assert rw.diff.compare(tmp_path / "1", tmp_path / "legs").same
    assert 'sum-order was "serial"' in train(tmp_path / "legs", "hydra", 2, check=False).stderr


def test_a_finished_run_repeats_its_digest_and_can_be_extended(alone, tmp_path):
    short = train(tmp_path, train_iters=5)
    again = train(tmp_path, train_iters=5)
    assert (digest(again), losses(again)) == (digest(short), [])
    assert digest(train(tmp_path)) == digest(alone) != digest(short)


def process_of_rank(launcher_pid, rank):
    for pid in descendants(launcher_pid):
        variables = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
        if {b"PMI_RANK=%d" % rank, b"OMPI_COMM_WORLD_RANK=%d" % rank} & set(variables):
            return pid
    raise AssertionError(f"no process is rank {rank}")


@each_mpi
@pytest.mark.parametrize(("number", "rank"), [(signal.SIGTERM, 2), (signal.SIGUSR1, 0)])
def test_a_signal_to_one_rank_stops_all_at_one_step(tmp_path, kind, number, rank):
    with started(*command(tmp_path / "stopped", kind, 3, train_iters=10**9)) as job:
        while not (line := job.stdout.readline()).startswith("step 3/"):
            assert line, job.stderr.read()
        os.kill(process_of_rank(job.pid, rank), number)
        output = job.stdout.read()
        assert job.wait() == STOPPED
    step = int(re.search(rf"stopped after step (\d+) by {number.name} on rank {rank}; saved", output)[1])

    resumed = train(tmp_path / "stopped", kind, 2, train_iters=step + 4)
    assert f"resumed after step {step}\n" in resumed.stdout
    assert digest(resumed) == digest(train(tmp_path / "whole", train_iters=step + 4))


def test_the_loss_falls_well_below_the_single_byte_entropy(tmp_path):
    text = TEXT.read_bytes()
    entropy = -sum(count / len(text) * math.log(count / len(text)) for count in Counter(text).values())
    curve = losses(train(tmp_path, train_iters=200, hidden_size=64))
    assert curve[0] > entropy
    assert sum(curve[-10:]) / 10 < 0.7 * entropy
