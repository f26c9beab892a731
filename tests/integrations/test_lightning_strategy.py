"""RankwiseStrategy against stock Lightning on one process. lightning_jobs.py has the cases."""

import importlib.util
import json
import os
import sys
from pathlib import Path

import pytest

import rankwise as rw
from harness import BIN, launcher, run

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("lightning"), reason="Lightning is not installed"),
]

JOBS = Path(__file__).with_name("lightning_jobs.py")
LIKE_STOCK = ["plain", "scaler", "norm", "stream", "hooked", "counting", "plateau"]
ALSO_LIKE_STOCK = [
    "bf16",
    "lora",
    "persistent",
    "seeded",
    "sliced",
    "several",
    "limits",
    "reloaded",
    "overfit",
    "trial",
]
MOMENTS = ["step3", "val1", "epoch0"]
"""Before an epoch's last validation, in the middle of a step, and between epochs."""
REFUSALS = {
    "odd": "no multiple of the 2 samples",
    "manual": "use automatic optimization",
    "lbfgs": "LBFGS needs each step's loss more than once",
    "twice": "call the closure once",
    "fetching": "dataloader_iter",
    "sharded": "leave fully_shard out",
    "synced": "sync_batchnorm",
    "clocked": "give a number of batches",
    "scheduled": "GradientAccumulationScheduler changes the global batch",
    "rate_finder": "run the Tuner with a trainer of its own",
    "size_finder": "run the Tuner with a trainer of its own",
}
REFUSALS_ON_SEVERAL = {
    "tallying": "training_step changes ReadingItsTally.tally",
    "annealing": "each micro-batch changes Annealing.temperature",
    "split": "has a DistributedSampler",
    "drifting": 'replicas of "model/net.0.bias" differ',
}


class Launch:
    def __init__(self, folder, kind, ranks, jobs, env=None):
        self.folder, self.ranks = folder, ranks
        words = [] if kind == "own" else launcher(kind, ranks)
        run(*words, sys.executable, JOBS, folder, *jobs, env=env, cwd=folder)

    def results(self, name):
        paths = [self.folder / name / f"result-{rank}.json" for rank in range(self.ranks)]
        return [json.loads(path.read_text()) for path in paths]

    def __getitem__(self, name):
        return self.results(name)[0]

    def saved(self, name, moment):
        return self.folder / name / f"{moment}.ckpt"


def ours(*cases):
    return [f"ours:{case}" for case in cases]


def outcome(result):
    return {name: result[name] for name in ("digest", "steps", "best", "tested", "predicted")}


def assert_same(launch, name, expected):
    for result in launch.results(name):
        assert outcome(result) == outcome(expected)
    assert launch[name]["logs"] == expected["logs"]


def assert_goes_on(launch, name, unbroken):
    resumed = launch[name]
    assert {result["digest"] for result in launch.results(name)} == {unbroken["digest"]}
    assert 0 < len(resumed["logs"]) < len(unbroken["logs"])
    assert resumed["logs"] == unbroken["logs"][-len(resumed["logs"]) :]


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    return lambda *arguments: Launch(tmp_path_factory.mktemp("fits"), *arguments)


@pytest.fixture(scope="module")
def one(start):
    stock = [f"stock:{case}{'+' * (case == 'plain')}" for case in [*LIKE_STOCK, "even"]]
    return start("none", 1, [*stock, *ours("plain", "dropout", "tallying", "shorter", "longer", *REFUSALS)])


@pytest.fixture(scope="module")
def two(start, tmp_path_factory):
    programs = tmp_path_factory.mktemp("programs")
    (programs / "scontrol").write_text('#!/bin/sh\necho "$@" >> requests\n')
    (programs / "scontrol").chmod(0o755)
    env = {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "SLURM_JOB_ID": 7}
    jobs = ["stock:halves+", *ours("plain", "older", "halves", "dropout+", "signal", "requeue", "plateau+")]
    return start("torchrun", 2, jobs, env)


@pytest.fixture(scope="module")
def three(start, one, two):
    resumes = [f"dropout:{two.saved('ours-dropout', moment)}" for moment in MOMENTS] + [
        f"unsized:{two.saved('ours-signal', 'hpc_ckpt_1')}",
        f"longer:{one.saved('ours-shorter', 'after')}",
        f"plateau:{two.saved('ours-plateau', 'epoch1')}",
        f"plain:{one.saved('stock-plain', 'step2')}",
        f"halves:{two.saved('stock-halves', 'epoch0')}",
        f"larger:{two.saved('ours-plateau', 'step1')}",
        f"larger:{one.saved('stock-plain', 'step2')}",
    ]
    return start("fork", 3, ours(*LIKE_STOCK, "dropout", "unread", *resumes, *REFUSALS_ON_SEVERAL))


@pytest.mark.parametrize("case", LIKE_STOCK)
def test_three_ranks_have_the_weights_logs_and_results_of_stock_on_one_process(one, three, case):
    assert_same(three, f"ours-{case}", one[f"stock-{case}"])


def test_so_have_one_rank_and_two_under_torchrun(one, two):
    assert_same(one, "ours-plain", one["stock-plain"])
    assert_same(two, "ours-plain", one["stock-plain"])


def test_the_other_package_is_served_beside_the_first(one, two):
    assert_same(two, "ours-older", one["stock-plain"])


def test_the_cases_reach_what_they_are_named_for(one):
    assert one["stock-plateau"]["steps"] == 12, "early stopping ends the fourth of nine epochs"
    digests = [one[f"stock-{case}"]["digest"] for case in LIKE_STOCK if case != "counting"]
    assert len(set(digests)) == len(digests)


def test_without_a_global_batch_it_is_that_of_stock_which_differs_on_two_ranks(one, two):
    assert_same(two, "ours-halves", one["stock-even"])
    assert two["stock-halves"]["steps"] == one["stock-even"]["steps"]
    assert two["stock-halves"]["digest"] != one["stock-even"]["digest"]


def test_each_rank_computes_only_its_share(one, three):
    results = three.results("ours-plain")
    # Each of two epochs has steps of 5, 5 and 4 micro-batches, and 6 batches to validate. 2 more are a sanity check.
    assert [result["passes"] for result in results] == [12, 10, 6]
    assert [result["measurements"] for result in results] == [5, 5, 4]
    assert (one["stock-plain"]["passes"], one["stock-plain"]["measurements"]) == (28, 14)


def test_with_dropout_and_augmentation_the_layouts_equal_each_other(one, two, three):
    assert_same(two, "ours-dropout", one["ours-dropout"])
    assert_same(three, "ours-dropout", one["ours-dropout"])


@pytest.mark.parametrize("moment", MOMENTS)
def test_three_ranks_go_on_from_two(one, three, moment):
    assert_goes_on(three, f"ours-dropout-ours-dropout-{moment}", one["ours-dropout"])


def test_a_signal_to_one_rank_saves_after_the_step_and_the_checkpoint_keeps_the_batch(one, two, three):
    assert two.results("ours-signal") == [{"exit": rw.EXIT_STOPPED}] * 2
    assert_goes_on(three, "ours-unsized-ours-signal-hpc_ckpt_1", one["ours-dropout"])


def test_slurms_signal_saves_and_requeues_once(two):
    assert two.results("ours-requeue") == [{"exit": rw.EXIT_STOPPED}] * 2
    assert two.saved("ours-requeue", "hpc_ckpt_1").exists()
    assert (two.folder / "requests").read_text() == "requeue 7\n"


def test_a_fit_that_max_steps_ended_in_mid_epoch_can_be_made_longer(one, three):
    assert three["ours-longer-ours-shorter-after"]["digest"] == one["ours-longer"]["digest"]


def test_a_resume_keeps_the_plateaus_last_verdict_and_the_patience(one, three):
    assert_goes_on(three, "ours-plateau-ours-plateau-epoch1", one["stock-plateau"])


def test_a_stock_checkpoint_from_mid_epoch_goes_on_in_its_order(one, three):
    resumed, unbroken = three["ours-plain-stock-plain-step2"], one["stock-plain"]
    assert resumed["digest"] == unbroken["digest"]
    assert resumed["logs"][0] == unbroken["logs"][2]


def test_a_stock_checkpoint_of_two_ranks_keeps_its_global_batch(two, three):
    results = three.results("ours-halves-stock-halves-epoch0")
    assert results[0]["steps"] == two["stock-halves"]["steps"]
    assert sum(result["passes"] for result in results) == 14


def test_a_resume_with_another_global_batch_is_refused(three):
    assert "global_batch_size=10" in three["ours-larger-ours-plateau-step1"]["error"]
    assert "resume with the global_batch_size" in three["ours-larger-stock-plain-step2"]["error"]


@pytest.mark.parametrize("case", REFUSALS)
def test_refusals_name_the_cause(one, case):
    assert REFUSALS[case] in one[f"ours-{case}"]["error"]


@pytest.mark.parametrize("case", REFUSALS_ON_SEVERAL)
def test_what_would_differ_by_rank_is_refused_on_every_rank(three, case):
    for result in three.results(f"ours-{case}"):
        assert REFUSALS_ON_SEVERAL[case] in result["error"]


def test_one_rank_may_keep_a_tally(one):
    assert_same(one, "ours-tallying", one["stock-plain"])


def test_several_may_keep_one_that_nothing_reads(one, three):
    assert_same(three, "ours-unread", one["stock-plain"])


def test_diff_reads_the_traces(one, three):
    run(BIN / "rankwise", "diff", one.folder / "ours-dropout", three.folder / "ours-dropout")
    other = run(
        BIN / "rankwise", "diff", one.folder / "ours-plain", three.folder / "ours-scaler", check=False
    )
    assert other.returncode == 1
    assert "precision" in other.stdout


@pytest.mark.exhaustive
def test_four_ranks(start, one):
    four = start("torchrun", 4, ours("plain", "workers"))
    assert_same(four, "ours-plain", one["stock-plain"])
    assert_same(four, "ours-workers", one["ours-dropout"])


@pytest.mark.exhaustive
def test_the_remaining_cases(start, one):
    stopping = ["late_signal", "timed", "tree", "persistent+", "several+", "reloaded+", "stream+"]
    first = start("none", 1, [*(f"stock:{case}" for case in ALSO_LIKE_STOCK), *ours(*stopping)])
    moments = [("persistent", "step4"), ("several", "epoch0"), ("several", "step4"), ("stream", "step4")]
    moments += [("reloaded", "epoch1"), ("reloaded", "step7")]
    resumes = [f"{case}:{first.saved(f'ours-{case}', moment)}" for case, moment in moments] + [
        f"dropout:{first.saved('ours-late_signal', 'hpc_ckpt_1')}",
        f"dropout:{first.saved('ours-timed', 'after')}",
    ]
    second = start("fork", 2, ours("tree", *ALSO_LIKE_STOCK, *resumes))
    assert_same(second, "ours-tree", first["ours-tree"])
    for case in ALSO_LIKE_STOCK:
        assert_same(second, f"ours-{case}", first[f"stock-{case}"])
    for case, moment in moments:
        assert second[f"ours-{case}-ours-{case}-{moment}"]["digest"] == first[f"ours-{case}"]["digest"]
    assert_goes_on(second, "ours-dropout-ours-late_signal-hpc_ckpt_1", one["ours-dropout"])
    assert second["ours-dropout-ours-timed-after"]["digest"] == one["ours-dropout"]["digest"]


@pytest.mark.exhaustive
def test_lightnings_own_launcher(start, one):
    own = start("own", 2, ours("plain", "signal"), {"DEVICES": 2})
    assert_same(own, "ours-plain", one["stock-plain"])
    assert own["ours-signal"] == {"exit": rw.EXIT_STOPPED}
