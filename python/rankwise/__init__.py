"""The runtime under each rank of a distributed training job: one run, any layout."""

from rankwise._core import base as _c
from rankwise.base import cpu_count, cpu_quota, kernel, select_kernel
from rankwise.errors import Error

__version__ = _c.version()
__all__ = ["Error", "cpu_count", "cpu_quota", "kernel", "select_kernel"]
