import pytest

import harness


@pytest.mark.parametrize(("kills", "saving"), [(10, []), (6, ["--async-save"])], ids=["plain", "async"])
def test_a_run_that_is_killed_at_random_ends_on_the_same_digest(tmp_path, kills, saving):
    harness.launcher("hydra", 2)
    words = [*saving, "--kills", kills, "--seed", 7, "--launcher", "mpiexec.hydra", "--directory", tmp_path]
    output = harness.run(harness.ROOT / "scripts" / "soak", *words).stdout
    assert output.count("  killed ") == kills
    assert "the same digest as without them" in output
    assert not list(tmp_path.iterdir())
