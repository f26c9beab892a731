"""What nvcc and ptxas made of the kernels."""

import re

import pytest

from harness import BUILD, ROOT, run

FOLDER = BUILD / "cuda"
MODULES = ["random", "comm"]

pytestmark = pytest.mark.usefixtures("on_the_double")


def nvcc_to_ptx(source, *flags):
    command = (FOLDER / "nvcc-command.txt").read_text().splitlines()
    return run(*command, *flags, "-ptx", "-arch=compute_80", source, "-o", "/dev/stdout").stdout


def inexact_instructions(ptx):
    """Approximations, flushes to zero, and arithmetic that a later compiler is free to fuse or round otherwise."""
    found = set()
    for instruction in re.findall(r"^\s*(?:@!?%p\d+ )?([a-z][\w.]*)", ptx, re.M):
        name, *parts = instruction.split(".")
        is_float = any(re.fullmatch(r"b?f\d+(x2)?", part) for part in parts)
        must_round = is_float and name in ("add", "sub", "mul", "div", "sqrt", "rcp", "fma")
        if (
            {"approx", "full", "ftz"} & set(parts)
            or (must_round and "rn" not in parts)
            or (is_float and name == "mad")
        ):
            found.add(instruction)
    return found


@pytest.mark.parametrize("architecture", [75, 80, 90, 100])
@pytest.mark.parametrize("module", MODULES)
def test_no_kernel_spills_or_uses_a_stack(module, architecture):
    log = FOLDER / f"{module}.sm_{architecture}.cubin.log"
    if not log.exists():
        pytest.skip(f"this build has no machine code for sm_{architecture}")
    kernels = (FOLDER / f"{module}.compute_80.ptx").read_text().count(".entry ")
    assert kernels >= 4
    assert log.read_text().count(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads") == kernels


@pytest.mark.parametrize("target", [70, 80])
@pytest.mark.parametrize("module", MODULES)
def test_the_ptx_is_exact_and_old_enough(module, target):
    ptx = (FOLDER / f"{module}.compute_{target}.ptx").read_text()
    assert f"\n.version 7.0\n.target sm_{target}\n" in ptx
    assert inexact_instructions(ptx) == set()
    assert not re.search(r"\bcall\b", ptx)


def test_the_streaming_kernels_move_whole_vectors():
    entries = re.split(
        r"\.entry ", "".join((FOLDER / f"{module}.compute_80.ptx").read_text() for module in MODULES)
    )
    vector = r"\.global\.(wb|ca)\.v4\.[ub]32"
    for entry in entries[1:]:
        if re.match(r"rwi_(uniform|normal|truncated|dropout|bits|bernoulli)", entry):
            assert re.search(rf"\bst{vector}", entry), entry[:40]
        if re.match(r"rwi_(dropout|digest)", entry):
            assert re.search(rf"\bld{vector}", entry), entry[:40]


def test_every_fused_instruction_is_one_that_the_source_asks_for(tmp_path):
    """With the source's own calls made opaque, none may remain."""
    header = tmp_path / "opaque.h"
    header.write_text(
        "#include <math.h>\n"
        "__device__ float asked32(float, float, float);\n"
        "__device__ double asked64(double, double, double);\n"
        "#ifdef __CUDA_ARCH__\n#define fmaf asked32\n#define fma asked64\n#endif\n"
    )
    ptx = nvcc_to_ptx(ROOT / "src/random/cuda/kernels.cu", "-rdc=true", "-include", header)
    assert "asked32" in ptx
    assert "asked64" in ptx
    assert not re.search(r"\bfma\.", ptx)


def test_those_checks_can_fail(tmp_path):
    source = tmp_path / "careless.cu"
    source.write_text(
        "__global__ void k(float *x) { x[0] = x[1] * x[2] + x[3]; x[4] = __expf(x[5]) * x[6]; }\n"
    )
    ptx = nvcc_to_ptx(source, "-fmad=true")
    assert re.search(r"\bfma\.", ptx)
    assert {"ex2.approx.f32", "mul.f32"} <= inexact_instructions(ptx)
