"""Threads as ranks, over a transport of queues."""

import queue
from concurrent.futures import ThreadPoolExecutor

from rankwise.comm import Comm
from rankwise.errors import StateError


class QueueTransport:
    name, slice_bytes = "queues", 4096

    def __init__(self, rank, queues):
        self.rank, self.size, self.queues = rank, len(queues), queues

    def exchange(self, sends, receives, timeout_s):
        for peer, memory in sends:
            self.queues[self.rank][peer].put(bytes(memory))
        for peer, memory in receives:
            try:
                message = self.queues[peer][self.rank].get(timeout=timeout_s)
            except queue.Empty:
                raise TimeoutError(f"no answer from rank {peer}") from None
            if isinstance(message, str):
                raise StateError(message)
            memory[:] = message

    def abandon(self, reason):
        for outbox in self.queues[self.rank]:
            outbox.put(reason)

    def close(self, together):
        pass


def on_ranks(size, body):
    """What `body(comm)` returns, or raises, on each rank."""
    queues = [[queue.SimpleQueue() for _ in range(size)] for _ in range(size)]

    def play(rank):
        try:
            with Comm(QueueTransport(rank, queues), timeout_s=60) as comm:
                return body(comm)
        except Exception as error:
            return error

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(play, range(size)))
