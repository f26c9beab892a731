"""CPU kernels, CPU counts, printable text, and the route from the library's log to `logging`."""

from rankwise._core import base as _c

__all__ = ["cpu_count", "cpu_quota", "kernel", "printable", "select_kernel"]


def kernel() -> str:
    """Name the CPU kernels in use: "portable", "avx2", "avx512" or "neon". All give the same bits."""
    return _c.kernel()


def select_kernel(name: str | None) -> None:
    """Switch the process to the named kernels, or back to the default for None."""
    _c.select_kernel(name)


def cpu_count() -> int:
    """How many threads this process can keep busy, given its affinity mask and its CPU quota."""
    return _c.cpu_count()


def cpu_quota() -> float | None:
    """The cgroup CPU quota over this process, in CPUs, or None."""
    return _c.cpu_quota() or None


def printable(text: str) -> str:
    """The text as part of one line for a terminal: controls spelled out, and a URL's password hidden."""
    return _c.printable(text.replace("\0", "\\x00").encode(errors="backslashreplace"))


def _log(level: int, message: str) -> None:
    import logging  # Slow to import, and most programs never get a message.

    logger = logging.getLogger("rankwise")
    severity = {1: logging.WARNING, 2: logging.INFO}.get(level, logging.DEBUG)
    if severity >= logging.WARNING or (logger.isEnabledFor(severity) and logger.hasHandlers()):
        logger.log(severity, "%s", message)
    elif logging.lastResort is not None:
        # Only RANKWISE_LOG lets such a message out of the library, so the user has asked to see it.
        logging.lastResort.handle(logger.makeRecord(logger.name, severity, "", 0, "%s", (message,), None))


_c.set_log_sink(_log)
