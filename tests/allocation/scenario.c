#include "scenario.h"

#include "heap.h"

#include "base/file.h"
#include "comm/comm.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#define MAX_OBSERVATIONS 256
#define MAX_HANDLES 32
#define MAX_FAULTS 12
#define LEAK_TRIALS 4

typedef struct record {
    uint64_t observations[MAX_OBSERVATIONS];
    size_t count;
    struct {
        void (*release)(void *);
        void *handle;
    } handles[MAX_HANDLES];
    size_t handle_count;
    rw_transport transport;
} record;

static record records[SCENARIO_MAX_RANKS], expected[SCENARIO_MAX_RANKS];
static testing_outcome outcomes[SCENARIO_MAX_RANKS];
static _Thread_local record *own;

/* Nothing here outlives the process, so nothing need wait for the disk. */
int fsync(int fd)
{
    (void)fd;
    return 0;
}

void observe(const void *data, size_t bytes)
{
    if (own->count == MAX_OBSERVATIONS)
        abort();
    own->observations[own->count++] = XXH3_64bits(data, bytes);
}

void observe_text(const char *text)
{
    observe(text, text ? strlen(text) + 1 : 0);
}

void observe_number(uint64_t number)
{
    observe(&number, sizeof number);
}

void observe_and_free(char *text)
{
    observe_text(text);
    rw_free(text);
}

void release_later(void (*release)(void *), void *handle)
{
    if (own->handle_count == MAX_HANDLES)
        abort();
    own->handles[own->handle_count].release = release;
    own->handles[own->handle_count++].handle = handle;
}

/* The test's transport is not under test. */
static rw_status exchange_unharmed(void *context, const rw_message *sends, size_t send_count,
                                   const rw_message *receives, size_t receive_count, int64_t timeout_ms,
                                   const char **error)
{
    int role = heap_set_role(HEAP_BYSTANDER);
    rw_status status =
        own->transport.exchange(context, sends, send_count, receives, receive_count, timeout_ms, error);
    heap_set_role(role);
    return status;
}

static rw_status run_rank(rw_comm *comm, void *plan)
{
    int rank = comm ? rw_comm_rank(comm) : 0;
    own = &records[rank];
    own->count = 0;
    if (comm) {
        own->transport = comm->link->transport;
        comm->link->transport.exchange = exchange_unharmed;
    }
    rwi_record("no failure was recorded");
    heap_set_role(rank);
    rw_status status = ((const scenario *)plan)->attempt(comm);
    outcomes[rank].status = status;
    snprintf(outcomes[rank].error, sizeof outcomes[rank].error, "%s", rw_last_error());
    if (status != RW_OK)
        rw_comm_abandon(comm, rw_last_error());
    for (; own->handle_count > 0; own->handle_count--)
        own->handles[own->handle_count - 1].release(own->handles[own->handle_count - 1].handle);
    heap_set_role(HEAP_BYSTANDER);
    return status;
}

static rw_status judge_rank(int rank, int victim)
{
    const testing_outcome *outcome = &outcomes[rank];
    bool is_nomem = outcome->status == RW_ERR_NOMEM || (outcome->status == RW_ERR_COMM && rank != victim);
    if (outcome->status != RW_OK && !(is_nomem && strstr(outcome->error, "memory")))
        return rwi_fail(RW_ERR_STATE, "status %d: %s", outcome->status, outcome->error);
    for (size_t i = 0; i < records[rank].count; i++) {
        if (records[rank].observations[i] != expected[rank].observations[i])
            return rwi_fail(RW_ERR_STATE, "observation %zu is wrong", i);
    }
    if (outcome->status == RW_OK && records[rank].count != expected[rank].count)
        return rwi_fail(RW_ERR_STATE, "it succeeded with observations missing");
    return RW_OK;
}

/* A leak takes the lowest free descriptor at the time, which is one of the first few that are free now. */
static long resources_in_use(void)
{
    long count = heap_live_blocks();
    for (int fd = 0; fd < 16; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

typedef struct trial {
    int victim;
    long number;
    bool onward, reached;
    rw_status outcome;
} trial;

/* Returns how many blocks and files it has left behind. */
static long attempt(scenario *plan, trial *now)
{
    if (plan->prepare)
        plan->prepare();
    long before = resources_in_use();
    heap_doom(now->victim, now->number, now->onward);
    now->outcome = plan->ranks ? testing_run_ranks(plan->ranks, run_rank, plan, NULL) : run_rank(NULL, plan);
    now->reached = heap_reprieve();
    return resources_in_use() - before;
}

static rw_status judge_trial(scenario *plan, trial *now)
{
    /* libc keeps some blocks for later, such as a finished thread's, but a leak comes back every time. */
    for (int trials = 1; attempt(plan, now) > 0; trials++) {
        if (trials == LEAK_TRIALS)
            return rwi_fail(RW_ERR_STATE, "it leaks");
    }
    for (int rank = 0; rank < RWI_MAX(plan->ranks, 1); rank++)
        RWI_TRY(judge_rank(rank, now->victim));
    if (!now->reached && now->outcome != RW_OK)
        return rwi_fail(RW_ERR_STATE, "it failed with memory to spare");
    return plan->inspect ? plan->inspect(now->outcome) : RW_OK;
}

typedef struct tally {
    long trials, refusals, faults;
    char last_fault[RWI_MESSAGE_BYTES];
} tally;

static void go_through(scenario *plan, trial now, tally *seen)
{
    bool skips_repeats = plan->is_long && !getenv("RANKWISE_TEST_EVERY_ALLOCATION");
    if (skips_repeats) {
        heap_start_survey();
        attempt(plan, &(trial){.victim = now.victim, .number = LONG_MAX});
    }
    for (now.reached = true; now.reached && seen->faults < MAX_FAULTS; now.number++) {
        if (skips_repeats && heap_is_repeat(now.number))
            continue;
        if (judge_trial(plan, &now) != RW_OK && strcmp(seen->last_fault, rw_last_error()) != 0) {
            seen->faults++;
            snprintf(seen->last_fault, sizeof seen->last_fault, "%s", rw_last_error());
            print_error("with allocation %ld%s of rank %d refused: %s\n", now.number,
                        now.onward ? " onward" : "", now.victim, rw_last_error());
            heap_print_refusal();
        }
        seen->trials++;
        seen->refusals += now.outcome != RW_OK;
    }
}

void run_undisturbed(scenario plan)
{
    heap_set_role(HEAP_BYSTANDER);
    trial now = {.victim = HEAP_BYSTANDER, .number = 1};
    attempt(&plan, &now);
    assert_ok(now.outcome);
}

void fail_each_allocation(scenario plan)
{
    setenv("RANKWISE_TIMEOUT", "60", 1);
    run_undisturbed(plan);
    memcpy(expected, records, sizeof expected);
    assert_true(expected[0].count > 0);

    tally seen = {0};
    for (int victim = HEAP_HELPER; victim < RWI_MAX(plan.ranks, 1); victim++) {
        go_through(&plan, (trial){.victim = victim, .number = 1}, &seen);
        if (!plan.is_long)
            go_through(&plan, (trial){.victim = victim, .number = 1, .onward = true}, &seen);
    }
    print_message("%ld attempts, of which %ld ran out of memory\n", seen.trials, seen.refusals);
    assert_int_equal(seen.faults, 0);
    assert_true(seen.refusals > 0);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    return remove(path);
}

void remove_tree(const char *path)
{
    nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static const char *copy_source, *copy_target;

static int copy_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info;
    char target[4096], *content;
    size_t bytes;
    snprintf(target, sizeof target, "%s%s", copy_target, path + strlen(copy_source));
    if (kind == FTW_D)
        return mkdir(target, 0777);
    if (place->level > 1)
        return link(path, target);
    assert_ok(rwi_read_file(path, SIZE_MAX - 1, &content, &bytes));
    assert_ok(rwi_publish_file(target, content, bytes));
    free(content);
    return 0;
}

void copy_tree(const char *from, const char *to)
{
    remove_tree(to);
    copy_source = from;
    copy_target = to;
    assert_int_equal(nftw(from, copy_entry, 8, FTW_PHYS), 0);
}
