import json
import os
import pickle
import pwd
from pathlib import Path

import numpy as np
import pytest

import rankwise as rw
from harness import BIN, run
from rankwise.errors import InvalidError, MismatchError
from rankwise.options import Option, Options


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    home = tmp_path / "my home"
    home.mkdir()
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PROJECT", "p")
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.delenv("ABSENT", raising=False)
    return home


def program(*declarations, **values):
    return Options.for_run(*declarations, micro_batch_size=1, **values)


@pytest.mark.parametrize("text", ["~/p/run", "$HOME/$PROJECT/run", "${HOME}/${PROJECT}/run"])
@pytest.mark.parametrize("name", ["run_dir", "load", "tensorboard_dir", "vocab_file", "merge_file"])
def test_every_source_expands_a_path(name, text, home, monkeypatch):
    (home / "a.yaml").write_text(f"{name}: {text}\n")
    given = [
        program().parse([f"--{name}={text}"]),
        program().parse(["--options-file=~/a.yaml"]),
        program().read_file("$HOME/a.yaml"),
        program(**{name: text}),
        program(**{name: Path(text)}),
        program().set_defaults(**{name: text}),
    ]
    monkeypatch.setenv(f"RANKWISE_{name.upper()}", text)
    given.append(program().read_environment())
    assert {options[name] for options in given} == {f"{home}/p/run"}


@pytest.mark.parametrize(
    "text",
    [
        "~",
        "a/~/b",
        "a$",
        "$5/x",
        "a${PROJECT}b $PROJECT.c",
        f"~{pwd.getpwall()[0].pw_name}/x",
        "*'\"\\",
        "~/token=bpe",
        "$PROJECT/hf_BertForSequenceClassification",
        "$PROJECT/lr=1,pass=2",
    ],
)
def test_a_path_is_expanded_as_python_expands_it(text):
    assert program(run_dir=text).run_dir == os.path.expandvars(os.path.expanduser(text))


def test_a_program_s_own_path_is_known_by_its_metavar_its_name_or_its_look(home):
    options = Options(
        Option("corpus", metavar="FILE"),
        Option("output_dir"),
        Option("shard_files", list[str]),
        Option("data"),
        Option("ssh_key"),
        Option("cache", default="~/.cache"),
    ).parse(
        [
            "--corpus=$PROJECT.txt",
            "--output-dir=$PROJECT",
            "--shard-files=~/a,b",
            "--shard-files",
            "$PROJECT",
            "--data=/scratch/$PROJECT",
            "--ssh-key=~/id",
        ]
    )
    assert list(options.to_dict().values()) == [
        *("p.txt", "p", [f"{home}/a", "b", "p"], "/scratch/p", f"{home}/id", f"{home}/.cache")
    ]
    assert "Default: ~/.cache." in options.format_help()


def test_other_text_is_left_alone():
    values = {
        "prompt": "~/x costs $ABSENT",
        "currency": "$PROJECT",
        "template": "${ABSENT}/x",
        "password": "/a$ABSENT",
        "data_path": "https://me:a$ABSENT@host/x",
    }
    declarations = [Option(name, metavar="TEXT" if name == "template" else None) for name in values]
    assert Options(*declarations, **values).to_dict() == values


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("$ABSENT/run", "ABSENT is not set"),
        ("a/${EMPTY}", "EMPTY is empty"),
        ("~nobody-of-this-name/run", "home ~nobody-of-this-name is unknown"),
        *(
            (text, "no command is run")
            for text in ["$(touch x)", "`touch x`", "${A:-$(touch x)}", "${A", "a$$"]
        ),
    ],
)
def test_what_cannot_be_expanded_is_refused_and_creates_nothing(text, cause):
    with pytest.raises(InvalidError, match=f"run-dir.*{cause}"):
        rw.Run(program(), run_dir=text)
    assert os.listdir() == []


def test_a_default_needs_its_variable_only_when_it_is_used():
    options = pickle.loads(pickle.dumps(program(Option("data_dir", default="$ABSENT/data")).copy()))
    assert "$ABSENT/data" in options.format_help()
    for use in (lambda: options.data_dir, lambda: rw.Run(options)):
        with pytest.raises(InvalidError, match=r"data-dir.*ABSENT is not set"):
            use()
    options.data_dir = "x"
    assert options.check_required()["data_dir"] == "x"


def test_a_path_that_exists_as_written_is_not_expanded(caplog):
    for name in ("a$ABSENT", "~/run"):
        os.makedirs(name)
        assert program(run_dir=name).run_dir == name
    assert caplog.messages
    assert all("./~/run exists" in message for message in caplog.messages)


def test_nothing_is_expanded_twice(home, monkeypatch):
    monkeypatch.setenv("ODD", "$PROJECT")
    declared = Option("data_path", list[str], changes_results=True)
    options = program(declared, run_dir="~/$ODD").parse(["--data-path=$ODD", "--data-path=b"])
    for twin in (options, options.copy(), pickle.loads(pickle.dumps(options))):
        assert (twin.run_dir, twin.data_path) == (f"{home}/$PROJECT", ["$PROJECT", "b"])
    for steps in (1, 2):
        with rw.Run(options, train_iters=steps) as job:
            job.attach(weights=np.zeros(1))
            assert len(list(job.steps(1))) == 1
    with pytest.raises(MismatchError, match="data-path was"):
        program(declared, data_path=["p", "b"]).check_unchanged((home / "$PROJECT/options.json").read_text())


def test_a_path_that_was_stored_as_typed_is_no_change():
    options = Options(Option("data_path", changes_results=True), data_path="~/data").copy()
    options.check_unchanged(json.dumps({"data-path": "~/data"}))
    with pytest.raises(MismatchError):
        options.check_unchanged(json.dumps({"data-path": "~/other"}))


def test_the_command_expands_its_paths(home):
    (home / "a.txt").write_text("1 2\n")
    tokenize = [BIN / "rankwise", "tokenize", "--tokenizer-type=NullTokenizer", "--vocab-size=9"]
    run(*tokenize, "--input=~/a.txt", "--output-prefix=~/$PROJECT")
    assert (home / "p.bin").exists()
    refused = run(BIN / "rankwise", "status", "$ABSENT/run", check=False)
    assert (refused.returncode, "ABSENT is not set" in refused.stderr) == (2, True)
