"""Which GPU a run takes, when it gets NCCL, and when its process group ends."""

import sys
from pathlib import Path

import pytest

from harness import run

pytest.importorskip("torch")

# Each case is a forked child that runs its exit handlers, so that torch is imported once.
ENDINGS = """
import atexit, os, sys, torch.distributed as dist, rankwise.torch as rwt

def a_run(fails=False):
    with rwt.Run(micro_batch_size=1, train_iters=1):
        assert not fails

def used_after_two_runs():
    a_run(), a_run(), dist.barrier()

def destroyed_by_the_script():
    a_run(), dist.destroy_process_group()

def made_by_the_script():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1), a_run()

def replaced_by_the_script():
    destroyed_by_the_script(), made_by_the_script()

def failed():
    a_run()
    try:
        a_run(fails=True)
    except AssertionError:
        pass

for case in used_after_two_runs, destroyed_by_the_script, made_by_the_script, replaced_by_the_script, failed:
    if os.fork() == 0:
        atexit.register(lambda: print(case.__name__, "up" if dist.is_initialized() else "down"))
        case()
        sys.exit()
    assert os.wait()[1] == 0
"""


def test_nccl_gets_the_runs_gpu_and_only_when_no_rank_shares_it(tmp_path):
    run(sys.executable, Path(__file__).with_name("pretend_gpus.py"), cwd=tmp_path)


def test_only_the_group_that_we_made_is_destroyed_and_not_before_exit():
    done = run(sys.executable, "-c", ENDINGS)
    assert "Traceback" not in done.stderr
    assert dict(map(str.split, done.stdout.splitlines())) == {
        "used_after_two_runs": "down",
        "destroyed_by_the_script": "down",
        "made_by_the_script": "up",
        "replaced_by_the_script": "up",
        "failed": "up",
    }
