"""The objects that make up a run's state, as a checkpoint's tensors and JSON."""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from rankwise import state
from rankwise.attached.listing import CONTAINERS, Listing
from rankwise.attached.objects import MUTABLE_KINDS, class_name, is_copyable, loaded_data_class, open_up
from rankwise.attached.restoring import Restorer, needs_a_model
from rankwise.checkpoint import Checkpoint, DeviceTensor, LocalTensor, Offered, _as_fields
from rankwise.errors import FormatError, InvalidError, MismatchError, UnsupportedError
from rankwise.mesh import TensorShard

Memory = LocalTensor | DeviceTensor
Whole = Callable[[tuple[int, ...]], TensorShard]
"""The shard of a tensor of that shape which every rank holds whole."""
Notes = dict[str, Any]
"""What a resume needs beside the values, such as which places share memory."""

_NOTES = "/notes"  # No attached name has a slash.


class Attached:
    """Objects by name, all restored in place: arrays, containers, and those with a `state_dict`.

    Every rank holds all of each. A framework's subclass adds its own kind of array.
    """

    def __init__(self, objects: Mapping[str, Any], whole: Whole) -> None:
        for name, value in objects.items():
            if not name or "/" in name:
                raise InvalidError(f'"{name}" cannot name a part of the state; use a word such as "model"')
            if not (type(value) in CONTAINERS or self._describe(value) or _changes_in_place(value)):
                raise InvalidError(
                    f'cannot attach "{name}", a {type(value).__qualname__}; give an array, a dict, or an '
                    "object with state_dict() and load_state_dict()"
                )
        self.objects, self._whole = dict(objects), whole
        self.dropped: list[str] = []
        """The names that the restored checkpoint holds, but this start has not attached."""
        self.is_saved: Callable[[], bool] = lambda: False
        """Whether a checkpoint holds this step. Its notes then stay, so that they never pass for a change of state."""
        self._notes: Notes | None = None
        self._as_attached: Listing | None = self.walk()
        # Keeping the objects would keep their memory. An address is only used again once nothing can see the old one.
        self._identities = self._identify(self._as_attached)
        self._classes = {class_name(type(value)) for value in self._as_attached.objects.values()}
        self._stateful = {
            name: class_name(type(self._as_attached.objects[name]))
            for name, kind in self._as_attached.kinds.items()
            if kind == "state_dict"
        }
        self.unrestorable: str | None = None
        """Why a resume could not rebuild the state as it was last listed, if it could not."""

    def walk(self) -> Listing:
        return Listing(self.objects, self._describe)

    def prefix_of(self, name: str) -> str:
        """How the names begin of the tensors that are attached as `name`."""
        if name not in self.objects:
            raise InvalidError(f'nothing is attached as "{name}", only {list(self.objects)}')
        return name if self._describe(self.objects[name]) else f"{name}/"

    def _describe(self, value: Any) -> str | None:
        """The kind of an array that is stored as a tensor, or None for anything else."""
        is_real = type(value) is np.ndarray and value.dtype.kind in "biuf" and value.itemsize <= 8
        return "numpy" if is_real else None

    def _view_of(self, array: Any) -> Hashable:
        """Equal for two arrays that are the same elements in the same memory."""
        return array.ctypes.data, array.dtype, array.shape, array.strides

    def _identify(self, listing: Listing) -> dict[str, Hashable]:
        own = {
            name: id(value)
            for name, value in listing.objects.items()
            if name not in listing.lent or name in listing.kinds
        }
        return own | {name: self._view_of(array) for name, array in listing.arrays.items()}

    def _memory_of(self, array: Any) -> Memory:
        return LocalTensor(array, self._whole(array.shape))

    def _take_notes(self, listing: Listing) -> Notes:
        now = self._identify(listing)
        replaced = [
            name for name, identity in now.items() if self._identities.get(name, identity) != identity
        ]
        kept = self._identities.keys() - replaced
        owners: dict[Hashable, str] = {}
        for name in sorted(listing.arrays, key=lambda name: (name not in kept, name not in listing.lent)):
            owners.setdefault(now[name], name)
        same = {name: owners[now[name]] for name in listing.arrays if name not in kept}
        origins = {
            identity: name
            for name, identity in self._identities.items()
            if name not in kept or name not in now
        }
        containers = (
            name for name, value in listing.objects.items() if type(value) in CONTAINERS and name in now
        )
        return {
            "replaced": replaced,
            "moved": {
                name: origins[now[name]] for name in containers if name not in kept and now[name] in origins
            },
            "same": {name: owner for name, owner in same.items() if name != owner},
        }

    def listing(self) -> tuple[object, str, bytes]:
        """For the library: the tensors to save, JSON for all else, and which tensors may be frozen."""
        self._as_attached = None  # Loading is over, so the objects that have been replaced may go.
        listing = self.walk()
        self.unrestorable = self._find_unrestorable(listing)
        if self._notes is None or not self.is_saved():
            self._notes = state.encode(self._take_notes(listing))
        tree = {**listing.tree, _NOTES: self._notes}
        text = json.dumps(tree, allow_nan=False, separators=(",", ":"))
        fields = _as_fields({name: self._memory_of(array) for name, array in listing.arrays.items()})
        return fields, text, bytes(self._may_be_frozen(*item) for item in listing.arrays.items())

    def _may_be_frozen(self, name: str, array: Any) -> bool:
        """Whether it is untrained, and in the memory where a resume will find it. The library compares its values."""
        return not array.flags.writeable and self._identities.get(name) == self._view_of(array)

    def _find_unrestorable(self, listing: Listing) -> str | None:
        for name, kind in listing.kinds.items():
            value = listing.objects[name]
            label = class_name(type(value))
            if kind == "state_dict":
                is_lost = self._stateful.get(name) != label and not (
                    label in self._classes and is_copyable(value)
                )
            elif kind == "code":
                is_lost = name not in self._identities
            else:
                is_lost = (
                    kind in ("fields", "member")
                    and label not in self._classes
                    and not loaded_data_class(label)
                )
            if is_lost:
                return needs_a_model(name, f"a {type(value).__qualname__}")
        return None

    def _infer_notes(self, checkpoint: Checkpoint, attached: Listing) -> Notes:
        """Version 0.1 took none, but places that share memory now cannot have done so if they were saved unequal."""
        owners: dict[Hashable, str] = {}
        replaced = []
        for name in sorted(attached.arrays, key=self._claim):
            owner = owners.setdefault(self._identities[name], name)
            is_saved = owner != name and owner in checkpoint.tensors and name in checkpoint.tensors
            if is_saved and checkpoint.read(owner).tobytes() != checkpoint.read(name).tobytes():
                replaced.append(name)
        return {"replaced": replaced, "same": {}}

    def _claim(self, name: str) -> int:
        """Of the places that share memory, the one with the lowest number keeps it."""
        return type(self.objects.get(name.partition("/")[0])) in CONTAINERS

    def _to_load(
        self, name: str, kind: str, dtype: str, shape: tuple[int, ...], present: Any, notes: Notes
    ) -> tuple[Any, Memory, Callable[[], object] | None]:
        """The array for a place, which is `present` if that fits; the memory to read into; and what must follow."""
        if kind != "numpy":
            raise UnsupportedError(
                f'the checkpoint holds arrays of the kind "{kind}"; use rankwise.torch.Run'
            )
        fits = type(present) is np.ndarray and (present.dtype, present.shape) == (dtype, shape)
        if fits and present.flags.carray:
            return present, self._memory_of(present), None
        array = np.empty(shape, dtype)
        if fits and present.flags.writeable:
            return present, self._memory_of(array), lambda: np.copyto(present, array)
        return array, self._memory_of(array), None

    def _twin_of(self, array: Any, name: str, notes: Notes) -> Any:
        return array

    def _read_arrays(
        self, checkpoint: Checkpoint, kinds: Mapping[str, str], attached: Listing, notes: Notes
    ) -> dict[str, Any]:
        arrays, memory, afterwards = {}, {}, []
        replaced, same = set(notes["replaced"]), notes["same"]
        for name, kind in kinds.items():
            if name not in checkpoint.tensors:
                if name not in attached.arrays:
                    raise MismatchError(
                        f'{checkpoint.path} holds only a digest of the frozen "{name}", which this start lacks; '
                        "attach the same model"
                    )
                arrays[name] = attached.arrays[name]  # The library checks its digest.
            elif same.get(name) not in kinds:
                saved, present = (
                    checkpoint.tensors[name],
                    None if name in replaced else attached.arrays.get(name),
                )
                arrays[name], memory[name], then = self._to_load(
                    name, kind, saved.dtype, saved.shape, present, notes
                )
                afterwards.append(then)
        checkpoint.read_into(memory)
        for then in filter(None, afterwards):
            then()
        return {
            name: arrays[name] if name in arrays else self._twin_of(arrays[same[name]], name, notes)
            for name in kinds
        }

    def _load_state(self, name: str, target: Any, saved: Any) -> None:
        target.load_state_dict(saved)

    def _restore(
        self, states: Mapping[str, Any], arrays: Mapping[str, Any], attached: Listing, notes: Notes
    ) -> None:
        restorer = Restorer(attached, set(notes["replaced"]), notes.get("moved", {}), self._load_state)
        for name, target in self.objects.items():
            if name in attached.objects:
                restorer.restore_attached(name, states[name])
            elif (saved := states[name]) is not target:
                if (getattr(saved, "dtype", None), getattr(saved, "shape", None)) != (
                    target.dtype,
                    target.shape,
                ):
                    raise MismatchError(
                        f'"{name}" was not saved as {target.dtype} {tuple(target.shape)}; attach the same'
                    )
                target[...] = saved

    def load(self, handle: object, text: str) -> None:
        """For the library: restore every object from the checkpoint that it lends, and `listing`'s JSON."""
        with Offered(handle) as checkpoint:
            self._load(checkpoint, json.loads(text))

    def _load(self, checkpoint: Checkpoint, tree: Any) -> None:
        attached = self._as_attached
        assert attached is not None
        saved_names = [name for name in tree if "/" not in name] if isinstance(tree, dict) else []
        if missing := [name for name in self.objects if name not in saved_names]:
            raise MismatchError(
                f'{checkpoint.path} has no "{missing[0]}", only {saved_names}; attach the same names, or start '
                "a new run from this one's weights"
            )
        self.dropped = [name for name in saved_names if name not in self.objects]
        names = [name for name in attached.tree if name in tree]
        kinds: dict[str, str] = {}
        try:
            notes = state.decode(tree[_NOTES]) if _NOTES in tree else None
            for name in names:
                state.decode(tree[name], kinds.__setitem__)
        except FormatError as error:
            # The manifest's checksum held, so this is no damage, and the step must not be moved aside.
            raise UnsupportedError(str(error)) from None
        notes = notes or self._infer_notes(checkpoint, attached)
        arrays = self._read_arrays(checkpoint, kinds, attached, notes)
        states = {name: state.decode(tree[name], lambda name, _: arrays[name]) for name in self.objects}
        self._restore(states, arrays, attached, notes)
        self._check_restored(checkpoint, notes)

    def _check_restored(self, checkpoint: Checkpoint, notes: Notes) -> None:
        """An object's own `load_state_dict` may convert or overwrite without a word."""
        owners: dict[Hashable, str] = {}
        parted = set(notes["replaced"]) - notes["same"].keys() - set(notes["same"].values())
        for name, array in self.walk().arrays.items():
            now, saved = str(array.dtype).removeprefix("torch."), checkpoint.tensors.get(name)
            if saved is not None and "complex" not in now and now != saved.dtype:
                raise MismatchError(
                    f'"{name}" was saved as {saved.dtype}, but is now {now}; use the same type, or start a new run '
                    "from this one's weights"
                )
            owner = owners.setdefault(self._view_of(array), name)
            if owner != name and all(array.shape) and parted & {owner, name}:
                raise MismatchError(
                    f'"{owner}" and "{name}" were saved apart, but share their memory now; give each a copy of its '
                    "own before run.attach()"
                )


def _changes_in_place(value: Any) -> bool:
    opened = None if type(value) in state.SCALARS else open_up(value)
    return opened is not None and opened.kind in MUTABLE_KINDS
