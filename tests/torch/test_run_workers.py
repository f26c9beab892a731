"""A Run's loading across processes: its workers, and other ranks."""

import contextlib
import json
import os
import resource
import select
import signal
import sys
from pathlib import Path

import pytest

from harness import launcher, run, started
from rankwise.run import resolve_options, stop_signals

torch = pytest.importorskip("torch")
import rankwise.torch as rwt  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
JOB = Path(__file__).with_name("loader_job.py")


def test_stuck_workers_outlast_stop_signals_and_end_with_their_rank():
    with started(sys.executable, JOB, "stuck", stderr=None) as rank, contextlib.ExitStack() as undo:
        handles = [os.pidfd_open(int(rank.stdout.readline())) for _ in range(5)]
        for handle in handles:
            undo.callback(os.close, handle)
            undo.callback(send, handle, signal.SIGKILL)
        for handle in handles[1:]:
            for number in stop_signals(resolve_options(None, {}, exit_signal_handler=True)):
                send(handle, number)
        assert select.select(handles, [], [], 0.3)[0] == []
        rank.kill()
        for handle in handles[1:]:
            assert select.select([handle], [], [], 60)[0]


def send(handle, number):
    with contextlib.suppress(ProcessLookupError):
        signal.pidfd_send_signal(handle, number)


@pytest.fixture
def few_files():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 100, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


def batches(data, count, **loading):
    with rwt.Run(micro_batch_size=1, global_batch_size=count, train_iters=2, bind="none") as handle:
        handle.attach(weight=torch.zeros(1))
        for step in handle.steps(data, shuffle=False, num_workers=2, **loading):
            yield from step


@pytest.mark.usefixtures("few_files")
@pytest.mark.parametrize("collate", [None, lambda rows: rows[0]], ids=["stacked", "views"])
def test_any_number_of_micro_batches_fits_the_limit_of_open_files(collate):
    table = torch.arange(300 * 9000.0).view(300, -1)
    data = torch.utils.data.TensorDataset(table, torch.arange(300))
    loaded = batches(data, 150, collate_fn=collate)
    for index, (row, label) in zip(range(300), loaded, strict=True):
        assert torch.equal(row.flatten(), table[index])
        assert (label, row.untyped_storage().nbytes()) == (index, 36000)


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
def test_large_tensors_stay_in_shared_memory_and_small_ones_keep_their_form():
    def collate(rows):
        small = torch.arange(12, dtype=torch.bfloat16).view(3, 4)
        return torch.ones(9000), small[:, 1:], small.T, torch.empty(0), torch.eye(2).to_sparse()

    for large, cut, turned, empty, sparse in batches(range(9), 2, collate_fn=collate):
        assert large.is_shared()
        cut[0, 0] = 50
        assert (turned[1, 0], turned[3, 2], turned.stride(), empty.shape) == (50, 11, (1, 4), (0,))
        assert torch.equal(sparse.to_dense(), torch.eye(2))


def test_ranks_compare_their_data_and_all_hear_what_is_wrong():
    lines = run(*launcher("torchrun", 2), sys.executable, JOB, "ranks").stdout.splitlines()
    assert len(lines) == 2
    for outcomes in map(json.loads, lines):
        assert "rank 1 has other samples than rank 0, such as sample 0" in outcomes["order"]
        assert outcomes["folders"] == "trained"
        assert "rank 1 has 10 samples" in outcomes["size"]
        assert "rank 1 has another `shuffle`" in outcomes["shuffle"]
        assert "differs each time" in outcomes["collator"]
        assert (
            "IndexError: list index out of range (while reading sample 3 for step 1)"
            in outcomes["unreadable"]
        )
