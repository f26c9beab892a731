/** @file
 *  Collectives between ranks.
 *
 *  A transport only moves bytes between pairs of ranks. Every collective is built over that in the library,
 *  so no engine's choice of algorithm can change a result.
 *
 *  Every rank of a communicator makes the same collective calls in the same order. Each call first checks
 *  that, and that sizes agree, so a mistake is an error on every rank and not a hang. `what` names the
 *  purpose of a call, such as "saving step 120", for that check and for messages. Every wait has a deadline.
 *  A communicator and its groups are for one thread at a time. */
#ifndef RANKWISE_COMM_H
#define RANKWISE_COMM_H

#include <rankwise/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Bytes on their way to or from one other rank. */
typedef struct rw_message {
    int peer;
    void *data;
    size_t bytes; /**< Never 0, and never more than RW_MESSAGE_MAX_BYTES. */
} rw_message;
#define RW_MESSAGE_MAX_BYTES ((size_t)1 << 30)

/** The table of functions that an engine fills in: MPI, torch.distributed, or one of the caller's. */
typedef struct rw_transport {
    size_t struct_size;
    const char *name; /**< Such as "openmpi". Must outlive the communicator. */
    int rank, size;
    size_t slice_bytes; /**< The message size that suits long transfers, the same on every rank; or 0. */
    void *context;
    /** Starts every send and receive, and waits for all. Messages between two ranks arrive in order.
     *  On failure, points `*error` at a message that lasts until the next call; RW_ERR_TIMEOUT's should name
     *  the peers that did not answer. RW_ERR_STATE means that another rank has abandoned the job.
     *  After a failure only `abandon` and `close` are called. */
    rw_status (*exchange)(void *context, const rw_message *sends, size_t send_count,
                          const rw_message *receives, size_t receive_count, int64_t timeout_ms,
                          const char **error);
    /** Makes the other ranks' exchanges fail with `reason`, without waiting for them. May be NULL. */
    void (*abandon)(void *context, const char *reason);
    /** The last call. `together` says that every rank is known to be closing too. May be NULL. */
    void (*close)(void *context, bool together);
} rw_transport;

typedef struct rw_comm rw_comm;

typedef struct rw_comm_options {
    size_t struct_size;
    /** The deadline of each wait. 0 selects RANKWISE_TIMEOUT (in seconds), or else 30 minutes. */
    int64_t timeout_ms;
    /** Copied, and closed by us, on failure too.
     *  NULL asks the launcher: one process needs nothing, and several load the MPI plug-in. */
    const rw_transport *transport;
    /** Copied. The source of the tree sum's buffers; NULL is the C heap. */
    const rw_allocator *allocator;
} rw_comm_options;
#define RW_COMM_OPTIONS_INIT RW_INIT(rw_comm_options)

/** Joins the job's ranks. `options` may be NULL. Collective. */
RW_API RW_NODISCARD rw_status rw_comm_create(const rw_comm_options *options, rw_comm **out);

/** The file of the MPI plug-in "openmpi" or "mpich", for rw_free(); RW_ERR_NOT_FOUND if it was not built.
 *  Plug-ins are looked for in RANKWISE_PLUGIN_DIR, and then beside the library. Nothing is loaded. */
RW_API RW_NODISCARD rw_status rw_comm_find_plugin(const char *name, char **path);

/** A communicator of this process alone, whatever launched it. */
RW_API RW_NODISCARD rw_status rw_comm_create_single(rw_comm **out);

/** A communicator over some of `parent`'s ranks, the caller's among them, numbered in the order given.
 *  Not collective. Destroy it before its parent. */
RW_API RW_NODISCARD rw_status rw_comm_create_group(rw_comm *parent, const int *ranks, int count,
                                                   rw_comm **out);

/** Leaves the job, but keeps the handle; every later collective fails. It returns only when every rank has
 *  called it, so no rank exits, and has the launcher kill the rest, while another is still saving.
 *  Collective, except for a group, after a failed wait, in a forked child, or a second time. */
RW_API void rw_comm_close(rw_comm *comm);

/** rw_comm_close(), and then frees the handle. */
RW_API void rw_comm_destroy(rw_comm *comm);

/** Leaves the job after a failure that the other ranks do not know of: their waits end with `reason`,
 *  and every later collective here fails. Not collective. */
RW_API void rw_comm_abandon(rw_comm *comm, const char *reason);

/** For a program that is giving up after rw_last_error(). Abandons the job unless all ranks share that
 *  failure, and returns whether this rank should print it, so that the user reads it once. Pass NULL if
 *  rw_comm_create() itself failed: a node's first rank then prints, and the others wait a second for it. */
RW_API bool rw_comm_give_up(rw_comm *comm);

RW_API int rw_comm_rank(const rw_comm *comm);
RW_API int rw_comm_size(const rw_comm *comm);

/** The deadline of each wait, which a communicator shares with its groups. Setting it is not collective. */
RW_API int64_t rw_comm_timeout_ms(const rw_comm *comm);
RW_API RW_NODISCARD rw_status rw_comm_set_timeout_ms(rw_comm *comm, int64_t timeout_ms);

/** "single", or the transport's name. */
RW_API const char *rw_comm_name(const rw_comm *comm);

/** Collective. */
RW_API RW_NODISCARD rw_status rw_comm_barrier(rw_comm *comm, const char *what);

/** Shares the outcome of local work. If `local` is a failure on any rank, every rank returns the lowest such
 *  rank's status, with its rw_last_error() and the numbers of the ranks that failed. Collective. */
RW_API RW_NODISCARD rw_status rw_comm_agree(rw_comm *comm, const char *what, rw_status local);

/** Replaces `*flags` with the bitwise or of every rank's, in one 8-byte all-reduce. Collective. */
RW_API RW_NODISCARD rw_status rw_comm_any(rw_comm *comm, const char *what, uint8_t *flags);

/** Copies `root`'s bytes to every rank. Collective. */
RW_API RW_NODISCARD rw_status rw_comm_broadcast(rw_comm *comm, const char *what, int root, void *data,
                                                size_t bytes);

/** Fills `all`, which has room for `bytes` from each rank, in rank order. Collective. */
RW_API RW_NODISCARD rw_status rw_comm_allgather(rw_comm *comm, const char *what, const void *mine,
                                                size_t bytes, void *all);

/** One rank's bytes. A NUL follows them, so that text can be used as it is. */
typedef struct rw_blob {
    const void *data;
    size_t bytes;
} rw_blob;
#define RW_EVERY_RANK (-1)

/** Gathers bytes whose length differs by rank, to `root` or to RW_EVERY_RANK. There `*blobs` has one entry
 *  a rank, in one allocation for rw_free(); elsewhere it is NULL. Collective. */
RW_API RW_NODISCARD rw_status rw_comm_gather(rw_comm *comm, const char *what, int root, const void *mine,
                                             size_t bytes, rw_blob **blobs);

#ifdef __cplusplus
}
#endif

/** ### MPI plug-ins
 *
 *  The plug-in that matches the launcher is loaded at run time, so the library itself links no MPI.
 *  RANKWISE_MPI_PLUGIN, which is `openmpi`, `mpich` or a file, replaces that choice. A plug-in for the
 *  wrong MPI is an error, also where MPI would quietly start many worlds of one rank. Waits poll, then
 *  yield, then sleep, so ranks may outnumber cores.
 *
 *  The plug-ins of a Python wheel link no MPI either. They open libmpi.so.40 for Open MPI, and libmpi.so.12,
 *  libmpich.so.12 or libmpi_cray.so.12 for MPICH's family, from LD_LIBRARY_PATH, the Python environment's
 *  lib/ or the system. They also know the name and folder of the MPI that the build found.
 *  RANKWISE_MPI_LIBRARY names a file to open instead.
 *
 *  Unless the program has started MPI, a thread of the plug-in starts it and ends it at exit. That thread
 *  is MPI's main one, at MPI_THREAD_SERIALIZED.
 */

/** ### Deadlines
 *
 *  The first rank to time out pings the others, and names up to 8 that do not answer within a second.
 *  Every rank that it can reach then fails with that message. A transport of your own names only the peer
 *  that was waited for, which may itself be waiting. These waits are special:
 *
 *  - `MPI_Init`: the deadline is the timeout. Passing it gives an error; MPI cannot say which rank is
 *    missing.
 *  - joining a PyTorch process group: the deadline is the timeout. Passing it gives an error that names
 *    the missing ranks.
 *  - torch's store, which lives in rank 0 or its torchrun: the deadline is 2 s more than the wait that
 *    uses it. Passing it gives an error that names rank 0.
 *  - closing the run: the deadline is the timeout. Passing it gives a warning that names the rank; under
 *    MPI the exit status is then a failure.
 *  - at exit under MPI, for the other ranks to exit: the deadline is the timeout. Passing it gives one
 *    line on standard error, and the exit status is a failure.
 *  - `MPI_Finalize`: the deadline is 60 s, or the timeout if that is less. Passing it gives one line on
 *    standard error.
 *
 *  After either of the last two, the process runs its exit handlers and ends without finalising MPI. The
 *  launcher may then kill the other ranks, so a rank that has given up on another exits 1 in place of 0.
 *  The timeout must exceed any work that one rank does alone after training. MPICH 4.0 over UCX's TCP
 *  transport can hang in `MPI_Finalize`; the run has saved by then, and `rankwise status` says how it
 *  ended. A program that starts MPI itself keeps both calls, with no deadline.
 *
 *  A collective that fails takes 256 bytes on every rank for each rank of the job.
 */

#endif
