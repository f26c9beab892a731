"""The tracked loader under Lightning, which counts batches and saves loaders by its own rules."""

import pytest

from rankwise.data import sample_indices

torch = pytest.importorskip("torch")
lightning = pytest.importorskip("pytorch_lightning")
from rankwise.torch.data import DistributedSampler  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.seen = []
        sampler = DistributedSampler(range(10), batch_size=4, drop_last=True)
        self.loader = sampler.track(torch.utils.data.DataLoader(range(10), 4, sampler=sampler))

    def train_dataloader(self):
        return self.loader

    def training_step(self, batch):
        self.seen += batch.tolist()
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def test_a_resume_from_any_step_sees_the_rest(tmp_path):
    def fit(checkpoint=None, callbacks=()):
        model = Recorder()
        lightning.Trainer(
            accelerator="cpu",
            max_epochs=4,
            callbacks=list(callbacks),
            enable_checkpointing=bool(callbacks),
            enable_progress_bar=False,
            enable_model_summary=False,
            logger=False,
        ).fit(model, ckpt_path=checkpoint)
        return model.seen

    order = sample_indices(0, 10, 0, 40).reshape(4, 10)[:, :8].ravel().tolist()
    saver = lightning.callbacks.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
    epoch_saver = lightning.callbacks.ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    assert fit(callbacks=[saver, epoch_saver]) == order
    assert fit(tmp_path / "epoch=1.ckpt") == order[16:]
    for step in range(1, len(order) // 4):
        assert fit(tmp_path / f"step={step}.ckpt") == order[4 * step :], step
