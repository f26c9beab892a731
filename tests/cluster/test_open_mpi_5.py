"""A job under Open MPI 5, whose mpirun kills its ranks a quarter of a second after TERM."""

import os
import signal
import sys
from pathlib import Path

import pytest

from harness import BIN, ROOT, run, started, wait_until

pytestmark = pytest.mark.slow

PREFIX = Path(sys.prefix).resolve() / "openmpi-5"
LOCAL_ONLY = ["--mca", "btl", "self,sm", "--mca", "pml", "ob1"]
MPIRUN = [PREFIX / "bin" / "mpirun", "--allow-run-as-root", "--oversubscribe", *LOCAL_ONLY]
STOP_GENTLY = ROOT / "examples" / "mpirun" / "stop-gently"


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    """They name the plug-in, built for this MPI."""
    if not MPIRUN[0].exists():
        pytest.skip("Open MPI 5 is not installed; scripts/bootstrap --all installs it if there is micromamba")
    assert "(Open MPI) 5." in run(MPIRUN[0], "--version").stdout
    plugin = tmp_path_factory.mktemp("plugin") / "mpi-openmpi.so"
    flags = ["-shared", "-fPIC", "-pthread", "-D_GNU_SOURCE", f"-I{ROOT}/include", f"-I{PREFIX}/include"]
    library = [f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib", "-lmpi"]
    run("cc", *flags, *(ROOT / "plugins" / "mpi").glob("*.c"), *library, "-o", plugin)
    return {"RANKWISE_MPI_PLUGIN": plugin}


@pytest.mark.parametrize(
    ("wrapper", "stop"),
    [
        ([], lambda job: job.send_signal(signal.SIGUSR1)),
        ([STOP_GENTLY], lambda job: os.killpg(job.pid, signal.SIGTERM)),
    ],
    ids=["USR1", "TERM through stop-gently"],
)
def test_a_job_stopped_as_the_manual_says_saves_and_resumes(
    variables, new_namespace, training, wrapper, stop
):
    # Open MPI 5 keeps to loopback only where there is nothing else.
    mpirun = [*new_namespace().enter, *wrapper, *MPIRUN]
    train = [BIN / "rankwise-train", *training.options, "--run-dir", training.run_dir]
    trace = training.run_dir / "trace.jsonl"
    with started(*mpirun, "-n", 2, *train, *training.ENDLESS, env=variables) as job:
        wait_until(lambda: job.poll() is not None or (trace.exists() and trace.read_text().count("\n") > 3))
        stop(job)
        output, errors = job.communicate(timeout=120)
    assert job.returncode == 75, output + errors
    saved = training.saved_step()
    assert saved > 0

    output = run(*mpirun, "-n", 3, *train, "--train-iters", saved + 5, env=variables).stdout
    assert f"resumed after step {saved}\n" in output
    training.assert_equals_one_process(saved + 5, output)
