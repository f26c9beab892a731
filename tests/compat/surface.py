"""The recorded interfaces. Run it, by scripts/record-surface, to rewrite the records."""

import re
import sys
from pathlib import Path

import c_surface
import python_surface

from harness import BIN, run
from rankwise.options import Options

RECORDS = Path(__file__).parent / "records"


def command_facts():
    """Each command's flags and the words of its usage lines, and the run's options."""
    facts = set()
    for command in re.findall(r"^  (\w+)  ", run(BIN / "rankwise", "--help").stdout, re.M):
        page = run(BIN / "rankwise", command, "--help").stdout
        usage, described = page.partition("\n\n")[0], "\n".join(re.findall(r"^  (-.*?)(?:  |$)", page, re.M))
        words = re.findall(r"--[a-z][\w-]*", f"{usage}\n{described}")
        words += re.findall(rf"rankwise {command} ([a-z]+)", usage)
        facts |= {f"rankwise {command}", *(f"rankwise {command} {word}" for word in words)}
    for row in Options.for_run()._rows():
        facts |= set(_option_facts(*row))
    return facts


def _option_facts(name, kind, default, _help, _group, marks, aliases, negations, choices, *_):
    yield f"run --{name} has type {kind}, default {default} and marks {marks}"
    for relation, words in ("is also", aliases), ("is turned off by", negations), ("may be", choices):
        yield from (f"run --{name} {relation} {word}" for word in (words or "").split())


def missing(recorded, present):
    return recorded - present


# For each record: how to find its facts, and how to tell which promises they break.
SURFACES = {
    "c": (c_surface.facts, c_surface.broken),
    "command": (command_facts, missing),
    "python": (python_surface.facts, missing),
}


def recorded(name):
    path = RECORDS / f"{name}.txt"
    return set(path.read_text("utf-8").splitlines()) if path.exists() else set()


def _in_natural_order(fact):
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", fact)]


def main(arguments):
    if arguments not in ([], ["--allow-breaks"]):
        return "the usage is: scripts/record-surface [--allow-breaks]"
    present = {name: find() for name, (find, _) in SURFACES.items()}
    lost = sorted(fact for name in SURFACES for fact in SURFACES[name][1](recorded(name), present[name]))
    if lost and not arguments:
        return "\n  ".join(["nothing was recorded, since these no longer hold (see --allow-breaks):", *lost])
    for name, facts in present.items():
        lines = sorted(facts, key=_in_natural_order)
        (RECORDS / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
