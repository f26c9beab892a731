"""Run on 4 ranks: DTensors on a 2 x 2 mesh against single-device tensors, and the sampler under DDP."""

import itertools

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.distributed.tensor.placement_types import _StridedShard
from torch.utils.checkpoint import checkpoint

from rankwise.data import sample_indices
from rankwise.key import Key
from rankwise.torch import init, rng
from rankwise.torch.data import DistributedSampler
from rankwise.torch.distributed import get_rank, init_process_group
from rankwise.torch.masking import Dropout, dropout, key_tensor
from rankwise.torch.materialize import init_module

KEY = Key(2024)
CHOICES = [Replicate(), Shard(0), Shard(1)]
LAYOUTS = [*itertools.product(CHOICES, repeat=2), (_StridedShard(0, split_factor=2), Shard(0))]


def assert_same(spread, whole, what):
    """Compare with torch's own cut of the whole tensor, bit for bit."""
    expected = distribute_tensor(whole.detach(), spread.device_mesh, spread.placements, src_data_rank=None)
    ours, theirs = (part.to_local().detach().flatten().view(torch.uint8) for part in (spread, expected))
    assert torch.equal(ours, theirs), f"{what} differs under {spread.placements}"


def gather(value):
    values = [None] * 4
    dist.all_gather_object(values, value)
    return values


def check_tensors(mesh):
    for placements, shape in itertools.product(LAYOUTS, [(8, 6), (7, 5), (1, 3)]):
        dtype = torch.bfloat16 if shape[0] == 7 else torch.float32
        whole = torch.zeros(shape, dtype=dtype)
        spread = distribute_tensor(whole.clone(), mesh, placements, src_data_rank=None)
        for name in init.__all__:
            initialise = getattr(init, name)
            assert_same(initialise(spread, key=KEY), initialise(whole, key=KEY), name)
        outputs = [dropout(x.requires_grad_(), 0.4, key=KEY.fold(1)) for x in (spread, whole)]
        for y, x in zip(outputs, (spread, whole), strict=True):
            y.backward(x.detach())
        assert_same(*outputs, "dropout")
        assert_same(spread.grad, whole.grad, "dropout's gradient")


def check_odd_meshes_and_partial_sums(mesh):
    whole = init.normal_(torch.empty(7, 5), key=KEY)
    shuffled = DeviceMesh("cpu", [[0, 2], [1, 3]])
    for other, placements in (shuffled, [Shard(0), Shard(1)]), (mesh["tp"], [Shard(1)]):
        blank = distribute_tensor(torch.empty(7, 5), other, placements, src_data_rank=None)
        assert_same(init.normal_(blank, key=KEY), whole, "normal_")
    half = distribute_tensor(torch.empty(7, 5), DeviceMesh("cpu", [1, 2]), [Shard(0)], src_data_rank=None)
    expected = {1: whole[:4], 2: whole[4:]}.get(get_rank(), torch.empty(0))
    assert torch.equal(init.normal_(half, key=KEY).to_local(), expected)
    terms = DTensor.from_local(whole, mesh, [Partial(), Replicate()])
    assert torch.equal(dropout(terms, key=KEY).full_tensor(), dropout(2 * whole, key=KEY))


def check_compiled_and_checkpointed(mesh):
    layer = Dropout(0.25)

    def block(x, key):
        return checkpoint(lambda x: layer(x) * x, dropout(x, 0.1, key=key), use_reentrant=False)

    def outcome(function, x):
        torch.manual_seed(5)
        x = x.clone().requires_grad_()
        y = function(x, key_tensor(KEY))
        y.backward(x.detach())
        return y, x.grad

    whole = init.normal_(torch.empty(7, 5), key=KEY.fold(2))
    spread = distribute_tensor(whole, mesh, [Shard(0), Shard(1)], src_data_rank=None)
    for function in block, torch.compile(block, fullgraph=True, backend="aot_eager"):
        for ours, expected in zip(outcome(function, spread), outcome(block, whole), strict=True):
            assert_same(ours, expected, "a checkpointed block")


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 6, padding_idx=7)
        self.attention = nn.MultiheadAttention(6, 2)
        self.up, self.down, self.norm = nn.Linear(6, 10), nn.Linear(10, 6), nn.LayerNorm(6)
        self.head = nn.Linear(6, 11, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.norm(self.down(self.up(self.embed(tokens)).relu())))


def own_scheme(module):
    if isinstance(module, Model):
        module.up.weight.data.normal_(std=0.5).mul_(0.5)
        for part in module.attention.in_proj_weight.chunk(3):
            nn.init.xavier_uniform_(part)
        module.up.weight[3:8, -2:].fill_(1)
        module.embed.weight.data[-2].zero_()
        module.up.bias.copy_(torch.randn_like(module.up.bias))
        nn.init.trunc_normal_(module.down.weight, std=0.5, a=-0.5, b=0.5)


def check_module_from_meta(mesh):
    whole = init_module(Model(), KEY, own_scheme)
    with torch.device("meta"):
        model = Model()
    parallelize_module(model, mesh["tp"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
    fully_shard(model, mesh=mesh["dp"])
    assert isinstance(model.up.weight.placements[0], _StridedShard)
    with CommDebugMode() as traffic:
        init_module(model, KEY, own_scheme)
    assert all("all_reduce" in str(operation) for operation in traffic.get_comm_counts()), "it gathered"
    assert model.head.weight is model.embed.weight
    for name, parameter in model.named_parameters():
        assert torch.equal(parameter.full_tensor(), whole.get_parameter(name)), name
    tokens = torch.arange(11)
    torch.testing.assert_close(model(tokens), whole(tokens))


def check_named_states(mesh):
    with rng.rng_state(rng.determinate_rng(get_rank(), mesh, placements=[Replicate(), Shard(0)])):
        a, b, c, d = gather(torch.rand(4).tolist())
    assert a == c != b == d


def check_sampler_under_ddp():
    model = nn.parallel.DistributedDataParallel(nn.Linear(1, 1))
    data = torch.arange(21.0).unsqueeze(1)
    sampler = DistributedSampler(data, batch_size=2)
    loader = sampler.track(torch.utils.data.DataLoader(data, 2, sampler=sampler))
    seen = []
    for epoch in range(3):
        sampler.set_epoch(epoch)
        for batch in loader:
            model(batch).sum().backward()
            seen += itertools.chain(*gather(batch.flatten().tolist()))
    assert seen == sample_indices(0, 21, 0, 64).tolist()
    assert sampler.state_dict()["consumed"] == 64


if __name__ == "__main__":
    init_process_group(timeout=240)
    grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    check_tensors(grid)
    check_odd_meshes_and_partial_sums(grid)
    check_compiled_and_checkpointed(grid)
    check_module_from_meta(grid)
    check_named_states(grid)
    check_sampler_under_ddp()
    dist.barrier()
    print(f"rank {get_rank()} passed\n", end="")
    dist.destroy_process_group()
