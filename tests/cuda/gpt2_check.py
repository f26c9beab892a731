"""For scripts/test-gpu: the GPT-2 example ends on the same weights whole, resumed, sharded, and on several ranks."""

import os
import re
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "pytorch" / "gpt2.py"
STOPPED = 75


def launch(ranks, gpus, expected_status, *arguments):
    """Rank 0's output. The ranks are started directly, since torchrun does not pass on their status."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    visible = ",".join(os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")[:gpus])
    place = {"WORLD_SIZE": str(ranks), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    options = "--data", EXAMPLE, "--train-iters=6", "--global-batch-size=10", "--timeout=200"

    def run(rank):
        variables = {**place, "RANK": str(rank), "LOCAL_RANK": str(rank), "CUDA_VISIBLE_DEVICES": visible}
        command = sys.executable, EXAMPLE, *options, *arguments
        return subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True, check=False
        )

    with ThreadPoolExecutor(ranks) as pool:
        results = list(pool.map(run, range(ranks)))
    report = "\n".join(f"exit {done.returncode}\n{done.stdout}{done.stderr}" for done in results)
    assert all(done.returncode == expected_status for done in results), report
    return results[0].stdout


def final_weights(ranks, gpus, *starts):
    """Each start has its own flags, and all but the last stop early."""
    with tempfile.TemporaryDirectory() as directory:
        # A second start that did not resume would stop at step 4 again.
        arguments = [f"--run-dir={directory}/run", *["--exit-interval=4"] * (len(starts) > 1)]
        for flags in starts[:-1]:
            launch(ranks, gpus, STOPPED, *arguments, *flags)
        return re.search(r"weights digest: (\w+)", launch(ranks, gpus, 0, *arguments, *starts[-1]))[1]


def main(gpus):
    jobs = {
        "one rank": (1, 1, []),
        "one rank, resumed sharded": (1, 1, [], ["--shard"]),
        "two ranks, resumed": (2, 1, [], []),
    }
    if gpus > 1:
        jobs["two GPUs, sharded and then not"] = 2, 2, ["--shard"], []
    with ThreadPoolExecutor() as pool:
        digests = list(pool.map(lambda job: final_weights(*job), jobs.values()))
    for title, digest in zip(jobs, digests, strict=True):
        print(f"  {title:<32}{digest}")
    if len(set(digests)) != 1:
        sys.exit("the weights differ")


if __name__ == "__main__":
    main(int(sys.argv[1]))
