"""What `Run` does around a step's micro-batches, for a loop that is not its own."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from rankwise.comm import Comm
from rankwise.errors import InvalidError, StateError
from rankwise.hyperparameters import Hyperparameters
from rankwise.mesh import TensorShard
from rankwise.schedule import Batch
from rankwise.sums import SumOrder, is_serial
from rankwise.torch import fsdp
from rankwise.torch.attached.optimizers import members_of
from rankwise.torch.attached.state import TorchAttached
from rankwise.torch.gradients import GradientSum
from rankwise.torch.layout import is_dtensor
from rankwise.torch.promise import Promise
from rankwise.torch.run import compiled
from rankwise.torch.run.checks import Checks
from rankwise.torch.run.kernels import describe_platform
from rankwise.torch.run.settings import Determinism, hold_settings, keep_freed_memory
from rankwise.torch.run.uncut import Uncut
from rankwise.torch.tensors import digests, raw_bytes

_CALLERS_FLAGS = 16  # The checks' own come above these.


class Passes:
    """A `GradientSum` with the rest of `Run`'s promise: its settings, its folding of buffers, and its refusals.

    A step is `begin`, then `add` after each micro-batch and filler, `finish`, the update, and `end_step`. The settings,
    which are `Run`'s `deterministic` and `threads`, hold until `close`. Loaders' workers outlast `stop_signals`.
    """

    def __init__(
        self,
        comm: Comm,
        device: torch.device | str = "cpu",
        *,
        sum_order: SumOrder = "tree",
        deterministic: Determinism = True,
        threads: int = 1,
        stop_signals: Sequence[int] = (),
    ) -> None:
        is_serial(sum_order)
        if threads < 1:
            raise InvalidError(f"threads is {threads}; give 1 or more")
        self._comm, self._device, self._sum_order = comm, torch.device(device), sum_order
        self._promise = Promise(deterministic != "warn")
        self.refuse = self._promise.refuse
        """Raises an error with this text or, under `deterministic="warn"`, warns of it once."""
        with contextlib.ExitStack() as undo:
            hold_settings(undo, deterministic, stop_signals)
            torch.set_num_threads(threads)
            if self._device.type == "cpu":
                keep_freed_memory(undo)
            self._uncut = Uncut(self._promise, undo)
            self._detach = undo.enter_context(contextlib.ExitStack())
            self._pass = undo.enter_context(contextlib.ExitStack())
            self._undo = undo.pop_all()
        self._attached: TorchAttached | None = None
        self._is_in_step = self._is_in_pass = self.is_sharded = False
        self.hyperparameters: dict[str, float] = {}
        """The numbers in the optimizers' groups at their latest update, by names such as "optimizer/0/lr"."""

    def share_weights(self, model: nn.Module) -> None:
        """Give every rank rank 0's weights, as DistributedDataParallel would. Call it before sharding. Collective."""
        saved = {name: value for name, value in model.state_dict().items() if torch.is_tensor(value)}
        self._share(saved | dict(model.named_buffers()))

    def _share(self, tensors: Mapping[str, torch.Tensor]) -> None:
        if self._comm.size == 1:
            return
        plain = {name: value for name, value in tensors.items() if not (is_dtensor(value) or value.is_meta)}
        found = self._comm.allgather(np.array([*digests(plain).values()], np.uint64), "comparing the weights")
        for tensor, differs in zip(plain.values(), (found != found[0]).any(axis=0), strict=True):
            if differs:
                first = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
                self._comm.broadcast(raw_bytes(first), what="sharing the weights")
                tensor.detach().copy_(first)

    def attach(
        self, models: Mapping[str, nn.Module], optimizers: Iterable[torch.optim.Optimizer] = ()
    ) -> None:
        """Sum the gradients of these models, and of whatever else the optimizers hold, from now on. Collective."""
        self._detach.close()
        fsdp.reshard(models.values())
        optimizers = list(optimizers)
        inside = {id(parameter) for model in models.values() for parameter in model.parameters()}
        held = {id(each): each for optimizer in optimizers for each in members_of(optimizer)}
        loose = {f"parameter{n}": held[key] for n, key in enumerate(key for key in held if key not in inside)}
        self._share(loose)
        attached = self._attached = TorchAttached({**models, **loose}, TensorShard, self._device)
        self.is_sharded = attached.is_sharded
        self._checks = Checks(attached, self._comm, self._promise, False, self._uncut, self._detach)
        self._gradients = GradientSum(
            self._checks.parameters, self._comm, self._sum_order, attached.models.values()
        )
        named = {f"optimizer{number or ''}": optimizer for number, optimizer in enumerate(optimizers)}
        self._settings = Hyperparameters(named, self.hyperparameters.__setitem__)
        self._detach.callback(register_optimizer_step_pre_hook(compiled.untraced(self._before_update)).remove)
        self._detach.callback(register_optimizer_step_post_hook(compiled.untraced(self._after_update)).remove)

    def _before_update(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if not self._is_in_step:
            return
        if is_ours := self._checks.updates_our_parameters(optimizer):
            if self._is_in_pass:
                raise StateError(
                    "an optimizer steps before its step's gradients are summed; update once, after the last micro-batch"
                )
            self._settings.read()
        self._checks.before_update(optimizer, is_ours)

    def _after_update(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if self._is_in_step:
            self._checks.after_update(optimizer)

    def begin(self, batch: Batch) -> None:
        """Start a pass over a step's micro-batches, in which every rank adds as often as the busiest. Collective."""
        if self._attached is None or self._is_in_pass:
            raise StateError("a pass begins after attach(), and after the last one's finish()")
        if not self._is_in_step:
            self._checks.begin_step(False, False)
        self._is_in_step = self._is_in_pass = True
        self._numbers = iter(batch.microbatches)
        self._pass.enter_context(self._checks.passing())
        self._pass.enter_context(self._gradients)
        self._gradients.begin(batch, fillers=True)

    def add(self) -> None:
        """After the backward pass of the next micro-batch, or of a filler, which leaves no trace."""
        self._gradients.add()
        self._checks.after_microbatch(next(self._numbers, None))

    def finish(self, flags: int = 0) -> int:
        """Put the sums in `.grad`, and give the bitwise or of every rank's four bits of `flags`. Collective."""
        if not 0 <= flags < _CALLERS_FLAGS:
            raise InvalidError(f"flags is {flags}; give 0 to {_CALLERS_FLAGS - 1}")
        self._pass.close()
        news, flags = divmod(
            self._gradients.finish(flags + _CALLERS_FLAGS * self._checks.news()), _CALLERS_FLAGS
        )
        self._checks.after_sum(news, False)
        self._is_in_pass = False
        return flags

    def digest_terms(self) -> list[int]:
        """As `GradientSum.digest_terms`."""
        return self._gradients.digest_terms()

    def end_step(self) -> None:
        """After the update. Collective."""
        self._is_in_step = False
        self._checks.end_step()

    def weight_digests(self) -> dict[str, int]:
        """The digest of each parameter and saved buffer, on any layout. It refuses unequal replicas. Collective."""
        assert self._attached is not None
        self._checks.buffers.settle()
        weights = self._attached.weights(self._attached.walk())
        return self._checks.join_digests(
            digests(weights), "; every rank must make the same changes to the weights"
        )

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[Callable[[Any], contextlib.AbstractContextManager[None]]]:
        """Around an evaluation. It gives a function of a batch, whose result goes around each. Collective.

        The first call is collective too. Batches of the shape of rank 0's first run compiled, on every layout.
        """
        usual: list[bytes] = []

        def measuring(batch: Any) -> contextlib.AbstractContextManager[None]:
            shapes = compiled.shapes_of([batch])
            usual[:] = usual or self._comm.gather(shapes, what="beginning an evaluation")[:1]
            return compiled.evaluating(shapes == usual[0])

        if self._attached is not None:
            self._checks.buffers.settle()
            self._checks.compiled.listen()
        yield measuring
        if self._attached is not None:
            self._attached.reshard()

    @property
    def platform(self) -> dict[str, str]:
        """What decides which kernels run, as a run's trace has it."""
        return describe_platform(self._device)

    def close(self) -> None:
        """Take the hooks off, and put the settings back."""
        self._undo.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._undo.__exit__(kind, error, traceback)
