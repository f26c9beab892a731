"""A training run for an unmodified PyTorch model: the same weights, bit for bit, on any number of ranks.

**Attached state.** A resume restores a tensor or a container in place if the run still held the attached one
when it saved, so the script's other names for it stay right. It also restores parameters that only an
optimizer holds, groups that were added or are now listed in another order, and the `requires_grad` flags and
training modes that the loop changed. Where the script now attaches with other flags or more parameters, as in
a second stage of fine-tuning, those stand. Saved names leave out what `torch.compile` and checkpoint wrappers
add. A run that saves refuses:

- an optimizer with state, a scheduler or a scaler that steps but is not attached. Instead, attach it.
- weights or other state that change between `attach` and the first step, which would overwrite a resume.
  Instead, change them before `attach`, or only `if not run.progress.resumed`.
- a function or an object of a new class that enters the state after `attach`. Instead, make it before. Data
  classes, named tuples, enumerations and copies of an attached module may come later.
- a module that gains or loses parts after `attach`, as in pruning. Instead, give it its final parts before. A
  buffer may start as None, or grow.
- a resume without an object that the checkpoint holds. Instead, attach it, or `load` the step into a new
  `run_dir`.
- a changed option, such as a learning rate, that the restored scheduler would override. Instead, set the
  values that the error names after `attach`. Without a scheduler, the new value is used.

**Leaving the loop.** If every rank leaves the outer loop, by `break` or `islice`, the run saves when it
closes. The last step must be whole or not begun. It is whole if whatever changed in every earlier step has
changed in this one. Otherwise the last save stays, and an error names `run.stop()`. What is saved is the
weights as the loop left them, even if the script then loads its best ones. A model of over 2 GiB is not
copied for that, so call `run.save()` before changing it. Leaving the inner loop early, or calling
`optimizer.step()` inside it, is an error.

**Buffers.** On a CPU, uncompiled batch norm over contiguous or channels-last inputs with float32 or float64
statistics gets a plain loop's bits. Inside a pass the buffers hold what the pass found. Buffers that are not
persistent, such as a rotary cache, are left alone. Outside the inner loop, rank 0 alone may change buffers,
as by drawing samples in training mode, and the others then take its values.

**Compiled code.** `torch.compile` compiles a function for its first shapes, and for any shape once it has
seen a second. The two round differently, so that switch is refused, and so is reaching the limit of
recompilations. Shapes outside the inner loop do not count. `evaluate` runs a batch uncompiled if its shapes
differ from the first one's.

**Sharded state.** Attached state may hold DTensors, such as a running average of `model.state_dict()`. A
resume cuts each as the tensor that the script attached in its place, or else as it was saved. When a
replicated step resumes sharded, a tensor that the run added later is cut only if it is an optimizer's, or has
a parameter's key and shape. Attach every sharded model, even a frozen teacher: one that is not attached is
refused where it would need fillers.

A model that is built before the run must be equal on every rank before it is sharded, since nothing can
compare the parts that a rank has let go. A write to rows of a DTensor, such as `weight[padding_idx].zero_()`,
reaches only a copy, so the run refuses it. `init_module` serves it.

At `attach`, the run tries a new optimizer of the same class and settings on a small tensor, both whole and
sharded, and refuses it unless the bits are equal. torch's SGD, Adam, AdamW and its other elementwise
optimizers pass. So do Adafactor, Muon and optimizers like LAMB, though torch 2.16 cannot run the first two on
a tensor with fewer rows than shards. `GradScaler` works as usual.

Two things are not tried: an update under `torch.compile`, and an optimizer that cannot be made from its
parameters and settings alone, such as one that wraps another.

With a sharded model, a run refuses:

- `DistributedDataParallel`, `ZeroRedundancyOptimizer`, and the first FSDP, `FullyShardedDataParallel`. Use
  `fully_shard`.
- tensor parallelism, and other DTensor parameters that `fully_shard` did not make. Instead, keep your own
  loop, with the separate pieces.
- a mesh that does not hold every rank, in order. Instead, leave out `mesh=`, or give a mesh of two axes.
- a part of a sharded model without its root. Instead, attach the module that was given to `fully_shard`.
- a fused optimizer on a CPU. Give `fused=False`.
- LBFGS, or another optimizer that fails the trial. Use another optimizer, or a replicated model.
- a second `backward` through a layer in one micro-batch, or a layer that reentrant checkpoints share.
  Instead, add the losses and call it once, or give `use_reentrant=False`.
- `torch.autograd.grad` through a sharded layer before `backward`, as for adversarial inputs or a gradient
  penalty. Instead, leave that model replicated.
- a micro-batch with a forward pass but no `backward`, as after `step.skip(); continue`. Instead, call
  `backward` in any case, or use `torch.no_grad()` on every rank.
- a hook on a sharded parameter's gradient. Instead, change `.grad` after the inner loop.
- a loss that uses a sharded parameter outside its module's forward pass, such as an L2 penalty. Use the
  optimizer's `weight_decay`.
- micro-batches that run different sharded layers, as LayerDrop does. Ranks that run unequally many wait for
  each other until the timeout. Instead, shard only modules that always run.
- clipping inside the inner loop, where a shard has no gradient. Instead, clip after that loop.
- on several ranks, gradients from a backward pass through the model outside the inner loop. Instead, move it
  into that loop, or call `zero_grad()` after it.

**The process.** Loader workers outlast the stop signals and end with their rank, and so do those that a
`DataLoader` of your own forks inside the `with` block. On a CPU, the run has the C library keep up to 1 GiB
of freed memory for the next step, unless you have tuned it through a `MALLOC_` variable. NumPy's BLAS is held
to one thread if `threadpoolctl` is installed, as the `torch` extra does; otherwise set `OMP_NUM_THREADS=1` if
the data set multiplies matrices. The numbers in each attached object's `param_groups` are traced under names
such as `optimizer/0/lr`.

**On a GPU,** tensors are digested where they lie, and are saved through a 16 MiB buffer. One that is not
contiguous is first copied on the device. That serves one GPU a rank, and another's tensors are copied to the
host.
"""

from __future__ import annotations

import contextlib
import itertools
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, SupportsFloat

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from rankwise._core import run as _c
from rankwise._core import run_trace as _trace
from rankwise.auto_resume import AutoResume
from rankwise.data import Blend
from rankwise.errors import InvalidError, StateError
from rankwise.options import Options
from rankwise.run import EXIT_STOPPED, BaseRun, Progress, resolve_options, stop_signals
from rankwise.schedule import Batch
from rankwise.torch.attached.optimizers import member_ids
from rankwise.torch.attached.state import TorchAttached
from rankwise.torch.data.loader import dataset_size
from rankwise.torch.data.order import Care, Order, Record
from rankwise.torch.data.stream import EndedError, is_stream
from rankwise.torch.gradients import GradientSum
from rankwise.torch.gradients.idle import copies_among
from rankwise.torch.gradients.metrics import Metrics, Tally
from rankwise.torch.promise import Promise
from rankwise.torch.run import compiled, preemption
from rankwise.torch.run.checks import Checks
from rankwise.torch.run.evaluation import Evaluator, Reading
from rankwise.torch.run.kernels import describe_platform
from rankwise.torch.run.progress import ProgressBar
from rankwise.torch.run.ranks import join
from rankwise.torch.run.settings import Determinism, hold_settings, keep_freed_memory
from rankwise.torch.run.uncut import Uncut
from rankwise.torch.run.unfilled import refusing_sharded_calls
from rankwise.torch.scratch import Scratch
from rankwise.torch.seeds import Seeds
from rankwise.torch.step import Parts, Step

__all__ = ["Run"]

_log = logging.getLogger("rankwise")


class Run(BaseRun):
    """Feeds micro-batches, sums gradients, saves, stops and resumes. docs/pytorch.md is the manual."""

    _attached: TorchAttached | None
    _open_step: Step | None

    def __init__(
        self,
        options: Options | None = None,
        /,
        *,
        device: torch.device | str | None = None,
        deterministic: Determinism = True,
        tokenizer: Any = None,
        auto_resume: AutoResume | None = None,
        **values: Any,
    ) -> None:
        """Join the launcher's ranks, and seed the generators. `values` are the run's options. Collective.

        With `deterministic="warn"`, an operation that has no deterministic kernel warns instead of raising.
        """
        chosen = resolve_options(
            options, values, exit_signal_handler=True, bind="exclusive", timing_log_level=2
        )
        for name in ("tensor_model_parallel_size", "pipeline_model_parallel_size"):
            if chosen[name] != 1:
                raise InvalidError(
                    f"{name} is {chosen[name]}, but this Run is data-parallel; see rankwise.Run"
                )
        signals = stop_signals(chosen)
        with contextlib.ExitStack() as undo:
            hold_settings(undo, deterministic, signals)
            self.device, comm = join(device, chosen.timeout, undo)
            if self.device.type == "cpu":
                keep_freed_memory(undo)
            self._open(chosen, comm, True, tokenizer, auto_resume)
            undo.callback(register_optimizer_step_pre_hook(compiled.untraced(self._before_update)).remove)
            undo.callback(register_optimizer_step_post_hook(compiled.untraced(self._after_update)).remove)
            self._promise = Promise(deterministic != "warn")
            self._uncut = Uncut(self._promise, undo)
            self._undo = undo.pop_all()
        self._seeds, self._signals = Seeds(self.key, self.device), signals
        self._order: Order | None = None
        self._evaluator = Evaluator(self.comm, self.device, self._seeds, self._care)
        self._step_start: preemption.StepStart | None = None
        self._evaluated_in: Step | None = None
        self._tagged_in: Step | None = None
        """The step in which a tag was asked for after an evaluation."""
        self.scratch = Scratch(self.device)
        self._first_step, self._is_sharded = 0, False
        self._has_read_progress = False
        torch.set_num_threads(self.options.threads)
        self._seeds.start()

    @property
    def progress(self) -> Progress:
        """It can still be read once the run is closed."""
        self._has_read_progress = True
        return super().progress

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Carry on from a `state_dict`, on any layout, under the rules of a resume."""
        super().load_state_dict(state)
        if self._attached is not None:
            self._checks.trust_start()

    @property
    def _deals_round_robin(self) -> bool:
        return self._is_sharded or self._sum_order == "serial"

    def log(self, **scalars: SupportsFloat | None) -> None:
        """Write values to TensorBoard and the loggers, at the number of steps completed, counting the one in progress.

        Any rank may call it. Where several give a name at one step, the last of them is heard. None is no value.
        """
        if self._open_step is None or not self._open_step.is_filler:
            super().log(**scalars)

    def save(self, tag: str | None = None) -> None:
        """As `rankwise.Run.save`. An update between an evaluation's tag and the end of its step is refused."""
        super().save(tag)
        if tag is not None and self._evaluated_in is self._open_step:
            self._tagged_in = self._open_step

    def _platform(self) -> dict[str, str]:
        return describe_platform(self.device)

    def _make_attached(self, objects: Mapping[str, Any]) -> TorchAttached:
        return TorchAttached(objects, self._whole, self.device)

    def _refuse(self, text: str) -> None:
        self._promise.refuse(text)

    def attach(self, **objects: Any) -> None:
        """Make these the run's state, once, and restore them if there is a checkpoint. Collective.

        Each is a tensor, a container, a generator, or has `state_dict` and `load_state_dict`. The ranks' tensors
        must be equal. The gradients that are summed are those of the parameters among them, at any depth.
        """
        super().attach(**objects)
        assert self._attached is not None
        self._first_step, self._is_restored = self.progress.step, self.progress.resumed
        self._is_sharded = self._attached.is_sharded
        if self._deals_round_robin:
            _c.deal_round_robin(self._handle)
        saves = self.options.run_dir is not None
        self._checks = Checks(self._attached, self.comm, self._promise, saves, self._uncut, self._undo)
        self._step_start = preemption.StepStart(self._attached) if saves else None
        models = self._attached.models.values()
        copies = copies_among(models, member_ids(*self._attached.optimizers.values()))
        gradients = GradientSum(self._checks.parameters, self.comm, self._sum_order, models, copies)
        self._parts = Parts(
            self.comm,
            self.device,
            self._seeds,
            gradients,
            Tally(self.comm),
            self._checks,
            self.keep_alive,
            self._trace_sum,
        )
        if self._is_restored:
            stored, own = self._stored_options, Options.for_run()
            others = {
                name: (old, self.options[name])
                for name, old in stored.items()
                if name in self.options and name not in own
            }
            self._checks.follow_options(
                self._changed_options, {name: pair for name, pair in others.items() if pair[0] != pair[1]}
            )
        for scaler in self._attached.scalers:
            # A scaler starts at its first scale(), which a rank with no micro-batch never calls.
            scaler.scale(torch.ones((), device=self.device))
        self._has_read_progress = False

    def steps(
        self, dataset: Any, *, shuffle: bool = True, progress: bool = False, **loading: Any
    ) -> Iterator[Step]:
        """The steps that remain. Between them the run saves and stops when it is time. Collective.

        `dataset` has an index, or is a `Blend`, or is iterable: a stream, which every rank reads whole.
        `loading` goes to a DataLoader: `num_workers`, `collate_fn`, `pin_memory` and so on. With `progress`,
        rank 0 shows a bar on a terminal, and otherwise a line every `log_interval`.
        """
        with self.comm.together("checking the data set"):
            if not is_stream(dataset):
                dataset_size(dataset)
            if self._attached is None:
                raise StateError("the run has no model; call run.attach(model=..., optimizer=...) first")
        may_be_guarded = self._has_read_progress
        self._settle_abandoned_step(goes_on=True)
        self._close_order()
        torch.set_num_threads(self.options.threads)
        if self.device.type == "cpu" and self.rank == 0 and (advice := _c.thread_advice(self._handle)):
            _log.warning("%s", advice)
        return self._iterate(dataset, shuffle, progress, loading, may_be_guarded)

    def _care(self, may_read_twice: bool = True) -> Care:
        """A state of the data's own harms only a resume, or a job of several ranks."""
        saves, now = self.options.run_dir is not None, self.progress
        matters = may_read_twice and (saves or self.world_size > 1 or now.resumed)
        return Care(self._promise.refuse, matters, saves and self.options.trace, outlasts=self._signals)

    def _positions(self) -> Iterator[int]:
        """Where the steps to come will begin, if the options stay as they are."""
        now, skipped = self.progress, set(self.options.skip_steps or ())
        indices = itertools.count(now.step) if now.total_steps is None else range(now.step, now.total_steps)
        positions = itertools.accumulate(itertools.repeat(1), self.schedule.advance, initial=now.samples)
        return (position for index, position in zip(indices, positions, strict=False) if index not in skipped)

    def _open_order(self, dataset: Any, shuffle: bool, loading: Mapping[str, Any]) -> Order:
        assert self._attached is not None
        total, last = self.progress.total_steps, self._order and self._order.stream
        care = self._care()._replace(
            rereads=not is_stream(dataset)
            and (
                total is None
                or isinstance(dataset, Blend)
                or total > self.schedule.count_steps(0, len(dataset))
            )
        )
        self._order = Order(
            last if last and last.source is dataset else dataset,
            self.key,
            self.schedule,
            self.comm,
            shuffle=shuffle,
            device=self.device,
            round_robin=self._deals_round_robin,
            fillers=self._is_sharded,
            allow_change=self.options.allow_change or (),
            care=care,
            **loading,
        )
        self._order.carry_on_from(
            Record(
                self.progress.samples,
                self._stages,
                self._known_dataset,
                self._set_stages,
                self._attached.stream,
            )
        )
        return self._order

    def _close_order(self) -> None:
        if self._order is not None:
            self._order.close()

    def _load(self, order: Order, index: int, batch: Batch) -> list[Any]:
        if not order.expects(batch.position):
            order.expect(self._positions())  # The run has not gone as foreseen.
        try:
            readings = order.read(batch, f"step {index}")
        except EndedError:
            self._cancel_step()
            if (
                self.options.run_dir is not None
                and self.progress.step > self._first_step
                and not self.progress.saved
            ):
                self.save()
            raise
        for number, reading in zip(batch.microbatches, readings[: batch.local_count], strict=True):
            _trace.samples(self._handle, batch.positions(number).start, reading.digest)
        return [reading.batch for reading in readings]

    def _without_fillers(self, shared: Callable[[], int]) -> contextlib.AbstractContextManager[None]:
        """`shared` gives how many batches the ranks are sharing at the moment."""
        if self._is_sharded or self.world_size == 1:
            return contextlib.nullcontext()
        return refusing_sharded_calls(self._promise, lambda: shared() % self.world_size > 0)

    def _microbatches_in_pass(self) -> int:
        step = self._open_step
        return step.num_microbatches if step and (self._parts.is_inside or self._parts.is_gathering) else 0

    def _iterate(
        self, dataset: Any, shuffle: bool, shows: bool, loading: Mapping[str, Any], may_be_guarded: bool
    ) -> Iterator[Step]:
        with contextlib.ExitStack() as on_leaving:
            on_leaving.callback(self._leave_loop)
            on_leaving.enter_context(self._without_fillers(self._microbatches_in_pass))
            order = on_leaving.enter_context(self._open_order(dataset, shuffle, loading))
            order.expect(self._positions())
            if bar := ProgressBar(self.progress) if shows and self.rank == 0 else None:
                on_leaving.callback(bar.close)
            while fields := self._begin_step():
                step = Step(fields, self._parts, self._load(order, fields[0], Batch(*fields[1])))
                self._open_step = self._parts.current = step
                self._checks.begin_step(self._is_restored, may_be_guarded)
                if self._step_start:
                    self._step_start.note(self._checks.parameters())
                self._seeds.step(step.index)
                yield step
                self._finish_step(step)
                if bar:
                    bar.update(step.index + 1, step.metrics, step.logs)
            if bar:
                bar.close(self.progress)
        self._seeds.end(self.progress.step)

    def _finish_step(self, step: Step) -> None:
        self._parts.check_between_passes()
        self._parts.current = None
        self.log(**step.metrics)
        if "loss" in step.metrics:
            _trace.loss(self._handle, step.metrics["loss"])
        self._checks.end_step()
        if self._attached and self._order and self._order.stream:
            self._attached.stream = self._order.stream.state_dict()
        self._end_step()

    def _leave_loop(self) -> None:
        super()._leave_loop()
        if self._open_step is not None and self._last_progress is None and self._pid == os.getpid():
            # An error may be on its way out. Any other comes again when the step is settled.
            with contextlib.suppress(Exception):
                self._checks.note_leaving()

    def _settle_abandoned_step(self, goes_on: bool = False, is_closing: bool = False) -> None:
        """Count the step in which the loop was left, or take it back. Collective.

        For a script that `goes_on` with more steps, it counts if it has updated the weights. To be saved, it must
        be whole or not begun, on every rank.
        """
        if (step := self._open_step) is None:
            return
        self._parts.check_between_passes()
        self._parts.current = None
        counts, fault = self._checks.has_updated, None
        if not goes_on:
            counts, fault = self._checks.judge_left_step(step.index, allows_changes=not is_closing)
            votes = self.comm.any_bits(1 << counts | bool(fault) << 2, "leaving the loop without run.stop()")
            fault = fault or (None if votes == 1 << counts else "at another point on another rank")
        if fault:
            self._promise.refuse(
                f"the loop was left {fault}, so nothing more was saved; "
                "use run.stop() in place of break, which finishes the step and saves"
            )
            if not is_closing:
                raise self._left_unsaved()
        elif counts:
            self._finish_step(step)
        else:
            self._cancel_step()

    def _trace_sum(self, turn: int) -> None:
        for number, term in enumerate(self._parts.gradients.digest_terms()):
            _trace.gradient_term(self._handle, f"{turn}.{number}", term)

    def _before_update(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if self._open_step is not None:
            if is_ours := self._checks.updates_our_parameters(optimizer):
                self._parts.check_between_passes()
                if self._tagged_in is self._open_step:
                    self._promise.refuse(
                        "run.save(tag=...) saves at the step's end, so the tag would name weights that are one update "
                        "past those evaluated; evaluate and tag after optimizer.step()"
                    )
                self._trace_hyperparameters()
            self._checks.before_update(optimizer, is_ours)

    def _after_update(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if self._open_step is not None:
            self._checks.after_update(optimizer)

    def evaluate(
        self,
        dataset: Any,
        measure: Callable[[Any], Mapping[str, Any]],
        *,
        batch_size: int | None = None,
        sums: Iterable[str] = (),
        **loading: Any,
    ) -> Metrics:
        """The means of `measure(batch)` over each sample of `dataset`, once. Collective.

        A value is a mean over its batch, or a pair of a mean and its weight, such as a number of tokens. The
        attached modules are in eval mode, without gradients, and training's random numbers are not disturbed.
        With a sharded model, a rank that has one batch fewer measures the first batch too, and drops the result.

        The values that `sums` names are tensors of one shape, such as a confusion matrix, or numbers. They are added
        up into the result's `sums`, on the CPU: integers as int64, and floats as float64.

        If a signal or the time limit asks a run that saves to stop while over four seconds of this remain, and the
        step has not changed the state yet, the run saves, and this raises `SystemExit(EXIT_STOPPED)`. A resume begins
        that step again. Otherwise the stop waits for the step's end. A change is seen by the tensors' versions and a
        few of their values, so make none through `.data` to only some weights between a step's start and this call.
        """
        with self._reading(dataset, batch_size, loading) as reading:
            return self._evaluator.evaluate(reading, measure, sums)

    def predict(
        self, dataset: Any, compute: Callable[[Any], Any], *, batch_size: int | None = None, **loading: Any
    ) -> Any:
        """The outputs of `compute(batch)`, joined in the order of `dataset`, on every rank's CPU. Collective.

        An output is a tensor or an array with a row for each sample, a list with an item for each, such as a text, or
        a dict or a tuple of those. Arrays come back as tensors. In all else it runs as `evaluate` does.
        """
        with self._reading(dataset, batch_size, loading) as reading:
            return self._evaluator.predict(reading, compute)

    @contextlib.contextmanager
    def _reading(self, dataset: Any, batch_size: int | None, loading: Mapping[str, Any]) -> Iterator[Reading]:
        with self.comm.together("checking the data set to evaluate"):
            dataset_size(dataset)
            width = self.schedule.micro_batch_size if batch_size is None else batch_size
            if width < 1:
                raise InvalidError(f"batch_size is {batch_size}; give 1 or more")
            if self._open_step is not None:
                self._parts.check_between_passes()
        if self._attached is not None:
            self._checks.buffers.settle()
            self._checks.compiled.listen()
        lookout = preemption.Lookout(
            self.comm,
            lambda: _c.stop_is_urgent(self._handle),
            self._stop_at_once,
            lambda: _c.advance_save(self._handle),
        )

        def before_turn(turn: int, turns: int) -> None:
            self.keep_alive()
            if self._step_start and self._open_step:
                lookout.before_turn(turn, turns)

        self._evaluated_in = self._open_step
        models = [] if self._attached is None else list(self._attached.models.values())
        reading = Reading(dataset, width, loading, models, self._is_sharded, before_turn)
        with self._without_fillers(lambda: reading.batches):
            yield reading

    def _stop_at_once(self) -> None:
        """Take the step back, save and leave, unless the step has changed the state. Collective."""
        start, step = self._step_start, self._open_step
        assert start is not None
        assert step is not None
        can_go_back = self._in_loop and not self._checks.has_updated and start.is_unchanged()
        if self.comm.any(not can_go_back, "stopping in an evaluation"):
            if self.rank == 0:
                preemption.tell_of_delay(step.index)
            _c.wait_for_save(self._handle)  # The kill may come before the step's end.
            return
        start.in_its_modes(lambda: _c.stop_if_urgent(self._handle))
        if reason := self.progress.stop_reason:
            self._parts.current, self._saves_after_step, self._wants_finish = None, False, False
            self._cancel_step()
            if self.rank == 0:
                preemption.tell_of_stop(step.index, reason)
            raise SystemExit(EXIT_STOPPED)

    def _wind_down(self, failed: bool) -> None:
        self._close_order()
        if failed:
            return
        if self._open_step is not None:
            self._parts.check_between_passes()
        if self.options.run_dir is None:
            if self._open_step is not None and not self.options.allow_drift:
                self._checks.compare_replicas()
            return
        with self._checks.as_left() if self._open_step is not None else contextlib.nullcontext():
            self._settle_abandoned_step(is_closing=True)
            if self._open_step is None and self.progress.step > self._first_step and not self.progress.saved:
                self.save()

    def _after_closing(self) -> None:
        self._undo.close()
