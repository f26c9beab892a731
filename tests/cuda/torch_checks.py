"""The PyTorch checks of scripts/test-gpu, which need no pytest. Run it alone, or on several ranks.

On the driver's double, CPU tensors pass for CUDA ones and gloo for NCCL, and graphs are left out.
"""

import argparse
import ctypes
import datetime
import functools
import itertools
import math
import os
import shutil
import sys
import tempfile
import time
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import rankwise as rw
import rankwise.torch as rwt
from rankwise import cuda
from rankwise.errors import CommError, InvalidError
from rankwise.torch import fill, gpu, tensors
from rankwise.torch.gradients import lanes
from rankwise.torch.gradients.device import DeviceMemory
from rankwise.torch.gradients.flat import Dealing, FlatSum
from rankwise.torch.gradients.lanes import Lane, lane_for
from rankwise.torch.tensors import raw_bytes, tensor_digest, type_name

FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
KEY = rw.Key(7)


def pass_cpu_tensors_for_cuda_ones(number):
    driver = ctypes.CDLL(os.environ["RANKWISE_CUDA_DRIVER"])
    kept = {}

    def adopt(kind, *fields, owner, **more):
        storage = owner.untyped_storage()
        if storage.data_ptr() not in kept:
            kept[storage.data_ptr()] = storage  # Its address must never come back as the host's.
            driver.double_adopt(ctypes.c_void_p(storage.data_ptr()), ctypes.c_size_t(storage.nbytes()))
        return kind(*fields, owner=owner, **more)

    tensors.GpuTensor = functools.partial(adopt, cuda.GpuTensor)
    tensors.DeviceArray = functools.partial(adopt, cuda.DeviceArray)
    gpu.current_stream = lambda device: cuda.Stream()
    gpu.has_kernels_for = lambda device: True
    gpu.identify = lambda device: f"GPU-{number}"
    dist.get_backend_config = lambda: "cpu:nccl"
    return kept


def assert_same_bits(tensor, expected):
    assert raw_bytes(tensor).tobytes() == np.ascontiguousarray(expected).tobytes()


def expect_error(kinds, function, *arguments):
    try:
        function(*arguments)
    except kinds as error:
        return str(error)
    raise AssertionError(f"{function} did not raise {kinds}")


def dropped_on_the_cpu(key, x, p):
    name = type_name(x.dtype)
    values = raw_bytes(x).view("uint16" if name == "bfloat16" else name).reshape(x.shape)
    return rw.random.dropout(key, values, p, dtype=name)


def draws(device):
    shard = rw.Mesh({"tp": 4}).shard((37, 100), [rw.Shard(1)], rank=3)
    for dtype in FLOATS:
        for name, parameters in ("uniform", (-1, 2)), ("normal", (0, 0.02)), ("truncated_normal", (0, 1)):
            out = torch.empty(shard.local_shape[::-1], dtype=dtype, device=device).t()
            fill.fill(fill.Draw(name, parameters, KEY, shard), out)
            assert_same_bits(out, getattr(rw.random, name)(KEY, shard, *parameters, dtype=type_name(dtype)))
    fill.fill(fill.Draw("normal", (), KEY, None), torch.empty(0, device=device))


def dropout_under_autograd(device):
    for dtype in FLOATS:
        for key in KEY, rwt.key_tensor(KEY, device):
            x = torch.randn(33, 70, dtype=dtype, device=device, requires_grad=True)
            y, gradient = rwt.dropout(x, 0.3, key=key), torch.randn_like(x)
            assert_same_bits(y, dropped_on_the_cpu(KEY, x, 0.3))
            assert_same_bits(torch.autograd.grad(y, x, gradient)[0], dropped_on_the_cpu(KEY, gradient, 0.3))


def the_current_stream(device):
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(1 << 20, device=device)
        torch.cuda._sleep(10**8)
        y = rwt.dropout(x.add_(1), 0.5, key=KEY)
        assert_same_bits(y, dropped_on_the_cpu(KEY, x, 0.5))


def compiled_dropout(device):
    def twice(x):
        return rwt.dropout(x * 2, 0.25)

    x = torch.ones(1000, device=device, requires_grad=True)
    for mode in "default", "reduce-overhead":
        torch.compiler.reset()
        results = []
        for function in twice, torch.compile(twice, mode=mode, fullgraph=True):
            torch.manual_seed(1)
            for _ in range(4):
                torch.compiler.cudagraph_mark_step_begin()
                y = function(x)
                results.append(y.detach().cpu())
                assert torch.equal(torch.autograd.grad(y.sum(), x)[0].cpu(), results[-1])
        assert not torch.equal(results[-1], results[-2])
        if mode == "default":
            assert all(map(torch.equal, results[:4], results[4:]))


def graphs(device):
    x, key = torch.ones(1000, device=device), rwt.key_tensor(KEY, device)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        keyed, unkeyed = rwt.dropout(x, 0.5, key=key), rwt.dropout(x, 0.5)
        assert "every replay" in expect_error(InvalidError, lambda: rwt.dropout(x, 0.5, key=KEY))
    seen = []
    for replay in range(2):
        key.copy_(rwt.key_tensor(KEY.fold(replay)))
        graph.replay()
        assert_same_bits(keyed, dropped_on_the_cpu(KEY.fold(replay), x, 0.5))
        seen.append(unkeyed.clone())
    assert not torch.equal(*seen)


def timers(device):
    timed = rw.Timers()
    gpu.time_on_gpu(timed, device)
    timed("work").start()
    rwt.dropout(torch.ones(1000, device=device), 0.5)
    timed("work").stop()
    assert timed("work").elapsed() > 0


def timers_beside_a_graph(device):
    x = torch.ones(1000, device=device)
    for synchronize in False, True:
        timed, graph = rw.Timers(), torch.cuda.CUDAGraph()
        gpu.time_on_gpu(timed, device, synchronize=synchronize)
        with torch.cuda.graph(graph):
            timed("captured").start()
            y = x * 2
            timed("captured").stop()
        graph.replay()
        assert y.sum().item() == 2000
    side = torch.cuda.Stream()
    timed("elsewhere").start()
    with torch.cuda.stream(side):
        torch.cuda._sleep(10**8)
    timed("elsewhere").stop()
    assert side.query()


def leaf_pieces(leaf, elements, dtype):
    """Values of mixed size, with gaps, zeros of both signs, subnormals, infinities and NaNs with payloads."""
    random = np.random.default_rng(leaf)
    values = random.standard_normal(elements) * 10.0 ** random.integers(-3, 4, elements)
    odd = np.array([0.0, -0.0, -0.0, 1e-40, math.inf, -math.inf, -math.nan, 0.0])
    odd.view(np.uint64)[-1] = 0x7FFC_4000_0000_0000
    values = np.where(random.random(elements) < 0.03, random.choice(odd, elements), values)
    values[:2] = -0.0
    kinds = [dtype] if dtype == torch.float64 else [torch.float32, torch.bfloat16, torch.float16]
    cuts = [0, *sorted(random.integers(0, elements + 1, 2).tolist()), max(elements - 3, 0)]
    return [
        (start, torch.from_numpy(values[start:stop]).to(kinds[random.integers(len(kinds))]))
        for start, stop in zip(cuts, cuts[1:], strict=False)  # noqa: RUF007
        if start < stop and random.random() < 0.8
    ]


def sum_on(lane, dealing, total, elements, dtype):
    summer = FlatSum(elements, dtype, lane, dealing)
    batch = rw.Schedule(global_batch_size=total).batch(0, lane.comm.rank, lane.comm.size, dealing.round_robin)
    result = summer.empty(elements)
    summer.begin(batch, result)
    for leaf in batch.microbatches:
        pieces = [summer.piece(at, piece.to(lane.device)) for at, piece in leaf_pieces(leaf, elements, dtype)]
        lane.submit(functools.partial(summer.add, pieces))
    lane.submit(functools.partial(summer.finish_with, []))
    lane.wait()
    return result


def sums(device):
    dealings = Dealing(), Dealing(round_robin=True), Dealing(True, True)
    kinds = (1001, torch.float32), (5, torch.float32), (130, torch.float64)
    with rwt.process_group_comm() as comm:
        ours, host = lane_for(device, comm), Lane(comm, torch.device("cpu"))
        assert ours.on_device
        if comm.size == 1:  # It needs no side stream, but that is all of it that one GPU can try.
            ours = lanes._StreamLane(comm, device, mock.Mock())
        for dealing, total, kind in itertools.product(dealings, (1, 2, 7, 4 * comm.size, 19), kinds):
            assert_same_bits(
                sum_on(ours, dealing, total, *kind), raw_bytes(sum_on(host, dealing, total, *kind))
            )


def small_net():
    layers = torch.nn.Linear(8, 16), torch.nn.Tanh(), rwt.Dropout(0.2), torch.nn.Linear(16, 1)
    model = torch.nn.Sequential(*layers)
    model.register_buffer("constant", torch.arange(3))
    model.register_buffer("empty", torch.zeros(0, 2))
    model.register_buffer("strided", torch.ones(2, 3, dtype=torch.complex64).t())
    return model


def normalized_net():
    return torch.nn.Sequential(
        *(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU()),
        *(torch.nn.Conv2d(8, 8, 3), torch.nn.BatchNorm2d(8, momentum=0.3), torch.nn.Flatten()),
        *(torch.nn.Linear(128, 16), torch.nn.BatchNorm1d(16, momentum=None), torch.nn.Linear(16, 1)),
    )


def train(device, build, samples, loading, **options):
    """The steps taken, and the digest of the parameters, the buffers and the optimizer."""
    spy = mock.patch.object(DeviceMemory, "add", autospec=True, side_effect=DeviceMemory.add)
    sizes = {"global_batch_size": 20, "micro_batch_size": 4, "train_iters": 6}
    with rwt.Run(seed=1, device=device, **sizes, **options) as run, spy as device_sums:
        assert device.type == "cpu" or torch.cuda.current_device() == device.index
        model = build().to(device)
        optimizer = torch.optim.AdamW(model.parameters())
        run.attach(model=model, optimizer=optimizer)
        steps = 0
        for step in run.steps(samples, **loading):
            for x in step:
                (model(x).square().mean() / step.num_microbatches).backward()
            optimizer.step()
            steps += 1
        assert device_sums.called != ranks_share_a_gpu()
        by_host = sum(
            rw.digests.named_digest(name, tensor_digest(x)) for name, x in model.state_dict().items()
        )
        assert run.digest("model") == by_host % 2**64
        return steps, run.digest()


def train_whole_and_resumed(*script, **loading):
    """scripts/test-gpu compares the digest that this prints between numbers of ranks."""
    with rwt.process_group_comm() as comm:
        directory = comm.gather(tempfile.mkdtemp().encode() if comm.rank == 0 else b"")[0].decode()
        try:
            steps, expected = train(*script, loading, run_dir=f"{directory}/whole")
            assert steps == 6
            # The resume is from the save that was written while the GPU took the next step.
            behind = {"async_save": True, "save_interval": 3}
            assert train(*script, loading, run_dir=f"{directory}/resumed", exit_interval=4, **behind)[0] == 4
            comm.barrier()
            if comm.rank == 0:
                shutil.rmtree(f"{directory}/resumed/checkpoints/step-000000004")
            comm.barrier()
            assert train(*script, loading, run_dir=f"{directory}/resumed") == (3, expected)
            if comm.rank == 0:
                print(f"  weights digest: {expected:016x}")
        finally:
            if comm.rank == 0:
                shutil.rmtree(directory)


def a_resumed_run(device):
    train_whole_and_resumed(device, small_net, torch.from_numpy(rw.random.normal(KEY, (40, 8))))


def sharded_and_serial(device):
    """Whole or sharded, serial order must equal a plain loop, also with clipping."""
    samples, mesh = (
        torch.from_numpy(rw.random.normal(KEY, (60, 8))),
        init_device_mesh(device.type, (rwt.get_world_size(),)),
    )

    def build():
        torch.manual_seed(0)
        return torch.nn.Sequential(torch.nn.Linear(8, 33), torch.nn.Tanh(), torch.nn.Linear(33, 1)).to(device)

    def fit(model, optimizer, steps):
        for step in steps:
            for x in step:
                model(x.to(device)).square().mean().backward()
            rwt.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            optimizer.zero_grad()

    sizes = {"global_batch_size": 20, "micro_batch_size": 4, "train_iters": 3}
    for shards in False, True:
        with rwt.Run(device=device, sum_order="serial", **sizes) as run:
            model = build()
            for module in [model[0], model] * shards:
                fully_shard(module, mesh=mesh)
            optimizer = torch.optim.AdamW(model.parameters())
            run.attach(model=model, optimizer=optimizer)
            fit(model, optimizer, run.steps(samples, shuffle=False))
        plain = build()
        fit(plain, torch.optim.AdamW(plain.parameters()), samples.view(3, 5, 4, 8))
        for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
            assert_same_bits(ours.full_tensor() if shards else ours, raw_bytes(theirs))


def batch_norm(device):
    train_whole_and_resumed(device, normalized_net, torch.from_numpy(rw.random.normal(KEY, (40, 3, 8, 8))))


def draws_while_loading(device):
    class Noise:
        def __len__(self):
            return 40

        def __getitem__(self, index):
            return index + torch.randn(8, device=device)

    def collate(samples):
        return torch.stack(samples) * torch.rand((), device=device)

    train_whole_and_resumed(device, small_net, Noise(), collate_fn=collate)


def the_programs_own_collectives(device):
    assert (dist.get_backend_config() == "cpu:gloo,cuda:nccl") != ranks_share_a_gpu()
    for place in device, "cpu":
        ones = torch.ones(3, device=place)
        dist.all_reduce(ones)
        assert ones.tolist() == [dist.get_world_size()] * 3
    dist.barrier()
    dist.destroy_process_group(dist.new_group(backend="gloo"))


def a_rank_that_stalls_in_a_sum(device):
    """It spoils the communicator, so it comes last, and only on request."""
    comm = rwt.process_group_comm()
    lane = lane_for(device, comm)
    lane.group.set_timeout(datetime.timedelta(seconds=0.3))
    if comm.rank == 1:
        time.sleep(2)
    else:
        stalled = lane, Dealing(), comm.size, 10000, torch.float32
        assert "a sum on the device" in expect_error(CommError, sum_on, *stalled)
    comm.abandon("the check is over")


def ranks_share_a_gpu():
    return rwt.get_world_size() > ARGUMENTS.gpus


def usual_checks(on_the_double):
    checks = [a_resumed_run, batch_norm, draws_while_loading]
    checks += [] if ranks_share_a_gpu() else [sums, sharded_and_serial]
    checks += [] if on_the_double else [the_programs_own_collectives]
    if rwt.get_world_size() == 1:
        checks += [draws, dropout_under_autograd, timers]
        checks += [] if on_the_double else [the_current_stream, graphs, timers_beside_a_graph]
        checks += [] if on_the_double or ARGUMENTS.quick else [compiled_dropout]
    return checks


def main():
    driver = os.environ.get("RANKWISE_CUDA_DRIVER")
    on_the_double = bool(driver) and hasattr(ctypes.CDLL(driver), "double_adopt")
    if not on_the_double and not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} sees no GPU; install a build of it that suits the driver")
    rank = rw.env.discover().rank
    number = rank % ARGUMENTS.gpus
    device = torch.device("cpu") if on_the_double else torch.device("cuda", number)
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    rwt.init_process_group(device=device, timeout=200)
    adopted = pass_cpu_tensors_for_cuda_ones(number) if on_the_double else None
    for check in [globals()[name] for name in ARGUMENTS.checks] or usual_checks(on_the_double):
        check(device)
        if rwt.get_rank() == 0:
            print(f"  {check.__name__.replace('_', ' '):<32}ok", flush=True)
    assert adopted is None or adopted


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help="only these")
    parser.add_argument("--gpus", type=int, default=1, help="the ranks wrap around this many")
    parser.add_argument("--quick", action="store_true", help="leave out torch.compile")
    ARGUMENTS = parser.parse_args()
    main()
