"""Accelerate's helpers, against its recorded results and a stand-in for NVML."""

import builtins
import json
import logging
import os
import sys

import pytest

from harness import TEST_LIB, read_vectors
from rankwise import hw

torch = pytest.importorskip("torch")
from rankwise.torch import environment  # noqa: E402

ROWS = read_vectors("env_values.tsv")


@pytest.mark.parametrize("function", ["str_to_bool", "parse_flag_from_env", "parse_choice_from_env"])
def test_results_are_accelerates(function, monkeypatch):
    rows = [row for row in ROWS if row["function"] == function]
    assert rows
    for row in rows:
        with monkeypatch.context() as patch:
            for name, value in json.loads(row["env"]).items():
                patch.setenv(name, value)
            call, arguments = getattr(environment, function), json.loads(row["args"])
            if row["error"] == "-":
                assert json.dumps(call(*arguments)) == row["result"], row
            else:
                with pytest.raises(getattr(builtins, row["error"])):
                    call(*arguments)


def test_variables_and_libraries(monkeypatch):
    for name, value in {"A": "-1", "B": "7", "PMI_RANK": "2", "PMI_SIZE": "3"}.items():
        monkeypatch.setenv(name, value)
    assert environment.get_int_from_env(["A", "B"], 0) == 7
    assert environment.get_cpu_distributed_information() == (2, 3, None, None)
    with pytest.warns(UserWarning, match="B"):
        assert environment.convert_dict_to_env_variables({"A": "1", "B": "$(id)"}) == ["A=1\n"]
    assert environment.are_libraries_initialized("torch", "turtle") == ["torch"]
    assert "turtle" not in sys.modules


@pytest.mark.parametrize(
    ("name", "sm", "driver", "links_usable", "fp8"),
    [
        ("NVIDIA GeForce RTX 4090", 89, "535.54.03", False, True),
        ("NVIDIA GeForce RTX 4090", 89, "550.40.07", True, True),
        ("Quadro RTX 4000", 75, "535.54.03", True, False),
    ],
)
def test_gpu_questions(monkeypatch, name, sm, driver, links_usable, fp8):
    library = TEST_LIB / "nvml" / "libnvidia-ml.so.1"
    assert library.exists(), "build the tests first"
    for variable in "CUDA_VISIBLE_DEVICES", "NCCL_P2P_DISABLE":
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("FAKE_NVML", f"gpus=2;name={name};sm={sm};driver={driver}")
    found = hw.gpus(nvml_library=library)
    monkeypatch.setattr(hw, "gpus", lambda: found)
    assert environment.get_gpu_info() == ([name] * 2, 2)
    assert environment.get_driver_version() == driver
    assert environment.check_cuda_p2p_ib_support() is links_usable
    assert environment.check_cuda_fp8_capability() is fp8


def test_affinity_is_set_once_unless_overridden(caplog):
    allowed = os.sched_getaffinity(0)
    if hw.Topology().core_count < 2:
        pytest.skip("two ranks need two cores")
    if (child := os.fork()) == 0:
        status = 1
        try:
            os.environ.update(RANK="0", WORLD_SIZE="2", LOCAL_RANK="0", LOCAL_WORLD_SIZE="2")
            caplog.set_level(logging.INFO)
            first = environment.override_numa_affinity(0, verbose=True)
            assert environment.set_numa_affinity(1) == first and "local rank 0 is bound" in caplog.text
            assert os.sched_getaffinity(0) == set(first.cpus) < allowed
            environment.override_numa_affinity(1)
            status = int(not os.sched_getaffinity(0).isdisjoint(first.cpus))
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_nccls_exclusion_lists_are_kept_and_a_skipped_variable_is_logged(caplog):
    variables = {"NCCL_SOCKET_IFNAME": "^lo,docker0", "NCCL_IB_HCA": "^=mlx5_0:1", "OTHER": "x<secret"}
    with pytest.warns(UserWarning, match="OTHER"):
        lines = environment.convert_dict_to_env_variables(variables)
    assert lines == ["NCCL_SOCKET_IFNAME=^lo,docker0\n", "NCCL_IB_HCA=^=mlx5_0:1\n"]
    assert "OTHER" in caplog.text and "secret" not in caplog.text


def test_a_patched_or_cleared_environment_comes_back_after_an_error(monkeypatch):
    monkeypatch.setenv("KEPT", "before")
    before = dict(os.environ)
    with pytest.raises(KeyError, match="stop"), environment.patch_environment(kept=1, added="x"):
        assert (os.environ.pop("KEPT"), os.environ["ADDED"]) == ("1", "x")
        raise KeyError("stop")
    with pytest.raises(ValueError, match="null"), environment.patch_environment(kept=1, bad="\0"):
        pass
    with pytest.raises(KeyError, match="stop"), environment.clear_environment():
        assert not os.environ
        os.environ["ADDED"] = "x"
        raise KeyError("stop")
    assert os.environ == before


def test_accelerates_variables_are_purged_after_functions_and_inherited_tests(monkeypatch):
    monkeypatch.setenv("ACCELERATE_KEPT", "before")
    monkeypatch.setenv("OTHER", "before")
    heirs = []

    def meddle(*_):
        del os.environ["ACCELERATE_KEPT"]
        os.environ.update(ACCELERATE_ADDED="1", OTHER="after")
        return 7

    @environment.purge_accelerate_environment
    class Base:
        test_own = meddle

        def __init_subclass__(cls, tag):
            heirs.append(tag)

    class Heir(Base, tag="heir"):
        test_static = staticmethod(meddle)

    for call in environment.purge_accelerate_environment(meddle), Heir().test_own, Heir().test_static:
        assert call() == call() == 7
        assert os.environ["ACCELERATE_KEPT"] == "before" and "ACCELERATE_ADDED" not in os.environ
    assert (os.environ["OTHER"], heirs) == ("after", ["heir"])


@pytest.mark.parametrize(
    ("built_for", "answer"), [(None, ("cpu", "NO")), ("cuda", ("cuda", "MULTI_GPU")), ("mps", ("mps", "NO"))]
)
def test_the_device_type_is_torchs_own(monkeypatch, built_for, answer):
    monkeypatch.setattr(
        torch.accelerator, "current_accelerator", lambda: built_for and torch.device(built_for)
    )
    assert environment.get_current_device_type() == answer
