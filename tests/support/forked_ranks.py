"""Runs a script on several ranks, with torchrun's variables, but pays for its imports only once.

forked_ranks.py RANKS PORT PYTHON SCRIPT [ARGUMENT...]

The script is imported before the ranks are forked, so its work must be under `if __name__ == "__main__"`. The ranks
share a hash seed and their addresses, which hides some faults: keep a real launcher's test of each promise too.
"""

import gc
import importlib
import os
import runpy
import signal
import sys

ranks, port, _, script = sys.argv[1:5]
del sys.argv[:4]
sys.path[0] = os.path.dirname(script)
os.environ.update(WORLD_SIZE=ranks, LOCAL_WORLD_SIZE=ranks, MASTER_ADDR="127.0.0.1", MASTER_PORT=port)

# Collections slow the imports down, and would copy the shared pages into each rank.
gc.disable()
runpy.run_path(script)
importlib.import_module("torch._dynamo")  # Every optimizer and every Run imports it.
gc.freeze()
gc.enable()

running = set()
for rank in range(int(ranks)):
    if (child := os.fork()) == 0:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
        runpy.run_path(script, run_name="__main__")
        sys.exit()
    running.add(child)

while running:
    child, status = os.wait()
    running.discard(child)
    if status != 0:
        for other in running:
            os.kill(other, signal.SIGKILL)
        sys.exit(f"a rank ended with status {os.waitstatus_to_exitcode(status)}")
