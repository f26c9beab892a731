"""Tokenizers: byte-level BPE, SentencePiece's BPE, WordPiece and the null tokenizer."""

from __future__ import annotations

import contextlib
import io
import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from rankwise._core import text as _c
from rankwise.errors import InvalidError
from rankwise.handles import wrap

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

__all__ = ["Tokenizer", "padded_vocab_size"]

_Path = str | os.PathLike[str]
_Text = str | bytes | bytearray | memoryview

_RUN_OPTIONS = (
    "tokenizer_type",
    "vocab_file",
    "merge_file",
    "vocab_extra_ids",
    "vocab_size",
    "tiktoken_pattern",
    "tiktoken_special_tokens",
    "tiktoken_num_special_tokens",
)


def padded_vocab_size(vocab_size: int, divisible_by: int = 128, tensor_parallel_size: int = 1) -> int:
    """Round a vocabulary's size up to a multiple of `divisible_by` times `tensor_parallel_size`."""
    return _c.padded_vocab_size(vocab_size, divisible_by, tensor_parallel_size)


def _encode_flags(allow_special: bool, add_special: bool, append_eod: bool) -> int:
    return (1 if allow_special else 0) | (2 if add_special else 0) | (4 if append_eod else 0)


_SLICE_CHARS = 1 << 14


def _to_utf8(text: str) -> bytes:
    """One wide character makes Python encode a whole str slowly. A slice that lacks it is only copied."""
    if len(text) > _SLICE_CHARS and text[:_SLICE_CHARS].isascii():
        with contextlib.suppress(UnicodeEncodeError):  # The error is to name its place in the whole text.
            data = io.BytesIO()
            data.writelines(text[at : at + _SLICE_CHARS].encode() for at in range(0, len(text), _SLICE_CHARS))
            return data.getvalue()
    return text.encode()


def _utf8(text: _Text) -> str | bytes:
    """ASCII is its own UTF-8. Any other str would keep the copy that C asked it for."""
    if isinstance(text, str):
        return text if text.isascii() else _to_utf8(text)
    if isinstance(text, bytes):
        return text
    if isinstance(text, (bytearray, memoryview)):
        return bytes(text)
    raise TypeError(f"a text is a str or bytes, not {type(text).__name__}; encode_batch takes several")


def _as_ids(ids: Any) -> NDArray[np.int32]:
    given = np.asarray(ids.cpu() if hasattr(ids, "cpu") else ids)  # A tensor may be on a GPU.
    if given.ndim > 1:
        raise InvalidError(f"the ids have the shape {given.shape}; decode one row at a time")
    if given.size and given.dtype.kind not in "iu":
        raise TypeError(f"ids are integers, not {given.dtype}")
    narrow = np.ascontiguousarray(given, np.int32)
    if given.dtype != np.int32 and (lost := np.flatnonzero(narrow != given)).size:
        raise InvalidError(f"id {given.flat[lost[0]]}, at index {lost[0]}, is not in any vocabulary")
    return narrow


def _join_tokens(tokens: Sequence[str]) -> str:
    if isinstance(tokens, str):
        raise TypeError("special tokens are given as a list")
    for token in tokens:
        if not token or " " in token:
            raise InvalidError(f"the special token {token!r} is empty or has a space; spell it without")
    return " ".join(tokens)


class _SpecialId:
    """A read-only attribute: the id that plays a role, or None if the vocabulary has no such token."""

    def __init__(self, role: int) -> None:
        self._role = role

    def __get__(self, tokenizer: Tokenizer | None, owner: type | None = None) -> int | None:
        return None if tokenizer is None else _c.special_id(tokenizer, self._role)


class Tokenizer:
    """Turns text into ids and back.

    It never changes, so threads and forked workers may share it. A pickle holds the vocabulary itself, and
    loads where the files are missing.
    """

    __slots__ = ("_handle",)

    # In the order of rw_special_token, under Megatron's names.
    eod = _SpecialId(0)
    bos = _SpecialId(1)
    eos = _SpecialId(2)
    unk = _SpecialId(3)
    pad = _SpecialId(4)
    cls = _SpecialId(5)
    sep = _SpecialId(6)
    mask = _SpecialId(7)

    def __init__(
        self,
        tokenizer_type: str,
        vocab_file: _Path | None = None,
        merge_file: _Path | None = None,
        *,
        vocab_extra_ids: int = 0,
        vocab_size: int | None = None,
        tiktoken_pattern: str | None = None,
        tiktoken_special_tokens: Sequence[str] | None = None,
        tiktoken_num_special_tokens: int | None = None,
    ) -> None:
        """Load a tokenizer by its type name, such as "GPT2BPETokenizer" or "BertWordPieceLowerCase".

        `vocab_extra_ids` appends that many tokens <extra_id_N>. "NullTokenizer" reads `vocab_size`, and so
        does "TikTokenizer" with Megatron's list of ranks. The other keywords are for "TikTokenizer" alone.
        """
        vocab, merges = (None if path is None else os.fsencode(path) for path in (vocab_file, merge_file))
        specials = None if tiktoken_special_tokens is None else _join_tokens(tiktoken_special_tokens)
        ranks = tiktoken_pattern, specials, tiktoken_num_special_tokens or 0
        self._handle = _c.create(tokenizer_type, vocab, merges, vocab_extra_ids, vocab_size or 0, *ranks)

    @staticmethod
    def gpt2(vocab_file: _Path, merge_file: _Path, *, vocab_extra_ids: int = 0) -> Tokenizer:
        """Load GPT-2's byte-level BPE from a vocab.json and a merges.txt."""
        return Tokenizer("GPT2BPETokenizer", vocab_file, merge_file, vocab_extra_ids=vocab_extra_ids)

    @staticmethod
    def wordpiece(vocab_file: _Path, lowercase: bool = True, *, vocab_extra_ids: int = 0) -> Tokenizer:
        """Load BERT's WordPiece from a vocab.txt, under Hugging Face's rules."""
        name = "HuggingFaceWordPieceLowerCase" if lowercase else "HuggingFaceWordPieceCase"
        return Tokenizer(name, vocab_file, vocab_extra_ids=vocab_extra_ids)

    @staticmethod
    def from_file(path: _Path, *, vocab_extra_ids: int = 0) -> Tokenizer:
        """Load a Hugging Face tokenizer.json, or the one in a folder, with the eos_token that the folder names."""
        return Tokenizer("HuggingFaceTokenizer", path, vocab_extra_ids=vocab_extra_ids)

    @staticmethod
    def tiktoken(
        path: _Path, pattern: str | None = None, special_tokens: Sequence[str] | None = None
    ) -> Tokenizer:
        """Load a file of ranks: tiktoken's, Llama 3's or 4's tokenizer.model, a tekken.json or Megatron's list.

        A file that rankwise does not know needs a `pattern`: a name such as "cl100k", or a regular expression.
        """
        return Tokenizer(
            "TikTokenizer", path, tiktoken_pattern=pattern, tiktoken_special_tokens=special_tokens
        )

    @staticmethod
    def null(vocab_size: int) -> Tokenizer:
        """The tokenizer whose text is decimal ids between spaces. Its last id ends a document."""
        return Tokenizer("NullTokenizer", vocab_size=vocab_size)

    @staticmethod
    def from_options(options: object = None, /, **overrides: Any) -> Tokenizer | None:
        """Build the tokenizer that a run with these options would have, or None if they name none.

        It reads the constructor's arguments from the keywords, else from the attributes or items of
        `options`. Without a type, the files decide.
        """
        if unknown := overrides.keys() - set(_RUN_OPTIONS):
            raise TypeError(f"{min(unknown)} is not one of the tokenizer options {', '.join(_RUN_OPTIONS)}")
        if isinstance(options, Mapping):
            given = {name: options.get(name, options.get(name.replace("_", "-"))) for name in _RUN_OPTIONS}
        else:
            given = {name: getattr(options, name, None) for name in _RUN_OPTIONS}
        values = {
            name: ",".join(value) if isinstance(value, (list, tuple)) else str(value)
            for name, value in (given | overrides).items()
            if value is not None
        }
        handle = _c.create_for_run(values)
        return None if handle is None else wrap(Tokenizer, handle)

    @property
    def tokenizer_type(self) -> str:
        """The type name that it was loaded under."""
        return _c.describe(self._handle)[0]

    @property
    def vocab_size(self) -> int:
        """One more than the largest id, special and extra ids included."""
        return _c.describe(self._handle)[1]

    def padded_vocab_size(self, divisible_by: int = 128, tensor_parallel_size: int = 1) -> int:
        """The vocabulary's size, rounded up to a multiple of `divisible_by` times `tensor_parallel_size`."""
        return padded_vocab_size(self.vocab_size, divisible_by, tensor_parallel_size)

    @property
    def extra_ids(self) -> list[int]:
        """The ids of <extra_id_0>, <extra_id_1> and so on."""
        ids: list[int] = []
        while (found := _c.extra_id(self._handle, len(ids))) is not None:
            ids.append(found)
        return ids

    def token_to_id(self, token: str | bytes) -> int | None:
        """A token's id, or None. A byte-level token is its text, as in " world"; others have "##ing" or "▁world"."""
        return _c.find(self._handle, token)

    def id_to_token(self, token_id: int) -> bytes | None:
        """A token's bytes, which in BPE may be part of a character, or None if there is no such id."""
        return _c.token(self._handle, token_id)

    def encode(
        self, text: _Text, *, allow_special: bool = False, add_special: bool = False, append_eod: bool = False
    ) -> NDArray[np.int32]:
        """The ids of a text, with no special token unless asked.

        `allow_special` turns special tokens spelled out in the text into their ids, `add_special` frames
        the text as the model expects ([CLS] ... [SEP]), and `append_eod` ends it with `eod`.
        """
        data = _utf8(text)
        ids = np.empty(_c.capacity(self._handle, (data,)), np.int32)
        flags = _encode_flags(allow_special, add_special, append_eod)
        ids.resize(_c.encode(self._handle, data, flags, ids), refcheck=False)
        return ids

    def encode_batch(
        self,
        texts: Iterable[_Text],
        *,
        threads: int | None = None,
        allow_special: bool = False,
        add_special: bool = False,
        append_eod: bool = False,
    ) -> list[NDArray[np.int32]]:
        """`encode` for each text, by default on every core. The results are slices of one array."""
        if isinstance(texts, (str, bytes)):
            raise TypeError("encode_batch takes several texts; encode takes one")
        data = tuple(map(_utf8, texts))
        ids = np.empty(_c.capacity(self._handle, data), np.int32)
        flags = _encode_flags(allow_special, add_special, append_eod)
        bounds = [0, *itertools.accumulate(_c.encode_batch(self._handle, data, flags, threads or 0, ids))]
        ids.resize(bounds[-1], refcheck=False)
        return [ids[start:end] for start, end in itertools.pairwise(bounds)]

    def decode_bytes(self, ids: ArrayLike, *, skip_special: bool = False) -> bytes:
        """The bytes that ids stand for. Byte-level BPE gives back what it encoded, after any normalisation."""
        return _c.decode(self._handle, _as_ids(ids), 1 if skip_special else 0)

    def decode(self, ids: ArrayLike, *, skip_special: bool = False, errors: str = "replace") -> str:
        """The text that ids stand for. Ids may stop inside a character; `errors` is as in bytes.decode."""
        return self.decode_bytes(ids, skip_special=skip_special).decode(errors=errors)

    def tokenize(self, text: _Text) -> list[int]:
        """`encode` under Megatron's name, which gives a list."""
        ids: list[int] = self.encode(text).tolist()
        return ids

    def detokenize(self, ids: ArrayLike) -> str:
        """`decode` under Megatron's name."""
        return self.decode(ids)

    def __getstate__(self) -> bytes:
        return _c.to_image(self._handle)

    def __setstate__(self, image: bytes) -> None:
        self._handle = _c.from_image(image)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<Tokenizer {self.tokenizer_type}, {self.vocab_size} ids>"
