"""Where sums run beside the backward pass: on a thread for the host's memory, and on a stream for a GPU's."""

from __future__ import annotations

import contextlib
import datetime
import queue
import threading
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from rankwise.comm import Comm, Messages
from rankwise.errors import CommError, Error, StateError
from rankwise.torch import gpu
from rankwise.torch.distributed import bound_device
from rankwise.torch.transport import GlooTransport

Job = Callable[[], object]
_CPU = torch.device("cpu")
_TAG, _PATIENCE_S = 1, 1.0


class Lane:
    """Runs jobs in the order given, which every rank must keep. This one runs each at once."""

    overlaps = False
    on_device = False
    """Whether torch's operations carry the sums out, in place of the library's kernels and `comm`."""
    group: Any = None
    """The process group that they then send over."""

    def __init__(self, comm: Comm, device: torch.device, on_device: bool = False) -> None:
        self.comm, self.device, self.on_device = comm, device, on_device

    def submit(self, job: Job) -> None:
        """The job holds on to the memory that it uses."""
        job()

    def wait(self) -> None:
        """Have what follows come after the jobs so far, and raise the failure of any."""


class _SecondChannel:
    """The same connections under another tag, so that the first stays free for the script and the run."""

    def __init__(self, first: GlooTransport) -> None:
        self.name, self.rank, self.size, self.slice_bytes = (
            first.name,
            first.rank,
            first.size,
            first.slice_bytes,
        )
        self._first, self.is_open = first, True

    def exchange(self, sends: Messages, receives: Messages, timeout_s: float) -> None:
        self._first.exchange(sends, receives, timeout_s, _TAG)

    def abandon(self, reason: str) -> None:
        if self.is_open:
            self._first.give_up(reason)

    def close(self, together: bool) -> None:
        """The connections are the first channel's."""


class _ThreadLane(Lane):
    overlaps = True

    def __init__(self, comm: Comm, transport: GlooTransport) -> None:
        self._channel, self._first, self._transport = _SecondChannel(transport), comm, transport
        super().__init__(comm.beside(self._channel), _CPU)
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._unfinished, self._progress = 0, threading.Condition()
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._work, name="rankwise-sums", daemon=True)
        self._thread.start()
        transport.on_closing.append(self._stop)

    def _work(self) -> None:
        while job := self._jobs.get():
            try:
                if self._failure is None:
                    job()
            except Exception as error:
                self._failure = self._failure or error
                self.comm.abandon(str(error))
            del job
            with self._progress:
                self._unfinished -= 1
                if not self._unfinished:
                    self._progress.notify()

    def _stop(self, _: bool) -> None:
        """A thread that woke inside gloo while Python exits would abort the process. One that is stuck is left."""
        if self._unfinished:
            self._channel.abandon("it has left in the middle of a sum")
        self._channel.is_open = False
        self._failure = self._failure or StateError("the communicator is closed")
        self._jobs.put(None)
        self._thread.join(_PATIENCE_S)

    def submit(self, job: Job) -> None:
        with self._progress:
            if not self._unfinished:
                self.comm.timeout_s = self._first.timeout_s
            self._unfinished += 1
        self._jobs.put(job)

    def _is_done(self) -> bool:
        with self._progress:
            return self._progress.wait_for(lambda: not self._unfinished or bool(self._failure), _PATIENCE_S)

    def wait(self) -> None:
        while not self._is_done():
            try:
                self._transport.check(_TAG)
            except (Error, TimeoutError) as error:
                self._failure = CommError(
                    f"rank {self.comm.rank} could not finish a sum of gradients: {error}"
                )
        if self._failure is not None:
            raise self._failure


class _StreamLane(Lane):
    """Nothing here holds the host. NCCL's watchdog keeps the deadline."""

    overlaps = True

    def __init__(self, comm: Comm, device: torch.device, transport: GlooTransport) -> None:
        super().__init__(comm, device, True)
        self._stream = torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None
        self._queued: list[Job] = []
        # A group of its own keeps the sums out of the order of FSDP's and the script's collectives.
        self.group = dist.new_group(
            timeout=datetime.timedelta(seconds=comm.timeout_s),
            backend=dist.get_default_backend_for_device(device),
        )
        transport.on_closing.append(self._close)
        # NCCL wants every rank in a group's first operation.
        dist.all_reduce(torch.zeros(1, device=device), group=self.group)

    def _close(self, together: bool) -> None:
        # After a failure, NCCL would wait for operations that no peer will match.
        if together and dist.is_initialized():
            with contextlib.suppress(ValueError):  # It went with an earlier default group.
                dist.destroy_process_group(self.group)

    def submit(self, job: Job) -> None:
        self._queued.append(job)
        if self._stream is not None:
            self._stream.wait_stream(torch.cuda.current_stream(self.device))
        with contextlib.nullcontext() if self._stream is None else torch.cuda.stream(self._stream):
            job()

    def wait(self) -> None:
        if self._queued and self._stream is not None:
            torch.cuda.current_stream(self.device).wait_stream(self._stream)
        self._queued.clear()


def can_sum_on(device: torch.device, comm: Comm) -> bool:
    """Whether every rank has NCCL and a GPU to itself, which NCCL insists on. Collective."""
    name = gpu.identify(device)
    if not name or comm.size == 1:
        return bool(name)
    spans_the_group = isinstance(comm.transport, GlooTransport)
    usable = (
        spans_the_group
        and f"{device.type}:nccl" in dist.get_backend_config()
        and bound_device() in (None, device)
    )
    names = comm.gather(name.encode() if usable else b"", what="choosing where to sum gradients")
    return gpu.are_distinct([name.decode() for name in names])


_lanes: dict[Comm, dict[object, Lane]] = {}


def _kept_lane(comm: Comm, key: object, make: Callable[[GlooTransport], Lane]) -> Lane:
    """Only gloo's connections can carry a second thread's messages."""
    if not isinstance(transport := comm.transport, GlooTransport):
        return Lane(comm, _CPU)
    if comm not in _lanes:
        transport.on_closing.append(lambda _: _lanes.pop(comm))
    lanes = _lanes.setdefault(comm, {})
    if key not in lanes:
        lanes[key] = make(transport)
    return lanes[key]


def host_lane(comm: Comm) -> Lane:
    return _kept_lane(comm, "host", lambda transport: _ThreadLane(comm, transport))


def lane_for(device: torch.device, comm: Comm) -> Lane:
    """The one lane on which `comm` sums the gradients of that device. Collective, the first time."""
    if comm.size == 1 and can_sum_on(device, comm):
        return Lane(comm, device, on_device=True)
    return _kept_lane(
        comm,
        device,
        lambda transport: (
            _StreamLane(comm, device, transport) if can_sum_on(device, comm) else host_lane(comm)
        ),
    )
