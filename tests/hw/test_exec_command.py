import json
import os
import sys
from pathlib import Path

import pytest

from harness import BIN, MPI_LAUNCHERS, TEST_BIN, TEST_LIB, free_port, launcher, run

EXEC = [BIN / "rankwise", "exec"]
CPUS = os.sched_getaffinity(0)
PLAIN = dict.fromkeys(["OMP_NUM_THREADS", "MASTER_ADDR", "MASTER_PORT", "RANKWISE_BIND", "RANKWISE_LOG"])
NO_GPUS = PLAIN | {"CUDA_VISIBLE_DEVICES": "", "ROCR_VISIBLE_DEVICES": ""}
SECOND_OF_TWO = NO_GPUS | {"RANK": 1, "WORLD_SIZE": 2, "LOCAL_RANK": 1, "LOCAL_WORLD_SIZE": 2}
REPORT = [
    sys.executable,
    "-ISc",
    "import os, json; print(json.dumps(dict(os.environ, cpus=sorted(os.sched_getaffinity(0)))))",
]


@pytest.fixture(scope="module")
def halves():
    plan = json.loads(run(BIN / "rankwise", "plan", "--ranks", 2, "--json", env=NO_GPUS).stdout)
    if plan[0]["shares_cores"]:
        pytest.skip("this needs two cores")
    return [rank["cpus"] for rank in plan]


def report(*starter, env):
    return json.loads(run(*starter, *REPORT, env=env).stdout)


def reports(*starter, folder, env=NO_GPUS):
    run(*starter, "sh", "-c", '"$@" > "$0/$$"', folder, *REPORT, env=env)
    found = [json.loads(path.read_text()) for path in folder.iterdir()]
    for path in folder.iterdir():
        path.unlink()
    return sorted(found, key=lambda rank: rank.get("RANK", ""))


def unbound(kind, ranks):
    return [*launcher(kind, ranks), *(["--bind-to", "none"] if kind == "openmpi" else [])]


@pytest.mark.parametrize("kind", MPI_LAUNCHERS)
def test_live_ranks_are_bound_apart_and_get_torchrun_s_variables(kind, halves, tmp_path):
    ranks = reports(*unbound(kind, 2), *EXEC, "--", folder=tmp_path)
    assert [rank["cpus"] for rank in ranks] == halves
    names = ["RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "MASTER_ADDR"]
    for number, rank in zip("01", ranks, strict=True):
        assert [rank[name] for name in names] == [number, "2", number, "2", "0", "127.0.0.1"]
        assert rank["MASTER_PORT"] == ranks[0]["MASTER_PORT"]
        assert 1 <= int(rank["OMP_NUM_THREADS"]) <= len(rank["cpus"])


def test_an_unmodified_torch_program_runs_under_mpirun():
    pytest.importorskip("torch")
    program = (
        "import torch, torch.distributed as d; d.init_process_group('gloo');"
        "t = torch.tensor(d.get_rank() + 1); d.all_reduce(t);"
        "print(f'sum={t}', flush=True); d.destroy_process_group()"
    )
    variables = NO_GPUS | {"MASTER_PORT": free_port()}
    printed = run(*launcher("openmpi", 2), *EXEC, "--", sys.executable, "-c", program, env=variables).stdout
    assert printed.count("sum=3") == 2


@pytest.mark.parametrize("wrapper", [[], ["sh", "-c", '"$@"; true', "sh"]], ids=["direct", "through a shell"])
def test_a_launcher_s_binding_is_kept_unless_overridden(wrapper, halves, tmp_path):
    crossed = [[halves[1][0]], [halves[0][0]]]
    starter = [*launcher("hydra", 2), "-bind-to", f"user:{crossed[0][0]},{crossed[1][0]}", *wrapper, *EXEC]
    assert [rank["cpus"] for rank in reports(*starter, "--", folder=tmp_path)] == crossed
    assert [
        rank["cpus"] for rank in reports(*starter, "--override-launcher", "--", folder=tmp_path)
    ] == halves


def test_a_mask_around_the_whole_job_is_never_left(halves, tmp_path):
    cpu = halves[1][0]
    starter = ["taskset", "-c", cpu, *unbound("hydra", 2), *EXEC, "--override-launcher", "--"]
    assert [rank["cpus"] for rank in reports(*starter, folder=tmp_path)] == [[cpu], [cpu]]


def test_binding_twice_does_not_halve_the_share_again(halves):
    result = run(*EXEC, "--", *EXEC, "--", *REPORT, env=SECOND_OF_TWO | {"RANKWISE_LOG": "debug"})
    assert json.loads(result.stdout)["cpus"] == halves[1]
    assert result.stderr.index("local rank 1: bound, CPUs") < result.stderr.index("local rank 1: kept, CPUs")


def test_the_user_s_strategy_and_thread_count_stand(halves):
    found = report(*EXEC, "--strategy", "none", env=SECOND_OF_TWO | {"OMP_NUM_THREADS": 7})
    assert (set(found["cpus"]), found["OMP_NUM_THREADS"], found["RANKWISE_BIND"]) == (CPUS, "7", "none")


def on_two_sockets(machine, local_rank, local_size):
    """The variables of a Slurm task on two-sockets.xml, whose CPUs 0 and 1 are this machine's."""
    if not {0, 1} <= CPUS:
        pytest.skip("this needs CPUs 0 and 1")
    return PLAIN | {
        "HWLOC_XMLFILE": Path(__file__).with_name("two-sockets.xml"),
        "HWLOC_THISSYSTEM": 1,
        "LD_LIBRARY_PATH": TEST_LIB / "nvml",
        "FAKE_NVML": machine,
        "CUDA_VISIBLE_DEVICES": None,
        "SLURM_STEP_ID": 0,
        "SLURM_PROCID": local_rank,
        "SLURM_LOCALID": local_rank,
        "SLURM_STEP_NUM_TASKS": local_size,
        "SLURM_STEP_NUM_NODES": 1,
        "SLURM_CPU_BIND_TYPE": "none",
    }


@pytest.mark.parametrize("told", [{"SLURM_GPUS_PER_TASK": 1}, {"RANKWISE_PRIVATE_GPU": 1}])
def test_a_rank_that_sees_only_its_own_gpu_gets_that_gpu_s_share(told):
    def cpus(bus, variables):
        variables = on_two_sockets(f"gpus=1;bus={bus}", 0, 3) | variables
        return report("taskset", "-c", "0,1", *EXEC, "--", env=variables)["cpus"]

    assert (cpus(0xC1, told), cpus(0xC2, told), cpus(0xC2, {})) == ([0], [1], [0, 1])


@pytest.mark.parametrize(
    ("masks", "own", "flags", "expected"),
    [
        ("0x3,0x3", "0,1", [], [0]),
        ("0x02,0x01", "1", [], [1]),
        ("0x02,0x01", "1", ["--override-launcher"], [0]),
        ("0x2,0x02", "1", ["--override-launcher"], [1]),
    ],
    ids=["one mask is shared out", "own masks are kept", "or overridden", "within the step's CPUs"],
)
def test_slurm_s_masks(masks, own, flags, expected):
    variables = on_two_sockets("gpus=0", 0, 2) | {
        "SLURM_CPU_BIND_TYPE": "mask_cpu:",
        "SLURM_CPU_BIND_LIST": masks,
    }
    assert report("taskset", "-c", own, *EXEC, *flags, "--", env=variables)["cpus"] == expected


def test_open_mpi_s_binding_is_kept_in_a_container_that_hides_mpirun():
    container = ["unshare", "--pid", "--fork", "--mount-proc"]
    if run(*container, "true", check=False).returncode != 0:
        pytest.skip("this user may not create a PID namespace")
    result = run(*launcher("openmpi", 1), *container, *EXEC, "true", env={"RANKWISE_LOG": "debug"})
    assert "local rank 0: kept" in result.stderr


def test_a_rank_far_from_its_gpu_is_warned():
    result = run("taskset", "-c", "0,1", *EXEC, "true", env=on_two_sockets("gpus=1;bus=0x1a", 0, 1))
    assert "far from its GPU 0000:1a:00.0; ask the scheduler" in result.stderr


@pytest.mark.parametrize(
    ("call", "warning", "cpus"),
    [
        ("sched_setaffinity", "running unbound: the system refuses", [0, 1]),
        ("set_mempolicy", "SYS_NICE", [1]),
    ],
)
def test_a_container_that_forbids_binding_is_a_warning(call, warning, cpus):
    variables = on_two_sockets("gpus=0", 1, 2)
    result = run("taskset", "-c", "0,1", TEST_BIN / "forbid", call, *EXEC, "--", *REPORT, env=variables)
    assert warning in result.stderr
    assert json.loads(result.stdout)["cpus"] == cpus


def test_several_nodes_under_mpirun_need_master_addr():
    prefix = "OMPI_COMM_WORLD_"
    variables = NO_GPUS | {
        f"{prefix}RANK": 2,
        f"{prefix}SIZE": 4,
        f"{prefix}LOCAL_RANK": 0,
        f"{prefix}LOCAL_SIZE": 2,
    }
    result = run(*EXEC, "--", "echo", "ran", env=variables, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert "set MASTER_ADDR" in result.stderr
    found = report(*EXEC, "--", env=variables | {"MASTER_ADDR": "node01"})
    assert (found["RANK"], found["MASTER_ADDR"]) == ("2", "node01")


def test_the_command_takes_over_the_process_with_its_own_options():
    script = 'echo $$; exec "$@"'
    result = run(
        "sh", "-c", script, "sh", *EXEC, "--", "sh", "-c", 'echo $$ "$0"; exit 75', "--help", check=False
    )
    pid = result.stdout.split()[0]
    assert (result.returncode, result.stdout) == (75, f"{pid}\n{pid} --help\n")


@pytest.mark.parametrize(
    ("words", "variables", "code", "cause"),
    [
        ([], {}, 2, "give a command"),
        (["--strategy", "core", "true"], {}, 2, '"core" is not a binding strategy'),
        (["true"], {"RANKWISE_BIND": "core"}, 1, "RANKWISE_BIND"),
        (["true"], {"RANKWISE_PRIVATE_GPU": "maybe"}, 1, "RANKWISE_PRIVATE_GPU"),
        (["true"], {"RANK": 1}, 1, "WORLD_SIZE"),
        (["--", "/nonexistent"], {}, 127, '"/nonexistent"'),
        (["--", "/dev/null"], {}, 126, '"/dev/null"'),
    ],
)
def test_failures_are_named(words, variables, code, cause):
    result = run(*EXEC, *words, env=variables, check=False)
    assert result.returncode == code
    assert cause in result.stderr
