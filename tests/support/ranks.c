#include "ranks.h"

#include "testing.h"

#include <pthread.h>
#include <stdio.h>
#include <time.h>

typedef struct letter {
    struct letter *next;
    size_t bytes;
    char data[];
} letter;

typedef struct world {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    letter *queues[TESTING_MAX_RANKS][TESTING_MAX_RANKS]; /* [to][from] */
    char abandoned[2100];
    int size;
    testing_rank_body body;
    void *context;
} world;

typedef struct member {
    world *shared;
    int rank;
    pthread_t thread;
    char error[64];
    testing_outcome outcome;
} member;

static void post(member *self, const rw_message *message)
{
    letter *sent = malloc(sizeof *sent + message->bytes);
    if (!sent)
        abort();
    sent->next = NULL;
    sent->bytes = message->bytes;
    memcpy(sent->data, message->data, message->bytes);
    letter **end = &self->shared->queues[message->peer][self->rank];
    while (*end)
        end = &(*end)->next;
    *end = sent;
}

static rw_status collect(member *self, const rw_message *message, const struct timespec *deadline,
                         const char **error)
{
    world *shared = self->shared;
    letter **queue = &shared->queues[self->rank][message->peer];
    while (!*queue) {
        if (shared->abandoned[0]) {
            *error = shared->abandoned;
            return RW_ERR_STATE;
        }
        if (pthread_cond_timedwait(&shared->changed, &shared->lock, deadline) != 0) {
            snprintf(self->error, sizeof self->error, "no answer from rank %d", message->peer);
            *error = self->error;
            return RW_ERR_TIMEOUT;
        }
    }
    letter *first = *queue;
    if (first->bytes != message->bytes) {
        *error = "a message has the wrong length";
        return RW_ERR_COMM;
    }
    memcpy(message->data, first->data, first->bytes);
    *queue = first->next;
    free(first);
    return RW_OK;
}

static rw_status exchange(void *context, const rw_message *sends, size_t send_count,
                          const rw_message *receives, size_t receive_count, int64_t timeout_ms,
                          const char **error)
{
    member *self = context;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    int64_t nanoseconds = deadline.tv_nsec + timeout_ms * 1000000;
    deadline = (struct timespec){deadline.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};

    pthread_mutex_lock(&self->shared->lock);
    for (size_t i = 0; i < send_count; i++)
        post(self, &sends[i]);
    pthread_cond_broadcast(&self->shared->changed);
    rw_status status = RW_OK;
    for (size_t i = 0; i < receive_count && status == RW_OK; i++)
        status = collect(self, &receives[i], &deadline, error);
    pthread_mutex_unlock(&self->shared->lock);
    return status;
}

static void abandon(void *context, const char *reason)
{
    member *self = context;
    world *shared = self->shared;
    pthread_mutex_lock(&shared->lock);
    if (!shared->abandoned[0])
        snprintf(shared->abandoned, sizeof shared->abandoned, "rank %d failed: %s", self->rank, reason);
    pthread_cond_broadcast(&shared->changed);
    pthread_mutex_unlock(&shared->lock);
}

static void *run_member(void *argument)
{
    member *self = argument;
    /* Small slices make short tensors take several rounds. */
    rw_transport transport = {.struct_size = sizeof transport,
                              .name = "threads",
                              .rank = self->rank,
                              .size = self->shared->size,
                              .slice_bytes = 4096,
                              .context = self,
                              .exchange = exchange,
                              .abandon = abandon};
    rw_comm_options options = RW_COMM_OPTIONS_INIT;
    options.transport = &transport;
    options.timeout_ms = getenv("RANKWISE_TIMEOUT") ? 0 : 120000;
    rw_comm *comm;
    rw_status status = rw_comm_create(&options, &comm);
    if (status == RW_OK)
        status = self->shared->body(comm, self->shared->context);
    self->outcome.status = status;
    snprintf(self->outcome.error, sizeof self->outcome.error, "%s", status == RW_OK ? "" : rw_last_error());
    rw_comm_destroy(comm);
    return NULL;
}

rw_status testing_run_ranks(int size, testing_rank_body body, void *context, testing_outcome *outcomes)
{
    assert_true(size >= 1 && size <= TESTING_MAX_RANKS);
    world shared = {.lock = PTHREAD_MUTEX_INITIALIZER,
                    .changed = PTHREAD_COND_INITIALIZER,
                    .size = size,
                    .body = body,
                    .context = context};
    member members[TESTING_MAX_RANKS];
    for (int rank = 0; rank < size; rank++) {
        members[rank] = (member){.shared = &shared, .rank = rank};
        assert_int_equal(pthread_create(&members[rank].thread, NULL, run_member, &members[rank]), 0);
    }
    for (int rank = 0; rank < size; rank++)
        pthread_join(members[rank].thread, NULL);

    rw_status status = RW_OK;
    for (int rank = size - 1; rank >= 0; rank--) {
        if (outcomes)
            outcomes[rank] = members[rank].outcome;
        if (members[rank].outcome.status != RW_OK)
            status = rw_set_error(members[rank].outcome.status, members[rank].outcome.error);
        for (int from = 0; from < size; from++) {
            for (letter *unread = shared.queues[rank][from], *next; unread; unread = next) {
                next = unread->next;
                free(unread);
            }
        }
    }
    return status;
}
