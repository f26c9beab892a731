import collections
import json
import math
import pathlib
import random

import numpy as np
import pytest

from rankwise import state
from rankwise.errors import FormatError, InvalidError


def through_json(value, **hooks):
    text = json.dumps(state.encode(value, **hooks), allow_nan=False, ensure_ascii=False)
    return json.loads(text.encode())


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 1, -0.0, 1.0, 5e-324, "é", {"a": [1, {}]}],
        {1: "int", "1": "str", (1, (2,)): "tuple", None: 0, 2.5: b"\xff\0", frozenset([3]): bytearray(b"x")},
        {"$type": "tuple", "value": [1]},
        [math.inf, -math.inf, math.nan, complex(1, math.inf)],
        [2**53, 2**53 + 1, -(2**200), range(1, 2**70, 3)],
        ["\ud800", "a\0b", {"\udcff": 1, "\0": 2}],
        [
            (),
            {4},
            collections.deque([1, (2,)], 5),
            collections.OrderedDict(b=1, a=2),
            collections.Counter([3, 3]),
        ],
        [np.float64(0.1), np.float16("nan"), np.bool_(True), np.uint64(2**64 - 1), np.str_("")],
        [
            np.arange(6, dtype=">i2").reshape(2, 3).T.copy("F"),
            np.zeros((0, 3)),
            np.array(2j),
            np.array(["ab"]),
        ],
        pathlib.Path("a/b"),
        random.Random(1).getstate(),
        np.random.default_rng(1).bit_generator.state,
        np.random.RandomState(1).get_state(),
    ],
)
def test_values_come_back_with_their_types(value):
    assert repr(state.decode(through_json(value))) == repr(value)


def test_the_spelling_is_the_documented_one():
    assert state.encode({"a": [1, 2.5, None]}) == {"a": [1, 2.5, None]}
    assert state.encode({0: (2**64, -math.inf)}) == {
        "$type": "dict",
        "value": [
            [
                0,
                {
                    "$type": "tuple",
                    "value": [
                        {"$type": "int", "value": "0x10000000000000000"},
                        {"$type": "float", "value": "-inf"},
                    ],
                },
            ]
        ],
    }
    assert state.encode(np.array([1], "<u2")) == {"$type": "numpy_array", "value": ["<u2", [1], "AQA="]}
    assert state.encode({"b", "c", "a"}) == {"$type": "set", "value": ["a", "b", "c"]}


def test_integers_past_pythons_limit_on_digits_survive():
    assert state.decode(through_json({10**5000: 10**6000})) == {10**5000: 10**6000}


def test_decoded_arrays_can_be_written_to():
    assert state.decode(state.encode(np.ones(2))).flags.writeable


def test_the_hook_gets_distinct_names_and_may_decline():
    kept = {}

    def keep(name, value):
        if value.size == 1:
            return NotImplemented
        kept[name] = value
        return value.shape

    original = {"state": {0: {"exp_avg": np.ones(2)}, "0": {"exp_avg": np.ones(3)}}, "step": np.ones(1)}
    tree = through_json(original, name="optimizer", external=keep)
    assert list(kept) == ["optimizer/state/0/exp_avg", "optimizer/state/0/exp_avg~2"]
    assert repr(state.decode(tree, lambda name, shape: kept[name].reshape(shape))) == repr(original)
    with pytest.raises(InvalidError, match="optimizer/state/0/exp_avg"):
        state.decode(tree)


@pytest.mark.parametrize(
    "value", [len, object(), np.array([None]), np.ma.array([1]), collections.namedtuple("Pair", "a b")(1, 2)]
)
def test_what_cannot_come_back_is_refused_by_name(value):
    with pytest.raises(InvalidError, match='"scheduler/groups/0"'):
        state.encode({"groups": [value]}, "scheduler")


def test_a_cycle_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(InvalidError, match="holds itself"):
        state.encode(loop)


@pytest.mark.parametrize(
    ("tag", "value"),
    [
        ("pickle", ""),
        (["tuple"], []),
        ("int", 3),
        ("bytes", "!"),
        ("dict", [[[], 1]]),
        ("numpy_array", ["O", [1], "AAAAAAAAAAA="]),
        ("numpy_array", ["<f4", [10**12], "AAAAAA=="]),
        ("external", []),
    ],
)
def test_malformed_trees_are_refused(tag, value):
    with pytest.raises(FormatError):
        state.decode({"$type": tag, "value": value})
