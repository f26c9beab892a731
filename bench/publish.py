"""Runs the benchmarks that docs/benchmarks.md lists, and on request writes their output and a plot into it."""

import argparse
import importlib.metadata
import os
import re
import subprocess
import sys
from pathlib import Path

import rankwise

DOCS = Path(__file__).resolve().parents[1] / "docs"
PAGE = DOCS / "benchmarks.md"
# A block opens with its benchmark's name, and holds that benchmark's latest output.
BLOCK = re.compile(r"(<!-- bench: (\S+) -->\n```text\n)(.*?)(```\n)", re.S)
NEED_VOCABULARIES = ("token_files.py",)
SLOWEST = 0.25
RATIO = re.compile(r"([\d.]+)x the (speed|time).*target at (?:least|most) ([\d.]+)x: (met|MISSED)")


def describe_machine() -> str:
    model = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M) or [
        os.uname().machine
    ]
    peers = ("torch", "numpy", "jax", "tiktoken", "tokenizers", "transformers")
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in peers)
    return (
        f"  {model[0]}, {rankwise.cpu_count()} CPUs, {rankwise.kernel()} kernels\n"
        f"  rankwise {rankwise.__version__}, Python {sys.version.split()[0]}\n  {versions}\n"
    )


def measure(name: str) -> str | None:
    if name == "about":
        return describe_machine()
    command = [sys.executable, f"bench/python/{name}"] if name.endswith(".py") else ["rankwise-bench", name]
    variables = dict(os.environ)
    if name == "text.py":
        # transformers holds the tests' tokenizers at an older, slower release, so the newest lies apart.
        variables["PYTHONPATH"] += f":{sys.prefix}/newest"
    if name in NEED_VOCABULARIES and "RANKWISE_TEST_DATA" not in os.environ:
        return None
    result = subprocess.run(command, capture_output=True, text=True, env=variables)
    if result.returncode:
        sys.exit(f"{name} failed:\n{result.stdout}{result.stderr}")
    return re.sub(r"\n+", "\n", result.stdout)


def targets(page: str) -> list[tuple[str, float, float, bool]]:
    """Each comparison that has a target: its title, our speed and the target's over the peer's, and the verdict."""
    found = []
    for block in BLOCK.finditer(page):
        title = ""
        for line in block[3].splitlines():
            if re.match(r"  \S", line):
                title = line.strip()
            elif (ratio := RATIO.search(line)) and float(ratio[1]) > 0:
                power = 1 if ratio[2] == "speed" else -1
                label = f"{block[2].removesuffix('.py')}: {title}"[:78]
                found.append((label, float(ratio[1]) ** power, float(ratio[3]) ** power, ratio[4] == "met"))
    return found


def plot(page: str) -> None:
    # Of the comparisons under one title, the worst. Those of growth with the input's size have no peer.
    everything = [row for row in targets(page) if row[2] > SLOWEST]
    worst = {row[0]: min(other for other in everything if other[0] == row[0]) for row in everything}
    labels, speeds, wanted, met = zip(*reversed(worst.values()), strict=True)
    figure = importlib.import_module("matplotlib.figure").Figure(
        (11, 0.8 + 0.22 * len(labels)), layout="constrained"
    )
    axes = figure.subplots()
    rows = range(len(labels))
    axes.barh(
        rows, [speed - 1 for speed in speeds], left=1, color=["#3a7ca5" if ok else "#d1495b" for ok in met]
    )
    axes.scatter(wanted, rows, marker="|", s=120, color="black", label="target", zorder=3)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set(
        xscale="log",
        xlabel="speed, as a multiple of the peer's",
        xlim=(SLOWEST, None),
        ylim=(-1, len(labels)),
    )
    axes.set_yticks(rows, labels, fontsize=8)
    axes.legend(loc="lower right")
    figure.savefig(DOCS / "images" / "benchmarks.png", dpi=100, metadata={"Software": None})


def main() -> None:
    known = [block[2] for block in BLOCK.finditer(PAGE.read_text())]
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("--publish", action="store_true", help="write the figures into docs/benchmarks.md")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of: {', '.join(known)}")
    args = parser.parse_args()
    if unknown := set(args.names) - set(known):
        parser.error(f"there is no benchmark {min(unknown)}; there are {', '.join(known)}")
    for name in args.names or known:
        output = measure(name)
        print(
            name,
            output or "  skipped: RANKWISE_TEST_DATA names no folder with vocab/\n",
            sep="\n",
            flush=True,
        )
        if args.publish and output:
            page = PAGE.read_text()
            block = next(block for block in BLOCK.finditer(page) if block[2] == name)
            PAGE.write_text(page[: block.start(3)] + output + page[block.end(3) :])
    if args.publish and targets(page := PAGE.read_text()):
        plot(page)


if __name__ == "__main__":
    main()
