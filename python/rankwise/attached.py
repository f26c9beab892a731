"""The objects that make up a run's state, as a checkpoint's tensors and JSON."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from rankwise import state
from rankwise.checkpoint import Checkpoint, DeviceTensor, LocalTensor, _as_fields
from rankwise.errors import Error, FormatError, InvalidError, MismatchError, UnsupportedError, _to_status

Memory = LocalTensor | DeviceTensor


class Attached:
    """Objects by name: those with a `state_dict`, plain dicts, and arrays, all restored in place.

    Every rank holds all of each. A framework's subclass adds its own kind of array.
    """

    def __init__(self, objects: Mapping[str, Any]) -> None:
        for name, value in objects.items():
            if not name or "/" in name:
                raise InvalidError(f'"{name}" cannot name a part of the state; use a word such as "model"')
            has_methods = hasattr(value, "state_dict") and hasattr(value, "load_state_dict")
            if not (has_methods or type(value) is dict or self._describe(value)):
                raise InvalidError(
                    f'cannot attach "{name}", a {type(value).__qualname__}; give an array, a dict, or an '
                    "object with state_dict() and load_state_dict()"
                )
        self.objects = dict(objects)

    def _describe(self, value: Any) -> str | None:
        """The kind of an array that is stored as a tensor, or None for anything else."""
        is_real = type(value) is np.ndarray and value.dtype.kind in "biuf" and value.itemsize <= 8
        return "numpy" if is_real else None

    def _to_save(self, array: Any) -> Memory:
        return LocalTensor(array)

    def _to_load(
        self, name: str, kind: str, dtype: str, shape: tuple[int, ...], present: Any
    ) -> tuple[Any, Memory]:
        """An array to read into, which is the `present` one where that saves a copy, and its memory."""
        if kind != "numpy":
            raise UnsupportedError(
                f'the checkpoint holds arrays of the kind "{kind}"; use rankwise.torch.Run'
            )
        fits = type(present) is np.ndarray and (present.dtype, present.shape) == (dtype, shape)
        array = present if fits and present.flags.carray else np.empty(shape, dtype)
        return array, LocalTensor(array)

    def _restore(self, name: str, target: Any, saved: Any) -> None:
        if hasattr(target, "load_state_dict"):
            target.load_state_dict(saved)
        elif type(target) is dict:
            target.clear()
            target.update(saved)
        elif (getattr(saved, "dtype", None), getattr(saved, "shape", None)) != (target.dtype, target.shape):
            raise MismatchError(
                f'"{name}" was not saved as {target.dtype} {tuple(target.shape)}; attach the same'
            )
        elif saved is not target:
            target[...] = saved

    def _encode(self) -> tuple[dict[str, Any], dict[str, Any]]:
        arrays: dict[str, Any] = {}

        def keep(name: str, value: Any) -> Any:
            kind = self._describe(value)
            if kind is None:
                return NotImplemented
            arrays[name] = value
            return kind

        states = {
            name: value.state_dict() if hasattr(value, "state_dict") else value
            for name, value in self.objects.items()
        }
        return {name: state.encode(value, name, keep) for name, value in states.items()}, arrays

    def listing(self) -> tuple[dict[str, Memory], str]:
        """The tensors to save, and JSON for all else."""
        tree, arrays = self._encode()
        text = json.dumps(tree, allow_nan=False, separators=(",", ":"))
        return {name: self._to_save(array) for name, array in arrays.items()}, text

    def load(self, checkpoint: Checkpoint, tree: Any, warn: bool) -> None:
        """Restore every object. `tree` is the parsed JSON that `listing` gave."""
        saved_names = list(tree) if isinstance(tree, dict) else []
        if missing := [name for name in self.objects if name not in saved_names]:
            raise MismatchError(
                f'{checkpoint.path} has no "{missing[0]}", only {saved_names}; attach the same names, or start '
                "a new run from this one's weights"
            )
        if warn and (dropped := [name for name in saved_names if name not in self.objects]):
            logging.getLogger("rankwise").warning(
                "%s holds %s, which is not attached, so later checkpoints will lack it",
                checkpoint.path,
                dropped,
            )
        present = self._encode()[1]
        memory: dict[str, Memory] = {}

        def fetch(name: str, kind: str) -> Any:
            saved = checkpoint.tensors[name]
            array, memory[name] = self._to_load(name, kind, saved.dtype, saved.shape, present.get(name))
            return array

        try:
            states = {name: state.decode(tree[name], fetch) for name in self.objects}
        except FormatError as error:
            # The manifest's checksum held, so this is no damage, and the step must not be moved aside.
            raise UnsupportedError(str(error)) from None
        checkpoint.read_into(memory)
        for name, target in self.objects.items():
            self._restore(name, target, states[name])
        # Loading into another type converts without a word, and the run would go on with other results.
        for name, array in self._encode()[1].items():
            now, saved = str(array.dtype).removeprefix("torch."), checkpoint.tensors.get(name)
            if saved is not None and "complex" not in now and now != saved.dtype:
                raise MismatchError(
                    f'"{name}" was saved as {saved.dtype}, but is now {now}; use the same type, or start a new run '
                    "from this one's weights"
                )


class Callbacks:
    """What the library calls. An exception crosses it as a status, to reach every rank, and is kept."""

    def __init__(self) -> None:
        self._error: BaseException | None = None

    def answer(self, function: Callable[[], object]) -> tuple[int, str, object]:
        try:
            return 0, "", function()
        except BaseException as error:
            self._error = error
            return *_to_status(error), None

    @contextmanager
    def reraising(self) -> Iterator[None]:
        """Around a call into the library: gives this rank its own exception back, with its traceback."""
        self._error = None
        try:
            yield
        except Error:
            # The library's own errors come back with more to say, such as that every step is damaged.
            if self._error is None or isinstance(self._error, Error):
                raise
            raise self._error from self._error.__cause__
        finally:
            self._error = None


class StateCallbacks:
    def __init__(self, attached: Attached, callbacks: Callbacks, warns: bool) -> None:
        self._attached, self._answer, self._warns = attached, callbacks.answer, warns

    def _list(self) -> object:
        tensors, text = self._attached.listing()
        return _as_fields(tensors, False), text

    def _load(self, handle: object, text: str) -> None:
        checkpoint = Checkpoint.__new__(Checkpoint)._adopt(handle)
        try:
            self._attached.load(checkpoint, json.loads(text), self._warns)
        finally:
            checkpoint._handle = None  # It was only lent, and a traceback may outlive the loan.

    def list(self) -> tuple[int, str, object]:
        return self._answer(self._list)

    def load(self, handle: object, text: str) -> tuple[int, str, object]:
        return self._answer(lambda: self._load(handle, text))
