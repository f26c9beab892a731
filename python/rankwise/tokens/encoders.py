"""Every library's tokenizer behind one interface, with rankwise's rules for special tokens."""

from __future__ import annotations

import functools
import json
import sys
import uuid
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from rankwise.base import cpu_count
from rankwise.errors import InvalidError
from rankwise.text import Tokenizer

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Ids = Sequence[int] | NDArray[Any]


class Wishes(NamedTuple):
    add_special: bool
    allow_special: bool
    threads: int


class Encoder(NamedTuple):
    """What a tokenizer does not tell is None."""

    encode: Callable[[list[str]], Sequence[Ids]]
    vocab_size: int | None
    eod: int | None


def _of_rankwise(tokenizer: Tokenizer, wishes: Wishes) -> Encoder:
    def encode(texts: list[str]) -> Sequence[Ids]:
        return tokenizer.encode_batch(
            texts, threads=wishes.threads, add_special=wishes.add_special, allow_special=wishes.allow_special
        )

    return Encoder(encode, tokenizer.vocab_size, tokenizer.eod)


def _hide_special_pieces(description: dict[str, Any]) -> None:
    """A Unigram model holds its special tokens as pieces too, and would find them by itself."""
    pieces = description["model"]["vocab"]
    for token in description["added_tokens"]:
        if token["special"] and token["id"] < len(pieces):
            token["content"] = pieces[token["id"]][0] = uuid.uuid4().hex


def _of_description(saved: str | bytes, wishes: Wishes) -> Encoder:
    """A copy of a tokenizer of `tokenizers`, without the settings that would cut or pad a document."""
    description = json.loads(saved) | {"truncation": None, "padding": None}
    if not wishes.allow_special and description["model"]["type"] == "Unigram":
        _hide_special_pieces(description)
    copy = sys.modules["tokenizers"].Tokenizer.from_str(json.dumps(description))
    if hasattr(copy, "compile"):  # From version 1.0 on.
        copy = copy.compile()
        encode = functools.partial(copy.encode_batch, encode_special_tokens=not wishes.allow_special)
    else:
        copy.encode_special_tokens = not wishes.allow_special
        encode = copy.encode_batch_fast
    return Encoder(
        lambda texts: [result.ids for result in encode(texts, add_special_tokens=wishes.add_special)],
        max(copy.get_vocab().values()) + 1,
        None,
    )


def _of_tokenizers(tokenizer: Any, wishes: Wishes) -> Encoder:
    return _of_description(tokenizer.to_str(), wishes)


def _of_compiled_tokenizers(tokenizer: Any, wishes: Wishes) -> Encoder:
    """It describes itself only to pickle."""
    _, (saved,) = tokenizer.__reduce__()
    return _of_description(saved, wishes)


def _of_transformers(tokenizer: Any, wishes: Wishes) -> Encoder:
    # As in Megatron, BERT's separator stands in for the end of a text.
    eod = tokenizer.sep_token_id if tokenizer.eos_token_id is None else tokenizer.eos_token_id
    if hasattr(tokenizer, "backend_tokenizer"):
        return _of_tokenizers(tokenizer.backend_tokenizer, wishes)._replace(eod=eod)

    def encode(texts: list[str]) -> Sequence[Ids]:
        options = {"add_special_tokens": wishes.add_special, "split_special_tokens": not wishes.allow_special}
        return list(tokenizer(texts, verbose=False, **options)["input_ids"])

    return Encoder(encode, max(tokenizer.get_vocab().values()) + 1, eod)


def _of_tiktoken(tokenizer: Any, wishes: Wishes) -> Encoder:
    allowed = "all" if wishes.allow_special else set[str]()

    def encode(texts: list[str]) -> Sequence[Ids]:
        options = {"allowed_special": allowed, "disallowed_special": ()}
        return list(tokenizer.encode_batch(texts, num_threads=wishes.threads, **options))

    has_eod = "<|endoftext|>" in tokenizer.special_tokens_set
    return Encoder(encode, tokenizer.n_vocab, tokenizer.eot_token if has_eod else None)


def _refuse_special_tokens(tokenizer: object, wishes: Wishes) -> None:
    if wishes.add_special or wishes.allow_special:
        raise InvalidError(
            f"a {type(tokenizer).__name__} does not say how to follow add_special or allow_special; leave "
            "them out, and give a function from a text to its ids that does what you need"
        )


def _of_sentencepiece(tokenizer: Any, wishes: Wishes) -> Encoder:
    _refuse_special_tokens(tokenizer, wishes)

    def encode(texts: list[str]) -> Sequence[Ids]:
        options = {"add_bos": False, "add_eos": False, "enable_sampling": False}
        return list(tokenizer.encode(texts, out_type=int, num_threads=wishes.threads, **options))

    return Encoder(encode, tokenizer.vocab_size(), tokenizer.eos_id() if tokenizer.eos_id() >= 0 else None)


def _of_anything(tokenizer: Any, wishes: Wishes) -> Encoder:
    # Megatron's tokenizers call it tokenize.
    function = getattr(tokenizer, "encode", None) or getattr(tokenizer, "tokenize", tokenizer)
    if isinstance(tokenizer, str) or not callable(function):
        raise TypeError(
            "the first argument is a tokenizer, or a function from a text to its ids, "
            f"not {type(tokenizer).__name__}"
        )
    _refuse_special_tokens(tokenizer, wishes)
    size = getattr(tokenizer, "vocab_size", None)
    return Encoder(
        lambda texts: [getattr(ids, "ids", ids) for ids in map(function, texts)],
        size() if callable(size) else size,
        getattr(tokenizer, "eod", None),
    )


_LIBRARIES: list[tuple[str, str, Callable[[Any, Wishes], Encoder]]] = [
    ("rankwise.text", "Tokenizer", _of_rankwise),
    ("tokenizers", "Tokenizer", _of_tokenizers),
    ("tokenizers", "CompiledTokenizer", _of_compiled_tokenizers),
    ("tokenizers.implementations", "BaseTokenizer", _of_tokenizers),
    ("transformers.tokenization_utils_base", "PreTrainedTokenizerBase", _of_transformers),
    ("tiktoken", "Encoding", _of_tiktoken),
    ("sentencepiece", "SentencePieceProcessor", _of_sentencepiece),
]


def encoder_of(tokenizer: object, add_special: bool, allow_special: bool, threads: int | None) -> Encoder:
    """No library is imported here: one whose object this is has been imported already."""
    if threads is not None and threads < 0:
        raise InvalidError(f"threads is {threads}; give a count, or None for every core")
    wishes = Wishes(add_special, allow_special, threads or cpu_count())
    for module, name, adapt in _LIBRARIES:
        if isinstance(tokenizer, getattr(sys.modules.get(module), name, ())):
            return adapt(tokenizer, wishes)
    return _of_anything(tokenizer, wishes)
