import argparse
import copy
import json
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from harness import BUILD, launcher, run
from rankwise.errors import FormatError, InvalidError, LimitError, MismatchError, NotFoundError
from rankwise.options import Option, Options, Source


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in Options.for_run():
        monkeypatch.delenv(f"RANKWISE_{name.upper()}", raising=False)


def program(**values):
    return Options(
        Option("lr", float, 3e-4, "The learning rate.", group="Model", above=0, changes_results=True),
        Option("num_layers", int, required=True, min=1, aliases=["depth"]),
        Option("seed", "seed", 1),
        Option("data", str, per_rank=True),
        Option("precision", str, "bf16", choices=["fp32", "bf16"]),
        Option("bias", bool, True, negations=["disable_bias"]),
        Option("milestones", list[int], [10, 20]),
        Option("tags", list[str]),
        **values,
    )


def test_an_array_of_no_dimensions_is_its_one_value():
    args = program(lr=np.array(0.5), bias=np.array(False), data=np.array("x"), milestones=np.array([1, 2]))
    args.seed = np.array(3)
    assert (args.seed, args.lr, args.bias, args.data, args.milestones) == (3, 0.5, False, "x", [1, 2])
    assert args.set_defaults(num_layers=np.array(4)).num_layers == 4
    assert Options(Option("n", int, np.array(2), min=np.array(1))).n == 2
    with pytest.raises(TypeError, match="milestones cannot be"):
        args.milestones = np.ones((2, 2), int)


def test_every_type_reads_as_an_attribute():
    assert program().to_dict() == {
        "lr": 3e-4,
        "num_layers": None,
        "seed": 1,
        "data": None,
        "precision": "bf16",
        "bias": True,
        "milestones": [10, 20],
        "tags": None,
    }
    args = program(lr=1, depth=np.int32(3), seed=2**64 - 1, data=Path("é/x"), bias=np.False_)
    args.update(precision="FP32", milestones=range(3), tags=("a,b", "c"))
    assert (args.lr, args.num_layers, args.seed, args.data) == (1.0, 3, 2**64 - 1, "é/x")
    assert (args.precision, args.bias, args.milestones, args.tags) == ("fp32", False, [0, 1, 2], ["a,b", "c"])
    assert type(args.lr) is float and args["num-layers"] == 3 and "lr" in dir(args)
    args.lr = 0.1 + 0.2
    assert args.lr == 0.1 + 0.2
    args.lr = None
    assert args.lr == 3e-4


def test_the_strongest_source_wins_in_any_order(tmp_path, monkeypatch):
    file = tmp_path / "run.yaml"
    file.write_text("lr: 1\nnum_layers: 1\nseed: 11\ndata: file\n")
    for name in "LR", "NUM_LAYERS", "SEED":
        monkeypatch.setenv(f"RANKWISE_{name}", "2")
    flags = ["--lr", "3", "--num-layers=3"]
    first = program(lr=4).parse(flags, environment=False).read_environment().read_file(file)
    second = program().parse([*flags, "--options-file", file]).update(lr=4).set_defaults(lr=5, data="x")
    for args in first, second:
        assert [(args[name], args.source_of(name), args.origin_of(name)) for name in list(args)[:5]] == [
            (4, Source.CODE, "code"),
            (3, Source.FLAG, "--num-layers"),
            (2, Source.ENVIRONMENT, "RANKWISE_SEED"),
            ("file", Source.FILE, f"{file}:4"),
            ("bf16", Source.DEFAULT, "default"),
        ]


def test_megatrons_flags_work_as_they_are():
    line = """--micro-batch-size 4 --global-batch-size 64 --rampup-batch-size 16 16 1000 --train-samples 9000
        --seed 7 --tensor-model-parallel-size 2 --pipeline-model-parallel-size 2
        --tokenizer-type GPT2BPETokenizer --adlr-autoresume --adlr-autoresume-interval 9 --save-interval 5
        --vocab-file v --merge-file m --vocab-extra-ids 1 --make-vocab-size-divisible-by 8 --tensorboard-dir t
        --tensorboard-queue-size 5 --tensorboard-log-interval 2 --log-interval 3 --log-timers-to-tensorboard
        --exit-signal-handler --exit-interval 9 --exit-duration-in-mins 230 --save s --load l
        --decrease-batch-size-if-needed --timing-log-level 1 --timing-log-option all --exit-signal SIGINT
        --no-barrier-with-level-1-timing --log-straggler --straggler-minmax-count 2"""
    args = Options.for_run().parse(line.split())
    assert (args.micro_batch_size, args.rampup_batch_size, args.save) == (4, [16, 16, 1000], "s")
    assert (args.barrier_with_L1_time, args.log_straggler, args.exit_duration_in_mins) == (False, True, 230)


def test_unknown_flags_can_go_on_to_argparse():
    args = program()
    rest = args.parse_known(["--heads", "8", "--disable-bias", "--lr", "1e-2", os.fsdecode(b"in\xff")])
    parser = argparse.ArgumentParser()
    parser.add_argument("--heads", type=int)
    parser.add_argument("file")
    parser.parse_args(rest, namespace=args)
    assert (args.heads, os.fsencode(args.file), args.bias, args.lr) == (8, b"in\xff", False, 0.01)


def test_help_is_printed_from_the_table(capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["/bin/train.py", "--lr", "wrong", "-h"])
    with pytest.raises(SystemExit) as stop:
        program().parse()
    text = capsys.readouterr().out
    assert stop.value.code == 0 and text.startswith("Usage: train.py")
    assert "Model:" in text and "The learning rate." in text and "--[no-]bias" in text


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (lambda args: args.update(seed=5, num_layer=2), InvalidError, 'did you mean "num-layers"'),
        (lambda args: args.parse(["--seed=5", "--percision=fp32"]), InvalidError, "did you mean --precision"),
        (lambda args: args.num_layrs, AttributeError, "did you mean"),
        (lambda args: setattr(args, "num_layer", 2), AttributeError, 'did you mean "num_layers"'),
        (lambda args: args.update(seed=5, lr=0), InvalidError, "above 0"),
        (lambda args: args.set_defaults(seed=5, lr=0), InvalidError, "above 0"),
        (lambda args: args.update(lr=float("nan")), InvalidError, "nan"),
        (lambda args: args.update(num_layers=2.5), InvalidError, "2.5"),
        (lambda args: args.update(num_layers=True), InvalidError, "true"),
        (lambda args: args.update(num_layers=[1]), InvalidError, "not a list"),
        (lambda args: args.update(seed=-1), InvalidError, "-1"),
        (lambda args: args.update(data={}), TypeError, "data cannot be"),
        (lambda args: args.update(data="a\0b"), ValueError, "null"),
        (lambda args: args.parse("--lr 1"), TypeError, "shlex"),
        (lambda args: args.check_required(), InvalidError, "--num-layers"),
        (lambda args: args.read_file("/nonexistent.yaml"), NotFoundError, "/nonexistent.yaml"),
        (lambda args: args.declare(Option("x"), Option("depth")), InvalidError, "belongs to"),
        (lambda args: args.declare(Option("x", dict)), InvalidError, "cannot have the type"),
        (lambda args: args.declare(Option("x" * 96)), InvalidError, "cannot name"),
        (lambda args: args.declare(Option("copy")), InvalidError, "would hide"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(mistake, kind, words):
    args = program()
    with pytest.raises(kind, match=words):
        mistake(args)
    assert args.to_json() == program().to_json()


@pytest.mark.parametrize(
    ("text", "kind", "words"),
    [
        ("seed: 1\n\nlr: fast\n", InvalidError, r"run\.yaml:3.*fast"),
        ("num_layers: 1\ndepth: 2\n", FormatError, r"run\.yaml:2.*repeated from line 1"),
        ("{a: " * 100_000, LimitError, "8 levels"),
    ],
    ids=["value", "repeat", "nesting"],
)
def test_a_bad_file_is_named_with_its_line(tmp_path, text, kind, words):
    (tmp_path / "run.yaml").write_text(text)
    with pytest.raises(kind, match=words):
        program().read_file(tmp_path / "run.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump], ids=["json", "yaml"])
def test_files_from_other_writers_read_the_same(tmp_path, dump, encoding):
    values = program(lr=1e-7, num_layers=2, data='é 😀 "x" #y: z', tags=["no", "1e4", "a,b"]).to_dict()
    (tmp_path / "file").write_text(dump(values), encoding, newline="\r\n")
    assert program().read_file(tmp_path / "file").to_dict() == values


def test_an_empty_file_is_worth_a_warning(tmp_path, caplog):
    (tmp_path / "run.yaml").touch()
    assert program().read_file(tmp_path / "run.yaml").seed == 1
    assert "run.yaml gives no options" in caplog.text


def test_changes_that_affect_results_are_found():
    stored = program(lr=1, data="a").to_json()
    program(lr=1.0, data="b").check_unchanged(stored)
    program(lr=2).check_unchanged(stored, allow=["lr"])
    with pytest.raises(MismatchError, match="lr"):
        program(lr=2).check_unchanged(stored)


@pytest.mark.parametrize("twin_of", [copy.copy, copy.deepcopy, lambda args: pickle.loads(pickle.dumps(args))])
def test_copies_are_equal_and_separate(twin_of):
    args = program(tags=["a,b"]).set_defaults(milestones=[5], precision=None).parse(["--depth", "2"])
    args.iteration = 7
    twin = twin_of(args)
    assert (twin.to_dict(), twin.format_help(), twin.iteration) == (args.to_dict(), args.format_help(), 7)
    twin.num_layers, twin.iteration = 3, 8
    assert (args.num_layers, args.iteration) == (2, 7) and "iteration" not in args.to_dict()


def test_every_rank_learns_who_disagrees():
    script = """if True:
        from rankwise.comm import Comm
        from rankwise.errors import MismatchError
        from rankwise.options import Options
        with Comm() as comm:
            args = Options.for_run(run_dir=f"dir{comm.rank}")
            args.check_agreement(comm)
            try:
                args.update(seed=99 if comm.rank == 2 else 5).check_agreement(comm)
            except MismatchError as error:
                messages = comm.gather(str(error).encode())
            assert len(set(messages)) == 1
            if comm.rank == 0:
                print(messages[0].decode())
    """
    plugins = {"RANKWISE_PLUGIN_DIR": BUILD / "lib" / "rankwise"}
    message = run(*launcher("hydra", 3), sys.executable, "-c", script, env=plugins).stdout
    assert "seed" in message and "99" in message and "rank 2" in message and "run-dir" not in message


@pytest.mark.parametrize(
    "words",
    [
        *(["--num-layers", text] for text in ["10.000", "10,000", "1.000.000", "1,000,000", "+1.500"]),
        ["--seed", "1.234"],
        *(["--milestones", text] for text in ["10,000", "5 10.000", "10 000", "1,500 2,500", "1,500, 2,500"]),
        ["--milestones", "1,500", "2,500"],
    ],
)
def test_a_mark_between_thousands_is_refused_as_ambiguous(words):
    with pytest.raises(InvalidError, match="ambiguous"):
        program().parse(words)


def test_numbers_that_only_resemble_those_are_read():
    args = program().parse(
        ["--num-layers", "10.0", "--seed", "1.000e3", "--lr", "10.000", "--milestones", "100,200,0"]
    )
    assert (args.num_layers, args.seed, args.lr, args.milestones) == (10, 1000, 10, [100, 200, 0])


@pytest.mark.parametrize("words", [["--local-rank=1"], ["--local_rank=1"], ["--local_rank", "1"]])
def test_the_flag_that_launchers_add_is_passed_over_or_kept(words):
    assert program().parse([*words, "--seed", "3"]).to_dict() == program(seed=3).to_dict()
    assert program().parse_known(words) == words
    assert Options(Option("local_rank", int)).parse(words).local_rank == 1
