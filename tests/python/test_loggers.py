"""Callables that hear what a run logs. The clients of Weights & Biases and MLflow are the real ones, offline."""

import importlib.util
import json
import math
import signal
import sys

import numpy as np
import pytest

import rankwise as rw
from harness import run
from rankwise import globals as megatron
from rankwise.errors import InvalidError, StateError
from thread_ranks import on_ranks

OPTIONS = {"micro_batch_size": 1, "global_batch_size": 4, "train_iters": 4}


def hear(comm=None, fails_at=None, **options):
    heard = []
    with rw.Run(comm=comm, **OPTIONS | options) as handle:
        handle.attach(weights=np.zeros(1))
        handle.log_to(lambda values, step: heard.append((step, values)))
        handle.log(before=1)
        try:
            for step in handle.steps():
                handle.log(loss=step.index, nothing=None)
                if step.index == fails_at:
                    raise ZeroDivisionError
                handle.log(**{f"rank {handle.rank}": handle.rank, "last": handle.rank})
        except ZeroDivisionError as error:
            handle.__exit__(None, error, None)
            return heard
        handle.log(**{"after": 1, f"end {handle.rank}": math.inf})
    return heard


def pairs(heard):
    return [(step, name) for step, values in heard for name in values]


def test_rank_0_hears_every_ranks_values_once():
    first, *others = on_ranks(3, hear)
    in_each = {"rank 0": 0, "rank 1": 1, "rank 2": 2, "last": 2}
    assert first == [
        (0, {"before": 1}),
        *((step, {"loss": step - 1} | in_each) for step in range(1, 5)),
        (4, {"after": 1, "end 0": math.inf}),
        (4, {"end 1": math.inf, "end 2": math.inf}),
    ]
    assert others == [[], []]


def test_loggers_follow_the_interval_of_the_scalars():
    assert {step for step, _ in hear(tensorboard_log_interval=2)} == {0, 2, 4}


def test_steps_that_a_resume_replays_are_not_heard_again(tmp_path):
    options = {"run_dir": tmp_path, "save_interval": 2, "train_iters": 6}
    crashed = hear(fails_at=3, **options)
    assert rw.job.status(tmp_path).saved_step == 2
    assert crashed + hear(**options) == hear(train_iters=6)
    assert pairs(hear(**options)) == [(6, "before")]


def test_steps_are_heard_again_where_their_values_may_differ(tmp_path):
    hear(fails_at=3, run_dir=tmp_path / "unsaved")
    assert hear(run_dir=tmp_path / "unsaved") == hear()
    options = {"run_dir": tmp_path / "changed", "save_interval": 2}
    hear(fails_at=3, **options)
    assert (3, "loss") in pairs(hear(global_batch_size=2, allow_change=["global_batch_size"], **options))


@pytest.mark.parametrize("content", [b"", b"[3, ", b"7\n", b"\xff\n", b'["a", []]\n'])
def test_a_damaged_mark_costs_only_repeats(tmp_path, content):
    hear(fails_at=3, run_dir=tmp_path, save_interval=2)
    (tmp_path / "logged").write_bytes(content)
    assert (3, "loss") in pairs(hear(run_dir=tmp_path))


def test_a_logger_that_fails_later_is_a_warning_and_one_that_never_worked_is_an_error(caplog):
    heard = []

    def unsteady(values, step):
        values.clear()
        if step in (2, 3):
            raise ConnectionError("the server is away")

    with rw.Run(**OPTIONS) as handle:
        handle.log_to(unsteady)
        handle.log_to(lambda values, step: heard.append(values["loss"]))
        for step in handle.steps():
            handle.log(loss=step.index)
    assert heard == [0, 1, 2, 3]
    assert caplog.text.count("the server is away") == 1
    with rw.Run(**OPTIONS) as handle:
        handle.log_to(lambda values: None)
        with pytest.raises(TypeError, match="positional"):
            handle.log(loss=1)


def test_a_logger_that_would_never_be_called_is_refused():
    def on_the_last_rank(comm):
        with rw.Run(comm=comm, **OPTIONS) as handle:
            if comm.rank == 1:
                handle.log_to(print)
            list(handle.steps())

    assert ["on rank 0" in str(error) for error in on_ranks(2, on_the_last_rank)] == [True, True]
    with rw.Run(**OPTIONS) as handle:
        with pytest.raises(TypeError, match="not callable"):
            handle.log_to("wandb")
        list(handle.steps())
        with pytest.raises(StateError, match="before the loop"):
            handle.log_to(print)


def test_megatrons_writer_needs_a_project_and_a_name():
    try:
        megatron.set_global_variables(**OPTIONS)
        assert megatron.get_wandb_writer() is None
        megatron.unset_global_variables()
        megatron.set_global_variables(**OPTIONS, wandb_project="tests")
        with pytest.raises(InvalidError, match="give wandb_exp_name"):
            megatron.get_wandb_writer()
    finally:
        megatron.unset_global_variables()


def offline(client, script, folder, check=True):
    """No telemetry, no error reports and no server, and every file under `folder`."""
    if importlib.util.find_spec(client) is None:
        pytest.skip(f"{client} is not installed")
    variables = {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_CONSOLE": "off",
        "WANDB_DISABLE_GIT": "true",
        "WANDB_X_DISABLE_META": "true",
        "WANDB_X_DISABLE_STATS": "true",
        "WANDB_X_DISABLE_MACHINE_INFO": "true",
        **{f"WANDB_{kind}DIR": folder for kind in ("", "CACHE_", "CONFIG_", "DATA_")},
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_TRACKING_URI": (folder / "mlruns").as_uri(),
    }
    return run(sys.executable, "-c", script, env=variables, cwd=folder, check=check)


WANDB = """
import json, pathlib, wandb
from wandb.proto.wandb_internal_pb2 import Record
import rankwise as rw
from rankwise import globals as megatron

with rw.Run(micro_batch_size=1, train_iters=3) as run:
    wandb.init(project="tests")
    run.log_to(wandb.log)
    for step in run.steps():
        run.log(loss=step.index / 4)
    run.log(accuracy=0.5)
wandb.finish()

flags = "--micro-batch-size 2 --run-dir out --wandb-project tests --wandb-exp-name first --hub-token sesame"
megatron.set_global_variables(rw.Options.for_run(*megatron.WANDB_OPTIONS, rw.Option("hub_token")).parse(flags.split()))
assert megatron.get_wandb_writer() is megatron.get_wandb_writer() is wandb
assert (wandb.run.project, wandb.run.name, wandb.run.config.micro_batch_size) == ("tests", "first", 2)
megatron.get_wandb_writer().log({"loss": 7}, 5)
megatron.unset_global_variables()
assert wandb.run is None


def history(folder):
    (path,) = pathlib.Path(folder).glob("wandb/offline-run-*/*.wandb")
    # The file and each record begin with seven bytes, and a file this small has one block.
    data, rows = path.read_bytes()[7:], []
    assert b"sesame" not in data
    while data:
        end = 7 + int.from_bytes(data[4:6], "little")
        items, data = Record.FromString(data[7:end]).history.item, data[end:]
        row = {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}
        rows += [{name: row[name] for name in row.keys() - {"_runtime", "_timestamp"}}] if row else []
    return rows


print(json.dumps([history("."), history("out/wandb")]))
"""


def test_weights_and_biases_records_what_a_run_and_megatrons_writer_log(tmp_path):
    assert json.loads(offline("wandb", WANDB, tmp_path).stdout) == [
        [{"_step": 1, "loss": 0}, {"_step": 2, "loss": 0.25}, {"_step": 3, "loss": 0.5, "accuracy": 0.5}],
        [{"_step": 5, "loss": 7}],
    ]


MLFLOW = """
import json, os, signal, mlflow
import rankwise as rw

with rw.Run(micro_batch_size=1, train_iters=6, save_interval=2, run_dir="out") as run:
    record = {"id": None}
    run.attach(record=record)
    record["id"] = mlflow.start_run(record["id"]).info.run_id
    run.log_to(mlflow.log_metrics)
    for step in run.steps():
        run.log(loss=step.index / 4)
        if step.index == 3 and not run.progress.resumed:
            os.kill(os.getpid(), signal.SIGKILL)
points = mlflow.MlflowClient().get_metric_history(record["id"], "loss")
print(json.dumps([[point.step, point.value] for point in points]))
"""


def test_mlflow_records_each_step_once_across_a_kill(tmp_path):
    killed = offline("mlflow", MLFLOW, tmp_path, check=False)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    points = json.loads(offline("mlflow", MLFLOW, tmp_path).stdout)
    assert points == [[index + 1, index / 4] for index in range(6)]
