"""Trains a small convolutional network with random augmentation, to the same bits on any number of ranks.

    torchrun --nproc-per-node 2 images.py --run-dir out --num-workers 2

It learns to tell shapes apart, which it draws itself. The data set calls the usual generators of torch, NumPy
and Python, as torchvision's transforms do, and knows nothing of rankwise.
"""

import random
import sys

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import Dataset

import rankwise as rw
import rankwise.torch as rwt

SIDE = 24
Pair = tuple[torch.Tensor, torch.Tensor]


class Shapes(Dataset[Pair]):
    """Discs, squares, rings and crosses of many sizes."""

    def __init__(self, count: int) -> None:
        y, x = torch.meshgrid(*[torch.linspace(-1, 1, SIDE)] * 2, indexing="ij")
        distance, edge = torch.hypot(x, y), torch.maximum(x.abs(), y.abs())
        self.images = []
        for index, size in enumerate(torch.linspace(0.35, 0.65, count)):
            disc, square = distance < size, edge < size
            shapes = disc, square, disc & (distance > 0.6 * size), square & (x.abs().minimum(y.abs()) < 0.12)
            self.images.append(shapes[index % 4].float()[None])

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> Pair:
        image = self.images[index].roll((random.randint(-3, 3), random.randint(-3, 3)), (1, 2))
        image = image * np.random.uniform(0.6, 1.4) + 0.3 * torch.randn_like(image)
        return image, torch.tensor(index % 4)


def build_model() -> nn.Module:
    def block(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1), nn.GroupNorm(4, outputs), nn.ReLU())

    return nn.Sequential(
        block(1, 16), block(16, 32), block(32, 32), nn.Flatten(), nn.Dropout(0.2), nn.Linear(288, 4)
    )


def main(arguments: list[str]) -> int:
    args = rw.Options.for_run(rw.Option("num-workers", int, 0, "Loader processes for each rank.", min=0))
    args.set_defaults(train_iters=150, global_batch_size=40, micro_batch_size=8, log_interval=25)
    with rwt.Run(args.parse(arguments, heading=__doc__)) as run:
        model = build_model().to(run.device)
        optimizer = torch.optim.AdamW(model.parameters(), 0.003)
        run.attach(model=model, optimizer=optimizer)

        for step in run.steps(Shapes(1000), num_workers=args.num_workers, progress=True):
            for images, labels in step:
                loss = functional.cross_entropy(model(images), labels)
                (loss / step.num_microbatches).backward()
                step.log(loss=loss)
            optimizer.step()
            optimizer.zero_grad()

        def measure(batch: Pair) -> dict[str, torch.Tensor]:
            return {"accuracy": (model(batch[0]).argmax(1) == batch[1]).float().mean()}

        if run.finished:
            accuracy, digest = run.evaluate(Shapes(203), measure)["accuracy"], run.digest("model")
            if run.rank == 0:
                print(f"accuracy: {accuracy}\nweights digest: {digest:016x}", flush=True)
    return run.exit_code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
