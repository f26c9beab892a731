"""Options, declared once and given by code, flags, RANKWISE_* variables or a YAML or JSON file.

An open run's options are read-only: change a `copy()` and pass it to `set_options`. Reading them after the
run has closed is a `StateError`, but a copy lasts. `vars(args)` has only the attributes that are not options,
so use `to_dict()`. After pickling, the values that were given count as coming from code.
"""

from __future__ import annotations

import contextlib
import copy
import enum
import json
import numbers
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Self

from rankwise._core import options as _c
from rankwise.errors import InvalidError, StateError
from rankwise.handles import listed, wrap

if TYPE_CHECKING:
    from rankwise.comm import Comm

__all__ = ["Option", "Options", "Source"]

_Row = tuple[Any, ...]

# Values of rw_option_type.
_TYPES: dict[object, int] = {bool: 1, int: 2, "seed": 3, float: 4, str: 5, list[int]: 7, list[str]: 8}
_CHOICE = 6


class Source(enum.IntEnum):
    """Where a value came from. The highest that gives one wins, whatever the order of the calls."""

    UNSET = 0
    DEFAULT = 1
    STORED = 2
    FILE = 3
    ENVIRONMENT = 4
    FLAG = 5
    CODE = 6


def _dashed(name: str) -> str:
    return name.removeprefix("--").replace("_", "-")


def _is_scalar_array(value: object) -> bool:
    """Whether it is a NumPy scalar, or an array or tensor of no dimensions, which only seems iterable."""
    return getattr(value, "ndim", None) == 0


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not (
        isinstance(value, str | bytes | dict) or _is_scalar_array(value)
    )


def _word(name: str, value: object) -> str:
    """One value as it would be written on a command line."""
    if _is_scalar_array(value) and hasattr(value, "item"):
        value = value.item()
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, numbers.Integral):
        return str(int(value))
    if isinstance(value, numbers.Real):
        return repr(float(value))
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    kind = type(value).__name__  # The value itself may be a credential.
    raise TypeError(f"{name} cannot be a {kind}; give a number, a string, a path, a bool or a list of them")


def _words(name: str, value: Any) -> tuple[str, ...]:
    return tuple(_word(name, item) for item in (value if _is_list(value) else [value]))


def _text(name: str, value: Any) -> str | None:
    """A default or a bound, as a table of options holds it."""
    if not _is_list(value):
        return None if value is None else _word(name, value)
    words = _words(name, value)
    if any("," in word for word in words):
        raise InvalidError(f"an item of the default of {name} has a comma; set it as a value instead")
    return ",".join(words)


def _spaced(words: Iterable[str]) -> str | None:
    return (words if isinstance(words, str) else " ".join(words)) or None


@dataclass(frozen=True)
class Option:
    """One declaration. `type` is bool, int, float, str, list[int], list[str], or "seed" for 0 to 2**64 - 1.

    `min` and `max` are inclusive bounds, `above` and `below` exclusive ones, and `count` a list's length.
    A `metavar` of DIR, FILE or PATH makes it a path, and `secret` a credential, if its name does not.
    """

    name: str
    type: object = str
    default: object = field(default=None, repr=False)  # It may be a credential.
    help: str | None = None
    _: KW_ONLY
    group: str | None = None
    required: bool = False
    changes_results: bool = False
    per_rank: bool = False
    aliases: Sequence[str] = ()
    negations: Sequence[str] = ()
    choices: Sequence[str] = ()
    min: float | None = None
    max: float | None = None
    above: float | None = None
    below: float | None = None
    count: int = 0
    metavar: str | None = None
    secret: bool = False


def _row(option: Option) -> _Row:
    if option.type not in _TYPES:
        raise InvalidError(
            f"{option.name} cannot have the type {option.type!r}; "
            'give bool, int, float, str, list[int], list[str] or "seed"'
        )
    if not isinstance(option.choices, str) and any(" " in choice for choice in option.choices):
        raise InvalidError(f"a choice of {option.name} has a space; give single words")
    kind = _CHOICE if option.choices and option.type is str else _TYPES[option.type]
    marks = option.required + 2 * option.changes_results + 4 * option.per_rank + 8 * option.secret
    others = (_spaced(option.aliases), _spaced(option.negations))
    return (
        _dashed(option.name),
        kind,
        _text(option.name, option.default),
        option.help,
        option.group,
        marks,
        *(names and " ".join(map(_dashed, names.split())) for names in others),
        _spaced(option.choices),
        *(_text(option.name, bound) for bound in (option.min, option.max, option.above, option.below)),
        option.count,
        option.metavar,
    )


class Options:
    """A set of options, read and set as attributes: `args.micro_batch_size`. An unset one is None.

    Other attributes may be kept on it, as on Megatron's `args`. They are not options, so nothing checks or
    saves them; one that looks like a misspelt option is refused.
    """

    __slots__ = ("__dict__", "_handle")
    _handle: object

    def __init__(self, *declarations: Option, **values: object) -> None:
        """Declare a program's options, and give any of them `values` from code."""
        self._handle = _c.create(False)
        self.declare(*declarations).update(**values)

    @classmethod
    def for_run(cls, *declarations: Option, **values: object) -> Self:
        """The same, with a run's own options declared first."""
        return wrap(cls, _c.create(True)).declare(*declarations).update(**values)

    def declare(self, *declarations: Option) -> Self:
        """Add options: all of them, or none if one is bad."""
        for option in declarations:
            if hasattr(Options, _dashed(option.name).replace("-", "_")):
                raise InvalidError(f"a method of Options would hide the option {option.name}; rename it")
        _c.declare(self._handle, tuple(map(_row, declarations)))
        return self

    def declare_data(self) -> Self:
        """Add `data`, and Megatron's `data_path`, `data_args_path` and `split`, for `rankwise.tokens.open_data`."""
        _c.declare_data(self._handle)
        return self

    def update(self, /, **values: object) -> Self:
        """Give values from code: all of them, or none if one is bad. None returns one to its default."""
        for options in (self.copy(), self) if len(values) > 1 else (self,):
            for name, value in values.items():
                options[name] = value
        return self

    def set_defaults(self, /, **values: object) -> Self:
        """Replace declared defaults, which every other source still overrides."""
        for options in (self.copy(), self):
            for name, value in values.items():
                _c.set_default(options, name, _text(name, value))
        return self

    def parse(
        self,
        arguments: Iterable[str | os.PathLike[str]] | None = None,
        *,
        environment: bool = True,
        heading: str | None = None,
    ) -> Self:
        """Read the variables, the `arguments` (by default sys.argv[1:]) and the files that either names.

        With -h or --help it prints `heading` and the help, and raises SystemExit.
        """
        self._parse(arguments, False, environment, heading)
        return self

    def parse_known(
        self,
        arguments: Iterable[str | os.PathLike[str]] | None = None,
        *,
        environment: bool = True,
        heading: str | None = None,
    ) -> list[str]:
        """Like `parse`, but return the arguments that are not ours, for another parser."""
        return self._parse(arguments, True, environment, heading)

    def _parse(
        self, arguments: Iterable[Any] | None, keep: bool, environment: bool, heading: str | None
    ) -> list[str]:
        if isinstance(arguments, str):
            raise TypeError("give a list of arguments, such as shlex.split() makes of a string")
        words = tuple(map(os.fsencode, sys.argv[1:] if arguments is None else arguments))
        unknown = _c.parse(self._handle, words, keep, environment)
        if unknown is None:
            program = os.path.basename(sys.argv[0])
            sys.stdout.write(self.format_help(heading or f"Usage: {program} [OPTION...]"))
            raise SystemExit(0)
        return list(unknown)

    def read_environment(self) -> Self:
        """Read RANKWISE_NAME for each option, and the file that RANKWISE_OPTIONS_FILE names."""
        _c.read_environment(self._handle)
        return self

    def read_file(self, path: str | os.PathLike[str]) -> Self:
        """Read a YAML or JSON mapping of names to values."""
        _c.read_file(self._handle, os.fsencode(path))
        return self

    def check_required(self) -> Self:
        """Raise, naming them all, if required options are unset."""
        _c.check(self._handle)
        return self

    def check_agreement(self, comm: Comm) -> None:
        """Raise on every rank, naming the options and the ranks, if ranks disagree. Collective."""
        _c.agree(_c.copy(self._handle), comm)

    def check_unchanged(
        self, stored: str, where: str = "the saved options", allow: Iterable[str] = ()
    ) -> None:
        """Raise if options that change results, other than `allow`, differ from an earlier `to_json()`."""
        _c.compare(self._handle, stored, where, (allow,) if isinstance(allow, str) else tuple(allow))

    def source_of(self, name: str) -> Source:
        """The kind of source that gave the option its value."""
        return Source(_c.provenance(self._handle, name)[0])

    def origin_of(self, name: str) -> str:
        """The source in words: "run.yaml:3", "RANKWISE_SEED", "--seed", "code", "default" or "unset"."""
        return _c.provenance(self._handle, name)[1]

    def format_help(self, heading: str | None = None) -> str:
        """The text of --help."""
        return _c.render(self._handle, "help", heading)

    def to_markdown(self) -> str:
        """A reference page, with a table for each group."""
        return _c.render(self._handle, "markdown")

    def to_json(self) -> str:
        """Every option in a JSON object, which is also an option file. It leaves credentials out."""
        return _c.render(self._handle, "json")

    def to_dict(self) -> dict[str, Any]:
        """Every option's value, by its name as an attribute. It includes credentials."""
        return {name: self[name] for name in self}

    def copy(self) -> Self:
        """The same declarations, values, sources and attributes, in a set that outlives any run."""
        twin = wrap(type(self), _c.copy(self._handle))
        vars(twin).update(vars(self))
        return twin

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = self.copy()
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def _rows(self) -> list[_Row]:
        return listed(_c.row_at, self)

    def __getstate__(self) -> tuple[Any, ...]:
        values = {}
        for name in self:
            with contextlib.suppress(InvalidError):  # Such as a default that names an unset variable.
                values[name] = (self[name], self.source_of(name) > Source.DEFAULT)
        return tuple(self._rows()), values, vars(self)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        rows, values, attributes = state
        self._handle = _c.create(False)
        _c.declare(self._handle, rows)
        for name, (value, given) in values.items():
            if given:
                _c.set(self._handle, name, _words(name, value), True)
            elif not self._reads_as(name, value):
                _c.set_default(self._handle, name, _text(name, value))
        vars(self).update(attributes)

    def _reads_as(self, name: str, value: object) -> bool:
        try:
            return bool(self[name] == value)
        except InvalidError:
            return False

    def __getitem__(self, name: str) -> Any:
        value = _c.get(self._handle, name)
        return list(value) if isinstance(value, tuple) else value

    def __setitem__(self, name: str, value: Any) -> None:
        if _is_list(value):
            _c.set(self._handle, name, _words(name, value))
        else:
            _c.set(self._handle, name, None if value is None else _word(name, value))

    def __contains__(self, name: str) -> bool:
        try:
            self.source_of(name)
        except InvalidError:
            return False
        return True

    def __iter__(self) -> Iterator[str]:
        return (row[0].replace("-", "_") for row in self._rows())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            return self[name]
        except InvalidError as error:
            if name in self:
                raise
            raise AttributeError(str(error)) from None

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("_") or name in vars(self):
            object.__setattr__(self, name, value)
        elif name in self:
            self[name] = value
        elif meant := _c.near_miss(self._handle, name):
            raise AttributeError(
                f'unknown option "{name}"; did you mean "{meant.replace("-", "_")}"? '
                f'To keep an attribute of this name, set vars(options)["{name}"]'
            )
        else:
            object.__setattr__(self, name, value)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]

    def __str__(self) -> str:
        """A line for each option that has a value: its name, value and origin."""
        return _c.render(self._handle, "listing")

    def __repr__(self) -> str:
        try:
            saved = json.loads(self.to_json())
        except StateError:
            return "<Options of a closed run>"
        given = []
        for name, kind, *_ in self._rows():
            if self.source_of(name) > Source.DEFAULT:
                shown = saved[name] if kind in (_TYPES[str], _TYPES[list[str]]) else self[name]
                given.append(f"{name.replace('-', '_')}={'***' if shown is None else shown!r}")
        return f"Options({', '.join(given)})"
