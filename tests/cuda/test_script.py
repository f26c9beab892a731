"""scripts/test-gpu, against the doubles of the driver and of NVML."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from harness import BUILD, ROOT, TEST_LIB, run

SCRIPT = ROOT / "scripts" / "test-gpu"
# The machine of tests/hw/fake_nvml.c, as nvidia-smi would write it.
NVIDIA_SMI = """\
00000000:2A:00.0, GPU-a132f937-0000-1111-2222-333344445555, NVIDIA H100, [N/A], 9.0, 570.86.15
00000000:1A:00.0, GPU-a032f937-0000-1111-2222-333344445555, NVIDIA H100, 81920, 9.0, 570.86.15
"""


def write_program(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.fixture(scope="module")
def pack(on_the_double, tmp_path_factory):
    """A pack that has been moved, with a driver beside it."""
    folder = tmp_path_factory.mktemp("pack")
    run(SCRIPT, "--pack", folder / "first")
    shutil.copy(on_the_double["RANKWISE_CUDA_DRIVER"], folder)
    return (folder / "first").rename(folder / "moved here")


def run_pack(pack, *wrapper, **variables):
    driver = {"RANKWISE_CUDA_DRIVER": pack.parent / "libcuda.so.1", "CUDA_VISIBLE_DEVICES": ""}
    command = *wrapper, pack / "scripts" / "test-gpu", "--quick"
    return run(
        *command, env={**driver, "PYTHONPATH": None, **variables}, cwd=pack.parent, check=False, timeout=900
    )


def test_without_a_gpu_it_says_so_and_exits_77(tmp_path):
    result = run(SCRIPT, env={"RANKWISE_CUDA_DRIVER": tmp_path / "absent.so"}, check=False)
    assert result.returncode == 77
    assert "There is no GPU to check" in result.stdout


@pytest.mark.parametrize("memory", ["81920", "81921"])
def test_nvml_is_compared_with_nvidia_smi(pack, tmp_path, memory):
    write_program(tmp_path / "nvidia-smi", f"printf '{NVIDIA_SMI.replace('81920', memory)}'")
    write_program(tmp_path / "bin" / "python", "exit 1")
    result = run_pack(
        pack,
        FAKE_NVML="gpus=2;memory.1=3",
        LD_LIBRARY_PATH=TEST_LIB / "nvml",
        PATH=f"{tmp_path}:{os.environ['PATH']}",
        RANKWISE_VENV=tmp_path,
    )
    assert result.returncode == (memory != "81920"), result.stdout + result.stderr
    assert ("passed, without PyTorch" in result.stdout) == (memory == "81920")
    assert ("failed: NVML against nvidia-smi" in result.stderr) == (memory != "81920")


def test_a_pack_is_small_and_needs_only_the_c_library(pack):
    files = list(pack.rglob("*"))
    assert not any(path.is_symlink() for path in files)
    assert sum(path.stat().st_size for path in files) < 40 << 20
    programs = [*(pack / "build" / "bin").iterdir(), pack / "build/python/rankwise/_core.abi3.so"]
    listing = run("ldd", *programs, env={"LD_LIBRARY_PATH": pack / "build" / "lib"}).stdout
    outside = {line.split()[0] for line in listing.splitlines() if "=>" in line and str(pack) not in line}
    assert outside == {"libc.so.6", "libm.so.6"}
    assert "not empty" in run(SCRIPT, "--pack", pack, check=False).stderr


def test_it_fails_if_torch_is_there_and_rankwise_cannot_be_imported(pack, tmp_path):
    pytest.importorskip("torch")
    broken = Path(shutil.copytree(pack.parent, tmp_path / "copy")) / pack.name
    (broken / "build/python/rankwise/_core.abi3.so").write_bytes(b"")
    result = run_pack(broken, RANKWISE_VENV=sys.prefix)
    assert (result.returncode, "passed" in result.stdout) == (1, False)
    assert "cannot import rankwise" in result.stderr


@pytest.mark.exhaustive
def test_a_pack_passes_with_no_network_and_the_tree_out_of_reach(pack):
    pytest.importorskip("transformers")
    isolated = "unshare", "--map-root-user", "--mount", "--net"
    if run(*isolated, "true", check=False).returncode:
        pytest.skip("this user may not make namespaces")
    # The tree's own folder may hold the virtual environment, so its parts are hidden one by one.
    hidden = [BUILD, *(ROOT / name for name in ("python", "tests", "scripts", "examples", "bench"))]
    hide = (
        'ip link set lo up; while [ "$1" != -- ]; do mount -t tmpfs none "$1"; shift; done; shift; exec "$@"'
    )
    result = run_pack(pack, *isolated, "sh", "-ec", hide, "sh", *hidden, "--", RANKWISE_VENV=sys.prefix)
    assert result.returncode == 0, result.stdout + result.stderr
    for line in "dropout under autograd", "two ranks that share a GPU", "two ranks, resumed", "passed, in":
        assert line in result.stdout


@pytest.mark.exhaustive
def test_it_builds_its_own_checker(on_the_double, tmp_path):
    # A user's plain build has no checker. These settings only make it quicker.
    quickly = "-DCMAKE_BUILD_TYPE=None", "-DRW_CUDA_ARCHITECTURES=", "-DRW_BUILD_EXAMPLES=OFF"
    run("cmake", "-S", ROOT, "-B", tmp_path / "build", *quickly)
    write_program(tmp_path / "bin" / "python", "exit 1")
    variables = {**on_the_double, "RANKWISE_BUILD_DIR": tmp_path / "build", "RANKWISE_VENV": tmp_path}
    write_program(tmp_path / "nvidia-smi", f"printf '{NVIDIA_SMI}'")
    variables |= {"FAKE_NVML": "gpus=2;memory.1=3", "LD_LIBRARY_PATH": TEST_LIB / "nvml"}
    output = run(
        SCRIPT, "--quick", env={**variables, "PATH": f"{tmp_path}:{os.environ['PATH']}"}, timeout=1800
    ).stdout
    assert "graph replays" in output
    assert (tmp_path / "build" / "bin" / "rankwise-bench").exists()
