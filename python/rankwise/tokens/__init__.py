"""Token files in Megatron's and llm.c's formats: making them from text or ids, and reading them.

`tokenize` takes other libraries' tokenizers, and never applies their own truncation or padding. With those,
one thread reads, and a row that holds no text is a bad line. Strings are paths unless `input_format="texts"`,
so that a mistyped path never becomes a document.

- For rankwise's, `append_eod` appends its `eod`, and `add_special` and `allow_special` are followed.
- For `transformers`, `append_eod` appends `eos_token`, or else `sep_token`, and `add_special` and
  `allow_special` are followed.
- For `tokenizers`, `append_eod` appends the id that you give as `eod`, and `add_special` and `allow_special`
  are followed.
- For `tiktoken`, `append_eod` appends `<|endoftext|>`, and `add_special` and `allow_special` are followed; it
  has no frame to add.
- For `sentencepiece`, `append_eod` appends `eos_id()`, and `add_special` and `allow_special` are refused.
- For a function from a text to ids, or an object with `encode` or `tokenize`, `append_eod` appends its `eod`,
  or the one that you give, and `add_special` and `allow_special` are refused; the function decides.
"""

from __future__ import annotations

import itertools
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, SupportsIndex

import numpy as np

from rankwise._core import corpus as _c_corpus
from rankwise._core import tokens as _c
from rankwise.errors import FileError, InvalidError, MismatchError, NotFoundError, StateError
from rankwise.text import Tokenizer, _as_ids, _encode_flags, _Path
from rankwise.tokens.conversion import Conversion, Options
from rankwise.tokens.encoders import encoder_of
from rankwise.tokens.parquet import is_parquet

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

__all__ = [
    "TokenDataset",
    "TokenFile",
    "TokenWriter",
    "TokenizeReport",
    "is_token_file",
    "read_corpus",
    "tokenize",
]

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


def _files_of(inputs: Iterable[_Path], options: Options) -> list[str]:
    means_jsonl = options.input_format == 0 and options.json_key is not None
    input_format = _INPUT_FORMATS.index("jsonl") if means_jsonl else options.input_format
    files = []
    for path in inputs:
        try:
            files += _c_corpus.list_files(os.fsencode(path), input_format)
        except (NotFoundError, FileError) as error:
            if not isinstance(path, str) or os.path.exists(path):
                raise
            raise type(error)(f'{error}; to give texts and not paths, pass input_format="texts"') from None
    if not files:
        raise InvalidError("there are no inputs to tokenize")
    return files


def _rows_or_files(inputs: Any, are_texts: bool, options: Options) -> tuple[Iterable[object], list[str]]:
    # Iterating over these would give the names of their parts, which could pass for texts.
    if isinstance(inputs, Mapping) or hasattr(inputs, "columns"):
        raise TypeError(f"the inputs are a whole {type(inputs).__name__}; give one of its columns or values")
    is_single = isinstance(inputs, (str, bytes, os.PathLike))
    if is_single and are_texts:
        raise InvalidError('input_format="texts" takes an iterable of texts; for a path, leave it out')
    rest = iter([inputs] if is_single else inputs)
    first = list(itertools.islice(rest, 1))
    items = itertools.chain(first, rest)
    # Only a string could be either, and a mistyped path must never become a document.
    if are_texts or (first and isinstance(first[0], (Mapping, list, tuple))):
        return items, []
    return (), _files_of(items, options)


def _refuse_to_replace(files: list[str], prefix: _Path) -> None:
    outputs = {os.path.realpath(f"{os.fsdecode(prefix)}{suffix}") for suffix in (".bin", ".idx")}
    for path in files:
        if os.path.realpath(path) in outputs:
            raise InvalidError(f"the output would replace the input {path}; choose another prefix")


def tokenize(
    tokenizer: object,
    inputs: _Path | Iterable[Any],
    output_prefix: _Path,
    *,
    input_format: Literal["auto", "jsonl", "lines", "whole", "texts"] = "auto",
    json_key: str | None = None,
    output_format: Literal["megatron", "llmc"] = "megatron",
    append_eod: bool = False,
    add_special: bool = False,
    allow_special: bool = False,
    skip_bad_lines: bool = False,
    max_line_bytes: int | None = None,
    threads: int | None = None,
    progress: Callable[[TokenizeReport], object] | None = None,
    vocab_size: int | None = None,
    eod: int | None = None,
) -> TokenizeReport:
    """Stream a corpus into a token file, as `rankwise tokenize` does.

    `inputs` are files and folders, Parquet among them; or rows with a `json_key`, as in a Hugging Face data
    set; or with input_format="texts", the texts themselves.

    `tokenizer` is a `Tokenizer`, one of tokenizers, transformers, tiktoken or sentencepiece, or any object or
    function that turns a text into ids. `vocab_size` and `eod` say what it does not, or override it.

    The output appears whole or not at all. `progress` is called about ten times a second; an exception
    from it, or Ctrl-C, abandons the work.
    """
    are_texts = input_format == "texts"
    format_number = _choice("input_format", input_format, (*_INPUT_FORMATS, "texts"))
    options = Options(
        0 if are_texts else format_number,
        _choice("output_format", output_format, _OUTPUT_FORMATS),
        json_key,
        _encode_flags(allow_special, add_special, append_eod),
        threads or 0,
        max_line_bytes or 0,
        skip_bad_lines,
    )
    encoder = encoder_of(tokenizer, add_special, allow_special, threads)
    rows, files = _rows_or_files(inputs, are_texts, options)

    def report(so_far: tuple[int, ...]) -> None:
        if progress is not None:
            progress(TokenizeReport(*so_far))

    is_native = isinstance(tokenizer, Tokenizer) and vocab_size is None and eod is None
    if is_native and files and not any(map(is_parquet, files)):
        paths = tuple(map(os.fsencode, files))
        return TokenizeReport(
            *_c_corpus.tokenize(tokenizer, paths, os.fsencode(output_prefix), options, report)
        )

    vocab_size = encoder.vocab_size if vocab_size is None else vocab_size
    if vocab_size is None:
        raise InvalidError(f"a {type(tokenizer).__name__} does not say how many ids it has; give vocab_size")
    if eod is not None and not append_eod:
        raise InvalidError("eod is given, but nothing would use it; pass append_eod=True too")
    if append_eod and eod is None and (eod := encoder.eod) is None:
        raise InvalidError(
            f"this {type(tokenizer).__name__} names no end-of-document token; give its id as eod"
        )
    _refuse_to_replace(files, output_prefix)
    with TokenWriter(output_prefix, vocab_size, output_format=output_format) as writer:
        conversion = Conversion(encoder, eod, writer.add, options, report)
        conversion.add_rows(rows, "the inputs")
        conversion.add_files(files)
        return TokenizeReport(*conversion.finish())


def _as_sequence(ids: Any) -> NDArray[np.int32]:
    ids = ids if hasattr(ids, "ndim") else np.asarray(ids)
    if ids.ndim != 1:
        raise InvalidError(f"the ids have the shape {tuple(ids.shape)}; add one document at a time")
    return _as_ids(ids)


class TokenWriter:
    """Writes ids from anywhere as a token file, in constant memory.

    The file appears whole at the end of a `with` block, or at `finish`. After an exception in the block, or
    if neither happens, nothing is left behind and an older file stays as it was.
    """

    def __init__(
        self, prefix: _Path, vocab_size: int, *, output_format: Literal["megatron", "llmc"] = "megatron"
    ) -> None:
        """`vocab_size` is one more than the largest id, and decides how wide the ids are stored."""
        kind = _choice("output_format", output_format, _OUTPUT_FORMATS)
        self._handle: object = _c_corpus.create_writer(os.fsencode(prefix), kind, vocab_size)

    def add(self, *sequences: ArrayLike) -> None:
        """Add one document: its ids, or those of each of its sentences. An id out of range adds nothing."""
        parts = [_as_sequence(ids) for ids in sequences]
        ids = parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.int32), *parts])
        lengths = tuple(map(len, parts))
        _c_corpus.add_document(self._open_handle(), ids, lengths)

    def finish(self) -> None:
        """Make the file appear, durably. One with no ids is refused."""
        handle, self._handle = self._open_handle(), None
        _c_corpus.finish_writer(handle)

    def _open_handle(self) -> object:
        if self._handle is None:
            raise StateError("this TokenWriter has finished; make another")
        return self._handle

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None and self._handle is not None:
            self.finish()
        self._handle = None


def read_corpus(path: _Path, *, must_be_utf8: bool = True) -> bytes:
    """A file of plain text, as `tokenize` reads a whole one: unpacked, with no byte-order mark or CRLF.

    UTF-16, zip files and JSON are refused by name. Without `must_be_utf8`, other bytes pass as they are.
    """
    return _c_corpus.read_corpus(os.fsencode(path), must_be_utf8)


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
