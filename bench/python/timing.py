"""What the benchmarks share: taking turns, and reporting a comparison."""

import os
import statistics
from collections.abc import Callable
from typing import Literal

from figures import Figure, quantity

Show = Literal["plot", "table", "detail"]


def alternate(ours: Callable[[], float], peer: Callable[[], float], rounds: int) -> tuple[float, float]:
    """Each side's median, over rounds that take turns so that both meet the same noise."""
    ours_s, peer_s = zip(*((ours(), peer()) for _ in range(rounds)), strict=True)
    return statistics.median(ours_s), statistics.median(peer_s)


def report(
    case: str,
    ours: float,
    peer: str,
    theirs: float,
    unit: str = "s",
    ratio: float | None = None,
    show: Show = "plot",
) -> None:
    """Print one Figure, and append it to the file that RANKWISE_BENCH_FIGURES names, if any.

    Give `ratio` only where it is the median of paired ratios. Report each of several peers under the same case.
    """
    if ratio is None:
        ratio = ours / theirs if unit.endswith("/s") else theirs / ours
    print(
        f"  {case}: {quantity(ours, unit)}; {peer}: {quantity(theirs, unit)}; ratio {quantity(ratio)}",
        flush=True,
    )
    if path := os.environ.get("RANKWISE_BENCH_FIGURES"):
        with open(path, "a", encoding="utf-8") as file:
            file.write(Figure(case, ours, peer, theirs, unit, ratio, show).line())
