"""The promise, for Hugging Face's GPT-2 with dropout, under real launchers."""

import gzip
import json
import os
import re
import signal
import statistics
import sys

import pytest

import rankwise as rw
from harness import BIN, ROOT, launcher, run, started

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")
import safetensors.torch  # noqa: E402
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator  # noqa: E402

import gpt2_jobs  # noqa: E402

STEPS = 30

pytestmark = pytest.mark.slow


def flags(run_dir, *more, steps=STEPS, data=ROOT / "LICENSE"):
    shape = ["--hidden-size=32", "--num-layers=2", "--seq-length=16", "--global-batch-size=20", "--lr=0.01"]
    return [f"--data={data}", f"--run-dir={run_dir}", f"--train-iters={steps}", *shape, *more]


def weights(run_dir):
    saved = rw.Checkpoint(run_dir)
    return {name: saved.read(name).tobytes() for name in saved.tensors}


def losses(run_dir):
    return [point.value for point in EventAccumulator(str(run_dir / "tensorboard")).Reload().Scalars("loss")]


def launch(folder, ranks, jobs):
    listed = [[name, flags(folder / name, *more)] for name, more in jobs.items()]
    (folder / "jobs.json").write_text(json.dumps(listed))
    run(*launcher("fork", ranks), sys.executable, gpt2_jobs.__file__, folder / "jobs.json")


@pytest.fixture(scope="module")
def one(tmp_path_factory):
    folder = tmp_path_factory.mktemp("one")
    launch(folder, 1, {"plain": [], "ddp": [], "seed 2": ["--seed=2"], "seed 3": ["--seed=3"]})
    return folder


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    others = {"ddp": [], "ddp 2": ["--seed=2"], "ddp 3": ["--seed=3"]}
    launch(folder, 2, {"plain": [], "workers": ["--num-workers=2"], "recompute": ["--recompute"], **others})
    return folder


@pytest.mark.parametrize("name", ["plain", "workers", "recompute"])
def test_two_ranks_equal_one(one, two, name):
    assert weights(two / name) == weights(one / "plain") != weights(one / "seed 2")
    assert losses(two / name) == losses(one / "plain")
    run(BIN / "rankwise", "diff", one / "plain", two / name)


def test_stock_ddp_depends_on_the_ranks_and_learns_as_we_do(one, two):
    ddp = [json.loads((two / name).read_text()) for name in ("ddp", "ddp 2", "ddp 3")]
    assert json.loads((one / "ddp").read_text())["digest"] != ddp[0]["digest"]

    ours = [losses(one / name) for name in ("plain", "seed 2", "seed 3")]
    for start in range(0, STEPS, 10):
        a, b = (
            [statistics.mean(c[start : start + 10]) for c in side]
            for side in (ours, [d["losses"] for d in ddp])
        )
        error = ((statistics.variance(a) + statistics.variance(b)) / 3) ** 0.5
        assert abs(statistics.mean(a) - statistics.mean(b)) < min(4 * error, 0.15)
    assert ours[0][-1] < ours[0][0] - 2


def test_sigterm_to_the_process_group_on_four_ranks_and_a_resume_on_three(one, tmp_path):
    def command(kind, ranks, steps):
        arguments = flags(tmp_path / "run", "--num-workers=2", "--log-interval=1", steps=steps)
        return *launcher(kind, ranks), sys.executable, gpt2_jobs.EXAMPLE, *arguments

    # torchrun passes the signal on to each rank's whole process group, loader workers included.
    with started(*command("torchrun", 4, 10**6)) as job:
        while not (line := job.stderr.readline()).startswith("step 2/"):
            assert line, "the job ended early"
        os.killpg(job.pid, signal.SIGTERM)
        output = job.stderr.read()
        job.wait()
    step = int(re.search(r"stopped after step (\d+) by SIGTERM on .*; saved", output)[1])

    resumed = run(*command("fork", 3, step + 5))
    assert f"resumed after step {step}\n" in resumed.stderr
    assert gpt2_jobs.example.main(flags(tmp_path / "whole", steps=step + 5)) == 0
    assert weights(tmp_path / "run") == weights(tmp_path / "whole")


@pytest.mark.parametrize(
    ("kind", "ranks"), [pytest.param("none", 1, marks=pytest.mark.exhaustive), ("openmpi", 2)]
)
def test_the_same_script_runs_alone_and_under_mpirun(one, tmp_path, kind, ranks):
    result = run(*launcher(kind, ranks), sys.executable, gpt2_jobs.EXAMPLE, *flags(tmp_path))
    assert rw.Checkpoint(tmp_path).world_size == ranks
    assert weights(tmp_path) == weights(one / "plain")
    assert re.fullmatch(r"weights digest: [0-9a-f]{16}\n", result.stdout)


def test_safetensors_loads_the_export_into_the_model(two, tmp_path):
    run(BIN / "rankwise", "checkpoint", "export", two / "plain", tmp_path / "model.safetensors")
    model = gpt2_jobs.example.build_model(gpt2_jobs.example.parse_options(flags(tmp_path)), 256)
    safetensors.torch.load_model(model, tmp_path / "model.safetensors")
    saved = weights(two / "plain")
    assert all(
        value.numpy().tobytes() == saved[f"model/{name}"] for name, value in model.state_dict().items()
    )


def test_a_token_file_trains_like_the_same_ids_from_text(tmp_path):
    words = sorted(set(re.findall(r"[a-z]+", (ROOT / "LICENSE").read_text().lower())))
    (tmp_path / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]))
    (tmp_path / "text.txt").write_text(" ".join((ROOT / "LICENSE").read_text().split()))
    tokenizer = ["--tokenizer-type=BertWordPieceLowerCase", f"--vocab-file={tmp_path / 'vocab.txt'}"]
    run(
        BIN / "rankwise",
        "tokenize",
        *tokenizer,
        "--input",
        tmp_path / "text.txt",
        "--output-prefix",
        tmp_path / "ids",
    )
    (tokens,) = tmp_path.glob("ids*.bin")
    for name, data in ("tokens", tokens), ("text", tmp_path / "text.txt"):
        assert gpt2_jobs.example.main(flags(tmp_path / name, *tokenizer, steps=3, data=data)) == 0
    assert weights(tmp_path / "tokens") == weights(tmp_path / "text")


def test_a_blend_of_texts_that_a_resume_reweights_has_one_digest_on_one_and_three_ranks(tmp_path):
    with rw.TokenWriter(tmp_path / "code", 256) as writer:
        writer.add(list(gpt2_jobs.EXAMPLE.read_bytes()))

    def phases(name, weights=(0.7, 0.1)):
        for steps, weight in zip((3, 6), weights, strict=True):
            data = ["--data-path", str(weight), str(ROOT / "LICENSE"), "0.3", str(tmp_path / "code")]
            yield name, flags(tmp_path / name, *data, "--allow-change=data", steps=steps)[1:]

    (tmp_path / "jobs.json").write_text(json.dumps(list(phases("three"))))
    run(*launcher("fork", 3), sys.executable, gpt2_jobs.__file__, tmp_path / "jobs.json")
    gpt2_jobs.run_jobs([*phases("one"), *phases("unchanged", (0.7, 0.7))])
    assert weights(tmp_path / "three") == weights(tmp_path / "one") != weights(tmp_path / "unchanged")


def test_gpt2_reads_a_text_as_tokenize_does(tmp_path):
    def samples(content):
        (tmp_path / "text").write_bytes(content)
        args = gpt2_jobs.example.parse_options(flags(tmp_path, data=tmp_path / "text"))
        return gpt2_jobs.example.load_samples(args, None)[0].tolist()

    clean = b"caf\xe9\n" * 99
    assert samples(gzip.compress(b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n"))) == samples(clean)
    with pytest.raises(rw.errors.FormatError, match="is UTF-16"):
        samples("one".encode("utf-16") * 99)


def test_the_image_example_gives_the_same_weights_and_accuracy_with_workers_under_hydra(tmp_path):
    def train(kind, ranks, *more):
        script = ROOT / "examples" / "pytorch" / "images.py"
        return run(*launcher(kind, ranks), sys.executable, script, "--train-iters=40", *more).stdout

    alone = train("none", 1)
    assert train("hydra", 2, "--num-workers=2") == alone
    assert float(alone.split()[1]) > 0.5
