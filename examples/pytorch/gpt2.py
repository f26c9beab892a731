"""Trains Hugging Face's GPT-2, unmodified, to the same bits on any number of ranks. It resumes by itself.

python gpt2.py --data TEXT --run-dir out
torchrun --nproc-per-node 4 gpt2.py --data TEXT --run-dir out
torchrun --nproc-per-node 2 gpt2.py --data TEXT --run-dir out --shard
mpirun -n 3 python gpt2.py --data TOKENS.bin --vocab-file vocab.json --merge-file merges.txt --run-dir out
python gpt2.py --data-path 0.7 WEB 0.3 CODE --run-dir out
"""

import sys
from typing import Any

import numpy as np
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import GPT2Config, GPT2LMHeadModel

import rankwise as rw
import rankwise.torch as rwt


def parse_options(arguments: list[str]) -> rw.Options:
    options = rw.Options.for_run(
        rw.Option("hidden-size", int, 128, "The model's width.", group="Model", changes_results=True, min=4),
        rw.Option("num-layers", int, 4, "Transformer blocks.", changes_results=True, min=1),
        rw.Option("lr", float, 0.002, "The learning rate at its peak.", changes_results=True, above=0),
        rw.Option("recompute", bool, None, "Checkpoints activations, to save memory."),
        rw.Option("shard", bool, None, "Shards the model across the ranks with FSDP2."),
        rw.Option("num-workers", int, 0, "Loader processes for each rank.", min=0),
    ).declare_data()
    options.set_defaults(
        train_iters=200, global_batch_size=24, micro_batch_size=2, seq_length=64, log_interval=10
    )
    return options.parse(arguments, heading=__doc__).check_required()


def read_text(path: str, seq_length: int, tokenizer: rw.Tokenizer | None) -> Any:
    """Arrays, as a token file gives, so that both collate together. Without a tokenizer, the ids are bytes."""
    text = rw.tokens.read_corpus(path, must_be_utf8=tokenizer is not None)
    ids = tokenizer.encode(text) if tokenizer else np.frombuffer(text, np.uint8)
    if len(ids) <= seq_length:
        sys.exit(f"{path} holds {len(ids)} tokens, too few for one sample; lower --seq-length")
    return torch.from_numpy(ids.astype(np.int64)).unfold(0, seq_length + 1, seq_length).numpy()


def load_samples(args: rw.Options, tokenizer: rw.Tokenizer | None) -> tuple[Any, int]:
    """Rows of seq_length + 1 ids from texts or token files, and the vocabulary's size."""
    samples = rw.tokens.open_data(
        args, open_text=lambda path: read_text(path, args.seq_length, tokenizer)
    ).training
    if tokenizer:
        return samples, tokenizer.vocab_size
    sources = samples.datasets if isinstance(samples, rw.Blend) else [samples]
    return samples, max(
        each.file.max_id() + 1 if isinstance(each, rw.TokenDataset) else 256 for each in sources
    )


def build_model(args: rw.Options, vocab_size: int) -> GPT2LMHeadModel:
    shape = {
        "n_positions": args.seq_length,
        "n_embd": args.hidden_size,
        "n_layer": args.num_layers,
        "n_head": 4,
    }
    unused = {"use_cache": False, "bos_token_id": None, "eos_token_id": None}
    model = GPT2LMHeadModel(GPT2Config.from_dict({"vocab_size": vocab_size, **shape, **unused}))
    if args.recompute:
        model.gradient_checkpointing_enable()
    return model


def next_token_loss(model: torch.nn.Module, ids: torch.Tensor) -> torch.Tensor:
    logits = model(ids[:, :-1]).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())


def warm_up_then_decay(step: int) -> float:
    """It does not depend on the run's length, so a finished run can be extended."""
    return float(min((step + 1) / 10, (10 / (step + 1)) ** 0.5))


def main(arguments: list[str]) -> int:
    args = parse_options(arguments)
    with rwt.Run(args) as run:
        samples, vocab_size = load_samples(args, run.tokenizer)
        model: Any = build_model(args, vocab_size)
        model.to(run.device)
        if args.shard:
            mesh = init_device_mesh(run.device.type, (run.world_size,))
            for module in [*model.transformer.h, model]:
                fully_shard(module, mesh=mesh)
        optimizer = torch.optim.AdamW(model.parameters(), args.lr)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, warm_up_then_decay)
        run.attach(model=model, optimizer=optimizer, scheduler=scheduler)

        for step in run.steps(samples, num_workers=args.num_workers, progress=True):
            for ids in step:
                loss = next_token_loss(model, ids)
                (loss / step.num_microbatches).backward()
                step.log(loss=loss)
            run.log(gradient_norm=torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0))
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()

        digest = run.digest("model")
        if run.rank == 0 and run.finished:
            print(f"weights digest: {digest:016x}", flush=True)
    return run.exit_code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
