"""What `tokenize` was given: files and folders, or rows."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Mapping
from typing import Any

from rankwise._core import corpus as _c_corpus
from rankwise.errors import FileError, InvalidError, NotFoundError
from rankwise.text import _Path
from rankwise.tokens.conversion import Options

# In the order of rw_corpus_format.
INPUT_FORMATS = ("auto", "jsonl", "lines", "whole")


def files_of(inputs: Iterable[_Path], options: Options) -> list[str]:
    means_jsonl = options.input_format == 0 and options.json_key is not None
    input_format = INPUT_FORMATS.index("jsonl") if means_jsonl else options.input_format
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


def rows_or_files(inputs: Any, are_texts: bool, options: Options) -> tuple[Iterable[object], list[str]]:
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
    return (), files_of(items, options)


def refuse_to_replace(files: list[str], prefix: _Path) -> None:
    outputs = {os.path.realpath(f"{os.fsdecode(prefix)}{suffix}") for suffix in (".bin", ".idx")}
    for path in files:
        if os.path.realpath(path) in outputs:
            raise InvalidError(f"the output would replace the input {path}; choose another prefix")
