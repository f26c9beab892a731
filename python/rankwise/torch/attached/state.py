"""Modules, optimizers and tensors as a run's state."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import torch
from torch import nn

from rankwise.attached import Attached, Memory, Notes, Whole, objects
from rankwise.attached.listing import Listing
from rankwise.attached.restoring import needs_a_model
from rankwise.checkpoint import Checkpoint
from rankwise.errors import InvalidError, MismatchError
from rankwise.state import child_name
from rankwise.torch import fsdp
from rankwise.torch.attached import shards
from rankwise.torch.attached.flags import Flags
from rankwise.torch.attached.optimizers import Groups, member_ids, members_of, schedulers_in
from rankwise.torch.attached.settings import Settings
from rankwise.torch.dtensors import local_of
from rankwise.torch.layout import is_dtensor
from rankwise.torch.names import named_as, plain_name, plain_state_dict
from rankwise.torch.tensors import as_real, describe, digests, first_gpu, is_plain, receiver, type_name

# Where each wrapper's class lives. A module that was never imported has wrapped nothing.
_WRAPPERS = [
    ("torch.nn.parallel", "DistributedDataParallel"),
    ("torch.nn.parallel", "DataParallel"),
    ("torch.distributed.fsdp", "FullyShardedDataParallel"),
    ("torch.distributed.optim", "ZeroRedundancyOptimizer"),
]


def _constant(text: str) -> Any:
    value = vars(torch).get(text.removeprefix("torch."))
    if not isinstance(value, (torch.dtype, torch.layout, torch.memory_format)):
        raise MismatchError(f"the checkpoint holds {text}, which torch {torch.__version__} lacks; upgrade it")
    return value


def _make_generator(state: Any) -> torch.Generator:
    return torch.Generator(state["device"])


objects.VALUES.update(
    dict.fromkeys((torch.dtype, torch.layout, torch.memory_format), objects.Value(str, _constant))
)
objects.COPYABLE.append(nn.Module)
objects.STATE_DICTS[nn.Module] = plain_state_dict
objects.VALUES[torch.device] = objects.Value(str, torch.device)
objects.VALUES[torch.Size] = objects.Value(list, torch.Size)
objects.STATEFUL[torch.Generator] = objects.Stateful(
    lambda generator: {"device": generator.device.type, "state": bytes(generator.get_state().numpy())},
    lambda generator, saved: generator.set_state(torch.tensor(list(saved["state"]), dtype=torch.uint8)),
    _make_generator,
)


def _refuse_wrappers(name: str, value: Any) -> None:
    parts = list(value.modules()) if isinstance(value, nn.Module) else [value]
    for module, class_name in _WRAPPERS:
        wrapper = getattr(sys.modules.get(module), class_name, None)
        if wrapper is not None and any(isinstance(part, wrapper) for part in parts):
            raise InvalidError(
                f'"{name}" uses {class_name}, but Run sums the gradients by itself; attach it unwrapped, shard the '
                "model with torch's fully_shard, or keep your own loop and use the sampler, initialisers and dropout "
                "of rankwise.torch"
            )


def _unwrapped(value: Any) -> Any:
    """torch.compile's wrapper would put its own prefix on every name."""
    return getattr(value, "_orig_mod", value) if isinstance(value, nn.Module) else value


def _is_optimizer(value: Any) -> bool:
    return objects.has_state_dict(value) and isinstance(getattr(value, "param_groups", None), list)


def _is_dense(tensor: torch.Tensor) -> bool:
    """Whether its elements fill their memory, in some order of the dimensions."""
    return tensor.permute(sorted(range(tensor.ndim), key=lambda dim: -tensor.stride()[dim])).is_contiguous()


def _memory_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    if is_dtensor(tensor):
        # An empty shard has no address, yet its rank must find the same tensors tied as the others do.
        local = tensor._local_tensor
        return (
            local.untyped_storage()._cdata,
            local.storage_offset(),
            tensor.dtype,
            tensor.shape,
            tensor.stride(),
        )
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def slots_of(name: str, model: nn.Module) -> Iterator[tuple[str, Any, str]]:
    """Each parameter's and buffer's place, with the dictionary that holds it and its key there."""
    for path, module in model.named_modules(remove_duplicate=False):
        for holder in module._parameters, module._buffers:
            for key, _ in holder.items():
                yield child_name(name, plain_name(f"{path}.{key}") if path else key), holder, key


class TorchAttached(Attached):
    def __init__(self, given: Mapping[str, Any], whole: Whole, device: torch.device) -> None:
        self._device = device
        self._loose: dict[str, dict[str, torch.Tensor]] = {}
        """The parameters that only an optimizer holds, which are saved under its name once they train."""
        self._trained: set[int] = set()
        self.units: list[nn.Module] = []
        """The modules that `fully_shard` was called on."""
        for name, value in given.items():
            _refuse_wrappers(name, _unwrapped(value))
        super().__init__({name: _unwrapped(value) for name, value in given.items()}, whole)
        assert self._as_attached is not None
        self._survey(self._as_attached)
        self._find_loose_parameters(self._as_attached)
        listing = self._as_attached = self.walk()
        self._identities = self._identify(listing)
        self._refuse_foreign_shards(listing)
        self._tensor_ids = {name: id(array) for name, array in listing.arrays.items()}
        devices = [array.device for array in listing.arrays.values() if isinstance(array, torch.Tensor)]
        self._gpu = first_gpu([*devices, device])
        self._initial = digests(self._loose_by_name())
        self._slots = {
            place: (holder, key)
            for name, model in self.models.items()
            for place, holder, key in slots_of(name, model)
        }
        names = self._names_of_parameters(listing)
        self._groups = {name: Groups(optimizer, names) for name, optimizer in self.optimizers.items()}
        self.settings = Settings(self.optimizers, self.schedulers, names)
        self.flags = Flags(self.flagged(listing))
        self._keys = {name: self._keys_of(name, listing) for name in self.models}
        self.habits: list[str] | None = None
        """What has changed in every step so far."""
        self.first_values: dict[str, Any] | None = None
        """The plain values in the state when the run took its first step."""
        self.stream: dict[str, Any] | None = None
        """Where the last iterable data set that the run has read stands."""
        self.lost: str | None = None
        """A trained parameter that the restored checkpoint lacks."""
        self._trained &= {id(value) for value in self._loose_by_name().values() if value.requires_grad}
        self._loaded: Notes = {}

    def _survey(self, listing: Listing) -> None:
        """Find the modules, optimizers and parameters, at any depth. Those attached by name come first."""
        found = {
            name: value for name, value in listing.objects.items() if listing.kinds.get(name) == "state_dict"
        }
        found = dict(sorted(found.items(), key=lambda item: "/" in item[0]))
        self.models = {name: value for name, value in found.items() if isinstance(value, nn.Module)}
        self.units = fsdp.units(self.models.values())
        self.is_sharded = bool(self.units)
        self.optimizers = {name: value for name, value in found.items() if _is_optimizer(value)}
        self.schedulers = schedulers_in(found, self.optimizers.values())
        self.scalers = [value for value in found.values() if isinstance(value, torch.amp.GradScaler)]
        for name, value in found.items():
            _refuse_wrappers(name, value)
        self._find_held_parameters(listing)

    def _refuse_foreign_shards(self, listing: Listing) -> None:
        trained = (value for value in self.parameters() if value.requires_grad and is_dtensor(value))
        names = self._names_of_parameters(listing)
        weights = {names(value) or "a parameter": value for value in trained}
        for name, model in self.models.items():
            slots = slots_of(name, model)
            weights |= {place: holder[key] for place, holder, key in slots if holder[key] is not None}
        shards.refuse_foreign(weights, self.models.values())

    def reshard(self) -> None:
        """A forward pass with no backward leaves whole copies in the place of some sharded parameters."""
        fsdp.reshard_units(self.units)

    def _find_held_parameters(self, listing: Listing) -> None:
        owners = (
            name
            for name, value in listing.objects.items()
            if isinstance(value, nn.Module) or name in self.optimizers
        )
        inside = tuple(f"{name}/" for name in owners)
        self._held = [
            array
            for name, array in listing.arrays.items()
            if "/" in name
            and not name.startswith(inside)
            and isinstance(array, torch.Tensor)
            and array.is_leaf
            and (array.requires_grad or isinstance(array, nn.Parameter))
        ]

    def _find_loose_parameters(self, listing: Listing) -> None:
        saved = {self._view_of(array) for array in listing.arrays.values()}
        for name, optimizer in self.optimizers.items():
            if loose := [
                parameter for parameter in members_of(optimizer) if self._view_of(parameter) not in saved
            ]:
                self._loose[f"{name}/parameters"] = {str(number): value for number, value in enumerate(loose)}
                saved.update(map(self._view_of, loose))
                self._trained.update(map(id, loose))

    def _loose_by_name(self) -> dict[str, torch.Tensor]:
        return {f"{part}/{key}": value for part, loose in self._loose.items() for key, value in loose.items()}

    def walk(self) -> Listing:
        """Its arrays are the modules' own parameters and buffers, where `state_dict` gives views of them."""
        parts = {
            part: {key: value for key, value in loose.items() if id(value) in self._trained}
            for part, loose in self._loose.items()
        }
        listing = Listing(self.objects | parts, self._describe)
        for name, model in listing.objects.items():
            for place, holder, key in slots_of(name, model) if isinstance(model, nn.Module) else ():
                own, given = holder[key], listing.arrays.get(place)
                if (
                    own is not None
                    and isinstance(given, torch.Tensor)
                    and _memory_of(own) == _memory_of(given)
                ):
                    listing.arrays[place] = own
        return listing

    def parameters(self) -> list[torch.Tensor]:
        """Everything that may get a gradient, once each, in an order that all ranks share."""
        self.reshard()
        found: list[torch.Tensor] = [value for model in self.models.values() for value in model.parameters()]
        found += [
            value for value in self.objects.values() if isinstance(value, torch.Tensor) and value.is_leaf
        ]
        for optimizer in self.optimizers.values():
            found += members_of(optimizer)
        for loose in self._loose.values():
            self._trained.update(id(value) for value in loose.values() if value.requires_grad)
        return list({id(value): value for value in (*found, *self._held)}.values())

    def weights(self, listing: Listing) -> dict[str, torch.Tensor]:
        """The parameters, and the buffers that are saved."""
        inside, trained = tuple(f"{name}/" for name in self.models), set(map(id, self.parameters()))
        return {
            name: array
            for name, array in listing.arrays.items()
            if isinstance(array, torch.Tensor) and (name.startswith(inside) or id(array) in trained)
        }

    def _names_of_parameters(self, listing: Listing) -> Callable[[torch.Tensor], str | None]:
        """A parameter is known by its first place, whichever group holds it."""
        places = sorted(
            (listing.arrays | self._loose_by_name()).items(), key=lambda item: self._claim(item[0])
        )
        by_id = {id(array): name for name, array in reversed(places)}
        by_view = {self._view_of(array): name for name, array in reversed(places)}
        return lambda parameter: by_id.get(id(parameter)) or by_view.get(self._view_of(parameter))

    def members(self) -> dict[str, list[list[str | None]]]:
        """The names of the parameters in each optimizer's groups."""
        names = self._names_of_parameters(self.walk())
        return {name: groups.named(names) for name, groups in self._groups.items()}

    def _describe(self, value: Any) -> str | None:
        if not isinstance(value, torch.Tensor):
            return super()._describe(value)
        if (
            value.layout != torch.strided
            or value.is_meta
            or value.is_quantized
            or nn.parameter.is_lazy(value)
        ):
            raise InvalidError(
                "the state holds a tensor that is sparse, quantized, lazy or on the meta device; give it plain "
                "values before attaching it, as rankwise.torch.init_module does for the meta device"
            )
        return "torch_complex" if value.is_complex() else "torch"

    def _view_of(self, array: Any) -> Hashable:
        if not isinstance(array, torch.Tensor):
            return super()._view_of(array)
        # An empty tensor has no memory to share, and nor has a subclass that only wraps others.
        return _memory_of(array) if is_dtensor(array) or array.data_ptr() else id(array)

    def _memory_of(self, array: Any) -> Memory:
        if not isinstance(array, torch.Tensor):
            return super()._memory_of(array)
        if is_dtensor(array):
            return describe(array, None, self._gpu)
        real = as_real(array.detach()) if array.is_complex() else array
        return describe(real, self._whole(tuple(real.shape)), self._gpu)

    def _may_be_frozen(self, name: str, array: Any) -> bool:
        if not isinstance(array, torch.Tensor):
            return super()._may_be_frozen(name, array)
        if array.requires_grad or name not in self._slots:
            return False
        # FSDP may move a shard, and a resume reads into wherever that then lies.
        return is_dtensor(array) or self._identities.get(name) == self._view_of(array)

    def _claim(self, name: str) -> int:
        return super()._claim(name) + 2 * (not name.startswith(tuple(f"{model}/" for model in self.models)))

    def _keys_of(self, name: str, listing: Listing) -> set[str]:
        return {
            place for place in listing.arrays if place.startswith(f"{name}/") and "_extra_state" not in place
        }

    def _left_out(self, name: str, optimizer: Any, listing: Listing) -> str | None:
        """A kind of tensor in the optimizer's state that it does not save, as the usual Lookahead's slow weights."""
        saved = {key for place in listing.arrays if place.startswith(f"{name}/") for key in place.split("/")}
        entries = (entry for entry in getattr(optimizer, "state", {}).values() if isinstance(entry, dict))
        kept = {
            str(key) for entry in entries for key, value in entry.items() if isinstance(value, torch.Tensor)
        }
        return min(kept - saved, default=None)

    def _find_unrestorable(self, listing: Listing) -> str | None:
        for name, keys in self._keys.items():
            now = self._keys_of(name, listing) if isinstance(listing.objects.get(name), nn.Module) else keys
            added = [
                place
                for place in now - keys
                if place not in self._slots or isinstance(listing.arrays[place], nn.Parameter)
            ]
            if changed := sorted([*added, *(keys - now)]):
                return (
                    f'"{changed[0]}" has come or gone since run.attach(), and a resume cannot rebuild a module; give '
                    "the module its final parts before run.attach(), as torch.nn.utils.prune.identity does for pruning"
                )
        for name, optimizer in self.optimizers.items():
            now = listing.objects.get(name, optimizer)
            if _is_optimizer(now) and member_ids(now) != member_ids(optimizer):
                return needs_a_model(name, "an optimizer of other parameters")
            if now is optimizer and (key := self._left_out(name, optimizer, listing)):
                return f'"{name}" keeps "{key}" for its parameters, but its state_dict() lacks it; mend the class'
        return super()._find_unrestorable(listing)

    def _take_notes(self, listing: Listing) -> Notes:
        notes, names = super()._take_notes(listing), self._names_of_parameters(listing)
        replaced = set(notes["replaced"])
        made = {
            name: array
            for name, array in listing.arrays.items()
            if isinstance(array, torch.Tensor) and (name in replaced or name not in self._identities)
        }
        return notes | {
            "rebound": [name for name, array in made.items() if self._tensor_ids.get(name) == id(array)],
            "on_device": [name for name, array in made.items() if not array.is_cpu],
            "parameters": [name for name, array in made.items() if isinstance(array, nn.Parameter)],
            "trainable": [name for name, array in made.items() if array.requires_grad and array.is_leaf],
            "strides": {
                name: list(array.stride())
                for name, array in made.items()
                if not array.is_contiguous() and _is_dense(array)
            },
            "cuts": shards.note_cuts(made) if self.is_sharded else None,
            "initial": self._initial,
            "groups": {name: groups.notes(names, self.schedulers) for name, groups in self._groups.items()},
            "settings": self.settings.as_attached,
            "flags": self.flags.changes(self.flagged(listing)),
            "habits": self.habits,
            "first_values": self.first_values,
            "stream": self.stream,
        }

    def flagged(self, listing: Listing | None = None) -> dict[str, nn.Module | torch.Tensor]:
        """What has a mode, or `requires_grad`."""
        listing = listing or self.walk()
        models = {
            name: value
            for name, value in listing.objects.items()
            if name in listing.kinds and isinstance(value, nn.Module)
        }
        modules = {
            f"{name}:{path}": module
            for name, model in models.items()
            for path, module in model.named_modules()
        }
        weights: dict[str, torch.Tensor] = {
            name: array for name, array in listing.arrays.items() if isinstance(array, nn.Parameter)
        }
        weights |= self.weights(listing) | self._loose_by_name()
        return {**modules, **{name: value for name, value in weights.items() if value.is_leaf}}

    def _to_load(
        self, name: str, kind: str, dtype: str, shape: tuple[int, ...], present: Any, notes: Notes
    ) -> tuple[Any, Memory, Callable[[], object] | None]:
        if kind not in ("torch", "torch_complex"):
            return super()._to_load(name, kind, dtype, shape, present, notes)
        if cut := self._cuts.find(name, shape):
            if not (is_dtensor(present) and (type_name(present.dtype), present.shape) == (dtype, shape)):
                home = self._device if name in notes["on_device"] else torch.device("cpu")
                present = self._twin_of(cut.empty(shape, getattr(torch, dtype), home), name, notes)
            return present, *receiver(present, None, self._gpu)
        is_complex = kind == "torch_complex"
        real = (
            torch.view_as_real(present.detach().resolve_conj())
            if is_complex and isinstance(present, torch.Tensor) and present.is_complex()
            else present
        )
        fits = isinstance(real, torch.Tensor) and (type_name(real.dtype), tuple(real.shape)) == (dtype, shape)
        is_dense = fits and present.is_contiguous() and not (present.is_conj() or present.is_neg())
        if is_dense and is_plain(present) and (present.is_cpu or present.device == self._gpu):
            return present, self._memory_of(present), None
        home = self._device if name in notes["on_device"] else torch.device("cpu")
        stored = torch.empty(shape, dtype=getattr(torch, dtype), device=home if home == self._gpu else "cpu")
        read = tensor = torch.view_as_complex(stored) if is_complex else stored
        if fits and (0 not in present.stride() or _is_dense(present)):
            tensor = present
        elif name in notes["strides"] or read.device != home:
            strides = notes["strides"].get(name, read.stride())
            tensor = torch.empty_strided(read.shape, strides, dtype=read.dtype, device=home)
        then = None if tensor is read else lambda: tensor.detach().copy_(read)
        return (
            tensor if tensor is present else self._twin_of(tensor, name, notes),
            self._memory_of(stored),
            then,
        )

    def _twin_of(self, array: Any, name: str, notes: Notes) -> Any:
        """The same memory, as the kind of tensor that the place held."""
        if not isinstance(array, torch.Tensor):
            return array
        is_parameter, trains = name in notes["parameters"], name in notes["trainable"]
        if (isinstance(array, nn.Parameter), array.requires_grad) == (is_parameter, trains):
            return array
        return nn.Parameter(array.detach(), trains) if is_parameter else array.detach().requires_grad_(trains)

    def _read_arrays(
        self, checkpoint: Checkpoint, kinds: Mapping[str, str], attached: Listing, notes: Notes
    ) -> dict[str, Any]:
        for key in "rebound", "on_device", "parameters", "trainable":
            notes[key] = set(notes.get(key, ()))
        notes.setdefault("strides", {})
        loose, initial = self._loose_by_name(), notes.get("initial", self._initial)
        if initial != self._initial and sorted(initial.values()) == sorted(self._initial.values()):
            raise MismatchError(
                "the parameters that only an optimizer holds are listed in another order than before; attach their "
                "module too, or list them in a fixed order"
            )
        self._trained.update(id(value) for name, value in loose.items() if name in kinds)
        # A module may fold or unfold its weights when its mode changes, so that comes before they are read.
        self.flags.restore(notes.get("flags"), self.flagged(attached))
        self._prepare_shards(attached, notes)
        arrays = super()._read_arrays(checkpoint, kinds, attached, notes)
        del self._cuts
        for name in notes["replaced"]:
            if isinstance(present := attached.arrays.get(name), torch.Tensor) and isinstance(
                arrays.get(name), torch.Tensor
            ):
                arrays[name] = self._replace(name, present, arrays[name], notes)
        for name in (arrays.keys() - attached.arrays.keys()) & self._slots.keys():
            holder, key = self._slots[name]
            if holder[key] is None and not isinstance(arrays[name], nn.Parameter):
                holder[key] = arrays[name]  # A buffer that was registered as None.
        return arrays

    def _prepare_shards(self, attached: Listing, notes: Notes) -> None:
        weights = {name: value for name, value in self.weights(attached).items() if is_dtensor(value)}
        # FSDP knows its parameters by their memory, so they are read in place whatever the run did to them.
        fixed = weights.keys() & self._slots.keys()
        notes["replaced"] = [name for name in notes["replaced"] if name not in fixed]
        notes["same"] = {name: owner for name, owner in notes["same"].items() if name not in fixed}
        members = self.members() | {name: each["saved"] for name, each in notes.get("groups", {}).items()}
        self._cuts = shards.Cuts(attached.arrays, weights, members, notes)

    def _replace(self, name: str, present: torch.Tensor, saved: torch.Tensor, notes: Notes) -> torch.Tensor:
        """Do again what the script did, since a module would only copy into the memory that it has."""
        holder, key = self._slots.get(name, (None, ""))
        in_module = holder is not None and holder[key] is present
        if in_module and saved.device != present.device and name not in notes["on_device"]:
            saved = self._twin_of(saved.detach().to(present.device), name, notes)
        if name in notes["rebound"]:
            local_of(present).data = local_of(saved).detach()
            return present
        if holder and in_module and isinstance(saved, nn.Parameter) == isinstance(present, nn.Parameter):
            holder[key] = saved
        return saved

    def _restore(
        self, states: Mapping[str, Any], arrays: Mapping[str, Any], attached: Listing, notes: Notes
    ) -> None:
        self._loaded = notes | {"by_name": {**attached.arrays, **arrays}}
        with torch.no_grad():
            super()._restore(states, arrays, attached, notes)
        self._loaded = {}
        for name, groups in self._groups.items():
            groups.align(self.schedulers, notes.get("groups", {}).get(name))
        self._find_held_parameters(self.walk())
        self.settings.note_resume(notes.get("settings"))
        self.habits, self.first_values = notes.get("habits"), notes.get("first_values")
        self.stream = notes.get("stream")
        # Version 0.1 saved such parameters only if some object's state_dict copied them.
        missing = {name: value for name, value in self._loose_by_name().items() if value.requires_grad}
        if "initial" not in notes and missing and digests(missing).items() <= self._initial.items():
            self.lost = next(iter(missing))

    def _load_state(self, name: str, target: Any, saved: Any) -> None:
        if isinstance(target, nn.Module):
            saved = named_as(target.state_dict(), saved)
        if name in self._groups:
            self._groups[name].load(
                name, saved, self._loaded.get("groups", {}).get(name), self._loaded["by_name"]
            )
        else:
            target.load_state_dict(saved)
