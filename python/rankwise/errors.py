"""The library's failures. Each is an `Error`, and also the built-in exception that one would expect."""

__all__ = [
    "CommError",
    "DeadlineError",
    "Error",
    "FileError",
    "FormatError",
    "InvalidError",
    "LimitError",
    "MismatchError",
    "NotFoundError",
    "OutOfMemoryError",
    "PlatformError",
    "StateError",
    "UnsupportedError",
]


class Error(Exception):
    """Any failure that the library reports."""


class InvalidError(Error, ValueError):
    """A bad argument, option or environment variable."""


class OutOfMemoryError(Error, MemoryError):
    """Memory is exhausted."""


class LimitError(Error, OverflowError, ValueError):
    """A size is too large to represent, or past a stated limit."""


class StateError(Error, RuntimeError):
    """A call is out of order."""


class NotFoundError(Error, FileNotFoundError, LookupError):
    """A named file, tensor or stream does not exist."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


class FormatError(Error, ValueError):
    """A file's content is damaged, or not what it should be."""


class PlatformError(Error, OSError):
    """The operating system or a driver refused."""


class UnsupportedError(Error, NotImplementedError):
    """This build or this machine cannot do it."""


class CommError(Error, RuntimeError):
    """Communication failed, or another rank did."""


class DeadlineError(CommError, TimeoutError):
    """A wait passed its deadline."""


class MismatchError(Error, RuntimeError):
    """Things that must agree do not: ranks, replicas, or a resume and its run."""


# Indexed by rw_status.
_BY_STATUS: tuple[type[Error], ...] = (
    Error,
    InvalidError,
    OutOfMemoryError,
    LimitError,
    StateError,
    NotFoundError,
    FileError,
    FormatError,
    PlatformError,
    UnsupportedError,
    CommError,
    DeadlineError,
    MismatchError,
)


def _from_status(status: int, message: str) -> Error:
    return _BY_STATUS[status if 0 < status < len(_BY_STATUS) else 0](message)


def _to_status(error: BaseException) -> tuple[int, str]:
    """The status and message that stand for an exception in the library, and on other ranks."""
    if type(error) in _BY_STATUS[1:]:
        status, text = _BY_STATUS.index(type(error)), str(error)
    else:
        status, text = _BY_STATUS.index(CommError), f"{type(error).__name__}: {error}"
    return status, text.encode(errors="backslashreplace").replace(b"\0", b" ").decode()


def _crossing(error: BaseException) -> tuple[int, str, bool]:
    """For the extension, when a callback raises: the same, and whether it is one of the library's own."""
    return *_to_status(error), isinstance(error, Error)
