import sys

import pytest

from harness import BUILD

# The package under test is the one just built, whatever else is installed.
sys.path.insert(0, str(BUILD / "python"))


@pytest.fixture(scope="module", autouse=True)
def no_process_group_is_left():
    """A Run leaves up the group that it made."""
    yield
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_initialized():
        distributed.destroy_process_group()
