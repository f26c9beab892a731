"""Text from files, names and exceptions stays text, in every command."""

import json
import os
import re
import subprocess

import numpy as np
import pytest

import rankwise as rw
from harness import BIN, ROOT

TEXT = "x\x1b[2J\x7f\x9b\u202e\r\nforged"
SHOWN = "x\\x1b[2J\\x7f\\u009b\\u202e\\r\\nforged"
BYTES = TEXT + "\udc9b"
URL = "db://me:made_up_value@host"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two runs that differ in a tensor and an option. The second has failed, and has a password in its trace."""
    folder = tmp_path_factory.mktemp("terminal")

    def train(number):
        declared = rw.Option("note", list[str], changes_results=True)
        options = rw.Options.for_run(
            declared, note=[f"{TEXT}{number}", URL], trace_interval=1, save_interval=1
        )
        with rw.Run(options, run_dir=folder / f"{TEXT}{number}", micro_batch_size=1, train_iters=3) as run:
            run.attach(state={TEXT: np.full(1, number)})
            for step in run.steps(1):
                if number and step.index == 2:
                    raise ValueError(TEXT)

    train(0)
    with pytest.raises(ValueError, match="forged"):
        train(1)
    trace = folder / f"{TEXT}1" / "trace.jsonl"
    trace.write_text(trace.read_text().replace("***", "made_up_value"))
    (folder / "keys.jsonl").write_text(json.dumps({TEXT: "1"}))
    (folder / BYTES).write_text('{"text": "1"}\n{\n')
    return folder


def said_by(folder, words, program="rankwise", **variables):
    words = [word.format(text=TEXT, bytes=BYTES, url=URL) for word in words.split()]
    environment = os.environ | {"RANKWISE_LOG": "debug"} | variables
    done = subprocess.run([BIN / program, *words], capture_output=True, cwd=folder, env=environment)
    said = (done.stdout + done.stderr).decode()
    assert not re.search("[\0-\t\v-\x1f\x7f-\x9f\u202e]|\nforged|made_up_value", said), said
    return said, done.stdout


TOKENIZE = "tokenize --tokenizer-type NullTokenizer --vocab-size 9 --input-format jsonl"
LAUNCH = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": BYTES, "OMP_NUM_THREADS": BYTES}


@pytest.mark.parametrize(
    "words",
    [
        "{bytes}",
        "checkpoint list {text}0 --tensors",
        "checkpoint export {text}0 {bytes}.out --object state",
        "checkpoint verify {bytes}/absent",
        "diff {text}0 {text}1",
        "status {text}1",
        "stop {text}0",
        "requeue --max-restarts-without-progress {bytes}",
        "doctor --local",
        "env",
        "env --shell",
        "exec --strategy none -- {bytes}",
        "plan --topology {bytes}",
        "layout --mesh {bytes} --shape 2 --placements R",
        f"{TOKENIZE} --input keys.jsonl --output-prefix a",
        f"{TOKENIZE} --input {{bytes}} --output-prefix {{bytes}} --skip-bad-lines",
    ],
)
def test_users_text_is_spelled_out(folder, words):
    assert SHOWN in said_by(folder, words, **LAUNCH)[0]


@pytest.mark.parametrize("command", sorted(path.stem for path in (ROOT / "cli" / "commands").glob("*.c")))
def test_an_unknown_flag_is_spelled_out_without_its_credential(folder, command):
    assert f"--{SHOWN}\\x9b=db://me:***@host" in said_by(folder, f"{command} --{{bytes}}={{url}}")[0]


def test_an_axis_s_name_is_spelled_out(folder):
    assert "a\\x1b=2" in said_by(folder, "layout --mesh a\x1b=2 --shape 2 --placements R")[0]


def test_the_trainer_s_messages_are_spelled_out(folder):
    words = "--data {text}.absent --micro-batch-size 1 --train-iters 1 --bind none"
    assert SHOWN in said_by(folder, words, "rankwise-train")[0]


def test_json_keeps_the_text_exactly(folder):
    def answer(words, **variables):
        return json.loads(said_by(folder, f"{words} --json", **variables)[1])

    assert answer("status {text}1")["reason"] == f"ValueError: {TEXT}"
    assert answer("checkpoint list {text}0 --tensors")[0]["tensors"][0]["name"] == f"state/{TEXT}"
    assert answer("diff {text}0 {text}1")["options"]["note"][1] == [f"{TEXT}1", "db://me:***@host"]
    assert (
        answer("env", **LAUNCH | {"MASTER_ADDR": f"{TEXT}\U0001f600"})["master_addr"] == f"{TEXT}\U0001f600"
    )


@pytest.mark.parametrize("style", ["max", "minmax", "all", "table"])
def test_a_timer_s_name_is_spelled_out(style):
    timers = rw.Timers()
    timers(TEXT).start()
    timers(TEXT).stop()
    assert SHOWN in timers.line(reset=False)
    assert SHOWN in timers.report().text(style)


def test_a_program_s_help_is_spelled_out_and_keeps_its_lines():
    page = rw.Options(rw.Option("note", help="é\x1b[2J token=TEXT")).format_help("one\x9b\ntwo")
    assert page.startswith("one\\u009b\ntwo\n") and "é\\x1b[2J token=TEXT" in page
