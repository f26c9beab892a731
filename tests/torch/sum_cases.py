"""GradientSum on this job's ranks, against sums that each rank makes by itself. test_sums.py launches it."""

import copy
import functools
import itertools
import sys
import time
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Shard
from torch.utils.checkpoint import checkpoint

import rankwise as rw
import rankwise.torch as rwt
from rankwise.errors import CommError, InvalidError, MismatchError, StateError, UnsupportedError
from rankwise.torch import gpu
from rankwise.torch.gradients import flat, replicated, sharded


class Net(nn.Module):
    """Its rows do not divide among the ranks, and one weight has fewer rows than there are ranks."""

    def __init__(self, call=lambda layer, x: layer(x), path=(0, 1, 2)):
        super().__init__()
        self.embedding = nn.Embedding(11, 12)
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(12, 7), nn.Tanh(), nn.Linear(7, 12)) for _ in range(3)
        )
        self.rare, self.never, self.gate = nn.Linear(12, 12), nn.Linear(2, 2), nn.Linear(12, 1)
        self.head = nn.Linear(12, 11, bias=False)
        self.head.weight = self.embedding.weight
        self.layers[1][0].bias.requires_grad_(False)
        self.call, self.path, self.is_erratic = call, path, False

    def forward(self, number):
        x = self.embedding(torch.arange(number, number + 4) % 11) * 10.0 ** (number % 3 - 1)
        for index in self.path:
            x = x + self.call(self.layers[index], x)
        if not self.is_erratic:
            x = self.rare(x) + self.never(x[:, :2]).sum()
        elif number % 4 == 1:
            x = self.rare(x)
        return (self.head(x).float() * self.gate(x)).square().mean() / 1000


def build(*arguments, is_erratic=False, **options):
    torch.manual_seed(0)
    model = Net(*arguments, **options)
    model.is_erratic = is_erratic
    return model


def backward(model, number):
    model(number).backward()


def add(left, right):
    return right if left is None else left if right is None else left + right


def tree(leaves):
    half = 1 << (len(leaves) - 1).bit_length() >> 1
    return add(tree(leaves[:half]), tree(leaves[half:])) if half else leaves[0]


def expected_sums(model, total, order, work, dtype=None):
    leaves = []
    for number in range(total):
        model.zero_grad()
        work(model, number)
        leaves.append([None if p.grad is None else p.grad.to_dense().clone() for p in model.parameters()])
    model.zero_grad()
    sums = []
    for parameter, column in zip(model.parameters(), zip(*leaves, strict=True), strict=True):
        final = dtype or parameter.dtype
        wide = final if order == "serial" else torch.promote_types(final, torch.float32)
        cast = [None if each is None else each.to(wide) for each in column]
        found = functools.reduce(add, cast) if order == "serial" else tree(cast)
        sums.append(None if found is None else found.to(final))
    return sums


def one_pass(gradients, model, total, round_robin, work, fillers=False):
    batch = rw.Schedule(global_batch_size=total).batch(0, COMM.rank, COMM.size, round_robin)
    numbers = list(batch.microbatches)
    with gradients:
        gradients.begin(batch)
        for number in numbers + [0] * (-(-total // COMM.size) - len(numbers)) * fillers:
            work(model, number)
            gradients.add()
        gradients.finish()


def own_chunk(whole, parameter):
    mesh, dim = parameter.device_mesh, parameter.placements[-1].dim
    chunks = [*whole.chunk(mesh.shape[-1], dim), *[whole.narrow(dim, 0, 0)] * mesh.shape[-1]]
    return chunks[mesh.get_coordinate()[-1]]


def assert_sums(model, expected):
    for (name, parameter), wanted in zip(model.named_parameters(), expected, strict=True):
        assert (parameter.grad is None) == (wanted is None), name
        if wanted is not None:
            assert wanted.isfinite().all(), name
            found = parameter.grad
            if hasattr(found, "placements"):
                assert (found.placements, found.shape) == (parameter.placements, parameter.shape)
                found, wanted = found.to_local(), own_chunk(wanted, parameter)
            found = found.to_dense()
            assert found.dtype == wanted.dtype and found.shape == wanted.shape, name
            assert torch.equal(found.reshape(-1).view(torch.uint8), wanted.reshape(-1).view(torch.uint8)), (
                name
            )


def changing(change):
    def work(model, number):
        backward(model, number)
        if number % 3 == 2:  # So that only some ranks do, and not in every step.
            change(model.gate.weight)

    return work


def twice(model, number):
    backward(model, number)
    backward(model, number + 1)


def through_numpy(weight):
    weight.grad.numpy()[0, 0] = 3


def rebind_data(weight):
    weight.grad.data = weight.grad.data * 3


WORK = {
    "plain": backward,
    "clipping": lambda model, number: (
        backward(model, number),
        nn.utils.clip_grad_norm_(model.parameters(), 0.1),
    ),
    "in place": changing(lambda weight: weight.grad.mul_(3)),
    "through data": changing(lambda weight: weight.grad.data.mul_(3)),
    "through numpy": changing(through_numpy),
    "rebinding data": changing(rebind_data),
    "replacing": changing(lambda weight: setattr(weight, "grad", weight.grad * 3)),
    "dropping": changing(lambda weight: setattr(weight, "grad", None)),
    "twice": twice,
    "no backward": lambda model, number: number % 2 or backward(model, number),
}
DEALINGS = ("tree", False), ("tree", True), ("serial", True)
ORDERS = itertools.cycle(["tree", "serial", "serial", "tree", "tree"])
TOTALS = 2, 1, 6, 3


def check_replicated(model, work, dealings=DEALINGS):
    for order, round_robin in dealings:
        gradients = rwt.GradientSum(model.parameters(), COMM, order)
        for total in TOTALS:
            expected = expected_sums(model, total, order, work)
            one_pass(gradients, model, total, round_robin, work)
            assert_sums(model, expected)


def scripts_that_touch_their_gradients():
    for name, work in WORK.items():
        try:
            check_replicated(build(), work)
        except AssertionError as error:
            raise AssertionError(name) from error


def unusual_models():
    reentrant = functools.partial(checkpoint, use_reentrant=True)
    sparse = build()
    sparse.embedding.sparse, sparse.head.weight = True, nn.Parameter(sparse.head.weight.detach().clone())
    transposed = build()
    transposed.rare.weight.data = transposed.rare.weight.data.t()
    for model in build(is_erratic=True), build(reentrant, (0, 1, 0)), sparse, transposed:
        check_replicated(model, backward)
    for dtype in torch.bfloat16, torch.float16, torch.float64:
        check_replicated(build().to(dtype), backward)


def freezing_inside_a_pass():
    def work(model, number):
        backward(model.requires_grad_(), number)
        model.gate.requires_grad_(False)

    model = build()
    expected = expected_sums(model, 2 * COMM.size, "tree", work)
    one_pass(rwt.GradientSum(model.requires_grad_().parameters(), COMM), model, 2 * COMM.size, False, work)
    assert_sums(model, expected)


def buckets_leave_during_backward_and_once():
    model, events = build(), []
    model.embedding.weight.register_hook(lambda _: events.append("the last gradient"))
    original = replicated._Bucket.send_last

    def send_last(bucket, pieces):
        events.append("sent")
        original(bucket, pieces)

    def reading(model, number):
        backward(model, number)
        assert model.gate.weight.grad.norm() > 0 and model.gate.weight.grad.data.abs().max() > 0
        events.append("read")

    gradients = rwt.GradientSum(model.parameters(), COMM)
    with mock.patch.object(replicated._Bucket, "send_last", send_last):
        one_pass(gradients, model, COMM.size, False, reading)
    if COMM.size > 1:
        assert events[:2] == ["sent", "sent"] and events[-3:] == ["the last gradient", "sent", "read"], events
    assert not any(parameter._post_accumulate_grad_hooks for parameter in model.parameters())


def the_script_may_use_the_communicator_meanwhile():
    def talking(model, number):
        backward(model, number)
        assert COMM.allgather(1).sum() == COMM.size

    for order, round_robin in DEALINGS:
        model = build()
        expected = expected_sums(model, 2 * COMM.size, order, backward)
        one_pass(rwt.GradientSum(model.parameters(), COMM, order), model, 2 * COMM.size, round_robin, talking)
        assert_sums(model, expected)


@functools.cache
def meshes():
    ranks = torch.arange(COMM.size)
    shapes = {2: [(2, 1), (1, 2)], 4: [(2, 2)]}.get(COMM.size, [])
    hybrid = [DeviceMesh("cpu", ranks.view(shape), mesh_dim_names=("replicas", "shards")) for shape in shapes]
    return [DeviceMesh("cpu", ranks), *hybrid]


def shard(model, mesh, units=None, **options):
    for unit in [*model.layers, model] if units is None else units(model):
        fully_shard(unit, mesh=mesh, **options)
    return model


def digest_of(gradients):
    return [
        sum(column) % 2**64
        for column in zip(
            *COMM.allgather(torch.tensor(gradients.digest_terms(), dtype=torch.uint64).numpy()).tolist(),
            strict=True,
        )
    ]


def check_sharded(whole, prepare, work=backward, dtype=None, reference=None, totals=(5,)):
    """The cases take the orders in turn."""
    for mesh, order in zip([meshes()[0], *meshes()], ORDERS, strict=False):
        model = prepare(copy.deepcopy(whole), mesh)
        gradients = rwt.GradientSum(model.parameters(), COMM, order, [model])
        for total in totals:
            expected = expected_sums(reference or whole, total, order, work, dtype)
            one_pass(gradients, model, total, True, work, fillers=True)
            assert_sums(model, expected)
        if reference is None:
            replicas = rwt.GradientSum(whole.parameters(), COMM, order)
            one_pass(replicas, whole, totals[-1], order == "serial", work)
            assert digest_of(gradients) == digest_of(replicas)
            whole.zero_grad()


def sharded_models():
    check_sharded(build(is_erratic=True), shard, totals=TOTALS)
    check_sharded(build().bfloat16(), shard)
    check_sharded(build(path=(0, 1, 0)), shard)
    check_sharded(build(), functools.partial(shard, reshard_after_forward=False))
    check_sharded(build(), functools.partial(shard, units=lambda model: [list(model.layers[:2]), model]))
    check_sharded(build(), functools.partial(shard, units=lambda model: model.layers[1:]))
    by_columns = lambda weight: Shard(1) if weight.shape[1:] == (12,) else None  # noqa: E731
    check_sharded(build(), functools.partial(shard, shard_placement_fn=by_columns))
    check_sharded(build(), shard, lambda model, number: (model(number) + model(number + 1)).backward())


class Crossing(nn.Linear):
    def forward(self, x, memory):
        mixed = super().forward(x) * x.sin() + super().forward(memory) * memory.cos()
        return {"mixed": mixed, "memory": memory}


def inputs_that_are_also_used_outside_their_layer():
    def call(layer, x):
        first = layer(x, memory=x.tanh())
        second = layer(first["mixed"].relu_(), first["memory"])
        return second["mixed"] * second["memory"] * first["memory"] / 100

    for how in call, functools.partial(checkpoint, call, use_reentrant=False):
        model = build(how)
        model.layers = nn.ModuleList(Crossing(12, 12) for _ in range(3))
        check_sharded(model, shard, totals=[3])

    def residual(layer, x):
        return layer(x) * x.sin() * x.cos()

    def in_lists(model):
        return [*([layer[0], layer[2]] for layer in model.layers), model]

    model = build(residual)
    for layer in model.layers:
        layer[0] = nn.Sequential(nn.RMSNorm(12), layer[0])
    check_sharded(model, functools.partial(shard, units=in_lists), totals=[3])


def sharded_groups_leave_during_backward():
    model, events = shard(build(), meshes()[0]), []
    for number, layer in enumerate(model.layers):
        layer[1].register_full_backward_hook(lambda *_, number=number: events.append(number))
    original = sharded.Sharded._send

    def send(self, number):
        events.append("sent")
        original(self, number)

    with mock.patch.object(sharded.Sharded, "_send", send):
        one_pass(rwt.GradientSum(model.parameters(), COMM, modules=[model]), model, COMM.size, True, backward)
    assert events == [2, "sent", 1, "sent", 0, "sent", "sent"], events


def checkpointed_compiled_and_in_mixed_precision():
    for reentrant in False, True:
        check_sharded(build(functools.partial(checkpoint, use_reentrant=reentrant)), shard)
    for reduced in torch.float32, None:
        policy = MixedPrecisionPolicy(torch.bfloat16, reduced)
        check_sharded(
            build(),
            functools.partial(shard, mp_policy=policy),
            dtype=torch.float32,
            reference=build().bfloat16(),
        )

    def compiling(model, mesh):
        for layer in model.layers:
            layer.compile(backend="aot_eager")
        return shard(model, mesh)

    check_sharded(build(), compiling, totals=[3])


def what_a_sharded_sum_refuses():
    def attempt(work, round_robin=True, give_modules=True):
        model = shard(build(), meshes()[0])
        gradients = rwt.GradientSum(model.parameters(), COMM, modules=[model] * give_modules)
        try:
            one_pass(gradients, model, COMM.size, round_robin, work)
        finally:
            if gradients._buckets:
                gradients._buckets._wait()

    def penalised(model, number):
        backward(model, number)
        model.gate.weight.to_local().square().sum().backward()

    def dropping_layers(model, number):
        model.path = 0, 1 + number % 2
        backward(model, number)

    with pytest.raises(StateError, match=r"call backward\(\) once"):
        attempt(twice)
    with pytest.raises(StateError, match="gradient of its own"):
        attempt(penalised)
    with pytest.raises(InvalidError, match="give its module too"):
        attempt(backward, give_modules=False)
    with mock.patch.object(torch.distributed.fsdp.FSDPModule, "_get_fsdp_state", lambda _: object()):
        model = nn.Linear(1, 1)
        fully_shard(model, mesh=meshes()[0])
        with pytest.raises(UnsupportedError, match="not built as rankwise expects"):
            rwt.GradientSum(model.parameters(), COMM, modules=[model])
    if COMM.size > 1:
        with pytest.raises(InvalidError, match="round_robin=True"):
            attempt(backward, round_robin=False)
        with pytest.raises(StateError, match="but not its backward pass"):
            attempt(lambda model, number: model(number))
        with pytest.raises(MismatchError, match=r"different sharded layers|ranks disagree"):
            attempt(dropping_layers)


def on_a_device():
    """CPU tensors pass for a GPU's and gloo for NCCL, so that torch's operations carry the plan out."""
    global COMM
    exchange = dist.batch_isend_irecv

    def as_nccl(operations):
        assert not any(torch._C._is_cow_tensor(each.tensor) for each in operations), (
            "NCCL would race its copy"
        )
        return exchange(operations)

    with (
        mock.patch.object(dist, "batch_isend_irecv", as_nccl),
        mock.patch.object(gpu, "identify", lambda device: f"GPU-{COMM.rank}"),
        mock.patch.object(dist, "get_backend_config", lambda: "cpu:nccl"),
        mock.patch.object(flat, "DeviceMemory", wraps=flat.DeviceMemory) as memories,
        rwt.process_group_comm() as fresh,
    ):
        usual, COMM = COMM, fresh
        for work in backward, WORK["through data"]:
            check_replicated(build(), work)
        check_replicated(build(is_erratic=True).bfloat16(), backward)
        check_sharded(build(is_erratic=True), shard)
        COMM = usual
    assert memories.called


def ranks_that_train_other_parameters():
    model = build()
    model.gate.bias.requires_grad_(COMM.rank == 0)
    with pytest.raises((MismatchError, CommError), match="ranks disagree"), rwt.process_group_comm() as comm:
        gradients = rwt.GradientSum(model.parameters(), comm)
        one_pass(gradients, model, COMM.size, False, backward)


def a_rank_that_fails_while_gradients_travel():
    """The messages are long, so that the connection breaks in the middle of one."""
    weight = torch.zeros(1 << 24, requires_grad=True)
    for delay_s, order in zip((0.02, 0.04, 0.07, 0.1), itertools.cycle(["serial", "tree"])):
        comm = rwt.process_group_comm(300)
        gradients, started = rwt.GradientSum([weight], comm, order), time.monotonic()
        total = comm.size * (3 if order == "serial" else 1)
        batch = rw.Schedule(global_batch_size=total).batch(0, comm.rank, comm.size, order == "serial")
        weight.grad = None
        with pytest.raises((ZeroDivisionError, CommError), match="by zero"), comm, gradients:
            gradients.begin(batch)
            for _ in batch.microbatches:
                weight.backward(weight.detach() + 1)
                gradients.add()
                if comm.rank == 1:
                    time.sleep(delay_s)
                    print(1 / 0)
            gradients.finish()
        assert time.monotonic() - started < 200


CASES = [
    scripts_that_touch_their_gradients,
    unusual_models,
    freezing_inside_a_pass,
    buckets_leave_during_backward_and_once,
    the_script_may_use_the_communicator_meanwhile,
    sharded_models,
    inputs_that_are_also_used_outside_their_layer,
    sharded_groups_leave_during_backward,
    checkpointed_compiled_and_in_mixed_precision,
    on_a_device,
    what_a_sharded_sum_refuses,
    ranks_that_train_other_parameters,
    a_rank_that_fails_while_gradients_travel,
]

if __name__ == "__main__":
    torch.set_num_threads(1)
    replicated._FIRST_BYTES = 128
    rwt.init_process_group("gloo", timeout=300)
    with rwt.process_group_comm(300) as COMM:
        for case in CASES:
            if not sys.argv[1:] or case.__name__ in sys.argv:
                case()
                if COMM.rank == 0:
                    print("passed", case.__name__, flush=True)
    dist.destroy_process_group()
