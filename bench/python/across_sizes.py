"""How far the weights of one rank and of two lie apart, at the same global batch, with and without rankwise."""

import functools
import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from timing import report
from trainer_loops import LOOPS, Job
from trainings import Training, build_gpt2, next_token_loss, shard, team_for

NO_DROPOUT = dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0)
SHAPE = {"vocab_size": 256, "n_positions": 32, "n_embd": 64, "n_layer": 2, "n_head": 2, **NO_DROPOUT}
MICROBATCHES, STEPS = 4, 20


def in_own_loop(job: Job, _: Callable[[], None], shards: bool) -> torch.nn.Module:
    built: list[Any] = []

    def build(shards: bool) -> tuple[Any, torch.Tensor]:
        built.extend(build_gpt2(job.shape))
        if shards:
            shard(built[0], built[0].transformer.h)
        return built[0], built[1]

    training = Training(build, next_token_loss, job.accumulation, shards)
    steps = training.with_run() if job.is_ours else training.with_stock()
    for _step in range(job.steps):
        next(steps)
    return built[0]  # type: ignore[no-any-return]


def weights(loop: Callable[..., torch.nn.Module], is_ours: bool, ranks: int) -> torch.Tensor:
    path = Path(tempfile.mkdtemp(), "weights.pt")

    def train(pause: Callable[[], None]) -> None:
        model = loop(Job(SHAPE, MICROBATCHES, STEPS, is_ours), lambda: None)
        whole = [
            getattr(value, "full_tensor", value.detach)().flatten() for value in model.state_dict().values()
        ]
        if dist.get_rank() == 0:
            torch.save(torch.cat(whole), path)
        pause()

    with team_for(ranks, train) as finish:
        finish()
    return torch.load(path)  # type: ignore[no-any-return]


def main() -> None:
    own = {name: functools.partial(in_own_loop, shards=name == "FSDP2") for name in ("DDP", "FSDP2")}
    loops: dict[str, Callable[..., torch.nn.Module]] = {**own, **LOOPS}
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        for name, loop in loops.items():
            ours, stock = (
                float((weights(loop, is_ours, 1) - weights(loop, is_ours, 2)).abs().max())
                for is_ours in (True, False)
            )
            report(name, ours, "stock", stock, "", ratio=math.nan, show="table")


if __name__ == "__main__":
    main()
