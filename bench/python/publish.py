"""Runs the benchmarks that docs/benchmarks.md lists, and on request publishes their figures there."""

import argparse
import importlib.metadata
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import figures
import page

import rankwise

NEED_VOCABULARIES = ("token_files.py",)


def describe_machine() -> str:
    models = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    peers = ("torch", "numpy", "jax", "transformers")
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in peers)
    return (
        f"{models[0] if models else os.uname().machine}, {rankwise.cpu_count()} CPUs, {rankwise.kernel()} kernels, "
        f"with rankwise {rankwise.__version__}, Python {sys.version.split()[0]}, {versions}"
    )


def measure(name: str) -> str:
    """Run a benchmark, which prints as it goes, and give the lines of its figures."""
    command = [sys.executable, f"bench/python/{name}"] if name.endswith(".py") else ["rankwise-bench", name]
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as lines:
        variables = {**os.environ, "RANKWISE_BENCH_FIGURES": lines.name}
        if name == "text.py":
            # transformers holds the tests' tokenizers at an older, slower release, so the newest lies apart.
            variables["PYTHONPATH"] += f":{sys.prefix}/newest"
        if subprocess.run(command, env=variables).returncode:
            sys.exit(f"{name} failed")
        return lines.read()


def main() -> None:
    known = page.benchmarks(page.PAGE.read_text("utf-8"))
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("--publish", action="store_true", help="write the figures into docs/benchmarks.md")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of: {', '.join(known)}")
    args = parser.parse_args()
    if unknown := set(args.names) - set(known):
        parser.error(f"there is no benchmark {min(unknown)}; there are {', '.join(known)}")
    for name in args.names or known:
        print(name, flush=True)
        if name in NEED_VOCABULARIES and "RANKWISE_TEST_DATA" not in os.environ:
            print("  skipped: RANKWISE_TEST_DATA names no folder with vocab/")
            continue
        began = time.monotonic()
        lines = measure(name)
        print(f"  ({time.monotonic() - began:.0f} s)\n")
        if args.publish and lines:
            figures.write(name, describe_machine(), lines)
            page.write()


if __name__ == "__main__":
    main()
