"""One column of a Parquet file, through pyarrow."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from rankwise.errors import FormatError, UnsupportedError

_ROWS_AT_ONCE = 256
_BUFFER_BYTES = 1 << 20


def is_parquet(path: str) -> bool:
    """By its name or its first bytes. Nothing is read from a pipe."""
    if path == "-" or not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return path.lower().endswith(".parquet") or file.read(5) == b"PAR1\x15"


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Any]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError as error:
        raise UnsupportedError(
            f"{path} is a Parquet file, which needs pyarrow: pip install 'rankwise[parquet]'"
        ) from error
    options = {"buffer_size": _BUFFER_BYTES, "pre_buffer": False, "page_checksum_verification": True}
    try:
        # Given a name, pyarrow would take some for URLs.
        with open(path, "rb") as file:
            yield pyarrow.parquet.ParquetFile(file, **options)
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise FormatError(f"cannot read the Parquet file {path}: {str(error)!r}") from error


def check_column(path: str, key: str) -> None:
    """Read the footer alone, which a truncated file lacks."""
    with _opened(path) as file:
        names = file.schema_arrow.names
    if key not in names:
        raise FormatError(f"{path} has no column {key!r}; json_key chooses one of {names}")


def values_of(path: str, key: str) -> Iterator[object]:
    """The column's values, row by row."""
    with _opened(path) as file:
        for batch in file.iter_batches(_ROWS_AT_ONCE, columns=[key], use_threads=False):
            yield from batch.column(key).to_pylist()
