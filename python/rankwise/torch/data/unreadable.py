"""A data set's exception, carried to the step that needs the sample, with the sample named."""

from __future__ import annotations

import contextlib
import pickle
import traceback
from typing import Any


def _rebuilt(kind: type[Exception], arguments: tuple[Any, ...], attributes: dict[str, Any]) -> Exception:
    error = kind.__new__(kind)
    error.args = arguments
    vars(error).update(attributes)
    return error


def _unpickled(data: bytes) -> Exception:
    found = pickle.loads(data)
    return found if isinstance(found, Exception) else _rebuilt(*found)


def _pickled(error: Exception) -> bytes:
    """Many exceptions do not survive pickling whole. A class that is local gives way to its nearest base."""
    text = str(error)
    bases: list[Any] = [(kind, (text,), {}) for kind in type(error).__mro__ if issubclass(kind, Exception)]
    for form in error, (type(error), error.args, vars(error)), *bases[:-1]:
        with contextlib.suppress(Exception):
            if str(_unpickled(data := pickle.dumps(form))) == text:
                return data
    return pickle.dumps(bases[-1])


class UnreadableError(Exception):
    """Stands in for a micro-batch, so that a step that is skipped or never reached does not fail."""

    def __init__(self, error: Exception, doing: str) -> None:
        self.error, self.doing = error, doing

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_worker, (_pickled(self.error), self.doing, traceback.format_exception(self.error))

    def named(self, occasion: str) -> Exception:
        """The data set's own exception. The sample goes in its message, which is all that other ranks hear."""
        error, remark = self.error, f"while {self.doing} for {occasion}"
        # Those that do not print their arguments, such as OSError and UnicodeError, print one of the others.
        for name in "strerror", "reason", "msg", "message", "args":
            before = getattr(error, name, None)
            with contextlib.suppress(Exception):
                if name == "args":
                    error.args = (f"{error.args[0] if len(error.args) == 1 else error} ({remark})".lstrip(),)
                elif isinstance(before, str):
                    setattr(error, name, f"{before} ({remark})")
                if remark in str(error):
                    return error
            if getattr(error, name, None) is not before:
                setattr(error, name, before)
        error.add_note(f"It was raised {remark}.")
        return error


def _from_worker(error: bytes, doing: str, lines: list[str]) -> UnreadableError:
    failure = UnreadableError(_unpickled(error), doing)
    failure.error.add_note("In the loader's worker:\n" + "".join(lines).rstrip())
    return failure
