import json

import pytest

from harness import BIN, run


def layout(mesh, shape, *more, **options):
    return run(BIN / "rankwise", "layout", "--mesh", mesh, "--shape", shape, *more, **options)


def test_the_page_draws_and_lists_the_pieces():
    page = layout("dp=2,cp=2,tp=2", "3,8,5", "--placements", "Replicate(), ZigZagShard(1), Shard(2)").stdout
    assert page.splitlines() == [
        "A tensor (3 x 8 x 5) on 8 ranks:",
        "  dp=2 replicates it",
        "  cp=2 cuts dimension 1 in a zig-zag",
        "  tp=2 cuts dimension 2",
        "",
        "Dimension 1 runs down and dimension 2 across. A box names the ranks that hold it.",
        "",
        "      0:3   3:5",
        "    +-----+-----+",
        "0:2 | 0,4 | 1,5 |",
        "    +-----+-----+",
        "2:6 | 2,6 | 3,7 |",
        "    +-----+-----+",
        "6:8 | 0,4 | 1,5 |",
        "    +-----+-----+",
        "",
        "ranks  local shape  holds",
        "0,4    3 x 4 x 3    [0:3, 0:2 + 6:8, 0:3]",
        "1,5    3 x 4 x 2    [0:3, 0:2 + 6:8, 3:5]",
        "2,6    3 x 4 x 3    [0:3, 2:6, 0:3]",
        "3,7    3 x 4 x 2    [0:3, 2:6, 3:5]",
        "",
        "The 2 ranks on each line share randomness: from one key they draw the same values.",
    ]


@pytest.mark.parametrize(
    ("mesh", "shape", "placements", "line"),
    [
        ("a=4,b=8", "5", "F,P", "24-31  0            flat[nothing]"),
        ("a=2", "", "R", "0,1    scalar       []"),
        ("a=2", "0x3", "S1", "1      0 x 1        [nothing, 2:3]"),
        ("a=2,b=2,c=2", "4,4,4", "S0,S1,S2", "It is cut too finely, or along too many dimensions, to draw."),
        ("a=128,b=128", "(99999, 7)", "S0,S0", "16383  0 x 7        [nothing, 0:7]"),
        ("a=9,b=2", "2", "R,S0", "1,3,5,7,9,11,...  1            [1:2]"),
    ],
)
def test_odd_tensors_and_large_meshes(mesh, shape, placements, line):
    assert line in layout(mesh, shape, "--placements", placements).stdout.splitlines()


def test_json_with_process_ids_and_a_dims_mapping():
    result = layout("x=2,y=2", "3,4", "--dims-mapping", "[1, -1]", "--ranks", "9,8,1,0", "--json")
    assert json.loads(result.stdout) == {
        "mesh": [{"name": "x", "size": 2}, {"name": "y", "size": 2}],
        "shape": [3, 4],
        "flat": False,
        "partial": False,
        "pieces": [
            {"ranks": [9, 1], "local_shape": [2, 4], "ranges": [[[0, 2]], [[0, 4]]]},
            {"ranks": [8, 0], "local_shape": [1, 4], "ranges": [[[2, 3]], [[0, 4]]]},
        ],
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dp=2", "4"], "exactly one of"),
        (["dp=2", "4", "--placements", "R", "--dims-mapping", "0"], "exactly one of"),
        (["2x4", "4", "--placements", "R"], '"2x4"'),
        (["dp=2", "4,1.5", "--placements", "R"], '"1.5"'),
        (["dp=2", "4,-1", "--placements", "R"], "length -1"),
        (["dp=2", "4294967296,4294967296", "--placements", "R"], "2^63"),
        (["dp=2", "4", "--placements", "S1"], "dimension 1"),
        (["dp=2", "4", "--placements", "R,R"], "needs 1 placement"),
        (["dp=2", "4", "--placements", "R", "--ranks", "5,5"], "5 is repeated"),
        (["dp=2", "4,4", "--dims-mapping", "0"], "the shape needs 2"),
        (["dp=2000000", "4", "--placements", "R"], "at most 1048576"),
    ],
)
def test_bad_input_gets_one_message(arguments, message):
    result = layout(*arguments, check=False)
    assert result.returncode in (1, 2)
    assert result.stdout == ""
    assert message in result.stderr.splitlines()[0]
