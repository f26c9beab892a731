/* Threads as ranks, over a transport of in-memory queues. */
#ifndef TESTING_RANKS_H
#define TESTING_RANKS_H

#include <rankwise/comm.h>

#define TESTING_MAX_RANKS 64

/* Runs on each rank's thread, where cmocka's assertions cannot be used: return a failure instead. */
typedef rw_status (*testing_rank_body)(rw_comm *comm, void *context);

typedef struct testing_outcome {
    rw_status status;
    char error[2048];
} testing_outcome;

/* Runs `body` on `size` ranks and returns the lowest failed rank's status, with its message as
 * rw_last_error(). `outcomes` is NULL or has one entry a rank. RANKWISE_TIMEOUT sets the deadline. */
rw_status testing_run_ranks(int size, testing_rank_body body, void *context, testing_outcome *outcomes);

/* For a body: fails the rank unless the condition holds. */
#define rank_expect(condition)                                                                               \
    do {                                                                                                     \
        if (!(condition))                                                                                    \
            return rw_set_error(RW_ERR_STATE, "expected " #condition);                                       \
    } while (0)

#endif
