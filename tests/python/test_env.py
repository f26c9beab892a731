import ctypes
import json
import subprocess
import sys

import pytest

from harness import VECTORS, read_vectors
from rankwise import env
from rankwise.errors import InvalidError, LimitError

ACCELERATE = {
    "str_to_bool": env.parse_bool,
    "get_int_from_env": env.get_int,
    "parse_flag_from_env": env.get_flag,
    "parse_choice_from_env": env.get_choice,
    "convert_dict_to_env_variables": env.format_variables,
}
# Where the table records a fault. The docstring of rankwise.torch.environment lists the same.
ONLY_PYTHON_S_INTEGERS = ["1_000", "9223372036854775808", "\u0663", "\uff11\uff12"]
UNSAFE_IN_A_SHELL = [{"A=B": "1"}, {"1A": "1"}] + [
    {"A": value} for value in ["a\tb", "a\rb", "$(x)", "`x`", "a|b", "a&b", '"q']
]
LAUNCHES = json.loads((VECTORS / "launchers.json").read_text())


@pytest.mark.filterwarnings("ignore:skipping a variable")
@pytest.mark.parametrize("row", read_vectors("env_values.tsv"), ids=lambda row: row["function"])
def test_values_are_read_as_accelerate_reads_them_but_for_its_faults(row, monkeypatch):
    function, args, variables = ACCELERATE[row["function"]], json.loads(row["args"]), json.loads(row["env"])
    for name in "AB":
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    if row["error"] != "-":
        with pytest.raises({"ValueError": InvalidError, "TypeError": TypeError}[row["error"]]):
            function(*args)
    elif function is env.get_int and variables.get("A") in ONLY_PYTHON_S_INTEGERS:
        with pytest.raises(InvalidError, match=f"A is .?{variables['A']}"):
            function(*args)
    elif args[0] in UNSAFE_IN_A_SHELL:
        with pytest.warns(UserWarning, match="skipping"):
            assert function(*args) == []
    else:
        assert function(*args) == json.loads(row["result"])


def test_defaults_may_be_anything_and_choices_are_checked(monkeypatch):
    monkeypatch.delenv("A", raising=False)
    assert env.get_int("A", None) is None
    assert env.get_choice("A", None, ["no", "bf16"]) is None
    monkeypatch.setenv("A", "fp16")
    with pytest.raises(InvalidError, match=r'"fp16".*no, bf16'):
        env.get_choice("A", "no", ["no", "bf16"])


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_shell_reads_quoted_values_back_unchanged(shell, tmp_path):
    texts = [f"a{chr(code)}b" for code in range(1, 128)] + [
        "",
        "'",
        "''",
        "~",
        "a:~",
        "$(touch x)",
        "é\udcff",
    ]
    variables = {f"V{index}": text for index, text in enumerate(texts)}
    with pytest.warns(UserWarning, match="skipping"):
        plain = env.format_variables(variables)
    for lines in (
        plain,
        env.format_variables(variables, quote=True),
        env.format_variables(variables, export=True),
    ):
        names = [line.removeprefix("export ").partition("=")[0] for line in lines]
        assert lines is plain or names == list(variables)
        script = "".join(lines) + "printf '%s\\0' " + " ".join(f'"${name}"' for name in names)
        printed = subprocess.run([shell, "-ec", script], cwd=tmp_path, capture_output=True, check=True).stdout
        assert printed.decode(errors="surrogateescape").split("\0")[:-1] == [
            variables[name] for name in names
        ]
    assert not list(tmp_path.iterdir())


def test_a_nul_is_skipped_even_when_quoting():
    with pytest.warns(UserWarning, match="null"):
        assert env.format_variables({"A": "a\0b", "B": "1"}, quote=True) == ["B=1\n"]


def test_imported_and_loaded_libraries_are_found_without_loading_any(monkeypatch):
    monkeypatch.setitem(sys.modules, "blocked", None)
    assert env.imported_libraries("this", "pytest", "blocked", "json") == ["pytest", "json"]
    assert "this" not in sys.modules
    ctypes.CDLL("libcmocka.so.0")
    assert env.loaded_libraries("cmocka", "cmock", "libc.so.6") == ["cmocka", "libc.so.6"]


@pytest.mark.parametrize("case", LAUNCHES, ids=lambda case: case["name"])
def test_every_recorded_launch(case):
    if "expect_error" in case:
        with pytest.raises(InvalidError):
            env.discover(case["env"])
        return
    launch = env.discover(case["env"])
    assert {field: getattr(launch, field) for field in case["expect"]} == case["expect"]
    assert all(case["env"][item.variable] == item.value for item in launch.evidence)

    # What `rankwise exec` exports must not confuse a second look.
    again = env.discover(case["env"] | launch.torchrun_variables)
    assert (again.rank, again.world_size) == (launch.rank, launch.world_size)
    assert launch.launcher == "none" or again.started_by == launch.started_by
    assert again.torchrun_variables == launch.torchrun_variables


def test_discovery_defaults_to_this_process(monkeypatch):
    monkeypatch.setenv("RANKWISE_RANK", "5")
    monkeypatch.setenv("RANKWISE_WORLD_SIZE", "6")
    assert env.discover()[:5] == ("override", "override", 5, 6, None)


def test_host_lists_expand_up_to_the_limit():
    assert env.expand_hostlist("login,n[08-10]") == ["login", "n08", "n09", "n10"]
    assert len(env.expand_hostlist("n[1-65536]")) == 65536
    with pytest.raises(LimitError, match="65536"):
        env.expand_hostlist("n[0-65536]")
