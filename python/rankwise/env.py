"""Environment variables, and what they say of the launcher and of this process's rank."""

import logging
import os
import sys
import warnings
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

from rankwise._core import env as _c

__all__ = [
    "Evidence",
    "Launch",
    "discover",
    "expand_hostlist",
    "format_variables",
    "get_choice",
    "get_flag",
    "get_int",
    "imported_libraries",
    "loaded_libraries",
    "parse_bool",
]

_log = logging.getLogger("rankwise")
_Default = TypeVar("_Default")
_PLAIN, _QUOTED, _EXPORT = range(3)  # rw_env_style


class Evidence(NamedTuple):
    """A variable that discovery read, with what it gave or why it was set aside."""

    variable: str
    value: str
    believed: bool
    reason: str


class Launch(NamedTuple):
    """Who this process is. None stands for what no variable reveals."""

    launcher: str
    started_by: str
    """The enclosing launcher, where RANK and WORLD_SIZE only repeat it; otherwise `launcher`."""
    rank: int
    world_size: int
    local_rank: int | None
    local_world_size: int | None
    node_rank: int | None
    node_count: int | None
    restart_count: int
    master_addr: str | None
    master_port: int | None
    job_id: str | None
    evidence: tuple[Evidence, ...]
    torchrun_variables: dict[str, str]
    """What torchrun would have set. With these in `os.environ`, `init_process_group` needs no more."""


def _known(number: int) -> int | None:
    return None if number < 0 else number


def _encode_all(texts: str | Iterable[str]) -> tuple[bytes, ...]:
    return (os.fsencode(texts),) if isinstance(texts, str) else tuple(map(os.fsencode, texts))


def discover(environ: Mapping[str, str] | None = None) -> Launch:
    """Find the launcher, from this process's variables or from `environ`.

    Raises `InvalidError` for malformed, incomplete or contradictory variables: rank 0 is never a guess.
    """
    entries = None if environ is None else _encode_all(f"{name}={value}" for name, value in environ.items())
    launcher, started_by, numbers, address, port, job_id, evidence, variables = _c.discover(entries)
    known = map(_known, numbers)
    read = tuple(map(Evidence._make, evidence))
    return Launch._make((launcher, started_by, *known, address, _known(port), job_id, read, dict(variables)))


def expand_hostlist(hostlist: str) -> list[str]:
    """Expand a Slurm host list such as "node[01-04,09]", of at most 65,536 hosts."""
    return list(_c.expand_hostlist(hostlist))


def parse_bool(text: str) -> bool:
    """Read y, yes, t, true, on or 1, and n, no, f, false, off or 0, in any case."""
    return _c.parse_bool(text)


def get_flag(name: str, default: bool | int | str = False) -> bool:
    """A variable as a truth value, or `default` if it is unset."""
    return _c.get_flag(name, default if isinstance(default, bool) else parse_bool(str(default)))


def get_int(names: str | Iterable[str], default: _Default) -> int | _Default:
    """The first of these variables that holds a non-negative integer, or `default`."""
    value = _c.get_int(_encode_all(names))
    return default if value < 0 else value


def get_choice(name: str, default: _Default, choices: Iterable[str] = ()) -> str | _Default:
    """A variable's text, or `default` if it is unset. If there are `choices`, the text must be one."""
    value = _c.get_choice(name, _encode_all(choices))
    return default if value is None else value


def format_variables(variables: Mapping[str, str], *, quote: bool = False, export: bool = False) -> list[str]:
    """`NAME=value` lines, with their newlines, that a shell reads as text.

    A value that is empty or needs quotes is skipped with a warning, which is logged too, unless `quote` or
    `export` is set; `export` also begins each line with that word. A name that no shell accepts is always
    skipped.
    """
    style = _EXPORT if export else _QUOTED if quote else _PLAIN
    lines = []
    for name, value in variables.items():
        try:
            lines.append(_c.format_line(os.fsencode(name), os.fsencode(value), style))
        except ValueError as error:  # The library's refusal, or a NUL.
            warnings.warn(f"skipping a variable: {error}", stacklevel=2)
            if _log.hasHandlers():  # Otherwise logging would only repeat it on the terminal.
                _log.warning("skipping a variable: %s", error)
    return lines


def imported_libraries(*names: str) -> list[str]:
    """Those of these Python modules that are already imported. It imports nothing."""
    return [name for name in names if sys.modules.get(name) is not None]


def loaded_libraries(*names: str) -> list[str]:
    """Those of these shared libraries, named like "cuda" or "libcuda.so.1", that are already loaded."""
    return [name for name in names if _c.library_is_loaded(name)]
