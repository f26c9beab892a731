"""What a step does beside computing its result. One rank notes it and takes it back, and then all do it, in order."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torchmetrics import Metric, MetricCollection

from rankwise.errors import UnsupportedError
from rankwise.integrations.lightning.attributes import own_names
from rankwise.integrations.patching import replace

_MOST_ITEMS = 32  # The rest of a longer list is taken for data.


class _Logged(NamedTuple):
    hook: str
    name: str
    value: torch.Tensor | str
    """Or a metric's name."""
    options: dict[str, Any]


class _Called(NamedTuple):
    metric: str
    method: str
    arguments: tuple[Any, ...]
    named: dict[str, Any]


Note = _Logged | _Called


def _modules_in(value: Any, name: str, depth: int = 3) -> Iterator[tuple[str, torch.nn.Module]]:
    if isinstance(value, torch.nn.Module):
        yield from value.named_modules(prefix=name)
    elif depth:
        held = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        items = enumerate(value) if isinstance(value, list | tuple) else held.items()
        for key, part in itertools.islice(items, _MOST_ITEMS):
            yield from _modules_in(part, f"{name}[{key}]", depth - 1)


def metrics_of(model: torch.nn.Module) -> dict[str, Any]:
    """By name, also those in the model's plain lists, dictionaries and objects."""
    found = {id(module): (name, module) for name, module in model.named_modules()}
    for attribute in sorted(own_names(model)):
        for name, module in _modules_in(vars(model)[attribute], attribute):
            found.setdefault(id(module), (name, module))
    return {name: each for name, each in found.values() if isinstance(each, Metric | MetricCollection)}


def _refill(held: dict[str, Any], contents: dict[str, Any]) -> None:
    held.clear()
    held.update(contents)


def _lend(undo: contextlib.ExitStack, metric: Any) -> None:
    """It works on copies of its state until `undo` unwinds."""
    held = vars(metric)
    undo.callback(_refill, held, dict(held))
    for name in held.get("_defaults", ()):
        held[name] = held[name].clone() if torch.is_tensor(held[name]) else list(held[name])
    if "_groups" in held:
        held["_groups"] = copy.deepcopy(held["_groups"])


class Notes:
    """Logged values, and calls of metrics."""

    def __init__(self, trainer: Any) -> None:
        self._trainer, self._metrics = trainer, metrics_of(trainer.lightning_module)
        self._names = {id(metric): name for name, metric in self._metrics.items()}
        for metric in self._metrics.values():
            if isinstance(
                metric, Metric
            ):  # Every rank's has seen all batches, also once the trainer is done.
                metric.sync_on_compute = metric._to_sync = False
        self._is_in_call = self.has_read_metrics = False

    @contextlib.contextmanager
    def of_logs(self) -> Iterator[list[Note]]:
        notes: list[Note] = []
        with contextlib.ExitStack() as undo:
            if (results := self._trainer._results) is not None:
                replace(undo, results, "log", functools.partial(self._note_log, notes))
                replace(undo, results, "reset", lambda **_: None)
            yield notes

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _note_log(self, notes: list[Note], hook: str, name: str, value: Any, **options: Any) -> None:
        if isinstance(value, Metric):
            if id(value) not in self._names:
                raise UnsupportedError(
                    f'the metric that is logged as "{name}" was not part of the LightningModule when this epoch began, '
                    "so it would see one rank's batches; make it an attribute in __init__"
                )
            value = self._names[id(value)]
        options.update(sync_dist_group=None)
        del options["sync_dist_fn"]
        notes.append(_Logged(hook, name, value, options))

    @contextlib.contextmanager
    def of_all(self) -> Iterator[list[Note]]:
        with self.of_logs() as notes, contextlib.ExitStack() as undo:
            lent: set[int] = set()
            for name, metric in self._metrics.items():
                for method in ("forward", "update", "reset", "compute"):
                    noting = functools.partial(self._note_call, notes, undo, lent, name, method)
                    replace(undo, metric, method, functools.partial(noting, getattr(metric, method)))
            yield notes

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _note_call(
        self,
        notes: list[Note],
        undo: contextlib.ExitStack,
        lent: set[int],
        name: str,
        method: str,
        original: Callable[..., Any],
        /,
        *arguments: Any,
        **named: Any,
    ) -> Any:
        if self._is_in_call:
            return original(*arguments, **named)
        for part in self._metrics[name].modules():
            if id(part) in self._names and id(part) not in lent:
                lent.add(id(part))
                _lend(undo, part)
        if method == "compute":
            self.has_read_metrics = True
        else:
            notes.append(_Called(name, method, arguments, named))
        self._is_in_call = True
        try:
            return original(*arguments, **named)
        finally:
            self._is_in_call = False

    def pass_on(self, notes: list[Note]) -> None:
        trainer = self._trainer
        for note in notes:
            if isinstance(note, _Called):
                with trainer.precision_plugin.forward_context():
                    getattr(self._metrics[note.metric], note.method)(*note.arguments, **note.named)
                continue
            # What `self.log` does after its checks, which the rank that noted it has made.
            if trainer._logger_connector.should_reset_tensors(note.hook):
                trainer._results.reset(metrics=False, fx=note.hook)
            value = self._metrics[note.value] if isinstance(note.value, str) else note.value
            trainer._results.log(
                note.hook, note.name, value, sync_dist_fn=trainer.strategy.reduce, **note.options
            )
            trainer._logger_connector._current_fx = note.hook
