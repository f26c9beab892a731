"""Trains llama_plain.py's model on each layout in turn, and has every rank write what it saw.

llama_job.py FOLDER KILL_AT LAYOUT...    A layout is "replicated", "4" or "2x2". The last one also goes on with a run
                                         that earlier launches began, until rank 0 is killed in step KILL_AT.
"""

import json
import os
import signal
import sys
from pathlib import Path

import llama_plain as llama
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import rankwise.torch as rwt


def shard(model, layout):
    if layout != "replicated":
        shape = tuple(map(int, layout.split("x")))
        mesh = init_device_mesh("cpu", shape, mesh_dim_names=("replicas", "shards")[-len(shape) :])
        for module in [*model.model.layers, model]:
            fully_shard(module, mesh=mesh)
    return model


def train(run_dir, layout, order, kill_at=None, stops_at=None):
    """Tree order has dropout, shuffling and torch's clipping. Serial order has ours, and what a plain loop has."""
    is_serial, seen = order == "serial", []
    sizes = {"micro_batch_size": llama.MICRO, "global_batch_size": llama.MICRO * llama.MICROBATCHES}
    saving = {"run_dir": run_dir, "save_interval": 2, "trace_interval": 1}
    with rwt.Run(
        **sizes, **saving, train_iters=llama.STEPS, sum_order=order, device="cpu", bind="none"
    ) as run:
        model = shard(llama.build(0.0 if is_serial else 0.2), layout)
        optimizer = torch.optim.AdamW(model.parameters(), 0.01)
        run.attach(model=model, optimizer=optimizer)
        first = run.progress.step
        for step in run.steps(llama.samples(), shuffle=not is_serial):
            for ids in step:
                step.log(loss=llama.backward(model, ids))
                seen += [] if step.is_filler else [ids.tolist()]
                if step.index == kill_at and run.rank == 0:
                    os.kill(os.getpid(), signal.SIGKILL)
            llama.update(model, optimizer, *[rwt.clip_grad_norm_] * is_serial)
            if step.index + 1 == stops_at:
                run.stop()
        held = sum(getattr(each, "to_local", each.detach)().numel() for each in model.parameters())
        return {
            "weights": llama.fingerprint(model),
            "digest": run.digest(),
            "first": first,
            "seen": seen,
            "held": held,
        }


def with_stock_fsdp(layout):
    """Four micro-batches a step, so that they divide. FSDP averages over the ranks."""
    model, rank, size = shard(llama.build(0.0), layout), dist.get_rank(), dist.get_world_size()
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    for step in llama.samples().view(llama.STEPS, llama.MICROBATCHES, llama.MICRO, -1):
        for ids in step[:4][rank::size]:
            llama.backward(model, ids, 4 // size)
        llama.update(model, optimizer)
    return {"weights": llama.fingerprint(model)}


def main(folder, kill_at, layouts):
    rwt.init_process_group("gloo")
    torch.set_num_threads(1)
    rank, size = dist.get_rank(), dist.get_world_size()

    def report(name, found):
        (folder / f"{name}.{rank}.json").write_text(json.dumps(found))

    for layout in layouts:
        for order in "tree", "serial":
            name = f"{order}-{layout}-on-{size}"
            report(name, train(folder / name, layout, order))
    if 4 % size == 0:
        report(f"stock-on-{size}", with_stock_fsdp(str(size)))
    report(f"stopped-on-{size}", train(folder / "stopped", layouts[-1], "serial", stops_at=kill_at))
    dist.barrier()
    report(f"killed-on-{size}", train(folder / "killed", layouts[-1], "tree", kill_at=kill_at))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
