"""The scenarios of test_silent_ranks.py. All run at once, on forked ranks, so that torch is imported once."""

import json
import logging.handlers
import multiprocessing
import os
import signal
import sys
import time

import torch
import torch.distributed as dist

import rankwise as rw
from rankwise.torch import distributed
from rankwise.torch.distributed import rendezvous
from rankwise.torch.transport import process_group_comm

TIMEOUT_S = 8
FORK = multiprocessing.get_context("fork")


def freeze(*_, **__):
    os.kill(os.getpid(), signal.SIGSTOP)


def join():
    distributed.init_process_group("gloo", TIMEOUT_S)
    return process_group_comm(TIMEOUT_S)


def add_up(number):
    distributed.init_process_group("gloo", 60)
    total = torch.tensor(number)
    dist.all_reduce(total)
    return total.item()


def rank_0_freezes_before_it_serves(rank):
    if rank == 0:
        freeze()
    join()


def rank_0_freezes_once_it_serves(rank):
    if rank == 0:
        rendezvous.call_roll = freeze
    else:
        time.sleep(1)
    join()


def rank_0_freezes_while_connecting(rank):
    if rank == 0:
        dist.init_process_group = freeze
    join()


def rank_0_freezes_before_the_second_group(rank):
    add_up(1)
    if rank == 0:
        freeze()
    join()


def rank_0_freezes_in_a_collective(rank, frozen=0):
    with join() as comm:
        comm.barrier()
        if rank == frozen:
            freeze()
        comm.barrier()


def rank_0_freezes_before_closing(rank):
    warnings = logging.handlers.BufferingHandler(10)
    logging.getLogger("rankwise").addHandler(warnings)
    with join() as comm:
        comm.barrier()
        if rank == 0:
            freeze()
    dist.destroy_process_group()
    return " ".join(record.getMessage() for record in warnings.buffer)


def rank_1_freezes_before_joining(rank):
    if rank == 1:
        freeze()
    distributed.init_process_group("gloo", TIMEOUT_S + 3 * (rank == 0))  # The store outlasts the rest.


def rank_1_freezes_in_a_collective(rank):
    rank_0_freezes_in_a_collective(rank, frozen=1)


def restarts(rank):
    """As under two of torchrun's agents, of which only the second has counted a failure."""
    if rank == 0:
        agent = dist.TCPStore(
            "127.0.0.1", int(os.environ["MASTER_PORT"]), is_master=True, wait_for_workers=False
        )
    os.environ.update(TORCHELASTIC_RUN_ID="job", TORCHELASTIC_USE_AGENT_STORE="True")
    for attempt in range(3):
        os.environ["TORCHELASTIC_RESTART_COUNT"] = str(attempt * rank)
        time.sleep(0.3 * (attempt % 2 == rank))
        total = add_up(rank + 1)
        dist.destroy_process_group()
    if rank == 0:
        agent.wait(["done"])
    else:
        dist.TCPStore("127.0.0.1", int(os.environ["MASTER_PORT"])).set("done", "yes")
    return total


def one_group_after_another(rank):
    total = 0
    for _ in range(3):
        total += add_up(1)
        time.sleep(0.3 * (rank == 0))
        dist.destroy_process_group()
    return total


def wrong_interface(rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "missing0"
    join()


# Each with its number of ranks, and the one that never answers.
SCENARIOS = {
    rank_0_freezes_before_it_serves: (3, 0),
    rank_0_freezes_once_it_serves: (3, 0),
    rank_0_freezes_while_connecting: (3, 0),
    rank_0_freezes_before_the_second_group: (3, 0),
    rank_0_freezes_in_a_collective: (3, 0),
    rank_0_freezes_before_closing: (3, 0),
    rank_1_freezes_before_joining: (4, 1),
    rank_1_freezes_in_a_collective: (4, 1),
    restarts: (2, None),
    one_group_after_another: (2, None),
    wrong_interface: (2, None),
}


def act(scenario, rank, size, port, answers):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    try:
        answer = scenario(rank)
    except Exception as error:
        answer = str(error) if isinstance(error, rw.Error) else f"a foreign {type(error).__name__}"
    answers.put((scenario.__name__, rank, answer))


def main():
    ports = list(map(int, sys.argv[1:]))[: len(SCENARIOS)]
    answers, ranks = FORK.Queue(), []
    for (scenario, (size, _)), port in zip(SCENARIOS.items(), ports, strict=True):
        ranks += [
            FORK.Process(target=act, args=(scenario, rank, size, port, answers)) for rank in range(size)
        ]
    said = {scenario.__name__: {} for scenario in SCENARIOS}
    try:
        for process in ranks:
            process.start()
        for _ in range(sum(size - (frozen is not None) for size, frozen in SCENARIOS.values())):
            name, rank, answer = answers.get(timeout=10 * TIMEOUT_S)
            said[name][rank] = answer
    finally:
        for process in ranks:
            process.kill()
        print(json.dumps(said, indent=1))


main()
