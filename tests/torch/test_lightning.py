"""The tracked loader under Lightning, which counts batches and saves loaders by its own rules."""

import pytest

from rankwise.data import sample_indices
from rankwise.errors import InvalidError

torch = pytest.importorskip("torch")
lightning = pytest.importorskip("pytorch_lightning")
from rankwise.torch.data import DistributedSampler  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")


class Recorder(lightning.LightningModule):
    def __init__(self, drop_last, size):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.seen = []
        sampler = DistributedSampler(range(size), batch_size=4, drop_last=drop_last)
        self.loader = sampler.track(torch.utils.data.DataLoader(range(size), 4, sampler=sampler))

    def train_dataloader(self):
        return self.loader

    def training_step(self, batch):
        self.seen += batch.tolist()
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def fit(checkpoint=None, callbacks=(), drop_last=True, size=10, **limits):
    model = Recorder(drop_last, size)
    lightning.Trainer(
        accelerator="cpu",
        callbacks=list(callbacks),
        enable_checkpointing=bool(callbacks),
        enable_progress_bar=False,
        enable_model_summary=False,
        logger=False,
        **{"max_epochs": 4} | limits,
    ).fit(model, ckpt_path=checkpoint)
    return model.seen


def test_only_a_fit_that_would_reach_a_shorter_epoch_is_refused():
    """Its epochs have 3, 3, 3 and 2 steps."""
    for limits in {}, {"max_steps": 10}, {"limit_train_batches": 3}, {"max_epochs": -1}:
        with pytest.raises(InvalidError, match="give the sampler drop_last=True"):
            fit(drop_last=False, size=11, **limits)
    served = (
        ("max_epochs", 3, 9),
        ("max_steps", 9, 9),
        ("limit_train_batches", 2, 8),
        ("limit_train_batches", 0.5, 4),
    )
    for name, limit, steps in served:
        assert len(fit(drop_last=False, size=11, **{name: limit})) == 4 * steps


def test_a_resume_from_any_step_sees_the_rest(tmp_path):
    order = sample_indices(0, 10, 0, 40).reshape(4, 10)[:, :8].ravel().tolist()
    saver = lightning.callbacks.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
    epoch_saver = lightning.callbacks.ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    assert fit(callbacks=[saver, epoch_saver]) == order
    assert fit(tmp_path / "epoch=1.ckpt") == order[16:]
    for step in range(1, len(order) // 4):
        assert fit(tmp_path / f"step={step}.ckpt") == order[4 * step :], step
