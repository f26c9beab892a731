"""Initialisers and dropout in one process. torch's fake backend lets it be each rank of a mesh in turn."""

import contextlib
import math
import mmap

import numpy as np
import pytest

from rankwise import mesh as meshes
from rankwise import random
from rankwise.errors import InvalidError, UnsupportedError
from rankwise.key import Key

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.distributed import tensor as dtensor  # noqa: E402
from torch.distributed.device_mesh import init_device_mesh  # noqa: E402
from torch.distributed.tensor import debug  # noqa: E402
from torch.testing._internal.distributed.fake_pg import FakeStore  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from rankwise.torch import fill, init  # noqa: E402
from rankwise.torch.layout import shard_of  # noqa: E402
from rankwise.torch.masking import Dropout, dropout, key_tensor  # noqa: E402
from rankwise.torch.materialize import init_module  # noqa: E402

KEY = Key(11)
ZIGZAG = meshes.Mesh("cp=2").shard((8, 6), [meshes.ZigZagShard(0)], 0)


@contextlib.contextmanager
def as_rank(rank, *shape):
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=rank, world_size=math.prod(shape))
    try:
        yield init_device_mesh("cpu", shape, mesh_dim_names=("dp", "tp")[: len(shape)])
    finally:
        torch.distributed.destroy_process_group()
        # The cache would hand the next rank this one's mesh.
        debug._clear_sharding_prop_cache()


def bits(tensor):
    return tensor.detach().contiguous().view(torch.uint8).numpy().tobytes()


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "float16"])
def test_a_tensor_of_any_strides_gets_the_librarys_values(dtype):
    blank = torch.zeros(9, 14, dtype=getattr(torch, dtype))
    for view in blank[:7, :5].clone(), blank[2:, 1:11:2], blank.t()[:7, :5]:
        assert (
            bits(init.normal_(view, 1, 2, key=KEY)) == random.normal(KEY, (7, 5), 1, 2, dtype=dtype).tobytes()
        )
        expected = random.dropout(KEY, random.normal(KEY, (7, 5), 1, 2, dtype=dtype), 0.3, dtype=dtype)
        assert bits(dropout(view, 0.3, key=KEY)) == expected.tobytes()
    assert not blank[:, 11:].any()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("uniform_", (-3, 5)),
        ("normal_", (1, 0.1)),
        ("trunc_normal_", (1, 0.5, 0.75, 2)),
        ("xavier_uniform_", (2,)),
        ("xavier_normal_", ()),
        ("kaiming_uniform_", (math.sqrt(5),)),
        ("kaiming_normal_", (0, "fan_out", "relu")),
    ],
)
def test_initialisers_are_distributed_like_torchs(name, arguments):
    stats = pytest.importorskip("scipy.stats")
    shape = (120, 40, 9)
    torch.manual_seed(0)
    ours = getattr(init, name)(nn.Parameter(torch.empty(shape)), *arguments, key=KEY).detach()
    theirs = getattr(nn.init, name)(torch.empty(shape), *arguments)
    assert stats.ks_2samp(ours.flatten(), theirs.flatten()).pvalue > 1e-3
    shard = meshes.Mesh("a=7").shard(shape, [meshes.Shard(1)], 6)
    part = getattr(init, name)(torch.empty(shard.shape), *arguments, key=KEY, shard=shard)
    assert torch.equal(part, ours[:, 36:])


def test_a_shard_of_a_tensor_too_large_to_build():
    with as_rank(2**15 - 1, 2**15) as mesh:
        weight = dtensor.empty(2**15, 2**18, device_mesh=mesh, placements=[dtensor.Shard(0)])
        last_row = init.uniform_(weight, key=KEY).to_local()
    assert (last_row[0] * 2**24).tolist() == (KEY.stream(2**18, 2**33 - 2**18) >> 8).tolist()


@pytest.mark.parametrize(("dp", "tp", "rows"), [(3, 2, 7), (3, 4, 27)])
def test_fsdp2_rows_that_dtensor_would_deal_differently(dp, tp, rows):
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

    for rank in range(dp * tp):
        with as_rank(rank, dp, tp) as mesh:
            layer = nn.Linear(1, rows, bias=False)
            layer.weight.data = torch.arange(rows * 1.0).reshape(rows, 1)
            parallelize_module(layer, mesh["tp"], ColwiseParallel(), src_data_rank=None)
            fully_shard(layer, mesh=mesh["dp"])
            assert shard_of(layer.weight).indices().tolist() == layer.weight.to_local().tolist()


def test_a_device_without_a_backend_is_filled_through_the_host(monkeypatch):
    def results():
        x = init.normal_(torch.empty(6, 4).t(), key=KEY, shard=ZIGZAG)
        return bits(x), bits(dropout(x, 0.5, key=KEY, shard=ZIGZAG))

    direct = results()
    monkeypatch.delitem(fill.BACKENDS, "cpu")
    assert results() == direct


def test_autograd_notices_an_initialiser():
    weight = torch.ones(3, requires_grad=True)
    loss = (weight * weight).sum()
    init.normal_(weight, key=KEY)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


@pytest.mark.filterwarnings("ignore:The given buffer is not writable")
def test_bad_tensors_are_refused_and_left_alone():
    with torch.inference_mode():
        frozen = torch.zeros(3)
    read_only = torch.frombuffer(mmap.mmap(-1, 4096, access=mmap.ACCESS_READ), dtype=torch.float32)
    for tensor, message in [
        (torch.zeros(3, dtype=torch.int64), "int64"),
        (torch.zeros(3, dtype=torch.complex64), "complex64"),
        (torch.zeros(1).expand(3), "share memory"),
        (frozen, "inference mode"),
        (read_only, "read-only memory"),
    ]:
        with pytest.raises(InvalidError, match=message):
            init.normal_(tensor, key=KEY)
        assert not tensor.any()
    assert init.normal_(torch.from_numpy(np.zeros(3)), key=KEY).all()
    freed = torch.zeros(300)
    freed.untyped_storage().resize_(8)
    x = torch.ones(3)
    for call, message in [
        (lambda: init.normal_(freed, key=KEY), "1200"),
        (lambda: init.normal_(x.to_sparse(), key=KEY), "sparse"),
        (lambda: init.normal_(x, key=KEY, shard=ZIGZAG), r"needs \(4, 6\)"),
        (lambda: init.normal_(x, std=-1, key=KEY), "-1"),
        (lambda: init.trunc_normal_(x, a=1, b=0, key=KEY), "a < b"),
        (lambda: init.xavier_normal_(x, key=KEY), "no fan-in"),
        (lambda: dropout(x.long()), "int64"),
        (lambda: dropout(x, 1.5), "1.5"),
        (lambda: Dropout(math.nan), "nan"),
        (lambda: dropout(x, key=x), "key_tensor"),
    ]:
        with pytest.raises(InvalidError, match=message):
            call()
    for call in (
        lambda: init.normal_(np.zeros(3), key=KEY),
        lambda: init.normal_(x, key=1),
        lambda: dropout(x, key=1),
        lambda: init_module(x, KEY),
    ):
        with pytest.raises(TypeError, match="is not a"):
            call()


def test_bad_dtensors_are_refused():
    with as_rank(1, 2) as mesh:
        terms = dtensor.DTensor.from_local(torch.zeros(3), mesh, [dtensor.Partial()])
        with pytest.raises(InvalidError, match="unreduced"):
            init.normal_(terms, key=KEY)
        ragged = dtensor.DTensor.from_local(torch.zeros(3), mesh, [dtensor.Shard(0)], shape=(4,), stride=(1,))
        with pytest.raises(InvalidError, match=r"holds \(3,\).*give it \(2,\)"):
            dropout(ragged)
        with pytest.raises(InvalidError, match="its own shard"):
            dropout(ragged, shard=ZIGZAG)


def test_dropout_stores_only_its_key_and_differentiates_twice():
    x = torch.rand(50, 40, dtype=torch.float64).add(1).requires_grad_()
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.nbytes) or t, lambda t: t):
        y = dropout(x, 0.75)
    y.sum().backward()
    assert saved == [32]
    assert torch.equal(x.grad, (y != 0) * 4.0) and 400 < y.count_nonzero() < 600
    small = torch.rand(3, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: dropout(x, 0.4, key=KEY).square(), [small])


def test_dropout_follows_torchs_conventions():
    x = torch.ones(200)
    layer = Dropout(0.5)
    assert isinstance(layer, nn.Dropout) and not layer.state_dict()
    assert not torch.equal(layer(x), layer(x))
    assert torch.equal(layer(x, KEY), dropout(x, key=key_tensor(KEY)))
    assert layer.eval()(x) is x and dropout(x, 0.0) is x and not dropout(x, 1.0).any()
    assert dropout(torch.ones(0, 3)).shape == (0, 3) and dropout(torch.ones(())).item() in (0, 2)
    expected = dropout(x, key=KEY)
    assert dropout(x, inplace=True, key=KEY) is x and torch.equal(x, expected)


@pytest.mark.parametrize(
    "shard",
    [ZIGZAG, meshes.TensorShard.flat((8, 6), 7, 30), meshes.TensorShard((8, 6), [(3, 3), None])],
    ids=repr,
)
def test_dropout_on_a_shard_cut_by_hand(shard):
    whole = torch.rand(8, 6)
    part = Dropout(0.5, shard=shard)(torch.from_numpy(shard.take(whole.numpy())), KEY)
    np.testing.assert_array_equal(part, shard.take(dropout(whole, key=KEY).numpy()), strict=True)


def outcome(function, *arguments, rows=4):
    """The output, the gradient, and where the generator was left."""
    torch.manual_seed(0)
    x = torch.rand(rows, 6, requires_grad=True)
    y = function(x, *arguments)
    y.backward(torch.rand_like(y))
    return bits(y), bits(x.grad), torch.rand(1).item()


def twice(x):
    return dropout(dropout(x, 0.2) @ torch.eye(6), 0.3) @ torch.eye(6)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_redraws_the_same_mask(reentrant):
    assert outcome(lambda x: checkpoint(twice, x, use_reentrant=reentrant)) == outcome(twice)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compiled_dropout_equals_eager(backend):
    layer = Dropout(0.1, shard=ZIGZAG)

    def model(x, key, identity):
        def block(x):
            return dropout(dropout(x, 0.2) @ identity, 0.3)

        x = checkpoint(block, layer(x), use_reentrant=False)
        return dropout(x, 0.1, key=key)

    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    for step in range(2):
        arguments = key_tensor(KEY.fold(step)), torch.eye(6).requires_grad_()
        with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
            assert outcome(compiled, *arguments) == outcome(model, *arguments)


def test_the_compiler_keeps_two_draws_apart_at_any_shape():
    pair = torch.compile(
        lambda x: (dropout(x), dropout(x)), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    for size in 100, 200:
        assert not torch.equal(*pair(torch.ones(size, requires_grad=True)))


def test_a_module_keeps_its_own_scheme_its_ties_and_its_real_buffers():
    with torch.device("meta"):
        model = nn.ModuleDict(
            {"embed": nn.Embedding(9, 4, padding_idx=2), "norm": nn.BatchNorm1d(4), "line": nn.Linear(16, 3)}
        )
        model["head"] = nn.Embedding(9, 4, padding_idx=2)
    model["head"].weight = model["embed"].weight
    model.register_buffer("table", torch.arange(3))
    state = torch.get_rng_state()
    init_module(model, KEY, device="cpu")

    assert torch.equal(torch.get_rng_state(), state)
    assert model["head"].weight is model["embed"].weight
    table = random.normal(KEY.fold("embed.weight", 1), (9, 4))
    table[2] = 0
    assert bits(model["embed"].weight) == table.tobytes()
    assert bits(model["line"].bias) == random.uniform(KEY.fold("line.bias", 0), 3, -0.25, 0.25).tobytes()
    assert model["norm"].running_var.tolist() == [1] * 4 and model.table.tolist() == [0, 1, 2]


def test_wrappers_and_the_meta_device_change_no_value():
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    def orthogonal(module):
        if isinstance(module, nn.Linear):
            nn.init.orthogonal_(module.weight)

    plain = init_module(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), KEY, orthogonal)
    with torch.device("meta"):
        wrapped = nn.Sequential(checkpoint_wrapper(nn.Linear(4, 4)), nn.Linear(4, 4))
    init_module(torch.compile(wrapped, backend="eager"), KEY, orthogonal, device="cpu")
    assert list(map(bits, wrapped.parameters())) == list(map(bits, plain.parameters()))
    assert not torch.equal(plain[0].weight, plain[1].weight)


def test_a_tensor_that_nothing_writes_is_named():
    model = nn.Linear(2, 2, device="meta")
    model.scale = nn.Parameter(torch.ones(2, device="meta"))
    with pytest.raises(InvalidError, match="nothing initialised scale;"):
        init_module(model, KEY, device="cpu")


@pytest.mark.parametrize(
    "scheme",
    [
        lambda weight: weight.exponential_(),
        lambda weight: weight[::2].zero_(),
        lambda weight: weight[1].copy_(torch.ones(4)),
        lambda weight: weight[1].sum(),
        lambda weight: weight.diagonal().fill_(1),
    ],
)
def test_what_cannot_match_one_device_is_refused(scheme):
    with as_rank(0, 2) as mesh:
        layer = nn.Linear(4, 4, bias=False)
        layer.weight = nn.Parameter(dtensor.empty(4, 4, device_mesh=mesh, placements=[dtensor.Shard(0)]))
        with pytest.raises(UnsupportedError):
            init_module(layer, KEY, lambda module: scheme(module.weight))
