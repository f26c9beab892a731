"""Several trainings of the GPT-2 example in one launch, since importing transformers takes seconds.

gpt2_jobs.py JOBS.json    a list of [name, arguments]; names that begin "ddp" use stock DDP instead of Run
"""

import importlib.util
import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import rankwise as rw
import rankwise.torch as rwt

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "pytorch" / "gpt2.py"
example = importlib.util.module_from_spec(spec := importlib.util.spec_from_file_location("gpt2", EXAMPLE))
spec.loader.exec_module(example)


def with_stock_ddp(arguments):
    """The same model, batches and optimizer, the usual way, with one seed for every rank."""
    args = example.parse_options(arguments)
    rwt.init_process_group()
    torch.set_num_threads(1)
    torch.manual_seed(args.seed)
    samples, vocab_size = example.load_samples(args, None)
    model = torch.nn.parallel.DistributedDataParallel(example.build_model(args, vocab_size))
    optimizer = torch.optim.AdamW(model.parameters(), args.lr)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, example.warm_up_then_decay)
    sampler = torch.utils.data.DistributedSampler(samples, seed=args.seed)
    batches = iter(torch.utils.data.DataLoader(samples, args.micro_batch_size, sampler=sampler))
    count, losses = args.global_batch_size // args.micro_batch_size // dist.get_world_size(), []
    for _ in range(args.train_iters):
        total = torch.zeros(())
        for number in range(count):
            model.require_backward_grad_sync = number == count - 1
            loss = example.next_token_loss(model, next(batches)) / count
            loss.backward()
            total += loss.detach()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
        dist.all_reduce(total)
        losses.append(total.item() / dist.get_world_size())
    weights = {name: value.numpy() for name, value in model.module.state_dict().items()}
    if dist.get_rank() == 0:
        Path(args.run_dir).write_text(json.dumps({"digest": rw.digest_tensors(weights), "losses": losses}))


def run_jobs(jobs):
    for name, arguments in jobs:
        (with_stock_ddp if name.startswith("ddp") else example.main)(arguments)


if __name__ == "__main__":
    run_jobs(json.loads(Path(sys.argv[1]).read_text()))
