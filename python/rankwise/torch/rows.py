"""Outputs with a row for each sample, joined in the order of their batches, whichever ranks computed them."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from rankwise import state
from rankwise.comm import Comm
from rankwise.errors import InvalidError
from rankwise.torch.tensors import raw_bytes, type_name

_OUTPUT = "output"


def _checked(output: Any, samples: int, name: str) -> Any:
    """Mappings and tuples become plain ones, and arrays become tensors."""
    if isinstance(output, Mapping):
        return {key: _checked(value, samples, f"{name}[{key!r}]") for key, value in output.items()}
    if isinstance(output, tuple):
        return tuple(_checked(value, samples, f"{name}[{number}]") for number, value in enumerate(output))
    if isinstance(output, np.ndarray):
        output = torch.from_numpy(output.copy()) if output.dtype.kind in "biufc" else output.tolist()
    if isinstance(output, torch.Tensor):
        found = f"has the shape {tuple(output.shape)}", output.shape[:1] == (samples,)
    elif isinstance(output, list):
        found = f"is a list of {len(output)}", len(output) == samples
    else:
        found = f"is a {type(output).__name__}", False
    if not found[1]:
        raise InvalidError(
            f"{name} {found[0]}, but its batch has {samples} samples; return a tensor with a row for each, a list "
            "with an item for each, or a dict or a tuple of those"
        )
    return output


def _form(output: Any) -> str:
    """What the outputs of all batches must have in common."""
    if isinstance(output, torch.Tensor):
        return f"{type_name(output.dtype)} rows of shape {tuple(output.shape[1:])}"
    if isinstance(output, dict):
        return f"the keys {sorted(map(str, output))}"
    return f"a tuple of {len(output)}" if isinstance(output, tuple) else "a list"


def _joined(outputs: Sequence[Any], name: str) -> Any:
    first, forms = outputs[0], list(map(_form, outputs))
    for number, form in enumerate(forms):
        if form != forms[0]:
            raise InvalidError(
                f"{name} has {forms[0]} in the first batch, but {form} in batch {number}; make them alike, or return "
                "rows of unequal shapes as a list, as list(tensor) does"
            )
    if isinstance(first, dict):
        return {key: _joined([each[key] for each in outputs], f"{name}[{key!r}]") for key in first}
    if isinstance(first, tuple):
        parts = enumerate(zip(*outputs, strict=True))
        return tuple(_joined(part, f"{name}[{number}]") for number, part in parts)
    return list(itertools.chain(*outputs)) if isinstance(first, list) else torch.cat(list(outputs))


def _unpacked(message: bytes) -> list[Any]:
    """One rank's pairs of a batch's number and its output."""
    end = message.index(b"\n")
    data = np.frombuffer(message, np.uint8)[end + 1 :]

    def fetch(_: str, description: Any) -> torch.Tensor:
        dtype, shape, offset = description
        tensor = torch.empty(shape, dtype=getattr(torch, dtype), device="cpu")
        raw_bytes(tensor)[:] = data[offset : offset + tensor.nbytes]
        return tensor

    pairs: list[Any] = state.decode(json.loads(message[:end]), fetch)
    return pairs


class Rows:
    """Outputs are copied as they come, and travel as JSON and bytes, so that nothing is pickled."""

    def __init__(self) -> None:
        self._outputs: list[Any] = []
        self._data = bytearray()

    def _keep(self, name: str, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return NotImplemented
        if not isinstance(value, torch.Tensor):
            raise InvalidError(
                f'"{name}" is a {type(value).__qualname__}; return tensors, numbers, text or plain containers'
            )
        offset = len(self._data)
        self._data += raw_bytes(value).data
        return [type_name(value.dtype), list(value.shape), offset]

    def add(self, number: int, output: Any, samples: int) -> None:
        """The output of the batch of that number, which has so many samples."""
        self._outputs.append([number, state.encode(_checked(output, samples, _OUTPUT), _OUTPUT, self._keep)])

    def join(self, comm: Comm, what: str) -> Any:
        """Every rank's, on every rank's CPU. Collective."""
        message = json.dumps(self._outputs).encode() + b"\n" + self._data
        self._outputs, self._data = [], bytearray()
        messages, pairs = comm.gather(message, what=what), []
        del message
        while messages:
            pairs += _unpacked(messages.pop())
        return _joined([output for _, output in sorted(pairs, key=lambda pair: pair[0])], _OUTPUT)
