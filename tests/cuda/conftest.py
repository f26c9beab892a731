import pytest

from harness import BUILD, TEST_LIB


@pytest.fixture(scope="session")
def on_the_double():
    """The environment of a process whose driver is the double."""
    cuda = pytest.importorskip("rankwise.cuda")
    if cuda.kernels() is None:
        pytest.skip(f"{BUILD} has no GPU kernels; it needs nvcc")
    return {"RANKWISE_CUDA_DRIVER": str(TEST_LIB / "cuda" / "libcuda.so.1"), "CUDA_VISIBLE_DEVICES": ""}
