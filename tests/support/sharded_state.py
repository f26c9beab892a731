"""The cases of test_sharded_state.py, which run on every rank of one launch.

sharded_state.py FOLDER [CASE...]    writes FOLDER/rank-N.json, with the traceback of each case that failed

Gradients are set by hand from the step alone, so that a sharded model and a plain one must agree bit for bit.
"""

import copy
import itertools
import json
import math
import shutil
import sys
import traceback
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module
from torch.nn.utils import clip_grad_norm_, get_total_norm

import rankwise as rw
import rankwise.torch as rwt
from rankwise.attached import objects
from rankwise.checkpoint import Checkpoint, Store
from rankwise.errors import InvalidError, StateError

CASES = {}
MESHES = {}
TOKENS = torch.arange(6).view(2, 3)


def case(function):
    return CASES.setdefault(function.__name__, function)


def mesh_of(layout):
    if layout not in MESHES:
        size = dist.get_world_size()
        shape = {"fsdp": (size,), "hsdp": (2, size // 2)}[layout]
        MESHES[layout] = init_device_mesh("cpu", shape, mesh_dim_names=("replica", "shard")[-len(shape) :])
    return MESHES[layout]


class Model(nn.Module):
    """It has tied and frozen weights, and on four ranks both uneven and empty shards."""

    def __init__(self, padding_idx=None):
        super().__init__()
        self.embed = nn.Embedding(11, 36, padding_idx)
        self.layers = nn.Sequential(nn.Linear(36, 2), nn.Linear(2, 36))
        self.norm, self.head = nn.LayerNorm(36), nn.Linear(36, 11, bias=False)
        self.head.weight = self.embed.weight
        self.norm.bias.requires_grad_(False)

    def forward(self, tokens):
        return self.head(self.norm(self.layers(self.embed(tokens))))


def shard(model, layout, **options):
    """`layout` is None for a model that stays whole."""
    for module in [*model.layers, model] if layout else ():
        fully_shard(module, mesh=mesh_of(layout), **options)
    return model


def wrapped(model):
    model.layers[0] = checkpoint_wrapper(model.layers[0])
    model.layers[1] = torch.compile(model.layers[1], backend="eager")
    return model


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def same_bits(one, other):
    one, other = (whole(each.detach()).contiguous().view(-1) for each in (one, other))
    return one.dtype == other.dtype and torch.equal(one.view(torch.uint8), other.view(torch.uint8))


def like(parameter, values):
    if not isinstance(parameter, DTensor):
        return values
    return distribute_tensor(values, parameter.device_mesh, parameter.placements, src_data_rank=None)


def set_gradients(parameters, seed):
    source = torch.Generator().manual_seed(seed)
    for parameter in parameters:
        if parameter.requires_grad:
            parameter.grad = like(
                parameter, torch.randn(parameter.shape, generator=source).to(parameter.dtype)
            )


def open_run(folder=None, **options):
    return rwt.Run(global_batch_size=4, micro_batch_size=1, train_iters=4, run_dir=folder, **options)


def adamw(model):
    return torch.optim.AdamW(model.parameters(), 0.05)


def train(layout, folder=None, *, make=adamw, build=Model, before=None, after=None, sharding=None, **options):
    with open_run(folder, **options) as run:
        model = shard(build(), layout, **(sharding or {}))
        optimizer, kept = make(model), {}
        run.attach(model=model, optimizer=optimizer, kept=kept)
        for step in run.steps(range(16)):
            set_gradients(model.parameters(), step.index)
            if before:
                before(model)
            optimizer.step()
            optimizer.zero_grad()
            if after:
                after(model, step, kept)
        return run.digest()


def copy_run(source, target):
    if dist.get_rank() == 0:
        shutil.copytree(source, target)
    dist.barrier()
    return target


@case
def any_layout_resumes_on_any_other(folder):
    def average(model, step, kept):
        for key, value in model.state_dict().items():
            key = key.replace("_orig_mod.", "")
            kept[key] = kept[key].lerp_(value, 0.25) if key in kept else value.clone()
        with torch.no_grad():
            model(TOKENS)  # It leaves the root unsharded.

    expected = train(None, folder / "plain", after=average, exit_interval=2)
    layouts = {"plain": None, "fsdp": "fsdp", "hsdp": "hsdp"}
    for name in "fsdp", "hsdp":
        assert train(name, folder / name, after=average, exit_interval=2) == expected
    expected = train(None, folder / "whole", after=average)
    for first, second in itertools.pairwise([*layouts, "plain"]):
        moved = copy_run(folder / first, folder / f"{first}-{second}")
        assert train(layouts[second], moved, after=average) == expected, (first, second)
    moved = copy_run(folder / "plain", folder / "plain-wrapped")
    assert train("fsdp", moved, after=average, build=lambda: wrapped(Model())) == expected


@case
def what_version_0_1_saved_resumes_sharded(folder):
    release = Path(__file__).parents[1] / "compat/fixtures/0.1.0"
    expected = json.loads((release / "answers.json").read_text())["torch_state"]["tensors"]
    options = {"seed": 5, "global_batch_size": 4, "micro_batch_size": 2, "train_iters": 5}
    with rwt.Run(**options, run_dir=copy_run(release / "torch", folder / "fixture")) as run:
        model = fully_shard(nn.Sequential(nn.Linear(1, 3), nn.Dropout(0.1), nn.Linear(3, 1)))
        optimizer = adamw(model)
        run.attach(model=model, optimizer=optimizer, schedule=torch.optim.lr_scheduler.StepLR(optimizer, 1))
        moments = [optimizer.state[parameter]["exp_avg"] for parameter in model.parameters()]
        assert [each.full_tensor().tolist() for each in (*model.parameters(), *moments)] == expected
    # It took no notes, and kept the prefix of a compiled layer.
    with mock.patch.dict(objects.STATE_DICTS, clear=True), mock.patch("rankwise.attached._NOTES", "/none"):
        train(None, folder / "compiled", build=lambda: wrapped(Model()), exit_interval=2)
    assert "model/layers.1._orig_mod.weight" in Checkpoint(folder / "compiled").tensors
    assert train("fsdp", folder / "compiled", build=lambda: wrapped(Model())) == train(None)


@case
def passes_add_up_and_an_update_by_hand_spends_them(folder):
    def run_with(layout):
        with open_run() as run:
            run.attach(model=(model := shard(Model(), layout)))
            for step in run.steps([(TOKENS + index) % 11 for index in range(16)]):
                for batch in itertools.chain(step, step):
                    model(batch).square().mean().backward()
                clip_grad_norm_(model.parameters(), 0.5)
                bias = model.layers[0].bias  # Two ranks hold none of it.
                bias.data.sub_(bias.grad)
            return run.digest()

    assert run_with("fsdp") == run_with(None)


@case
def another_cut_and_mixed_precision_resume(folder):
    def by_columns(parameter):
        return Shard(1) if parameter.shape[-1] == 36 and parameter.ndim == 2 else None

    options = {"shard_placement_fn": by_columns, "mp_policy": MixedPrecisionPolicy(torch.bfloat16)}
    train("fsdp", folder, exit_interval=2)
    assert train("fsdp", folder, sharding=options) == train(None)


@case
def plain_parameters_are_served_beside_shards(folder):
    def run_with(layout, folder, **options):
        with open_run(folder, **options) as run:
            model, other = Model(), nn.Linear(3, 3)
            shard(model, layout, ignored_params={model.norm.weight})
            parameters = [*model.parameters(), *other.parameters()]
            optimizer, scaler = torch.optim.AdamW(parameters), torch.amp.GradScaler("cpu")
            run.attach(model=model, other=other, optimizer=optimizer, scaler=scaler)
            for step in run.steps(range(16)):
                set_gradients(parameters, step.index)
                if step.index == 1:  # An overflow that only rank 0's shard shows.
                    model.layers[0].bias.grad = like(model.layers[0].bias, torch.tensor([math.inf, 0]))
                scaler.unscale_(optimizer)
                clip_grad_norm_(parameters, 1e-5)
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
            return run.digest(), scaler.get_scale()

    run_with("fsdp", folder, exit_interval=2)
    assert run_with("hsdp", folder) == run_with(None, None) == (run_with("fsdp", None)[0], 2.0**15)


class Lamb(torch.optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    def part(self, tensor):
        return tensor

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            if parameter.grad is not None:
                weight, gradient = self.part(parameter), self.part(parameter.grad)
                trust = weight.norm() / gradient.square().mean().sqrt()
                weight.sub_((gradient + torch.randn_like(gradient)) * trust * self.param_groups[0]["lr"])


class LocalLamb(Lamb):
    def part(self, tensor):
        return tensor.to_local() if isinstance(tensor, DTensor) else tensor


class NumpyLamb(Lamb):
    def part(self, tensor):
        return torch.from_numpy(tensor.detach().numpy())


@case
def optimizers_that_are_served_give_a_plain_models_bits(folder):
    makers = {
        "sgd": lambda model: torch.optim.SGD(model.parameters(), 0.1, 0.9, weight_decay=0.1, foreach=True),
        "adagrad": lambda model: torch.optim.Adagrad(model.parameters()),
        "adafactor": lambda model: torch.optim.Adafactor([model.embed.weight, model.norm.weight]),
        "muon": lambda model: torch.optim.Muon([model.embed.weight, model.layers[1].weight]),
        "lamb": lambda model: Lamb(model.parameters(), 0.01),
    }

    def clear(model, *_):
        model.zero_grad()

    for name, make in makers.items():
        for layout in None, "hsdp", "fsdp":
            digest = train(
                layout, folder / name, make=make, after=clear, exit_interval=1 + (layout == "fsdp") * 9
            )
        assert digest == train(None, make=make, after=clear), name


@case
def optimizers_that_depend_on_the_cut_are_refused(folder):
    for make, words in [
        (lambda model: torch.optim.AdamW(model.parameters(), fused=True), "AdamW is fused.*fused=False"),
        (lambda model: NumpyLamb(model.parameters(), 0.1), "NumpyLamb fails on shards"),
        (lambda model: torch.optim.LBFGS(model.parameters()), "LBFGS joins"),
        (lambda model: LocalLamb(model.parameters(), 0.1), "LocalLamb gives other bits on shards"),
    ]:
        with open_run() as run, pytest.raises(StateError, match=words):
            model = shard(Model(), "fsdp")
            run.attach(model=model, optimizer=make(model))
    with pytest.raises(StateError, match="SGD is fused"), open_run() as run:
        run.attach(model=(model := shard(Model(), "fsdp")))
        for _ in run.steps(range(16)):
            torch.optim.SGD(model.parameters(), fused=True).step()


@case
def other_sharding_is_refused(folder):
    def parallel(mesh):
        return parallelize_module(nn.Sequential(nn.Linear(4, 4)), mesh, {"0": ColwiseParallel()})

    two, backwards = mesh_of("hsdp"), DeviceMesh("cpu", list(range(dist.get_world_size()))[::-1])
    for model, words in [
        (parallel(mesh_of("fsdp")), '"model/0.weight" is a DTensor.*without tensor parallelism'),
        (fully_shard(parallel(two["shard"]), mesh=two["replica"]), "without tensor parallelism"),
        (shard(Model(), "fsdp").norm, "attach the root"),
        (fully_shard(Model(), mesh=two["shard"]), "must hold all 4"),
        (fully_shard(Model(), mesh=backwards), "must hold all 4 in order"),
    ]:
        with open_run() as run, pytest.raises(InvalidError, match=words):
            run.attach(model=model)
    with open_run() as run, pytest.raises(InvalidError, match=r"FullyShardedDataParallel.*fully_shard"):
        run.attach(
            model=dist.fsdp.FullyShardedDataParallel(Model().norm.requires_grad_(), device_id=run.device)
        )


def from_meta(layout, initialise, **options):
    with open_run() as run:
        with torch.device("meta"):
            model = wrapped(Model(**options)) if layout else Model(**options)
        initialise(shard(model, layout), run)
        run.attach(model=model)
        return run.digest()


@case
def the_meta_device_gives_a_plain_models_weights(folder):
    def by_keys(model, run):
        rwt.init_module(model, run.key)

    def by_torch(model, run):
        model.to_empty(device="cpu")
        model.head.weight = model.embed.weight
        for module in model.embed, *model.layers, model.norm:
            module.reset_parameters()
        nn.init.trunc_normal_(model.norm.weight)

    for layout in "fsdp", "hsdp":
        assert from_meta(layout, by_keys, padding_idx=3) == from_meta(None, by_keys, padding_idx=3)
        assert from_meta(layout, by_torch) == from_meta(None, by_torch)
    with pytest.raises(StateError, match=r"padding_idx.*init_module"):
        from_meta("fsdp", by_torch, padding_idx=3)
    with pytest.raises(InvalidError, match=r"meta device.*init_module"):
        from_meta("fsdp", lambda *_: None)


@case
def a_loop_that_is_left_saves_its_weights(folder):
    def leave(layout, folder):
        with open_run(folder) as run:
            model = shard(Model(), layout)
            optimizer, first = adamw(model), copy.deepcopy(model.state_dict())
            average = {key: value.clone() for key, value in first.items()}
            run.attach(model=model, optimizer=optimizer, average=average)
            for step in run.steps(range(16)):
                set_gradients(model.parameters(), step.index)
                optimizer.step()
                torch._foreach_lerp_(list(average.values()), list(model.state_dict().values()), 0.5)
                if step.index > 0:
                    break
            model.load_state_dict(first)
            model(TOKENS)

    leave("hsdp", None)
    for name, layout in itertools.product(("plain", "sharded"), (None, "fsdp")):
        leave(layout if name == "sharded" else None, folder / name)
    plain, sharded = Checkpoint(folder / "plain"), Checkpoint(folder / "sharded")
    assert plain.step == sharded.step == 3
    assert all((plain.read(name) == sharded.read(name)).all() for name in plain.tensors)


@case
def replicas_of_a_shard_are_compared(folder):
    with pytest.raises(StateError, match=r'"model/norm.weight" differ on ranks 1 and 3'), open_run() as run:
        run.attach(model=(model := shard(Model(), "hsdp")))
        for _ in run.steps(range(16)):
            model.norm.weight.detach().to_local().add_(run.rank == 3)
            break


@case
def gradients_in_one_shard_are_seen_by_every_rank(folder):
    with pytest.raises(StateError, match="neither used nor zeroed"), open_run() as run:
        model = shard(Model(), "fsdp")
        run.attach(model=model, optimizer=adamw(model))
        for step in run.steps(range(16)):
            if step.index == 1:
                list(step)
            model.layers[0].bias.grad = like(model.layers[0].bias, torch.tensor([1.0, 0]))


@case
def a_backward_pass_outside_the_inner_loop_is_served_or_refused(folder):
    def penalise(model):
        sum(parameter.norm() for parameter in model.parameters()).backward()

    def inspect(model, *_):
        model(TOKENS).sum().backward()
        model.zero_grad()

    assert train("fsdp", before=penalise, after=inspect) == train(None, before=penalise)
    with pytest.raises(StateError, match="FSDP has averaged"):
        train("fsdp", before=lambda model: model(TOKENS).sum().backward())


@case
def stores_digests_and_exports_take_dtensors(folder):
    def named(model):
        return {f"model/{key}": value for key, value in model.state_dict().items()}

    torch.manual_seed(0)
    plain = Model().bfloat16()
    model = shard(copy.deepcopy(plain), "fsdp")
    with rwt.process_group_comm() as comm, Store(folder, comm) as store:
        assert rw.digest_tensors(named(model), comm) == rw.digest_tensors(named(plain))
        store.save(1, named(model))
    bits = plain.head.weight.detach().view(torch.uint16).numpy()
    assert rw.digest(model.head.weight) == rw.digest(plain.head.weight) == rw.digest(bits)
    saved, path = Checkpoint(folder), folder / f"{dist.get_rank()}.safetensors"
    assert saved.tensors["model/head.weight"].same_as == "model/embed.weight"
    own = load_file(Path(saved.path) / f"rank-{dist.get_rank():05}.safetensors")
    assert same_bits(own["model/embed.weight"], model.embed.weight.to_local())
    saved.export(path, untie=True)
    read, loaded = shard(Model().bfloat16(), "hsdp"), shard(wrapped(Model()), "hsdp")
    saved.read_into(named(read))
    rwt.load_weights(loaded, folder)
    for state in load_file(path), read.state_dict(), loaded.bfloat16().state_dict():
        state = {key.replace("_orig_mod.", ""): value for key, value in state.items()}
        assert all(same_bits(state[key], value) for key, value in plain.state_dict().items())


SHAPES = [(37, 19), (1,), (2, 300), (700, 1000), (1001,), (600, 1000), (3, 5, 8), (0, 4), (500, 1000)]


def parameters_of(layout, dtypes, has_plain=False):
    parameters = []
    for number, (shape, dtype) in enumerate(zip(SHAPES, itertools.cycle(dtypes))):
        values = torch.zeros(shape, dtype=dtype)
        if layout and not (has_plain and number % 3 == 1):
            mesh = mesh_of(layout)
            placements = [Replicate()] * (mesh.ndim - 1) + [Shard(2 if len(shape) == 3 else 0)]
            values = distribute_tensor(values, mesh, placements, src_data_rank=None)
        parameters.append(nn.Parameter(values))
    set_gradients(parameters, 0)
    return [*parameters, nn.Parameter(torch.zeros(3))]


def check_clipping(clip, layout, dtypes, has_plain, **options):
    ours, theirs = parameters_of(layout, dtypes, has_plain), parameters_of(None, dtypes)
    if options.get("norm_type") == math.inf:  # It is not defined for a tensor without elements.
        del ours[7], theirs[7]
    norm = get_total_norm([parameter.grad for parameter in theirs[:-1]], **options)
    nn.utils.clip_grads_with_norm_(theirs, 0.7, norm, options.get("foreach"))
    assert same_bits(clip(iter(ours), 0.7, **options), norm), (layout, dtypes, options)
    assert all(same_bits(a.grad, b.grad) for a, b in zip(ours[:-1], theirs[:-1], strict=True))
    return norm


@case
def ours_equals_torch_on_whole_tensors(folder):
    single, mixed = [torch.float32], [torch.float32, torch.bfloat16, torch.float64, torch.float32]
    for layout, dtypes, has_plain, options in [
        (None, mixed, False, {}),
        ("fsdp", single, False, {}),
        ("hsdp", single, False, {"foreach": False}),
        ("fsdp", mixed, True, {"foreach": True, "norm_type": 1}),
        ("hsdp", mixed, True, {"norm_type": 2.5}),
        ("fsdp", [torch.bfloat16], False, {"norm_type": math.inf}),
    ]:
        check_clipping(rwt.clip_grad_norm_, layout, dtypes, has_plain, **options)


@case
def torch_differs_outside_a_run_and_is_exact_inside(folder):
    def norms(layout):
        gradients = [parameter.grad for parameter in parameters_of(layout, [torch.float32])[:-1]]
        return get_total_norm(gradients), gradients[3].norm(), (gradients[5] ** 2).sum()

    with open_run() as run:
        expected = norms(None)
        run.attach(model=shard(Model(), "fsdp"))
        for layout, has_plain in ("fsdp", False), ("hsdp", True):
            check_clipping(clip_grad_norm_, layout, [torch.float32, torch.bfloat16], has_plain)
            assert all(map(same_bits, norms(layout), expected))
    assert not all(map(same_bits, norms("fsdp"), norms(None)))


@case
def a_norm_that_is_not_finite_raises_on_every_rank(folder):
    parameters = parameters_of("fsdp", [torch.float32])
    parameters[1].grad = like(parameters[1], torch.tensor([math.nan]))
    with pytest.raises(RuntimeError, match="non-finite"):
        rwt.clip_grad_norm_(parameters, 1, error_if_nonfinite=True)
    assert rwt.clip_grad_norm_(parameters[1], 1).isnan()


@case
def clipping_in_the_inner_loop_is_refused(folder):
    for clip in clip_grad_norm_, rwt.clip_grad_norm_:
        with pytest.raises(StateError, match="clip after that loop"), open_run() as run:
            run.attach(model=(model := shard(Model(), "fsdp")))
            for step in run.steps(range(16)):
                for _ in step:
                    clip(model.parameters(), 1)


@case
def a_hook_that_would_never_be_called_is_refused(folder):
    for register in torch.Tensor.register_hook, torch.Tensor.register_post_accumulate_grad_hook:
        with pytest.raises(StateError, match="never be called"), open_run() as run:
            run.attach(model=(model := shard(Model(), "fsdp")))
            register(next(p for p in model.parameters() if p.requires_grad), lambda _: None)
            for step in run.steps(range(16)):
                list(step)


if __name__ == "__main__":
    folder, failures = Path(sys.argv[1]), {}
    rwt.init_process_group(timeout=100)
    for name in sys.argv[2:] or CASES:
        try:
            failures[name] = CASES[name](folder / name)
        except (Exception, pytest.fail.Exception):
            failures[name] = traceback.format_exc()
    (folder / f"rank-{dist.get_rank()}.json").write_text(json.dumps(failures))
