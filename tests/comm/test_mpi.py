import sys

import pytest

from harness import BIN, BUILD, MPI_LAUNCHERS, TEST_BIN, TEST_LIB, launcher, run

FAMILY = {"openmpi": "openmpi", "hydra": "mpich"}
OTHER_FAMILY = {"openmpi": "mpich", "hydra": "openmpi"}
PLUGINS = BUILD / "lib" / "rankwise"

each_mpi = pytest.mark.parametrize("kind", MPI_LAUNCHERS)


def play(start, scenario, check=False, **env):
    env = {"RANKWISE_PLUGIN_DIR": PLUGINS, **env}
    result = run(*start, TEST_BIN / "comm_scenario", scenario, env=env, check=check)
    assert (result.returncode == 0) == check
    return sorted(line for line in result.stdout.splitlines() if line.startswith("rank "))


@each_mpi
@pytest.mark.parametrize("ranks", [2, 3, 8])
def test_the_tree_sum_equals_a_recursive_sum(kind, ranks):
    lines = play(launcher(kind, ranks), "sums", check=True)
    assert lines == [f"rank {rank} of {ranks} on {FAMILY[kind]}: ok" for rank in range(ranks)]


def test_one_process_needs_no_plug_in():
    assert play([], "", check=True, RANKWISE_MPI_PLUGIN="/absent.so") == ["rank 0 of 1 on single: ok"]


@each_mpi
def test_ranks_that_disagree_on_a_size_all_say_so(kind):
    lines = play(launcher(kind, 3), "sizes")
    assert len(lines) == 3
    assert all('but rank 1 in "the seed, a broadcast of 16 bytes' in line for line in lines)


@each_mpi
def test_an_abandoned_job_ends_with_the_reason(kind):
    lines = play(launcher(kind, 3), "abandon")
    assert lines
    assert all(line.endswith("the loss is NaN") for line in lines)


@each_mpi
def test_a_stalled_rank_is_named_at_the_deadline(kind):
    lines = play(launcher(kind, 2), "stall", RANKWISE_TIMEOUT=2)
    assert "rank 0 waited 2 s in step 7: no answer from rank 1" in lines[0]


@each_mpi
def test_mpi_init_ends_at_the_deadline(kind):
    script = '[ "${PMI_RANK:-$PMIX_RANK}" = 1 ] && exec sleep 600; exec "$@"'
    (line,) = play([*launcher(kind, 2), "sh", "-c", script, "sh"], "", RANKWISE_TIMEOUT=1)
    assert "a rank has not joined MPI by the deadline" in line


@each_mpi
@pytest.mark.parametrize(
    ("scenario", "awaited"), [("", "MPI_Finalize"), ("linger", "the other ranks to exit")]
)
def test_mpi_s_end_has_a_deadline_and_the_program_s_exit_is_whole(kind, scenario, awaited):
    stuck = [] if scenario else ["env", f"LD_PRELOAD={TEST_LIB / 'stuck_finalize.so'}"]
    report = ["sh", "-c", '"$@"; echo "exit status $?"', "sh"]
    env = {"RANKWISE_PLUGIN_DIR": PLUGINS, "RANKWISE_TIMEOUT": 4}
    command = [*launcher(kind, 2), *report, *stuck, TEST_BIN / "comm_scenario", scenario]
    result = run(*command, env=env, check=False, timeout=60)
    assert f"waited 4 s for {awaited}, and exits" in result.stderr
    assert result.stdout.count("exit handlers ran") == (1 if scenario else 2)
    assert f"exit status {1 if scenario else 0}" in result.stdout


@pytest.mark.parametrize(
    "program",
    [
        [BIN / "rankwise-train", "--data", __file__, "--train-iters=1", "--timeout=0.5"],
        [sys.executable, "-c", "import rankwise; rankwise.Run(timeout=0.5, micro_batch_size=1)"],
    ],
)
def test_a_run_s_timeout_bounds_mpi_init(program):
    script = '[ "$PMI_RANK" = 1 ] && exec sleep 600; exec "$@"'
    result = run(*launcher("hydra", 2), "sh", "-c", script, "sh", *program, check=False, timeout=60)
    assert "a rank has not joined MPI by the deadline" in result.stderr


def test_a_job_fails_if_a_rank_that_works_alone_before_closing_is_left_behind(tmp_path):
    program = f"""
import time, rankwise as rw
with rw.Run(run_dir={str(tmp_path)!r}, micro_batch_size=1, bind="none") as run:
    run.comm.barrier()
    run.comm.timeout_s = 0.5
    time.sleep(600 if run.rank == 0 else 0)
"""
    result = run(*launcher("hydra", 2), sys.executable, "-c", program, check=False, timeout=60)
    assert result.returncode != 0 and "no answer from rank 0" in result.stderr


@each_mpi
def test_a_plug_in_for_the_other_mpi_is_refused(kind):
    lines = play(launcher(kind, 2), "", RANKWISE_MPI_PLUGIN=OTHER_FAMILY[kind])
    assert f"is built for {OTHER_FAMILY[kind]}, but the launcher is {kind}" in lines[0]
    assert f"RANKWISE_MPI_PLUGIN={FAMILY[kind]}" in lines[0]


def test_an_mpi_that_sees_a_world_of_one_is_refused():
    launcher("hydra", 1)
    (line,) = play([], "", RANK=1, WORLD_SIZE=4, RANKWISE_MPI_PLUGIN="mpich")
    assert 'makes this rank 0 of 1, but the launcher "env" says 1 of 4' in line


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        ("", "started 2 ranks but offers no MPI"),
        ("lam", 'no MPI plug-in called "lam"'),
        ("/absent/mpi.so", "/absent/mpi.so"),
        (BUILD / "lib" / "librankwise.so", "is not a plug-in"),
    ],
)
def test_a_missing_or_foreign_plug_in_is_named(plugin, message):
    (line,) = play([], "", RANK=0, WORLD_SIZE=2, RANKWISE_MPI_PLUGIN=plugin)
    assert message in line
