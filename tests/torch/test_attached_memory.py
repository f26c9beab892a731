"""What a run does to the tensors that it only reads."""

import pytest

torch = pytest.importorskip("torch")
import rankwise.torch as rwt  # noqa: E402


def test_attached_tensors_can_still_be_resized(tmp_path):
    """The observers of quantization-aware training resize their buffers, which begin empty or with one element."""
    for _ in "fresh", "resumed":
        state = {"empty": torch.zeros(0), "scale": torch.ones(1)}
        with rwt.Run(micro_batch_size=1, train_iters=1, run_dir=tmp_path) as run:
            run.attach(state=state)
            run.save()
        assert [tensor.resize_(1000).numel() for tensor in state.values()] == [1000, 1000]
