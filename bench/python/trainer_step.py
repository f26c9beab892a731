"""A step under Trainer, Accelerate and Lightning beside the stock one's, on 2 ranks, as run_step.py measures it."""

import argparse
import functools
import statistics
import tempfile

from run_step import SHAPE
from timing import report
from trainer_loops import LOOPS, Job
from trainings import enter_namespace, take_turns, team_for


def compare(name: str, each: int, rounds: int) -> None:
    jobs = {side: Job(SHAPE, 2 * each, 400, side == "ours") for side in ("ours", "stock")}
    teams = {side: team_for(2, functools.partial(LOOPS[name], job)) for side, job in jobs.items()}
    times, sent = take_turns(teams, rounds)
    speed = statistics.median(map(float.__truediv__, times["stock"], times["ours"]))
    case, ours, stock = (
        f"{name}, n={each}",
        statistics.median(times["ours"]),
        statistics.median(times["stock"]),
    )
    report(case, ours, "stock", stock, ratio=speed)
    shows = "table" if name == "Trainer" else "detail"  # The others send the same.
    report(f"{case}: bytes sent", sent["ours"] / 1e6, "stock", sent["stock"] / 1e6, "MB", show=shows)  # type: ignore[arg-type]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainers", nargs="*", default=list(LOOPS))
    parser.add_argument("--each", type=int, nargs="+", default=[1, 4], help="micro-batches a rank")
    parser.add_argument("--steps", type=int, default=45, help="at one micro-batch a rank")
    arguments = parser.parse_args()
    enter_namespace()
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        for name in arguments.trainers:
            for each in arguments.each:
                compare(name, each, arguments.steps // (1 if each == 1 else 3))


if __name__ == "__main__":
    main()
