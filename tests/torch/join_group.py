"""join_group.py NUMBER FOLDER JOBS: once all jobs have started, sum NUMBER over this job's ranks, twice."""

import sys
import time
from pathlib import Path

import torch

from rankwise.torch import distributed

number, folder, jobs = int(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
assert (distributed.is_initialized(), distributed.get_rank(), distributed.get_world_size()) == (False, 0, 1)
for attempt in range(2):
    assert distributed.init_process_group("gloo", timeout=240) and not distributed.init_process_group()
    # Every job holds its group open until all have one, so a shared port could not go unnoticed.
    (folder / f"{attempt}-{number}").touch()
    while len(list(folder.glob(f"{attempt}-*"))) < jobs:
        time.sleep(0.01)
    total = torch.tensor(number)
    torch.distributed.all_reduce(total)
    print(f"{distributed.get_rank()}/{distributed.get_world_size()}={total}\n", end="")
    torch.distributed.destroy_process_group()
