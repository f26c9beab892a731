/* One decision to stop, for all ranks, with its reason. */
#include "run/run.h"

#include "base/clock.h"
#include "base/memory.h"
#include "comm/rank_list.h"

#include <stdio.h>
#include <stdlib.h>

#define MAX_SIGNALS 64

rw_status rwi_run_catch_signals(rw_run *run)
{
    const char *const *names = NULL;
    size_t count = 0;
    RWI_TRY(rw_options_texts(run->options, "exit-signal", &names, &count));
    if (count > MAX_SIGNALS)
        return rwi_fail(RW_ERR_OVERFLOW, "--exit-signal lists %zu signals; the limit is %d", count,
                        MAX_SIGNALS);
    int numbers[MAX_SIGNALS];
    for (size_t i = 0; i < count; i++) {
        if (rw_signal_parse(names[i], &numbers[i]) != RW_OK)
            return rwi_fail(RW_ERR_INVALID, "--exit-signal: %s", rw_last_error());
    }
    return rwi_run_flag(run->options, "exit-signal-handler")
               ? rw_signals_create(numbers, count, &run->signals)
               : RW_OK;
}

void rw_run_request_stop(rw_run *run)
{
    if (run)
        atomic_store(&run->stop_requested, true);
}

/* Why one rank wants to stop. */
typedef struct wish {
    int32_t reason, signal;
} wish;

static wish own_wish(const rw_run *run)
{
    int signal = rw_signals_received(run->signals);
    if (signal)
        return (wish){RW_STOP_SIGNAL, signal};
    if (atomic_load(&run->stop_requested))
        return (wish){RW_STOP_REQUEST, 0};
    if (run->limits.duration_ns && rwi_monotonic_ns() - run->start_ns >= run->limits.duration_ns)
        return (wish){RW_STOP_DURATION, 0};
    bool at_interval = run->limits.exit_interval && run->progress.step % run->limits.exit_interval == 0;
    return (wish){at_interval ? RW_STOP_INTERVAL : RW_STOP_NONE, 0};
}

typedef struct ballot {
    const wish *by_rank;
    wish chosen;
} ballot;

static bool wished_for_it(const void *context, int rank)
{
    const ballot *cast = context;
    return cast->by_rank[rank].reason == cast->chosen.reason &&
           cast->by_rank[rank].signal == cast->chosen.signal;
}

/* The reason with the lowest number wins. */
static void record_stop(rw_run *run, const wish *by_rank)
{
    int size = rw_comm_size(run->comm);
    ballot cast = {by_rank, {INT32_MAX, 0}};
    for (int rank = 0; rank < size; rank++) {
        if (by_rank[rank].reason != RW_STOP_NONE && by_rank[rank].reason < cast.chosen.reason)
            cast.chosen = by_rank[rank];
    }
    rw_stop_reason reason = (rw_stop_reason)cast.chosen.reason;
    if (reason == RW_STOP_DURATION || reason == RW_STOP_INTERVAL)
        snprintf(run->stop_text, sizeof run->stop_text, "%s",
                 reason == RW_STOP_DURATION ? "--exit-duration-in-mins" : "--exit-interval");
    else
        snprintf(run->stop_text, sizeof run->stop_text, "%s on %s",
                 reason == RW_STOP_SIGNAL ? rw_signal_name(cast.chosen.signal) : "the program's request",
                 rwi_list_ranks(size, wished_for_it, &cast).text);
    run->progress.stop = reason;
    run->progress.stop_text = run->stop_text;
}

/* A step costs one 8-byte all-reduce. Only the step that stops asks who wanted it. */
rw_status rwi_run_decide_stop(rw_run *run)
{
    const char *what = "the end of a step";
    wish mine = own_wish(run);
    uint8_t wanted = mine.reason != RW_STOP_NONE;
    RWI_TRY(rw_comm_any(run->comm, what, &wanted));
    if (!wanted)
        return RW_OK;
    wish *by_rank = rwi_calloc((size_t)rw_comm_size(run->comm), sizeof *by_rank);
    rw_status status = by_rank ? rw_comm_allgather(run->comm, what, &mine, sizeof mine, by_rank)
                               : rw_comm_agree(run->comm, what, RW_ERR_NOMEM);
    if (status == RW_OK && by_rank)
        record_stop(run, by_rank);
    free(by_rank);
    return status;
}
