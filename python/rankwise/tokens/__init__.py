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

import functools
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, SupportsIndex

import numpy as np

import rankwise.options
from rankwise._core import corpus as _c_corpus
from rankwise._core import token_dataset as _c_dataset
from rankwise._core import tokens as _c
from rankwise.data.blend import Blend
from rankwise.errors import InvalidError, MismatchError, StateError
from rankwise.text import Tokenizer, _as_ids, _encode_flags, _Path
from rankwise.tokens.conversion import Conversion, Options
from rankwise.tokens.encoders import encoder_of
from rankwise.tokens.inputs import INPUT_FORMATS, refuse_to_replace, rows_or_files
from rankwise.tokens.parquet import is_parquet

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

__all__ = [
    "Splits",
    "TokenDataset",
    "TokenFile",
    "TokenWriter",
    "TokenizeReport",
    "is_token_file",
    "open_data",
    "read_corpus",
    "tokenize",
]

# In the order of rw_tokens_format.
_OUTPUT_FORMATS = ("megatron", "llmc")

_Shares = tuple[float, float, float]
_WHOLE: _Shares = (1, 0, 0)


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
    format_number = _choice("input_format", input_format, (*INPUT_FORMATS, "texts"))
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
    rows, files = rows_or_files(inputs, are_texts, options)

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
    refuse_to_replace(files, output_prefix)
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


class Splits(NamedTuple):
    """Data sets that share no document. One that has no share is None."""

    training: Any
    validation: Any
    test: Any


class TokenDataset:
    """Token files as samples of one length, for a run, a sampler or a DataLoader. It pickles as `TokenFile` does.

    A file's sample i is the `seq_length` + 1 ids from token i * `seq_length`, across documents, and the files'
    samples follow one another. The inputs are all but the last id, and the targets all but the first.

    With `boundaries` a sample is a dict of `input_ids`, `targets`, `position_ids`, which count from 0 in each
    document, `loss_mask`, which is 0 where the target belongs to the next document, and `cu_seqlens`: where each
    document begins, and then `seq_length`, repeated up to `seq_length` + 1 entries so that samples stack.
    """

    fingerprint: int
    """A 64-bit hash of the ids. For the whole of one file it is that file's."""

    def __init__(
        self,
        path: _Path | TokenFile | Iterable[_Path | TokenFile],
        seq_length: int,
        *,
        boundaries: bool = False,
        eod: int | None = None,
    ) -> None:
        """`path` is one file or several, and at least one must be long enough for a sample.

        Documents end where the files' indices say, or else with each id `eod`, which llm.c's files need.
        """
        self.seq_length = operator.index(seq_length)
        if self.seq_length < 1:
            raise InvalidError(f"seq_length is {seq_length}; give 1 or more")
        if eod is not None and not boundaries:
            raise InvalidError("eod is given, but nothing would use it; pass boundaries=True too")
        if eod is not None and eod < 0:
            raise InvalidError(f"eod is {eod}, which is not an id; give 0 or more")
        paths = [path] if isinstance(path, (str, bytes, os.PathLike, TokenFile)) else path
        self.files = tuple(each if isinstance(each, TokenFile) else TokenFile(each) for each in paths)
        self._has_boundaries, self._eod = boundaries, -1 if eod is None else operator.index(eod)
        self._cut(_WHOLE, 0)
        self.file = self.files[0]
        if boundaries and eod is None and (bare := [file for file in self.files if file.format == "llmc"]):
            raise InvalidError(
                f"{bare[0].path} is in llm.c's format, which does not say where documents end; give the id that "
                "ends them as eod"
            )

    def _cut(self, shares: _Shares, part: int) -> None:
        self._handle, self._count, fingerprint = _c_dataset.create(self.files, self.seq_length, shares, part)
        self._shares, self._part = shares, part
        vars(self).setdefault("fingerprint", fingerprint)

    def split(self, shares: str | Sequence[float]) -> Splits:
        """Cut each file's documents as Megatron's `--split` does, by shares such as "90,5,5" or (0.99, 0.01).

        A part that has a share but no sample is refused.
        """
        if self._shares != _WHOLE:
            raise InvalidError("this data set is a part of a split already; split the whole one")
        parsed = _c_dataset.parse_split(shares if isinstance(shares, str) else ",".join(map(str, shares)))
        return Splits(*(_part_of(self, parsed, part) if parsed[part] else None for part in range(3)))

    def locate(self, index: SupportsIndex) -> tuple[TokenFile, range]:
        """The file that a sample comes from, and the numbers there of the documents that it touches."""
        file, first, count = _c_dataset.locate(self._handle, self._within(index))
        return self.files[file], range(first, first + count)

    @property
    def origin(self) -> str | None:
        """What a run records so that `rankwise samples` finds the documents. None if a path is not UTF-8."""
        return _c_dataset.describe(self._handle)

    def _within(self, index: SupportsIndex) -> int:
        is_whole_file = len(self.files) == 1 and self._shares == _WHOLE
        return _within(index, self._count, "sample", self.file.path if is_whole_file else "the data set")

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: SupportsIndex) -> Any:
        number, length = self._within(index), self.seq_length
        ids = np.empty(length + 1, np.int64)
        _c_dataset.read(self._handle, number, ids)
        if not self._has_boundaries:
            return ids
        positions, mask = np.empty(length, np.int64), np.empty(length, np.float32)
        starts = np.empty(length + 1, np.int32)
        _c_dataset.boundaries(self._handle, number, self._eod, positions, mask, starts)
        return {
            "input_ids": ids[:-1],
            "targets": ids[1:].copy(),  # Scripts mask them in place.
            "position_ids": positions,
            "loss_mask": mask,
            "cu_seqlens": starts,
        }

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(self._count))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_handle"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._cut(self._shares, self._part)

    def __repr__(self) -> str:
        files = repr(self.file.path) if len(self.files) == 1 else f"<{len(self.files)} files>"
        part = "" if self._shares == _WHOLE else f".split({self._shares})[{self._part}]"
        return f"TokenDataset({files}, {self.seq_length}){part}"


def _part_of(whole: TokenDataset, shares: _Shares, part: int) -> TokenDataset:
    state = whole.__getstate__() | {"_shares": shares, "_part": part}
    del state["fingerprint"]
    twin = type(whole).__new__(type(whole))
    twin.__setstate__(state)
    return twin


def open_data(
    options: rankwise.options.Options | None = None,
    /,
    *,
    boundaries: bool = False,
    eod: int | None = None,
    open_text: Callable[[str], Any] | None = None,
    **values: object,
) -> Splits:
    """The data that `data`, `data_path` or `data_args_path` names, cut by `split` into samples of `seq_length`.

    They are `options` on which `declare_data` was called, or `values`, as in data_path=[0.7, "web", 0.3, "code"].
    The training part is a `Blend` of the files, or a `TokenDataset` for one file with no weight. Each other part is
    a `TokenDataset` with all the files' samples, once each, whatever the weights.

    `open_text` makes a data set of a path that is not a token file. Without it, such a path is refused.
    """
    if options is None:
        options = rankwise.options.Options(rankwise.options.Option("seq-length", int)).declare_data()
    options = options.copy().update(**values)
    paths, has_weights, shares = _c_dataset.read_list(options)
    if options.seq_length is None:
        raise InvalidError("the samples have no length; give seq_length")
    dataset_of = functools.partial(
        TokenDataset, seq_length=options.seq_length, boundaries=boundaries, eod=eod
    )
    files, sources = [], {}
    for name, path, weight in paths:
        if open_text is None or is_token_file(path):
            files.append(TokenFile(path))
            source = _part_of(dataset_of(files[-1]), shares, 0) if shares[0] else None
        elif any(shares[1:]):
            raise InvalidError(
                f"{path} is a text, which has no documents for the split to share out; make a token file of it "
                "with rankwise tokenize"
            )
        else:
            source = open_text(path)
        if source is not None:
            sources[name] = source, weight if has_weights else len(source)
    is_plain = len(paths) == 1 and not has_weights
    held_out = (_part_of(dataset_of(files), shares, part) if shares[part] else None for part in (1, 2))
    return Splits(source if is_plain or not sources else Blend(sources), *held_out)
