"""A rank's peak memory under rankwise.torch.Run, beside stock FSDP2's and as the micro-batches grow."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from timing import report
from trainings import Training, shard, team

WIDTH, LAYERS = 1024, 32  # 128 MiB.


def build(shards: bool) -> tuple[Any, torch.Tensor]:
    """No rank of a sharded one ever holds it whole."""
    model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH, device="meta") for _ in range(LAYERS)))
    if shards:
        shard(model, model)
    for parameter in model.to_empty(device="cpu").parameters():
        torch.nn.init.constant_(parameter, 1 / WIDTH)
    return model, torch.randn(1024, WIDTH)


def loss(model: Any, inputs: torch.Tensor) -> Any:
    return model(inputs).square().mean()


def peak_mib(ranks: int, train: Callable[[], Iterator[None]]) -> float:
    with team(ranks, train) as step:
        return max(step().peak_mib for _ in range(3))


def main() -> None:
    for ranks, each, order in (
        (1, 1, "tree"),
        (2, 1, "tree"),
        (4, 1, "tree"),
        (2, 4, "serial"),
        (4, 4, "serial"),
        (2, 4, "tree"),
    ):
        training = Training(build, loss, each, shards=True)
        ours, stock = (
            peak_mib(ranks, functools.partial(training.with_run, order)),
            peak_mib(ranks, training.with_stock),
        )
        case = f"Memory, sharded on {ranks}, n={each}, {order}"
        report(case, ours, "FSDP2", stock, "MiB", show="plot" if ranks == 2 else "detail")
    for order in "serial", "tree":
        one, some, many = (
            peak_mib(2, functools.partial(Training(build, loss, each).with_run, order))
            for each in (1, 16, 64)
        )
        report(f"Memory, replicated, n=16, {order}", some, "n=1", one, "MiB", show="detail")
        report(f"Memory, replicated, n=64, {order}", many, "n=1", one, "MiB", show="table")


if __name__ == "__main__":
    main()
