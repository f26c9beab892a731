"""The jobs that made the fixtures, for the tests to carry on. scripts/record-fixtures runs it for a new release.

A run records where its token files lay, so they are made in a temporary folder, which keeps the checkout's path out.
"""

import contextlib
import hashlib
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from recording import FIXTURES, tidy

import rankwise as rw
import trainer
from harness import VECTORS, run

DOCUMENTS = [[(7 * index + number * number) % 15 for number in range(20 + index)] for index in range(5)]
TRAINER = {"data": "megatron", "hidden_size": 16, "num_layers": 1, "seq_length": 4, "seed": 11}
DIGEST_TYPES = ["bool", "int8", "uint16", "float16", "int32", "float32", "int64", "float64"]


def train(folder, run_dir, steps, ranks=1, **options):
    """rankwise-train's digest of its weights after `steps` in all."""
    options = {**TRAINER, "make_vocab_size_divisible_by": 16, "train_iters": steps, **options}
    command = trainer.command(run_dir, "openmpi" if ranks > 1 else "none", ranks, **options)
    return trainer.digest(run(*command, cwd=folder))


def train_in_torch(folder, steps):
    """The state once attached and at the end, as lists, and the samples that were read between."""
    import torch

    import rankwise.torch as rwt

    def state():
        moments = [optimizer.state[weight].get("exp_avg", torch.empty(0)) for weight in model.parameters()]
        tensors = [tensor.tolist() for tensor in (*model.state_dict().values(), *moments)]
        return {"tensors": tensors, "rate": optimizer.param_groups[0]["lr"], "epoch": schedule.last_epoch}

    read = []
    options = {"seed": 5, "global_batch_size": 4, "micro_batch_size": 2, "train_iters": steps}
    with contextlib.chdir(folder), rwt.Run(**options, run_dir="torch") as job:
        model = torch.nn.Sequential(torch.nn.Linear(1, 3), torch.nn.Dropout(0.1), torch.nn.Linear(3, 1))
        optimizer = torch.optim.AdamW(model.to(job.device).parameters(), 0.5)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
        job.attach(model=model, optimizer=optimizer, schedule=schedule)
        attached = state()
        for step in job.steps([torch.tensor([float(index)]) for index in range(10)]):
            for inputs in step:
                read += inputs.flatten().tolist()
                model(inputs).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        return attached, state(), read


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def tensor_hashes(run_dir):
    checkpoint = rw.Checkpoint(run_dir)
    return {name: sha256(checkpoint.read(name).tobytes()) for name in checkpoint.tensors}


def digests():
    return {dtype: f"{rw.digest((np.arange(1000) % 101).astype(dtype)):016x}" for dtype in DIGEST_TYPES}


def trace(run_dir):
    return [json.loads(line) for line in (run_dir / "trace.jsonl").read_text().splitlines()]


def _make_token_files(folder):
    text = folder / "documents.txt"
    text.write_text("".join(" ".join(map(str, document)) + "\n" for document in DOCUMENTS))
    for kind in "megatron", "llmc":
        rw.tokenize(rw.Tokenizer.null(16), text, folder / kind, output_format=kind, append_eod=True)
    text.unlink()


def _make(folder):
    _make_token_files(folder)
    vectors = "stream.tsv", "distributions.tsv", "data_order.tsv", "blend_order.tsv"
    answers = {
        "vectors": {name: sha256((VECTORS / name).read_bytes()) for name in vectors},
        "digests": digests(),
        "token_fingerprint": f"{rw.tokens.TokenFile(folder / 'llmc').fingerprint:016x}",
        "weights_digest": train(folder, "train", 2, ranks=4, tensor_model_parallel_size=2),
        "tensor_hashes": tensor_hashes(folder / "train"),
        "torch_samples": train_in_torch(folder, 5)[2],
    }
    shutil.rmtree(folder / "torch")
    answers["torch_state"] = train_in_torch(folder, 3)[1]
    for run_dir in folder / "train", folder / "torch":
        tidy(run_dir)
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in answers.items())
    (folder / "answers.json").write_text("{" + ",\n".join(lines) + "}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="rankwise-") as scratch:
        _make(Path(scratch))
        shutil.copytree(scratch, FIXTURES / rw.__version__)
