"""What the programs that record fixtures share."""

import shutil
from pathlib import Path

FIXTURES = Path(__file__).parent / "fixtures"


def tidy(run_dir):
    """Removes what names the host, and is no part of a saved run."""
    (run_dir / "status.json").unlink()
    shutil.rmtree(run_dir / "lease")
    shutil.rmtree(run_dir / "tensorboard")
