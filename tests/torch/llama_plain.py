"""A small Llama, and the loop that one process would train it with. It does not import rankwise."""

import hashlib
import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM

STEPS, MICROBATCHES, MICRO = 7, 5, 2


def build(dropout):
    """Its sizes divide by neither 3 nor 4."""
    torch.manual_seed(0)
    shape = {"vocab_size": 67, "hidden_size": 20, "intermediate_size": 38, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "attention_dropout": dropout}
    return LlamaForCausalLM(LlamaConfig(**shape, **heads, tie_word_embeddings=True, use_cache=False))


def samples():
    return torch.randint(67, (STEPS * MICROBATCHES * MICRO, 12), generator=torch.Generator().manual_seed(1))


def backward(model, ids, divisor=MICROBATCHES):
    loss = model(input_ids=ids, labels=ids).loss
    (loss / divisor).backward()
    return loss


def update(model, optimizer, clip=torch.nn.utils.clip_grad_norm_):
    assert clip(model.parameters(), 0.1) > 0.1
    optimizer.step()
    optimizer.zero_grad()


def fingerprint(model):
    wholes = (getattr(value, "full_tensor", value.detach)() for value in model.state_dict().values())
    return hashlib.sha256(b"".join(whole.numpy().tobytes() for whole in wholes)).hexdigest()


if __name__ == "__main__":
    torch.set_num_threads(1)
    model = build(0.0)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    for step in samples().view(STEPS, MICROBATCHES, MICRO, -1):
        for ids in step:
            backward(model, ids)
        update(model, optimizer)
    assert "rankwise" not in sys.modules
    print(fingerprint(model))
