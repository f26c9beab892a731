"""What the benchmarks share: taking turns, and printing a comparison as rankwise-bench does."""

import statistics
from collections.abc import Callable


def alternate(ours: Callable[[], float], peer: Callable[[], float], rounds: int) -> tuple[float, float]:
    """Each side's median, over rounds that take turns so that both meet the same noise."""
    ours_s, peer_s = zip(*((ours(), peer()) for _ in range(rounds)), strict=True)
    return statistics.median(ours_s), statistics.median(peer_s)


def report(title: str, ours: tuple[str, float], peer: tuple[str, float], target: float | None) -> None:
    """Print two times and their ratio. The target is a multiple of the peer's speed."""
    print(f"  {title}")
    for name, spent_s in ours, peer:
        print(f"    {name:<34} {spent_s * 1e6:12.2f} us")
    speed = peer[1] / ours[1]
    verdict = f"; target at least {target:.2f}x: {'met' if speed >= target else 'MISSED'}" if target else ""
    print(f"    {speed:.2f}x the speed{verdict}", flush=True)


def report_ratio(
    title: str, sides: dict[str, str], ratio: float, target: float | None, of: str = "time"
) -> None:
    """Print each side's figures, and ours as a multiple of the peer's. The target is the most that it may be."""
    verdict = f"; target at most {target:.2f}x: {'met' if ratio <= target else 'MISSED'}" if target else ""
    rows = [f"    {name:<34} {figures}" for name, figures in sides.items()]
    print(f"  {title}", *rows, f"    {ratio:.3f}x the {of}{verdict}", sep="\n", flush=True)
