"""What ordinary scripts do, which must either keep the promise or be named."""

import multiprocessing
import subprocess

import numpy as np
import pytest

from rankwise.errors import MismatchError, StateError

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402

from run_scenarios import Noisy, fit, network, open_run  # noqa: E402


class Convolution(nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.conv = nn.Conv2d(2, 3, (3, 2), padding=(0, 1)).to(dtype, memory_format=torch.channels_last)

    def forward(self, x):
        return self.conv(x.view(-1, 2, 3, 1).to(self.conv.weight.dtype)).mean((2, 3)).float()


@pytest.mark.parametrize(
    ("kind", "options", "dtype"),
    [
        ("AdamW", {"fused": True}, torch.float32),
        ("SGD", {"fused": True, "momentum": 0.9}, torch.float32),
        ("NAdam", {}, torch.bfloat16),
        ("NAdam", {}, torch.float64),
        ("Adafactor", {}, torch.float32),
        ("ASGD", {}, torch.bfloat16),
    ],
)
def test_optimizers_resume_with_their_types_and_strides(tmp_path, kind, options, dtype):
    def train(folder, **more):
        with open_run(folder, **more) as run:
            model = Convolution(dtype)
            fit(run, model, optimizer=getattr(torch.optim, kind)(model.parameters(), 0.05, **options))
            return run.digest()

    train(tmp_path, exit_interval=3)
    assert train(tmp_path) == train(None)


def test_a_resume_in_another_type_or_on_other_samples_or_in_another_order_is_refused(tmp_path):
    with open_run(tmp_path, exit_interval=3) as run:
        fit(run, Convolution(torch.float32))
    with (
        pytest.raises(MismatchError, match="saved as float32, but is now bfloat16"),
        open_run(tmp_path) as run,
    ):
        fit(run, Convolution(torch.bfloat16))
    backwards = torch.utils.data.Subset(Noisy(), range(22, -1, -1))
    for change in {"dataset": backwards}, {"shuffle": False}:
        with pytest.raises(MismatchError, match="content differs"), open_run(tmp_path) as run:
            fit(run, Convolution(torch.float32), **change)
    with open_run(tmp_path, allow_change=["data"]) as run:
        fit(run, Convolution(torch.float32), dataset=backwards)
    assert run.finished


def test_the_same_data_is_known_under_another_micro_batch_size(tmp_path):
    with open_run(tmp_path, exit_interval=3) as run:
        fit(run, network())
    with open_run(tmp_path, micro_batch_size=1, allow_change=["micro_batch_size"]) as run:
        fit(run, network())
    assert (run.progress.resumed, run.finished) == (True, True)


def test_the_best_evaluation_can_be_kept(tmp_path):
    for options in {"exit_interval": 3}, {}:
        with open_run(tmp_path, **options) as run:
            kept = {}
            fit(
                run,
                network(),
                also={"kept": kept},
                after=lambda step, kept=kept: kept.setdefault("first", step.metrics),
            )
    assert type(kept["first"]) is dict
    assert list(kept["first"]) == ["loss"]
    assert run.progress.resumed


def test_a_pool_can_be_ended_and_the_programs_own_workers_outlast_a_signal():
    with open_run():
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map(abs, [-1, -2]) == [1, 2]
        others = set(multiprocessing.active_children())
        loader = torch.utils.data.DataLoader(
            range(4), num_workers=1, persistent_workers=True, multiprocessing_context="fork"
        )
        assert len(list(loader)) == 4
        (worker,) = set(multiprocessing.active_children()) - others
        subprocess.run(["sh", "-c", f"kill -TERM {worker.pid}"], check=True)
        assert len(list(loader)) == 4
        worker.terminate()
        worker.join()


def test_numpys_products_get_one_thread():
    threadpoolctl = pytest.importorskip("threadpoolctl")
    with open_run():
        assert {
            pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"
        } == {1}


def test_a_run_saves_every_hour_unless_told_otherwise(tmp_path):
    for options, minutes in ({}, 60), ({"save_interval": 5}, None), ({"save_interval_in_mins": 3}, 3):
        with open_run(tmp_path, **options) as run:
            assert run.options.save_interval_in_mins == minutes


class OwnGenerator(Noisy):
    def __getitem__(self, index):
        return torch.from_numpy(np.random.default_rng().random(6, "float32")), 0


def test_a_sample_that_differs_at_each_reading_is_refused():
    with pytest.raises(StateError, match="differs each time that it is read"), open_run() as run:
        fit(run, network(), dataset=OwnGenerator())
