"""The three parts by themselves. run_scenarios.py compares a loop over them with `Run`."""

import itertools

import pytest

import rankwise as rw
from rankwise.errors import InvalidError, StateError

torch = pytest.importorskip("torch")
import rankwise.torch as rwt  # noqa: E402

SCHEDULE = rw.Schedule(micro_batch_size=2, global_batch_size=4)


def indices_of(order, steps):
    return [
        [(at, x.tolist()) for at, x in microbatches] for _, microbatches in itertools.islice(order, steps)
    ]


def test_an_order_is_its_consumed_samples_and_leaves_the_generators_alone():
    before = torch.get_rng_state()
    order = rwt.Order(range(9), 5, SCHEDULE)
    steps = indices_of(order, 3)
    expected = rw.data.sample_indices(5, 9, 0, 12).reshape(3, 2, 2).tolist()
    assert steps == [[(4 * n, first), (4 * n + 2, second)] for n, (first, second) in enumerate(expected)]
    assert order.consumed == 12
    order.consumed = 4
    assert indices_of(order, 2) == indices_of(rwt.Order(range(9), 5, SCHEDULE, consumed=4), 2) == steps[1:]
    assert torch.equal(before, torch.get_rng_state())


def test_an_order_refuses_a_generator_of_the_datas_own():
    generator = torch.Generator()
    with pytest.raises(StateError, match="differs each time"):
        indices_of(
            rwt.Order(range(9), 5, SCHEDULE, collate_fn=lambda _: torch.rand(2, generator=generator)), 1
        )


def test_a_sum_follows_its_parameters_and_can_be_skipped():
    weights = [torch.ones(2, requires_grad=True)]
    gradients = rwt.GradientSum(lambda: weights)
    for skips in False, True, False:
        gradients.begin(SCHEDULE.batch(0, 0, 1))
        for factor in 1, 2:
            (factor * sum(weights)).sum().backward()
            gradients.add()
        if skips:
            gradients.skip()
        assert (gradients.finish(5), gradients.skipped) == (5, skips)
        assert all(each.grad is None if skips else each.grad.tolist() == [3, 3] for each in weights)
        weights.append(torch.ones(2, requires_grad=True))


def test_a_sum_refuses_calls_out_of_order_and_a_gradient_that_it_would_drop():
    weight, batch = torch.ones((), requires_grad=True), SCHEDULE.batch(0, 0, 1)
    gradients = rwt.GradientSum([weight])
    with pytest.raises(StateError, match="call begin"):
        gradients.add()
    weight.backward()
    with pytest.raises(StateError, match="would be dropped"):
        gradients.begin(batch)
    weight.grad.zero_()
    gradients.begin(batch)
    gradients.add()
    with pytest.raises(StateError, match="not complete"):
        gradients.finish()
    gradients.add()
    with pytest.raises(StateError, match="no micro-batch left"):
        gradients.add()
    with pytest.raises(InvalidError, match="0 to 63"):
        gradients.finish(64)
