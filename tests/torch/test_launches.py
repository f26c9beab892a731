"""Process-group set-up under real launchers, and DTensors on real ranks."""

import contextlib
import sys
from pathlib import Path

import pytest

from harness import free_port, launcher, run, started
from rankwise.errors import DeadlineError, InvalidError

torch = pytest.importorskip("torch")
from rankwise.torch import distributed  # noqa: E402

HERE = Path(__file__).parent
NO_MASTER = {"MASTER_ADDR": None, "MASTER_PORT": None}

pytestmark = pytest.mark.slow


def test_dtensors_on_two_by_two_ranks_equal_the_single_device():
    done = run(*launcher("fork", 4), sys.executable, HERE / "four_ranks.py")
    assert sorted(done.stdout.splitlines()) == [f"rank {rank} passed" for rank in range(4)]


def outputs(commands):
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(started(*words, env={**NO_MASTER, **env})) for words, env in commands
        ]
        results = [process.communicate(timeout=300) for process in processes]
    assert [process.returncode for process in processes] == [0] * len(processes), results
    return [sorted(stdout.split()) for stdout, _ in results]


def expected(total):
    return [f"{rank}/2={total}" for rank in (0, 0, 1, 1)]


def test_two_jobs_with_no_port_and_no_job_id_do_not_collide(tmp_path):
    wrapper = ["sh", "-c", '"$@"; exit', "sh"]
    program = [*launcher("hydra", 2), *wrapper, sys.executable, HERE / "join_group.py"]
    assert outputs([([*program, number, tmp_path, 2], {}) for number in (1, 10)]) == [
        expected(2),
        expected(20),
    ]


def test_open_mpi_needs_no_address(tmp_path):
    words = [*launcher("openmpi", 2), sys.executable, HERE / "join_group.py", 3, tmp_path, 1]
    assert outputs([(words, {})]) == [expected(6)]


def test_an_address_and_port_are_used(tmp_path):
    words = [sys.executable, HERE / "join_group.py", 4, tmp_path, 1]
    place = {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    first, second = outputs([(words, {**place, "RANK": rank}) for rank in range(2)])
    assert first + second == expected(8)


def test_alone_it_needs_nothing(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    assert distributed.init_process_group("gloo")
    try:
        assert (distributed.is_initialized(), distributed.get_rank(), distributed.get_world_size()) == (
            True,
            0,
            1,
        )
    finally:
        torch.distributed.destroy_process_group()


def pretend_open_mpi(monkeypatch, rank, local_size, job):
    numbers = {"RANK": rank, "SIZE": 2, "LOCAL_RANK": rank % local_size, "LOCAL_SIZE": local_size}
    for name, number in numbers.items():
        monkeypatch.setenv(f"OMPI_COMM_WORLD_{name}", str(number))
    monkeypatch.setenv("PMIX_NAMESPACE", job)
    for name in NO_MASTER:
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(("rank", "message"), [(0, "1 of 2 ranks did not call"), (1, "rank 0 did not call")])
def test_a_missing_rank_is_an_error_and_not_a_hang(monkeypatch, tmp_path, rank, message):
    pretend_open_mpi(monkeypatch, rank, 2, str(tmp_path))
    with pytest.raises(DeadlineError, match=message):
        distributed.init_process_group(timeout=0.5)
    assert not distributed.is_initialized()


def test_several_nodes_need_an_address(monkeypatch):
    pretend_open_mpi(monkeypatch, 1, 1, "job")
    with pytest.raises(InvalidError, match="set MASTER_ADDR"):
        distributed.init_process_group()
    with pytest.raises(InvalidError, match="timeout is 0"):
        distributed.init_process_group(timeout=0)


@pytest.mark.parametrize(("gpus", "device"), [(0, "cpu"), (1, "cuda:0"), (8, "cuda:1")])
def test_the_device_follows_the_local_rank(monkeypatch, gpus, device):
    pretend_open_mpi(monkeypatch, 1, 2, "job")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    assert distributed.local_device() == torch.device(device)
