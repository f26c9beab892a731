"""Samples with document boundaries, as a batch for attention over sequences of several lengths."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils.data import default_collate

from rankwise.errors import InvalidError


def collate_documents(samples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A `collate_fn` for a `TokenDataset` with `boundaries`, for attention that takes `cu_seqlens`.

    Each field has a row for each sample, except two. `cu_seqlens` is int32, has no padding, and counts the
    tokens of all the rows end to end. `max_seqlen` is the longest document's length.
    """
    if not all(isinstance(sample, Mapping) and "cu_seqlens" in sample for sample in samples):
        raise InvalidError("these samples have no cu_seqlens; make the TokenDataset with boundaries=True")
    batch: dict[str, Any] = default_collate(list(samples))
    lengths = batch["cu_seqlens"].diff().flatten()
    lengths = lengths[lengths > 0]
    batch["cu_seqlens"] = torch.nn.functional.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
    batch["max_seqlen"] = int(lengths.max())
    return batch
