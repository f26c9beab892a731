"""A step of rankwise-train with the trace, beside one without."""

import argparse
import random
import subprocess
import tempfile
from pathlib import Path

from timing import alternate, report

from rankwise import job


def step_seconds(text: Path, steps: int, flag: str) -> float:
    """By the run's own rate, which leaves out its start and its last save."""
    with tempfile.TemporaryDirectory() as run_dir:
        batches = ["--global-batch-size=24", "--micro-batch-size=2", f"--train-iters={steps}"]
        command = ["rankwise-train", f"--data={text}", f"--run-dir={run_dir}", *batches, flag]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        rate = job.status(run_dir).steps_per_second
    assert rate
    return 1 / rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=101, help="past 100, so that tensors are traced once")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder) / "text.txt"
        text.write_text("".join(random.Random(0).choices("abcdefgh ", k=100_000)))
        traced, plain = alternate(
            lambda: step_seconds(text, args.steps, "--trace"),
            lambda: step_seconds(text, args.steps, "--no-trace"),
            args.rounds,
        )
    report("The trace, in rankwise-train", traced, "without", plain, show="detail")


if __name__ == "__main__":
    main()
