"""rankwise tokenize as a process, and rankwise-train on what it writes."""

import base64
import contextlib
import hashlib
import itertools
import os
import pty
import re
import runpy
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

import harness
from rankwise import errors
from rankwise.tokens import TokenFile

TOKENIZE = [harness.BIN / "rankwise", "tokenize"]
Trial = runpy.run_path(harness.ROOT / "tests/checkpoint/faults.py")["Trial"]


@pytest.fixture
def command(bpe_flags, tmp_path):
    (tmp_path / "out").mkdir()
    return [*TOKENIZE, *bpe_flags, "--output-prefix", tmp_path / "out/corpus"]


def listing(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_bible(tmp_path, real_bpe_files, bible):
    vocab, merges = real_bpe_files
    files = ["--vocab-file", vocab, "--merge-file", merges, "--output-prefix", tmp_path / "kjv"]
    result = harness.run(
        *TOKENIZE, "--tokenizer-type", "GPT2BPETokenizer", *files, "--input", "-", input=bible
    )
    assert result.stdout.startswith("1169600 tokens in 31102 documents")
    digest = hashlib.sha256((tmp_path / "kjv.bin").read_bytes()).hexdigest()
    assert digest == "8caf13b0b840a69494bd4f677ae80b6f9fa6bfdd7c1f5c64e42bb771be8d9a67"


def test_the_summary_says_which_format_was_read(command, tmp_path):
    (tmp_path / "a").write_text("one\n")
    for flags, words in [
        (["-"], "in 2 documents, from 0.0 MB read as JSON Lines in "),
        (["-", "--input-format", "lines"], "read as lines of plain text in "),
        (["-", "--input-format", "whole"], "read as whole plain text in "),
        (["-", tmp_path / "a"], "read as JSON Lines (1 of the inputs) and lines of plain text (1) in "),
    ]:
        piped = 'broken\n{"text":"a"}\n{"text":"b"}\n'
        assert words in harness.run(*command, "--skip-bad-lines", "--input", *flags, input=piped).stdout


def test_files_and_a_pipe_in_order(command, tmp_path, formats, bpe):
    (tmp_path / "a").write_text('{"body": "one"}\nnonsense\n')
    flags = ["--json-key", "body", "--append-eod", "--allow-special", "--output-format", "llmc", "--quiet"]
    words = [*command, "--input", tmp_path / "a", "-", tmp_path / "a", *flags]
    failed = harness.run(*words, input="", check=False)
    assert failed.returncode == 1
    assert f"{tmp_path}/a, line 2: bad JSON" in failed.stderr
    result = harness.run(*words, "--skip-bad-lines", input='{"body": "<|endoftext|>"}')
    assert (result.stdout, result.stderr.splitlines()[-1]) == ("", "rankwise tokenize: skipped 2 bad lines")
    one = [*bpe.tokenize("one"), bpe.eod]
    assert formats.read_llmc(tmp_path / "out/corpus.bin")[1] == [*one, bpe.eod, bpe.eod, *one]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--input is required"),
        (["--input", "-", "--threads", "0"], "--threads"),
        (["--input", "-", "--output-format", "npy"], '"npy"; give megatron or llmc'),
        (["--input", "-", "--partitions", "2"], "add --keep-sequential-samples"),
        (["--input", "-", "--split-sentences"], "JSON list of its sentences"),
        (["--input=-", "--tiktoken-special-tokens", "a b"], "is empty or has a space"),
        (["corpus.txt"], 'unexpected argument "corpus.txt"'),
    ],
)
def test_bad_usage(command, flags, message):
    result = harness.run(*command, *flags, check=False)
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize("flags", [["1"], ["4", "--keep-sequential-samples"]])
def test_megatrons_other_preprocessing_flags_are_accepted(command, tmp_path, bpe, flags):
    harness.run(
        *command, "--input", "-", "--log-interval", "100", "--partitions", *flags, input='{"text": "a"}'
    )
    assert TokenFile(tmp_path / "out/corpus").document(0).tolist() == bpe.tokenize("a")


@pytest.mark.parametrize("name", ["shard.parquet", "shard"])
def test_the_command_names_the_way_for_parquet(command, tmp_path, name):
    (tmp_path / name).write_bytes(b"PAR1\x15\x04")
    result = harness.run(*command, "--input", tmp_path / name, check=False)
    assert f"{name} is a Parquet file; Python's rankwise.tokens.tokenize() reads those" in result.stderr


def test_the_command_names_the_way_for_another_kind_of_tokenizer(tmp_path):
    (tmp_path / "tokenizer.json").write_text('{"model": {"type": "Unigram", "vocab": []}}')
    flags = ["--tokenizer-type", "HuggingFaceTokenizer", "--tokenizer-model", tmp_path, "--input", "-"]
    result = harness.run(*TOKENIZE, *flags, "--output-prefix", tmp_path / "out", input="a", check=False)
    assert re.search("Unigram.*Python, rw.tokenize .* any tokenizer object", result.stderr), result.stderr


def test_a_rank_file_gets_its_pattern_and_special_tokens_from_flags(tmp_path):
    lines = [f"{base64.b64encode(bytes([byte])).decode()} {byte}\n" for byte in range(256)]
    (tmp_path / "ranks").write_text("".join(lines))
    flags = ["--tokenizer-type", "TikTokenizer", "--tokenizer-model", tmp_path / "ranks", "--allow-special"]
    flags += ["--tiktoken-pattern", "llama3", "--tiktoken-special-tokens", "$HOME", "<b>"]
    harness.run(*TOKENIZE, *flags, "--input", "-", "--output-prefix", tmp_path / "out", input="a<b>$HOME")
    assert TokenFile(tmp_path / "out").read().tolist() == [97, 257, 256, 10]


def test_an_input_is_the_file_of_exactly_that_name(command, tmp_path, formats, bpe):
    names = ["a,b.txt", "caf\udce9.txt"]
    for name, text in [("a", "no\n"), ("b.txt", "no\n"), (names[0], "one\n"), (names[1], "two\n")]:
        (tmp_path / name).write_text(text)
    harness.run(*command, "--quiet", "--input", *names, cwd=tmp_path)
    assert [bpe.decode(ids) for ids in formats.read_megatron(tmp_path / "out/corpus")[1]] == [
        "one\n",
        "two\n",
    ]


def test_a_terminal_shows_progress(command, tmp_path):
    (tmp_path / "a").write_text("one\n" * 50_000)
    screen, terminal = pty.openpty()
    with open(screen, "rb", 0) as shown, open(terminal, "wb") as stderr:
        harness.run(*command, "--input", tmp_path / "a", stderr=stderr)
        stderr.write(b"\n")
        stderr.flush()
        assert b"0.2 MB of 0.2 (100%), 50000 documents" in shown.readline()


def test_an_endless_line_is_refused_before_it_ends(command):
    result = harness.run(
        "sh", "-c", "yes | tr -d '\\n' | \"$@\"", "sh", *command, "--input", "-", check=False
    )
    assert "standard input, line 1: the line is longer than the limit of 67108864 bytes" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_the_older_output(command, tmp_path, number):
    harness.run(*command, "--input", "-", input="old")
    before = listing(tmp_path / "out")
    with harness.started(
        *command, "--input", "-", stdin=subprocess.PIPE, preexec_fn=heed_interrupts
    ) as process:
        process.stdin.write("new text\n" * 300_000)
        process.stdin.flush()
        process.send_signal(number)
        assert process.wait(60) == -number
    after = listing(tmp_path / "out")
    if number == signal.SIGKILL:  # A file system without O_TMPFILE keeps the drafts.
        after = {name: content for name, content in after.items() if ".tmp-" not in name}
    assert after == before


def heed_interrupts():
    """A shell's background job inherits SIGINT as ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.parametrize("output_format", ["megatron", "llmc"])
@pytest.mark.parametrize("mode", ["error", "death"])
def test_each_file_operation_may_fail(command, tmp_path, bpe, mode, output_format):
    """The texts have one length, so that a .bin beside the wrong index would open."""
    folder, old, new = tmp_path / "out", "1\n234\n", "567\n8\n"
    harness.run(*command, "--input", "-", input=old)
    before = listing(folder)
    whole = [
        [text] if output_format == "llmc" and text == new else text.splitlines(True) for text in (old, new)
    ]
    for at in itertools.count(1):
        shutil.rmtree(folder)
        folder.mkdir()
        for name, content in before.items():
            (folder / name).write_bytes(content)
        trial = Trial(folder, tmp_path / "faults", mode, at)
        words = [*command, "--input", "-", "--output-format", output_format]
        result = harness.run(*words, input=new, env=trial.env, check=False)
        with contextlib.suppress(errors.Error) if result.returncode else contextlib.nullcontext():
            file = TokenFile(folder / "corpus")
            documents = [bpe.decode(file.document(i)) for i in range(file.num_documents)]
            assert documents in (whole if result.returncode else whole[1:])
        if result.returncode > 0:
            assert listing(folder) == before, result.stderr
        if trial.count() < at:
            break
    assert at > 8
    assert result.returncode == 0


def test_a_file_system_without_unnamed_files_is_left_with_the_output_alone(command, tmp_path):
    """What forbids reopening forbids O_TMPFILE too."""
    env = Trial(tmp_path / "out", tmp_path / "faults").env | {"FAULT_LACKS": "reopen"}
    harness.run(*command, "--input", "-", input="one\ntwo\n", env=env)
    assert sorted(listing(tmp_path / "out")) == ["corpus.bin", "corpus.idx"]
    assert TokenFile(tmp_path / "out/corpus").num_documents == 2


def peak_memory_kib(command, path):
    """As of its last read, which waits on an empty pipe: a child's rusage would count its parent's memory."""
    pipe = path.with_suffix(".pipe")
    os.mkfifo(pipe)
    with harness.started(*command, "--threads", "1", "--input", path, pipe) as process:
        with open(pipe, "w"):
            status = Path(f"/proc/{process.pid}/status").read_text()
        assert process.wait(60) == 0
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1])


@pytest.mark.parametrize("input_format", ["lines", "whole"])
def test_memory_does_not_follow_the_corpus(command, tmp_path, input_format):
    peaks = []
    for name, lines in ("small", 400_000), ("large", 4_000_000):
        (tmp_path / name).write_text("the ranks\n" * lines)
        peaks.append(peak_memory_kib([*command, "--input-format", input_format], tmp_path / name))
    assert peaks[1] < peaks[0] + 4096


def train(tmp_path, launcher, ranks, *flags, check=True):
    sizes = ["--train-iters", 4, "--global-batch-size", 10, "--micro-batch-size", 2, "--hidden-size", 16]
    folder = tmp_path / f"run-{len(list(tmp_path.iterdir()))}"
    program = [*harness.launcher(launcher, ranks), harness.BIN / "rankwise-train"]
    result = harness.run(*program, "--run-dir", folder, *sizes, *flags, check=check)
    return re.search(r"weights digest: (\w+)", result.stdout)[1] if check else result.stderr


def test_training_from_a_token_file_or_the_runs_tokenizer(command, tmp_path, bpe_flags, scripts):
    (tmp_path / "text").write_text(scripts, "utf-8")
    harness.run(*command, "--input", tmp_path / "text", "--input-format", "whole")
    tokens, text = ["--data", tmp_path / "out/corpus"], ["--data", tmp_path / "text"]
    alone = train(tmp_path, "none", 1, *tokens)
    assert train(tmp_path, "openmpi", 3, *tokens) == alone
    tokenized = train(tmp_path, "none", 1, *text, *bpe_flags)
    assert train(tmp_path, "openmpi", 3, *text, *bpe_flags) == tokenized
    assert train(tmp_path, "none", 1, *tokens, *bpe_flags) == tokenized
    assert train(tmp_path, "none", 1, *text) != tokenized


def test_training_refuses_a_token_file_that_does_not_fit(command, tmp_path, scripts):
    harness.run(*command, "--input", "-", input=scripts)
    tokens = ["--data", tmp_path / "out/corpus"]
    null = ["--tokenizer-type", "NullTokenizer", "--vocab-size", 100]
    assert "the tokenizer has 100" in train(tmp_path, "none", 1, *tokens, *null, check=False)
    os.truncate(tmp_path / "out/corpus.bin", 1000)
    assert "corpus.bin is truncated" in train(tmp_path, "none", 1, *tokens, check=False)
