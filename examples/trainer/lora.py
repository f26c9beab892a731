"""Fine-tunes a pretrained language model with LoRA under Hugging Face's Trainer, to one digest on any number of ranks.

    torchrun --nproc-per-node 3 lora.py --data book.txt --output_dir out --max_steps 100

Only the marked lines concern rankwise. It takes all of TrainingArguments' flags, and needs `peft`. After SIGTERM it
saves and exits with 75, and the same command resumes, on any number of ranks.
"""

import dataclasses
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

import rankwise as rw  # rankwise: only for the digest
from rankwise.integrations.transformers import Trainer  # rankwise: in place of transformers.Trainer


@dataclasses.dataclass
class Task:
    data: str = dataclasses.field(metadata={"help": "a text file"})
    model: str = dataclasses.field(default="distilbert/distilgpt2", metadata={"help": "a name or a folder"})
    layers: int | None = dataclasses.field(
        default=None, metadata={"help": "keep only so many, for a quick trial"}
    )
    seq_length: int = 64
    global_batch_size: int = 10


def load_samples(task: Task) -> list[dict[str, torch.Tensor]]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(task.model)
    ids = torch.tensor(tokenizer(Path(task.data).read_text(encoding="utf-8"), verbose=False)["input_ids"])
    rows = ids[: len(ids) // task.seq_length * task.seq_length].view(-1, task.seq_length)
    return [{"input_ids": row, "labels": row} for row in rows]


def load_model(task: Task) -> Any:
    cut = {} if task.layers is None else {"num_hidden_layers": task.layers}
    model = transformers.AutoModelForCausalLM.from_pretrained(task.model, dtype=torch.float32, **cut)
    lora = peft.LoraConfig(task_type="CAUSAL_LM", r=8, lora_dropout=0.1, target_modules="all-linear")
    return peft.get_peft_model(model, lora)


def main() -> None:
    kinds: Any = Task, transformers.TrainingArguments
    parser = transformers.HfArgumentParser(kinds)
    parser.set_defaults(per_device_train_batch_size=2, learning_rate=1e-3, logging_steps=5)
    task, args = parser.parse_args_into_dataclasses()
    transformers.set_seed(args.seed)
    model = load_model(task)
    trainer = Trainer(
        model=model,
        args=args,
        train_dataset=load_samples(task),
        global_batch_size=task.global_batch_size,  # rankwise: the same on any number of ranks
    )
    trainer.train(resume_from_checkpoint=any(Path(args.output_dir).glob("checkpoint-*/trainer_state.json")))
    trainer.save_model()
    if trainer.is_world_process_zero():
        saved = peft.load_peft_weights(args.output_dir, device="cpu")
        print(f"step {trainer.state.global_step}, digest {rw.digest_tensors(saved):016x}")  # rankwise


if __name__ == "__main__":
    main()
