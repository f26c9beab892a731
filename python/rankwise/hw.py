"""GPUs, CPU topology, and binding each rank near its GPU. Nothing here initialises CUDA."""

import os
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from rankwise._core import hw as _c
from rankwise.errors import InvalidError

__all__ = ["Binding", "Gpu", "Gpus", "NumaNode", "Plan", "Strategy", "Topology", "Verdict", "bind", "gpus"]

Strategy = Literal["exclusive", "node", "socket", "none"]
_Path = str | os.PathLike[str]


class Gpu(NamedTuple):
    """A GPU, or a MIG instance of one. None stands for what is unknown."""

    vendor: str
    name: str | None
    uuid: str | None
    pci_address: str | None
    architecture: str | None
    memory_bytes: int | None
    compute_capability: tuple[int, int] | None
    fp8: bool | None
    links: int | None
    """Active NVLink or XGMI links."""
    mig_enabled: bool
    is_mig_instance: bool
    problem: str | None
    """Why this process cannot use it."""


class Verdict(NamedTuple):
    """Yes, no or unknown (None), with the reason. Only yes is true."""

    usable: bool | None
    reason: str

    def __bool__(self) -> bool:
        return self.usable is True


class Gpus(NamedTuple):
    """A machine's GPUs."""

    visible: tuple[Gpu, ...]
    """What the visible-device variables leave, indexed by CUDA or HIP ordinal."""
    installed: tuple[Gpu, ...]
    source: str
    """Where the list came from, or why it is empty."""
    driver_version: str | None
    cuda_version: int | None
    """The driver's, as 1000 * major + 10 * minor."""
    peer_to_peer: Verdict
    infiniband: Verdict
    warnings: tuple[tuple[str, str], ...]
    """Each message with its remedy."""

    @property
    def names(self) -> list[str | None]:
        """The visible GPUs' names."""
        return [gpu.name for gpu in self.visible]

    @property
    def fp8(self) -> bool:
        """Whether there is a visible GPU, and every one is known to compute in FP8."""
        return bool(self.visible) and all(gpu.fp8 for gpu in self.visible)


class NumaNode(NamedTuple):
    """A bank of memory, and the CPUs near it."""

    number: int
    memory_bytes: int
    cpu_list: str
    is_gpu_memory: bool


class Binding(NamedTuple):
    """Where one rank runs."""

    local_rank: int | None
    gpu_ordinal: int | None
    gpu_address: str | None
    cpus: tuple[int, ...]
    numa_nodes: tuple[int, ...]
    core_count: int
    threads: int
    """How many compute threads fit beside the other ranks."""
    shares_cores: bool
    far_from_gpu: bool
    outcome: str
    """From `bind`: "bound", "kept" (the launcher's), "unbound" or "refused". In a plan: "planned"."""


def _encode(path: _Path | None) -> bytes | None:
    return None if path is None else os.fsencode(path)


def _make_gpus(fields: tuple[Any, ...]) -> Gpus:
    visible, installed, *driver, peer_to_peer, infiniband, warnings = fields
    lists = tuple(map(Gpu._make, visible)), tuple(map(Gpu._make, installed))
    return Gpus._make((*lists, *driver, Verdict(*peer_to_peer), Verdict(*infiniband), warnings))


def gpus(*, nvml_library: _Path | None = None, root: _Path | None = None) -> Gpus:
    """Ask NVML, and then AMD's files in sysfs (under `root`, if given). No GPU is a normal answer."""
    return _make_gpus(_c.list_gpus(_encode(nvml_library), _encode(root)))


class Plan:
    """A `Binding` for each local rank, from `Topology.plan`."""

    def __init__(self, handle: object, ranks: tuple[Binding, ...]) -> None:
        self._handle = handle
        self.ranks = ranks

    def __len__(self) -> int:
        return len(self.ranks)

    def __iter__(self) -> Iterator[Binding]:
        return iter(self.ranks)

    def __getitem__(self, local_rank: int) -> Binding:
        return self.ranks[local_rank]

    def __repr__(self) -> str:
        return f"<Plan for {len(self)} ranks>"

    def apply(self, local_rank: int) -> None:
        """Bind every thread of this process as that rank. Raises `PlatformError` if the system refuses."""
        _c.apply_plan(self._handle, local_rank)


class Topology:
    """This machine, one recorded by `lstopo FILE.xml`, or a `synthetic` one like "package:2 core:8 pu:2".

    `cpus` are the job's, as numbers or as text like "0-15,64-79"; by default, all that are allowed.
    """

    is_this_machine: bool
    cpu_model: str | None
    socket_count: int
    core_count: int
    cpu_count: int
    allowed_cpu_list: str

    def __init__(
        self,
        xml: _Path | None = None,
        *,
        synthetic: str | None = None,
        cpus: str | Iterable[int] | None = None,
    ) -> None:
        cpu_list = cpus if cpus is None or isinstance(cpus, str) else ",".join(map(str, cpus))
        self._handle, fields = _c.load_topology(_encode(xml), synthetic, cpu_list)
        self.is_this_machine, self.cpu_model, self.socket_count, self.core_count, self.cpu_count = fields[:5]
        self.allowed_cpu_list, numa_nodes, gpu_fields = fields[5:]
        self.numa_nodes = tuple(map(NumaNode._make, numa_nodes))
        self.gpus = _make_gpus(gpu_fields)

    def __repr__(self) -> str:
        return f"<Topology of {self.core_count} cores and {len(self.gpus.visible)} visible GPUs>"

    def plan(self, ranks: int | None = None, strategy: Strategy | None = None) -> Plan:
        """Share the machine among `ranks` local ranks, by default one for each GPU. It binds nothing."""
        if ranks == 0:  # To the library, that means the default.
            raise InvalidError("cannot plan for 0 ranks; give at least 1, or None for one for each GPU")
        handle, bindings = _c.create_plan(self._handle, ranks or 0, strategy)
        return Plan(handle, tuple(map(Binding._make, bindings)))


def bind(
    local_rank: int | None = None,
    local_world_size: int | None = None,
    *,
    strategy: Strategy | None = None,
    again: bool = False,
    override_launcher: bool = False,
) -> Binding:
    """Find this rank's GPU, and bind the process near it.

    The local rank and size default to the launcher's, and the strategy to RANKWISE_BIND or "exclusive".
    Later calls only repeat the first one's answer, unless they ask `again`. A launcher's own binding is
    kept unless `override_launcher` is set, and a system that forbids binding is only a warning.
    """
    rank = -1 if local_rank is None else local_rank
    size = -1 if local_world_size is None else local_world_size
    return Binding._make(_c.bind(strategy, rank, size, again, override_launcher))
