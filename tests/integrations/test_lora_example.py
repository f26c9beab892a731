"""A pretrained model, fine-tuned on real text by examples/trainer/lora.py."""

import json
import re
import sys

import pytest

from harness import BIN, ROOT, launcher, run

pytest.importorskip("peft")
MODEL = "distilbert/distilgpt2"


@pytest.fixture(scope="module")
def model():
    import huggingface_hub

    try:
        return huggingface_hub.snapshot_download(
            MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"]
        )
    except OSError as error:
        pytest.skip(f"{MODEL} cannot be downloaded: {error}")


@pytest.mark.slow
def test_one_and_three_ranks_learn_and_end_on_one_digest(model, tmp_path):
    def digest(ranks):
        task = [f"--data={ROOT / 'LICENSE'}", f"--model={model}", "--layers=2", "--seq_length=16"]
        training = [
            f"--output_dir={tmp_path / str(ranks)}",
            "--max_steps=6",
            "--logging_steps=2",
            "--learning_rate=0.01",
        ]
        done = run(
            *launcher("fork", ranks), sys.executable, ROOT / "examples/trainer/lora.py", *task, *training
        )
        return re.findall(r"step 6, digest (\w{16})", done.stdout)[0]

    assert digest(1) == digest(3)
    run(BIN / "rankwise", "diff", tmp_path / "1", tmp_path / "3")
    history = json.loads((tmp_path / "3/checkpoint-6/trainer_state.json").read_text())["log_history"]
    assert history[-1]["loss"] < history[0]["loss"] - 0.5
