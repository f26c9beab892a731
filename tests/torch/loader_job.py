"""Jobs for test_run_workers.py.

loader_job.py stuck    prints the ids of a forked child and of four workers that are stuck, and then waits
loader_job.py ranks    prints what each rank made of data sets that differ by rank
"""

import ctypes
import json
import os
import random
import signal
import sys
import threading
import time

import torch

import rankwise as rw
import rankwise.torch as rwt
from rankwise.torch.data.order import Care, evaluation_batches


class Stuck:
    fingerprint = 0

    def __len__(self):
        return 1

    def __getitem__(self, index):
        os.write(1, b"%d\n" % os.getpid())
        ctypes.PyDLL(None).sleep(500)  # It keeps the GIL.


def stuck():
    with rwt.Run(micro_batch_size=1, train_iters=9, bind="none") as run:
        if (bystander := os.fork()) == 0:
            time.sleep(500)
            os._exit(0)
        print(bystander, flush=True)
        kept = [iter(torch.utils.data.DataLoader(Stuck(), num_workers=1, multiprocessing_context="fork"))]

        def start(method):
            options = {"num_workers": 1, "multiprocessing_context": method}
            kept.append(
                evaluation_batches(
                    Stuck(),
                    rwt.Seeds(run.key),
                    [range(1)],
                    Care(outlasts=[signal.SIGTERM, signal.SIGUSR1]),
                    options,
                )
            )
            kept[-1].__enter__()

        for method in "fork", "spawn", "forkserver":
            # The thread that starts a worker may end long before the rank does.
            thread = threading.Thread(target=start, args=[method])
            thread.start()
            thread.join()
        time.sleep(500)


def outcome(data, **loading):
    try:
        with rwt.Run(global_batch_size=2, micro_batch_size=2, train_iters=2, bind="none", timeout=60) as run:
            run.attach(weight=torch.zeros(1))
            for step in run.steps(data, **loading):
                list(step)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "trained"


def ranks():
    rank, own = rw.env.discover().rank, random.Random(0)
    rwt.distributed.init_process_group()
    names = [f"file{n}" for n in range(50)]
    outcomes = {
        "order": outcome(names[:: -1 if rank else 1]),
        "folders": outcome([(f"/scratch/node{rank}/{name}", 1) for name in names]),
        "size": outcome(range(9 + rank)),
        "shuffle": outcome(range(9), shuffle=rank == 0),
        "collator": outcome(range(9), collate_fn=lambda rows: own.random()),
        "unreadable": outcome(torch.utils.data.Subset(names, [0, 1, 2, 77]), shuffle=False),
    }
    print(json.dumps(outcomes) + "\n", end="", flush=True)


if __name__ == "__main__":
    {"stuck": stuck, "ranks": ranks}[sys.argv[1]]()
