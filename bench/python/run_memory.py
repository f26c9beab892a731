"""A rank's peak memory under rankwise.torch.Run, beside stock FSDP2's and as the micro-batches grow."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from timing import report_ratio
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


def report(title: str, peaks: dict[str, float], target: float | None) -> None:
    first, *_, last = peaks.values()
    report_ratio(
        title, {name: f"{mib:7.0f} MiB" for name, mib in peaks.items()}, first / last, target, "memory"
    )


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
        title = f"A 128 MiB model with AdamW, sharded on {ranks}, micro-batches a rank: {each}"
        report(
            title,
            {f"Run, in {order} order": ours, "stock FSDP2": stock},
            1.15 if each == 1 or order == "serial" else None,
        )
    for order in "serial", "tree":
        trainings = {f"micro-batches a rank: {each}": Training(build, loss, each) for each in (64, 16, 1)}
        peaks = {
            name: peak_mib(2, functools.partial(each.with_run, order)) for name, each in trainings.items()
        }
        report(f"The same, replicated on 2, in {order} order", peaks, None)


if __name__ == "__main__":
    main()
