import json
import os

import pytest

from harness import BIN, MPI_LAUNCHERS, TEST_BIN, TEST_LIB, launcher, run

DOCTOR = [BIN / "rankwise", "doctor"]
SECTIONS = {
    "launcher": "Launcher",
    "cpus": "CPUs",
    "numa": "NUMA",
    "gpus": "GPUs",
    "mpi": "MPI plug-ins",
    "shared_memory": "Shared memory",
}


def with_gpus(machine):
    return {"LD_LIBRARY_PATH": TEST_LIB / "nvml", "FAKE_NVML": machine, "CUDA_VISIBLE_DEVICES": None}


def examine(*starter, env=None, check=True):
    return json.loads(run(*starter, *DOCTOR, "--json", env=env, check=check).stdout)


def messages(report, section):
    return [finding["message"] for finding in report["warnings"] if finding["section"] == section]


def test_the_page_and_the_json_describe_this_machine():
    page, report = run(*DOCTOR).stdout, examine()
    assert all(f"\n{title}\n" in page and report[key] for key, title in SECTIONS.items())
    assert report["launcher"]["world_size"] == 1
    assert report["cpus"]["cpus"] == os.cpu_count()
    with open("/proc/self/status") as status:
        assert f"Cpus_allowed_list:\t{report['cpus']['allowed_cpus']}\n" in status.read()
    space = os.statvfs("/dev/shm")
    assert report["shared_memory"]["total_bytes"] == space.f_blocks * space.f_frsize


def test_gpus_are_described():
    variables = with_gpus("gpus=3;links=18") | {"CUDA_VISIBLE_DEVICES": "2,0"}
    gpus = examine(env=variables)["gpus"]
    assert (gpus["installed_count"], gpus["driver_version"], gpus["cuda_version"]) == (3, "570.86.15", "12.8")
    assert [gpu["pci_address"] for gpu in gpus["visible"]] == ["0000:3a:00.0", "0000:1a:00.0"]
    assert gpus["peer_to_peer"]["usable"] is True
    page = run(*DOCTOR, env=variables).stdout
    assert "NVIDIA H100, 0000:3a:00.0, 80.0 GiB, sm_90, FP8, 18 NVLink links" in page


@pytest.mark.parametrize(
    ("starter", "variables", "message", "remedy"),
    [
        ([], with_gpus("handle.1=15"), "fallen off the bus", "rebooted"),
        ([], with_gpus("init=18"), "version mismatch", "reload the module"),
        ([], with_gpus("name=RTX 4090;driver=535.1"), "550.40.07", "NCCL_P2P_DISABLE=1"),
        ([], with_gpus("") | {"CUDA_VISIBLE_DEVICES": "0,0"}, "hides every GPU", "each GPU once"),
        ([], {"OMP_NUM_THREADS": 9999}, "OMP_NUM_THREADS is 9999", "lower it"),
        ([], {"RANK": 0, "WORLD_SIZE": 2}, "rank 0's host", "MASTER_ADDR"),
        ([], {"GLOO_SOCKET_IFNAME": "lo,^docker0"}, 'no interface "^docker0"', "GLOO_SOCKET_IFNAME"),
        ([], {"RANK": 0, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 1}, 'interface "lo"', "GLOO_SOCKET_IFNAME"),
        ([TEST_BIN / "forbid", "sched_setaffinity"], {}, "forbids binding", "RANKWISE_BIND=none"),
    ],
)
def test_a_warning_has_its_remedy_beside_it_and_fails_only_if_strict(starter, variables, message, remedy):
    lines = run(*starter, *DOCTOR, env=variables).stdout.splitlines()
    (place,) = (index for index, line in enumerate(lines) if "WARNING" in line and message in line)
    assert remedy in lines[place + 1]
    assert run(*starter, *DOCTOR, "--strict", env=variables, check=False).returncode == 1


def test_a_host_name_that_gloo_would_offer_as_loopback_is_a_warning():
    renamed = ["unshare", "--uts", "sh", "-c", 'echo localhost >/proc/sys/kernel/hostname && exec "$@"', "sh"]
    if run(*renamed, "true", check=False).returncode:
        pytest.skip("renaming the host in a namespace needs root")
    variables = {"RANK": 0, "WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": None}
    (message,) = messages(examine(*renamed, env=variables), "launcher")
    assert "no address that other nodes can reach" in message
    assert messages(examine(*renamed, env=variables | {"LOCAL_WORLD_SIZE": 2}), "launcher") == []


def test_bad_variables_are_an_error_and_the_rest_is_still_examined():
    result = run(*DOCTOR, "--json", env={"RANK": 4, "WORLD_SIZE": 4}, check=False)
    report = json.loads(result.stdout)
    assert (result.returncode, report["launcher"], report["warnings"][0]["severity"]) == (1, None, "error")
    assert report["cpus"]["cores"] >= 1


@pytest.fixture(params=MPI_LAUNCHERS)
def mpi(request):
    family = "openmpi" if request.param == "openmpi" else "mpich"
    if not examine()["mpi"][family]:
        pytest.skip(f"the plug-in for {family} is not built")
    unbound = ["--bind-to", "none"] if family == "openmpi" else []
    return lambda ranks: [*launcher(request.param, ranks), *unbound, BIN / "rankwise", "exec"]


def test_healthy_ranks_all_answer_and_rank_0_prints(mpi):
    report = examine(*mpi(2), "--", env=with_gpus("gpus=2;init=0"))
    assert [rank["rank"] for rank in report["ranks"]] == [0, 1]
    assert report["cpus"]["cores"] < 2 or len(os.sched_getaffinity(0)) < 2 or messages(report, "ranks") == []


def test_ranks_that_differ_or_share_are_named(mpi):
    script = '[ "$RANK" = 2 ] && FAKE_NVML="gpus=1;driver=535.1"; exec "$@"'
    starter = [*mpi(3), "--strategy", "none", "--", "sh", "-c", script, "sh"]
    found = messages(examine(*starter, env=with_gpus("gpus=2")), "ranks")
    assert found[0].startswith("GPU drivers differ: 535.1 on rank 2 ")
    assert found[1].startswith("visible GPUs differ: 1 x NVIDIA H100 on rank 2 ")
    assert found[2].startswith("ranks 0, 2 share a GPU")
    assert found[3].startswith("ranks 0-2 share cores")


def test_a_rank_that_never_joins_does_not_hang_the_others(mpi):
    script = '[ "$RANK" = 1 ] && exec sleep 600; exec "$@"'
    result = run(*mpi(2), "--", "sh", "-c", script, "sh", *DOCTOR, "--timeout", 1, check=False, timeout=120)
    assert result.returncode != 0
    assert "a rank has not joined MPI" in result.stderr


def test_a_launcher_without_mpi_says_that_ranks_were_not_compared():
    variables = {"TORCHELASTIC_RUN_ID": "x", "RANK": 1, "WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1"}
    assert "not compared" in run(*DOCTOR, env=variables).stdout
    assert "Ranks" not in run(*DOCTOR, "--local", env=variables).stdout
