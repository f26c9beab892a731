"""scripts/test-gpu, against the doubles of the driver and of NVML."""

import os

import pytest

from harness import BUILD, ROOT, TEST_LIB, run

SCRIPT = ROOT / "scripts" / "test-gpu"


def test_without_a_gpu_it_says_so_and_exits_77(tmp_path):
    result = run(SCRIPT, env={"RANKWISE_CUDA_DRIVER": tmp_path / "absent.so"}, check=False)
    assert result.returncode == 77
    assert "There is no GPU to check" in result.stdout


@pytest.mark.parametrize("memory", ["the same", "different"])
def test_nvml_is_compared_with_nvidia_smi(on_the_double, tmp_path, memory):
    variables = {
        **on_the_double,
        "FAKE_NVML": "gpus=2",
        "LD_LIBRARY_PATH": TEST_LIB / "nvml",
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "RANKWISE_VENV": tmp_path,
    }
    listed = run(BUILD / "bin" / "rankwise-gpu-check", "--nvml", env=variables).stdout
    rows = [line.split(", ") for line in listed.splitlines()]
    assert len(rows) == 2
    for row in rows:
        row[0] = f"0000{row[0].upper()}"
        row[3] += "1" * (memory == "different")
    answer = "\n".join(", ".join(row) for row in reversed(rows))
    for name, body in ("nvidia-smi", f"echo '{answer}'"), ("python3", "exit 1"):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    result = run(SCRIPT, "--quick", env=variables, check=False)
    assert result.returncode == (memory == "different"), result.stdout + result.stderr
    assert "Skipped PyTorch" in result.stdout
    assert ("failed: NVML against nvidia-smi" in result.stderr) == (memory == "different")
