"""What a Run records of PyTorch, and of its optimizers' settings."""

import json
import types

import pytest

import rankwise as rw

pytest.importorskip("torch")
import torch

import rankwise.torch as rwt
from rankwise.torch.run.kernels import describe_platform


def train(directory, rate=0.5, **options):
    with rwt.Run(
        run_dir=directory, micro_batch_size=1, train_iters=3, bind="none", device="cpu", **options
    ) as run:
        model = torch.nn.Linear(2, 1)
        optimizer = torch.optim.SGD(model.parameters(), rate)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
        run.attach(model=model, optimizer=optimizer, scheduler=scheduler)
        for step in run.steps([torch.ones(2)] * 3):
            for batch in step:
                model(batch).square().sum().backward()
            optimizer.step()
            scheduler.step()


def test_the_trace_has_the_rate_that_each_update_used(tmp_path):
    train(tmp_path / "a")
    train(tmp_path / "b", torch.tensor(0.25))
    for name, first in ("a", 0.5), ("b", 0.25):
        lines = map(json.loads, (tmp_path / name / "trace.jsonl").read_text().splitlines())
        assert [line["hyperparameters"]["optimizer/0/lr"] for line in lines] == [first, first / 2, first / 4]
    assert rw.diff.compare(tmp_path / "a", tmp_path / "b").cause == "hyperparameters"


def test_a_resume_names_a_changed_precision(tmp_path, caplog):
    train(tmp_path, exit_interval=1)
    assert rw.Checkpoint(tmp_path).metadata["platform"]["PyTorch"] == torch.__version__
    matmul = torch.backends.mkldnn.matmul
    matmul.fp32_precision = "tf32"
    try:
        train(tmp_path)
    finally:
        matmul.fp32_precision = "none"
    assert "float32 matmul precision was none, and is now tf32" in caplog.text


@pytest.mark.skipif(not torch.version.cuda, reason="this PyTorch was built without CUDA")
def test_a_gpu_is_described_with_its_libraries(monkeypatch):
    gpu = types.SimpleNamespace(name="NVIDIA H100", multi_processor_count=132)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: gpu)
    found = describe_platform(torch.device("cuda"))
    assert found["device"] == "NVIDIA H100 with 132 multiprocessors"
    assert found["cuBLAS"].split(".")[0] == torch.version.cuda.split(".")[0]
    assert found["float32 convolution precision"] == "tf32"
