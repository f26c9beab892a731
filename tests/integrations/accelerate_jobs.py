"""Many scripts for Accelerate in one launch, since importing it takes seconds.

accelerate_jobs.py FOLDER JOB...    A job is KIND:CASE or KIND:CASE:CHECKPOINT, where KIND is "stock" or "ours".

Each leaves a result for each rank in a folder of its name. Every case takes steps of 5 micro-batches of 2
samples unless it says otherwise, and 47 samples end each epoch on a short step whose last micro-batch is short too.
"""

import contextlib
import functools
import hashlib
import itertools
import json
import math
import os
import random
import signal
import sys
from pathlib import Path

import accelerate
import numpy as np
import peft
import torch
import transformers
from accelerate.state import AcceleratorState, GradientState
from accelerate.utils import (
    DataLoaderConfiguration,
    FullyShardedDataParallelPlugin,
    GradientAccumulationPlugin,
    find_executable_batch_size,
    gather_object,
    set_seed,
)
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

import rankwise.torch as rwt
from rankwise.integrations.accelerate import Accelerator

EPOCHS, RANK = 3, int(os.environ.get("RANK", 0))


class Samples(torch.utils.data.Dataset):
    """If `noisy`, it augments from all three global generators."""

    def __init__(self, count, noisy=False):
        draw = torch.Generator().manual_seed(count)
        self.x, self.y = torch.randn(count, 3, 4, generator=draw), torch.randint(5, (count,), generator=draw)
        self.noisy = noisy

    def __len__(self):
        return len(self.y)

    def __getitem__(self, index):
        noise = random.random() + np.random.rand() + torch.rand(()) if self.noisy else 0
        return self.x[index] + noise, self.y[index]


class Stream(torch.utils.data.IterableDataset):
    """Shuffles through a buffer, from Python's global generator, and has no length."""

    def __iter__(self):
        waiting = []
        for sample in map(Samples(47).__getitem__, range(47)):
            waiting.append(sample)
            if len(waiting) > 6:
                yield waiting.pop(random.randrange(len(waiting)))
        yield from waiting


class Net(nn.Module):
    def __init__(self, dropout, norm):
        super().__init__()
        self.first, self.norm = nn.Linear(4, 7), nn.BatchNorm1d(3) if norm else nn.Identity()
        self.dropout, self.last = nn.Dropout(dropout), nn.Linear(21, 5)

    def forward(self, x):
        return self.last(self.dropout(self.norm(self.first(x)).tanh()).flatten(1))


class Notes(accelerate.tracking.GeneralTracker):
    name, requires_logging_directory, tracker = "notes", False, None

    def __init__(self):
        super().__init__()
        self.lines = []

    def store_init_configuration(self, values):
        pass

    def log(self, values, step=None):
        self.lines.append([step, float(values["loss"])])


class Script:
    """The usual script. Each case changes a part of it."""

    dropout, norm, noisy, evaluates_at, signal_at = 0.0, False, False, None, None
    loading, options, ours = (), (), (("global_batch_size", 10),)

    def __init__(self, kind, folder, checkpoint):
        self.kind, self.folder, self.checkpoint = kind, folder, checkpoint
        self.notes, self.passes, self.measures, self.losses, self.steps = Notes(), 0, [], [], 0
        own = dict(self.ours) if kind == "ours" else {"gradient_accumulation_steps": 5, "cpu": True}
        options = own | self.make_options() | {"project_dir": folder, "log_with": self.notes}
        self.accelerator = (Accelerator if kind == "ours" else accelerate.Accelerator)(**options)

    def make_options(self):
        return dict(self.options)

    def make_model(self):
        return Net(self.dropout, self.norm)

    def make_loader(self):
        return DataLoader(Samples(47, self.noisy), 2, True, **dict(self.loading))

    def make_optimizer(self):
        return torch.optim.AdamW([each for each in self.model.parameters() if each.requires_grad], 0.02)

    def length(self):
        return math.ceil(len(self.loader) / self.accelerator.gradient_accumulation_steps)

    def make_scheduler(self):
        return self.accelerator.prepare(
            transformers.get_cosine_schedule_with_warmup(self.optimizer, 2, EPOCHS * self.length())
        )

    def prepare(self):
        set_seed(1 + RANK * (self.kind == "ours"))  # Rank 0's weights and generators must prevail.
        self.model = self.make_model()
        held_out = DataLoader(Samples(11, self.noisy), 2)
        parts = held_out, self.model, self.make_optimizer(), self.make_loader()
        self.held_out, self.model, self.optimizer, self.loader = self.accelerator.prepare(*parts)
        self.scheduler = self.make_scheduler()
        self.accelerator.init_trackers("test")

    def loss(self, batch):
        self.passes += 1
        return cross_entropy(self.model(batch[0]), batch[1])

    def iteration(self, batch):
        with self.accelerator.accumulate(self.model):
            loss = self.loss(batch)
            self.accelerator.backward(loss)
            if self.accelerator.sync_gradients:
                self.accelerator.clip_grad_norm_(self.model.parameters(), 0.5)
            self.update()
        return loss

    def update(self):
        self.optimizer.step()
        self.scheduler.step()
        self.optimizer.zero_grad()

    def evaluate(self):
        self.model.eval()
        losses, guesses, names = [], [], []
        for x, y in self.held_out:
            with torch.no_grad():
                logits = self.model(x)
            losses += self.accelerator.gather_for_metrics(cross_entropy(logits, y).repeat(2)).tolist()
            guesses += self.accelerator.gather_for_metrics({"best": logits.argmax(-1)})["best"].tolist()
            names += self.accelerator.gather_for_metrics([f"class {each}" for each in y.tolist()])
        self.measures.append([losses, guesses, names])
        self.model.train()

    def after_step(self, loss):
        self.steps += 1
        self.accelerator.log({"loss": loss.item()}, self.steps)
        if self.steps == self.evaluates_at:
            self.evaluate()
        if self.steps == 7 and not self.signal_at:
            self.accelerator.save_state(f"{self.folder}/step_7")
        if self.steps + 1 == self.signal_at and self.accelerator.is_last_process:
            os.kill(os.getpid(), signal.SIGUSR1 if self.signal_at == 5 else signal.SIGTERM)

    def epoch(self, loader):
        for batch in loader:
            loss = self.iteration(batch)
            self.losses += self.accelerator.gather(loss.detach().reshape(1)).tolist()
            if self.accelerator.sync_gradients:
                self.after_step(loss)

    def resume(self):
        """Gives the epoch to go on with, and its loader."""
        self.accelerator.load_state(self.checkpoint)
        self.steps = int(self.checkpoint.rpartition("_")[2])
        epoch, steps = divmod(self.steps, 5)
        skipped = steps * self.accelerator.gradient_accumulation_steps
        return epoch, self.accelerator.skip_first_batches(self.loader, skipped)

    def train(self):
        self.prepare()
        first, loader = self.resume() if self.checkpoint else (0, self.loader)
        for epoch in range(first, EPOCHS):
            self.epoch(loader if epoch == first else self.loader)
            self.evaluate()
            if epoch == 0 and not self.signal_at:
                self.accelerator.save_state(f"{self.folder}/step_5")

    def result(self):
        state = self.model.state_dict()
        whole = {name: getattr(value, "full_tensor", value.detach)() for name, value in state.items()}
        weights = json.dumps({name: whole[name].double().tolist() for name in sorted(whole)})
        return {
            "digest": hashlib.sha256(weights.encode()).hexdigest()[:16],
            "logs": self.notes.lines,
            **{name: getattr(self, name) for name in ("passes", "measures", "losses")},
        }


def case(base=Script, **changes):
    return type("Case", (base,), changes)


class Bare(Script):
    """It takes each batch for a step, as the quick tour does, and so the stock class needs the usual script."""

    def make_scheduler(self):
        if self.kind == "stock":
            return super().make_scheduler()
        return transformers.get_cosine_schedule_with_warmup(self.optimizer, 2, EPOCHS * len(self.loader))

    def iteration(self, batch):
        self.optimizer.zero_grad()
        loss = self.loss(batch)
        self.accelerator.backward(loss)
        self.accelerator.clip_grad_norm_(self.model.parameters(), 0.5)
        self.optimizer.step()
        self.scheduler.step()
        return loss


class Unlinked(Bare):
    """Accelerate would step its scheduler at every call. It also measures the weights in every iteration."""

    options = (("step_scheduler_with_optimizer", False),)

    def make_scheduler(self):
        return self.accelerator.prepare(super().make_scheduler())

    def iteration(self, batch):
        loss = super().iteration(batch)
        self.size = sum(each.detach().square().sum() for each in self.model.parameters())
        return loss


class Multiplied(Script):
    def make_scheduler(self):
        ranks = self.accelerator.num_processes
        return self.accelerator.prepare(
            transformers.get_cosine_schedule_with_warmup(self.optimizer, 2 * ranks, ranks * 15)
        )


class TorchsClipping(Script):
    def iteration(self, batch):
        with self.accelerator.accumulate(self.model):
            loss = self.loss(batch)
            self.accelerator.gather(loss.repeat(2))  # As diffusers' scripts do.
            self.accelerator.backward(loss)
            if self.accelerator.sync_gradients:
                nn.utils.clip_grad_norm_(self.model.parameters(), 0.5)
            self.update()
        return loss


class Scaled(Script):
    """As fp16 has on a GPU. It starts so high that the first steps overflow."""

    def prepare(self):
        scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127, backoff_factor=2.0**-60)
        self.accelerator.scaler = scaler
        self.accelerator.unscale_gradients = lambda: scaler.unscale_(self.optimizer.optimizer)
        super().prepare()

    def loss(self, batch):
        return 1000 * super().loss(batch)


class Adapted(Script):
    def make_model(self):
        return peft.get_peft_model(
            super().make_model(), peft.LoraConfig(r=2, target_modules=["first", "last"])
        )


class Streamed(Script):
    def make_loader(self):
        return DataLoader(Stream(), 2)

    def length(self):
        return 5


class OwnGenerator(Script):
    def make_loader(self):
        return DataLoader(Samples(47), 2, True, generator=torch.Generator().manual_seed(5))


class TwoModels(Script):
    """The second is not prepared, but its optimizer is."""

    def prepare(self):
        super().prepare()
        self.head = nn.Linear(5, 5)
        self.second = self.accelerator.prepare(torch.optim.SGD(self.head.parameters(), 0.1, 0.9))

    def loss(self, batch):
        return cross_entropy(self.head(self.model(batch[0])), batch[1])

    def update(self):
        super().update()
        self.second.step()
        self.second.zero_grad()


class Restless(Script):
    """It peeks, evaluates first and on its training data, leaves epochs early, and never calls train()."""

    evaluates_at = 2

    def epoch(self, loader):
        self.model(next(iter(self.loader))[0])
        self.evaluate()
        for x, _ in self.loader:
            with torch.no_grad():
                self.measures[-1][1] += self.accelerator.gather_for_metrics(self.model(x).argmax(-1)).tolist()
        self.model.eval()
        batches = iter(loader)
        for _ in range(3):
            while (loss := self.iteration(next(batches))) is not None and not self.accelerator.sync_gradients:
                pass
            self.after_step(loss)


class MainAlone(Script):
    evaluates_at = 3

    def evaluate(self):
        if self.accelerator.is_main_process:
            super().evaluate()

    def after_step(self, loss):
        if self.accelerator.is_main_process:
            super().after_step(loss)


class OwnSums(Script):
    """It gathers only after its loop, and then with Accelerate's own function inside another."""

    def evaluate(self):
        with torch.no_grad():
            counts = sum(torch.bincount(self.model(x).argmax(-1), minlength=5) for x, _ in self.loader)
            labels = {label for _, y in self.held_out for label in gather_object(y.tolist())}
        self.measures.append([self.accelerator.reduce(counts).tolist(), sorted(labels)])

    def make_loader(self):
        return DataLoader(Samples(49), 2, True)


class Triggered(Script):
    def epoch(self, loader):
        for batch in loader:
            self.steps += self.iteration(batch) is not None and self.accelerator.sync_gradients
            if self.steps == 2 and self.accelerator.is_last_process:
                self.accelerator.set_trigger()
            if self.accelerator.sync_gradients and self.accelerator.check_trigger():
                self.steps += 100
                break


class Alternating(Script):
    """A GAN's two updates, in steps of one batch."""

    ours, options = (("global_batch_size", 2),), (("gradient_accumulation_steps", 1),)

    def iteration(self, batch):
        for sign in 1, -0.5:
            self.accelerator.backward(sign * (loss := self.loss(batch)))
            self.update()
        return loss


class Sharded(Script):
    def make_options(self):
        wrap = {"auto_wrap_policy": "size_based_wrap", "min_num_params": 10}
        plugin = functools.partial(FullyShardedDataParallelPlugin, fsdp_version=self.version, **wrap)
        return dict(self.options) | {"fsdp_plugin": plugin(cpu_ram_efficient_loading=False)}

    version = 2


Dropping = case(dropout=0.3, norm=True, noisy=True, evaluates_at=3)


class Unskipping(Dropping):
    """It leaves the place in the epoch to the checkpoint."""

    def resume(self):
        self.accelerator.load_state(self.checkpoint)
        self.steps = self.accelerator.completed_steps
        return self.accelerator.completed_epochs, self.loader


class SavingFirst(Unskipping):
    """Each save is followed by an evaluation, which a resume does not repeat."""

    def after_step(self, loss):
        super().after_step(loss)
        if self.steps in (5, 7):
            self.accelerator.save_state(f"{self.folder}/early_{self.steps}")
        if self.steps == 7:
            self.evaluate()


class SavingAtTheTop(Unskipping):
    """Its loader has shuffled the second epoch by then, and it evaluates after saving, as a resume does again."""

    def iteration(self, batch):
        if self.steps in (5, 7) and vars(self).get("saved_at") != self.steps:
            self.saved_at = self.steps
            self.accelerator.save_state(f"{self.folder}/top_{self.steps}")
            self.evaluate()
        return super().iteration(batch)


class Repeating(SavingFirst):
    """A resume goes through the empty rest of the epoch, and so repeats the evaluation at its end."""

    def resume(self):
        super().resume()
        return 0, self.accelerator.skip_first_batches(self.loader, len(self.loader))


class ByHand(Script):
    def epoch(self, loader):
        for number, batch in enumerate(loader, 1):
            self.accelerator.backward(self.loss(batch) / 5)
            if number % 5 == 0:
                self.update()


def doing(body, **changes):
    """A script with that for its iteration."""
    return case(iteration=lambda self, batch: (body(self, batch), torch.zeros(()))[1], **changes)


def inside_accumulate(*calls):
    def body(self, batch):
        with self.accelerator.accumulate(self.model):
            for call in calls:
                call(self, batch)

    return doing(body, options=(("gradient_accumulation_steps", 5),))


def backward(self, batch):
    self.accelerator.backward(self.loss(batch))


def weigh_by_all(self, batch):
    total = self.accelerator.gather(batch[1]).sum()
    self.accelerator.backward(self.loss(batch) / total)


def leave_early(self, loader):
    for batch in itertools.islice(loader, 1):
        self.iteration(batch)


def evaluate_by_count(self, loader):
    for number, batch in enumerate(loader, 1):
        self.iteration(batch)
        if number % 3 == 0:
            self.evaluate()


def leave_for_good(self):
    """In the middle of an epoch, and without end_training(), so it is a launch's last job."""
    self.prepare()
    for batch in self.loader:
        self.iteration(batch)
        if self.accelerator.completed_steps == 2:
            break


def own_rates(self, batch):
    self.optimizer.param_groups[0]["lr"] = 0.001 * self.passes
    backward(self, batch)
    self.optimizer.step()


def averaged(self, batch):
    Bare.iteration(self, batch)
    self.average = vars(self).get("average") or torch.optim.swa_utils.AveragedModel(self.model)
    self.average.update_parameters(self.model)


class Counting(Net):
    def __init__(self):
        super().__init__(0.0, False)
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) * self.calls


def one_cycle(self):
    steps = 15 * self.accelerator.num_processes
    return self.accelerator.prepare(torch.optim.lr_scheduler.OneCycleLR(self.optimizer, 0.1, steps))


def linear(lengths):
    return lambda self: self.accelerator.prepare(
        transformers.get_linear_schedule_with_warmup(self.optimizer, *lengths(self.accelerator.num_processes))
    )


def skip_by_hand(self, loader):
    Script.epoch(self, itertools.islice(loader, 2, None))


class Drawn(torch.utils.data.Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return {"x": torch.tensor([index, random.random()])}


class Listening(nn.Linear):
    def forward(self, x):
        self.seen += x.tolist()
        return {"loss": super().forward(x).mean()}


class Pieces(Script):
    """The loose pieces under the stock Trainer. It gives the samples that this rank has trained on."""

    def seen(self, name, kind, checkpoint=None, **more):
        model = Listening(2, 1)
        model.seen = []
        usual = {
            "per_device_train_batch_size": 2,
            "num_train_epochs": 3,
            "use_cpu": True,
            "disable_tqdm": True,
        }
        args = transformers.TrainingArguments(f"{self.folder}/{name}", **usual, **more)
        trainer = kind(model, args, train_dataset=rwt.SeededDataset(Drawn()))
        trainer.train(checkpoint and f"{self.folder}/tracked/checkpoint-{checkpoint}")
        return model.seen

    def train(self):
        class Tracking(transformers.Trainer):
            def get_train_dataloader(self):
                sampler = rwt.DistributedSampler(self.train_dataset, batch_size=2)
                return sampler.track(DataLoader(self.train_dataset, 2, sampler=sampler))

        self.found = {"seeded": self.seen("seeded", transformers.Trainer, save_strategy="no")}
        self.found["tracked"] = self.seen("tracked", Tracking, save_steps=1)
        self.found |= {
            f"from {step}": self.seen("resumed", Tracking, step, save_strategy="no") for step in (3, 4)
        }

    def result(self):
        return self.found


CASES = {
    "plain": case(evaluates_at=3),
    "bare": case(Bare, evaluates_at=3),
    "unlinked": case(Unlinked, evaluates_at=3),
    "multiplied": case(Multiplied, evaluates_at=3),
    "both": case(TorchsClipping, evaluates_at=3, options=(("gradient_accumulation_steps", 5),)),
    "norm": case(TorchsClipping, norm=True),
    "bf16": case(options=(("mixed_precision", "bf16"),)),
    "scaler": Scaled,
    "lora": Adapted,
    "workers": case(loading=(("num_workers", 1), ("persistent_workers", True))),
    "stream": Streamed,
    "generator": OwnGenerator,
    "seedable": case(
        make_options=lambda _: {
            "dataloader_config": DataLoaderConfiguration(use_seedable_sampler=True, data_seed=3)
        }
    ),
    "two_models": TwoModels,
    "restless": Restless,
    "main_alone": MainAlone,
    "own_sums": OwnSums,
    "triggered": Triggered,
    "alternating": Alternating,
    "fsdp": case(Sharded, evaluates_at=3),
    "dropout": Dropping,
    "dropout_workers": case(Dropping, loading=(("num_workers", 2),)),
    "unskipping": Unskipping,
    "saving_first": SavingFirst,
    "saving_at_the_top": SavingAtTheTop,
    "repeating": Repeating,
    "unsized": case(Dropping, ours=(), length=lambda _: 5),
    "tree": case(Dropping, ours=(("global_batch_size", 10), ("sum_order", "tree"))),
    "signal": case(Dropping, signal_at=7),
    "late_signal": case(Dropping, signal_at=5),
    "fsdp_dropout": case(Sharded, dropout=0.3, noisy=True, options=(("mixed_precision", "bf16"),)),
    "even": case(ours=(), options=(("gradient_accumulation_steps", 4),)),
    "halves": case(ours=(), options=(("gradient_accumulation_steps", 2),)),
    "unended": case(train=leave_for_good),
    "larger": case(ours=(("global_batch_size", 12),)),
    "stale_length": case(Dropping, ours=()),
    "skipped_twice": case(Unskipping, epoch=skip_by_hand),
    "odd": case(ours=(("global_batch_size", 9),)),
    "fsdp1": case(Sharded, version=1),
    "deepspeed": case(options=(("deepspeed_plugin", "any"),)),
    "spanning": case(
        make_options=lambda _: {
            "gradient_accumulation_plugin": GradientAccumulationPlugin(
                num_steps=2, sync_with_dataloader=False
            )
        }
    ),
    "automatic": case(train=lambda self: find_executable_batch_size(lambda _: Script.train(self), 2)()),
    "by_hand": ByHand,
    "by_hand_unsized": case(ByHand, ours=()),
    "own_backward": doing(lambda self, batch: (self.loss(batch).backward(), self.update())),
    "two_backwards": doing(lambda self, batch: (backward(self, batch), backward(self, batch))),
    "unprepared": case(epoch=lambda self, _: Script.epoch(self, self.make_loader())),
    "zipped": case(
        epoch=lambda self, loader: Script.epoch(
            self, (b for _, b in zip(self.held_out, loader, strict=False))
        )
    ),
    "prefetching": case(
        epoch=lambda self, loader: Script.epoch(self, (b for b, _ in itertools.pairwise(loader)))
    ),
    "early_zero": inside_accumulate(lambda self, _: self.optimizer.zero_grad(), backward),
    "early_clip": inside_accumulate(
        backward, lambda self, _: self.accelerator.clip_grad_norm_(self.model.parameters(), 1)
    ),
    "gathered": doing(weigh_by_all),
    "left": case(epoch=leave_early),
    "counted": case(Bare, epoch=lambda self, loader: list(map(self.iteration, itertools.islice(loader, 3)))),
    "measured": case(Bare, epoch=evaluate_by_count),
    "own_rates": doing(own_rates, make_scheduler=lambda _: None),
    "own_warmup": doing(own_rates),
    "averaged": doing(averaged),
    "counting": case(make_model=lambda _: Counting()),
    "one_cycle": case(make_scheduler=one_cycle),
    "fraction": case(make_scheduler=linear(lambda ranks: (int(0.2 * (15 * ranks)), 15 * ranks))),
    "divided": case(make_scheduler=linear(lambda ranks: (0, 3 * math.ceil(24 / ranks) * ranks))),
    "astray": case(evaluate=lambda self: RANK or self.accelerator.wait_for_everyone()),
    "split_twice": case(
        make_loader=lambda _: DataLoader(Samples(47), 2, sampler=rwt.DistributedSampler(range(47)))
    ),
    "pieces": Pieces,
}


def attempt(kind, name, folder, checkpoint):
    script = None
    try:
        script = CASES[name](kind, folder, checkpoint)
        script.train()
        result = script.result()
        if name == "unended":
            return result
        with contextlib.ExitStack() as undo:  # The next job needs the group.
            undo.callback(vars(script.accelerator.state).pop, "destroy_process_group")
            script.accelerator.state.destroy_process_group = lambda: None
            script.accelerator.end_training()
        return result
    except SystemExit as stop:
        return {"exit": stop.code}
    except Exception as error:
        if not type(error).__module__.startswith("rankwise"):
            raise
        if loop := script and getattr(script.accelerator, "_open", None):
            loop.abandon(error)  # As at exit.
        return {"error": str(error)}


def main(folder, *jobs):
    torch.set_num_threads(1)
    for job in jobs:
        kind, name, checkpoint = [*job.split(":"), None][:3]
        output = Path(folder, job.replace(":", "-").replace("/", "-"))
        result = attempt(kind, name, str(output), checkpoint)
        os.environ.pop("ACCELERATE_USE_FSDP", None)  # Accelerate leaves it behind.
        AcceleratorState._reset_state(reset_partial_state=True)
        GradientState._reset_state()
        output.mkdir(parents=True, exist_ok=True)
        (output / f"result-{RANK}.json").write_text(json.dumps(result))
        if rwt.is_initialized():
            torch.distributed.barrier()


if __name__ == "__main__":
    main(*sys.argv[1:])
