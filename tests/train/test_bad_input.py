import os
import re

import pytest

from harness import BIN, MPI_LAUNCHERS, launcher, run
from trainer import command, digest, train

CASES = [
    ({"data": "/absent/text"}, ["/absent/text", "give --data"]),
    ({"data": "/dev/null"}, ["/dev/null", "not a regular file"]),
    ({"data": None}, ["--data"]),
    ({"global_batch_size": 15}, ["15", "2"]),
    ({"tensor_model_parallel_size": 4}, ["does not fit", "multiple of 4"]),
    ({"run_dir": "/proc/run"}, ["/proc/run"]),
    ({"micro_batch_size": 2**31 - 1, "global_batch_size": 2**31 - 1, "seq_length": 4000}, ["micro-batch"]),
    ({"train_iters": 2**64}, ["--train-iters", str(2**64)]),
    ({"hiden_size": 32}, ["--hiden-size", "--hidden-size"]),
]


def the_one_message(result):
    assert result.returncode not in (0, 75)
    messages = re.findall(r"^rankwise.*(?:\n(?!rankwise|--|==).+)*", result.stderr, re.M)
    assert len(messages) == 1, result.stderr
    return messages[0]


@pytest.mark.parametrize(("kind", "ranks"), [("none", 1), ("hydra", 3)])
@pytest.mark.parametrize(("options", "words"), CASES)
def test_bad_options_give_one_message(tmp_path, kind, ranks, options, words):
    words_of_command = command(**{"run_dir": tmp_path, **options}, kind=kind, ranks=ranks)
    message = the_one_message(run(*words_of_command, check=False))
    assert all(word in message for word in words), message


@pytest.mark.parametrize(("text", "words"), [("", "is empty"), ("short", "lower --seq-length")])
def test_a_text_with_no_whole_sample_is_refused(tmp_path, text, words):
    (tmp_path / "text").write_text(text)
    assert words in the_one_message(train(tmp_path / "run", data=tmp_path / "text", check=False))


def test_slabs_that_do_not_divide_among_the_ranks_are_refused(tmp_path):
    message = the_one_message(train(tmp_path, "openmpi", 3, tensor_model_parallel_size=3, check=False))
    assert "1, 2 or 4" in message


@pytest.mark.parametrize("kind", MPI_LAUNCHERS)
def test_a_plug_in_for_the_other_mpi_is_named_once(tmp_path, kind):
    wrong = {"openmpi": "mpich", "hydra": "openmpi"}[kind]
    result = train(tmp_path, kind, 2, env={"RANKWISE_MPI_PLUGIN": wrong}, check=False)
    assert f"is built for {wrong}" in the_one_message(result)


@pytest.mark.parametrize("kind", MPI_LAUNCHERS)
@pytest.mark.parametrize(
    ("flag", "words"), [("--hidden-size=48", "--hidden-size"), ("--data=/absent/text", "/absent/text")]
)
def test_one_rank_that_differs_is_named(tmp_path, kind, flag, words):
    program = command(tmp_path, **{flag[2:].split("=")[0].replace("-", "_"): None})
    usual = command(tmp_path)
    result = run(*launcher(kind, 2), *usual, ":", "-n", 1, *program, flag, check=False)
    message = the_one_message(result)
    assert words in message
    assert "rank 2" in message


def test_refused_resumes_leave_the_saved_step_untouched(tmp_path):
    def files():
        return {path: path.read_bytes() for path in (tmp_path / "run" / "checkpoints").rglob("*.*")}

    train(tmp_path / "run", train_iters=4)
    before = files()
    (tmp_path / "other").write_bytes(os.urandom(5000))
    for change, words in [
        ({"seed": 7}, "--allow-change"),
        ({"hidden_size": 48}, "--hidden-size"),
        ({"data": tmp_path / "other"}, "--allow-change"),
        ({"global_batch_size": 15}, "15"),
    ]:
        assert words in the_one_message(train(tmp_path / "run", "hydra", 2, check=False, **change))
        assert files() == before
    assert digest(train(tmp_path / "run")) == digest(train(tmp_path / "whole"))


def test_help_lists_the_fixed_flags():
    text = run(BIN / "rankwise-train", "--help").stdout
    for flag in "data run-dir train-iters global-batch-size seed save-interval exit-interval".split():
        assert f"--{flag} " in text
