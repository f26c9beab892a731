"""What a Run keeps and reports once a bad sample has turned its weights NaN."""

import pytest

import rankwise as rw

pytest.importorskip("torch")
import torch

import rankwise.torch as rwt


def train(run_dir, dtype, bad_sample, **options):
    data = [torch.full((3,), torch.nan if n == bad_sample else n / 9, dtype=dtype) for n in range(8)]
    with rwt.Run(run_dir=run_dir, micro_batch_size=1, train_iters=8, bind="none", **options) as run:
        model = torch.nn.Linear(3, 2, dtype=dtype)
        model.register_buffer("mask", torch.full((4, 4), -torch.inf, dtype=dtype).triu(1))
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        run.attach(model=model, optimizer=optimizer, best={"loss": torch.tensor(torch.inf)})
        for step in run.steps(data, shuffle=False):
            for x in step:
                model(x).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
    return rw.checkpoint.saved_steps(run_dir), rw.job.status(run_dir)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_last_finite_step_outlives_a_restart(tmp_path, dtype):
    train(tmp_path, dtype, 3, save_interval=1, keep_last=2, exit_interval=5)
    kept, status = train(tmp_path, dtype, 3, save_interval=1, keep_last=2)
    assert kept == [3, 7, 8] and status.last_finite_step == 3
    assert status.diverged == 'NaN in "model/weight" and 3 other tensors'


def test_a_single_save_tells_nan_weights_from_a_mask(tmp_path):
    assert train(tmp_path / "sound", torch.float32, None)[1].diverged is None
    assert 'NaN in "model/weight"' in str(train(tmp_path / "diverged", torch.float32, 3)[1])
