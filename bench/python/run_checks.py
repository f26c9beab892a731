"""What the trace and the checks cost a step of rankwise.torch.Run, on 2 ranks.

The two sides take turns step by step, in the same processes, and the figure is the median of the pairs' ratios.
"""

import contextlib
import itertools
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
from timing import report
from trainings import MICRO, build_gpt2, next_token_loss

import rankwise.torch as rwt

RANKS = 2
EXAMPLE = {"vocab_size": 256, "n_positions": 64, "n_embd": 128, "n_layer": 4, "n_head": 4}

CHECKS = (
    "begin_step after_microbatch news after_sum updates_our_parameters before_update after_update end_step"
)

Steps = Generator[Any, None, None]


def with_run(shape: dict[str, int], each: int, **options: Any) -> Steps:
    with rwt.Run(
        micro_batch_size=MICRO, global_batch_size=MICRO * each * RANKS, bind="none", **options
    ) as run:
        model, samples = build_gpt2(shape)
        optimizer = torch.optim.AdamW(model.parameters())
        run.attach(model=model, optimizer=optimizer)
        for step in run.steps(samples):
            for ids in step:
                (next_token_loss(model, ids) / step.num_microbatches).backward()
            optimizer.step()
            optimizer.zero_grad()
            try:
                yield run
            except GeneratorExit:
                break


def seconds(work: Callable[[], object]) -> float:
    dist.barrier()
    start = time.perf_counter()
    work()
    dist.barrier()
    return time.perf_counter() - start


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


def compare_tracing(folder: Path) -> None:
    traced = with_run(EXAMPLE, 6, run_dir=folder / "traced")
    plain = with_run(EXAMPLE, 6, run_dir=folder / "plain", trace=False, trace_interval=0)
    our_s, peer_s, ratio = take_turns(traced, plain, 60)
    run = next(traced)
    # A median misses the digests of every tensor, which come once in an interval.
    rare_s = statistics.median(seconds(run.digest) for _ in range(5)) / run.options.trace_interval
    plain.close()
    traced.close()
    if dist.get_rank() == 0:
        speed = 1 / (ratio + rare_s / peer_s)
        report("The trace, n=6", our_s + rare_s, "without", peer_s, ratio=speed, show="table")


def measure_checks(folder: Path, layers: int, each: int) -> None:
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
    if dist.get_rank() == 0:
        case = f"The checks, {layers} layers, n={each}"
        report(case, step_s, "without", step_s - check_s, show="table" if layers == 4 else "detail")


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
    compare_tracing(Path(sys.argv[1]))
    for layers, each in (4, 6), (4, 1), (16, 1):
        measure_checks(Path(sys.argv[1]) / f"{layers}-{each}", layers, each)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
