import json
import os

import pytest

from harness import BIN, MPI_LAUNCHERS, VECTORS, launcher, run

CASES = {case["name"]: case for case in json.loads((VECTORS / "launchers.json").read_text())}
CAUSES = {
    "hydra_pmi_port": "PMI_ID",
    "srun_stale_rank": "RANK=0 contradicts slurm's rank, 3 (from SLURM_PROCID)",
    "hostlist_backward_range": "backwards",
    "pals_without_size": "set WORLD_SIZE",
    "kubeflow_torchrun_forgotten": "under torchrun",
    "rank_not_below_size": "must be less than the world size",
    "rank_without_size": "set WORLD_SIZE",
}
STEP = CASES["srun_cyclic"]["env"]


def rankwise_env(variables, *flags, **options):
    return run(BIN / "rankwise", "env", *flags, env=dict.fromkeys(os.environ) | variables, **options)


def discover(variables):
    return json.loads(rankwise_env(variables, "--json").stdout)


def assert_refused(variables, cause):
    result = rankwise_env(variables, "--json", check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr


@pytest.mark.parametrize("name", CASES)
def test_every_recorded_launch(name):
    case = CASES[name]
    if "expect_error" in case:
        assert_refused(case["env"], CAUSES[name])
    else:
        found = discover(case["env"])
        assert {field: found[field] for field in case["expect"]} == case["expect"]


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"RANK": "one", "WORLD_SIZE": 2}, 'RANK is "one"'),
        ({"RANK": -2, "WORLD_SIZE": 2}, "RANK is -2"),
        ({"RANK": 0, "WORLD_SIZE": 0}, "WORLD_SIZE is 0"),
        ({"RANK": 0, "WORLD_SIZE": 2**31}, "WORLD_SIZE is 2147483648"),
        ({"WORLD_SIZE": 8}, "WORLD_SIZE=8 speaks of several ranks"),
        ({"LOCAL_RANK": 1}, "LOCAL_RANK=1 speaks of several ranks"),
        ({"RANK": 1, "WORLD_SIZE": 4, "LOCAL_RANK": 2, "LOCAL_WORLD_SIZE": 2}, "(from LOCAL_WORLD_SIZE)"),
        ({"OMPI_COMM_WORLD_SIZE": 4}, "OMPI_COMM_WORLD_RANK does not give"),
        ({"TORCHELASTIC_RUN_ID": "x"}, "RANK does not give"),
        ({"RANKWISE_RANK": 1}, "set RANKWISE_WORLD_SIZE"),
        ({"MASTER_PORT": 65536}, "MASTER_PORT is 65536"),
        ({"SM_HOSTS": "a,b", "SM_CURRENT_HOST": "a"}, "SM_HOSTS (a,b)"),
        (STEP | {"SLURM_STEP_NODELIST": "n[0-65536]"}, "limit of 65536 hosts"),
        (STEP | {"SLURM_GTIDS": "0;2"}, "SLURM_GTIDS"),
        (STEP | {"SLURM_PROCID": 6}, "6 (from SLURM_PROCID)"),
    ],
)
def test_bad_variables_are_named_and_rank_0_is_never_guessed(variables, cause):
    assert_refused(variables, cause)


def assignments(text):
    return dict(word.split("=") for word in text.split())


@pytest.mark.parametrize(
    "text",
    [
        "SLURM_PROCID=3 SLURM_NTASKS=4",
        "SLURM_PROCID=3 SLURM_STEP_ID=4294967290",
        "SLURM_LOCALID=1",
        "PMI_SIZE=4",
        "PMI_SIZE=4 MPI_LOCALNRANKS=4",
        "MPI_LOCALNRANKS=4",
        "PMI_ID=1",
        "PMI_LOCAL_RANK=1",
        "OMPI_COMM_WORLD_LOCAL_RANK=1",
        "OMPI_COMM_WORLD_LOCAL_SIZE=2",
        "MV2_COMM_WORLD_LOCAL_RANK=1",
        "JSM_NAMESPACE_LOCAL_SIZE=6",
        "PALS_LOCAL_RANKID=1",
        "FLUX_JOB_SIZE=8",
        "RANKWISE_LOCAL_RANK=1",
        "GROUP_RANK=1",
        "CROSS_SIZE=2",
        "LOCAL_SIZE=2 LOCAL_WORLD_SIZE=1",
    ],
)
def test_part_of_a_launchers_variables_is_not_rank_0_of_1(text):
    assert_refused(assignments(text), f"{text.split()[0]} speaks of several ranks")


@pytest.mark.parametrize(
    "text",
    [
        "SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NTASKS=4 SLURM_NODEID=1",
        "PMI_SIZE=1 MPI_LOCALNRANKS=1 OMPI_COMM_WORLD_LOCAL_RANK=0",
        "WORLD_SIZE=1 LOCAL_RANK=-1 NODE_RANK=0",
        "PMIX_RANK=0 OMPI_MCA_ess=singleton",
    ],
)
def test_variables_that_fit_one_process_leave_it_alone(text):
    result = rankwise_env(assignments(text), "--json")
    found = json.loads(result.stdout)
    assert (found["launcher"], found["rank"], found["world_size"], result.stderr) == ("none", 0, 1, "")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "WORLD_SIZE=8 LOCAL_RANK=3 LOCAL_WORLD_SIZE=4 GROUP_WORLD_SIZE=1",
            "8 (from WORLD_SIZE), is too large",
        ),
        ("WORLD_SIZE=4 LOCAL_RANK=3 LOCAL_WORLD_SIZE=4 GROUP_RANK=7", "7 (from GROUP_RANK)"),
        ("WORLD_SIZE=4 LOCAL_WORLD_SIZE=4 GROUP_RANK=1", "is too small"),
        ("WORLD_SIZE=4 LOCAL_WORLD_SIZE=4 GROUP_WORLD_SIZE=2", "2 (from GROUP_WORLD_SIZE)"),
        ("WORLD_SIZE=4 LOCAL_SIZE=3 CROSS_SIZE=3", "is too small"),
        ("WORLD_SIZE=4 LOCAL_RANK=3 GROUP_RANK=1", "is too small"),
        ("WORLD_SIZE=4 GROUP_WORLD_SIZE=5", "must be at most the world size"),
    ],
)
@pytest.mark.parametrize("marker", ["", "TORCHELASTIC_RUN_ID=x"])
def test_nodes_must_add_up_to_the_world(text, cause, marker):
    if marker:
        text = text.replace("LOCAL_SIZE", "LOCAL_WORLD_SIZE").replace("CROSS_SIZE", "GROUP_WORLD_SIZE")
    assert_refused(assignments(f"RANK=3 {text} {marker}"), cause)


def test_uneven_nodes_add_up():
    found = discover(
        assignments("RANK=4 WORLD_SIZE=5 LOCAL_RANK=2 LOCAL_WORLD_SIZE=3 GROUP_RANK=2 GROUP_WORLD_SIZE=3")
    )
    assert (found["node_rank"], found["node_count"]) == (2, 3)


@pytest.mark.parametrize("text", ["", "RANK=1 WORLD_SIZE=2 LOCAL_WORLD_SIZE=2"])
def test_a_job_scripts_node_rank_that_does_not_fit_is_a_warning(text):
    result = rankwise_env(assignments(f"NODE_RANK=1 {text}"), "--json")
    assert json.loads(result.stdout)["node_rank"] == 0
    assert "NODE_RANK=1" in result.stderr


def tasks(rank, count):
    """A Slurm step with one task on each node."""
    step = (
        f"SLURM_STEP_ID=0 SLURM_PROCID={rank} SLURM_STEP_NUM_TASKS={count} SLURM_STEP_NODELIST=n[1-{count}]"
    )
    return f"{step} SLURM_LOCALID=0 SLURM_GTIDS={rank} SLURM_NODEID={rank} SLURM_STEP_NUM_NODES={count}"


SAGEMAKER = 'SM_HOSTS=["a","b"] SM_CURRENT_HOST=b SM_DISTRIBUTION_INSTANCE_GROUPS='


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("WORLD_SIZE=8 NODE_RANK=0 LOCAL_RANK=0", ("lightning", 0, 8, 0)),
        ("WORLD_SIZE=8 NODE_RANK=0 LOCAL_RANK=3", ("lightning", 3, 8, 3)),
        ("WORLD_SIZE=8 NODE_RANK=1 LOCAL_RANK=3", ("lightning", 7, 8, 3)),
        ("WORLD_SIZE=4 NODE_RANK=3 LOCAL_RANK=0", ("lightning", 3, 4, 0)),
        ("WORLD_SIZE=8 NODE_RANK=1 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2", ("lightning", 3, 8, 1)),
        (f"WORLD_SIZE=2 NODE_RANK=0 LOCAL_RANK=1 {tasks(0, 1)}", ("lightning", 1, 2, 1)),
        (f"WORLD_SIZE=8 NODE_RANK=1 LOCAL_RANK=1 {tasks(1, 2)}", ("lightning", 5, 8, 1)),
        ("WORLD_SIZE=4 NODE_RANK=1 LOCAL_RANK=1 JOB_COMPLETION_INDEX=1", ("lightning", 3, 4, 1)),
        (f"WORLD_SIZE=2 NODE_RANK=0 LOCAL_RANK=0 {tasks(1, 2)}", ("slurm", 1, 2, 0)),
        (f"WORLD_SIZE=2 RANK=0 {tasks(0, 1)}", ("env", 0, 2, None)),
        (f"WORLD_SIZE=2 RANK=1 {tasks(0, 1)}", ("env", 1, 2, None)),
        (f"WORLD_SIZE=2 RANK=0 LOCAL_RANK=0 RAY_RAYLET_PID=9 {tasks(1, 4)}", ("env", 0, 2, 0)),
        ("SLURM_STEP_ID=-6 SLURM_PROCID=0 SLURM_NTASKS=4", ("none", 0, 1, 0)),
        ("PET_NNODES=1 PET_NPROC_PER_NODE=auto", ("none", 0, 1, 0)),
        (f"{SAGEMAKER}[] SM_CURRENT_INSTANCE_GROUP=all", ("sagemaker", 1, 2, 0)),
        (f'{SAGEMAKER}["gpu"] SM_CURRENT_INSTANCE_GROUP=data', ("none", 0, 1, 0)),
    ],
)
def test_spawners_and_the_launchers_around_them(text, expected):
    found = discover(assignments(text))
    assert (found["launcher"], found["rank"], found["world_size"], found["local_rank"]) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("WORLD_SIZE=8 NODE_RANK=1 LOCAL_RANK=1", "set LOCAL_WORLD_SIZE"),
        ("WORLD_SIZE=7 NODE_RANK=1 LOCAL_RANK=1", "set LOCAL_WORLD_SIZE"),
        ("WORLD_SIZE=2 NODE_RANK=0 LOCAL_RANK=2", "must be less than the world size"),
        (f"WORLD_SIZE=8 RANK=0 {tasks(0, 2)}", "set LOCAL_RANK too"),
        ("PET_NNODES=1:4", "under torchrun"),
        ("PET_NNODES=2 JOB_COMPLETION_INDEX=1", "under torchrun"),
    ],
)
def test_a_spawner_that_leaves_the_rank_open_is_refused(text, cause):
    assert_refused(assignments(text), cause)


def test_node_restarts_and_port():
    fields = ["node_rank", "node_count", "restart_count", "master_port"]
    found = discover(STEP | {"SLURM_RESTART_COUNT": 2})
    assert [found[field] for field in fields] == [0, 3, 2, None]
    found = discover(CASES["torchrun_one_node"]["env"] | {"TORCHELASTIC_RESTART_COUNT": 3})
    assert [found[field] for field in fields] == [0, 1, 3, 29611]


def test_an_override_settles_a_contradiction():
    found = discover(CASES["srun_stale_rank"]["env"] | {"RANKWISE_RANK": 3, "RANKWISE_WORLD_SIZE": 4})
    assert (found["launcher"], found["rank"]) == ("override", 3)


def test_the_page_says_what_was_believed_and_what_was_not():
    page = rankwise_env(CASES["torchrun_in_srun"]["env"]).stdout
    assert page.startswith("launcher     torchrun\nrank         3 of 4\nlocal rank   1 of 2\n")
    assert "believed     RANK=3: rank\n" in page
    assert "set aside    SLURM_PROCID=" in page


def test_a_shell_takes_the_exports_as_text(tmp_path):
    address = "$(touch x) `touch y`;'"
    exports = rankwise_env(STEP | {"MASTER_ADDR": address}, "--shell").stdout
    printed = run("sh", "-ec", exports + "printenv RANK LOCAL_WORLD_SIZE MASTER_ADDR", cwd=tmp_path).stdout
    assert printed == f"4\n4\n{address}\n"
    assert not list(tmp_path.iterdir())


def test_exports_say_when_rank_0_s_host_is_unknown():
    result = rankwise_env(CASES["mvapich"]["env"], "--shell")
    assert "MASTER_ADDR" in result.stderr
    assert "MASTER_ADDR" not in result.stdout


def test_ranks_of_one_step_agree_on_a_port_and_steps_differ():
    def port(**changes):
        return rankwise_env(STEP | changes, "--shell").stdout.partition("MASTER_PORT=")[2].split()[0]

    assert port(SLURM_PROCID=2, SLURM_LOCALID=1) == port()
    assert len({port(), port(SLURM_STEP_ID=99), port(SLURM_JOB_ID=12345)}) == 3


def test_bytes_that_are_not_utf_8_still_give_json():
    assert discover({"MASTER_ADDR": "a\udcff"})["master_addr"] == "a?"


@pytest.mark.parametrize("flags", [["--json", "--shell"], ["--yaml"], ["extra"]])
def test_bad_usage(flags):
    assert rankwise_env({}, *flags, check=False).returncode == 2


def live_ranks(starter, folder):
    run(*starter, "sh", "-c", '"$0" env --json > "$(mktemp -p "$1")"', BIN / "rankwise", folder)
    return sorted(
        (json.loads(path.read_text()) for path in folder.iterdir()), key=lambda found: found["rank"]
    )


@pytest.mark.parametrize("kind", [*MPI_LAUNCHERS, "torchrun"])
def test_live_ranks_know_their_places(kind, tmp_path):
    fields = ["launcher", "rank", "world_size", "local_rank", "local_world_size", "node_count"]
    ranks = live_ranks(launcher(kind, 3), tmp_path)
    assert [[found[field] for field in fields] for found in ranks] == [
        [kind, r, 3, r, 3, 1] for r in range(3)
    ]


@pytest.mark.parametrize("kind", MPI_LAUNCHERS)
def test_a_stale_rank_is_refused_live(kind):
    result = run(*launcher(kind, 2), BIN / "rankwise", "env", env={"RANK": 0, "WORLD_SIZE": 2}, check=False)
    assert result.returncode != 0
    assert f"RANK=0 contradicts {kind}'s rank, 1" in result.stderr
