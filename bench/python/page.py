"""Writes the tables and the plot of docs/benchmarks.md from the published figures."""

import importlib
import re
from pathlib import Path

import figures
from figures import Figure, quantity

PAGE = Path(__file__).resolve().parents[2] / "docs" / "benchmarks.md"
PLOT = PAGE.parent / "images" / "benchmarks.svg"
# A block names the benchmarks whose figures share its table.
BLOCK = re.compile(r"(<!-- bench: ([^>]+) -->\n).*?(?=<!-- end -->)", re.S)
MACHINES = re.compile(r"(<!-- machines -->\n).*?(?=<!-- end -->)", re.S)
LONGEST_BAR = 32


def benchmarks(text: str) -> list[str]:
    return [name for block in BLOCK.finditer(text) for name in block[2].split()]


def shown(names: list[str]) -> list[Figure]:
    return [figure for name in names for figure in figures.read(name).shown]


def table(names: list[str]) -> str:
    rows = [
        f"{row.case} | {quantity(row.ours, row.unit)} | {row.peer}: {quantity(row.theirs, row.unit)} "
        f"| {quantity(row.ratio)}\n"
        for row in shown(names)
    ]
    return "".join(["\nCase | rankwise | Beside | Ratio\n---|--:|--:|--:\n", *rows, "\n"]) if rows else ""


def machines(names: list[str]) -> str:
    """Benchmarks that were published at different times may differ in their machine or their versions."""
    users: dict[str, list[str]] = {}
    for name in names:
        if machine := figures.read(name).machine:
            users.setdefault(machine, []).append(f"`{name}`")
    *few, most = sorted(users, key=lambda machine: len(users[machine]))
    exceptions = [f"For {', '.join(users[machine])}: {machine}.\n" for machine in few]
    return "".join([f"\nMeasured on {most}.\n", *exceptions, "\n"])


def with_figures(text: str) -> str:
    text = BLOCK.sub(lambda block: block[1] + table(block[2].split()), text)
    return MACHINES.sub(lambda block: block[1] + machines(benchmarks(text)), text)


def draw(text: str) -> None:
    """A bar for each comparison with other software, under the heading of its section."""
    rows: list[str | Figure] = []
    for section in text.split("\n## ")[1:]:
        if plotted := [figure for figure in shown(benchmarks(section)) if figure.show == "plot"]:
            rows += [section.partition("\n")[0], *plotted]

    # The file then holds text as text, and changes only when a figure does.
    importlib.import_module("matplotlib").rcParams.update(
        {"svg.fonttype": "none", "svg.hashsalt": "rankwise", "font.size": 8}
    )
    canvas = importlib.import_module("matplotlib.figure").Figure(
        (8, 0.6 + 0.19 * len(rows)), layout="constrained"
    )
    axes = canvas.subplots()
    axes.set_xscale("log", base=2)
    axes.set_yticks(range(len(rows)), [row if isinstance(row, str) else row.case for row in rows])
    for place, (row, label) in enumerate(zip(rows, axes.get_yticklabels(), strict=True)):
        if isinstance(row, str):
            label.set_fontweight("bold")
            continue
        end = min(row.ratio, LONGEST_BAR)
        axes.barh(place, end - 1, left=1, color="#3a7ca5" if end >= 1 else "#d1495b")
        axes.text(max(end, 1) * 1.05, place, f"{quantity(row.ratio)}, {row.peer}", va="center")
    ticks = [0.5, 1, 2, 4, 8, 16, LONGEST_BAR]
    axes.set_xticks(ticks, [*map(str, ticks[:-1]), f"{LONGEST_BAR} or more"])
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set(xlabel="Ratio to the best peer; above 1, rankwise is ahead", ylim=(len(rows), -1))
    axes.spines[["left", "right", "top"]].set_visible(False)
    axes.tick_params(left=False)
    canvas.savefig(PLOT, metadata={"Date": None, "Creator": None})


def write() -> None:
    text = with_figures(PAGE.read_text("utf-8"))
    PAGE.write_text(text, "utf-8")
    draw(text)


if __name__ == "__main__":
    write()
