"""Ranks that talk over TCP, each from a network namespace of its own."""

import os
import re
import signal
import time
from pathlib import Path

import pytest

from harness import BIN, descendants, launcher, run, started, wait_until

RANKS = 4
DEADLINE_S = 4
# For the roll call and the launcher's clean-up, on a loaded machine.
SLACK_S = 20
TCP_ONLY = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "eth0", "MPIR_CVAR_NOLOCAL": 1}


class Network:
    """Hosts on a bridge, which is itself in a namespace, so nothing outside is touched or reachable."""

    def __init__(self, new_namespace):
        self.switch = new_namespace()
        self.switch.ip("link add switch type bridge", "link set switch up")
        self.hosts = [new_namespace() for _ in range(RANKS)]
        for rank, host in enumerate(self.hosts):
            self.switch.ip(
                f"link add port{rank} type veth peer name eth0 netns {host.pid}",
                f"link set port{rank} master switch up",
            )
            host.ip(f"address add 10.0.0.{rank + 1}/24 dev eth0", "link set eth0 up")

    def start(self, ranks):
        """Hydra's ranks reach it through an inherited descriptor, so it works across namespaces."""
        cases = " ".join(
            f'{rank}) exec {" ".join(host.enter)} "$@";;' for rank, host in enumerate(self.hosts)
        )
        return [
            *self.switch.enter,
            *launcher("hydra", ranks),
            "sh",
            "-c",
            f"case $PMI_RANK in {cases} esac",
            "-",
        ]


@pytest.fixture(scope="module")
def network(new_namespace):
    return Network(new_namespace)


def pid_of_rank(job, rank):
    (pid,) = (
        pid
        for pid in descendants(job.pid)
        if f"PMI_RANK={rank}".encode() in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    )
    return pid


@pytest.mark.parametrize("fault", ["cut link", "stopped rank"])
def test_a_silent_rank_ends_the_job_at_the_deadline_and_it_resumes(network, training, fault):
    train = [BIN / "rankwise-train", *training.options, "--run-dir", training.run_dir, "--save-interval", 10]
    endless = [*network.start(RANKS), *train, *training.ENDLESS, "--timeout", DEADLINE_S]
    with started(*endless, env=TCP_ONLY) as job:
        wait_until(lambda: training.saved_step() or job.poll() is not None)
        assert job.poll() is None, job.stderr.read()
        if fault == "cut link":
            network.switch.ip("link set port2 nomaster")
        else:
            os.kill(pid_of_rank(job, 2), signal.SIGSTOP)
        struck = time.monotonic()
        _, errors = job.communicate(timeout=DEADLINE_S + SLACK_S)
        assert time.monotonic() - struck > DEADLINE_S / 2
    network.switch.ip("link set port2 master switch")

    assert job.returncode not in (0, 75)
    # The rank that is cut off misses all the others, and may be the first to say so.
    missing = "rank 2" + ("|ranks 0, 1, 3" if fault == "cut link" else "")
    assert re.search(rf"waited {DEADLINE_S} s in \w.*: no answer from ({missing});", errors), errors
    assert "state:      failed" in run(BIN / "rankwise", "status", training.run_dir).stdout

    saved = training.saved_step()
    resume = [*network.start(3), *train, "--train-iters", saved + 15, "--timeout", DEADLINE_S]
    resumed = run(*resume, env=TCP_ONLY, check=False, timeout=120)
    # MPICH 4.0 over UCX's TCP can hang in MPI_Finalize, and Hydra then kills the ranks that are still there.
    assert resumed.returncode == 0 or "for MPI_Finalize" in resumed.stderr, resumed.stderr
    assert "state:      finished" in run(BIN / "rankwise", "status", training.run_dir).stdout
    output = resumed.stdout
    assert f"resumed after step {saved}\n" in output
    training.assert_equals_one_process(saved + 15, output)
