import ctypes
import platform
import signal
import sys

import pytest

from harness import BUILD

# The package under test is the one just built, whatever else is installed.
sys.path.insert(0, str(BUILD / "python"))


def pytest_make_parametrize_id(val, argname):
    """An archive's bytes hold the time, and workers that name a test differently refuse to run."""
    return argname if isinstance(val, bytes) else None


def pytest_collection_modifyitems(items):
    """Files with slow tests go first, then PyTorch's, so that no worker ends on a long file alone."""
    slow = {item.path for item in items if any(map(item.get_closest_marker, ["slow", "exhaustive"]))}
    items.sort(key=lambda item: (item.path not in slow, item.path.parent.name != "torch"))


@pytest.fixture(scope="module", autouse=True)
def no_memory_policy_is_left():
    """A Run in this process binds it for good, and the programs that later tests start would inherit that."""
    yield
    set_mempolicy = {"x86_64": 238, "aarch64": 237}[platform.machine()]
    ctypes.CDLL(None).syscall(*map(ctypes.c_long, (set_mempolicy, 0, 0, 0)))


@pytest.fixture(scope="module", autouse=True)
def no_process_group_is_left():
    """A group that a Run made lasts until exit."""
    yield
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_initialized():
        distributed.destroy_process_group()


@pytest.fixture
def usual_handlers():
    """A shell's background job inherits SIGINT as ignored, and nohup's SIGHUP."""
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGHUP)}
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    for number, handler in before.items():
        signal.signal(number, handler)
