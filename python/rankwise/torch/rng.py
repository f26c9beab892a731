"""Paddle's auto-parallel random control, under its names, over torch's default generators.

The states cover the CPU's generator and the current GPU's. Under activation checkpointing without
`checkpoint_contexts`, a recomputed `rng_state` would draw new values, so it raises `StateError`.
"""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import torch

from rankwise.errors import NotFoundError, StateError
from rankwise.key import Key
from rankwise.mesh import Mesh
from rankwise.streams import Streams
from rankwise.torch.generators import seed_torch, torch_generators
from rankwise.torch.layout import as_mesh, as_placement

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh

__all__ = [
    "checkpoint_contexts",
    "determinate_rng",
    "enable_auto_rand_ctrl",
    "get_generator",
    "init_auto_parallel_rng",
    "is_enable_auto_rand_ctrl",
    "load_state_dict",
    "parallel_manual_seed",
    "rng_state",
    "state_dict",
]

_LENGTH = struct.Struct("<I")


def _device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


class _DefaultGenerators:
    """The CPU's generator and the current GPU's, as one. A state is each one's length and then its bytes."""

    def seed(self, key: Key) -> None:
        seed_torch(key, _device())

    def get_state(self) -> bytes:
        states = [generator.get_state().numpy().tobytes() for generator in torch_generators(_device())]
        return b"".join(_LENGTH.pack(len(state)) + state for state in states)

    def set_state(self, state: bytes) -> None:
        for generator in torch_generators(_device()):
            if not state:
                raise StateError(
                    "this random state was saved without a GPU; call parallel_manual_seed instead"
                )
            end = _LENGTH.size + _LENGTH.unpack_from(state)[0]
            generator.set_state(torch.frombuffer(bytearray(state[_LENGTH.size : end]), dtype=torch.uint8))
            state = state[end:]


_streams = Streams(generator=_DefaultGenerators())
_replays: list[Streams] = []  # Copies of it, for the recomputations that are under way.
_registered: dict[str, torch.Generator] = {}


def _current() -> Streams:
    return _replays[-1] if _replays else _streams


def enable_auto_rand_ctrl(on: bool = True) -> None:
    """Switch control on or off. It starts off, and gates `init_auto_parallel_rng`."""
    _streams.enable(on)


def is_enable_auto_rand_ctrl() -> bool:
    """Whether control is on."""
    return _streams.enabled


def parallel_manual_seed(seed: int, name: str = "") -> None:
    """Switch control on, and set the seed (at first 42) and the label. That label's states start afresh."""
    _streams.seed(seed, name)
    _streams.enable()


def determinate_rng(
    rank: int,
    mesh: Mesh | DeviceMesh,
    dims_mapping: Iterable[int] | None = None,
    placements: Iterable[Any] | None = None,
) -> str:
    """The name of `rank`'s state: equal along replicated and partial axes, and different along sharded ones.

    Give exactly one of `dims_mapping` and `placements`, which may be torch's or rankwise's.
    """
    ours = None if placements is None else [as_placement(placement) for placement in placements]
    return _current().name(as_mesh(mesh), rank, placements=ours, dims_mapping=dims_mapping)


@contextlib.contextmanager
def rng_state(name: str | None = None) -> Iterator[None]:
    """Swap a named state into torch's generators, and save it on the way out. None changes nothing."""
    if name is None:
        yield
        return
    if not _replays and torch._C._current_graph_task_id() != -1:
        raise StateError(
            f"the state {name!r} would draw new values in a backward pass, and corrupt the gradients; call "
            "checkpoint(..., use_reentrant=False, context_fn=rankwise.torch.rng.checkpoint_contexts)"
        )
    with _current().scope(name):
        yield


class _Replay:
    """The states as a forward pass found them. Each backward pass over a retained graph enters it anew."""

    def __init__(self) -> None:
        self._saved = _current().save()

    def __enter__(self) -> None:
        copy = Streams(generator=_DefaultGenerators())
        copy.restore(self._saved)
        _replays.append(copy)

    def __exit__(self, *_: object) -> None:
        _replays.pop()


def checkpoint_contexts() -> tuple[
    contextlib.AbstractContextManager[None], contextlib.AbstractContextManager[None]
]:
    """A `context_fn` for checkpointing, under which a recomputed `rng_state` draws the same values."""
    return contextlib.nullcontext(), _Replay()


def _register(name: str, key: Key) -> None:
    generator = _registered.get(name) or torch.Generator(_device())
    _registered[name] = generator.manual_seed(key.fold("rankwise.generator").to_seed())


def init_auto_parallel_rng() -> None:
    """If control is on, give each new or reseeded state a `torch.Generator`. It is safe to repeat."""
    _streams.register(_register)


def get_generator(name: str) -> torch.Generator:
    """A state's generator, for an operator's `generator=`. Its values are apart from those of `rng_state`."""
    if name not in _registered:
        raise NotFoundError(f"{name!r} has no generator; switch control on, and call init_auto_parallel_rng")
    return _registered[name]


def state_dict() -> dict[str, Any]:
    """This rank's named states and generators, for a resume on the same layout."""
    generators = {name: generator.get_state() for name, generator in _registered.items()}
    return {"streams": _streams.save(), "generators": generators}


def load_state_dict(state: Mapping[str, Any]) -> None:
    """The inverse of `state_dict`."""
    generators = {
        name: torch.Generator(_device()).set_state(saved) for name, saved in state["generators"].items()
    }
    _streams.restore(state["streams"])
    # Restoring makes every state count as new, and a later registration must not restart these.
    init_auto_parallel_rng()
    for name, generator in generators.items():
        _registered.setdefault(name, generator).set_state(generator.get_state())
