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
