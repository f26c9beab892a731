/* One decision to stop, for all ranks, with its reason. */
#include "run/run.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "comm/rank_list.h"
#include "run/files.h"
#include "run/slurm.h"

#include <errno.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_SIGNALS 64
/* A look at a shared file system can take a millisecond. */
#define POLL_INTERVAL_NS 500000000

/* Where ranks have different reasons the first of these wins, so a stop by hand is never requeued. */
static const struct reason {
    rw_stop_reason reason;
    const char *name, *text;
} reasons[] = {
    {RW_STOP_FILE, "stop_file", "the stop file"},
    {RW_STOP_REQUEST, "request", "the program's request"},
    {RW_STOP_SIGNAL, "signal", NULL},
    {RW_STOP_AUTO_RESUME, "auto_resume", "auto-resume's request"},
    {RW_STOP_TIME_LIMIT, "time_limit", "the job's time limit"},
    {RW_STOP_DURATION, "duration", "--exit-duration-in-mins"},
    {RW_STOP_INTERVAL, "interval", "--exit-interval"},
    {RW_STOP_NONE, "none", ""},
};

static const struct reason *find_reason(int32_t number)
{
    const struct reason *found = reasons;
    while (found->reason != RW_STOP_NONE && (int32_t)found->reason != number)
        found++;
    return found;
}

const char *rw_stop_reason_name(rw_stop_reason reason)
{
    return find_reason((int32_t)reason)->name;
}

rw_status rwi_run_catch_signals(rw_run *run)
{
    const char *const *names = run->settings.exit_signal;
    size_t count = run->settings.exit_signal_count;
    if (count > MAX_SIGNALS)
        return rwi_fail(RW_ERR_OVERFLOW, "--exit-signal lists %zu signals; the limit is %d", count,
                        MAX_SIGNALS);
    int numbers[MAX_SIGNALS];
    for (size_t i = 0; i < count; i++) {
        if (rw_signal_parse(names[i], &numbers[i]) != RW_OK)
            return rwi_fail(RW_ERR_INVALID, "--exit-signal: %s", rw_last_error());
    }
    return run->settings.exit_signal_handler ? rw_signals_create(numbers, count, &run->signals) : RW_OK;
}

void rw_run_request_stop(rw_run *run)
{
    if (run)
        atomic_store(&run->stop_requested, true);
}

void rw_run_override_interrupt_handler(rw_run *run, bool overrides)
{
    if (run)
        run->overrides_interrupt_handler = overrides;
}

void rwi_run_listen_for_interrupts(rw_run *run)
{
    if (run->signals && run->store)
        rwi_interrupts_listen(&run->interrupts, run->overrides_interrupt_handler);
}

/* Whoever sees nothing happen presses Ctrl-C again, and loses the save. */
void rwi_run_tell_of_interrupt(rw_run *run)
{
    if (rwi_interrupts_received(&run->interrupts) == SIGINT && rw_comm_rank(run->comm) == 0 &&
        !atomic_exchange(&run->told_of_interrupt, true))
        rwi_log(RW_LOG_WARNING,
                "the run is finishing this step and saving; Ctrl-C again ends it without that");
}

void rw_run_note_interrupt(rw_run *run)
{
    if (run)
        run->stopped_by_hand = run->progress.interrupted = true;
}

rw_status rwi_run_share_interrupts(rw_run *run, const char *what)
{
    enum {
        CTRL_C = 1,
        HANG_UP = 2
    };
    int own = rwi_interrupts_received(&run->interrupts);
    uint8_t any = own == SIGINT ? CTRL_C : own == SIGHUP ? HANG_UP : 0;
    RWI_TRY(rw_comm_any(run->comm, what, &any));
    run->stopped_by_hand |= any != 0;
    run->progress.interrupted |= (any & CTRL_C) != 0;
    if (any)
        rwi_interrupts_share(&run->interrupts);
    return RW_OK;
}

static bool keeps_directory(const rw_run *run)
{
    return run->directory && rw_comm_rank(run->comm) == 0;
}

static bool has_stop_file(const rw_run *run)
{
    return keeps_directory(run) && access(rwi_run_file(run->directory, RWI_STOP_FILE).text, F_OK) == 0;
}

void rwi_run_remove_stop_file(const rw_run *run)
{
    if (has_stop_file(run) && remove(rwi_run_file(run->directory, RWI_STOP_FILE).text) != 0)
        rwi_log(RW_LOG_WARNING,
                "cannot remove %s/" RWI_STOP_FILE ": %s; until it is gone, every start will stop",
                run->directory, strerror(errno));
}

static bool polls_stop_file(rw_run *run, int64_t now_ns)
{
    if (now_ns < run->pace.next_poll_ns)
        return false;
    run->pace.next_poll_ns = now_ns + POLL_INTERVAL_NS;
    return has_stop_file(run);
}

static void set_time_left(rw_run *run, double seconds)
{
    run->pace.end_ns = isinf(seconds) ? 0 : rwi_monotonic_ns() + (int64_t)(fmin(fmax(seconds, 0), 1e9) * 1e9);
}

void rwi_run_find_time_limit(rw_run *run)
{
    if (!keeps_directory(run) || !run->settings.exit_before_time_limit)
        return;
    double end_s = run->settings.end_time, left_s = end_s - rwi_unix_time_s();
    if (end_s > 0 || rwi_slurm_time_left(&left_s) == RW_OK)
        set_time_left(run, left_s);
    else if (run->pace.end_ns == 0)
        rwi_log(RW_LOG_WARNING, "the job's time limit is unknown, so give --end-time: %s", rw_last_error());
}

/* The next chance to stop is `work_ns` away, and saves vary, so there must be room for two. */
static bool lacks_time(const rw_run *run, int64_t work_ns)
{
    const rwi_run_pace *pace = &run->pace;
    return pace->end_ns &&
           pace->end_ns - rwi_monotonic_ns() <= work_ns + 2 * pace->longest_save_ns + run->limits.margin_ns;
}

static bool nears_time_limit(rw_run *run, int64_t work_ns)
{
    if (!lacks_time(run, work_ns))
        return false;
    /* An administrator may have extended it. */
    rwi_run_find_time_limit(run);
    return lacks_time(run, work_ns);
}

static int signal_received(const rw_run *run)
{
    int signal = rwi_interrupts_received(&run->interrupts);
    return signal ? signal : rw_signals_received(run->signals);
}

bool rw_run_stop_is_urgent(const rw_run *run)
{
    return run && (signal_received(run) || lacks_time(run, 0));
}

/* Why one rank wants to stop. */
typedef struct wish {
    int32_t reason, signal;
} wish;

static wish own_wish(rw_run *run)
{
    int64_t now_ns = rwi_monotonic_ns();
    if (polls_stop_file(run, now_ns))
        return (wish){RW_STOP_FILE, 0};
    rwi_run_tell_of_interrupt(run);
    int signal = rwi_interrupts_received(&run->interrupts);
    if (!signal && atomic_load(&run->stop_requested))
        return (wish){RW_STOP_REQUEST, 0};
    if (signal || (signal = rw_signals_received(run->signals)))
        return (wish){RW_STOP_SIGNAL, signal};
    if (rwi_run_termination_requested(run))
        return (wish){RW_STOP_AUTO_RESUME, 0};
    if (nears_time_limit(run, run->pace.longest_step_ns))
        return (wish){RW_STOP_TIME_LIMIT, 0};
    if (run->limits.duration_ns && now_ns - run->start_ns >= run->limits.duration_ns)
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

static void record_stop(rw_run *run, const wish *by_rank)
{
    int size = rw_comm_size(run->comm);
    ballot cast = {by_rank, by_rank[0]};
    for (int rank = 1; rank < size; rank++) {
        if (find_reason(by_rank[rank].reason) < find_reason(cast.chosen.reason))
            cast.chosen = by_rank[rank];
    }
    const struct reason *chosen = find_reason(cast.chosen.reason);
    bool names_ranks = chosen->reason == RW_STOP_SIGNAL || chosen->reason == RW_STOP_REQUEST;
    snprintf(run->stop_text, sizeof run->stop_text, "%s%s%s",
             chosen->text ? chosen->text : rw_signal_name(cast.chosen.signal), names_ranks ? " on " : "",
             names_ranks ? rwi_list_ranks(size, wished_for_it, &cast).text : "");
    run->progress.stop = chosen->reason;
    run->progress.stop_text = run->stop_text;
}

/* A step costs one 8-byte all-reduce. Only the step that stops asks who wanted it. */
static rw_status decide(rw_run *run, const char *what, wish mine, uint8_t *due)
{
    if (mine.reason != RW_STOP_NONE)
        *due |= RWI_DUE_STOP;
    RWI_TRY(rw_comm_any(run->comm, what, due));
    if (!(*due & RWI_DUE_STOP) || (*due & RWI_DUE_FINISH))
        return RW_OK;
    if (has_stop_file(run))
        mine = (wish){RW_STOP_FILE, 0};
    wish *by_rank = rwi_calloc((size_t)rw_comm_size(run->comm), sizeof *by_rank);
    rw_status status = by_rank ? rw_comm_allgather(run->comm, what, &mine, sizeof mine, by_rank)
                               : rw_comm_agree(run->comm, what, RW_ERR_NOMEM);
    if (status == RW_OK && by_rank)
        record_stop(run, by_rank);
    free(by_rank);
    return status;
}

rw_status rwi_run_decide_stop(rw_run *run, uint8_t *due)
{
    return decide(run, "the end of a step", own_wish(run), due);
}

rw_status rwi_run_decide_urgent_stop(rw_run *run, uint8_t *due)
{
    wish mine = {RW_STOP_SIGNAL, signal_received(run)};
    if (!mine.signal)
        mine.reason = nears_time_limit(run, 0) ? RW_STOP_TIME_LIMIT : RW_STOP_NONE;
    return decide(run, "asking whether a stop is urgent", mine, due);
}
