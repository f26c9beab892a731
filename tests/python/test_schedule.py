import pickle

import pytest

from harness import read_vectors
from rankwise.errors import FormatError, InvalidError, LimitError
from rankwise.schedule import BatchCalculator, Schedule, microbatch_range

# What our message says for each of Megatron's kinds of failure.
MESSAGES = {
    "not_divisible": "is not a multiple of",
    "no_microbatches": "global batch size|global_batch_size is 0",
    "zero_division": "size is 0|lasts 0 samples|not below the global",
    "start_above_global": "not below the global",
    "increment_not_dividing": "choose a divisor",
    "not_positive": "must be from 1|global_batch_size is 0",
    "negative_samples": "lasts -1 samples",
    "assertion": "micro-batch size is 0",
    "first_threshold_not_zero": "no batch size for the start",
    "duplicate_threshold": "two entries",
    "bad_entry": 'cannot read "32"',
    "bad_number": 'cannot read "1G:32"',
    "schedule_with_decrease": "cannot be combined",
}
ROWS = read_vectors("microbatches.tsv")


def options_of(row):
    def number(name):
        return None if row[name] == "-" else int(row[name])

    rampup = [number(name) for name in ["ramp_start", "ramp_increment", "ramp_samples"]]
    return {
        "micro_batch_size": number("micro_batch"),
        "global_batch_size": number("global_batch"),
        "rampup": None if rampup[0] is None else rampup,
        "step_schedule": None if row["schedule"] == "-" else row["schedule"],
        "seq_length": number("seq_length"),
        "decrease_if_needed": row["decrease"] == "1",
    }


def results_of(calculator):
    return (
        calculator.get(),
        calculator.get_current_global_batch_size(),
        calculator.get_current_running_global_batch_size(),
    )


@pytest.mark.parametrize("row", ROWS)
def test_the_calculator_matches_megatron(row):
    phase, _, kind = row["error"].partition(":")
    if phase == "build":
        with pytest.raises(InvalidError, match=MESSAGES[kind]):
            BatchCalculator(data_parallel_size=int(row["dp"]), **options_of(row))
        return
    calculator = BatchCalculator(data_parallel_size=int(row["dp"]), **options_of(row))
    if phase == "update":
        with pytest.raises(InvalidError, match=MESSAGES[kind]):
            calculator.update(int(row["consumed"]), row["check"] == "1")
        return
    calculator.update(int(row["consumed"]), row["check"] == "1")
    expected = tuple(
        int(row[n]) for n in ["num_microbatches", "current_global_batch", "running_global_batch"]
    )
    assert results_of(calculator) == results_of(pickle.loads(pickle.dumps(calculator))) == expected


def test_a_schedule_gives_megatrons_batch_on_any_number_of_ranks():
    rows = [row for row in ROWS if row["error"] == "-" and int(row["consumed"]) >= 0]
    assert len(rows) > 60
    for row in rows:
        schedule = Schedule.parse(str(Schedule(**options_of(row))))
        for world_size in 1, 7, 5000:
            batch = schedule.batch(int(row["consumed"]), world_size - 1, world_size)
            assert batch.batch_size == int(row["current_global_batch"]), row


def test_a_batch_names_a_ranks_positions():
    batch = Schedule(micro_batch_size=2, global_batch_size=24).batch(48, rank=2, world_size=5)
    assert (batch.num_microbatches, batch.microbatches, batch.end) == (12, range(6, 8), 72)
    assert batch.positions(6) == range(60, 62)
    assert [len(microbatch_range(3, rank, 5)) for rank in range(5)] == [1, 1, 1, 0, 0]
    with pytest.raises(InvalidError, match="no micro-batch 12"):
        batch.positions(12)


def test_defaults():
    assert Schedule(micro_batch_size=4).batch(0, 0, 8).batch_size == 4
    assert results_of(BatchCalculator(micro_batch_size=4, data_parallel_size=8)) == (1, 32, 32)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"global_batch_size": 26, "decrease_if_needed": True}, "global=24"),
        ({"step_schedule": "0:24, 1K:24"}, "global=24"),
        ({"step_schedule": "1e3:16\n0:8 2_000:16", "global_batch_size": 16}, "steps=0:8,1000:16"),
        ({"step_schedule": "0:8 2.5m:1K", "seq_length": 1000}, "steps=0:8,2500:1000"),
        ({"step_schedule": "0:8 9007199254740993:4"}, "steps=0:8,9007199254740993:4"),
        (
            {"global_batch_size": 16, "rampup": (8, 4, 99), "decrease_if_needed": True},
            "global=16 rampup=8,4,99",
        ),
        (
            {"global_batch_size": 17, "rampup": (5, 4, 99), "decrease_if_needed": True},
            "global=17 rampup=5,4,99 decrease",
        ),
    ],
)
def test_the_text_is_canonical(options, text):
    schedule = Schedule(micro_batch_size=4, **options)
    assert str(schedule) == f"micro=4 {text}"
    assert schedule == pickle.loads(pickle.dumps(schedule)) == eval(repr(schedule)) != Schedule()


def test_a_long_run_is_measured_without_stepping_through_it():
    schedule = Schedule(micro_batch_size=2, step_schedule="0:10 1T:1000 2T:500")
    steps = 10**11 + 10**9 + 4
    assert schedule.advance(0, steps) == 2 * 10**12 + 2000
    assert schedule.count_steps(0, 2 * 10**12 + 1501) == steps
    assert schedule.max_batch_size == 1000


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"global_batch_size": 10}, InvalidError, "10 is not a multiple of the micro-batch size 4.*12"),
        ({"global_batch_size": 2, "decrease_if_needed": True}, InvalidError, "decreased to nothing"),
        ({"global_batch_size": 16, "rampup": (4, 6, 100)}, InvalidError, "increment 6 is not a multiple"),
        ({"global_batch_size": 16, "rampup": (0, 0, 0)}, InvalidError, "rampup is"),
        ({"step_schedule": "0:8 1T:10 2T:8"}, InvalidError, "batch size 10 is not a multiple"),
        ({"step_schedule": "0:8", "global_batch_size": 16}, InvalidError, "ends at 8"),
        ({"step_schedule": "0:8", "rampup": (4, 4, 9)}, InvalidError, "cannot be combined"),
        ({"global_batch_size": 2**31}, LimitError, "2147483648"),
        ({"global_batch_size": 8.0}, TypeError, "float"),
    ],
)
def test_a_bad_schedule_fails_before_the_run_starts(options, error, message):
    with pytest.raises(error, match=message):
        Schedule(micro_batch_size=4, **options)


def test_other_bad_input():
    with pytest.raises(FormatError, match="not a schedule"):
        Schedule.parse("24")
    with pytest.raises(InvalidError, match="-1 is out of range"):
        Schedule().batch_size(-1)
    with pytest.raises(InvalidError, match="rank 3 of 3"):
        Schedule().batch(0, 3, 3)
