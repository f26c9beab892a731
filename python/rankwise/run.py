"""One handle for a training run: its options, ranks, batches, services, stopping, saving and resuming."""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, SupportsFloat

import numpy as np

from rankwise import auto_resume as _auto_resume
from rankwise._core import blend as _blend
from rankwise._core import mesh as _mesh
from rankwise._core import run as _c
from rankwise._core import run_state as _state
from rankwise._core import run_trace as _trace
from rankwise._core import signals as _signals
from rankwise.attached import Attached
from rankwise.auto_resume import AutoResume
from rankwise.base import printable
from rankwise.checkpoint import LocalTensor, _as_fields
from rankwise.comm import Comm
from rankwise.data import MicroBatch, Sampler
from rankwise.data.blend import stages_of
from rankwise.data.stages import Stages
from rankwise.digests import digest
from rankwise.errors import CommError, DeadlineError, MismatchError, StateError, _to_status
from rankwise.handles import wrap
from rankwise.hyperparameters import Hyperparameters
from rankwise.key import Key
from rankwise.loggers import Loggers
from rankwise.mesh import Mesh, TensorShard
from rankwise.options import Options
from rankwise.schedule import Batch, Schedule
from rankwise.scratch import Scratch
from rankwise.signals import _outlast_readers
from rankwise.sums import TreeSum
from rankwise.tensorboard import TensorBoard
from rankwise.text import Tokenizer, padded_vocab_size
from rankwise.timers import Timers

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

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
        self.key = fields[2]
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


def stop_signals(options: Options) -> list[int]:
    """The signals that a run with these options catches, and that its loaders' workers must outlast."""
    if not options.exit_signal_handler:
        return []
    by_hand = [] if options.run_dir is None else [signal.SIGINT, signal.SIGHUP]
    return list(dict.fromkeys([*map(_signals.parse, options.exit_signal), *by_hand]))


def _ctrl_c_raises_here() -> bool:
    """Whether Ctrl-C would raise KeyboardInterrupt in this thread, and do nothing else."""
    is_main = threading.current_thread() is threading.main_thread()
    return is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler


class BaseRun:
    """What `rankwise.Run` and `rankwise.torch.Run` share. A run is for one thread at a time."""

    def _open(
        self, options: Options, comm: Comm, owns_comm: bool, tokenizer: Any, hooks: AutoResume | None
    ) -> None:
        self.comm = comm
        """All the ranks."""
        self.rank, self.world_size = comm.rank, comm.size
        replicated = functools.partial(TensorShard, replica_index=comm.rank, replica_count=comm.size)
        self._whole = functools.lru_cache(1024)(replicated)
        self._owns_comm, self._pid = owns_comm, os.getpid()
        try:
            if hooks is not None:
                options.set_defaults(adlr_autoresume=True)
            with comm.together("setting up the tokenizer and auto-resume"):
                self.tokenizer: Any = Tokenizer.from_options(options) if tokenizer is None else tokenizer
                """The object that was given or assigned, else the one that the options name, else None."""
                found = self.auto_resume = _auto_resume.choose(hooks, options.adlr_autoresume)
            call_hook = None if found is None else functools.partial(_auto_resume.call, found)
            services, self._handle = _c.open(options, comm, call_hook)
        except BaseException as error:
            if owns_comm:
                comm.__exit__(None, error, None)
            raise
        self.options = wrap(Options, services[0])
        vars(self.options).update(vars(options))
        self.timers = wrap(Timers, services[1])
        self.tensorboard = None if services[2] is None else wrap(TensorBoard, services[2])
        """None without `run_dir` or `tensorboard_dir`. Every rank's records go to the last rank's file."""
        self._host_scratch = wrap(Scratch, services[3])
        self.key = Key(options.seed)
        """The seed's key, the same on every rank."""
        self.schedule = Schedule.parse(_c.schedule(self._handle))
        self._sum_order, self._scalar_interval = options.sum_order, options.tensorboard_log_interval
        self._attached: Attached | None = None
        self._would_lose: str | None = None
        self._last_progress: Progress | None = None
        self._open_step: Step | None = None
        self._in_loop = self._saves_after_step = self._wants_finish = False
        self._hyperparameters: Hyperparameters | None = None
        self._owes_platform, self._owes_hyperparameters = True, False
        self._interrupt: KeyboardInterrupt | None = None
        self._owes_trial = options.run_dir is not None and not options.allow_drift
        self._guards = contextlib.ExitStack()
        self._loggers = Loggers(comm, options.run_dir, self._replays_alike)
        self._guards.callback(self._loggers.close)
        if options.exit_signal_handler and options.run_dir is not None:
            _outlast_readers(self._guards, self.stop)
        atexit.register(self._close_at_exit)

    @property
    def progress(self) -> Progress:
        """It can still be read once the run is closed."""
        return self._last_progress or Progress(*_c.progress(self._handle))

    @property
    def finished(self) -> bool:
        """Whether the run has reached its length, or `finish` has ended it. It is false after a stop."""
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
        _c.set_options(self._handle, options)
        vars(self.options).clear()
        vars(self.options).update(attributes)

    def _make_attached(self, objects: Mapping[str, Any]) -> Attached:
        return Attached(objects, self._whole)

    def _refuse(self, text: str) -> None:
        raise StateError(printable(text))

    def attach(self, **objects: Any) -> None:
        """Make these the run's state, once, and restore them if there is a checkpoint. Collective.

        Each is an array, a container, or has `state_dict` and `load_state_dict`. All ranks must hold equal values.
        """
        with self.comm.together("checking the state"):
            attached = self._make_attached(objects)
        attached.is_saved = functools.partial(_state.is_sealed, self._handle)
        _state.attach(self._handle, (attached.listing, attached.load))
        self._attached = attached
        if attached.dropped and self.progress.saved:
            self._would_lose = attached.dropped[0]
        if self.rank == 0 and self.options.trace and self.options.run_dir is not None:
            report = functools.partial(_trace.hyperparameter, self._handle)
            self._hyperparameters = Hyperparameters(objects, report)

    def set_platform(self, **parts: object) -> None:
        """Record more that the arithmetic depends on, such as a library's version, before the first step.

        The run warns if the ranks differ or a resume has changed a part, and `diff` names the differences.
        """
        for name, value in parts.items():
            _trace.set_platform(self._handle, name, str(value))

    def _platform(self) -> dict[str, str]:
        """What the run records by itself when its steps begin."""
        return {"NumPy": np.__version__}

    def _trace_hyperparameters(self) -> None:
        """Read them, unless this step has. A subclass calls it before an update, ahead of any scheduler."""
        if self._owes_hyperparameters and self._hyperparameters is not None:
            self._owes_hyperparameters = False
            self._hyperparameters.read()

    def digest(self, name: str | None = None) -> int:
        """The digest of the tensors attached under `name`, or of all. Names replicas that differ. Collective."""
        prefix = "" if name is None or self._attached is None else self._attached.prefix_of(name)
        return _state.digest(self._handle, prefix)

    def save(self, tag: str | None = None) -> None:
        """Save now or, inside a step, at its end, and wait for that. What cannot be saved is an error. Collective.

        A `tag`, such as "best", moves to this step. Retention spares a tagged step, and `Checkpoint` and
        `load_weights` take the tag in place of its number. It names the weights as the step leaves them, so to keep
        those that an evaluation has measured, evaluate after the update.
        """
        is_later = self._open_step is not None and self.options.run_dir is not None
        if is_later and not self._in_loop:
            is_later = False
            self._settle_abandoned_step()
        if tag is not None:
            _state.save_tagged(self._handle, tag)
        elif not is_later:
            _c.save(self._handle)
        self._saves_after_step = is_later

    def _settle_abandoned_step(self) -> None:
        """Count or cancel the step in which the loop was left. Only a subclass can tell which is right."""
        raise self._left_unsaved()

    def _left_unsaved(self) -> StateError:
        return StateError(
            f"the loop was left inside step {self.progress.step}, which does not count, so run.save() could not "
            "save; use run.stop() in place of break, which finishes the step and saves"
        )

    def stop(self) -> None:
        """Have every rank save and stop at the end of this step. Any rank or thread may call it."""
        _c.request_stop(self._handle)

    def finish(self) -> None:
        """Make this step the run's last, as for early stopping. Any rank may call it, inside a step.

        Every rank saves at the step's end, `exit_code` is 0, and a restart takes no step. To train on, `load` the run
        into a new `run_dir`.
        """
        _c.finish(self._handle)
        self._wants_finish = True

    def request_resume(self) -> None:
        """After a saved stop, have auto-resume start the job again. Closing does it too, but only logs a failure."""
        _c.request_resume(self._handle)

    def keep_alive(self) -> None:
        """Restart the watchdog's clock, during long work inside a step. Any thread may call it."""
        _c.keep_alive(self._handle)

    def log(self, **scalars: SupportsFloat | None) -> None:
        """Write values to TensorBoard and the loggers, at the number of steps completed, counting the one in progress.

        Any rank may call it. Where several give a name at one step, the last of them is heard. None is no value.
        """
        if self.tensorboard is None and not self._loggers.may_listen:
            return
        step = Progress(*_c.progress(self._handle)).step + (self._open_step is not None)
        for tag, value in scalars.items():
            if value is not None:
                number = float(value.item() if hasattr(value, "item") else value)
                _c.log_scalar(self._handle, tag, number)
                if step % self._scalar_interval == 0:
                    self._loggers.hold(step, tag, number)
        if not self._in_loop:
            self._loggers.pass_on()

    def log_to(self, logger: Callable[[dict[str, float], int], object]) -> None:
        """Have rank 0 also call `logger(values, step)` with what any rank logs. Call it before the steps.

        `wandb.log` and `mlflow.log_metrics` are such callables. Other ranks' loggers are never called. Values go at
        the end of their step, or at once if rank 0 logs them outside the loop, and follow `tensorboard_log_interval`.

        A logger hears a name once a step, also when a resume replays steps after a crash. It hears them again if
        there was no checkpoint to resume from, or if an option that changes results has changed. An exception from
        a logger's first call is raised, and a later one is only a warning.
        """
        self._loggers.add(logger)

    def _replays_alike(self) -> bool:
        return Progress(*_c.progress(self._handle)).resumed and not self._changed_options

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

    @property
    def _stored_options(self) -> dict[str, Any]:
        """The options of the record that the run resumed from, by their names as attributes."""
        stored = json.loads(_state.stored_options(self._handle) or "{}")
        return {name.replace("-", "_"): value for name, value in stored.items()}

    @property
    def _changed_options(self) -> dict[str, tuple[Any, Any]]:
        """Each option that changes results and that the resume has changed, with its old and new values."""
        changed: dict[str, tuple[Any, Any]] = {}
        if (stored := _state.stored_options(self._handle)) is None:
            return changed
        old, now = self._stored_options, self.options.to_dict()
        for name in (name for name in now if name not in old or old[name] != now[name]):
            try:
                self.options.check_unchanged(stored, allow=now.keys() - {name})
            except MismatchError:
                # An option that the record lacks is taken to have had its default.
                before = old[name] if name in old else self.options.copy().update(**{name: None})[name]
                changed[name] = (before, now[name])
        return changed

    @property
    def _known_dataset(self) -> tuple[int, int]:
        """The size and the fingerprint that the run has trained on. Each is 0 if it is unknown."""
        record = json.loads(_state.export_progress(self._handle))
        return record["dataset_size"], int(record["dataset_fingerprint"], 16)

    @property
    def _stages(self) -> Stages | None:
        """Those of the record, until the data is described."""
        stored = _blend.json_of_run(self._handle)
        return None if stored is None else Stages.parse(stored)

    def _set_stages(self, wanted: Stages) -> Stages:
        """Describe the data, and give the stages with which the run carries on. Collective."""
        _blend.set_on_run(self._handle, wanted)
        stages = self._stages
        assert stages is not None
        return stages

    def _begin_step(self) -> _c._Step | None:
        self._cancel_step()
        if not self._in_loop:
            self._in_loop = True
            _c.override_interrupt_handler(self._handle, _ctrl_c_raises_here())
        if self._owes_platform:
            self._owes_platform = False
            self.set_platform(**self._platform())
        fields = _c.begin_step(self._handle)
        self._loggers.agree()
        self._owes_hyperparameters = fields is not None
        if fields is not None and (name := self._would_lose):
            self._would_lose = None
            self._refuse(
                f'the checkpoint holds "{name}", which is not attached, so the next would lack it; attach it, or give '
                "that step as load to a run with another run_dir"
            )
        if fields is None and self._owes_interrupt():
            self._interrupt = KeyboardInterrupt(f"the run has saved step {self.progress.step}")
            raise self._interrupt
        return fields

    def _owes_interrupt(self) -> bool:
        return self._interrupt is None and _c.interrupted(self._handle)

    def _cancel_step(self) -> None:
        self._open_step, self._owes_hyperparameters = None, False
        _c.cancel_step(self._handle)

    def _end_step(self) -> None:
        self._trace_hyperparameters()
        self._loggers.share()  # Before any save, after which a resume would not log this step again.
        self._open_step = None
        _c.end_step(self._handle)
        if self._owes_trial:
            # A state that cannot be saved or restored should fail now, and not after hours.
            self._owes_trial = False
            self.digest()
        # Any save has been made, so a script that is mended can go on from it.
        reason = self._attached and self.options.run_dir is not None and self._attached.unrestorable
        if reason and not self.finished:
            _c.wait_for_save(self._handle)
            self._refuse(reason)
        if self._saves_after_step:
            self._saves_after_step = False
            if not self.progress.saved:
                self.save()

    def _leave_loop(self) -> None:
        self._in_loop = False
        if self._last_progress is None and self._pid == os.getpid():
            _c.leave_loop(self._handle)

    def _wind_down(self, failed: bool) -> None:
        """A subclass's last work on an open run."""

    def _after_closing(self) -> None:
        """A subclass's last work of all, once the ranks have parted."""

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
        is_exit = isinstance(error, SystemExit) and error.code in (None, 0, EXIT_STOPPED)
        if is_exit or error is self._interrupt:
            error = None
        try:
            if error is None:
                _c.wait_for_save(self._handle)
            self._wind_down(error is not None)
            if error is None:
                self._leave_in_order()
            owes_interrupt = error is None and self._owes_interrupt()
        except BaseException as later:
            error = later
            raise
        finally:
            if isinstance(error, KeyboardInterrupt):
                _c.note_interrupt(self._handle)
            if error is not None:
                _c.note_failure(self._handle, _to_status(error)[1])
            self._last_progress = self.progress
            if self._wants_finish and error is None:  # With nothing to save, a break may follow finish().
                self._last_progress = self.progress._replace(finished=True)
            self._guards.close()
            try:
                _c.close(self._handle)
                if self._owns_comm:
                    self.comm.__exit__(None, error, None)
            finally:
                self._after_closing()
        if owes_interrupt:
            raise KeyboardInterrupt

    def _leave_in_order(self) -> None:
        if self._saves_after_step:
            raise self._left_unsaved()
        if self._wants_finish and not self.finished and self.options.run_dir is not None:
            raise StateError(
                f"the loop was left inside step {self.progress.step}, which does not count, so run.finish() had no "
                "effect; leave out the break, since the loop then ends after that step"
            )
        # Another rank may have failed, which is for that rank to report.
        with contextlib.suppress(CommError, MismatchError):
            try:
                _c.flush(self._handle)
                self._loggers.share()
            except DeadlineError as late:
                logging.getLogger("rankwise").warning("%s", late)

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
        joined = self._join(getattr(chosen, "timeout", None)) if comm is None else comm
        self._open(chosen, joined, comm is None, tokenizer, auto_resume)
        self.scratch: Any = self._host_scratch
        self.mesh = Mesh(_mesh.axes_of_run(self._handle))
        # The library frees its own groups as the run closes, but a sum or a timer may hold these for longer.
        self.dp_comm = self.comm.group(self.mesh.group("dp", self.rank))
        """The ranks that hold the same parameters."""
        self.tp_comm = self.comm.group(self.mesh.group("tp", self.rank))
        self._dataset: Any = None
        self._sampler: Sampler | None = None
        self._has_stepped = False

    def _join(self, timeout_s: float | None) -> Comm:
        return Comm(timeout_s=timeout_s)

    def _wind_down(self, failed: bool) -> None:
        """Only the program knows whether the step that it left is whole, so the run cannot save by itself."""
        saves = self.options.run_dir is not None and self._attached is not None
        if saves and not failed and self._open_step and self._has_stepped and not self.progress.saved:
            raise StateError(
                f"the loop was left inside step {self.progress.step}, so the steps since the last save are lost; "
                "use run.stop() in place of break, which finishes the step and saves"
            )

    @property
    def current_step(self) -> Step:
        """The step in progress, or else the next one."""
        return Step(_c.current_step(self._handle))

    def create_sum(self, shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> TreeSum:
        """A sum over the data-parallel ranks, in the order that `sum_order` names. Make it before the first step.

        Serial order deals micro-batches round-robin, so take their numbers from `step.batch.microbatches`.
        """
        if self._sum_order == "serial":
            self.deal_round_robin()
        return TreeSum(shape, dtype, self.dp_comm, order=self._sum_order)

    def deal_round_robin(self) -> None:
        """Have the steps deal round-robin, for a program that follows `sum_order` by its own means.

        For a program that calls neither this nor `create_sum`, the steps refuse serial order.
        """
        _c.deal_round_robin(self._handle)

    def seek(self, consumed_samples: int, consistency_check: bool = False) -> None:
        """For a program that counts its own samples: set them, and so the current step's batch."""
        _c.seek(self._handle, consumed_samples, consistency_check)

    def steps(self, dataset: Any = None) -> Iterator[Step]:
        """The steps that remain. Between them the run saves and stops when it is time. Collective.

        `dataset`, a `Blend` or a size, serves `microbatches`, and is checked on a resume. Leaving the loop early
        does not count the step, and closing the run then raises if steps are unsaved.
        """
        dataset = self._dataset = self._dataset if dataset is None else dataset
        if dataset is not None:
            with self.comm.together("checking the data set"):
                wanted = stages_of(dataset)
            sampler = Sampler(
                dataset, self.key, self.schedule, rank=self.dp_comm.rank, world_size=self.dp_comm.size
            )
            sampler.stages, self._sampler = self._set_stages(wanted), sampler
        try:
            while fields := self._begin_step():
                step = self._open_step = Step(fields)
                yield step
                self._end_step()
                self._has_stepped = True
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
        tensors = {
            name: value if isinstance(value, LocalTensor) else LocalTensor(value, self._whole(value.shape))
            for name, value in gradients.items()
        }
        _trace.gradients(self._handle, _as_fields(tensors))

    def microbatches(self, step: Step) -> list[MicroBatch]:
        """This rank's micro-batches of a step, which may be none."""
        if (sampler := self._sampler) is None:
            raise StateError("the run does not know its data set; give it, or its size, to steps()")
        sampler.round_robin = step.batch.local_stride > 1
        sampler.seek(step.batch.position)
        return list(sampler.microbatches(step.batch.position + 1))
