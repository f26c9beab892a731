"""Token files in Megatron's and llm.c's formats: making them from text, and reading them as a data set."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple, SupportsIndex

import numpy as np

from rankwise._core import tokens as _c
from rankwise.errors import InvalidError, MismatchError
from rankwise.text import Tokenizer, _encode_flags, _Path

if TYPE_CHECKING:
    from numpy.typing import NDArray

__all__ = ["TokenDataset", "TokenFile", "TokenizeReport", "is_token_file", "read_corpus", "tokenize"]

# In the order of rw_corpus_format and rw_tokens_format.
_INPUT_FORMATS = ("auto", "jsonl", "lines", "whole")
_OUTPUT_FORMATS = ("megatron", "llmc")


class TokenizeReport(NamedTuple):
    """How far `tokenize` has come. Bytes are counted as stored, and the total is 0 if an input is a pipe."""

    tokens: int
    documents: int
    skipped_lines: int
    input_bytes: int
    total_input_bytes: int
    jsonl_inputs: int
    text_inputs: int


def _choice(name: str, value: str, choices: tuple[str, ...]) -> int:
    if value not in choices:
        raise InvalidError(f"{name} is {value!r}; choose one of {', '.join(choices)}")
    return choices.index(value)


def _within(index: SupportsIndex, count: int, noun: str, path: str) -> int:
    """An index from 0, for one that may count from the end."""
    number = operator.index(index)
    if not -count <= number < count:
        raise IndexError(f"there is no {noun} {number}: {path} holds {count}")
    return number % count


def tokenize(
    tokenizer: Tokenizer,
    inputs: _Path | Iterable[_Path],
    output_prefix: _Path,
    *,
    input_format: Literal["auto", "jsonl", "lines", "whole"] = "auto",
    json_key: str | None = None,
    output_format: Literal["megatron", "llmc"] = "megatron",
    append_eod: bool = False,
    add_special: bool = False,
    allow_special: bool = False,
    skip_bad_lines: bool = False,
    max_line_bytes: int | None = None,
    threads: int | None = None,
    progress: Callable[[TokenizeReport], object] | None = None,
) -> TokenizeReport:
    """Stream text or JSON Lines files into a token file, as `rankwise tokenize` does.

    The output appears whole or not at all. `progress` is called about ten times a second; an exception
    from it, or Ctrl-C, abandons the work.
    """
    if not isinstance(tokenizer, Tokenizer):
        raise TypeError(f"the first argument is a rankwise Tokenizer, not {type(tokenizer).__name__}")
    paths = [inputs] if isinstance(inputs, (str, os.PathLike)) else inputs
    totals = _c.tokenize(
        tokenizer,
        tuple(map(os.fsencode, paths)),
        os.fsencode(output_prefix),
        _choice("input_format", input_format, _INPUT_FORMATS),
        _choice("output_format", output_format, _OUTPUT_FORMATS),
        json_key,
        _encode_flags(allow_special, add_special, append_eod),
        threads or 0,
        max_line_bytes or 0,
        skip_bad_lines,
        lambda so_far: None if progress is None else progress(TokenizeReport(*so_far)),
    )
    return TokenizeReport(*totals)


def read_corpus(path: _Path, *, must_be_utf8: bool = True) -> bytes:
    """A file of plain text, as `tokenize` reads a whole one: gunzipped, with no byte-order mark or CRLF.

    UTF-16, archives and JSON are refused by name. Without `must_be_utf8`, other bytes pass as they are.
    """
    return _c.read_corpus(os.fsencode(path), must_be_utf8)


def is_token_file(path: _Path) -> bool:
    """Whether a path names a token file, sound or damaged, rather than text."""
    return _c.probe(os.fsencode(path))


class TokenFile:
    """A token file, mapped into memory. Threads and forked workers may share it.

    A pickle holds the path and the fingerprint, and refuses to load if the file has since changed.
    """

    def __init__(self, path: _Path) -> None:
        """Open a file of either format by its prefix, its .bin or its .idx."""
        self._handle, kind, dtype, tokens, documents, fingerprint = _c.open_file(os.fsencode(path))
        self.path = os.fspath(path) if os.path.isabs(path) else os.path.join(os.getcwd(), path)
        self.format = _OUTPUT_FORMATS[kind]
        self.dtype = np.dtype(dtype)
        """The type of the ids as stored. They are read as int64."""
        self.num_tokens = tokens
        self.num_documents = documents
        self.fingerprint = fingerprint
        """A 64-bit hash of the ids, the same in either format. It samples a file of over 2**23 ids."""

    def read(self, first: int = 0, count: int | None = None) -> NDArray[np.int64]:
        """A copy of `count` ids from token `first`; by default, all that follow it."""
        rest = self.num_tokens - first
        count = rest if count is None else count
        if first < 0 or not 0 <= count <= rest:
            raise IndexError(
                f"cannot read {count} tokens from token {first}: {self.path} holds {self.num_tokens}"
            )
        ids = np.empty(count, np.int64)
        _c.read(self._handle, first, ids)
        return ids

    def document(self, index: SupportsIndex) -> NDArray[np.int64]:
        """A copy of one document's ids. An llm.c file is one document."""
        return self.read(
            *_c.document(self._handle, _within(index, self.num_documents, "document", self.path))
        )

    def max_id(self) -> int:
        """Read the whole file for its largest id, which is -1 if it is empty."""
        return _c.max_id(self._handle)

    def __reduce__(self) -> tuple[object, ...]:
        return _reopen, (self.path, self.fingerprint)

    def __repr__(self) -> str:
        return f"TokenFile({self.path!r})"


def _reopen(path: str, fingerprint: int) -> TokenFile:
    file = TokenFile(path)
    if file.fingerprint != fingerprint:
        raise MismatchError(f"{path} has changed since it was opened; restore it, or open it afresh")
    return file


class TokenDataset:
    """A token file as samples of one length, for a sampler or a DataLoader. It pickles as `TokenFile` does.

    Sample i is the `seq_length` + 1 ids from token i * `seq_length`, across documents. The inputs are all but
    the last, and the targets all but the first.
    """

    def __init__(self, path: _Path | TokenFile, seq_length: int) -> None:
        """Refuses a file that is too short for one sample."""
        self.seq_length = operator.index(seq_length)
        if self.seq_length < 1:
            raise InvalidError(f"seq_length is {seq_length}; give 1 or more")
        self.file = path if isinstance(path, TokenFile) else TokenFile(path)
        self.fingerprint = self.file.fingerprint
        self._count = _c.sample_count(self.file, self.seq_length)
        if self._count == 0:
            raise InvalidError(
                f"{self.file.path} holds {self.file.num_tokens} tokens, but one sample takes "
                f"{self.seq_length + 1}; give a longer text or a lower seq_length"
            )

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: SupportsIndex) -> NDArray[np.int64]:
        ids = np.empty(self.seq_length + 1, np.int64)
        _c.sample(self.file, _within(index, self._count, "sample", self.file.path), ids)
        return ids

    def __iter__(self) -> Iterator[NDArray[np.int64]]:
        return map(self.__getitem__, range(self._count))

    def __repr__(self) -> str:
        return f"TokenDataset({self.file.path!r}, {self.seq_length})"
