"""One training of GPT-2 as its users would write it for each trainer, stock or with rankwise."""

import logging
import os
import tempfile
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import accelerate
import lightning
import torch
import torch.distributed as dist
import transformers
from trainings import MICRO, build_gpt2

from rankwise.integrations.accelerate import Accelerator
from rankwise.integrations.lightning import RankwiseStrategy
from rankwise.integrations.transformers import Trainer

RATE = 1e-3


class Job(NamedTuple):
    shape: dict[str, Any]
    microbatches: int
    """In a step, over all ranks."""
    steps: int
    is_ours: bool

    def build(self) -> tuple[Any, Any]:
        warnings.simplefilter("ignore")
        transformers.logging.set_verbosity_error()
        torch.manual_seed(0)
        model, rows = build_gpt2(self.shape)
        return model, [{"input_ids": row[1:], "labels": row[1:]} for row in rows]

    @property
    def accumulation(self) -> int:
        return self.microbatches // dist.get_world_size()

    def warm_up(self, optimizer: torch.optim.Optimizer, calls: int = 1) -> Any:
        """For a scheduler that gets so many `calls` in a step."""
        return transformers.get_linear_schedule_with_warmup(optimizer, 2 * calls, self.steps * calls)

    def under_trainer(self, pause: Callable[[], None]) -> torch.nn.Module:
        class Pausing(transformers.TrainerCallback):
            def on_step_end(self, *_: Any, **__: Any) -> None:
                pause()

        model, samples = self.build()
        args = transformers.TrainingArguments(
            tempfile.mkdtemp(),
            per_device_train_batch_size=MICRO,
            gradient_accumulation_steps=self.accumulation,
            max_steps=self.steps,
            learning_rate=RATE,
            warmup_steps=2,
            save_strategy="no",
            disable_tqdm=True,
            use_cpu=True,
            ddp_find_unused_parameters=False,
        )
        trainer = (Trainer if self.is_ours else transformers.Trainer)(model, args, train_dataset=samples)
        trainer.pop_callback(transformers.PrinterCallback)
        trainer.add_callback(Pausing)
        trainer.train()
        return model  # type: ignore[no-any-return]

    def under_accelerate(self, pause: Callable[[], None]) -> torch.nn.Module:
        kind = Accelerator if self.is_ours else accelerate.Accelerator
        accelerator = kind(
            cpu=True, gradient_accumulation_steps=self.accumulation, project_dir=tempfile.mkdtemp()
        )
        plain, samples = self.build()
        optimizer = torch.optim.AdamW(plain.parameters(), RATE)
        loader = torch.utils.data.DataLoader(samples, MICRO, shuffle=True)
        model, optimizer, loader, scheduler = accelerator.prepare(
            plain, optimizer, loader, self.warm_up(optimizer, accelerator.num_processes)
        )
        done = 0
        for inputs in loader:
            with accelerator.accumulate(model):
                accelerator.backward(model(**inputs).loss)
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
            if accelerator.sync_gradients:
                pause()
                if (done := done + 1) == self.steps:
                    break
        return plain  # type: ignore[no-any-return]

    def under_lightning(self, pause: Callable[[], None]) -> torch.nn.Module:
        job, (model, samples) = self, self.build()

        class Module(lightning.LightningModule):
            def __init__(self) -> None:
                super().__init__()
                self.model, self.done = model, 0

            def training_step(self, inputs: Any) -> Any:
                self.log("loss", loss := self.model(**inputs).loss, batch_size=MICRO)
                return loss

            def on_train_batch_end(self, *_: Any) -> None:
                if self.global_step > self.done:
                    self.done = self.global_step
                    pause()

            def configure_optimizers(self) -> Any:
                optimizer = torch.optim.AdamW(self.parameters(), RATE)
                return [optimizer], [{"scheduler": job.warm_up(optimizer), "interval": "step"}]

        logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
        logging.getLogger("lightning.fabric").setLevel(logging.ERROR)
        trainer = lightning.Trainer(
            accelerator="cpu",
            devices=int(os.environ["WORLD_SIZE"]),
            strategy=RankwiseStrategy() if self.is_ours else "ddp",
            accumulate_grad_batches=self.accumulation,
            max_steps=self.steps,
            gradient_clip_val=1.0,
            default_root_dir=tempfile.mkdtemp(),
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
        )
        trainer.fit(Module(), torch.utils.data.DataLoader(samples, MICRO, shuffle=True))
        return model  # type: ignore[no-any-return]


LOOPS = {"Trainer": Job.under_trainer, "Accelerate": Job.under_accelerate, "Lightning": Job.under_lightning}
