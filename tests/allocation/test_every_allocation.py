import pytest

from harness import TEST_BIN, run


@pytest.mark.exhaustive
@pytest.mark.parametrize("program", ["allocation_files", "allocation_run"])
def test_the_long_scenarios_survive_every_allocation_failing(program):
    run(TEST_BIN / program, env={"RANKWISE_TEST_EVERY_ALLOCATION": 1})
