"""Where the build is, and how tests start real processes under real launchers."""

import contextlib
import csv
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("RANKWISE_BUILD_DIR", ROOT / "build")).resolve()
BIN = BUILD / "bin"
TEST_BIN = BUILD / "tests" / "bin"
TEST_LIB = BUILD / "tests" / "lib"
VECTORS = ROOT / "tests" / "vectors"
MPI_LAUNCHERS = ["openmpi", "hydra"]


def read_vectors(name):
    """The rows of a tab-separated file in tests/vectors, as dictionaries."""
    lines = [line for line in (VECTORS / name).read_text("utf-8").splitlines() if not line.startswith("#")]
    return list(csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))


def external_data(name):
    """A file or folder under RANKWISE_TEST_DATA. Skips the test without it."""
    root = os.environ.get("RANKWISE_TEST_DATA")
    if not root or not (Path(root) / name).exists():
        pytest.skip(f"RANKWISE_TEST_DATA does not name a folder that holds {name}")
    return Path(root) / name


def free_port():
    """One below those that the kernel hands out, which any connection could take first, and this worker's alone."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    while True:
        port = 10000 + worker % 5 * 2000 + secrets.randbelow(2000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def launcher(kind, ranks):
    """The words that start a program on `ranks` local ranks. Skips the test if the launcher is missing.

    "fork" is a cheap stand-in for "torchrun", for tests that are not about launching; see forked_ranks.py.
    """
    if kind == "none":
        assert ranks == 1
        return []
    if kind == "fork":
        return [sys.executable, Path(__file__).with_name("forked_ranks.py"), ranks, free_port()]
    if kind == "torchrun":
        pytest.importorskip("torch")
        place = ["--master-addr=127.0.0.1", f"--master-port={free_port()}", f"--nproc-per-node={ranks}"]
        return [sys.executable, "-m", "torch.distributed.run", *place, "--no-python"]
    local_only = ["--mca", "btl", "self,vader", "--mca", "pml", "ob1", "--mca", "oob_tcp_if_include", "lo"]
    program, *flags = {
        "openmpi": ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", *local_only],
        "hydra": ["mpiexec.hydra", "-launcher", "fork", "-hosts", "127.0.0.1"],
    }[kind]
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    return [program, *flags, "-n", str(ranks)]


def descendants(pid):
    """The ids of every process below `pid`."""
    children = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            children += map(int, listing.read_text().split())
    return [found for child in children for found in (child, *descendants(child))]


@contextlib.contextmanager
def started(*command, env=None, **options):
    """A process in a session of its own, with `env` laid over ours. Whatever is left of it is killed."""
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "UCX_TLS": "self,sm"}
    ours = [str(BUILD / "python"), str(Path(__file__).with_name("startup"))]
    path = os.pathsep.join(filter(None, [*ours, os.environ.get("PYTHONPATH")]))
    variables = {**os.environ, **loopback, "PYTHONPATH": path, **(env or {})}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [str(word) for word in command],
        env={name: str(value) for name, value in variables.items() if value is not None},
        start_new_session=True,
        **{**streams, "text": True, **options},
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                for pid in [*descendants(process.pid), process.pid]:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)


def run(*command, check=True, timeout=1200, input=None, **options):
    """Run to the end. With `check`, a non-zero exit fails the test and shows the output."""
    if input is not None:
        options["stdin"] = subprocess.PIPE
    with started(*command, **options) as process:
        stdout, stderr = process.communicate(input, timeout=timeout)
    if check:
        assert process.returncode == 0, f"exit {process.returncode}\n{stdout}\n{stderr}"
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
