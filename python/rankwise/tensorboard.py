"""A TensorBoard writer that needs neither TensorBoard nor protobuf."""

from __future__ import annotations

import math
import os
import time
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, SupportsFloat, SupportsIndex

from rankwise._core import tensorboard as _c
from rankwise.errors import InvalidError

if TYPE_CHECKING:
    from rankwise.comm import Comm

__all__ = ["Statistics", "TensorBoard"]

_NAMED_RANKS: dict[object, int] = {"last": -1, "this": -2}


class Statistics(NamedTuple):
    """Counts of scalars, histograms and texts. Those still queued are in neither."""

    written: int
    dropped: int


def _one_number(tag: str, value: Any) -> Any:
    if not hasattr(value, "shape"):
        return value
    if math.prod(value.shape) != 1:
        raise InvalidError(f'the scalar "{tag}" has the shape {tuple(value.shape)}; give one number')
    return value.item()


def _elements(values: Any) -> tuple[str, object]:
    """The type and the contiguous elements of an array, a PyTorch tensor or a sequence."""
    import numpy as np

    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:
            values = values.float()
    array = np.asarray(values)
    if array.dtype.name.startswith(("bfloat", "float8")):
        array = array.astype(np.float32)
    return array.dtype.name, np.ascontiguousarray(array, array.dtype.newbyteorder("=")).reshape(-1)


class TensorBoard:
    """Writes scalars, histograms and text, with the method and argument names of PyTorch's SummaryWriter.

    Make one on every rank: only `writer_rank` writes. Threads may share it. If the disk fills, it warns once
    and drops records. What is queued is written at `close`, when it is collected, or at exit.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str],
        *,
        writer_rank: int | Literal["last", "this"] = "last",
        purge_step: int | None = None,
        max_queue: int = 1000,
        flush_secs: float = 2,
        comm: Comm | None = None,
    ) -> None:
        """Add to the curves in `log_dir`, after a `rewind` to `purge_step` if that is given.

        The ranks are `comm`'s, or else the launcher's. A record waits at most `flush_secs` in the queue.
        """
        rank = _NAMED_RANKS.get(writer_rank, writer_rank)
        if isinstance(rank, str) or (rank < 0 and rank == writer_rank):
            raise InvalidError(f'writer_rank is {writer_rank!r}; give a rank, "last" or "this"')
        if not flush_secs >= 0:
            raise InvalidError(f"flush_secs is {flush_secs}; give 0 or more")
        flush_ms = round(1000 * min(flush_secs, 1e9))
        self._handle = _c.create(os.fsencode(log_dir), rank, max_queue, flush_ms, comm)
        weakref.finalize(self, _c.close, self._handle)
        if purge_step is not None:
            self.rewind(purge_step)

    @property
    def path(self) -> Path | None:
        """The event file, or None on a rank that does not write."""
        path = _c.path(self._handle)
        return None if path is None else Path(path)

    def add_scalar(
        self,
        tag: str,
        scalar_value: SupportsFloat,
        global_step: SupportsIndex | None = None,
        walltime: float | None = None,
    ) -> None:
        """Record a number, or an array or tensor of one element, as a float32."""
        if type(scalar_value) is not float:
            scalar_value = _one_number(tag, scalar_value)
        walltime = time.time() if walltime is None else walltime
        _c.scalar(self._handle, tag, scalar_value, global_step or 0, walltime)

    def add_histogram(
        self, tag: str, values: Any, global_step: SupportsIndex | None = None, bins: int = 30
    ) -> None:
        """Count the finite elements of an array, a tensor or a sequence into equal bins."""
        dtype, elements = _elements(values)
        _c.histogram(self._handle, tag, dtype, bins, global_step or 0, elements)

    def add_text(self, tag: str, text_string: str, global_step: SupportsIndex | None = None) -> None:
        """Record Markdown, shown under "TAG/text_summary"."""
        _c.text(self._handle, tag, text_string, global_step or 0)

    def rewind(self, step: SupportsIndex) -> None:
        """Make readers discard the earlier points at `step` or later, which a resume will write again."""
        _c.rewind(self._handle, step)

    def flush(self) -> None:
        """Return when readers can see every record so far, so that a kill would lose none."""
        _c.flush(self._handle)

    def sync(self) -> None:
        """Flush, and make the file durable. Call it before committing a checkpoint."""
        _c.sync(self._handle)

    def statistics(self) -> Statistics:
        """How many records were written, and how many a failing disk lost."""
        return Statistics(*_c.statistics(self._handle))

    def close(self) -> None:
        """Write the queue and refuse further records. A run's writer is only flushed: the run closes it."""
        _c.close(self._handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
