"""Two ranks on a pretended host with four GPUs check what torch is asked for. gloo stands in for NCCL."""

import contextlib
import os
from types import SimpleNamespace
from unittest import mock

import torch
import torch.distributed as dist

import rankwise.torch as rwt
from rankwise.torch.gradients.lanes import can_sum_on
from rankwise.torch.run.ranks import join

NCCL = "cpu:gloo,cuda:nccl"
start_group = dist.init_process_group


def cuda(number):
    return torch.device("cuda", number)


@contextlib.contextmanager
def host(variables, buses=(0, 1, 2, 3)):
    """Yields the current GPU, and the backend and device that the group was made with."""
    seen = SimpleNamespace(current=0, backend="gloo", bound=None)

    def init_process_group(backend, device_id=None, **options):
        seen.backend, seen.bound = backend, device_id
        start_group("gloo", **options)

    def properties(device):
        address = {"pci_domain_id": 0, "pci_bus_id": buses[device.index], "pci_device_id": 0}
        return SimpleNamespace(uuid=f"GPU-{device.index}", **address)

    gpus = {
        "is_available": lambda: True,
        "device_count": lambda: len(buses),
        "current_device": lambda: seen.current,
        "set_device": lambda device: setattr(seen, "current", device.index),
        "get_device_properties": properties,
    }
    group = {"init_process_group": init_process_group, "get_backend_config": lambda: seen.backend}
    with (
        mock.patch.multiple(torch.cuda, **gpus),
        mock.patch.multiple(dist, is_nccl_available=lambda: True, **group),
        mock.patch.dict(os.environ, {name: str(value) for name, value in variables.items()}),
    ):
        yield seen
        dist.barrier()
        dist.destroy_process_group()


def joined(device=None):
    """The run's device, and whether its gradients would be summed there."""
    with contextlib.ExitStack() as after_closing:
        chosen, comm = join(device, 100, after_closing)
        with comm:
            return chosen, can_sum_on(chosen, comm)


def launched_by_mpirun(rank, job):
    # The ranks are dealt out in another order than the GPUs, and no LOCAL_RANK says so.
    numbers = {"RANK": rank, "SIZE": 2, "LOCAL_RANK": 1 - rank, "LOCAL_SIZE": 2}
    mpirun = {f"OMPI_COMM_WORLD_{name}": number for name, number in numbers.items()}
    mpirun["PMIX_NAMESPACE"] = job
    own, asked = cuda(1 - rank), cuda(2 + rank)
    for device, buses, expected, with_nccl in [
        (None, (0, 1, 2, 3), own, True),
        ("cuda", (0, 1, 2, 3), own, True),
        (asked, (0, 1, 2, 3), asked, True),
        (None, (0,), cuda(0), False),
        (cuda(3), (0, 1, 2, 3), cuda(3), False),
        (None, (7, 7), own, False),  # Two MIG slices of one card.
    ]:
        with host(mpirun, buses) as seen:
            for _ in range(2):
                assert joined(device) == (expected, with_nccl)
            assert seen.current == expected.index
            assert (seen.backend, seen.bound) == ((NCCL, expected) if with_nccl else ("gloo", None))
    with host(mpirun) as seen:
        assert joined("cpu") == (torch.device("cpu"), False)
        assert (seen.backend, seen.bound) == ("gloo", None)
    with host(mpirun) as seen:
        assert rwt.init_process_group("nccl")
        assert (seen.backend, seen.bound) == ("nccl", own)


def with_a_group_that_is_up(rank, directory):
    one_task = {"SLURM_JOB_ID": 5, "SLURM_STEP_ID": 0, "SLURM_PROCID": 0, "SLURM_LOCALID": 0}
    one_task |= {"SLURM_NTASKS": 1, "SLURM_STEP_NUM_TASKS": 1}
    for number, variables in enumerate([{}, one_task, {"RANK": "junk", "WORLD_SIZE": 2}]):
        with host(variables) as seen:
            start_group("gloo", f"file://{directory}/{number}", rank=rank, world_size=2)
            assert (joined(), seen.current) == ((cuda(rank), False), rank)
            seen.backend = NCCL
            assert (joined(cuda(2 + rank)), seen.current) == ((cuda(2 + rank), True), 2 + rank)
            assert joined("cuda") == (cuda(2 + rank), True)
            with mock.patch.object(dist.ProcessGroup, "bound_device_id", cuda(3 - rank)):
                assert rwt.local_device() == cuda(3 - rank)
            with mock.patch("rankwise.torch.gradients.lanes.bound_device", lambda: cuda(3 - rank)):
                assert joined(cuda(rank)) == (cuda(rank), False)


def main(rank, directory):
    launched_by_mpirun(rank, directory)
    with_a_group_that_is_up(rank, directory)


if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, (os.getcwd(),), nprocs=2, start_method="fork")
