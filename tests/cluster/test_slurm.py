"""A real Slurm of four virtual nodes, on the loopback of a network namespace of its own."""

import contextlib
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from harness import BIN, ROOT, run, started, wait_until

pytestmark = pytest.mark.slow

SCRIPT = ROOT / "examples" / "slurm" / "train.sbatch"
NODES = ["node01", "node02", "node03", "node04"]
PACKAGES = {"munged": "munge", "slurmctld": "slurmctld", "slurmd": "slurmd", "sbatch": "slurm-client"}

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket={0}/munge.sock
StateSaveLocation={0}/state
SlurmdSpoolDir={0}/spool/%n
SlurmctldPidFile={0}/ctld.pid
SlurmdPidFile={0}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
NodeName=node[01-04] NodeHostname=localhost NodeAddr=127.0.0.1 Port=[17001-17004] CPUs=4
PartitionName=p Nodes=ALL Default=YES State=UP
"""


class Slurm:
    def __init__(self, stack, namespace, folder):
        self.stack, self.enter, self.folder = stack, namespace.enter, folder
        outer = {name: None for name in os.environ if name.startswith(("SLURM_", "SBATCH_"))}
        path = f"{BIN}:{os.environ['PATH']}"
        self.env = {**outer, "SLURM_CONF": folder / "slurm.conf", "PATH": path}
        namespace.ip("address add 127.0.0.2/8 dev lo")
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder))
        for name in ["state", *(f"spool/{node}" for node in NODES)]:
            (folder / name).mkdir(parents=True)

        self("mungekey", "--create", f"--keyfile={folder}/munge.key")
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self.serve("munged", "-F", "-f", f"--socket={folder}/munge.sock", *files)
        wait_until((folder / "munge.sock").exists)
        self.serve("slurmctld", "-D")
        for node in NODES:
            self.serve("slurmd", "-D", "-N", node)
        wait_until(lambda: self("sinfo", "-h", "-o", "%D %T", check=False).stdout == "4 idle\n")

    def serve(self, *command):
        log = self.stack.enter_context((self.folder / "daemons.log").open("a"))
        self.stack.enter_context(started(*self.enter, *command, env=self.env, stdout=log, stderr=log))

    def __call__(self, *command, **options):
        return run(*self.enter, *command, env=self.env, cwd=self.folder, **options)

    def submit(self, training, *flags, options=()):
        length = training.run_dir.parent / "length.yaml"
        length.write_text("train-iters: 100000000\n")
        log = training.run_dir.parent / "job.log"
        log.touch()
        words = [training.run_dir, *training.options, "--options-file", length, *options]
        number = self("sbatch", "--parsable", "--output", log, *flags, SCRIPT, *words).stdout.strip()
        return Job(self, number, log, length)

    def drain(self):
        """Step daemons are nobody's children, so they must end before the node daemons do."""
        for number in self("squeue", "-h", "-o", "%i").stdout.split():
            self("scancel", "--full", "--signal=KILL", number, check=False)
            self("scancel", number, check=False)
        wait_until(lambda: not self("squeue", "-h").stdout)


class Job:
    def __init__(self, slurm, number, log, length):
        self.slurm, self.number, self.log, self.length = slurm, number, log, length

    def field(self, name):
        return re.search(rf"\b{name}=(\S+)", self.slurm("scontrol", "show", "job", self.number).stdout)[1]

    def update(self, *changes):
        self.slurm("scontrol", "update", f"JobId={self.number}", *changes)

    def start_again(self):
        """Skips the two-minute wait. A node refuses a start in the very second that it ended the last one."""
        self.update("StartTime=now+2")

    def wait_for_output(self, text):
        try:
            wait_until(lambda: text in self.log.read_text())
        except AssertionError:
            pytest.fail(f"{text!r} never came in:\n{self.log.read_text()}")

    def wait_until_requeued(self, restarts=1):
        """Returns False if the job ends instead."""

        def is_requeued():
            return self.field("Restarts") == str(restarts) and self.field("JobState") == "PENDING"

        wait_until(lambda: is_requeued() or self.field("JobState") in {"COMPLETED", "FAILED", "CANCELLED"})
        return is_requeued()


@pytest.fixture(scope="module")
def cluster(new_namespace):
    for program, package in PACKAGES.items():
        if not shutil.which(program):
            pytest.skip(f"{package} is not installed")
    with contextlib.ExitStack() as stack:
        # The paths of sockets have to be short.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp")))
        yield Slurm(stack, new_namespace(), folder)


@pytest.fixture
def slurm(cluster):
    yield cluster
    cluster.drain()


def status_of(training):
    return json.loads(run(BIN / "rankwise", "status", "--json", training.run_dir).stdout)


def test_every_task_discovers_its_place(slurm):
    script = f'rankwise env --json > "{slurm.folder}/env-$SLURM_PROCID.json"'
    slurm("srun", "--nodes=2", "--ntasks=4", "--ntasks-per-node=2", "sh", "-c", script)
    for rank in range(4):
        found = json.loads((slurm.folder / f"env-{rank}.json").read_text())
        place = {"rank": rank, "world_size": 4, "local_rank": rank % 2, "local_world_size": 2}
        assert found.items() >= {"launcher": "slurm", "master_addr": "node01", **place}.items()


def test_a_batch_script_alone_is_one_process(slurm):
    output = slurm.folder / "batch.json"
    slurm("sbatch", "--ntasks=4", "--output", output, "--wrap", "rankwise env --json")
    wait_until(lambda: output.exists() and output.read_text().endswith("}\n"))
    assert json.loads(output.read_text()).items() >= {"launcher": "none", "world_size": 1}.items()


def test_exec_gives_each_task_the_variables_of_torchrun(slurm):
    script = "echo $RANK $WORLD_SIZE $LOCAL_RANK $MASTER_ADDR $MASTER_PORT"
    placement = ["--nodes=2", "--ntasks=4", "--ntasks-per-node=2"]
    lines = sorted(
        slurm("srun", *placement, "rankwise", "exec", "--", "sh", "-c", script).stdout.splitlines()
    )
    port = int(lines[0].split()[-1])
    assert lines == [f"{rank} 4 {rank % 2} node01 {port}" for rank in range(4)]


def resume_to_the_end(job, training, tasks):
    saved = training.saved_step()
    job.length.write_text(f"train-iters: {saved + 20}\n")
    job.update(f"NumTasks={tasks}", f"NumCPUs={tasks}", "TimeLimit=60")
    job.start_again()
    job.wait_for_output("\nfinished\n")
    output = job.log.read_text()
    assert f"ranks: {tasks} data-parallel x 1 tensor-parallel (mpich)" in output
    assert f"resumed after step {saved}\n" in output
    training.assert_equals_one_process(saved + 20, output)


def test_the_signal_before_the_time_limit_saves_and_requeues_onto_fewer_tasks(slurm, training):
    job = slurm.submit(training, "--ntasks=3", "--time=60")
    job.wait_for_output("ranks: 3 data-parallel")
    # This puts the limit within reach of the script's --signal, which Slurm then sends at its next check.
    job.update("TimeLimit=2")
    assert job.wait_until_requeued()
    assert re.search(r"stopped after step \d+ by SIGUSR1 on ranks? .*; saved", job.log.read_text())
    assert status_of(training).items() >= {"state": "stopped", "stop": "signal"}.items()
    resume_to_the_end(job, training, tasks=2)


def test_without_a_signal_the_run_finds_the_time_limit_itself(slurm, training):
    job = slurm.submit(training, "--ntasks=2", "--time=10", options=["--exit-margin", 597])
    assert job.wait_until_requeued()
    assert "by the job's time limit; saved" in job.log.read_text()
    resume_to_the_end(job, training, tasks=3)


@pytest.mark.parametrize("how", ["scancel", "rankwise stop"])
def test_a_job_that_is_ended_by_hand_saves_and_stays_ended(slurm, training, how):
    job = slurm.submit(training, "--ntasks=2")
    job.wait_for_output("ranks: 2 data-parallel")
    slurm(*how.split(), job.number if how == "scancel" else training.run_dir)
    assert not job.wait_until_requeued()
    status = status_of(training)
    assert status["stop"] == ("signal" if how == "scancel" else "stop_file"), job.log.read_text()
    assert status["saved_step"] == status["step"] > 0


def test_a_job_that_keeps_failing_is_requeued_only_so_often(slurm, training):
    job = slurm.submit(training, "--ntasks=1", options=["--no-such-option"])
    restarts = 0
    while job.wait_until_requeued(restarts + 1):
        restarts += 1
        job.start_again()
    assert restarts == 3, job.log.read_text()
    assert "has restarted 3 times without saving past step 0" in job.log.read_text()
    assert job.field("ExitCode") == "1:0"
