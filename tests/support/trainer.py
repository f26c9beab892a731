"""Starting rankwise-train, and reading what it prints."""

import re

from harness import BIN, ROOT, launcher, run

TEXT = ROOT / "LICENSE"
STOPPED = 75

# Seven micro-batches: uneven on 2, 3 and 5 ranks, and too few for 8.
SMALL = {
    "data": TEXT,
    "train_iters": 12,
    "global_batch_size": 14,
    "micro_batch_size": 2,
    "hidden_size": 32,
    "seq_length": 16,
    "log_interval": 1,
}


def command(run_dir, kind="none", ranks=1, **options):
    """The words for a small run. Options are flags with underscores, and None leaves one out."""
    chosen = {**SMALL, "run_dir": run_dir, **options}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in chosen.items() if value is not None]
    return [*launcher(kind, ranks), BIN / "rankwise-train", *flags]


def train(run_dir, kind="none", ranks=1, *, check=True, env=None, **options):
    return run(*command(run_dir, kind, ranks, **options), check=check, env=env)


def digest(result):
    found = re.fullmatch(r"weights digest: ([0-9a-f]{16})", result.stdout.splitlines()[-1])
    assert found, result.stdout
    return found[1]


def losses(result):
    return [float(loss) for loss in re.findall(r"^step \d+/\d+  loss (\S+)", result.stdout, re.M)]
