"""One small training under each trainer, with a checkpoint in the middle of its second epoch.

Its arithmetic is exact on any CPU, and its weights depend on the order of the samples and on every draw.

    trainer_runs.py           records those checkpoints, and the last weights, in the fixtures
    trainer_runs.py FOLDER    resumes from the ones in that folder, and prints the last weights
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import lightning
import torch
import transformers
from accelerate.state import AcceleratorState
from recording import FIXTURES

import rankwise as rw
from rankwise.integrations.accelerate import Accelerator
from rankwise.integrations.lightning import RankwiseStrategy
from rankwise.integrations.transformers import Trainer

EPOCHS, SAVED_STEP, BATCH, RATE = 3, 4, 4, 0.25
SAMPLES = [{"x": torch.tensor([1.0, n, n * n])} for n in range(12)]


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.calls = torch.nn.Parameter(torch.zeros(3)), []

    def forward(self, x):
        self.calls.append(len(x))
        return {"loss": (self.weight * x * torch.randint(16, x.shape)).sum()}

    def optimizer(self):
        return torch.optim.SGD(self.parameters(), RATE, momentum=0.5)


def loader():
    return torch.utils.data.DataLoader(SAMPLES, 2, shuffle=True)


def under_trainer(model, folder, resumes):
    args = transformers.TrainingArguments(
        "scratch",
        per_device_train_batch_size=2,
        num_train_epochs=EPOCHS,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        save_steps=SAVED_STEP,
        use_cpu=True,
    )
    trainer = Trainer(
        model, args, train_dataset=SAMPLES, optimizers=(model.optimizer(), None), global_batch_size=BATCH
    )
    trainer.train(str(folder / "trainer") if resumes else None)
    if not resumes:
        arguments = shutil.ignore_patterns("training_args.bin")  # A resume does not read them.
        shutil.copytree(f"scratch/checkpoint-{SAVED_STEP}", folder / "trainer", ignore=arguments)


def under_accelerate(model, folder, resumes):
    accelerator = Accelerator(cpu=True, global_batch_size=BATCH)
    model, optimizer, batches = accelerator.prepare(model, model.optimizer(), loader())
    if resumes:
        accelerator.load_state(folder / "accelerate")
    for _ in range(accelerator.completed_epochs, EPOCHS):
        for batch in batches:
            accelerator.backward(model(**batch)["loss"])
            optimizer.step()
            optimizer.zero_grad()
            if accelerator.sync_gradients and accelerator.completed_steps == SAVED_STEP:
                accelerator.save_state(folder / "accelerate")
    accelerator.end_training()


def under_lightning(model, folder, resumes):
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            return self.model(**batch)

        def on_train_batch_end(self, _, __, index):
            if self.global_step == SAVED_STEP and index % 2 and not resumes:
                self.trainer.save_checkpoint(folder / "lightning.ckpt", weights_only=False)

        def configure_optimizers(self):
            return model.optimizer()

    trainer = lightning.Trainer(
        accelerator="cpu",
        strategy=RankwiseStrategy(global_batch_size=BATCH),
        max_epochs=EPOCHS,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(Module(), loader(), ckpt_path=folder / "lightning.ckpt" if resumes else None)


def train_all(folder, resumes):
    """Each trainer's last weights, and the micro-batches that it computed. A resume has another seed."""
    found = {}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for train in under_trainer, under_accelerate, under_lightning:
            transformers.set_seed(5 + resumes)
            train(model := Model(), folder, resumes)
            found[train.__name__] = {"weights": model.weight.tolist(), "computed": len(model.calls)}
            AcceleratorState._reset_state(reset_partial_state=True)
    return found


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(train_all(Path(sys.argv[1]).resolve(), resumes=True)))
    else:
        saved = FIXTURES.resolve() / rw.__version__ / "trainers"
        saved.with_suffix(".json").write_text(json.dumps(train_all(saved, resumes=False)) + "\n")
