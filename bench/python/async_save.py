"""How long an asynchronous save holds up training, beside a plain copy and torch's async_save."""

import argparse
import re
import shutil
import statistics
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import torch
from timing import report
from torch.distributed.checkpoint.state_dict_saver import async_save

import rankwise.torch as rwt
from rankwise.checkpoint import saved_steps

TENSORS = 256
INTERVAL = 100
STEP_S = 0.25
State = dict[str, torch.Tensor]


def resident_mib(field: str) -> float:
    """One of the kernel's counts of this process's memory."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def copy_s(state: State, spare: State) -> float:
    """Into memory that is there already."""
    began = time.perf_counter()
    for name, tensor in state.items():
        spare[name].copy_(tensor)
    return time.perf_counter() - began


def torch_stall_s(state: State, path: Path) -> float:
    """Until the call returns. Its files are then waited for, so that they slow nothing else."""
    began = time.perf_counter()
    future = async_save(state, checkpoint_id=path, no_dist=True)
    spent_s = time.perf_counter() - began
    future.result()  # type: ignore[union-attr]
    shutil.rmtree(path)
    return spent_s


def measure(state: State, root: Path, rounds: int) -> tuple[list[tuple[float, float, float]], float]:
    """Each round's three times, and the MiB that the first save adds at its peak.

    Our stall is all the time between steps, from the save to its commit, beyond what other steps take there. Steps
    sleep during a save, as a GPU's would leave the CPU free.
    """
    spare = {name: tensor.clone() for name, tensor in state.items()}
    options: dict[str, Any] = {
        "train_iters": INTERVAL * (rounds + 2),
        "save_interval": INTERVAL,
        "keep_last": 1,
    }
    times, gaps, saving_gaps = [], list[float](), list[float]()
    with rwt.Run(device="cpu", micro_batch_size=1, run_dir=root / "run", async_save=True, **options) as run:
        run.attach(state=state)
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before_mib, grown_mib, left = resident_mib("VmRSS"), 0.0, time.perf_counter()
        for step in run.steps(range(10)):
            gap_s, latest = time.perf_counter() - left, step.index // INTERVAL * INTERVAL
            if not saving_gaps and (step.index != latest or latest == 0):
                gaps.append(gap_s)
            else:
                saving_gaps.append(gap_s)
                if latest in saved_steps(root / "run"):
                    stall_s = sum(saving_gaps) - len(saving_gaps) * statistics.median(gaps)
                    grown_mib, saving_gaps = grown_mib or resident_mib("VmHWM") - before_mib, []
                    time.sleep(2 * STEP_S)  # The step before it is being removed.
                    times.append((stall_s, copy_s(state, spare), torch_stall_s(state, root / "torch")))
                else:
                    time.sleep(STEP_S)
            for _ in step:
                pass
            left = time.perf_counter()
    return times[1:], grown_mib


def main() -> None:
    """The first round warms both sides, and gives only the memory."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--directory", default=".", help="a directory on the disk to measure")
    parser.add_argument("--mib", type=int, default=1024, help=f"the size of the {TENSORS} tensors together")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "torch.distributed is")
    state = {str(number): torch.rand((args.mib << 18) // TENSORS) for number in range(TENSORS)}
    with tempfile.TemporaryDirectory(dir=args.directory) as root:
        times, grown_mib = measure(state, Path(root), args.rounds)
    ours, copy, peer = map(statistics.median, zip(*times, strict=True))
    report(f"Stall, {args.mib} MiB", ours, "DCP async_save", peer)
    report(f"Stall beside a copy, {args.mib} MiB", ours, "a plain copy", copy, show="table")
    report("Memory that saving adds", grown_mib, "one copy", args.mib, unit="MiB", show="table")


if __name__ == "__main__":
    main()
