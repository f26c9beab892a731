"""A step of rankwise.torch.Run beside stock DDP's, and what the trace and the checks cost it, on 2 ranks.

The two sides take turns step by step, in the same processes, and the figure is the median of the pairs' ratios.
"""

import contextlib
import ctypes
import gc
import itertools
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from transformers import GPT2Config, GPT2LMHeadModel

import rankwise.torch as rwt

RANKS, MICRO = 2, 2
LARGER = {"vocab_size": 8192, "n_positions": 128, "n_embd": 256, "n_layer": 4, "n_head": 4}
EXAMPLE = {"vocab_size": 256, "n_positions": 64, "n_embd": 128, "n_layer": 4, "n_head": 4}

CHECKS = (
    "begin_step after_microbatch news after_sum updates_our_parameters before_update after_update end_step"
)

Steps = Generator[Any, None, None]


def build(shape: dict[str, int]) -> tuple[torch.nn.Module, torch.Tensor]:
    config = GPT2Config.from_dict({**shape, "use_cache": False, "bos_token_id": None, "eos_token_id": None})
    return GPT2LMHeadModel(config), torch.randint(shape["vocab_size"], (4096, shape["n_positions"] + 1))


def loss_of(model: torch.nn.Module, ids: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(model(ids[:, :-1]).logits.flatten(0, 1), ids[:, 1:].flatten())


def with_run(shape: dict[str, int], each: int, **options: Any) -> Steps:
    with rwt.Run(
        micro_batch_size=MICRO, global_batch_size=MICRO * each * RANKS, bind="none", **options
    ) as run:
        model, samples = build(shape)
        optimizer = torch.optim.AdamW(model.parameters())
        run.attach(model=model, optimizer=optimizer)
        for step in run.steps(samples):
            for ids in step:
                (loss_of(model, ids) / step.num_microbatches).backward()
            optimizer.step()
            optimizer.zero_grad()
            try:
                yield run
            except GeneratorExit:
                break


def with_ddp(shape: dict[str, int], each: int) -> Steps:
    plain, samples = build(shape)
    model = torch.nn.parallel.DistributedDataParallel(plain)
    optimizer = torch.optim.AdamW(model.parameters())
    rows = torch.utils.data.TensorDataset(samples)
    batches = iter(
        torch.utils.data.DataLoader(rows, MICRO, sampler=torch.utils.data.DistributedSampler(rows))
    )
    while True:
        # A Run in the same process has turned them on, and stock DDP should not pay for that.
        was_deterministic = torch.are_deterministic_algorithms_enabled()
        torch.use_deterministic_algorithms(False)
        for number in range(each):
            model.require_backward_grad_sync = number == each - 1
            (loss_of(model, next(batches)[0]) / each).backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.use_deterministic_algorithms(was_deterministic)
        yield


def seconds(work: Callable[[], object]) -> float:
    dist.barrier()
    start = time.perf_counter()
    work()
    dist.barrier()
    return time.perf_counter() - start


def status_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def peak_mib(steps: Steps) -> float:
    """What building the model and training adds to the resident memory, on the rank where that is most."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status_mib("VmRSS")
    for _ in itertools.islice(steps, 3):
        pass
    steps.close()
    peak = torch.tensor(status_mib("VmHWM") - before)
    dist.all_reduce(peak, dist.ReduceOp.MAX)
    return peak.item()


def take_turns(ours: Steps, peer: Steps, pairs: int) -> tuple[float, float, float]:
    """The median times of the two sides, and of their ratios."""
    times: dict[Steps, list[float]] = {ours: [], peer: []}
    for pair in range(3 + pairs):
        for side in (ours, peer) if pair % 2 else (peer, ours):
            times[side].append(seconds(side.__next__))
    mine, theirs = times[ours][3:], times[peer][3:]
    return (
        statistics.median(mine),
        statistics.median(theirs),
        statistics.median(map(float.__truediv__, mine, theirs)),
    )


def report(title: str, sides: dict[str, str], ratio: float, target: float | None) -> None:
    if dist.get_rank() == 0:
        verdict = (
            f"; target at most {target:.2f}x: {'met' if ratio <= target else 'MISSED'}" if target else ""
        )
        rows = [f"    {name:<34} {figures}" for name, figures in sides.items()]
        print(f"  {title}", *rows, f"    {ratio:.3f}x the time{verdict}", sep="\n", flush=True)


def compare_with_ddp(each: int, target: float | None) -> None:
    # DDP's optimizer steps while a step of the run is open, which the run would refuse.
    ours, peer = with_run(LARGER, each, deterministic="warn"), with_ddp(LARGER, each)
    our_s, peer_s, ratio = take_turns(ours, peer, 40 // each)
    ours.close()
    peer.close()
    sides = {
        "Run": f"{our_s * 1e3:9.1f} ms {peak_mib(with_run(LARGER, each)):7.0f} MiB at the peak",
        "DistributedDataParallel": f"{peer_s * 1e3:9.1f} ms {peak_mib(with_ddp(LARGER, each)):7.0f} MiB at the peak",
    }
    report(f"A step of a 5.3M-parameter GPT-2, micro-batches a rank: {each}", sides, ratio, target)


def compare_tracing(folder: Path) -> None:
    traced = with_run(EXAMPLE, 6, run_dir=folder / "traced")
    plain = with_run(EXAMPLE, 6, run_dir=folder / "plain", trace=False, trace_interval=0)
    our_s, peer_s, ratio = take_turns(traced, plain, 60)
    run = next(traced)
    # A median misses the digests of every tensor, which come once in an interval.
    rare_s = statistics.median(seconds(run.digest) for _ in range(5)) / run.options.trace_interval
    plain.close()
    traced.close()
    sides = {"with the trace": f"{(our_s + rare_s) * 1e3:9.1f} ms", "without": f"{peer_s * 1e3:9.1f} ms"}
    report("A step of the GPT-2 example", sides, ratio + rare_s / peer_s, 1.02)


def measure_checks(folder: Path, layers: int, each: int, target: float | None) -> None:
    """Timed from inside, since two runs differ by more than the checks cost. The steps include one audit."""
    steps, spent_s, depth = with_run({**EXAMPLE, "n_layer": layers}, each, run_dir=folder), 0.0, 0

    def timed(call: Callable[..., Any]) -> Callable[..., Any]:
        def timing(*arguments: Any) -> Any:
            nonlocal spent_s, depth
            start, depth = time.perf_counter(), depth + 1
            try:
                return call(*arguments)
            finally:
                depth -= 1
                spent_s += (depth == 0) * (time.perf_counter() - start)

        return timing

    run = next(steps)
    next(steps)
    checks, passing = run._checks, run._checks.passing

    @contextlib.contextmanager
    def timed_passing() -> Iterator[None]:
        manager = passing()
        timed(manager.__enter__)()
        yield
        timed(manager.__exit__)(None, None, None)

    checks.passing = timed_passing
    vars(checks).update({name: timed(getattr(checks, name)) for name in CHECKS.split()})
    step_s, check_s = seconds(lambda: list(itertools.islice(steps, 128))) / 128, spent_s / 128
    steps.close()
    sides = {"the step": f"{step_s * 1e3:9.1f} ms", "its checks": f"{check_s * 1e3:9.2f} ms"}
    report(
        f"The checks, for that model with {layers} layers, micro-batches a rank: {each}",
        sides,
        step_s / (step_s - check_s),
        target,
    )


def main() -> None:
    if len(sys.argv) == 1:
        with tempfile.TemporaryDirectory() as folder:
            launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
            subprocess.run(
                [sys.executable, *launch, f"--nproc-per-node={RANKS}", __file__, folder], check=True
            )
        return
    rwt.init_process_group("gloo")
    torch.set_num_threads(1)
    for each, target in (1, 1.05), (4, 1.05), (3, None):
        compare_with_ddp(each, target)
    compare_tracing(Path(sys.argv[1]))
    for layers, each, target in (4, 6, 1.01), (4, 1, None), (16, 1, None):
        measure_checks(Path(sys.argv[1]) / f"{layers}-{each}", layers, each, target)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
