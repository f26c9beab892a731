"""Accelerate on several ranks, against the stock class on one process. accelerate_jobs.py has the scripts."""

import json
import math
import sys
from pathlib import Path

import pytest

import rankwise as rw
from harness import launcher, run

accelerate = pytest.importorskip("accelerate")
pytestmark = pytest.mark.slow
JOBS = Path(__file__).with_name("accelerate_jobs.py")

# Each script, and the one whose end under the stock class it must reach.
SCRIPTS = {
    **dict.fromkeys(["plain", "bare", "unlinked", "multiplied", "both", "main_alone", "fsdp"], "plain"),
    **{
        name: name
        for name in [
            "norm",
            "bf16",
            "scaler",
            "lora",
            "workers",
            "stream",
            "generator",
            "seedable",
            "two_models",
            "restless",
            "own_sums",
            "triggered",
            "alternating",
        ]
    },
}
ON_THREE = ["plain", "norm", "own_sums"]
RANDOM = ["dropout", "tree", "fsdp_dropout", "saving_first", "saving_at_the_top"]
REFUSALS = {
    "odd": "global_batch_size is 9, which is no multiple of the 2 samples",
    "fsdp1": "FSDP1 reduces gradients in its own order",
    "deepspeed": "DeepSpeed reduces gradients in its own order",
    "spanning": "leave sync_with_dataloader=True",
    "automatic": "find_executable_batch_size",
    "by_hand": "accumulation by hand",
    "by_hand_unsized": "accumulation by hand",
    "own_backward": "in place of loss.backward()",
    "two_backwards": "add the losses",
    "unprepared": "no batch of a prepared loader",
    "zipped": "one prepared loader only",
    "prefetching": "before the next batch is taken",
    "early_zero": "call it after optimizer.step()",
    "early_clip": "clip_grad_norm_() acts in the middle of a step",
    "gathered": "may enter the loss",
    "left": "leave the loop only where accelerator.sync_gradients is true",
    "counted": "on these ranks a step takes 3 of them",
    "measured": "an evaluation was begun by a count of iterations",
    "own_rates": "the learning rate changes within a step",
    "own_warmup": "the learning rate changes within a step",
    "averaged": "averages or changes the weights in every iteration",
    "counting": "each micro-batch changes Counting.calls",
    "one_cycle": "OneCycleLR's length was multiplied",
    "fraction": "LambdaLR's length was multiplied",
    "divided": "divided by accelerator.num_processes",
    "astray": "rank 0 has come to wait_for_everyone(), but rank 1 to the start of prepared loader 1",
    "split_twice": "the loader has a DistributedSampler",
}
# Each resume on three ranks, and the training whose end it must reach.
RESUMES = {
    "ours:dropout:2/ours-dropout/step_7": "1/ours:dropout",
    "ours:dropout_workers:2/ours-dropout/step_5": "1/ours:dropout",
    "ours:unskipping:2/ours-signal/step_7": "1/ours:dropout",
    "ours:unskipping:2/ours-late_signal/step_5": "1/ours:dropout",
    "ours:saving_first:2/ours-saving_first/early_5": "1/ours:saving_first",
    "ours:saving_first:2/ours-saving_first/early_7": "1/ours:saving_first",
    "ours:repeating:2/ours-saving_first/early_5": "1/ours:saving_first",
    "ours:saving_at_the_top:2/ours-saving_at_the_top/top_5": "1/ours:saving_at_the_top",
    "ours:saving_at_the_top:2/ours-saving_at_the_top/top_7": "1/ours:saving_at_the_top",
    "ours:unsized:2/ours-dropout/step_7": "1/ours:dropout",
    "ours:fsdp_dropout:2/ours-fsdp_dropout/step_7": "1/ours:fsdp_dropout",
    "ours:stream:2/ours-stream/step_7": "1/stock:stream",
    "ours:generator:2/ours-generator/step_5": "1/stock:generator",
    "ours:plain:1/stock-plain/step_5": "1/stock:plain",
    "ours:seedable:1/stock-seedable/step_7": "1/stock:seedable",
}
BAD_RESUMES = {
    "ours:larger:2/ours-plain/step_7": "the checkpoint has global_batch_size=10, but this start has 12",
    "ours:larger:1/stock-plain/step_7": "resume with the global_batch_size that it had",
    "ours:stale_length:2/ours-dropout/step_7": "len(loader) was taken before",
    "ours:skipped_twice:2/ours-dropout/step_7": "resume with accelerator.skip_first_batches()",
}


def ours(*names):
    return [f"ours:{name}" for name in names]


LAUNCHES = {
    1: ("none", *(f"stock:{name}" for name in {*SCRIPTS.values(), "even"}), *ours("plain", "fsdp", *RANDOM)),
    2: (
        "torchrun",
        *ours(*SCRIPTS, *RANDOM, "signal", "late_signal", "halves", *REFUSALS),
        *("stock:halves", "stock:split_twice", "stock:pieces"),
    ),
    3: ("fork", *ours(*ON_THREE), *RESUMES, *BAD_RESUMES, "ours:unended"),
    4: ("fork", *ours("plain", "restless", "dropout")),
}


class Results:
    """Each size is launched when a test first needs it. A place is RANKS/JOB."""

    def __init__(self, folder):
        self.folder, self.launched = folder, set()

    def launch(self, ranks):
        if ranks in self.launched:
            return
        for earlier in (1, 2) if ranks == 3 else ():  # It resumes from their checkpoints.
            self.launch(earlier)
        self.launched.add(ranks)
        kind, *jobs = LAUNCHES[ranks]
        command = [*launcher(kind, ranks), sys.executable, JOBS, ranks, *jobs]
        run(*command, cwd=self.folder, env={"OMP_NUM_THREADS": 1})

    def output(self, place):
        ranks, job = place.split("/", 1)
        self.launch(int(ranks))
        return self.folder / ranks / job.replace(":", "-").replace("/", "-")

    def of(self, place, rank=0):
        return json.loads((self.output(place) / f"result-{rank}.json").read_text())

    def assert_same(self, place, expected, rank=0):
        found, expected = self.of(place, rank), self.of(expected)
        for name in "digest", "measures", "losses", *["logs"] * (rank == 0):
            assert found.get(name) == expected[name], (name, found.get("error"))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return Results(tmp_path_factory.mktemp("accelerate"))


@pytest.mark.parametrize(
    ("ranks", "name"),
    [(1, "plain"), (1, "fsdp"), *((2, name) for name in SCRIPTS), *((3, name) for name in ON_THREE)],
)
def test_weights_logs_and_evaluations_are_the_stock_class_s_on_one_process(results, ranks, name):
    for rank in range(1 if name == "main_alone" else ranks):
        results.assert_same(f"{ranks}/ours:{name}", f"1/stock:{SCRIPTS[name]}", rank)


@pytest.mark.exhaustive
def test_four_ranks_equal_one_process(results):
    for name, kind in ("plain", "stock"), ("restless", "stock"), ("dropout", "ours"):
        results.assert_same(f"4/ours:{name}", f"1/{kind}:{name}")


@pytest.mark.parametrize("name", RANDOM)
def test_dropout_and_augmentation_follow_the_sample(results, name):
    results.assert_same(f"2/ours:{name}", f"1/ours:{name}")


def test_the_default_batch_is_the_stock_class_s_which_itself_differs_on_two_ranks(results):
    results.assert_same("2/ours:halves", "1/stock:even")
    assert results.of("2/stock:halves")["digest"] != results.of("1/stock:even")["digest"]


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_each_rank_computes_only_its_share(results, ranks):
    share = 3 * (4 * math.ceil(5 / ranks) + math.ceil(4 / ranks))
    assert {results.of(f"{ranks}/ours:plain", rank)["passes"] for rank in range(ranks)} == {share}


@pytest.mark.parametrize("job", RESUMES)
def test_a_resume_on_three_ranks_ends_as_if_nothing_had_happened(results, job):
    found, expected = results.of(f"3/{job}"), results.of(RESUMES[job])
    assert found.get("digest") == expected["digest"], found.get("error")
    assert found["logs"] == expected["logs"][int(job[-1]) :]


@pytest.mark.parametrize("name", ["signal", "late_signal"])
def test_one_rank_s_signal_stops_all(results, name):
    assert [results.of(f"2/ours:{name}", rank) for rank in range(2)] == [{"exit": rw.EXIT_STOPPED}] * 2


@pytest.mark.parametrize(("job", "text"), BAD_RESUMES.items())
def test_a_resume_that_would_differ_is_refused(results, job, text):
    assert text in results.of(f"3/{job}")["error"]


@pytest.mark.parametrize(("name", "text"), REFUSALS.items())
def test_what_cannot_be_served_is_refused_on_every_rank(results, name, text):
    for rank in range(2):
        assert text in results.of(f"2/ours:{name}", rank)["error"]


def test_traces_tell_equal_runs_from_others(results):
    same = rw.diff.compare(results.output("1/ours:plain"), results.output("3/ours:plain"))
    assert (same.same, same.steps_compared) == (True, 15)
    other = rw.diff.compare(results.output("1/ours:dropout"), results.output("2/ours:tree"))
    assert (other.same, other.options) == (False, {"sum-order": ["serial", "tree"]})


def test_the_trace_is_whole_without_end_training(results):
    found = rw.diff.compare(results.output("1/ours:plain"), results.output("3/ours:unended"))
    assert (found.same, found.steps_compared) == (True, 2)


def test_a_version_that_lacks_what_is_overridden_is_refused(monkeypatch):
    from rankwise.integrations.accelerate import Accelerator

    monkeypatch.delattr(accelerate.Accelerator, "prepare_scheduler")
    with pytest.raises(rw.errors.UnsupportedError, match=r"has no Accelerator\.prepare_scheduler"):
        Accelerator()


def test_the_stock_class_may_not_split_our_sampler_again(results):
    assert "splits this rank's share among 2 ranks again" in results.of("2/stock:split_twice")["error"]


def test_a_seeded_data_set_changes_with_the_stock_trainer_s_epochs(results):
    seen = [tuple(each) for rank in range(2) for each in results.of("2/stock:pieces", rank)["seeded"]]
    assert sorted(index for index, _ in seen) == sorted(3 * list(range(12)))
    assert len(set(seen)) == 36


@pytest.mark.parametrize("step", [3, 4])
def test_a_tracked_loader_goes_on_after_the_stock_trainer_s_resume(results, step):
    for rank in range(2):
        found = results.of("2/stock:pieces", rank)
        assert found[f"from {step}"] == found["tracked"][2 * step :]
