"""One training under Run, stock DDP or stock FSDP2, each in a team of processes of its own that steps on request.

A Run changes how torch works in its process, so a peer in the same one would pay for that too.
"""

import contextlib
import gc
import multiprocessing
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch._dynamo  # Every optimizer imports it, which each team would otherwise pay for.
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import GPT2Config, GPT2LMHeadModel

import rankwise.torch as rwt

MICRO = 2

Loop = Callable[[Callable[[], None]], object]
"""Trains, and calls its argument after each step."""


def build_gpt2(shape: dict[str, int]) -> tuple[Any, torch.Tensor]:
    config = GPT2Config.from_dict({**shape, "use_cache": False, "bos_token_id": None, "eos_token_id": None})
    return GPT2LMHeadModel(config), torch.randint(shape["vocab_size"], (4096, shape["n_positions"] + 1))


def next_token_loss(model: torch.nn.Module, ids: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(model(ids[:, :-1]).logits.flatten(0, 1), ids[:, 1:].flatten())


def shard(model: Any, layers: Any) -> None:
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for module in [*layers, model]:
        fully_shard(module, mesh=mesh)


class Training(NamedTuple):
    build: Callable[[bool], tuple[Any, torch.Tensor]]
    """Gives the model, sharded on request, and the samples."""
    loss: Callable[[Any, torch.Tensor], torch.Tensor]
    each: int
    """Micro-batches for each rank."""
    shards: bool = False

    def with_run(self, order: str = "tree") -> Iterator[None]:
        batch_size = MICRO * self.each * dist.get_world_size()
        options = {"micro_batch_size": MICRO, "global_batch_size": batch_size, "sum_order": order}
        with rwt.Run(None, **options, device="cpu", bind="none") as run:  # type: ignore[arg-type]
            model, samples = self.build(self.shards)
            optimizer = torch.optim.AdamW(model.parameters())
            run.attach(model=model, optimizer=optimizer)
            for step in run.steps(samples):
                for inputs in step:
                    (self.loss(model, inputs) / step.num_microbatches).backward()
                torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                optimizer.zero_grad()
                yield

    def with_stock(self, bucket_mb: float | None = None) -> Iterator[None]:
        """DDP sums only in the last backward pass. FSDP2 does in each, or it would hold whole gradients."""
        model, samples = self.build(self.shards)
        if not self.shards:
            model = torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=bucket_mb)
        optimizer = torch.optim.AdamW(model.parameters())
        rows = torch.utils.data.TensorDataset(samples)
        batches = iter(
            torch.utils.data.DataLoader(rows, MICRO, sampler=torch.utils.data.DistributedSampler(rows))
        )
        while True:
            for number in range(self.each):
                model.require_backward_grad_sync = number == self.each - 1
                (self.loss(model, next(batches)[0]) / self.each).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            yield


class Measured(NamedTuple):
    seconds: float
    peak_mib: float
    """What the model and training have added to the resident memory so far."""


def _status_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def _serve(loop: Loop, place: dict[str, str], requests: Connection) -> None:
    os.environ.update(place, MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    dist.init_process_group("gloo")
    Path("/proc/self/clear_refs").write_text("5")
    before = _status_mib("VmRSS")
    requests.recv()
    start = time.perf_counter()

    def pause() -> None:
        nonlocal start
        requests.send(Measured(time.perf_counter() - start, _status_mib("VmHWM") - before))
        requests.recv()
        start = time.perf_counter()

    loop(pause)


def team(
    ranks: int, train: Callable[[], Iterator[None]]
) -> contextlib.AbstractContextManager[Callable[[], Measured]]:
    """As `team_for`, for a generator that yields after each step."""

    def loop(pause: Callable[[], None]) -> None:
        for _ in train():
            pause()

    return team_for(ranks, loop)


@contextlib.contextmanager
def team_for(ranks: int, loop: Loop) -> Iterator[Callable[[], Measured]]:
    """Gives a function that takes one step, and tells of the slowest and the largest rank."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    gc.freeze()
    pipes, processes = [], []
    for rank in range(ranks):
        ours, theirs = multiprocessing.Pipe()
        place = {
            "RANK": rank,
            "LOCAL_RANK": rank,
            "WORLD_SIZE": ranks,
            "LOCAL_WORLD_SIZE": ranks,
            "GROUP_RANK": 0,
            "TORCHELASTIC_RUN_ID": 0,
            "MASTER_PORT": port,
        }
        arguments = loop, {name: str(value) for name, value in place.items()}, theirs
        processes.append(multiprocessing.get_context("fork").Process(target=_serve, args=arguments))
        processes[-1].start()
        theirs.close()
        pipes.append(ours)

    def step() -> Measured:
        for pipe in pipes:
            pipe.send(True)
        return Measured(*map(max, zip(*(pipe.recv() for pipe in pipes), strict=True)))

    try:
        yield step
    finally:
        for process in processes:
            process.kill()
            process.join()


def enter_namespace() -> None:
    """Start again in a network namespace of our own, which counts the bytes and can be slowed."""
    if "IS_IN_NAMESPACE" not in os.environ:
        os.environ["IS_IN_NAMESPACE"] = "yes"
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", sys.executable, *sys.argv])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def _bytes_sent() -> int:
    return int(re.findall(r"lo:\s*(\d+)", Path("/proc/net/dev").read_text())[0])


def take_turns(
    sides: Mapping[str, contextlib.AbstractContextManager[Callable[[], Measured]]], rounds: int
) -> tuple[dict[str, list[float]], dict[str, int]]:
    """Each team's seconds for so many steps, after three to warm up, and the bytes that its last one sent."""
    times: dict[str, list[float]] = {name: [] for name in sides}
    sent = {}
    with contextlib.ExitStack() as teams:
        steps = {name: teams.enter_context(side) for name, side in sides.items()}
        for turn in range(-3, rounds):
            for name in list(sides)[:: 1 if turn % 2 else -1]:
                before, seconds = _bytes_sent(), steps[name]().seconds
                sent[name] = _bytes_sent() - before
                times[name] += [seconds] * (turn >= 0)
    return times, sent
