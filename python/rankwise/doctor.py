"""What `rankwise doctor` finds, as data."""

from typing import TYPE_CHECKING, Any, NamedTuple

from rankwise._core import inspect as _c

if TYPE_CHECKING:
    from rankwise.comm import Comm

__all__ = ["Finding", "Report", "examine"]


class Finding(NamedTuple):
    """Something wrong. An "error" keeps a job from starting; with a "warning" it may run, but badly."""

    section: str
    severity: str
    message: str
    remedy: str


class Report(NamedTuple):
    """Prints as the command's page. `data` is the command's JSON."""

    page: str
    data: dict[str, Any]
    findings: tuple[Finding, ...]

    def __str__(self) -> str:
        return self.page


def examine(comm: "Comm | None" = None) -> Report:
    """Examine the launcher, CPUs, NUMA nodes, GPUs, MPI plug-ins and shared memory, changing nothing.

    With `comm` the call is collective, and rank 0's report also names the ranks that differ or collide.
    """
    import json  # Slow to import, and few programs get here.

    page, text = _c.examine(comm)
    data = json.loads(text)
    return Report(page, data, tuple(Finding(**finding) for finding in data["warnings"]))
