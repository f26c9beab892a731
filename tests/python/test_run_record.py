"""What a run records of its options and data, and what a resume makes of it."""

import json

import numpy as np
import pytest

import rankwise as rw
from rankwise.data.blend import stages_of
from rankwise.diff import compare
from rankwise.errors import MismatchError, StateError


def start(directory, **values):
    declared = [rw.Option(name, float, 0.5, changes_results=True) for name in ("base_lr", "decay")]
    options = rw.Options.for_run(*declared, micro_batch_size=1, train_iters=4)
    return rw.Run(options, run_dir=directory, **values)


def train(directory, fingerprint=0, replaces=None, weight=0.0, **values):
    with start(directory, **values) as run:
        run.attach(weights=np.full(2, weight))
        known, changed = run._known_dataset, run._changed_options
        run._set_stages(stages_of(10, fingerprints=[(fingerprint, replaces)]))
        list(run.steps())
    return known, changed


def test_a_resume_knows_which_options_it_has_changed(tmp_path):
    allowed = {"allow_change": ["base-lr", "decay", "data"], "exit_interval": 1}
    assert train(tmp_path, **allowed)[1] == {}
    assert train(tmp_path, base_lr=0.25, **allowed)[1] == {"base_lr": (0.5, 0.25)}
    assert train(tmp_path, base_lr=0.25, **allowed)[1] == {}


def test_a_fingerprint_replaces_only_the_one_that_it_names(tmp_path):
    assert train(tmp_path, 7, exit_interval=1)[0] == (0, 0)
    with pytest.raises(MismatchError, match="content differs"):
        train(tmp_path, 70, replaces=8)
    assert train(tmp_path, 70, replaces=7, exit_interval=1)[0] == (10, 7)
    with pytest.raises(MismatchError, match="content differs"):
        train(tmp_path, 71, replaces=7)
    assert train(tmp_path, 70, replaces=7)[0] == (10, 70)


@pytest.mark.parametrize(
    ("one", "other", "cause"),
    [
        ((7, None), (70, 7), "arithmetic"),
        ((7, None), (70, 0), "arithmetic"),
        ((7, None), (80, 8), "data"),
        ((70, 7), (71, 7), "data"),
    ],
)
def test_diff_compares_fingerprints_of_the_same_method(tmp_path, one, other, cause):
    train(tmp_path / "a", *one)
    train(tmp_path / "b", *other, weight=1.0)
    assert compare(tmp_path / "a", tmp_path / "b").cause == cause


def test_replaced_options_are_recorded_only_where_they_take_effect(tmp_path):
    for _ in range(2):
        with start(tmp_path, exit_interval=2) as run:
            run.set_options(run.options.copy().update(seed=9, train_iters=99, skip_steps=[1], decay=0.125))
            run.attach(weights=np.zeros(2))
            assert [step.index for step in run.steps()] == ([2, 3] if run.finished else [0])
            assert run.options.seed == 9
            records = [run.state_dict()["options"], json.loads((tmp_path / "options.json").read_text())]
        for record in records:
            assert [record[name] for name in ("seed", "train-iters", "skip-steps", "decay")] == [
                1234,
                4,
                [1],
                0.125,
            ]


def test_a_run_with_a_directory_saves_hourly_unless_it_has_an_interval(tmp_path):
    for directory, values, minutes in (
        (tmp_path, {}, 60),
        (tmp_path, {"save_interval": 5}, None),
        (None, {}, None),
    ):
        with start(directory, **values) as run:
            assert run.options.save_interval_in_mins == minutes


def test_a_second_save_of_a_step_refuses_changed_json(tmp_path):
    for _ in range(2):  # After the save itself, and after a resume.
        with start(tmp_path) as run:
            run.attach(notes=(notes := {"accuracy": 0.5}))
            list(run.steps())
            run.save()
            notes["accuracy"] = 0.9
            with pytest.raises(StateError, match="changed since step 4 was saved"):
                run.save()


def test_a_break_that_loses_steps_is_an_error(tmp_path):
    def leave(index, run_dir, error=None):
        with rw.Run(micro_batch_size=1, train_iters=9, run_dir=run_dir, save_interval=run_dir and 4) as run:
            run.attach(weights=np.zeros(2))
            for step in run.steps():
                if step.index == index:
                    break
            if error:
                raise error

    leave(5, None)
    leave(0, tmp_path)
    with pytest.raises(StateError, match=r"inside step 5, .* are lost; use run\.stop\(\)"):
        leave(5, tmp_path)
    with pytest.raises(ZeroDivisionError):
        leave(6, tmp_path, ZeroDivisionError)
    assert rw.checkpoint.saved_steps(tmp_path) == [4]
    leave(4, tmp_path)
    leave(8, tmp_path)


def test_a_save_that_a_break_cuts_off_is_an_error(tmp_path):
    def leave(run, saves_inside):
        run.attach(weights=np.zeros(2))
        for _ in run.steps():
            if saves_inside:
                run.save()
            break

    with pytest.raises(StateError, match=r"run\.stop\(\)"), start(tmp_path) as run:
        leave(run, True)
    with start(tmp_path) as run:
        leave(run, False)
        with pytest.raises(StateError, match=r"run\.stop\(\)"):
            run.save()
    with start(None) as run, pytest.raises(StateError, match="nowhere to save"):
        leave(run, True)


@pytest.mark.parametrize(
    "text",
    ["it\xe2\x80\x99s", "a\x7fb", "a\x85b", "a \u2028 b", "\ufffe", "\U0001f600", "a // b", "x" * 1_100_000],
    ids=lambda text: ascii(text[:8]),
)
def test_a_run_resumes_whatever_text_an_option_holds(tmp_path, text):
    def steps_taken(note, train_iters):
        declared = rw.Option("note", str, None, changes_results=True)
        options = rw.Options.for_run(declared, micro_batch_size=1, train_iters=train_iters, note=note)
        with rw.Run(options, run_dir=tmp_path) as run:
            run.attach(weights=np.zeros(1))
            return [step.index for step in run.steps(1)]

    assert (steps_taken(text, 1), steps_taken(text, 2)) == ([0], [1])
    with pytest.raises(rw.errors.MismatchError, match="note was"):
        steps_taken(text + "!", 3)
