"""Clipping without shards. test_sharded_state.py has it on several ranks."""

import pytest

torch = pytest.importorskip("torch")
rwt = pytest.importorskip("rankwise.torch")
norms = pytest.importorskip("rankwise.torch.gradients.norms")


@pytest.mark.parametrize("options", [{}, {"norm_type": "inf"}, {"norm_type": 1.5, "foreach": False}])
def test_plain_gradients_are_clipped_as_by_torch(options):
    results = []
    for clip in rwt.clip_grad_norm_, torch.nn.utils.clip_grad_norm_:
        torch.manual_seed(0)
        model = torch.nn.Linear(33, 9)
        assert clip(model.parameters(), 0.1, **options) == 0
        model(torch.randn(33)).sum().backward()
        results.append([clip(model.parameters(), 0.1, **options), model.weight.grad, model.bias.grad])
    assert all(map(torch.equal, *results))


@pytest.mark.parametrize("ranks", [1, 2, 7, 64])
def test_no_rank_gathers_more_than_the_largest_gradient_at_once(ranks):
    sizes = torch.randint(2**24, (200,), generator=torch.Generator().manual_seed(ranks)).tolist()
    rounds = list(norms._rounds(sizes, ranks))
    assert sorted(number for owners in rounds for number in owners) == list(range(200))
    for owners in rounds:
        for rank in range(ranks):
            assert sum(sizes[number] for number, owner in owners.items() if owner == rank) <= max(sizes)
    assert len(rounds) <= 2 * sum(sizes) / max(sizes) / ranks + 1
