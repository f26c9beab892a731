import argparse
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import rankwise as rw
from harness import BIN, run
from rankwise import globals as megatron
from rankwise.errors import InvalidError, NotFoundError, StateError, UnsupportedError
from thread_ranks import on_ranks

SAMPLES = np.random.default_rng(1).normal(size=(50, 4)).astype("float32")
OPTIONS = {"global_batch_size": 10, "micro_batch_size": 2, "train_iters": 8}


def train(comm=None, spoil=None, **options):
    with rw.Run(comm=comm, **{**OPTIONS, **options}) as handle:
        weights, notes = rw.random.normal(handle.key.fold("weights"), (4,)), {"steps": []}
        handle.attach(weights=weights, notes=notes)
        total = rw.TreeSum(4, comm=handle.dp_comm)
        for step in handle.steps(SAMPLES):
            total.begin(step.num_microbatches, step.batch.microbatches)
            for position, indices in handle.microbatches(step):
                samples = SAMPLES[indices] + (step.index == spoil)
                handle.trace_samples(position, samples)
                total.add((weights - samples).sum(0))
            handle.trace_gradients(weights=total.finish())
            weights -= 0.03 * total.result
            handle.trace_loss(np.square(weights).sum())
            notes["steps"].append(step.index)
        digest = handle.digest("weights")
    return handle.exit_code, digest, notes["steps"]


def test_numpy_trains_to_the_same_bits_across_ranks_and_a_resume(tmp_path):
    whole = train(run_dir=tmp_path / "whole")
    assert (whole[0], whole[2]) == (0, list(range(8)))
    stopped = on_ranks(3, lambda comm: train(comm, run_dir=tmp_path / "parts", exit_interval=5))
    assert [code for code, _, _ in stopped] == [rw.EXIT_STOPPED] * 3
    assert on_ranks(6, lambda comm: train(comm, run_dir=tmp_path / "parts")) == [whole] * 6
    run(BIN / "rankwise", "diff", tmp_path / "whole", tmp_path / "parts")

    assert train(spoil=3, run_dir=tmp_path / "spoilt") != whole
    parted = run(BIN / "rankwise", "diff", tmp_path / "whole", tmp_path / "spoilt", check=False)
    assert parted.returncode == 1
    assert "step 4" in parted.stdout


def test_serial_order_is_a_plain_sum_or_is_refused():
    def body(comm):
        with rw.Run(comm=comm, **OPTIONS, sum_order="serial") as handle:
            total, sums = handle.create_sum(4), []
            for step in handle.steps(SAMPLES):
                total.begin(step.num_microbatches, step.batch.microbatches)
                for _, indices in handle.microbatches(step):
                    total.add(SAMPLES[indices].sum(0))
                sums.append(total.finish().tolist())
        return sums

    leaves = SAMPLES[rw.data.sample_indices(1234, 50, 0, 80).reshape(8, 5, 2)].sum(2)
    expected = [((((a + b) + c) + d) + e).tolist() for a, b, c, d, e in leaves]
    for ranks in 1, 2, 3, 6:
        assert on_ranks(ranks, body) == [expected] * ranks
    with pytest.raises(UnsupportedError, match=r"run\.create_sum"):
        train(sum_order="serial")


def test_a_state_that_cannot_be_saved_fails_on_every_rank_with_its_name():
    def body(comm):
        with rw.Run(comm=comm, **OPTIONS) as handle:
            handle.attach(notes={"file": sys.__stdin__ if comm.rank else None})

    assert all('cannot save "notes/file"' in str(error) for error in on_ranks(2, body))


class Cluster:
    def __init__(self):
        self.calls = []

    def init(self):
        self.calls.append("init")

    def termination_requested(self):
        self.calls.append("asked")
        return len(self.calls) == 3

    def request_resume(self):
        self.calls.append("resume")


def test_auto_resume_stops_the_run_and_asks_for_another(tmp_path):
    cluster = Cluster()
    assert train(run_dir=tmp_path, auto_resume=cluster, adlr_autoresume_interval=3)[0] == rw.EXIT_STOPPED
    assert (cluster.calls, rw.checkpoint.saved_steps(tmp_path)) == (["init", "asked", "asked", "resume"], [6])


class BrokenCluster:
    def __init__(self, *broken):
        for hook in broken:
            setattr(self, hook, lambda: 1 / 0)


def test_a_hooks_exception_is_raised_as_it_was_or_else_only_logged(tmp_path, caplog):
    with pytest.raises(ZeroDivisionError) as caught:
        train(auto_resume=BrokenCluster("init"))
    assert caught.traceback[-1].name == "<lambda>"

    class Tired:
        fails = False
        load_state_dict = None

        def state_dict(self):
            return {}["gone"] if self.fails else {}

    cluster, tired = BrokenCluster("termination_requested", "request_resume"), Tired()
    options = {"auto_resume": cluster, "adlr_autoresume_interval": 1, "exit_interval": 3}
    assert train(run_dir=tmp_path / "stops", **options)[0] == rw.EXIT_STOPPED
    assert caplog.text.count("ZeroDivisionError") >= 2
    with (
        rw.Run(run_dir=tmp_path / "fails", **OPTIONS, **options) as handle,
        pytest.raises(KeyError, match="gone"),
    ):
        handle.attach(tired=tired)
        for step in handle.steps():
            tired.fails = step.index == 2


def test_the_mesh_is_the_librarys_and_its_groups_outlive_the_run():
    def body(comm):
        with rw.Run(comm=comm, tensor_model_parallel_size=2, **OPTIONS) as handle:
            groups = handle.dp_comm, handle.tp_comm
        return handle.mesh.axes, [group.allgather(comm.rank).tolist() for group in groups]

    assert on_ranks(4, body)[3] == ({"pp": 1, "dp": 2, "tp": 2}, [[1, 3], [2, 3]])


def test_megatrons_userlib_is_found_through_submit_scripts(tmp_path, monkeypatch):
    monkeypatch.setenv("SUBMIT_SCRIPTS", str(tmp_path))
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(NotFoundError, match="SUBMIT_SCRIPTS"):
        train(adlr_autoresume=True)
    (tmp_path / "userlib").mkdir()
    (tmp_path / "userlib" / "auto_resume.py").write_text(
        "class AutoResume:\n"
        "    termination_requested = staticmethod(lambda: True)\n"
        f"    request_resume = staticmethod(lambda: open({str(tmp_path / 'asked')!r}, 'x').close())\n"
    )
    monkeypatch.setattr(sys, "path_importer_cache", {})
    assert train(run_dir=tmp_path / "run", adlr_autoresume=True, adlr_autoresume_interval=2)[2] == [0, 1]
    assert (tmp_path / "asked").exists()


def test_a_forked_child_leaves_the_run_to_its_parent(tmp_path):
    with rw.Run(run_dir=tmp_path, **OPTIONS) as handle:
        if (child := os.fork()) == 0:
            handle.close()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        assert rw.checkpoint.lease_holder(tmp_path)[1] == os.getpid()


def test_a_forked_child_outlasts_a_signal_to_the_job_but_not_its_parents():
    (question, ask), (answer, reply) = os.pipe(), os.pipe()
    with rw.Run(exit_signal_handler=True, **OPTIONS):
        if (child := os.fork()) == 0:
            while True:
                os.write(reply, os.read(question, 1))
        os.close(reply)
        subprocess.run(["sh", "-c", f"kill -TERM {child}"], check=True)
        os.write(ask, b"?")
        assert os.read(answer, 1) == b"?"
        os.kill(child, signal.SIGTERM)
        assert os.waitpid(child, 0)[1] == signal.SIGTERM


def test_a_state_that_cannot_be_saved_fails_after_the_first_step(tmp_path):
    with rw.Run(run_dir=tmp_path, **OPTIONS) as handle:
        handle.attach(notes=(notes := {}))
        with pytest.raises(InvalidError, match='cannot save "notes/0"'):
            for step in handle.steps():
                notes[step.index] = object()
    assert len(notes) == 1


@pytest.fixture
def unset():
    yield
    megatron.unset_global_variables()


@pytest.mark.usefixtures("unset")
def test_megatrons_getters_follow_one_handle(tmp_path):
    for getter in (getattr(megatron, name) for name in megatron.__all__ if name.startswith("get_")):
        with pytest.raises(StateError, match="call set_global_variables"):
            getter()
    flags = "--micro-batch-size 2 --global-batch-size 16 --rampup-batch-size 4 4 60 --exit-signal-handler"
    args = rw.Options.for_run(tensorboard_dir=tmp_path, exit_signal=["USR2"]).parse(flags.split())
    args.iteration = 7
    megatron.set_global_variables(args)
    with pytest.raises(StateError, match="already set up"):
        megatron.set_global_variables(args)

    assert (megatron.get_args().iteration, megatron.get_num_microbatches()) == (7, 2)
    megatron.update_num_microbatches(40)
    assert (megatron.get_current_global_batch_size(), megatron.get_num_microbatches()) == (12, 6)
    assert megatron.get_tensorboard_writer().path.parent == tmp_path
    assert megatron.get_global_memory_buffer().get_tensor((2, 3), "float32", "mpu").shape == (2, 3)
    signal.raise_signal(signal.SIGUSR2)
    assert megatron.get_signal_handler().signals_received() == [True]
    with pytest.raises(StateError, match="no tokenizer"):
        megatron.get_tokenizer()
    args.update(tokenizer_type="NullTokenizer", vocab_size=130)
    assert megatron.rebuild_tokenizer(args).encode("4 2").tolist() == [4, 2]
    assert megatron.get_run().padded_vocab_size == 256

    timers = megatron.get_timers()
    megatron.unset_global_variables()
    with pytest.raises(StateError, match="closed"):
        timers("forward").start()
    assert megatron.set_global_variables(micro_batch_size=3, tokenizer=range(5)).padded_vocab_size == 128
    assert megatron.get_tokenizer() == megatron.rebuild_tokenizer() == range(5)
    with pytest.raises(TypeError, match="Namespace"):
        megatron.set_args(argparse.Namespace())


def test_any_object_stands_in_for_a_tokenizer_that_we_lack():
    with rw.Run(tokenizer_type="SentencePieceTokenizer", tokenizer=len, **OPTIONS) as handle:
        assert handle.tokenizer is len
    with pytest.raises(rw.Error, match="SentencePiece"):
        rw.Run(tokenizer_type="SentencePieceTokenizer", **OPTIONS)


def test_a_misspelt_option_gets_a_suggestion():
    with pytest.raises(InvalidError, match=r"train[-_]iters"):
        rw.Run(micro_batch_size=1, train_itres=3)


def test_a_resume_restores_in_place_only_what_was_still_attached_and_drops_nothing(tmp_path):
    def train(folder, names=("weights", "best"), **options):
        with rw.Run(comm=rw.Comm.single(), run_dir=tmp_path / folder, **OPTIONS, **options) as handle:
            weights, history = np.zeros(2), []
            state = {"weights": weights, "best": {"weights": weights, "history": history}}
            handle.attach(**{name: state[name] for name in names})
            for step in handle.steps(4):
                weights += 1
                history.append(step.index)
                if step.index == 0:
                    state["best"]["weights"] = weights.copy()
            handle.save()
        return weights.tolist(), state["best"]["weights"].tolist(), history

    train("cut", exit_interval=2)
    with pytest.raises(rw.errors.StateError, match='holds "best", which is not attached'):
        train("cut", ["weights"])
    assert train("branch", ["weights"], load=tmp_path / "cut")[0] == train("whole")[0]
    assert train("cut") == train("other")
    assert train("cut", ["weights"])[0] == train("whole")[0]
