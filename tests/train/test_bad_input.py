import gzip
import random
import re

import pytest

from harness import BIN, MPI_LAUNCHERS, launcher, run
from trainer import TEXT, command, digest, train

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


def test_a_packed_or_marked_text_trains_as_the_clean_one(tmp_path):
    clean = TEXT.read_bytes()
    expected = digest(train(tmp_path / "clean"))
    copies = {"gzip": gzip.compress(clean), "windows": b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n")}
    for name, content in copies.items():
        (tmp_path / name).write_bytes(content)
        assert digest(train(tmp_path / f"{name}-run", data=tmp_path / name)) == expected


@pytest.mark.parametrize(
    ("content", "words"),
    [("one".encode("utf-16") * 99, "is UTF-16"), (b'{"text": "one"}\n' * 99, "is JSON")],
    ids=["utf-16", "jsonl"],
)
def test_what_is_not_plain_text_is_named(tmp_path, content, words):
    (tmp_path / "text").write_bytes(content)
    assert words in the_one_message(train(tmp_path / "run", data=tmp_path / "text", check=False))


@pytest.mark.parametrize(
    "content", [b"caf\xe9 " * 99, random.Random(1).randbytes(5000)], ids=["latin-1", "random"]
)
def test_only_a_tokenizer_needs_utf_8(tmp_path, content):
    (tmp_path / "text").write_bytes(content)
    assert digest(train(tmp_path / "run", data=tmp_path / "text"))
    null = {"tokenizer_type": "NullTokenizer", "vocab_size": 9}
    refused = train(tmp_path / "other", data=tmp_path / "text", check=False, **null)
    assert "line 1: invalid UTF-8" in the_one_message(refused)


def test_a_step_schedule_counts_tokens_and_needs_a_length_to_be_given(tmp_path):
    schedule = {"step_batch_size_schedule": "0:2 64:4", "global_batch_size": None, "train_iters": None}
    refused = train(tmp_path, seq_length=None, train_samples=12, check=False, **schedule)
    assert "counts tokens here, never samples; give --seq-length" in the_one_message(refused)
    # 64 tokens are 4 samples, so the batches are 2, 2, 4 and 4.
    assert "step 4/4 " in train(tmp_path, seq_length=16, train_samples=12, **schedule).stdout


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
    (tmp_path / "other").write_bytes(random.Random(0).randbytes(5000))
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
    for flag in [
        "data",
        "run-dir",
        "train-iters",
        "global-batch-size",
        "seed",
        "save-interval",
        "exit-interval",
    ]:
        assert f"--{flag} " in text
