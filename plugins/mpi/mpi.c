/* The MPI transport: one source, built once for each family of MPI, since their binary interfaces differ.
 * Only non-blocking calls are used. MPI's own waits spin, which is a thousand times slower where ranks
 * outnumber cores, and they have no deadline. */
#include "library.h"
#include "lifetime.h"

#include <rankwise/plugin.h>

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#ifdef OPEN_MPI
#define FAMILY "openmpi"
#else
#define FAMILY "mpich"
#endif

enum {
    TAG_DATA = 1,
    TAG_ABANDON = 2,
    TAG_ROLL_CALL = 3,
    TAG_PRESENT = 4,
    SPIN_NS = 2000,
    YIELD_NS = 1000000,
    LONGEST_SLEEP_NS = 250000,
    ABANDON_WAIT_MS = 200,
    ROLL_CALL_MS = 1000,
    STAGGER_MS = 20,
    /* A longer gap between two polls means that this process was suspended, probably with its whole job. */
    LONGEST_GAP_NS = 2000000000,
    LISTED_PEERS = 8,
    /* With the slice that it is added to, this stays in a core's own cache. */
    SLICE_BYTES = 256 * 1024,
};

typedef struct channel {
    MPI_Comm comm;
    int rank, size;
    MPI_Request *requests;
    size_t capacity;
    int64_t timeout_ms; /* The latest exchange's. */
    bool leaving;       /* Some rank has told all the others that the job is over. */
    char reason[1024];
    char error[1200];
} channel;

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static rw_status fail_mpi(channel *self, int code)
{
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(code, text, &length);
    snprintf(self->error, sizeof self->error, "MPI failed: %.1000s", text);
    return RW_ERR_COMM;
}

static bool hears_abandon(channel *self)
{
    int arrived = 0;
    MPI_Status from;
    if (self->leaving ||
        MPI_Iprobe(MPI_ANY_SOURCE, TAG_ABANDON, self->comm, &arrived, &from) != MPI_SUCCESS || !arrived)
        return false;
    self->leaving = true;
    MPI_Recv(self->reason, sizeof self->reason, MPI_BYTE, from.MPI_SOURCE, TAG_ABANDON, self->comm,
             MPI_STATUS_IGNORE);
    snprintf(self->error, sizeof self->error, "rank %d failed: %.1023s", from.MPI_SOURCE, self->reason);
    return true;
}

static void send_token(channel *self, int peer, int tag)
{
    MPI_Request request;
    if (MPI_Isend(NULL, 0, MPI_BYTE, peer, tag, self->comm, &request) == MPI_SUCCESS)
        MPI_Request_free(&request);
} /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker): the request is freed. */

/* The sender, or -1 if none has come. */
static int receive_token(channel *self, int tag)
{
    int arrived = 0;
    MPI_Status from;
    if (self->leaving || MPI_Iprobe(MPI_ANY_SOURCE, tag, self->comm, &arrived, &from) != MPI_SUCCESS ||
        !arrived)
        return -1;
    MPI_Recv(NULL, 0, MPI_BYTE, from.MPI_SOURCE, tag, self->comm, MPI_STATUS_IGNORE);
    return from.MPI_SOURCE;
}

static bool answers_roll_call(channel *self)
{
    int caller = receive_token(self, TAG_ROLL_CALL);
    if (caller >= 0)
        send_token(self, caller, TAG_PRESENT);
    return caller >= 0;
}

/* Polls, then yields, then sleeps. A request that has finished is left as MPI_REQUEST_NULL. */
static rw_status wait_for_all(channel *self, MPI_Request *requests, size_t count, int64_t timeout_ms)
{
    int64_t polled_ns = now_ns(), waited_ns = 0;
    for (size_t next = 0; next < count;) {
        int done = 0;
        int code = MPI_Test(&requests[next], &done, MPI_STATUS_IGNORE);
        if (code != MPI_SUCCESS)
            return fail_mpi(self, code);
        if (done) {
            next++;
            continue;
        }
        int64_t gap_ns = now_ns() - polled_ns;
        polled_ns += gap_ns;
        waited_ns += gap_ns < LONGEST_GAP_NS ? gap_ns : LONGEST_GAP_NS;
        if (waited_ns < SPIN_NS)
            continue;
        if (waited_ns < YIELD_NS) {
            sched_yield();
            continue;
        }
        if (hears_abandon(self))
            return RW_ERR_STATE;
        /* The caller will soon say who is missing, so there is no need for a second roll call. */
        if (answers_roll_call(self) && timeout_ms < waited_ns / 1000000 + 2 * ROLL_CALL_MS)
            timeout_ms = waited_ns / 1000000 + 2 * ROLL_CALL_MS;
        if (waited_ns / 1000000 >= timeout_ms)
            return RW_ERR_TIMEOUT;
        int64_t sleep_ns = waited_ns / 32 < LONGEST_SLEEP_NS ? waited_ns / 32 : LONGEST_SLEEP_NS;
        nanosleep(&(struct timespec){.tv_nsec = sleep_ns}, NULL);
    }
    return RW_OK;
}

static bool reserve_requests(channel *self, size_t count)
{
    if (count <= self->capacity)
        return true;
    MPI_Request *requests = realloc(self->requests, count * sizeof(MPI_Request));
    if (!requests)
        return false;
    self->requests = requests;
    self->capacity = count;
    return true;
}

/* Marks the ranks that are not waiting as we are, and counts them. Gives -1 if another rank reports first. */
static int call_roll(channel *self, bool *missing)
{
    int count = self->size - 1;
    for (int peer = 0; peer < self->size; peer++) {
        missing[peer] = peer != self->rank;
        if (missing[peer])
            send_token(self, peer, TAG_ROLL_CALL);
    }
    for (int64_t start_ns = now_ns(); count > 0 && (now_ns() - start_ns) / 1000000 < ROLL_CALL_MS;) {
        if (hears_abandon(self))
            return -1;
        int peer = receive_token(self, TAG_PRESENT);
        if (peer >= 0) {
            count -= missing[peer];
            missing[peer] = false;
        } else if (!answers_roll_call(self)) {
            nanosleep(&(struct timespec){.tv_nsec = LONGEST_SLEEP_NS}, NULL);
        }
    }
    return count;
}

/* The requests are the receives', then the sends'. */
static int mark_silent_peers(channel *self, const rw_message *sends, size_t send_count,
                             const rw_message *receives, size_t receive_count, bool *silent)
{
    int count = 0;
    for (size_t i = 0; i < receive_count + send_count; i++) {
        int peer = i < receive_count ? receives[i].peer : sends[i - receive_count].peer;
        int done = 0;
        MPI_Test(&self->requests[i], &done, MPI_STATUS_IGNORE);
        count += !done && !silent[peer];
        silent[peer] |= !done;
    }
    return count;
}

static void name_ranks(channel *self, const bool *named, int count, const char *remark)
{
    char list[LISTED_PEERS * 16 + 32] = "";
    size_t length = 0;
    for (int rank = 0, listed = 0; rank < self->size && listed < count && listed < LISTED_PEERS; rank++) {
        if (named[rank])
            length +=
                (size_t)snprintf(list + length, sizeof list - length, "%s %d", listed++ ? "," : "", rank);
    }
    if (count > LISTED_PEERS)
        snprintf(list + length, sizeof list - length, " and %d more", count - LISTED_PEERS);
    snprintf(self->error, sizeof self->error, "no answer %s%s%s",
             count == 0   ? "in time"
             : count == 1 ? "from rank"
                          : "from ranks",
             list, remark);
}

/* The peer that we wait for may only be waiting for another, so with more than two ranks all are asked. */
static rw_status explain_timeout(channel *self, const rw_message *sends, size_t send_count,
                                 const rw_message *receives, size_t receive_count)
{
    bool *named = calloc((size_t)self->size, sizeof *named);
    int count = named && self->size > 2 ? call_roll(self, named) : 0;
    bool all_present = named && self->size > 2 && count == 0;
    if (named && count == 0)
        count = mark_silent_peers(self, sends, send_count, receives, receive_count, named);
    if (count >= 0)
        name_ranks(self, named, count,
                   all_present ? ", though every rank is alive and waiting for another" : "");
    free(named);
    return count < 0 ? RW_ERR_STATE : RW_ERR_TIMEOUT;
}

/* Low ranks pass their deadline first, so that a few call the roll and not all at once. */
static int64_t stagger_ms(const channel *self)
{
    int64_t delay_ms = 0;
    for (int rank = self->rank; rank > 0; rank /= 2)
        delay_ms += STAGGER_MS;
    return delay_ms;
}

static rw_status exchange(void *context, const rw_message *sends, size_t send_count,
                          const rw_message *receives, size_t receive_count, int64_t timeout_ms,
                          const char **error)
{
    channel *self = context;
    self->timeout_ms = timeout_ms;
    if (!reserve_requests(self, send_count + receive_count)) {
        *error = "out of memory for MPI requests";
        return RW_ERR_NOMEM;
    }
    size_t posted = 0;
    int code = MPI_SUCCESS;
    for (size_t i = 0; i < receive_count && code == MPI_SUCCESS; i++)
        code = MPI_Irecv(receives[i].data, (int)receives[i].bytes, MPI_BYTE, receives[i].peer, TAG_DATA,
                         self->comm, &self->requests[posted++]);
    for (size_t i = 0; i < send_count && code == MPI_SUCCESS; i++)
        code = MPI_Isend(sends[i].data, (int)sends[i].bytes, MPI_BYTE, sends[i].peer, TAG_DATA, self->comm,
                         &self->requests[posted++]);
    *error = self->error;
    if (code != MPI_SUCCESS)
        return fail_mpi(self, code);

    rw_status status = wait_for_all(self, self->requests, posted, timeout_ms + stagger_ms(self));
    if (status == RW_ERR_TIMEOUT)
        status = explain_timeout(self, sends, send_count, receives, receive_count);
    if (status != RW_OK)
        rwi_mpi_note_parting();
    /* The buffers are about to be someone else's. */
    for (size_t i = 0; status != RW_OK && i < receive_count; i++) {
        if (self->requests[i] != MPI_REQUEST_NULL)
            MPI_Cancel(&self->requests[i]);
    }
    return status;
}

static void abandon(void *context, const char *reason)
{
    channel *self = context;
    if (self->leaving || !reserve_requests(self, (size_t)self->size))
        return;
    self->leaving = true;
    snprintf(self->reason, sizeof self->reason, "%s", reason);
    size_t posted = 0;
    for (int peer = 0; peer < self->size; peer++) {
        if (peer != self->rank && MPI_Isend(self->reason, sizeof self->reason, MPI_BYTE, peer, TAG_ABANDON,
                                            self->comm, &self->requests[posted]) == MPI_SUCCESS)
            posted++;
    }
    /* A rank that misses this still has its deadline. */
    wait_for_all(self, self->requests, posted, ABANDON_WAIT_MS);
}

static void close_channel(void *context, bool together)
{
    channel *self = context;
    /* Unfinished requests may still point into the channel, so it has to stay. */
    if (!together)
        return;
    MPI_Comm_free(&self->comm);
    rwi_mpi_settle(self->timeout_ms);
    free(self->requests);
    free(self);
}

static rw_status open_channel(int64_t timeout_ms, rw_transport *out, const char **error)
{
    rw_status status = rwi_mpi_load(error);
    if (status == RW_OK)
        status = rwi_mpi_start(timeout_ms, error);
    if (status != RW_OK)
        return status;
    rwi_mpi_unsettle();
    channel *self = calloc(1, sizeof *self);
    if (!self || !reserve_requests(self, 1)) {
        free(self);
        *error = "out of memory";
        return RW_ERR_NOMEM;
    }
    *out = (rw_transport){.struct_size = sizeof *out,
                          .name = FAMILY,
                          .slice_bytes = SLICE_BYTES,
                          .context = self,
                          .exchange = exchange,
                          .abandon = abandon,
                          .close = close_channel};

    /* A copy of the world keeps our messages apart from the program's own. It cannot be probed until whole.
     */
    self->leaving = true;
    int code = MPI_Comm_idup(MPI_COMM_WORLD, &self->comm, self->requests);
    status = code == MPI_SUCCESS ? wait_for_all(self, self->requests, 1, timeout_ms) : fail_mpi(self, code);
    if (status != RW_OK) {
        *error = status == RW_ERR_TIMEOUT ? "not every rank joined before the deadline" : self->error;
        return status;
    }
    self->leaving = false;
    MPI_Comm_set_errhandler(self->comm, MPI_ERRORS_RETURN);
    MPI_Comm_rank(self->comm, &self->rank);
    MPI_Comm_size(self->comm, &self->size);
    out->rank = self->rank;
    out->size = self->size;
    return RW_OK;
}

RW_API const rw_plugin rw_transport_plugin = {RW_PLUGIN_ABI, FAMILY, open_channel};
