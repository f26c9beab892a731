"""Ranks that freeze, come late or come back, on a store that lives in rank 0 or outlives them all."""

import json
import sys
from pathlib import Path

import pytest

from harness import free_port, run

pytest.importorskip("torch")


@pytest.fixture(scope="module")
def said():
    """For each scenario, what each rank returned or raised."""
    ports = {free_port() for _ in range(32)}  # More than it has scenarios.
    return json.loads(run(sys.executable, Path(__file__).with_name("silent_ranks.py"), *ports).stdout)


@pytest.mark.parametrize(
    "moment",
    [
        "before_it_serves",
        "once_it_serves",
        "while_connecting",
        "before_the_second_group",
        "in_a_collective",
        "before_closing",
    ],
)
def test_a_frozen_rank_0_is_named_by_every_other_rank(said, moment):
    messages = said[f"rank_0_freezes_{moment}"]
    assert len(messages) == 2
    for message in messages.values():
        assert "no answer from rank 0" in message


@pytest.mark.parametrize("moment", ["before_joining", "in_a_collective"])
def test_another_frozen_rank_is_named_and_not_those_that_wait_for_it(said, moment):
    messages = said[f"rank_1_freezes_{moment}"]
    assert sorted(messages) == ["0", "2", "3"]
    for message in messages.values():
        assert "no answer from rank 1;" in message


def test_ranks_with_unequal_restart_counts_pass_over_what_earlier_attempts_left(said):
    assert said["restarts"] == {"0": 3, "1": 3}


def test_a_rank_may_run_ahead_into_the_next_group(said):
    assert said["one_group_after_another"] == {"0": 6, "1": 6}


def test_an_interface_that_gloo_cannot_use_has_a_remedy(said):
    assert "set GLOO_SOCKET_IFNAME to" in said["wrong_interface"]["0"]
