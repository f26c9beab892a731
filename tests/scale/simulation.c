#include "simulation.h"

#include "testing.h"

#include "base/memory.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <ucontext.h>

#define STACK_BYTES ((size_t)96 << 10)
#define HOLLOW_BYTES ((size_t)1 << 30)
#define PEER_SLOTS 512

/* A send waits for its receive, as a long message does in MPI, so a wrong order of calls is a deadlock. */
typedef struct member {
    ucontext_t registers;
    const rw_message *receives;
    bool *is_received;
    size_t receive_count, flag_capacity, unmatched;
    const rw_message *sends;
    bool *is_sent;
    size_t send_count;
    struct member *next_ready;
    traffic counted;
    int peers[PEER_SLOTS]; /* An open hash set of ranks, each plus 1. */
} member;

static struct {
    simulation job;
    member *members, *current, *first_ready, *last_ready;
    ucontext_t scheduler;
    int finished;
    testing_outcome failure;
    char *hollow;
} world;

static int rank_of(const member *self)
{
    return (int)(self - world.members);
}

static void make_ready(member *self)
{
    self->next_ready = NULL;
    *(world.first_ready ? &world.last_ready->next_ready : &world.first_ready) = self;
    world.last_ready = self;
}

static void count_peer(member *self, int peer)
{
    size_t slot = (size_t)peer * 2654435761u / 64 % PEER_SLOTS;
    while (self->peers[slot] && self->peers[slot] != peer + 1)
        slot = (slot + 1) % PEER_SLOTS;
    self->counted.peers += !self->peers[slot];
    self->peers[slot] = peer + 1;
    assert_true(self->counted.peers < PEER_SLOTS);
}

static void deliver(member *from, size_t send, member *to, size_t receive)
{
    rw_message sent = from->sends[send], wanted = to->receives[receive];
    assert_int_equal(sent.bytes, wanted.bytes);
    if ((uintptr_t)sent.data - (uintptr_t)simulation_hollow_memory() >= HOLLOW_BYTES)
        memcpy(wanted.data, sent.data, sent.bytes);
    from->is_sent[send] = to->is_received[receive] = true;
    from->counted.sent_messages++;
    from->counted.sent_bytes += sent.bytes;
    to->counted.received_messages++;
    to->counted.received_bytes += sent.bytes;
    count_peer(from, sent.peer);
    member *waiting = from == world.current ? to : from;
    world.current->unmatched--;
    if (--waiting->unmatched == 0)
        make_ready(waiting);
}

/* The first message with `peer` that is still open, or `count`. */
static size_t find_open(const rw_message *messages, const bool *is_done, size_t count, int peer)
{
    size_t index = 0;
    while (index < count && (messages[index].peer != peer || is_done[index]))
        index++;
    return index;
}

static rw_status exchange(void *context, const rw_message *sends, size_t send_count,
                          const rw_message *receives, size_t receive_count, int64_t timeout_ms,
                          const char **error)
{
    (void)timeout_ms;
    (void)error;
    member *self = context;
    self->counted.exchanges++;
    self->unmatched = send_count + receive_count;
    assert_ok(rwi_reserve(&self->is_sent, &self->flag_capacity, self->unmatched, sizeof(bool)));
    self->is_received = (bool *)memset(self->is_sent, 0, self->unmatched) + send_count;
    self->sends = sends;
    self->send_count = send_count;
    self->receives = receives;
    self->receive_count = receive_count;
    for (size_t i = 0; i < send_count; i++) {
        member *to = &world.members[sends[i].peer];
        size_t match = find_open(to->receives, to->is_received, to->receive_count, rank_of(self));
        if (match < to->receive_count)
            deliver(self, i, to, match);
    }
    for (size_t i = 0; i < receive_count; i++) {
        member *from = &world.members[receives[i].peer];
        size_t match = find_open(from->sends, from->is_sent, from->send_count, rank_of(self));
        if (match < from->send_count)
            deliver(from, match, self, i);
    }
    if (self->unmatched > 0)
        swapcontext(&self->registers, &world.scheduler);
    self->send_count = self->receive_count = 0;
    return RW_OK;
}

static void *allocate(void *context, size_t bytes, size_t alignment)
{
    ((member *)context)->counted.buffer_bytes += bytes;
    if (world.job.hollow)
        return simulation_hollow_memory();
    return aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
}

static void release(void *context, void *memory, size_t bytes)
{
    (void)context;
    (void)bytes;
    if (!world.job.hollow)
        free(memory);
}

static void run_member(void)
{
    member *self = world.current;
    rw_transport transport = {.struct_size = sizeof transport,
                              .name = "simulation",
                              .rank = rank_of(self),
                              .size = world.job.ranks,
                              .slice_bytes = world.job.hollow ? 0 : 4096,
                              .context = self,
                              .exchange = exchange};
    rw_comm_options options = RW_COMM_OPTIONS_INIT;
    options.transport = &transport;
    options.allocator = &(rw_allocator){self, allocate, release};
    rw_comm *comm;
    rw_status status = rw_comm_create(&options, &comm);
    if (status == RW_OK)
        status = world.job.body(comm, world.job.context);
    if (status != RW_OK && world.failure.status == RW_OK) {
        world.failure.status = status;
        snprintf(world.failure.error, sizeof world.failure.error, "%s", rw_last_error());
    }
    rw_comm_abandon(comm, "so that closing adds nothing to the counts");
    rw_comm_destroy(comm);
    world.finished++;
}

static void *reserve_addresses(size_t bytes, int protection)
{
    void *memory = mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_true(memory != MAP_FAILED);
    return memory;
}

void *simulation_hollow_memory(void)
{
    if (!world.hollow)
        world.hollow = reserve_addresses(HOLLOW_BYTES, PROT_NONE);
    return world.hollow;
}

void simulation_restart_count(void)
{
    world.current->counted = (traffic){.buffer_bytes = world.current->counted.buffer_bytes};
    memset(world.current->peers, 0, sizeof world.current->peers);
}

static void keep_most(traffic *most, const traffic *one)
{
    most->exchanges = RWI_MAX(most->exchanges, one->exchanges);
    most->sent_messages = RWI_MAX(most->sent_messages, one->sent_messages);
    most->received_messages = RWI_MAX(most->received_messages, one->received_messages);
    most->sent_bytes = RWI_MAX(most->sent_bytes, one->sent_bytes);
    most->received_bytes = RWI_MAX(most->received_bytes, one->received_bytes);
    most->peers = RWI_MAX(most->peers, one->peers);
    most->buffer_bytes = RWI_MAX(most->buffer_bytes, one->buffer_bytes);
}

static void prepare(member *self, char *stack)
{
    assert_int_equal(getcontext(&self->registers), 0);
    self->registers.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
    self->registers.uc_link = &world.scheduler;
    makecontext(&self->registers, run_member, 0);
    /* AddressSanitizer would otherwise wipe its record of the whole stack at every switch. */
    self->registers.uc_stack = (stack_t){0};
    make_ready(self);
}

static void run_until_idle(void)
{
    while ((world.current = world.first_ready)) {
        world.first_ready = world.current->next_ready;
        swapcontext(&world.scheduler, &world.current->registers);
    }
}

rw_status simulation_run(simulation job, traffic *most)
{
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); /* Most of each stack and buffer is never touched. */
    size_t count = (size_t)job.ranks;
    char *stacks = reserve_addresses(count * STACK_BYTES, PROT_READ | PROT_WRITE);
    world.job = job;
    world.finished = 0;
    world.failure.status = RW_OK;
    world.members = calloc(count, sizeof *world.members);
    assert_non_null(world.members);
    for (size_t rank = 0; rank < count; rank++)
        prepare(&world.members[rank], stacks + rank * STACK_BYTES);
    run_until_idle();

    traffic found = {0};
    for (size_t rank = 0; rank < count; rank++) {
        keep_most(&found, &world.members[rank].counted);
        free(world.members[rank].is_sent);
    }
    if (most)
        *most = found;
    free(world.members);
    munmap(stacks, count * STACK_BYTES);
    if (world.failure.status != RW_OK)
        return rw_set_error(world.failure.status, world.failure.error);
    return world.finished == job.ranks ? RW_OK : rw_set_error(RW_ERR_TIMEOUT, "the ranks are deadlocked");
}
