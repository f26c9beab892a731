/* A communicator's insides, and the unchecked steps that collectives are made of. */
#ifndef RWI_COMM_COMM_H
#define RWI_COMM_COMM_H

#include "base/error.h"

#include <rankwise/comm.h>

#include <stdatomic.h>
#include <sys/types.h>

/* Memory from an allocator. */
typedef struct rwi_block {
    char *memory;
    size_t bytes;
} rwi_block;

/* What a communicator shares with its groups. */
typedef struct rwi_link {
    rw_transport transport;
    rw_allocator allocator;
    rwi_block spare; /* The inbox that sums which free their buffers pass from one to the next. */
    int64_t timeout_ms;
    rw_message *messages; /* One exchange's, as the transport sees them. */
    size_t message_capacity;
    rw_status broken; /* Once ranks may be out of step, every call fails with this. */
    char reason[RWI_MESSAGE_BYTES];
    char shared_error[RWI_MESSAGE_BYTES]; /* The latest failure that every rank of the job was told of. */
    bool abandoned_by_another, closed;
    pid_t owner;
    /* For a watchdog's thread: exchanges begun, and the deadline of the one in progress or else 0. */
    _Atomic uint64_t exchanges;
    _Atomic int64_t waiting_ms;
} rwi_link;

struct rw_comm {
    rwi_link *link;
    int rank, size;
    int *members; /* A group's ranks in the transport's numbering; NULL for the whole job. */
    uint64_t id;  /* Tells one group's calls from another's. */
};

/* Messages may be empty or of any length here. A failure abandons the job. */
RW_NODISCARD rw_status rwi_comm_exchange(rw_comm *comm, const char *what, const rw_message *sends,
                                         size_t send_count, const rw_message *receives, size_t receive_count);

/* Abandons the job with rw_last_error(), after a local failure in mid-collective. Returns `status`. */
rw_status rwi_comm_break(rw_comm *comm, rw_status status);

/* Opens every collective, with one 8-byte all-reduce. Fails on all ranks if `local` is a failure on any, or
 * if their descriptions of the call differ. `flags`, which may be NULL, is or-ed across ranks. */
RW_NODISCARD rw_status rwi_comm_call(rw_comm *comm, rw_status local, uint8_t *flags, const char *format, ...)
    RWI_PRINTF(4);

/* Completes `all`, where each rank has filled its own block. Block r begins at offsets[r], or at
 * r * block_bytes if `offsets` is NULL. */
RW_NODISCARD rw_status rwi_comm_share_blocks(rw_comm *comm, const char *what, void *all,
                                             const size_t *offsets, size_t block_bytes);

RW_NODISCARD rw_status rwi_comm_spread(rw_comm *comm, const char *what, int root, void *data, size_t bytes);

/* Leaves the wrapping sums of every rank's words on rank 0. `spare` has room for as many. */
RW_NODISCARD rw_status rwi_comm_add_up(rw_comm *comm, const char *what, uint64_t *words, uint64_t *spare,
                                       size_t count);

/* The transport for the launcher that started this process. `exchange` is NULL for one process. */
RW_NODISCARD rw_status rwi_transport_for_launcher(int64_t timeout_ms, rw_transport *out);

#endif
