from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Split: TypeAlias = tuple[float, float, float]

def create(
    files: tuple[object, ...], seq_length: int, split: _Split, part: int, /
) -> tuple[object, int, int]: ...
def read(dataset: object, index: int, ids: NDArray[np.int64], /) -> None: ...
def boundaries(
    dataset: object,
    index: int,
    eod: int,
    position_ids: NDArray[np.int64],
    loss_mask: NDArray[np.float32],
    cu_seqlens: NDArray[np.int32],
    /,
) -> None: ...
def locate(dataset: object, index: int, /) -> tuple[int, int, int]: ...
def describe(dataset: object, /) -> str | None: ...
def parse_split(text: str, /) -> _Split: ...
def read_list(options: object, /) -> tuple[tuple[tuple[str, str, float], ...], bool, _Split]: ...
