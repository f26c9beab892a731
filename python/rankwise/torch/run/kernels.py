"""What decides which kernels PyTorch runs, and so how its results round."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
from typing import Any

import numpy as np
import torch


def _variables(*names: str) -> dict[str, str]:
    return {name: os.environ.get(name, "unset") for name in names}


def _cublas_version() -> str:
    """PyTorch does not say, and pip may have installed any release of one major version."""
    with contextlib.suppress(OSError):
        major = (torch.version.cuda or "").partition(".")[0]
        library = ctypes.CDLL(f"libcublas.so.{major}", os.RTLD_NOLOAD)
        parts = [ctypes.c_int() for _ in ("major", "minor", "patch")]
        for kind, part in enumerate(parts):
            library.cublasGetProperty(kind, ctypes.byref(part))
        return ".".join(str(part.value) for part in parts)
    return "unknown"


def _cpu_kernels() -> dict[str, str]:
    build = torch.__config__.show()
    mkl = re.search(r"Math Kernel Library Version ([\d.]+)", build)
    onednn = re.search(r"MKL-DNN v([\d.]+)", build)
    mkldnn: Any = torch.backends.mkldnn
    return {
        "MKL": mkl[1] if mkl else "none",
        "oneDNN": onednn[1] if onednn and mkldnn.enabled else "none",
        "float32 matmul precision": mkldnn.matmul.fp32_precision,
        "float32 convolution precision": mkldnn.conv.fp32_precision,
        **_variables("MKL_CBWR", "MKL_ENABLE_INSTRUCTIONS", "ONEDNN_MAX_CPU_ISA"),
    }


def _gpu_kernels(device: torch.device) -> dict[str, str]:
    cuda: Any = torch.backends.cuda
    cudnn: Any = torch.backends.cudnn
    gpu = torch.cuda.get_device_properties(device)
    attention = [
        name for name in ("flash", "mem_efficient", "cudnn", "math") if getattr(cuda, f"{name}_sdp_enabled")()
    ]
    return {
        # Reductions are cut by the number of multiprocessors, which a slice of a GPU has fewer of.
        "device": f"{gpu.name} with {gpu.multi_processor_count} multiprocessors",
        "CUDA": str(torch.version.cuda or torch.version.hip),
        "cuBLAS": _cublas_version(),
        "cuDNN": str(cudnn.version()) if cudnn.enabled else "none",
        "cuDNN benchmark": str(cudnn.benchmark),
        "float32 matmul precision": cuda.matmul.fp32_precision,
        "float32 convolution precision": cudnn.conv.fp32_precision,
        "float32 RNN precision": cudnn.rnn.fp32_precision,
        "float16 reduced-precision reduction": str(cuda.matmul.allow_fp16_reduced_precision_reduction),
        "bfloat16 reduced-precision reduction": str(cuda.matmul.allow_bf16_reduced_precision_reduction),
        "attention kernels": ", ".join(attention),
        **_variables("CUBLAS_WORKSPACE_CONFIG", "NVIDIA_TF32_OVERRIDE"),
    }


def describe_platform(device: torch.device) -> dict[str, str]:
    """For a run's record, beside the CPU's model, which the library adds."""
    return {
        "PyTorch": str(torch.__version__),
        "NumPy": np.__version__,
        "device": device.type,
        "CPU kernels": torch.backends.cpu.get_cpu_capability(),
        "deterministic algorithms": str(torch.are_deterministic_algorithms_enabled()),
        **(_gpu_kernels(device) if device.type == "cuda" else _cpu_kernels()),
    }
