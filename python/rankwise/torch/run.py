"""A training run for an unmodified PyTorch model: the same weights, bit for bit, on any number of ranks."""

from __future__ import annotations

import contextlib
import itertools
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from rankwise._core import run as _c
from rankwise._core import run_trace as _trace
from rankwise._core import signals as _signals
from rankwise.auto_resume import AutoResume
from rankwise.comm import Comm
from rankwise.data import MicroBatch
from rankwise.errors import InvalidError, StateError
from rankwise.key import Key
from rankwise.options import Options
from rankwise.run import BaseRun, microbatches_of, resolve_options
from rankwise.schedule import microbatch_range
from rankwise.torch.attached import BufferKeeper, TorchAttached
from rankwise.torch.checks import Checks
from rankwise.torch.distributed import get_world_size, init_process_group, local_device
from rankwise.torch.fingerprint import fingerprint, probes
from rankwise.torch.generators import preserved, seed_all
from rankwise.torch.gradients import Gradients
from rankwise.torch.loader import Loader, dataset_size, to_device
from rankwise.torch.metrics import Metrics, Tally
from rankwise.torch.progress import ProgressBar
from rankwise.torch.scratch import Scratch
from rankwise.torch.settings import Determinism, make_deterministic, pin_blas_threads
from rankwise.torch.step import Step
from rankwise.torch.transport import GlooTransport
from rankwise.torch.workers import shielding_other_loaders

__all__ = ["Run"]

_log = logging.getLogger("rankwise")


class Run(BaseRun):
    """Feeds micro-batches, tree-sums gradients, saves, stops and resumes. docs/pytorch.md is the manual."""

    _attached_type = TorchAttached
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
        if chosen.run_dir is not None and chosen.save_interval is None:
            chosen.set_defaults(save_interval_in_mins=60)
        self._stop_signals = [
            _signals.parse(name) for name in chosen.exit_signal if chosen.exit_signal_handler
        ]
        self._loaders: list[Loader] = []
        with contextlib.ExitStack() as undo:
            make_deterministic(undo, deterministic)
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            pin_blas_threads(undo)
            undo.enter_context(shielding_other_loaders(self._stop_signals))
            self.device = local_device() if device is None else torch.device(device)
            init_process_group("gloo" if self.device.type == "cpu" else None, chosen.timeout)
            alone = get_world_size() == 1
            self._open(
                chosen,
                Comm.single() if alone else Comm(GlooTransport()),
                True,
                tokenizer,
                auto_resume,
            )
            undo.callback(register_optimizer_step_pre_hook(self._before_update).remove)
            undo.callback(register_optimizer_step_post_hook(self._after_update).remove)
            self._undo = undo.pop_all()
        self.scratch = Scratch(self.device)
        self._first_step = 0
        self._tally = Tally(self.comm)
        self._gradients: Gradients | None = None
        torch.set_num_threads(self.options.threads)
        seed_all(self.key.fold("rankwise.start"), self.device)

    def attach(self, **objects: Any) -> None:
        """Make these the run's state, once, and restore them if there is a checkpoint. Collective.

        Each is a tensor, a dict, or has `state_dict` and `load_state_dict`. The ranks' tensors must be equal.
        The gradients of the modules' and the optimizers' parameters are the ones that are summed.
        """
        super().attach(**objects)
        assert self._attached is not None
        self._first_step = self.progress.step
        self._checks = Checks(self._attached, self.rank == 0, self.options.run_dir is not None)
        self._buffers = BufferKeeper(self._attached, self.comm)
        for value in objects.values():
            if isinstance(value, torch.amp.GradScaler):
                # A scaler starts at its first scale(), which a rank with no micro-batch never calls.
                value.scale(torch.ones((), device=self.device))

    def steps(
        self, dataset: Any, *, shuffle: bool = True, progress: bool = False, **loading: Any
    ) -> Iterator[Step]:
        """The steps that remain. Between them the run saves and stops when it is time. Collective.

        `loading` goes to a DataLoader: `num_workers`, `collate_fn`, `pin_memory` and so on. With `progress`,
        rank 0 shows a bar on a terminal, and otherwise a line every `log_interval`.
        """
        with self.comm.together("checking the data set"):
            dataset_size(dataset)
            if self._attached is None:
                raise StateError("the run has no model; call run.attach(model=..., optimizer=...) first")
        self._settle_abandoned_step()
        self._close_loaders()
        torch.set_num_threads(self.options.threads)
        if self.device.type == "cpu" and self.rank == 0 and (advice := _c.thread_advice(self._handle)):
            _log.warning("%s", advice)
        return self._iterate(dataset, shuffle, progress, loading)

    def _wanted(self, size: int, shuffle: bool) -> Iterator[MicroBatch | None]:
        """What the steps to come will ask for, so that the loader can read ahead."""
        now, skipped = self.progress, set(self.options.skip_steps or ())
        key, schedule, place = self.key, self.schedule, (self.rank, self.world_size)

        def generate(samples: int) -> Iterator[MicroBatch | None]:
            for index in (
                itertools.count(now.step) if now.total_steps is None else range(now.step, now.total_steps)
            ):
                batch = schedule.batch(samples, *place)
                if index not in skipped:
                    yield from microbatches_of(batch, key, size, shuffle) if batch.local_count else [None]
                samples = batch.end

        return generate(now.samples)

    @contextlib.contextmanager
    def _loading(
        self,
        dataset: Any,
        key: Key,
        wanted: Iterator[MicroBatch | None],
        ahead: int,
        options: Mapping[str, Any],
    ) -> Iterator[Loader]:
        traced = key == self.key and self.options.trace and self.options.run_dir is not None
        loader = Loader(dataset, key, wanted, traced, ahead, self._stop_signals, options)
        self._loaders.append(loader)
        try:
            yield loader
        finally:
            loader.close()
            self._loaders.remove(loader)

    def _close_loaders(self) -> None:
        for loader in self._loaders:
            loader.close()

    def _iterate(
        self, dataset: Any, shuffle: bool, shows: bool, loading: Mapping[str, Any]
    ) -> Iterator[Step]:
        micro, size = self.schedule.micro_batch_size, len(dataset)
        wanted = itertools.chain(probes(dataset), self._wanted(size, shuffle))
        most = -(-self.schedule.max_batch_size // (micro * self.world_size))
        with contextlib.ExitStack() as on_leaving:
            on_leaving.callback(self._leave_loop)
            loader = on_leaving.enter_context(self._loading(dataset, self.key, wanted, most, loading))
            self._set_dataset(size, fingerprint(dataset, shuffle, loader, self.comm, self._checks.warn))
            bar = ProgressBar(self.progress.step, self.progress.total_steps, shows and self.rank == 0)
            on_leaving.callback(bar.close)
            while fields := self._begin_step():
                step = self._open_step = Step(fields, self, loader)
                seed_all(step.key.fold("rankwise.pass", 0), self.device)
                yield step
                self._finish_step(step)
                bar.update(step.index + 1, step.metrics, step.logs)
            bar.close(self.progress)
        seed_all(self.key.fold("rankwise.end", self.progress.step), self.device)

    def _finish_step(self, step: Step) -> None:
        step._check_between_passes()
        self.log(**step.metrics)
        if "loss" in step.metrics:
            _trace.loss(self._handle, step.metrics["loss"])
        self._checks.check_schedulers()
        if step._passes and not step._has_updated:
            self._checks.check_gradients_were_used()
        self._buffers.equalize()
        self._end_step()

    def _settle_abandoned_step(self) -> None:
        """For a program that goes on after a `break`: the step counts if it has changed the weights."""
        if (step := self._open_step) is None:
            return
        step._check_between_passes()
        if step._has_updated:
            self._finish_step(step)
        else:
            self._cancel_step()

    def _current_gradients(self) -> Gradients:
        assert self._attached is not None
        parameters = self._attached.parameters()
        if self._gradients is None or self._gradients.signature != Gradients.sign(parameters):
            self._gradients = None  # Its buffers go before the next are made.
            self._gradients = Gradients(parameters, self.comm)
        return self._gradients

    def _before_update(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        step = self._open_step
        if step is not None and self._checks.updates_our_parameters(optimizer, step._is_inside):
            step._check_between_passes()

    def _after_update(self, *_: Any) -> None:
        if self._open_step is not None and not self._open_step._is_inside:
            self._open_step._has_updated = True

    def evaluate(
        self,
        dataset: Any,
        measure: Callable[[Any], Mapping[str, Any]],
        *,
        batch_size: int | None = None,
        **loading: Any,
    ) -> Metrics:
        """The means of `measure(batch)` over each sample of `dataset`, once. Collective.

        A value is a mean over its batch, or a pair of a mean and its weight, such as a number of tokens. The
        attached modules are in eval mode, without gradients, and training's random numbers are not disturbed.
        """
        with self.comm.together("checking the data set to evaluate"):
            size = dataset_size(dataset)
            width = self.schedule.micro_batch_size if batch_size is None else batch_size
            if width < 1:
                raise InvalidError(f"batch_size is {batch_size}; give 1 or more")
            if self._open_step is not None:
                self._open_step._check_between_passes()
        starts = range(0, size, width)
        leaves = microbatch_range(len(starts), self.rank, self.world_size)
        spans = [range(start, min(start + width, size)) for start in starts[leaves.start : leaves.stop]]
        wanted = (MicroBatch(span.start, list(span)) for span in spans)
        key, tally = self.key.fold("rankwise.evaluate"), Tally(self.comm)
        with self._evaluating(), self._loading(dataset, key, wanted, 0, loading) as loader:
            for span in spans:
                self.keep_alive()
                ((batch, _),) = loader.take(1)
                seed_all(key.fold(span.start), self.device)
                tally.next_leaf()
                tally.record_all(measure(to_device(batch, self.device)), len(span))
        return tally.finish(len(starts), leaves, True)

    @contextlib.contextmanager
    def _evaluating(self) -> Iterator[None]:
        models = self._attached.modules if self._attached is not None else []
        modes = [(module, module.training) for model in models for module in model.modules()]
        if models:
            self._buffers.equalize()
        try:
            for model in models:
                model.eval()
            with torch.no_grad(), preserved(self.device):
                yield
        finally:
            for module, training in modes:
                module.training = training

    def _wind_down(self, failed: bool) -> None:
        with self._undo:
            self._close_loaders()
            if failed:
                return
            step = self._open_step
            if step is not None:
                step._check_between_passes()
            if self.options.run_dir is None:
                return
            if step is not None and step._passes:
                # Part of the loop's body may not have run, such as the scheduler's step.
                self._checks.warn(
                    f"The loop was left in the middle of step {step.index}, so nothing more was saved; "
                    "run.stop() finishes the step and saves."
                )
            elif self.progress.step > self._first_step and not self.progress.saved:
                self._cancel_step()
                self.save()
