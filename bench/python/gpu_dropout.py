"""Dropout's forward and backward passes on a GPU, beside PyTorch's."""

import time
from collections.abc import Callable
from functools import partial

import torch
from timing import alternate, report

import rankwise.torch as rwt

ELEMENTS = 2**28
PASSES = 8


def seconds(
    dropout: Callable[[torch.Tensor, float], torch.Tensor], x: torch.Tensor, gradient: torch.Tensor
) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(PASSES):
        torch.autograd.grad(dropout(x, 0.1), x, gradient)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / PASSES


def main() -> None:
    if not torch.cuda.is_available():
        print("  skipped: torch sees no GPU")
        return
    for dtype in torch.bfloat16, torch.float32:
        x = torch.randn(ELEMENTS, dtype=dtype, device="cuda", requires_grad=True)
        gradient = torch.randn_like(x)
        sides = (
            partial(seconds, rwt.dropout, x, gradient),
            partial(seconds, torch.nn.functional.dropout, x, gradient),
        )
        ours, peer = alternate(*sides, rounds=11)
        report(f"dropout forward and backward, 2^28 {dtype}", ours, "PyTorch", peer)


if __name__ == "__main__":
    main()
