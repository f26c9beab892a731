"""For scripts/test-gpu: the GPT-2 example ends on the same weights whole, resumed, and on ranks that share a GPU."""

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


def launch(ranks, expected_status, *arguments):
    """Rank 0's output. The ranks are started directly, since torchrun does not pass on their status."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    place = {"WORLD_SIZE": str(ranks), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    options = "--data", EXAMPLE, "--train-iters=6", "--global-batch-size=10", "--timeout=200"

    def run(rank):
        variables = {**place, "RANK": str(rank), "LOCAL_RANK": str(rank), "CUDA_VISIBLE_DEVICES": first_gpu}
        command = sys.executable, EXAMPLE, *options, *arguments
        return subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True, check=False
        )

    with ThreadPoolExecutor(ranks) as pool:
        results = list(pool.map(run, range(ranks)))
    report = "\n".join(f"exit {done.returncode}\n{done.stdout}{done.stderr}" for done in results)
    assert all(done.returncode == expected_status for done in results), report
    return results[0].stdout


def final_weights(ranks, stops):
    with tempfile.TemporaryDirectory() as directory:
        # A second start that did not resume would stop at step 4 again.
        arguments = [f"--run-dir={directory}/run", *["--exit-interval=4"] * stops]
        if stops:
            launch(ranks, STOPPED, *arguments)
        return re.search(r"weights digest: (\w+)", launch(ranks, 0, *arguments))[1]


def main():
    titles = "one rank", "one rank, resumed", "two ranks, resumed"
    with ThreadPoolExecutor() as pool:
        digests = list(pool.map(final_weights, [1, 1, 2], [False, True, True]))
    for title, digest in zip(titles, digests, strict=True):
        print(f"  {title:<32}{digest}")
    if len(set(digests)) != 1:
        sys.exit("the weights differ")


if __name__ == "__main__":
    main()
