import harness


def test_a_run_that_is_killed_at_random_ends_on_the_same_digest(tmp_path):
    harness.launcher("hydra", 2)
    words = ["--kills", 10, "--seed", 7, "--launcher", "mpiexec.hydra", "--directory", tmp_path]
    output = harness.run(harness.ROOT / "scripts" / "soak", *words).stdout
    assert output.count("  killed ") == 10
    assert "the same digest as without them" in output
    assert not list(tmp_path.iterdir())
