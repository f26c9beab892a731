import contextlib
import re
import sys
from pathlib import Path

import pytest

from harness import free_port, run, started

pytest.importorskip("torch")
CHECKS = Path(__file__).with_name("torch_checks.py")


def test_one_rank_and_three_pass_and_reach_the_same_weights(on_the_double):
    command = sys.executable, CHECKS, "--gpus=3"
    place = {"WORLD_SIZE": 3, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    names = ["sums", "a_resumed_run", "sharded_and_serial", "a_rank_that_stalls_in_a_sum"]
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(started(*command, env=on_the_double))]
        for rank in range(3):
            variables = {**on_the_double, **place, "RANK": rank, "LOCAL_RANK": rank}
            processes.append(stack.enter_context(started(*command, *names, env=variables)))
        outputs = [process.communicate(timeout=500) for process in processes]
    assert [process.returncode for process in processes] == [0] * 4, "\n".join(
        errors for _, errors in outputs
    )
    (alone, _), (three, _) = outputs[:2]
    assert (alone.count("ok\n"), three.count("ok\n")) == (8, 4)
    assert re.search(r"weights digest: \w+", alone)[0] in three


@pytest.mark.slow
def test_compiled_dropout_reaches_the_kernels(on_the_double):
    assert "ok" in run(sys.executable, CHECKS, "compiled_dropout", env=on_the_double).stdout
