"""One handle for a training run: its options, ranks, batches, services, stopping, saving and resuming."""

from __future__ import annotations

import atexit
import functools
import json
import operator
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self, SupportsFloat

from rankwise import auto_resume as _auto_resume
from rankwise._core import run as _c
from rankwise._core import run_state as _state
from rankwise._core import run_trace as _trace
from rankwise.attached import Attached, Callbacks, StateCallbacks
from rankwise.auto_resume import AutoResume
from rankwise.checkpoint import LocalTensor, _as_fields
from rankwise.comm import Comm
from rankwise.data import MicroBatch, sample_indices
from rankwise.digests import digest
from rankwise.errors import InvalidError, StateError, _to_status
from rankwise.key import Key
from rankwise.mesh import Mesh, TensorShard
from rankwise.options import Options
from rankwise.schedule import Batch, Schedule
from rankwise.scratch import Scratch
from rankwise.tensorboard import TensorBoard
from rankwise.text import Tokenizer, padded_vocab_size
from rankwise.timers import Timers

__all__ = ["EXIT_STOPPED", "BaseRun", "Progress", "Run", "Step"]

EXIT_STOPPED = 75
"""The exit code for a run that stopped before its end, and can resume."""


class Progress(NamedTuple):
    """Where a run stands. It is the same on every rank."""

    step: int
    """Steps completed."""
    samples: int
    total_steps: int | None
    """None for a run with no end."""
    resumed: bool
    finished: bool
    saved: bool
    """Whether a checkpoint holds this step."""
    stop_reason: str | None
    """Such as "SIGTERM on rank 2"."""


class Step:
    """One step, and this rank's part of it."""

    def __init__(self, fields: _c._Step) -> None:
        self.index = fields[0]
        """From 0."""
        self.batch = Batch(*fields[1])
        self.key = Key._from_raw(fields[2])
        """For randomness that belongs to the step, not to a micro-batch."""
        self.logs = fields[3]
        """Whether it ends a `log_interval`, or the run."""
        self.traced = fields[4]
        """Whether the trace records it."""

    @property
    def num_microbatches(self) -> int:
        """Over all ranks."""
        return self.batch.num_microbatches

    @property
    def batch_size(self) -> int:
        """Samples, over all ranks."""
        return self.batch.batch_size

    def __repr__(self) -> str:
        return f"<Step {self.index}: {self.num_microbatches} micro-batches from sample {self.batch.position}>"


def _checked(options: Options) -> Options:
    if not isinstance(options, Options):
        raise TypeError(f"the options are a {type(options).__name__}; make them with Options.for_run()")
    return options


def resolve_options(options: Options | None, values: Mapping[str, Any], **defaults: Any) -> Options:
    """A copy of `options`, or a run's own with the environment read, under `values`."""
    chosen = Options.for_run().read_environment() if options is None else _checked(options).copy()
    return chosen.set_defaults(**defaults).update(**values)


class BaseRun:
    """What `rankwise.Run` and `rankwise.torch.Run` share. A run is for one thread at a time."""

    _attached_type = Attached

    def _open(
        self, options: Options, comm: Comm, owns_comm: bool, tokenizer: Any, hooks: AutoResume | None
    ) -> None:
        self.comm = comm
        """All the ranks."""
        self.rank, self.world_size = comm.rank, comm.size
        self._owns_comm, self._pid = owns_comm, os.getpid()
        callbacks = self._callbacks = Callbacks()
        try:
            if hooks is not None:
                options.set_defaults(adlr_autoresume=True)
            with comm.together("setting up the tokenizer and auto-resume"):
                self.tokenizer: Any = Tokenizer.from_options(options) if tokenizer is None else tokenizer
                """The object that was given or assigned, else the one that the options name, else None."""
                found = self.auto_resume = _auto_resume.choose(hooks, options.adlr_autoresume)

            def call_hook(name: str) -> object:
                assert found is not None
                return callbacks.answer(lambda: _auto_resume.call(found, name))

            with callbacks.reraising():
                services, self._handle = _c.open(
                    options._handle, comm._handle, None if found is None else call_hook
                )
        except BaseException as error:
            if owns_comm:
                comm.__exit__(None, error, None)
            raise
        self.options = Options._borrow(services[0])
        vars(self.options).update(vars(options))
        self.timers = Timers._borrow(services[1])
        self.tensorboard = None if services[2] is None else TensorBoard._borrow(services[2])
        """None without `run_dir` or `tensorboard_dir`. Only the last rank's writes."""
        self._host_scratch = Scratch._borrow(services[3])
        self.key = Key(options.seed)
        """The seed's key, the same on every rank."""
        self.schedule = Schedule.parse(_c.schedule(self._handle))
        self._attached: Attached | None = None
        self._last_progress: Progress | None = None
        self._open_step: Step | None = None
        self._saves_after_step = False
        self._owes_trial = options.run_dir is not None and not options.allow_drift
        atexit.register(self._close_at_exit)

    @property
    def progress(self) -> Progress:
        """It can still be read once the run is closed."""
        return self._last_progress or Progress(*_c.progress(self._handle))

    @property
    def finished(self) -> bool:
        """Whether the run has reached its length. It is false after a stop."""
        return self.progress.finished

    @property
    def exit_code(self) -> int:
        """0 if the run has finished, and otherwise `EXIT_STOPPED`."""
        return 0 if self.finished else EXIT_STOPPED

    def rebuild_tokenizer(self) -> Any:
        """Build the tokenizer afresh from the run's options. If they name none, the present one stays."""
        if (rebuilt := Tokenizer.from_options(self.options)) is not None:
            self.tokenizer = rebuilt
        return self.tokenizer

    @property
    def padded_vocab_size(self) -> int:
        """The tokenizer's `vocab_size`, or its length, padded as the options ask."""
        tokenizer = self.tokenizer
        if tokenizer is None:
            raise StateError("the run has no tokenizer; set vocab_file, or give it one")
        # Hugging Face's vocab_size leaves out added tokens, and its len() counts them.
        size = len(tokenizer) if hasattr(tokenizer, "__len__") else tokenizer.vocab_size
        options = self.options
        return padded_vocab_size(
            size, options.make_vocab_size_divisible_by, options.tensor_model_parallel_size
        )

    def set_options(self, options: Options) -> None:
        """Replace the run's options with a copy. What was set up from the old ones stays as it is."""
        attributes = dict(vars(_checked(options)))
        _c.set_options(self._handle, options._handle)
        vars(self.options).clear()
        vars(self.options).update(attributes)

    def attach(self, **objects: Any) -> None:
        """Make these the run's state, once, and restore them if there is a checkpoint. Collective.

        Each is an array, a dict, or has `state_dict` and `load_state_dict`. All ranks must hold equal values.
        """
        with self.comm.together("checking the state"):
            attached = self._attached_type(objects)
        with self._callbacks.reraising():
            _state.attach(self._handle, StateCallbacks(attached, self._callbacks, self.rank == 0))
        self._attached = attached

    def digest(self, name: str | None = None) -> int:
        """The digest of the tensors attached under `name`, or of all. Names replicas that differ. Collective."""
        if name is not None and self._attached is not None and name not in self._attached.objects:
            raise InvalidError(f'nothing is attached as "{name}", only {list(self._attached.objects)}')
        is_array = self._attached is not None and self._attached._describe(
            self._attached.objects.get(name or "")
        )
        with self._callbacks.reraising():
            return _state.digest(self._handle, name + "/" * (not is_array) if name else "")

    def save(self) -> None:
        """Save now or, inside a step, at its end. Collective."""
        if self._open_step is not None and self.options.run_dir is not None:
            self._saves_after_step = True
            return
        with self._callbacks.reraising():
            _c.save(self._handle)

    def stop(self) -> None:
        """Have every rank save and stop at the end of this step. Any rank or thread may call it."""
        _c.request_stop(self._handle)

    def request_resume(self) -> None:
        """After a saved stop, have auto-resume start the job again. Closing does it too, but only logs a failure."""
        with self._callbacks.reraising():
            _c.request_resume(self._handle)

    def keep_alive(self) -> None:
        """Restart the watchdog's clock, during long work inside a step. Any thread may call it."""
        _c.keep_alive(self._handle)

    def log(self, **scalars: SupportsFloat) -> None:
        """Write values to TensorBoard, at the number of steps completed, counting the one in progress."""
        if self.tensorboard is not None and self.rank == self.world_size - 1:
            for tag, value in scalars.items():
                _c.log_scalar(self._handle, tag, float(value.item() if hasattr(value, "item") else value))

    def report_timers(self) -> str:
        """Every timer across ranks, per step since the last report. It resets them. Collective."""
        return _c.report_timers(self._handle)

    def state_dict(self) -> dict[str, Any]:
        """Where the run stands, for those who save by other means. It counts the step in progress as done."""
        record: dict[str, Any] = json.loads(_state.export_progress(self._handle))
        if self._open_step is not None:
            record.update(step=self._open_step.index + 1, samples=self._open_step.batch.end)
        return record

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Carry on from a `state_dict`, on any layout, under the rules of a resume."""
        _state.import_progress(self._handle, json.dumps(dict(state)))

    def _set_dataset(self, size: int, fingerprint: object) -> None:
        _state.set_dataset(self._handle, size, fingerprint % 2**64 if isinstance(fingerprint, int) else 0)

    def _begin_step(self) -> _c._Step | None:
        self._cancel_step()
        with self._callbacks.reraising():
            return _c.begin_step(self._handle)

    def _cancel_step(self) -> None:
        self._open_step = None
        _c.cancel_step(self._handle)

    def _end_step(self) -> None:
        self._open_step = None
        with self._callbacks.reraising():
            _c.end_step(self._handle)
        if self._owes_trial:
            # A state that cannot be saved should fail now, and not after hours.
            self._owes_trial = False
            self.digest()
        if self._saves_after_step:
            self._saves_after_step = False
            if not self.progress.saved:
                self.save()

    def _leave_loop(self) -> None:
        if self._last_progress is None and self._pid == os.getpid():
            _c.pause_watchdog(self._handle)

    def _wind_down(self, failed: bool) -> None:
        """A subclass's last work on an open run."""

    def close(self) -> None:
        """Release the run directory and restore the signal handlers. It also happens at exit. Collective."""
        self.__exit__(None, None, None)

    def _close_at_exit(self) -> None:
        self.__exit__(None, getattr(sys, "last_value", None), None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._last_progress is not None or self._pid != os.getpid():
            return
        atexit.unregister(self._close_at_exit)
        if isinstance(error, SystemExit) and error.code in (None, 0, EXIT_STOPPED):
            error = None
        try:
            self._wind_down(error is not None)
        except BaseException as later:
            error = later
            raise
        finally:
            if error is not None:
                _c.note_failure(self._handle, _to_status(error)[1])
            self._last_progress = self.progress
            _c.close(self._handle)
            if self._owns_comm:
                self.comm.__exit__(None, error, None)

    def __repr__(self) -> str:
        return f"<Run at step {self.progress.step}, rank {self.rank} of {self.world_size}>"


class Run(BaseRun):
    """A run for any framework, or none. The program computes and sums its own gradients."""

    def __init__(
        self,
        options: Options | None = None,
        /,
        *,
        comm: Comm | None = None,
        tokenizer: Any = None,
        auto_resume: AutoResume | None = None,
        **values: Any,
    ) -> None:
        """Set everything up from `options` and `values`. Without `comm`, the ranks join by MPI. Collective."""
        chosen = resolve_options(options, values)
        self._open(chosen, Comm() if comm is None else comm, comm is None, tokenizer, auto_resume)
        self.scratch: Any = self._host_scratch
        tp, pp = chosen.tensor_model_parallel_size, chosen.pipeline_model_parallel_size
        self.mesh = Mesh({"pp": pp, "dp": self.world_size // (tp * pp), "tp": tp})
        self.dp_comm = self.comm.group(self.mesh.group("dp", self.rank))
        """The ranks that hold the same parameters."""
        self.tp_comm = self.comm.group(self.mesh.group("tp", self.rank))
        self._dataset_size = 0

    @property
    def current_step(self) -> Step:
        """The step in progress, or else the next one."""
        return Step(_c.current_step(self._handle))

    def seek(self, consumed_samples: int, consistency_check: bool = False) -> None:
        """For a program that counts its own samples: set them, and so the current step's batch."""
        _c.seek(self._handle, consumed_samples, consistency_check)

    def steps(self, dataset: Any = None) -> Iterator[Step]:
        """The steps that remain. Between them the run saves and stops when it is time. Collective.

        `dataset`, or its size, serves `microbatches`, and is checked on a resume. Leaving the loop early
        does not count the step.
        """
        if dataset is not None:
            self._dataset_size = len(dataset) if hasattr(dataset, "__len__") else operator.index(dataset)
            self._set_dataset(self._dataset_size, getattr(dataset, "fingerprint", 0))
        try:
            while fields := self._begin_step():
                step = self._open_step = Step(fields)
                yield step
                self._end_step()
        finally:
            self._leave_loop()

    def trace_samples(self, position: int, samples: Any) -> None:
        """Add an array to the trace: this rank's sample or micro-batch that begins at `position`."""
        _trace.samples(self._handle, position, digest(samples))

    def trace_loss(self, loss: SupportsFloat) -> None:
        """Add the step's loss, once it is summed over the data-parallel ranks."""
        _trace.loss(self._handle, float(loss))

    def trace_gradients(self, **gradients: Any) -> None:
        """Add summed gradients. An array is whole on every rank; a `LocalTensor` gives its own replicas."""
        whole = functools.partial(TensorShard, replica_index=self.rank, replica_count=self.world_size)
        tensors = {
            name: value if isinstance(value, LocalTensor) else LocalTensor(value, whole(value.shape))
            for name, value in gradients.items()
        }
        _trace.gradients(self._handle, _as_fields(tensors, False))

    def microbatches(self, step: Step) -> list[MicroBatch]:
        """This rank's micro-batches of a step, which may be none."""
        if not self._dataset_size:
            raise StateError("the run does not know its data set; give it, or its size, to steps()")
        return microbatches_of(step.batch, self.key, self._dataset_size)


def microbatches_of(batch: Batch, key: Key, dataset_size: int, shuffle: bool = True) -> list[MicroBatch]:
    micro = batch.micro_batch_size
    first, count = batch.position + batch.local_first * micro, batch.local_count * micro
    if shuffle:
        indices = sample_indices(key, dataset_size, first, count).tolist()
    else:
        indices = [position % dataset_size for position in range(first, first + count)]
    return [MicroBatch(first + at, indices[at : at + micro]) for at in range(0, count, micro)]
