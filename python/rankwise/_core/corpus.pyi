from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

def tokenize(
    tokenizer: object,
    inputs: tuple[bytes, ...],
    output_prefix: bytes,
    options: tuple[int, int, str | None, int, int, int, bool],
    progress: Callable[[tuple[int, ...]], object],
    /,
) -> tuple[int, ...]: ...
def scan(
    inputs: tuple[bytes, ...],
    options: tuple[int, int, str | None, int, int, int, bool],
    progress: Callable[[tuple[int, ...]], object],
    visit: Callable[[tuple[str, ...]], object],
    /,
) -> None: ...
def list_files(path: bytes, input_format: int, /) -> list[str]: ...
def read_corpus(path: bytes, must_be_utf8: bool, /) -> bytes: ...
def create_writer(prefix: bytes, output_format: int, vocab_size: int, /) -> object: ...
def add_document(writer: object, ids: NDArray[np.int32], lengths: tuple[int, ...], /) -> None: ...
def finish_writer(writer: object, /) -> None: ...
