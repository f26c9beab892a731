import re

import rankwise as rw
from harness import BIN, ROOT, run


def test_every_part_reports_one_version():
    assert run(BIN / "rankwise", "--version").stdout == f"rankwise {rw.__version__}\n"
    assert f'RW_VERSION_STRING "{rw.__version__}"' in (ROOT / "include/rankwise/base.h").read_text()


def test_every_command_is_listed_and_has_a_help_page():
    listed = re.findall(r"^  (\w+) ", run(BIN / "rankwise", "--help").stdout, re.MULTILINE)
    assert listed == sorted(path.stem for path in (ROOT / "cli" / "commands").glob("*.c"))
    for command in listed:
        assert run(BIN / "rankwise", command, "--help").stdout.startswith(f"usage: rankwise {command}")


def test_an_unknown_command_is_named():
    result = run(BIN / "rankwise", "frobnicate", check=False)
    assert result.returncode == 2
    assert '"frobnicate"' in result.stderr
