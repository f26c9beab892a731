"""scikit-build-core's build back end, with each wheel given the manylinux tag that auditwheel finds it to meet.

Nothing needs `auditwheel repair`, since cmake/Bundle.cmake has linked the libraries in, with their licences.
"""

import json
import subprocess
import sys
from pathlib import Path

from packaging.tags import platform_tags
from scikit_build_core import build as backend
from scikit_build_core.build import *  # noqa: F403


def _ask(*words: str | Path) -> str:
    return subprocess.check_output([sys.executable, "-m", *words], text=True)


def build_wheel(  # type: ignore[no-redef]
    wheel_directory: str,
    config_settings: dict[str, list[str] | str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    wheel = Path(wheel_directory, backend.build_wheel(wheel_directory, config_settings, metadata_directory))
    tag = json.loads(_ask("auditwheel", "show", "--json", wheel))["overall_tag"]
    # Not every glibc has a policy, and the next one's tag would keep the wheel off the machine that built it.
    if tag not in platform_tags():
        return wheel.name
    return _ask("wheel", "tags", "--remove", f"--platform-tag={tag}", wheel).strip()
