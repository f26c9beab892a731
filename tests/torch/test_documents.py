"""Attention that uses a sample's boundaries gives each document the output that it has alone."""

import itertools
import random

import pytest

import rankwise as rw
from rankwise.errors import InvalidError

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

import rankwise.torch as rwt  # noqa: E402


def attend_by_cu_seqlens(module, query, key, value, mask, *, cu_seqlens, max_seqlen, **_):
    """As a kernel for several lengths does: it sees only the tokens end to end, and where documents begin."""
    flat = [each.transpose(0, 1).flatten(1, 2) for each in (query, key, value)]
    pieces = [
        torch.nn.functional.scaled_dot_product_attention(*(each[:, a:b] for each in flat), is_causal=True)
        for a, b in itertools.pairwise(cu_seqlens.tolist())
    ]
    assert max(piece.shape[1] for piece in pieces) == max_seqlen
    return torch.cat(pieces, 1).unflatten(1, (len(query), -1)).permute(1, 2, 0, 3), None


@torch.no_grad()
def test_llama_gives_each_document_the_logits_that_it_has_alone(tmp_path):
    chance = random.Random(1)
    documents = [[chance.randrange(50) for _ in range(chance.choice([1, 3, 9, 30]))] for _ in range(30)]
    with rw.TokenWriter(tmp_path / "ids", 50) as writer:
        for ids in documents:
            writer.add(ids)
    dataset = rw.TokenDataset(tmp_path / "ids", 16, boundaries=True)
    batch = rwt.collate_documents(list(dataset))
    shape = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=50, use_cache=False, initializer_range=0.3, **shape)
    model = transformers.LlamaForCausalLM(config).eval()

    owners = [(number, token) for number, ids in enumerate(documents) for token in ids]
    pieces = itertools.groupby(range(16 * len(dataset)), lambda at: (at // 16, owners[at][0]))
    inputs = [torch.tensor([[owners[at][1] for at in piece]]) for _, piece in pieces]
    alone = torch.cat([model(ids).logits[0] for ids in inputs]).unflatten(0, (-1, 16))

    assert (model(batch["input_ids"]).logits - alone).abs().max() > 1
    given = {name: batch[name] for name in ("input_ids", "position_ids")}
    torch.testing.assert_close(model(**given).logits, alone, atol=1e-3, rtol=0)
    transformers.AttentionInterface.register("by_cu_seqlens", attend_by_cu_seqlens)
    model.set_attn_implementation("by_cu_seqlens")
    lengths = {name: batch[name] for name in ("cu_seqlens", "max_seqlen")}
    torch.testing.assert_close(model(**given, **lengths).logits, alone, atol=1e-3, rtol=0)
    assert batch["cu_seqlens"].dtype == torch.int32

    with pytest.raises(InvalidError, match="boundaries=True"):
        rwt.collate_documents([rw.TokenDataset(tmp_path / "ids", 16)[0]])
