"""A network namespace of the tests' own, and a small training run to put in it."""

import contextlib
import os
import random
import shutil
import subprocess

import pytest

from harness import BIN, BUILD, run, started


class Namespace:
    """A network namespace with nothing in it but loopback. It lasts as long as its holder."""

    def __init__(self, stack):
        holder = stack.enter_context(started("unshare", "--net", "sh", "-c", "echo ready; exec sleep 3600"))
        if holder.stdout.readline() != "ready\n":
            pytest.skip(f"cannot make a network namespace: {holder.stderr.read().strip()}")
        self.pid = holder.pid
        self.enter = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        self.ip("link set lo up")

    def ip(self, *commands):
        run(*self.enter, "ip", "-batch", "-", input="\n".join(commands) + "\n")


@pytest.fixture(scope="module")
def new_namespace():
    if os.geteuid() != 0:
        pytest.skip("network namespaces need root")
    for program, package in {"ip": "iproute2", "unshare": "util-linux", "nsenter": "util-linux"}.items():
        if not shutil.which(program):
            pytest.skip(f"{package} is not installed")
    if not (BUILD / "lib" / "rankwise" / "mpi-mpich.so").exists():
        pytest.skip("the MPICH plug-in is not built")
    with contextlib.ExitStack() as stack:
        yield lambda: Namespace(stack)


class Training:
    """The options of one small run, whose length is settled only once a test has interrupted it."""

    ENDLESS = ("--train-iters", "100000000")

    def __init__(self, folder):
        self.run_dir, self.reference = folder / "run", folder / "reference"
        text = folder / "text.txt"
        text.write_text("".join(random.Random(0).choices("abcdefgh ", k=20000)))
        self.options = ["--data", text, "--global-batch-size", 6, "--micro-batch-size", 1, "--seq-length", 8]
        self.options += ["--hidden-size", 16, "--num-layers", 1, "--log-interval", 1000, "--bind", "none"]

    def saved_step(self):
        manifests = self.run_dir.glob("checkpoints/step-?????????/manifest.json")
        return max((int(path.parent.name.removeprefix("step-")) for path in manifests), default=0)

    def assert_equals_one_process(self, steps, output):
        command = [BIN / "rankwise-train", *self.options, "--run-dir", self.reference, "--train-iters", steps]
        digest = run(*command, stderr=subprocess.STDOUT).stdout.splitlines()[-1]
        assert digest.startswith("weights digest: ")
        assert digest in output
        verdict = run(BIN / "rankwise", "diff", self.run_dir, self.reference).stdout
        assert verdict == f"same: no difference in the {steps} steps that both have, up to step {steps}\n"


@pytest.fixture
def training(tmp_path):
    return Training(tmp_path)
