"""The global generators of torch, NumPy and Python, seeded from a key and saved as one.

`seed_all` fills all 624 words of each of the three, from words 2, 626 and 1250 of the key's stream.
`torch.manual_seed` would use only 32 bits.
"""

from __future__ import annotations

import contextlib
import random
import struct
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from rankwise.errors import UnsupportedError
from rankwise.key import Key, check_key

__all__ = ["generator_states", "preserved", "seed_all", "set_generator_states"]

Device = torch.device | str | None

# All three are Mersenne Twisters. A position of 624 makes the first draw twist the state.
_WORDS = 624
_TWISTER = struct.Struct(f"={_WORDS}I")

# The key's stream gives a 64-bit seed, and then each generator's words.
_TORCH_AT, _NUMPY_AT, _PYTHON_AT, _STREAM_WORDS = range(2, 3 + 3 * _WORDS, _WORDS)

# The CPU generator's state in 64-bit fields: the seed; "1 word left" and "seeded", in 32 bits each; the next
# word's index; a field for each word; and the cached normals, which zeros mark as absent.
_TORCH_FIELDS = 632
_TORCH_FLAGS = 1 | 1 << 32


def _check_torch_layout() -> None:
    fields = torch.Generator().manual_seed(7).get_state().numpy().tobytes()
    if len(fields) != 8 * _TORCH_FIELDS or struct.unpack_from("=4Q", fields) != (7, _TORCH_FLAGS, 0, 7):
        raise UnsupportedError(
            f"torch {torch.__version__} lays out its generator's state in a way that this rankwise does not "
            "know; upgrade rankwise"
        )


_check_torch_layout()


def _accelerator(device: Device) -> torch.device | None:
    if device is None:
        return None
    device = torch.device(device)
    return None if device.type in ("cpu", "meta") else device


def _device_generator(device: torch.device) -> torch.Generator:
    module = torch.get_device_module(device)
    module.init()
    index = module.current_device() if device.index is None else device.index
    generator: torch.Generator = module.default_generators[index]
    return generator


def seed_torch(key: Key, device: Device = None) -> None:
    """The part of `seed_all` that concerns torch."""
    check_key(key)
    _seed_torch(key.stream(_NUMPY_AT), device)


def _seed_torch(words: np.ndarray[Any, Any], device: Device) -> None:
    seed = words.item(0) | words.item(1) << 32
    fields = np.zeros(_TORCH_FIELDS, np.uint64)
    fields[0] = seed
    fields[1] = _TORCH_FLAGS
    fields[3 : 3 + _WORDS] = words[_TORCH_AT:_NUMPY_AT]
    torch.default_generator.set_state(torch.from_numpy(fields.view(np.uint8)))
    if accelerator := _accelerator(device):
        _device_generator(accelerator).manual_seed(seed)


def seed_all(key: Key, device: Device = None) -> None:
    """Fill the whole state of torch's CPU generator, NumPy's global one and Python's, each differently.

    The generator of an accelerator `device` gets `key.to_seed()`, which `torch.initial_seed()` also returns.
    """
    check_key(key)
    words = key.stream(_STREAM_WORDS)
    _seed_torch(words, device)
    random.setstate((3, (*_TWISTER.unpack_from(words.data, 4 * _PYTHON_AT), _WORDS), None))
    # NumPy reads a list a hundred times faster than an array here.
    numpy_words = words[_NUMPY_AT:_PYTHON_AT].tolist()
    kind = type(np.random.mtrand.get_bit_generator())
    if kind is np.random.MT19937:
        np.random.set_state(("MT19937", numpy_words, _WORDS, 0, 0.0))
    else:
        np.random.set_state(dict(kind(numpy_words).state))


def torch_generators(device: Device = None) -> list[torch.Generator]:
    """The CPU's default generator, and then that of `device` if it is an accelerator."""
    accelerator = _accelerator(device)
    return [torch.default_generator, *([_device_generator(accelerator)] if accelerator else [])]


def _listed(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _listed(part) for name, part in value.items()}
    return value.tolist() if isinstance(value, np.ndarray) else value


def state_of(generator: torch.Generator) -> str:
    return generator.get_state().numpy().tobytes().hex()


def set_state(generator: torch.Generator, state: str) -> None:
    generator.set_state(torch.frombuffer(bytearray.fromhex(state), dtype=torch.uint8))


def generator_states(device: Device = None) -> dict[str, Any]:
    """The state of every generator that `seed_all` would set, as JSON values."""
    return {
        "torch": list(map(state_of, torch_generators(device))),
        "numpy": _listed(np.random.get_state(legacy=False)),
        "python": random.getstate(),
    }


def set_generator_states(states: Mapping[str, Any], device: Device = None) -> None:
    """The inverse of `generator_states`. An accelerator's generator is left alone if they lack it."""
    for generator, state in zip(torch_generators(device), states["torch"], strict=False):
        set_state(generator, state)
    np.random.set_state(states["numpy"])
    version, words, normal = states["python"]
    random.setstate((version, tuple(words), normal))


@contextlib.contextmanager
def preserved(device: Device = None) -> Iterator[None]:
    """Put back, on the way out, every generator that `seed_all` would set."""
    states = generator_states(device)
    try:
        yield
    finally:
        set_generator_states(states, device)
