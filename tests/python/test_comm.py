import signal
import sys

import numpy as np
import pytest

import rankwise as rw
from harness import MPI_LAUNCHERS, launcher, run
from rankwise.errors import CommError, InvalidError, MismatchError, StateError
from thread_ranks import on_ranks


def test_collectives_deliver():
    def body(comm):
        values = np.full(3, comm.rank)
        comm.broadcast(values, root=2)
        pair = comm.group([2, 0]).allgather(comm.rank).tolist() if comm.rank != 1 else None
        return values.tolist(), comm.gather(b"x" * comm.rank), comm.any_bits(1 << comm.rank), pair

    assert on_ranks(3, body) == [([2] * 3, [b"", b"x", b"xx"], 7, pair) for pair in ([2, 0], None, [2, 0])]


def test_a_failure_in_a_shared_block_reaches_every_rank():
    def body(comm):
        with comm.together("reading"):
            return {0: "fine"}[comm.rank]

    first, second = on_ranks(2, body)
    assert (type(first), str(first), type(second)) == (CommError, "rank 1: KeyError: 1", KeyError)


def test_ranks_that_disagree_on_a_shape_all_say_so():
    for error in on_ranks(2, lambda comm: comm.allgather(np.zeros((2, 3) if comm.rank else (3, 2)))):
        assert isinstance(error, MismatchError)


@pytest.mark.parametrize("kind", MPI_LAUNCHERS)
def test_python_joins_by_mpi_and_an_exception_hangs_nobody(kind):
    script = "import rankwise as rw; c = rw.Comm(); print(rw.tree_sum([[c.rank + 1.0]], c), flush=True)"
    assert run(*launcher(kind, 3), sys.executable, "-c", script).stdout.count("[6.]") == 3
    failed = run(*launcher(kind, 3), sys.executable, "-c", script + "; 1 / c.rank; c.barrier()", check=False)
    assert failed.returncode != 0
    assert "ZeroDivisionError" in failed.stderr


def test_the_signal_handler_notes_a_signal_and_restores_the_earlier_one():
    caught = []
    earlier = signal.signal(signal.SIGUSR2, lambda *_: caught.append("python"))
    with rw.SignalHandler("usr2") as handler:
        assert (handler.received, handler.signals_received()) == (None, [False])
        signal.raise_signal(signal.SIGUSR2)
        assert (handler.received, handler.any_received(), caught) == (signal.SIGUSR2, True, [])
    signal.raise_signal(signal.SIGUSR2)
    signal.signal(signal.SIGUSR2, earlier)
    assert caught == ["python"]
    with pytest.raises(StateError, match="released"):
        handler.any_received()
    with pytest.raises(InvalidError, match="not a signal that can ask for a stop"):
        rw.SignalHandler(signal.SIGKILL)
