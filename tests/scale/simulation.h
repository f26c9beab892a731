/* A job of any size in one thread: each rank is a coroutine, over a transport that counts what it moves. */
#ifndef TESTS_SCALE_SIMULATION_H
#define TESTS_SCALE_SIMULATION_H

#include "ranks.h"

/* What one rank has sent and received, or the most of each over all ranks. */
typedef struct traffic {
    uint64_t exchanges, sent_messages, received_messages, sent_bytes, received_bytes;
    uint64_t peers;        /* Distinct ranks that it sent to. */
    uint64_t buffer_bytes; /* Held from the communicator's allocator. */
} traffic;

typedef struct simulation {
    int ranks;
    testing_rank_body body;
    void *context;
    bool hollow; /* Buffers are simulation_hollow_memory(). */
} simulation;

/* Returns the first failure of a rank, with its message as rw_last_error(). `most` may be NULL. */
rw_status simulation_run(simulation job, traffic *most);

/* For a body: forgets this rank's traffic so far. */
void simulation_restart_count(void);

/* A GiB of addresses that nothing may touch. Messages from there are matched and counted, but not copied. */
void *simulation_hollow_memory(void);

#endif
