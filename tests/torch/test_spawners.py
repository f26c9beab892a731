"""Ranks that Lightning or torch itself starts, alone or inside Slurm's only task, and torchrun's restarts."""

import contextlib
import json
import sys
from pathlib import Path

import pytest

from harness import free_port, run, started

pytest.importorskip("torch")

# Lightning leaves the launching to srun unless the job is named as an interactive one.
ONE_TASK = {
    "SLURM_JOB_ID": 7,
    "SLURM_JOB_NAME": "bash",
    "SLURM_STEP_ID": 0,
    "SLURM_PROCID": 0,
    "SLURM_LOCALID": 0,
    "SLURM_NODEID": 0,
    "SLURM_NTASKS": 1,
    "SLURM_STEP_NUM_NODES": 1,
    "SLURM_STEP_NODELIST": "localhost",
    "SLURM_STEP_TASKS_PER_NODE": 1,
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "outer", [pytest.param({}, marks=pytest.mark.exhaustive), ONE_TASK], ids=["alone", "in one Slurm task"]
)
def test_lightnings_own_launcher(outer, tmp_path):
    pytest.importorskip("pytorch_lightning")
    output = run(sys.executable, Path(__file__).with_name("lightning_job.py"), env=outer, cwd=tmp_path).stdout
    assert sorted(json.loads(line) for line in output.splitlines() if line.startswith("[")) == [
        [rank, ["lightning", "lightning", rank, 2, rank], [rank, 2], list(range(8))] for rank in range(2)
    ]


def test_mp_spawn_inside_one_slurm_task():
    script = """if True:
        import os, sys, torch, rankwise.torch as rwt

        def work(rank, names, makes_group, port):
            values = {"RANK": str(rank), "WORLD_SIZE": "2", "MASTER_PORT": port}
            os.environ.update({name: values[name] for name in names.split()})
            if makes_group:
                torch.distributed.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)
            with rwt.Run(micro_batch_size=1, train_iters=1, timeout=60) as run:
                assert (run.rank, run.world_size) == (rank, 2)

        torch.use_deterministic_algorithms(True)  # Its imports are slow, so the ranks inherit them.
        named = ["RANK WORLD_SIZE MASTER_PORT", "RANK WORLD_SIZE", "", "RANK"]
        for case in zip(named, [False, True, True, True], sys.argv[1:], strict=True):
            torch.multiprocessing.start_processes(work, case, nprocs=2, start_method="fork")
    """
    run(sys.executable, "-c", script, *(free_port() for _ in range(4)), env=ONE_TASK)


@pytest.mark.slow
def test_two_agents_meet_at_the_first_restart_though_only_one_has_counted_it(tmp_path):
    script = tmp_path / "job.py"
    script.write_text("""if True:
        import os, pathlib, sys, time, torch, rankwise.torch as rwt
        crashed = pathlib.Path(sys.argv[1])
        is_restart = crashed.exists()
        rwt.init_process_group("gloo", 120)
        torch.distributed.barrier()
        if is_restart:
            print("restarts:", os.environ["TORCHELASTIC_RESTART_COUNT"])
        elif rwt.get_rank() == 1:
            crashed.touch()
            sys.exit(1)
        else:
            time.sleep(600)
    """)
    meeting = ["--nnodes=2", "--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}"]
    agent = [sys.executable, "-m", "torch.distributed.run", *meeting, "--local-addr=127.0.0.1"]
    with contextlib.ExitStack() as stack:
        command = [*agent, "--max-restarts=1", script, tmp_path / "crashed"]
        agents = [stack.enter_context(started(*command)) for _ in range(2)]
        results = [process.communicate(timeout=300) for process in agents]
    assert [process.returncode for process in agents] == [0, 0], results
    assert sorted(output for output, _ in results) == ["restarts: 0\n", "restarts: 1\n"]
