"""rankwise checkpoint, and our files as other readers see them."""

import ctypes
import ctypes.util
import importlib.util
import json
import os
import shutil
import sys

import numpy as np
import pytest
import safetensors.numpy

import harness
import rankwise
from rankwise.comm import Comm

STEP = "checkpoints/step-000000002"
RANK_FILE = "rank-00001.safetensors"


def checkpoint(*words, **how):
    return harness.run(harness.BIN / "rankwise", "checkpoint", *words, **how)


def refusal(*words, code=1):
    result = checkpoint(*words, check=False, timeout=60)
    assert result.returncode == code, result
    return result.stderr


def xxh3(data):
    hash_of = ctypes.CDLL(ctypes.util.find_library("xxhash")).XXH3_64bits
    hash_of.restype, hash_of.argtypes = ctypes.c_uint64, [ctypes.c_char_p, ctypes.c_size_t]
    return f"{hash_of(data, len(data)):016x}"


def train(run_dir, ranks, *options):
    launcher = harness.launcher("hydra" if ranks > 1 else "none", ranks)
    run = "--train-iters 2 --save-interval 1 --global-batch-size 8 --micro-batch-size 2 --hidden-size 16"
    data = ["--data", harness.ROOT / "LICENSE", "--run-dir", run_dir]
    harness.run(*launcher, harness.BIN / "rankwise-train", *run.split(), *data, *options)
    return run_dir


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    return train(tmp_path_factory.mktemp("command") / "run", 4, "--tensor-model-parallel-size", 2)


@pytest.fixture
def run_dir(pristine, tmp_path):
    return shutil.copytree(pristine, tmp_path / "run")


def read_as_documented(step):
    """Every tensor of a float32 step, from the format in checkpoint.h and the safetensors package alone."""
    safe_open = pytest.importorskip("safetensors").safe_open
    text = (step / "manifest.json").read_bytes()
    manifest = json.loads(text)
    assert manifest["checksum"] == xxh3(text[: text.rindex(b'"checksum"')])
    for file in manifest["files"]:
        data = (step / file["name"]).read_bytes()
        assert len(data) == file["bytes"]
        assert xxh3(data[: 8 + int.from_bytes(data[:8], "little")]) == file["header_checksum"]

    def read_part(rank, name):
        with safe_open(step / f"rank-{rank:05}.safetensors", "numpy") as file:
            values, size = file.get_tensor(name).reshape(-1), manifest["block_bytes"]
            blocks = [values.tobytes()[at : at + size] for at in range(0, values.nbytes, size)]
            assert file.metadata()[name] == "".join(map(xxh3, blocks))
        return values

    tensors = {}
    for tensor in manifest["tensors"]:
        layout = manifest["layouts"][tensor["layout"]]
        whole = tensors[tensor["name"]] = np.full(layout["shape"], np.nan, tensor["dtype"])
        for piece in layout["pieces"]:
            writers = np.roll(piece["ranks"], -tensor["turn"])[: tensor["parts"]]
            values = np.concatenate([read_part(rank, tensor["name"]) for rank in writers])
            bounds = [given or [0, size] for given, size in zip(piece["ranges"], whole.shape, strict=True)]
            indices = [np.concatenate([np.arange(*pair) for pair in np.reshape(b, (-1, 2))]) for b in bounds]
            whole[np.ix_(*indices)] = values.reshape([len(index) for index in indices])
    return tensors


def test_an_export_holds_the_model_whatever_layout_saved_it(pristine, tmp_path):
    saved = read_as_documented(pristine / STEP)
    load_file = pytest.importorskip("safetensors.numpy").load_file
    out = tmp_path / "out.safetensors"
    for options, prefix in (
        (["--object", ""], ""),
        (["--object", "optimizer/mean"], "optimizer/mean/"),
        ([], "model/"),
    ):
        assert "exported step 2" in checkpoint("export", pristine, out, *options).stdout
        expected = {name.removeprefix(prefix): saved[name] for name in saved if name.startswith(prefix)}
        exported = load_file(out)
        assert exported.keys() == expected.keys() and len(exported) >= 9
        assert all(np.array_equal(exported[name], expected[name]) for name in expected)
    alone = train(tmp_path / "alone", 1)
    for step, same in (2, True), (1, False):
        checkpoint("export", alone, tmp_path / "alone.safetensors", "--step", step)
        assert ((tmp_path / "alone.safetensors").read_bytes() == out.read_bytes()) == same


TIED_MODEL = """
import sys, subprocess, safetensors.torch, torch
from rankwise.checkpoint import LocalTensor, Store

def make():
    model = torch.nn.Sequential(torch.nn.Embedding(7, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 7))
    model[2].weight = model[0].weight
    model.register_buffer("empty", torch.zeros(0, 3))
    for name in "float16 bfloat16 float64 int8 uint16 uint32 uint64 bool float8_e4m3fn float8_e5m2".split():
        model.register_buffer(f"as_{name}", (torch.rand(9) * 3).floor().to(getattr(torch, name)))
    return model

def raw(tensor):
    return tensor.reshape(-1).view(torch.uint8).numpy()

command, run_dir, out = sys.argv[1:]
state = make().state_dict()
tensors = {f"model/{k}": LocalTensor(raw(v), v.shape, dtype=str(v.dtype)[6:]) for k, v in state.items()}
with Store(run_dir) as store:
    store.save(1, tensors)
for options in [], ["--untie"]:
    subprocess.run([command, "checkpoint", "export", run_dir, out, *options], check=True)
    model, loaded = make(), safetensors.torch.load_file(out)
    model.load_state_dict(loaded) if options else safetensors.torch.load_model(model, out)
    assert all(tensor.dtype == state[name].dtype for name, tensor in loaded.items())
    assert all((raw(tensor) == raw(state[name])).all() for name, tensor in model.state_dict().items())
"""


def test_safetensors_loads_an_export_into_a_model_with_tied_weights(tmp_path):
    pytest.importorskip("safetensors")
    if not importlib.util.find_spec("torch"):
        pytest.skip("torch is not installed")
    harness.run(
        sys.executable, "-c", TIED_MODEL, harness.BIN / "rankwise", tmp_path / "run", tmp_path / "out"
    )
    assert (
        "model/2.weight  float32 [7, 4]  same as model/0.weight"
        in checkpoint("list", tmp_path / "run", "--tensors").stdout
    )


def test_list_and_verify_describe_each_step(pristine):
    rows = [line.split() for line in checkpoint("verify", pristine).stdout.splitlines()[1:]]
    assert [(*row[:4], row[-1]) for row in rows] == [
        ("1", "8", "4", "27", "ok"),
        ("2", "16", "4", "27", "ok"),
    ]
    for where in [pristine, "--step", 2], [pristine / STEP]:
        (step,) = json.loads(checkpoint("list", *where, "--json", "--tensors").stdout)
        assert (step["step"], step["error"], step["tensor_count"]) == (2, None, len(step["tensors"]))
        assert step["bytes"] == sum(path.stat().st_size for path in (pristine / STEP).glob("rank-*"))
        assert {"name": "model/head.bias", "dtype": "float32", "shape": [256], "same_as": None} in step[
            "tensors"
        ]


def test_damaged_data_fails_verify_and_export_but_not_list(run_dir, tmp_path):
    path = run_dir / STEP / RANK_FILE
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)
    checkpoint("list", run_dir)
    result = checkpoint("verify", run_dir, "--json", check=False)
    good, bad = json.loads(result.stdout)
    assert result.returncode == 1 and good["error"] is None and RANK_FILE in bad["error"]
    assert "--step" in refusal("export", run_dir, tmp_path / "out", "--object", "")
    assert list(tmp_path.iterdir()) == [run_dir]


def test_mistakes_are_named(run_dir, tmp_path):
    out = tmp_path / "out"
    assert "no saved step" in checkpoint("list", tmp_path).stdout
    assert checkpoint("list", tmp_path, "--json").stdout.split() == ["[]"]
    assert "no saved step" in refusal("verify", tmp_path)
    assert "absent" in refusal("list", tmp_path / "absent")
    assert "not a directory" in refusal("list", run_dir / STEP / RANK_FILE)
    assert "no step 7; its newest is 2" in refusal("verify", run_dir, "--step", 7)
    assert "is step 2" in refusal("export", run_dir / STEP, out, "--step", 1)
    assert 'choose "model", "optimizer"' in refusal("export", run_dir, out, "--object", "net")
    assert "not a regular file" in refusal("export", run_dir, tmp_path)
    assert "cannot create" in refusal("export", run_dir, out / "model.safetensors")
    assert "part of a saved step" in refusal("export", run_dir, run_dir / STEP / RANK_FILE)
    for words in (
        [],
        ["remove", run_dir],
        ["export", run_dir],
        ["list", run_dir, "--untie"],
        ["list", run_dir, "--step=-1"],
    ):
        assert refusal(*words, code=2)
    checkpoint("verify", run_dir)


def put(tree, path, value):
    *parents, last = [int(key) if key.isdigit() else key for key in path.split(" ")]
    for key in parents:
        tree = tree[key]
    tree[last] = value


def forge(step, changes):
    """Changes the manifest and seals it again, so that only the reader's other checks are left."""
    manifest = json.loads((step / "manifest.json").read_text())
    del manifest["checksum"]
    for path, value in changes.items():
        put(manifest, path, value)
    body = json.dumps(manifest)[:-1].encode() + b",\n"
    (step / "manifest.json").write_bytes(body + f'"checksum": "{xxh3(body)}"}}\n'.encode())


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("format", 2, "format 2, newer than the format 1"),
        ("format", "1", '"format" needs a whole number'),
        ("step", 3, "holds step 3, not step 2"),
        ("samples", -1, '"samples" needs'),
        ("seed", str(2**64), "not a 64-bit number"),
        ("metadata", {}, '"metadata" needs a string'),
        ("world_size", 2, '"ranks" needs a whole number from 0 to 1'),
        ("block_bytes", 2**26 + 1, "from 4096 to 67108864"),
        ("files 0 name", "../step-000000001/rank-00000.safetensors", "nothing outside"),
        ("files 0 name", "/elsewhere/rank-00000.safetensors", "nothing outside"),
        ("files 1 rank", 0, '"rank" needs'),
        ("files 0 bytes", 2**62, "truncated"),
        ("files 0 header_checksum", "x" * 16, "not a checksum"),
        ("frozen", [], "not an object"),
        ("frozen", {"model/head.bias": "abc"}, "has no digest"),
        ("files", [], "does not list"),
        ("layouts 0 shape", [1] * 17, "more than 16 dimensions"),
        ("layouts 0 shape", [2**40, 2**40], "overflows"),
        ("layouts 0 shape", [2**31, 2**31], "overflows"),
        ("layouts 0 shape", [2**20, 2**20], "should hold"),
        ("layouts 0 pieces", [], "exactly once"),
        ("layouts 0 pieces 0 ranks", [], "no ranks"),
        ("layouts 0 pieces 0 ranges", [None], "for each dimension"),
        ("layouts 0 pieces 0 ranges 0", [0, 257], '"stop" needs'),
        ("layouts 0 pieces 0 ranges 0", [0, 128, 0, 128], "exactly once"),
        ("layouts 0 pieces 0 ranges 0", [0, 1, 2], "pairs"),
        ("tensors 0 dtype", "float128", "not an element type"),
        ("tensors 0 dtype", "int32", "another type"),
        ("tensors 0 layout", 99, '"layout" needs'),
        ("tensors 0 parts", 0, '"parts" needs'),
        ("tensors 0 same_as", "model/head.bias", "not an earlier tensor"),
        ("tensors 0 name", "model/head.bias", "listed twice"),
        ("tensors 0 name", "model/other", "not in the manifest"),
    ],
)
def test_a_bad_manifest_is_refused(run_dir, path, value, message):
    forge(run_dir / STEP, {path: value})
    assert message in refusal("verify", run_dir)


def test_fields_that_a_later_version_adds_are_passed_over(run_dir):
    forge(run_dir / STEP, {"novelty": 1, "tensors 0 novelty": [2]})
    checkpoint("verify", run_dir)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("NAME data_offsets", [0, 2**40], "outside the file"),
        ("NAME data_offsets", [-4, 0], "outside the file"),
        ("NAME data_offsets", [8, 4], "outside the file"),
        ("NAME data_offsets", [0, 4], "should hold"),
        ("NAME data_offsets", [0], "lacks its type or its offsets"),
        ("NAME dtype", "F64", "another type"),
        ("__metadata__", {}, "one checksum for each block"),
        ("__metadata__ NAME", "z" * 16, "not hexadecimal"),
        ("../outside", {}, "not in the manifest"),
    ],
)
def test_a_bad_header_is_refused(run_dir, path, value, message):
    file = run_dir / STEP / RANK_FILE
    data = file.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    put(header, path.replace("NAME", next(iter(header["__metadata__"]))), value)
    text = json.dumps(header).encode()
    head = len(text).to_bytes(8, "little") + text
    file.write_bytes(head + data[end:])
    forge(run_dir / STEP, {"files 1 bytes": file.stat().st_size, "files 1 header_checksum": xxh3(head)})
    assert message in refusal("verify", run_dir)


def test_truncated_oversized_and_odd_files_are_refused(run_dir):
    manifest, file = run_dir / STEP / "manifest.json", run_dir / STEP / RANK_FILE
    os.truncate(file, 100)
    assert f"{RANK_FILE} is truncated" in refusal("verify", run_dir)
    file.write_bytes((10**8 + 1).to_bytes(8, "little"))
    os.truncate(file, 10**9)
    forge(run_dir / STEP, {"files 1 bytes": 10**9})
    assert "100000001 bytes is too large" in refusal("verify", run_dir)
    file.unlink()
    assert "No such file" in refusal("verify", run_dir)
    os.mkfifo(file)
    assert "not a regular file" in refusal("verify", run_dir)

    manifest.write_bytes(manifest.read_bytes().replace(b'"samples": 16', b'"samples": 17'))
    assert "does not match its checksum" in refusal("list", run_dir)
    for size, message in (100, "truncated"), (0, "truncated"), (2**30 + 1, "past the limit"):
        os.truncate(manifest, size)
        assert message in refusal("list", run_dir)
    manifest.write_text("[" * 10**6)
    assert "depth" in refusal("list", run_dir)


@pytest.fixture
def tuned(tmp_path):
    """A NumPy run of 4 steps, whose read-only array is frozen, and whose second step is its best."""
    state = {"base": np.arange(1000.0), "head": np.zeros(3)}
    state["base"].flags.writeable = False
    options = {"run_dir": tmp_path / "tuned", "keep_last": 1, "save_frozen": False, "exit_interval": 3}
    for _ in range(2):
        with rankwise.Run(comm=Comm.single(), micro_batch_size=1, train_iters=4, **options) as run:
            run.attach(model=state)
            for step in run.steps():
                state["head"] += 1
                if step.index == 1:
                    run.save(tag="best")
    return tmp_path / "tuned"


def test_the_commands_take_a_tag(tuned, tmp_path):
    lines = checkpoint("list", tuned).stdout.splitlines()[1:]
    assert [(line.split()[0], line.endswith("  [best]")) for line in lines] == [("2", True), ("4", False)]
    for words in [tuned, "--tag", "best"], [tuned / "checkpoints" / "tags" / "best"]:
        assert [step["step"] for step in json.loads(checkpoint("verify", *words, "--json").stdout)] == [2]
        checkpoint("export", *words, tmp_path / "best.safetensors", "--trainable")
        exported = safetensors.numpy.load_file(tmp_path / "best.safetensors")
        assert {name: array.tolist() for name, array in exported.items()} == {"head": [2, 2, 2]}


def test_one_file_is_not_exported_beside_the_index_of_other_weights(tuned, tmp_path):
    out = tmp_path / "model.safetensors"
    checkpoint("export", tuned, out, "--trainable", "--tag", "best", "--max-shard-size", "1KB")
    before = sorted(tmp_path.iterdir())
    assert "model.safetensors.index.json names" in refusal("export", tuned, out, "--trainable")
    assert sorted(tmp_path.iterdir()) == before


def test_mistakes_with_tags_and_exports_are_named(tuned, pristine, tmp_path):
    out = tmp_path / "out.safetensors"
    assert 'has no tag "worst"' in refusal("list", tuned, "--tag", "worst")
    assert "keep one" in refusal("list", tuned, "--tag", "best", "--step", 2, code=2)
    assert "are for export" in refusal("list", tuned, "--trainable", code=2)
    assert 'only a digest of the frozen "model/base"' in refusal("export", tuned, out)
    assert "does not record which tensors were frozen" in refusal("export", pristine, out, "--trainable")
    for size in "0", "-1GB", "5 gigs", "nan", "1e30":
        assert "give a size such as 5GB" in refusal("export", tuned, out, f"--max-shard-size={size}", code=2)
    shutil.rmtree(tuned / "checkpoints" / "step-000000002")
    assert 'the tag "best" names step 2, which' in refusal("export", tuned, out, "--tag", "best")
    assert not list(tmp_path.glob("out*"))
