"""Exports that Transformers and PEFT load."""

import json

import pytest

import harness

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")
from safetensors.torch import load_file  # noqa: E402

import rankwise as rw  # noqa: E402
import rankwise.torch as rwt  # noqa: E402
from rankwise.checkpoint import Checkpoint  # noqa: E402

TOKENS = torch.arange(96).view(12, 8) * 7 % 50
EXPORT = harness.BIN / "rankwise", "checkpoint", "export"


def llama(tied=False):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=50, tie_word_embeddings=tied, **sizes)
    )


def train(model, run_dir, **options):
    with rwt.Run(global_batch_size=4, micro_batch_size=4, train_iters=2, run_dir=run_dir, **options) as run:
        optimizer = torch.optim.AdamW([value for value in model.parameters() if value.requires_grad], lr=0.1)
        run.attach(model=model, optimizer=optimizer)
        for step in run.steps(TOKENS):
            for tokens in step:
                model(input_ids=tokens, labels=tokens).loss.backward()
            optimizer.step()


def assert_equal(loaded, trained):
    ours, theirs = loaded.state_dict(), trained.state_dict()
    assert ours.keys() == theirs.keys()
    assert [name for name in ours if not torch.equal(ours[name], theirs[name])] == []
    assert torch.equal(loaded.eval()(input_ids=TOKENS).logits, trained.eval()(input_ids=TOKENS).logits)


@pytest.mark.parametrize("tied", [False, True])
def test_from_pretrained_loads_a_sharded_export(tmp_path, tied):
    model, out = llama(tied), tmp_path / "out"
    model.save_pretrained(out)  # Its untrained weights must not outlive the export.
    train(model, tmp_path / "run")
    harness.run(*EXPORT, tmp_path / "run", out / "model.safetensors", "--max-shard-size", "3KB")
    index = json.loads((out / "model.safetensors.index.json").read_text())
    shards = [load_file(path) for path in out.glob("*.safetensors")]
    sizes = [sum(tensor.nbytes for tensor in shard.values()) for shard in shards]
    assert len(shards) == len(set(index["weight_map"].values())) > 5
    assert all(size <= 3000 or len(shard) == 1 for size, shard in zip(sizes, shards, strict=True))
    assert index["metadata"]["total_size"] == sum(sizes) == sum(value.nbytes for value in model.parameters())
    loaded, report = transformers.AutoModelForCausalLM.from_pretrained(out, output_loading_info=True)
    assert not any(report.values())
    assert_equal(loaded, model)


@pytest.mark.parametrize(
    ("save_frozen", "settings"),
    [(False, {}), (True, {"use_dora": True, "modules_to_save": ["lm_head"]})],
    ids=["lora", "dora and a whole module"],
)
def test_peft_loads_an_adapters_export(tmp_path, save_frozen, settings):
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj", "embed_tokens"], **settings)
    model, out = peft.get_peft_model(llama(), config), tmp_path / "out"
    train(model, tmp_path / "run", save_frozen=save_frozen)
    config.save_pretrained(out)
    harness.run(*EXPORT, tmp_path / "run", out / "adapter_model.safetensors", "--adapter", "default")
    assert_equal(peft.PeftModel.from_pretrained(llama(), out), model)

    checkpoint, trainable = Checkpoint(tmp_path / "run"), tmp_path / "trainable.safetensors"
    checkpoint.export(trainable, trainable=True)
    assert load_file(trainable).keys() == {
        name for name, value in model.named_parameters() if value.requires_grad
    }
    with pytest.raises(rw.errors.NotFoundError, match='has no adapter "other"'):
        checkpoint.export(trainable, adapter="other")
    if not save_frozen:
        assert checkpoint.nbytes < sum(value.nbytes for value in llama().parameters()) / 2
        with pytest.raises(rw.errors.NotFoundError, match="export the rest with --trainable"):
            checkpoint.export(trainable)
