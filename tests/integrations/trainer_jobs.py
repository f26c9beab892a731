"""Many trainings under Hugging Face's Trainer in one launch, since importing it takes seconds.

trainer_jobs.py FOLDER JOB...    A job is KIND:CASE or KIND:CASE:CHECKPOINT, where KIND is "stock" or "ours".

A checkpoint's path starts from the parent of FOLDER. Each job leaves a folder, with each rank's result.

Every case takes steps of 5 micro-batches of 2 samples unless it says otherwise, and 47 samples end each epoch on a
short step whose last micro-batch is short too.
"""

import dataclasses
import gc
import hashlib
import json
import os
import random
import signal
import sys
from pathlib import Path

import datasets
import numpy as np
import peft
import tokenizers
import torch
import transformers
import trl.trainer.sft_trainer
from torch import nn

import rankwise.torch as rwt
from rankwise.integrations import transformers as ours

VOCABULARY = 40


def texts(count, seed=0):
    draw = random.Random(seed)
    return [[draw.randrange(3, VOCABULARY) for _ in range(draw.randrange(4, 12))] for _ in range(count)]


def padded(samples):
    rows = [torch.as_tensor(sample["input_ids"]) for sample in samples]
    ids = nn.utils.rnn.pad_sequence(rows, batch_first=True)
    return {"input_ids": ids, "attention_mask": (ids != 0).long(), "labels": ids.masked_fill(ids == 0, -100)}


class Noisy(torch.utils.data.Dataset):
    """Augments from all three global generators."""

    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        ids = list(self.rows[index])
        ids[:3] = random.randrange(3, 9), int(np.random.randint(3, 9)), int(torch.randint(3, 9, ()))
        return {"input_ids": ids}


class Stream(torch.utils.data.IterableDataset):
    """Shuffles through a buffer, from Python's global generator, and has no length."""

    def __iter__(self):
        waiting = []
        for ids in texts(47):
            waiting.append({"input_ids": ids})
            if len(waiting) > 6:
                yield waiting.pop(random.randrange(len(waiting)))
        yield from waiting


class OwnShare(Stream):
    def __iter__(self):
        return iter([{"input_ids": ids} for ids in texts(48)][rwt.get_rank() :: rwt.get_world_size()])


class Stateful(Noisy):
    def __getitem__(self, index):
        self.reads = getattr(self, "reads", 0) + 1
        return {"input_ids": [3 + self.reads % 30, *self.rows[index]]}


class Classifier(nn.Module):
    """Its loss is a mean, and takes no count of items."""

    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.head = (
            nn.Embedding(VOCABULARY, 8),
            nn.BatchNorm1d(8),
            nn.Linear(8, VOCABULARY),
        )

    def forward(self, input_ids, attention_mask, labels):
        logits = self.head(self.norm(self.embed(input_ids).mT.contiguous()).mT)
        return {"loss": nn.functional.cross_entropy(logits.mT, labels.roll(-1, 1)), "logits": logits}


class Annealed(Classifier):
    temperature = 1.0

    def forward(self, input_ids, attention_mask, labels):
        self.temperature *= 0.99
        return {"loss": super().forward(input_ids, attention_mask, labels)["loss"] / self.temperature}


def llama(dropout=0.0):
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=16,
        intermediate_size=22,
        num_hidden_layers=2,
        num_attention_heads=2,
        tie_word_embeddings=True,
        attention_dropout=dropout,
    )
    return transformers.LlamaForCausalLM(config)


def t5():
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=VOCABULARY, dropout_rate=0, decoder_start_token_id=0, **sizes)
    return transformers.T5ForConditionalGeneration(config)


def lora(dropout=0.0):
    config = peft.LoraConfig(
        r=2, target_modules=["q_proj", "v_proj"], lora_dropout=dropout, task_type="CAUSAL_LM"
    )
    return peft.get_peft_model(llama(), config)


def tokenizer():
    words = {f"w{number}": number for number in range(VOCABULARY)}
    plain = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "w1"))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=plain, pad_token="w0", eos_token="w2")


def of_predictions(given):
    found = np.concatenate([np.ravel(given.predictions), np.ravel(given.label_ids)])
    return {"checksum": float((found * np.arange(len(found))).sum())}


def with_overrides(base):
    class Overriding(base):
        """As scripts subclass it."""

        def training_step(self, model, inputs, num_items_in_batch=None):
            return super().training_step(
                model, {**inputs, "labels": inputs["labels"].flip(1)}, num_items_in_batch
            )

        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            outputs = model(**inputs)
            loss = outputs.loss * self.accelerator.gather(inputs["attention_mask"].float().mean()).mean()
            return (loss, outputs) if return_outputs else loss

        def get_train_dataloader(self):
            generator = torch.Generator().manual_seed(5)
            loader = torch.utils.data.DataLoader(
                self.train_dataset, 2, True, collate_fn=padded, generator=generator
            )
            return self.accelerator.prepare(loader) if self.args.run_name == "prepared" else loader

    return Overriding


def give_scaler(trainer):
    """As fp16 has on a GPU. It starts so high that the first steps overflow."""
    accelerator = trainer.accelerator
    accelerator.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**40, backoff_factor=2.0**-14)
    trainer.model.lm_head.weight.register_hook(lambda gradient: gradient.half().float())
    accelerator.unscale_gradients = lambda: accelerator.scaler.unscale_(trainer.optimizer.optimizer)


class Signalling(transformers.TrainerCallback):
    """Only the last rank hears of it."""

    def __init__(self, step):
        self.step = step

    def on_step_begin(self, args, state, control, **_):
        if state.global_step + 1 == self.step and rwt.get_rank() == rwt.get_world_size() - 1:
            os.kill(os.getpid(), signal.SIGTERM)


class Saving(transformers.TrainerCallback):
    """At the end of the first epoch, and inside the second, between two lines of the log."""

    def on_step_end(self, args, state, control, **_):
        control.should_save |= state.global_step in (5, 7) and args.save_strategy != "no"


class Drawing(transformers.TrainerCallback):
    """As one that prints a sample of the model's."""

    def on_step_end(self, args, state, control, **_):
        if state.is_world_process_zero:
            torch.rand(3)

    def on_save(self, args, state, control, **_):
        torch.rand(3)


class Drifting(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, model, **_):
        model.lm_head.weight.data[0, 0] += rwt.get_rank()


class Curriculum(transformers.TrainerCallback):
    """Draws each epoch's data, and cuts the second epoch short."""

    def __init__(self):
        self.dataset = Noisy(texts(47))

    def on_epoch_begin(self, args, state, control, **_):
        self.dataset.rows = texts(47, int(torch.randint(100, ())))

    def on_step_end(self, args, state, control, **_):
        control.should_epoch_stop = state.global_step == 7


def with_curriculum(*callbacks):
    curriculum = Curriculum()
    return {"train_dataset": curriculum.dataset, "callbacks": [Drawing(), curriculum, *callbacks]}


class Looking(transformers.TrainerCallback):
    """Reads the loaders on one rank, as one that prints samples."""

    def __init__(self, trainer):
        self.trainer = trainer

    def on_step_end(self, args, state, control, model, **_):
        assert model.training

    def on_evaluate(self, args, state, control, eval_dataloader, **_):
        if state.is_world_process_zero:
            assert sum(len(batch["input_ids"]) for batch in eval_dataloader) == 11
            assert len(self.trainer.get_train_dataloader()) == 24


class Shifting(torch.optim.SGD):
    """Keeps other weights for evaluation, as the schedule-free optimizers do."""

    shift = 0.0

    def _move(self, shift):
        self.param_groups[0]["params"][0].data += shift - self.shift
        self.shift = shift

    def train(self):
        self._move(0.125)

    def eval(self):
        self._move(0.0)


def customize(trainer):
    trainer.add_callback(Looking(trainer))
    trainer.optimizer = Shifting(trainer.model.parameters(), 0.1)


def with_unsaved_buffer():
    model = llama()
    model.model.rotary_emb.inv_freq.uniform_()
    return model


def with_own_logs_and_loaders(base):
    class Customized(base):
        def compute_loss(self, model, inputs, *more, **named):
            self.log({"longest": inputs["input_ids"].shape[1]})
            return super().compute_loss(model, inputs, *more, **named)

        def get_eval_dataloader(self, _=None):
            return torch.utils.data.DataLoader(self.eval_dataset, 4, collate_fn=padded)

        def get_test_dataloader(self, dataset):
            return self.accelerator.prepare(self.get_eval_dataloader())

    return Customized


def hub_streams():
    train, held_out = (
        datasets.Dataset.from_dict({"input_ids": texts(count)}).to_iterable_dataset(4) for count in (27, 11)
    )
    return {"train_dataset": train.shuffle(seed=1, buffer_size=8), "eval_dataset": held_out}


@dataclasses.dataclass
class Case:
    model: object = llama
    args: dict = dataclasses.field(default_factory=dict)
    more: object = dict
    """Makes further keywords for the trainer."""
    ours: dict = dataclasses.field(default_factory=dict)
    kind: str = "Trainer"
    subclass: object = None
    prepare: object = None


def noisy(*callbacks):
    return lambda: {
        "train_dataset": Noisy(texts(47)),
        "eval_dataset": Noisy(texts(11, 1)),
        "callbacks": [Drawing(), *callbacks],
    }


def dropping():
    return llama(0.2)


def impatient():
    return {"callbacks": [transformers.EarlyStoppingCallback(3, 100.0)]}


BY_LENGTH = {"train_sampling_strategy": "group_by_length"}
SHARDED = {"fsdp": True, "optim": "adamw_torch"}
BEST = {"load_best_model_at_end": True, "eval_steps": 2, "save_steps": 2}
BY_EPOCH = {
    **BY_LENGTH,
    "max_steps": 11,
    "eval_strategy": "epoch",
    "eval_on_start": True,
    "lr_scheduler_type": "reduce_lr_on_plateau",
    "lr_scheduler_kwargs": {"patience": 0, "threshold": 0.9, "factor": 0.5},
}
CASES = {
    "plain": Case(args={"include_num_input_tokens_seen": "non_padding", "include_for_metrics": ["inputs"]}),
    "unfused": Case(args={"optim": "adamw_torch"}),
    "bf16": Case(args={"bf16": True, "activation_checkpointing": True}),
    "lengths": Case(args={**BY_LENGTH, "dataloader_num_workers": 1}),
    "norm": Case(Classifier),
    "lora": Case(lora),
    "scaler": Case(prepare=give_scaler),
    "stream": Case(args={"max_steps": 12}, more=lambda: {"train_dataset": Stream(), "data_collator": fixed}),
    "kept_workers": Case(
        args={"max_steps": 12, "dataloader_num_workers": 1, "dataloader_persistent_workers": True},
        more=lambda: {"train_dataset": Stream(), "data_collator": fixed},
    ),
    "seq2seq": Case(t5, {"predict_with_generate": True, "generation_max_length": 4}, kind="Seq2SeqTrainer"),
    "sft": Case(more=lambda: {"processing_class": tokenizer(), "data_collator": None}, kind="SFTTrainer"),
    "overrides": Case(subclass=with_overrides),
    "prepared": Case(args={"run_name": "prepared"}, subclass=with_overrides),
    "customized": Case(
        with_unsaved_buffer,
        {"max_steps": 5, "gradient_accumulation_steps": 2},
        ours={"global_batch_size": 4},
        subclass=with_own_logs_and_loaders,
        prepare=customize,
    ),
    "hub_streams": Case(
        args={"max_steps": 4, "accelerator_config": {"dispatch_batches": False}}, more=hub_streams
    ),
    "compiled": Case(
        Classifier, {"torch_compile_backend": "eager", "max_steps": 5}, lambda: {"data_collator": fixed}
    ),
    "epochs": Case(args=BY_EPOCH, more=with_curriculum),
    "epochs_signal": Case(args=BY_EPOCH, more=lambda: with_curriculum(Signalling(5))),
    "other_size": Case(args={"per_device_train_batch_size": 5}, subclass=with_overrides),
    "patience": Case(args=BEST, more=impatient),
    "dropout": Case(dropping, BY_LENGTH, noisy()),
    "workers": Case(dropping, {**BY_LENGTH, "dataloader_num_workers": 2}, noisy()),
    "tree": Case(dropping, BY_LENGTH, noisy(), {"sum_order": "tree"}),
    "signal": Case(dropping, {**BY_LENGTH, "save_strategy": "no"}, noisy(Signalling(7))),
    "late_signal": Case(dropping, {**BY_LENGTH, "save_only_model": True}, noisy(Signalling(5))),
    "unsized": Case(dropping, BY_LENGTH, noisy(), {"global_batch_size": None}),
    "fsdp": Case(args=SHARDED),
    "fsdp_dropout": Case(dropping, {**SHARDED, **BY_LENGTH, "bf16": True}, noisy()),
    "fsdp_lora": Case(lambda: lora(0.2), {**SHARDED, **BEST}),
    "even": Case(args={"gradient_accumulation_steps": 4}, ours={"global_batch_size": None}),
    "halves": Case(args={"gradient_accumulation_steps": 2}, ours={"global_batch_size": None}),
    "faster": Case(args={"learning_rate": 0.02}),
    "larger": Case(ours={"global_batch_size": 12}),
    "odd": Case(ours={"global_batch_size": 9}),
    "fsdp1": Case(args={"fsdp": True, "fsdp_config": {"version": 1}}),
    "fused_shards": Case(args={"fsdp": True}),
    "automatic": Case(args={"auto_find_batch_size": True}),
    "own_share": Case(args={"max_steps": 3}, more=lambda: {"train_dataset": OwnShare()}),
    "stateful": Case(more=lambda: {"train_dataset": Stateful(texts(47))}),
    "annealed": Case(Annealed),
    "drifting": Case(more=lambda: {"callbacks": [Drifting()]}),
}


def fixed(samples):
    return padded([{"input_ids": sample["input_ids"][:4]} for sample in samples])


def make(kind, case, folder):
    transformers.set_seed(1 + rwt.get_rank() * (kind == "ours"))  # Rank 0's weights must prevail.
    model = case.model()
    usual = {
        "output_dir": folder,
        "per_device_train_batch_size": 2,
        "per_device_eval_batch_size": 2,
        "gradient_accumulation_steps": 5 if kind == "stock" else 1,
        "num_train_epochs": 2,
        "learning_rate": 0.01,
        "warmup_steps": 2,
        "max_grad_norm": 0.5,
        "logging_steps": 2,
        "eval_strategy": "steps",
        "eval_steps": 4,
        "save_steps": 100,
        "disable_tqdm": True,
        "dataloader_pin_memory": False,
        "bf16": False,
        "use_cpu": kind == "stock" or "bf16" in case.args,  # Ours joins the ranks without it.
    }
    arguments = {
        "Trainer": transformers.TrainingArguments,
        "Seq2SeqTrainer": transformers.Seq2SeqTrainingArguments,
    }
    args = arguments.get(case.kind, trl.SFTConfig)(**usual | case.args)
    base = trl.SFTTrainer if case.kind == "SFTTrainer" else getattr(transformers, case.kind)
    if kind == "ours":
        base = getattr(ours, case.kind, None) or type("Ours", (ours.TrainerMixin, base), {})
    named = {
        "train_dataset": datasets.Dataset.from_dict({"input_ids": texts(47)}),
        "eval_dataset": datasets.Dataset.from_dict({"input_ids": texts(11, 1)}),
        "data_collator": padded,
        **({} if case.kind == "SFTTrainer" else {"compute_metrics": of_predictions}),
        **(
            {"preprocess_logits_for_metrics": lambda logits, _: logits.argmax(-1)}
            if case.kind == "Trainer"
            else {}
        ),
        **({"global_batch_size": 10, **case.ours} if kind == "ours" else {}),
    }
    trainer = (case.subclass(base) if case.subclass else base)(model=model, args=args, **named | case.more())
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.add_callback(Saving)
    if case.prepare:
        case.prepare(trainer)
    return trainer


def weights_of(model):
    whole = {
        name: getattr(value, "full_tensor", value.detach)() for name, value in model.state_dict().items()
    }
    return {name: whole[name].double().flatten().tolist() for name in sorted(whole)}


def untimed(logs):
    return {name: value for name, value in logs.items() if not name.endswith(("runtime", "second", "time"))}


def train(kind, case, folder, checkpoint):
    trainer, passes = make(kind, case, folder), []
    trainer.model.register_forward_pre_hook(lambda model, _: passes.append(model.training))
    trainer.train(checkpoint)
    weights = weights_of(trainer.model)
    return {
        "digest": hashlib.sha256(json.dumps(weights).encode()).hexdigest()[:16],
        "weights": weights,
        "logs": list(map(untimed, trainer.state.log_history[:-1])),
        "summary": untimed(trainer.state.log_history[-1]),
        "best": trainer.state.best_global_step,
        "passes": passes.count(True),
        "predicted": untimed(trainer.predict(trainer.eval_dataset).metrics),
        "accumulation": trainer.args.gradient_accumulation_steps,
    }


def main(folder, *jobs):
    gc.freeze()  # Trainer collects at each start, which would go through all that is imported.
    torch.set_num_threads(1)
    datasets.disable_progress_bars()
    transformers.logging.disable_progress_bar()
    for job in jobs:
        kind, name, checkpoint = [*job.split(":"), None][:3]
        output = Path(folder, job.replace(":", "-").replace("/", "_"))
        checkpoint = checkpoint and str(Path(folder).parent / checkpoint)
        try:
            result = train(kind, CASES[name], str(output), checkpoint)
        except SystemExit as stop:
            result = {"exit": stop.code}
        except Exception as error:
            if not type(error).__module__.startswith("rankwise"):
                raise
            result = {"error": str(error)}
        os.environ.pop("ACCELERATE_USE_FSDP", None)  # Accelerate leaves it behind.
        output.mkdir(parents=True, exist_ok=True)
        (output / f"result-{os.environ.get('RANK', 0)}.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
