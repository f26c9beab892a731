"""Hugging Face's Trainer on several ranks, against the stock one on one process. trainer_jobs.py has the cases."""

import json
import sys
from pathlib import Path

import pytest

import rankwise as rw
from harness import launcher, run

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.slow
JOBS = Path(__file__).with_name("trainer_jobs.py")

FEATURES = [
    "plain",
    "bf16",
    "lengths",
    "norm",
    "lora",
    "scaler",
    "stream",
    "seq2seq",
    "sft",
    "overrides",
    "prepared",
    "customized",
    "hub_streams",
    "compiled",
]
REFUSALS = {
    "odd": "global_batch_size is 9, which is no multiple of the 2 samples",
    "other_size": "the loader's batches have 2 samples, but per_device_train_batch_size is 5",
    "fsdp1": "FSDP1 reduces gradients in its own order",
    "automatic": "auto_find_batch_size",
    "fused_shards": "fused",
    "own_share": "rank 1's loader gives other batches than rank 0's",
    "stateful": "has a generator or other state of its own",
    "annealed": "each micro-batch changes Annealed.temperature",
    "drifting": 'replicas of "model/model.embed_tokens.weight" differ on ranks 0 and 1',
}
# Each resume on three ranks, and the training whose end it must reach.
RESUMES = {
    "ours:dropout:2/ours-dropout/checkpoint-7": "1/ours:dropout",
    "ours:dropout:2/ours-dropout/checkpoint-5": "1/ours:dropout",
    "ours:dropout:2/ours-signal/checkpoint-7": "1/ours:dropout",
    "ours:dropout:2/ours-late_signal/checkpoint-5": "1/ours:dropout",
    "ours:unsized:2/ours-dropout/checkpoint-7": "1/ours:dropout",
    "ours:fsdp_dropout:2/ours-fsdp_dropout/checkpoint-7": "1/ours:fsdp_dropout",
    "ours:stream:2/ours-stream/checkpoint-7": "1/stock:stream",
    "ours:stream:2/ours-stream/checkpoint-5": "1/stock:stream",
    "ours:overrides:2/ours-overrides/checkpoint-7": "1/stock:overrides",
    "ours:overrides:2/ours-overrides/checkpoint-5": "1/stock:overrides",
    "ours:patience:2/ours-patience/checkpoint-4": "1/stock:patience",
    "ours:kept_workers:2/ours-kept_workers/checkpoint-5": "2/ours:kept_workers",
    "ours:kept_workers:2/ours-kept_workers/checkpoint-7": "2/ours:kept_workers",
    "ours:epochs:2/ours-epochs/checkpoint-5": "2/ours:epochs",
    "ours:epochs:2/ours-epochs/checkpoint-7": "2/ours:epochs",
    "ours:epochs:2/ours-epochs/checkpoint-11": "2/ours:epochs",
    "ours:epochs:2/ours-epochs_signal/checkpoint-5": "2/ours:epochs",
}
FROM_STOCK = {
    "ours:plain:1/stock-plain/checkpoint-7": "1/stock:plain",
    "ours:lengths:1/stock-lengths/checkpoint-5": "1/stock:lengths",
}
CHANGED_BATCH = ["ours:larger:2/ours-plain/checkpoint-7", "ours:larger:1/stock-plain/checkpoint-7"]


def ours(*names):
    return [f"ours:{name}" for name in names]


class Results:
    def __init__(self, folder):
        self.folder = folder

    def launch(self, kind, ranks, *jobs):
        run(*launcher(kind, ranks), sys.executable, JOBS, self.folder / str(ranks), *jobs)

    def output(self, place):
        ranks, job = place.split("/", 1)
        return self.folder / ranks / job.replace(":", "-").replace("/", "_")

    def of_ranks(self, place):
        found = [json.loads(path.read_text()) for path in sorted(self.output(place).glob("result-*.json"))]
        assert len(found) == int(place[0])
        return found

    def __getitem__(self, place):
        return self.of_ranks(place)[0]

    def assert_same(self, place, reference, fields=("digest", "logs", "summary", "best", "predicted")):
        expected = self[reference]
        for result in self.of_ranks(place):
            assert result.get("error") is None
            assert {name: result[name] for name in fields} == {name: expected[name] for name in fields}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    results = Results(tmp_path_factory.mktemp("trainer"))
    stock = [f"stock:{name}" for name in [*FEATURES, "patience", "unfused", "even"]]
    results.launch(
        "none", 1, *stock, *ours("plain", "faster", "dropout", "tree", "fsdp_dropout", "fsdp_lora")
    )
    return results


@pytest.fixture(scope="module")
def two(alone):
    jobs = ours(
        "plain",
        "dropout",
        "signal",
        "late_signal",
        "stream",
        "overrides",
        "patience",
        "fsdp_dropout",
        "halves",
        "kept_workers",
        "epochs",
        "epochs_signal",
    )
    alone.launch("torchrun", 2, *jobs, "stock:halves", *ours(*REFUSALS))
    return alone


@pytest.fixture(scope="module")
def results(two):
    jobs = ours(*FEATURES, "workers", "tree", "fsdp", "fsdp_lora")
    two.launch(
        "fork", 3, *jobs, *RESUMES, *FROM_STOCK, *CHANGED_BATCH, "ours:halves:2/stock-halves/checkpoint-7"
    )
    return two


@pytest.mark.parametrize("name", FEATURES)
def test_three_ranks_give_the_weights_logs_and_predictions_of_the_stock_trainer_alone(results, name):
    results.assert_same(f"3/ours:{name}", f"1/stock:{name}")


@pytest.mark.parametrize("place", ["1/ours:plain", "2/ours:plain", "2/ours:stream", "2/ours:overrides"])
def test_so_do_fewer(two, place):
    two.assert_same(place, f"1/stock:{place.split(':')[1]}")


@pytest.mark.exhaustive
@pytest.mark.parametrize("ranks", [1, 3, 4])
def test_so_does_any_number_under_torchrun(two, tmp_path_factory, ranks):
    again = Results(tmp_path_factory.mktemp("torchrun"))
    (again.folder / "2").symlink_to(two.folder / "2")
    resume = "ours:dropout:2/ours-dropout/checkpoint-7"
    again.launch("torchrun", ranks, *ours("plain", "dropout", "fsdp"), resume)
    references = {"ours:plain": "stock:plain", "ours:fsdp": "stock:unfused", "ours:dropout": "ours:dropout"}
    for job, reference in (references | {resume: "ours:dropout"}).items():
        assert again[f"{ranks}/{job}"]["digest"] == two[f"1/{reference}"]["digest"]


def test_the_stock_trainer_differs_on_two_ranks_where_ours_takes_its_batch_and_does_not(two):
    assert two["2/stock:halves"]["digest"] != two["1/stock:even"]["digest"]
    two.assert_same("2/ours:halves", "1/stock:even")
    assert two["2/ours:halves"]["accumulation"] == 2


def test_each_rank_computes_only_its_share(results):
    # An epoch has four steps of 5 micro-batches, and one of 4.
    assert results["1/stock:plain"]["passes"] == 48
    assert [result["passes"] for result in results.of_ranks("3/ours:plain")] == [20, 18, 10]


def test_dropout_and_augmentation_follow_the_sample(results):
    results.assert_same("2/ours:dropout", "1/ours:dropout")
    results.assert_same("3/ours:workers", "1/ours:dropout")
    results.assert_same("3/ours:tree", "1/ours:tree")
    assert results["1/ours:tree"]["digest"] != results["1/ours:dropout"]["digest"]


def test_a_sharded_model_gives_the_same(results):
    results.assert_same("3/ours:fsdp", "1/stock:unfused")
    results.assert_same("2/ours:fsdp_dropout", "1/ours:fsdp_dropout")
    results.assert_same("3/ours:fsdp_lora", "1/ours:fsdp_lora")
    assert (results.output("3/ours:fsdp") / "checkpoint-7" / "pytorch_model_fsdp.bin").exists()


def test_early_stopping_ends_at_the_same_step_on_the_same_best_weights(two):
    two.assert_same("2/ours:patience", "1/stock:patience")
    assert (two["2/ours:patience"]["best"], two["2/ours:patience"]["summary"]["step"]) == (2, 8)


def test_the_scaler_has_skipped_steps_and_then_trained(results):
    norms = [line["grad_norm"] for line in results["3/ours:scaler"]["logs"] if "grad_norm" in line]
    assert not norms[0] < float("inf") and norms[-1] < float("inf")


def test_a_signal_to_one_rank_ends_the_step_saves_and_stops_all(two):
    assert two.of_ranks("2/ours:signal") == [{"exit": rw.EXIT_STOPPED}] * 2
    assert [path.name for path in two.output("2/ours:signal").glob("checkpoint-*")] == ["checkpoint-7"]


@pytest.mark.parametrize("job", RESUMES)
def test_a_resume_on_another_size_goes_on_as_if_nothing_had_happened(results, job):
    results.assert_same(f"3/{job}", RESUMES[job], ["digest", "predicted", "logs"])


@pytest.mark.parametrize("job", FROM_STOCK)
def test_so_does_one_from_the_stock_trainers_checkpoint(results, job):
    results.assert_same(f"3/{job}", FROM_STOCK[job], ["digest"])


def test_a_stock_checkpoint_of_two_ranks_keeps_their_global_batch(results):
    resumed = results["3/ours:halves:2/stock-halves/checkpoint-7"]
    assert resumed["summary"]["step"] == 12
    for name, values in results["1/stock:even"]["weights"].items():
        assert resumed["weights"][name] == pytest.approx(values, abs=0.02)


def test_a_resume_with_another_global_batch_is_refused(results):
    own, stock = (results[f"3/{job}"]["error"] for job in CHANGED_BATCH)
    assert "the checkpoint has global_batch_size=10, but this start has 12" in own
    assert "was not trained with steps of 6 batches of 2 samples" in stock


@pytest.mark.parametrize("name", REFUSALS)
def test_what_would_lose_the_promise_is_refused_on_every_rank(two, name):
    for result in two.of_ranks(f"2/ours:{name}"):
        assert REFUSALS[name] in result["error"]


def test_diff_reads_the_output_directories(results):
    def compare(one, other):
        return rw.diff.compare(results.output(one), results.output(other))

    same = compare("1/ours:plain", "3/ours:plain")
    assert (same.same, same.steps_compared) == (True, 10)
    assert compare("1/ours:fsdp_dropout", "2/ours:fsdp_dropout").same
    resumed = compare("1/ours:dropout", "3/ours:dropout:2/ours-dropout/checkpoint-7")
    assert (resumed.same, resumed.steps_compared) == (True, 3)
    assert compare("1/ours:plain", "1/ours:faster").cause == "hyperparameters"
    assert compare("1/ours:dropout", "1/ours:tree").options == {"sum-order": ["serial", "tree"]}
    assert compare("1/ours:plain", "1/ours:dropout").cause == "data"


def test_a_resume_passes_over_checkpoints_that_a_kill_has_cut_short(monkeypatch, tmp_path):
    import torch

    from rankwise.integrations.transformers import Trainer

    for step, state in {9: "{}", 10: "{}", 20: '{"glo', 30: None}.items():
        (tmp_path / f"checkpoint-{step}").mkdir()
        if state:
            (tmp_path / f"checkpoint-{step}/trainer_state.json").write_text(state)
    monkeypatch.setattr(transformers.Trainer, "train", lambda _, checkpoint: checkpoint)
    trainer = Trainer(torch.nn.Linear(1, 1), transformers.TrainingArguments(tmp_path))
    assert trainer.train(resume_from_checkpoint=True) == str(tmp_path / "checkpoint-10")


def test_deepspeed_and_a_trainer_that_lacks_a_hook_are_refused_at_once(monkeypatch, tmp_path):
    import torch

    from rankwise.integrations.transformers import Trainer

    args = transformers.TrainingArguments(tmp_path)
    args.deepspeed = {"zero_optimization": {"stage": 2}}
    with pytest.raises(rw.errors.UnsupportedError, match="DeepSpeed reduces gradients in its own order"):
        Trainer(torch.nn.Linear(1, 1), args)
    monkeypatch.delattr(transformers.Trainer, "get_batch_samples")
    with pytest.raises(rw.errors.UnsupportedError, match=r"has no Trainer\.get_batch_samples"):
        Trainer(torch.nn.Linear(1, 1), args)


@pytest.mark.parametrize(
    ("kind", "settings", "text"),
    [
        ("GRPOConfig", {}, "generations"),
        ("DistillationConfig", {}, "generations"),
        ("DPOConfig", {"precompute_ref_log_probs": True}, "precompute_ref_log_probs"),
    ],
)
def test_so_are_trls_settings_that_follow_the_ranks(tmp_path, kind, settings, text):
    import torch
    import trl

    from rankwise.integrations.transformers import Trainer

    args = getattr(trl, kind)(tmp_path, bf16=False, **settings)
    with pytest.raises(rw.errors.UnsupportedError, match=text):
        Trainer(torch.nn.Linear(1, 1), args)
