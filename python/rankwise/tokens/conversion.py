"""The way to a token file when the texts or the tokenizer are Python's. It follows the C library's rules."""

from __future__ import annotations

import collections
import itertools
import logging
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rankwise._core import corpus as _c
from rankwise.errors import Error, FormatError, LimitError
from rankwise.tokens.encoders import Encoder
from rankwise.tokens.parquet import check_column, is_parquet, values_of

_BATCH_CHARACTERS = 1 << 20
_BATCH_DOCUMENTS = 4096
_LOGGED_BAD_ROWS = 10
_PROGRESS_INTERVAL_S = 0.1
_DEFAULT_MAX_LINE_BYTES = 64 << 20
_ADD_AND_ALLOW_SPECIAL = 3

# The fields of rw_tokenize_report, in the order in which the extension gives them.
_FIELDS = (
    "tokens",
    "documents",
    "skipped_lines",
    "input_bytes",
    "total_input_bytes",
    "jsonl_inputs",
    "text_inputs",
)


class Options(NamedTuple):
    """rw_tokenize_options, in the order in which the extension takes them."""

    input_format: int
    output_format: int
    json_key: str | None
    flags: int
    threads: int
    max_line_bytes: int
    skip_bad_lines: bool

    @property
    def key(self) -> str:
        return "text" if self.json_key is None else self.json_key


def _as_text(value: object, limit_bytes: int) -> str:
    if not isinstance(value, (str, bytes)):
        raise FormatError(f"it holds {type(value).__name__}, not a text or a list of texts")
    try:
        text, data = (value, value.encode()) if isinstance(value, str) else (value.decode(), value)
    except UnicodeError as error:
        raise FormatError(f"it is not valid Unicode: {error}") from None
    if len(data) > limit_bytes:
        raise LimitError(
            f"it is longer than the limit of {limit_bytes} bytes; split it, or raise max_line_bytes"
        )
    return text


def _texts_of(row: object, options: Options) -> list[str]:
    if isinstance(row, Mapping):
        if options.key not in row:
            raise FormatError(f"the key {options.key!r} is missing; json_key chooses one of {list(row)}")
        row = row[options.key]
    limit_bytes = options.max_line_bytes or _DEFAULT_MAX_LINE_BYTES
    return [_as_text(value, limit_bytes) for value in (row if isinstance(row, (list, tuple)) else [row])]


class Conversion:
    """Gathers documents into batches, encodes each batch, and gives `write` each document's sequences."""

    def __init__(
        self,
        encoder: Encoder,
        eod: int | None,
        write: Callable[..., None],
        options: Options,
        progress: Callable[[tuple[int, ...]], object],
    ) -> None:
        self._encode, self._write, self._options, self._progress = encoder.encode, write, options, progress
        self._ending = None if eod is None else np.array([eod])
        self._keeps_empty = options.flags & _ADD_AND_ALLOW_SPECIAL == _ADD_AND_ALLOW_SPECIAL
        # A text that has no more ids than the frame has none of its own.
        self._most_dropped_ids = 0 if self._keeps_empty else len(encoder.encode([""])[0])
        self._batch: list[Sequence[str]] = []
        self._batch_characters = 0
        self._counts = collections.Counter[str]()
        self._reported_s = time.monotonic()

    def add_rows(self, rows: Iterable[object], name: str) -> None:
        for number, row in enumerate(rows):
            try:
                texts = _texts_of(row, self._options)
            except Error as error:
                self._note_bad_row(error, f"{name}, row {number}")
            else:
                self._add_document(texts)
            if time.monotonic() - self._reported_s >= _PROGRESS_INTERVAL_S:
                self._report()

    def add_files(self, paths: list[str]) -> None:
        tables = set(filter(is_parquet, paths))
        # A mistake in the last file should not surface after hours spent on the others.
        for path in sorted(tables):
            check_column(path, self._options.key)
        if all(path != "-" and os.path.isfile(path) for path in paths):
            self._counts["total_input_bytes"] = sum(map(os.path.getsize, paths))
        for is_table, group in itertools.groupby(paths, tables.__contains__):
            if not is_table:
                self._scan(group)
                continue
            for path in group:
                self.add_rows(values_of(path, self._options.key), path)
                self._counts["input_bytes"] += os.path.getsize(path)

    def finish(self) -> tuple[int, ...]:
        """Write what is left, and give the last report."""
        self._flush()
        self._report()
        return self._totals()

    def _scan(self, paths: Iterable[str]) -> None:
        before = self._counts.copy()

        def note(so_far: tuple[int, ...]) -> None:
            for name, count in zip(_FIELDS, so_far, strict=True):
                if name not in ("tokens", "documents", "total_input_bytes"):
                    self._counts[name] = before[name] + count
            self._report()

        _c.scan(tuple(map(os.fsencode, paths)), self._options, note, self._add_document)

    def _note_bad_row(self, error: Error, place: str) -> None:
        if not self._options.skip_bad_lines:
            raise type(error)(f"{place}: {error} (skip_bad_lines=True skips such rows)") from None
        if self._counts["skipped_lines"] < _LOGGED_BAD_ROWS:
            logging.getLogger("rankwise").warning("skipped %s: %s", place, error)
        self._counts["skipped_lines"] += 1

    def _add_document(self, texts: Sequence[str]) -> None:
        self._batch.append(texts)
        self._batch_characters += sum(map(len, texts))
        if self._batch_characters >= _BATCH_CHARACTERS or len(self._batch) >= _BATCH_DOCUMENTS:
            self._flush()

    def _flush(self) -> None:
        texts = list(itertools.chain.from_iterable(self._batch))
        encoded = iter(self._encode(texts) if texts else ())
        for document in self._batch:
            sequences = [
                ids for ids in itertools.islice(encoded, len(document)) if len(ids) > self._most_dropped_ids
            ]
            if sequences and self._ending is not None:
                sequences[-1] = np.concatenate([sequences[-1], self._ending], dtype=np.int64)
            if sequences or self._keeps_empty:
                self._write(*sequences)
                self._counts["tokens"] += sum(map(len, sequences))
                self._counts["documents"] += 1
        self._batch, self._batch_characters = [], 0

    def _totals(self) -> tuple[int, ...]:
        return tuple(self._counts[name] for name in _FIELDS)

    def _report(self) -> None:
        self._reported_s = time.monotonic()
        self._progress(self._totals())
