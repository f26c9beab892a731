"""A benchmark's results as data. bench/figures/NAME.tsv has a comment that names the machine, then a Figure a line."""

import math
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).resolve().parents[1] / "figures"


class Figure(NamedTuple):
    case: str
    ours: float
    peer: str
    theirs: float
    unit: str
    """Seconds are "s". More is better if it ends in "/s", and otherwise less is."""
    ratio: float
    """Above 1 if ours is the better."""
    show: str
    """Is "plot" for the page's table and plot, "table" for the table alone, and "detail" for neither."""

    def line(self) -> str:
        return "\t".join(field if isinstance(field, str) else f"{field:g}" for field in self) + "\n"

    @classmethod
    def parse(cls, line: str) -> "Figure":
        case, ours, peer, theirs, unit, ratio, show = line.split("\t")
        return cls(case, float(ours), peer, float(theirs), unit, float(ratio), show)


class Published(NamedTuple):
    machine: str
    shown: list[Figure]
    """Each case that the page shows, beside its best peer."""


def read(name: str) -> Published:
    """A benchmark that has never been published has no figures."""
    path = FOLDER / f"{name}.tsv"
    machine, *lines = path.read_text("utf-8").splitlines() if path.exists() else [""]
    cases: dict[str, list[Figure]] = {}
    for figure in map(Figure.parse, lines):
        if figure.show != "detail":
            cases.setdefault(figure.case, []).append(figure)
    hardest = [min(figures, key=lambda figure: figure.ratio) for figures in cases.values()]
    return Published(machine.removeprefix("# "), hardest)


def write(name: str, machine: str, lines: str) -> None:
    (FOLDER / f"{name}.tsv").write_text(f"# {machine}\n{lines}", "utf-8")


def quantity(value: float, unit: str = "") -> str:
    """Three digits, or all that come before the point. A ratio that has no meaning is NaN."""
    if math.isnan(value):
        return "none"
    if unit == "s":
        for smaller in "ms", "µs", "ns":
            if value < 1:
                value, unit = value * 1000, smaller
    decimals = max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0
    return f"{value:,.{decimals}f} {unit}".strip()
