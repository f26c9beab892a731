/* Communicators: their lifetime, and the one door to the transport. */
#include "comm/comm.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"

#include <rankwise/env.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#define DEFAULT_TIMEOUT_S 1800
#define MAX_TIMEOUT_S 1000000000

static rw_status resolve_timeout(int64_t *timeout_ms)
{
    if (*timeout_ms < 0 || *timeout_ms / 1000 > MAX_TIMEOUT_S)
        return rwi_fail(RW_ERR_INVALID, "timeout_ms is %" PRId64 "; give 1 to %d000, or 0 for the default",
                        *timeout_ms, MAX_TIMEOUT_S);
    if (*timeout_ms > 0)
        return RW_OK;
    const char *text = getenv("RANKWISE_TIMEOUT");
    double seconds = DEFAULT_TIMEOUT_S;
    if (text && *text) {
        char *end;
        seconds = strtod(text, &end);
        if (*end || !(seconds >= 0.001 && seconds <= MAX_TIMEOUT_S))
            return rwi_fail(RW_ERR_INVALID, "RANKWISE_TIMEOUT is \"%s\"; give seconds, such as 600", text);
    }
    *timeout_ms = (int64_t)(seconds * 1000);
    return RW_OK;
}

static rw_status check_transport(const rw_transport *transport)
{
    if (transport->size < 1 || transport->rank < 0 || transport->rank >= transport->size)
        return rwi_fail(RW_ERR_INVALID, "the transport is rank %d of %d; a rank must be below the size",
                        transport->rank, transport->size);
    if (!transport->name || (transport->size > 1 && !transport->exchange))
        return rwi_fail(RW_ERR_INVALID, "the transport needs a name and an exchange function");
    return RW_OK;
}

rw_status rw_comm_create(const rw_comm_options *options, rw_comm **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    rw_comm_options opts = RW_COMM_OPTIONS_INIT;
    RWI_TRY(rwi_copy_options(&opts, sizeof opts, options));
    rw_transport transport = {.struct_size = sizeof transport};
    RWI_TRY(rwi_copy_options(&transport, sizeof transport, opts.transport));

    rw_status status = resolve_timeout(&opts.timeout_ms);
    if (status == RW_OK)
        status = opts.transport ? check_transport(&transport)
                                : rwi_transport_for_launcher(opts.timeout_ms, &transport);
    rw_comm *comm = status == RW_OK ? rwi_calloc(1, sizeof *comm) : NULL;
    rwi_link *link = comm ? rwi_calloc(1, sizeof *link) : NULL;
    if (!link) {
        free(comm);
        if (transport.abandon)
            transport.abandon(transport.context, rw_last_error());
        if (transport.close)
            transport.close(transport.context, false);
        return status == RW_OK ? RW_ERR_NOMEM : status;
    }
    link->transport = transport;
    link->allocator = rwi_allocator_or_heap(opts.allocator);
    link->timeout_ms = opts.timeout_ms;
    link->owner = getpid();
    *comm = (rw_comm){.link = link, .rank = transport.rank, .size = transport.size};
    *out = comm;
    return RW_OK;
}

rw_status rw_comm_create_single(rw_comm **out)
{
    rw_transport single = {.struct_size = sizeof single, .name = "single", .size = 1};
    rw_comm_options options = RW_COMM_OPTIONS_INIT;
    options.transport = &single;
    return rw_comm_create(&options, out);
}

static int transport_rank(const rw_comm *comm, int rank)
{
    return comm->members ? comm->members[rank] : rank;
}

static rw_status fill_group(const rw_comm *parent, const int *ranks, bool *seen, rw_comm *group)
{
    for (int i = 0; i < group->size; i++) {
        if (ranks[i] < 0 || ranks[i] >= parent->size)
            return rwi_fail(RW_ERR_INVALID, "a group lists rank %d, but ranks run from 0 to %d", ranks[i],
                            parent->size - 1);
        if (seen[ranks[i]])
            return rwi_fail(RW_ERR_INVALID, "a group lists rank %d twice", ranks[i]);
        seen[ranks[i]] = true;
        group->members[i] = transport_rank(parent, ranks[i]);
        if (ranks[i] == parent->rank)
            group->rank = i;
    }
    if (!seen[parent->rank])
        return rwi_fail(RW_ERR_INVALID, "rank %d cannot create a group that leaves it out", parent->rank);
    group->id = XXH3_64bits(group->members, (size_t)group->size * sizeof *group->members);
    return RW_OK;
}

rw_status rw_comm_create_group(rw_comm *parent, const int *ranks, int count, rw_comm **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(parent);
    RWI_REQUIRE(ranks);
    if (count < 1 || count > parent->size)
        return rwi_fail(RW_ERR_INVALID, "a group of %d ranks does not fit in %d", count, parent->size);

    rw_comm *group = rwi_calloc(1, sizeof *group);
    int *members = rwi_calloc((size_t)count, sizeof *members);
    bool *seen = rwi_calloc((size_t)parent->size, sizeof *seen);
    rw_status status = RW_ERR_NOMEM;
    if (group && members && seen) {
        *group = (rw_comm){.link = parent->link, .size = count, .members = members};
        status = fill_group(parent, ranks, seen, group);
    }
    free(seen);
    if (status != RW_OK) {
        free(members);
        free(group);
        return status;
    }
    *out = group;
    return RW_OK;
}

/* A rank that closes early answers the others' calls, each with an error, until they close too. */
static bool close_together(rw_comm *comm)
{
    char kept_error[RWI_MESSAGE_BYTES];
    snprintf(kept_error, sizeof kept_error, "%s", rw_last_error());
    int64_t deadline_ns = rwi_monotonic_ns() + comm->link->timeout_ms * 1000000;
    bool together = false;
    while (!together && comm->link->broken == RW_OK) {
        together = rwi_comm_call(comm, RW_OK, NULL, "leaving the job") == RW_OK;
        if (comm->link->broken == RW_ERR_TIMEOUT)
            rwi_log(RW_LOG_WARNING, "%s", comm->link->reason);
        if (!together && rwi_monotonic_ns() > deadline_ns)
            rw_comm_abandon(comm, "it has closed its communicator");
    }
    rwi_record("%s", kept_error);
    return together;
}

void rw_comm_close(rw_comm *comm)
{
    if (!comm || comm->members || comm->link->closed)
        return;
    rwi_link *link = comm->link;
    link->closed = true;
    if (link->owner == getpid()) {
        bool together = close_together(comm);
        if (link->transport.close)
            link->transport.close(link->transport.context, together);
    }
    link->broken = RW_ERR_STATE;
    snprintf(link->reason, sizeof link->reason, "the communicator is closed");
}

void rw_comm_destroy(rw_comm *comm)
{
    if (!comm)
        return;
    rw_comm_close(comm);
    if (!comm->members) {
        const rwi_link *link = comm->link;
        if (link->spare.memory)
            link->allocator.release(link->allocator.context, link->spare.memory, link->spare.bytes);
        free(comm->link->messages);
        free(comm->link);
    }
    free(comm->members);
    free(comm);
}

static void break_link(rwi_link *link, rw_status status, const char *reason)
{
    if (link->broken != RW_OK)
        return;
    link->broken = status;
    snprintf(link->reason, sizeof link->reason, "%s", reason);
    if (link->transport.abandon)
        link->transport.abandon(link->transport.context, link->reason);
}

void rw_comm_abandon(rw_comm *comm, const char *reason)
{
    if (comm)
        break_link(comm->link, RW_ERR_COMM, reason ? reason : "it gave no reason");
}

/* Without a communicator nothing holds a rank back, and a launcher kills the rest when the first one exits.
 */
static bool speaks_for_node(void)
{
    char error[RWI_MESSAGE_BYTES];
    snprintf(error, sizeof error, "%s", rw_last_error());
    rw_launch *launch;
    bool speaks = rw_launch_discover(NULL, &launch) != RW_OK || launch->local_rank <= 0;
    rw_launch_destroy(launch);
    rwi_record("%s", error);
    if (!speaks)
        sleep(1);
    return speaks;
}

bool rw_comm_give_up(rw_comm *comm)
{
    if (!comm)
        return speaks_for_node();
    rwi_link *link = comm->link;
    if (*link->shared_error && strstr(rw_last_error(), link->shared_error))
        return link->transport.rank == 0;
    rw_comm_abandon(comm, rw_last_error());
    /* Otherwise this rank's exit could have the launcher kill the one that is about to print. */
    if (link->abandoned_by_another)
        sleep(1);
    return !link->abandoned_by_another;
}

rw_status rwi_comm_break(rw_comm *comm, rw_status status)
{
    break_link(comm->link, status, rw_last_error());
    return status;
}

int rw_comm_rank(const rw_comm *comm)
{
    return comm->rank;
}

int rw_comm_size(const rw_comm *comm)
{
    return comm->size;
}

int64_t rw_comm_timeout_ms(const rw_comm *comm)
{
    return comm->link->timeout_ms;
}

rw_status rw_comm_set_timeout_ms(rw_comm *comm, int64_t timeout_ms)
{
    RWI_REQUIRE(comm);
    RWI_TRY(resolve_timeout(&timeout_ms));
    comm->link->timeout_ms = timeout_ms;
    return RW_OK;
}

const char *rw_comm_name(const rw_comm *comm)
{
    return comm->link->transport.name;
}

/* Appends messages to the link's list, renumbered, and cut to the size that transports accept. */
static rw_status queue_messages(rw_comm *comm, const rw_message *messages, size_t count, size_t *queued)
{
    rwi_link *link = comm->link;
    for (size_t i = 0; i < count; i++) {
        for (size_t done = 0; done < messages[i].bytes; done += RW_MESSAGE_MAX_BYTES) {
            RWI_TRY(rwi_reserve(&link->messages, &link->message_capacity, *queued + 1, sizeof *messages));
            link->messages[(*queued)++] = (rw_message){
                .peer = transport_rank(comm, messages[i].peer),
                .data = (char *)messages[i].data + done,
                .bytes = RWI_MIN(messages[i].bytes - done, RW_MESSAGE_MAX_BYTES),
            };
        }
    }
    return RW_OK;
}

rw_status rwi_comm_exchange(rw_comm *comm, const char *what, const rw_message *sends, size_t send_count,
                            const rw_message *receives, size_t receive_count)
{
    size_t queued = 0;
    rw_status status = queue_messages(comm, sends, send_count, &queued);
    size_t queued_sends = queued;
    if (status == RW_OK)
        status = queue_messages(comm, receives, receive_count, &queued);
    if (status != RW_OK)
        return rwi_comm_break(comm, status);
    if (queued == 0)
        return RW_OK;

    rwi_link *link = comm->link;
    const char *error = "the transport gave no reason";
    atomic_fetch_add_explicit(&link->exchanges, 1, memory_order_relaxed);
    atomic_store_explicit(&link->waiting_ms, link->timeout_ms, memory_order_relaxed);
    status = link->transport.exchange(link->transport.context, link->messages, queued_sends,
                                      link->messages + queued_sends, queued - queued_sends, link->timeout_ms,
                                      &error);
    atomic_store_explicit(&link->waiting_ms, 0, memory_order_relaxed);
    if (status == RW_OK)
        return RW_OK;
    if (status == RW_ERR_TIMEOUT)
        rwi_record("rank %d waited %g s in %s: %s; if ranks are only slow, raise RANKWISE_TIMEOUT",
                   link->transport.rank, (double)link->timeout_ms / 1000, what, error);
    else
        rwi_record("rank %d could not finish %s: %s", link->transport.rank, what, error);
    link->abandoned_by_another = status == RW_ERR_STATE;
    return rwi_comm_break(comm, link->abandoned_by_another ? RW_ERR_COMM : status);
}
