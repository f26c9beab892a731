import functools

import numpy as np
import pytest

import rankwise as rw
from rankwise.errors import InvalidError, StateError
from thread_ranks import on_ranks


def recursive_sum(leaves):
    if len(leaves) == 1:
        return leaves[0]
    half = 1 << (len(leaves) - 1).bit_length() - 1
    return recursive_sum(leaves[:half]) + recursive_sum(leaves[half:])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("cuts", [[], [5], [0, 3, 3, 12]])
def test_the_tree_sum_equals_a_recursive_sum(dtype, cuts):
    leaves = np.random.default_rng(1).normal(size=(13, 7, 300)).astype(dtype)
    expected = recursive_sum(leaves.astype(np.promote_types(dtype, "float32")))
    parts = np.split(leaves, cuts)
    for found in on_ranks(len(parts), lambda comm: rw.tree_sum(parts[comm.rank], comm)):
        assert (found.dtype, found.tobytes()) == (expected.dtype, expected.tobytes())


@pytest.mark.parametrize("ranks", [1, 3, 8])
@pytest.mark.parametrize(
    ("order", "dtype"), [("tree", "float32"), ("serial", "float32"), ("serial", "float16")]
)
def test_round_robin_reduces_to_slices_that_gather_again(ranks, order, dtype):
    leaves = np.random.default_rng(3).normal(size=(7, 2, 5)).astype(dtype)
    expected = functools.reduce(np.add, leaves) if order == "serial" else recursive_sum(leaves)

    def play(comm):
        summer = rw.TreeSum((2, 5), dtype, comm, order=order, scatters=True)
        summer.begin(7, range(comm.rank, 7, ranks))
        for leaf in leaves[comm.rank :: ranks]:
            summer.add(leaf)
        own = summer.finish().tobytes()
        summer.result *= 2
        return own, summer.gather().tobytes()

    slices, wholes = zip(*on_ranks(ranks, play), strict=True)
    assert b"".join(slices) == expected.tobytes()
    assert set(wholes) == {(2 * expected).tobytes()}


def test_serial_order_refuses_contiguous_ranges():
    errors = on_ranks(2, lambda comm: rw.TreeSum(1, comm=comm, order="serial").begin(4, range(2)))
    assert "range(1, 4, 2)" in str(errors[1])
    with pytest.raises(InvalidError, match="no sum order 'ring'"):
        rw.TreeSum(1, order="ring")


def test_following_the_plan_gives_the_same_sum():
    leaves = np.random.default_rng(2).normal(size=(23, 50)).astype("float32")
    stack = []
    for subtree in rw.tree_plan([5, 0, 7, 11]).subtrees:
        stack.append(recursive_sum(leaves[subtree.leaves]))
        for _ in range(subtree.additions):
            stack[-2:] = [stack[-2] + stack[-1]]
    assert [total.tobytes() for total in stack] == [rw.tree_sum(leaves).tobytes()]


def test_bad_leaves_are_refused():
    summer = rw.TreeSum((2, 3))
    with pytest.raises(StateError, match="has not begun"):
        summer.add(np.ones((2, 3), "float32"))
    summer.begin(2)
    with pytest.raises(InvalidError, match=r"float32 \(3, 2\) cannot join"):
        summer.add(np.ones((3, 2), "float32"))
    with pytest.raises(InvalidError, match="float64 cannot join"):
        summer.add(np.ones((2, 3)))
    errors = on_ranks(2, lambda comm: rw.tree_sum([1] if comm.rank else [1.0], comm))
    assert all("give a sequence of floats" in str(error) for error in errors)
