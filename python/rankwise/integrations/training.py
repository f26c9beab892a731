"""What every trainer needs of the parts: a fixed global batch, seeded and summed steps, a stop, a trace and a state."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import json
import numbers
import pickle
import signal
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from torch import nn
from torch.utils.data import BatchSampler, DataLoader

import rankwise as rw
import rankwise.torch as rwt
from rankwise.digests import named_digest
from rankwise.errors import InvalidError, MismatchError, UnsupportedError
from rankwise.integrations.tracing import Trace

_FORMAT = 1
_ROW_BYTES = 4096
_STEPS_BETWEEN_DIGESTS = 100


@dataclasses.dataclass(frozen=True)
class Settings:
    """The keywords that every integration adds to its trainer's."""

    global_batch_size: int | None = None
    sum_order: Literal["serial", "tree"] = "serial"
    deterministic: bool | Literal["warn"] = True
    threads: int = 1

    def __post_init__(self) -> None:
        size: object = self.global_batch_size
        if size is not None and (
            isinstance(size, bool) or not isinstance(size, numbers.Integral) or int(size) < 1
        ):
            raise InvalidError(f"global_batch_size is {size!r}; give a whole number of samples, or None")
        if self.sum_order not in ("serial", "tree"):
            raise InvalidError(f'sum_order is {self.sum_order!r}; give "serial" or "tree"')


def require(package: str, version: str, owner: object, names: str) -> None:
    """Refuses a trainer that lacks what we override or call, since it would train without us."""
    if missing := [name for name in names.split() if not hasattr(owner, name)]:
        raise UnsupportedError(
            f"{package} {version} has no {getattr(owner, '__name__', type(owner).__name__)}.{missing[0]}, which "
            f"rankwise {rw.__version__} needs; install the versions that rankwise[{package}] asks for"
        )


def batch_size_of(loader: object) -> int | None:
    """The samples in a whole batch of a plain loader, if it tells. One that does not batch may sample whole batches."""
    sampler, batches = getattr(loader, "sampler", None), getattr(loader, "batch_sampler", None)
    return getattr(
        sampler if batches is None or isinstance(sampler, BatchSampler) else batches, "batch_size", None
    )


def _has_no_handler(number: int) -> bool:
    """`signal.getsignal` does not know of handlers that are written in C, such as faulthandler's."""
    return ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))(number) is None


class _Share(NamedTuple):
    """What a rank tells the others of a pass."""

    order: int
    contents: int
    gradients: list[int]
    results: dict[int, tuple[float | None, Any]]


class Training:
    """Open for as long as a trainer trains or evaluates. Every method is collective, unless it says otherwise.

    A step is `begin(hand)`; `enter(turn)`, the forward and backward pass, and `leave(loss)` for each of the hand's
    micro-batches; `finish()`; the update; and `end_step()`. Outside steps the global generators are the trainer's own,
    and see only the draws that one process would make there.
    """

    def __init__(
        self,
        settings: Settings,
        device: torch.device,
        seed: int | None = None,
        catches_signal: bool = True,
        more_signals: Sequence[int] = (),
    ) -> None:
        """Without a `seed`, rank 0's `torch.initial_seed()` serves. `more_signals` ask for a stop too."""
        self.settings, self.device = settings, device
        # SIGUSR1 is the only signal that some launchers pass on in time, but a script may have a use for it.
        spare = [signal.SIGUSR1] if _has_no_handler(signal.SIGUSR1) else []
        self.stop_signals = (
            list(dict.fromkeys([signal.SIGTERM, *spare, *more_signals])) if catches_signal else []
        )
        with contextlib.ExitStack() as undo:
            self.comm = undo.enter_context(rwt.process_group_comm())
            self._handler = (
                undo.enter_context(rw.SignalHandler(*self.stop_signals)) if catches_signal else None
            )
            self.passes = undo.enter_context(
                rwt.Passes(
                    self.comm,
                    device,
                    sum_order=settings.sum_order,
                    deterministic=settings.deterministic,
                    threads=settings.threads,
                    stop_signals=self.stop_signals,
                )
            )
            undo.callback(self._leave_trace)
            self._trace: Trace | None = None
            self._outside: dict[str, Any] | None = None
            self.seed: int = self.from_first(torch.initial_seed() if seed is None else seed)
            self._undo = undo.pop_all()
        self.step = 0
        """The steps completed."""
        self.count: int | None = None
        """The micro-batches of a whole step, once they are fixed."""
        self._micro_batch_size: int | None = None
        self._stored: Mapping[str, Any] = {}
        self._dealer: rwt.Dealer | None = None
        self._digested_step = -1
        self.should_stop = False
        """Whether any rank had had a stop signal by the end of the latest pass."""

    def gather(self, value: Any, what: str = "a trainer's values") -> list[Any]:
        """Every rank's value, in rank order."""
        if self.comm.size == 1:
            return [value]
        # Rows of one size need no exchange of their lengths, and most values fit. Unpickling ignores the padding.
        data = pickle.dumps(value)
        row = (data if len(data) <= _ROW_BYTES else b"").ljust(_ROW_BYTES, b"\0")
        rows = self.comm.allgather(np.frombuffer(row, np.uint8), what)
        return list(
            map(pickle.loads, map(bytes, rows) if rows[:, 0].all() else self.comm.gather(data, what=what))
        )

    def from_first(self, value: Any) -> Any:
        """Rank 0's value."""
        return self.gather(value if self.comm.rank == 0 else None)[0]

    def in_order(self, hand: rwt.Hand, values: Sequence[Any]) -> list[Any]:
        """From a value for each of this rank's turns, one for each of the step's micro-batches, without fillers."""
        shares = self.gather(dict(zip(hand.batch.microbatches, values, strict=False)))
        return _merged(shares)

    def share_generators(self) -> None:
        """Give every rank rank 0's global generators."""
        rwt.set_generator_states(self.from_first(rwt.generator_states(self.device)), self.device)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume, before `fix_batch`. It sets the global generators. Not collective."""
        if state.get("format") != _FORMAT:
            raise UnsupportedError(
                f"rankwise {rw.__version__} does not know the format {state.get('format')!r} of its part of this "
                "checkpoint; upgrade it"
            )
        self._stored = state
        self.step, self.seed = state["step"], state["seed"]
        self._keep("sum_order", self.settings.sum_order)
        self._keep("threads", self.settings.threads)
        rwt.set_generator_states(state["generators"], self.device)

    def _keep(self, name: str, value: object) -> None:
        if self._stored.get(name) not in (None, value):
            text = f"the checkpoint has {name}={self._stored[name]!r}, but this start has {value!r}"
            if name not in ("sum_order", "threads"):
                raise MismatchError(f"{text}; resume with the same, or start a new run from its weights")
            self.passes.refuse(f"{text}, which rounds differently; resume with the same")

    def fix_batch(self, micro_batch_size: int | None, stock_count: int) -> int:
        """Gives the micro-batches of a step. `stock_count` is what the stock trainer would take on these ranks."""
        size = self.settings.global_batch_size
        self._keep("micro_batch_size", micro_batch_size)
        if size is None:
            self.count = self._stored.get("count") or stock_count
        elif micro_batch_size is None:
            raise InvalidError(
                "the loader's batches have no fixed size, so global_batch_size cannot count them; leave it out, and "
                "use the trainer's own setting for accumulation"
            )
        elif size % micro_batch_size:
            raise InvalidError(
                f"global_batch_size is {size}, which is no multiple of the {micro_batch_size} samples in a batch of "
                "the loader; change either"
            )
        else:
            self._keep("global_batch_size", size)
            self.count = size // micro_batch_size
        self._micro_batch_size = micro_batch_size
        assert self.count is not None
        return self.count

    def dealer(
        self,
        loader: DataLoader[Any],
        set_epoch: Callable[[int], object] | None = None,
        *,
        trains: bool = True,
        is_sharded: bool = False,
        generators: Sequence[torch.Generator] = (),
    ) -> rwt.Dealer:
        """For a loader that was made for one process. The one that `trains` becomes part of the state."""
        dealer = rwt.Dealer(
            loader,
            self.seed,
            self.comm,
            set_epoch=set_epoch,
            trains=trains,
            round_robin=not trains or is_sharded or self.settings.sum_order == "serial",
            stop_signals=self.stop_signals,
            refuse=self.passes.refuse,
            generators=generators,
        )
        if trains:
            dealer.load_state_dict(self._dealer.state_dict() if self._dealer else self._stored.get("dealer"))
            self._dealer = dealer
        return dealer

    def follow(self, dealer: rwt.Dealer) -> None:
        """Take the hands of a dealer that the caller has made. Not collective."""
        self._dealer = dealer

    def forget_order(self) -> None:
        """For a resume that is meant to start its epoch afresh. Not collective."""
        self._stored = {**self._stored, "dealer": None}

    def start(
        self,
        models: Mapping[str, nn.Module],
        optimizers: Iterable[torch.optim.Optimizer],
        directory: str | None,
        **options: Any,
    ) -> None:
        """Once the weights are restored and `step` is right. The trace goes to `directory`, with these `options`."""
        self.passes.attach(models, optimizers)
        weights = self.passes.weight_digests()
        known = self._batch_sizes() | {"seed": self.seed, "sum_order": self.settings.sum_order}
        named = {
            name.replace("_", "-"): value for name, value in (known | options).items() if value is not None
        }
        setup = {"options": json.loads(json.dumps(named, default=str)), "platform": self.passes.platform}
        setup["options"]["seed"] = (
            str(self.seed) if self.seed >= 2**63 else self.seed
        )  # JSON readers stop there.
        self._leave_trace()
        with self.comm.together("opening the trace"):
            if directory is not None and self.comm.rank == 0:
                self._trace = Trace(directory, self.step, setup, weights)
        self._digested_step = self.step

    def _batch_sizes(self) -> dict[str, int | None]:
        micro = self._micro_batch_size
        return {"micro_batch_size": micro, "global_batch_size": micro and self.count and micro * self.count}

    def begin(self, hand: rwt.Hand) -> None:
        self._hand, self._results = hand, list[tuple[Any, Any]]()
        self.hold_generators()
        self.passes.begin(hand.batch)

    def enter(self, turn: int) -> None:
        """Before this rank's micro-batch of that number in the hand. Not collective."""
        self._hand.seed(turn, self.device)

    def leave(self, loss: torch.Tensor | None = None, result: Any = None) -> None:
        """After its backward pass. `result` is anything that the other ranks should learn of it."""
        self.passes.add()
        self._results.append((None if loss is None else loss.detach().double().sum(), result))

    def finish(self) -> list[tuple[float | None, Any]]:
        """Sum the gradients, and give the loss and the result of each of the step's micro-batches, in order."""
        hand = self._hand
        self.should_stop |= bool(self.passes.finish(bool(self._handler and self._handler.received)))
        own = [(None if loss is None else float(loss), result) for loss, result in self._results]
        mine = dict(zip(hand.batch.microbatches, own, strict=False))
        shares = self.gather(
            _Share(hand.order, hand.contents, self.passes.digest_terms(), mine), "a step's losses"
        )
        assert self._dealer is not None
        self._dealer.compare([share.order for share in shares])
        results = _merged(share.results for share in shares)
        gradients = (sum(terms) % 2**64 for terms in zip(*(share.gradients for share in shares), strict=True))
        self._digests = {
            "indices": hand.order,
            "contents": sum(share.contents for share in shares),
            "loss": named_digest(repr([loss for loss, _ in results]), 0),
            "gradients": sum(named_digest(str(number), total) for number, total in enumerate(gradients)),
        }
        rwt.Seeds(self.seed, self.device).update(self.step)
        return results

    def end_step(self) -> None:
        """After the update."""
        self.passes.end_step()
        self.release_generators()
        self.step += 1
        if self._trace:
            samples = self.step * (self.count or 1) * (self._micro_batch_size or 1)
            self._trace.add(self.step, samples, self._digests, self.passes.hyperparameters)
        if self.step % _STEPS_BETWEEN_DIGESTS == 0:
            self.compare_weights()

    def hold_generators(self) -> None:
        """Set the trainer's own generators aside until the step ends, as `begin` does. Not collective."""
        self._outside = self._outside or rwt.generator_states(self.device)

    def release_generators(self) -> None:
        """Give them back. Not collective."""
        if self._outside:
            rwt.set_generator_states(self._outside, self.device)
        self._outside = None

    def compare_weights(self) -> None:
        """Refuse replicas that have drifted, and trace the weights. Call it before a save, and at the end."""
        if self._digested_step not in (-1, self.step):
            self._digested_step = self.step
            weights = self.passes.weight_digests()
            if self._trace:
                self._trace.add_weights(weights)

    def state_dict(self) -> dict[str, Any]:
        """JSON values for a checkpoint between two steps. Rank 0's is the one to keep. Not collective."""
        return {
            "format": _FORMAT,
            "step": self.step,
            "seed": self.seed,
            "count": self.count,
            **self._batch_sizes(),
            "sum_order": self.settings.sum_order,
            "threads": self.settings.threads,
            "generators": self._outside or rwt.generator_states(self.device),
            "dealer": self._dealer.state_dict() if self._dealer else self._stored.get("dealer"),
        }

    def _leave_trace(self) -> None:
        trace, self._trace = self._trace, None
        if trace:
            trace.write()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        """After an error, the other ranks' waits end with its message."""
        self.release_generators()
        if isinstance(error, SystemExit) and error.code == rw.EXIT_STOPPED:
            kind = error = traceback = None
        self._undo.__exit__(kind, error, traceback)


def _merged(shares: Iterable[Mapping[int, Any]]) -> list[Any]:
    by_number = {number: value for share in shares for number, value in share.items()}
    return [by_number[number] for number in range(len(by_number))]
