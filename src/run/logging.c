/* A run's scalars and timer reports, as its options shape them. */
#include "run/run.h"

#include "base/memory.h"
#include "base/printable.h"

#include <stdlib.h>
#include <string.h>

static uint64_t logged_step(const rw_run *run)
{
    return run->progress.step + run->in_step;
}

rw_status rw_run_log_scalar(rw_run *run, const char *tag, double value)
{
    RWI_REQUIRE(run);
    rw_run_keep_alive(run);
    if (!run->tensorboard || logged_step(run) % run->limits.tensorboard_interval != 0)
        return RW_OK;
    return rw_tensorboard_scalar(run->tensorboard, tag, value, logged_step(run));
}

rw_status rwi_run_relay_logs(rw_run *run)
{
    if (!run->relay)
        return RW_OK;
    const char *what = "gathering TensorBoard's records";
    /* Until every rank is known to be here the records stay in the relay, which a crash can still write. */
    uint8_t any = rwi_relay_holds_any(run->relay);
    RWI_TRY(rw_comm_any(run->comm, what, &any));
    if (!any)
        return RW_OK;
    rwi_records held;
    uint64_t kind = rwi_relay_take(run->relay, &held);
    rwi_distinct all;
    rw_status status = rwi_gather_distinct(run->comm, what, RW_EVERY_RANK, RW_OK,
                                           (rwi_offer){kind, held.data, held.bytes}, &all);
    if (status == RW_OK)
        status = rw_comm_agree(
            run->comm, what,
            rwi_relay_merge(run->relay, &held, all.blobs, rw_comm_rank(run->comm), rw_comm_size(run->comm)));
    rwi_distinct_release(&all);
    free(held.data);
    return status;
}

rw_status rw_run_flush(rw_run *run)
{
    RWI_REQUIRE(run);
    RWI_TRY(rw_run_wait_for_save(run));
    if (!run->tensorboard)
        return RW_OK;
    RWI_TRY(rwi_run_share_interrupts(run, "leaving the loop"));
    RWI_TRY(rwi_run_relay_logs(run));
    return rwi_run_flush_trace(run, false);
}

static rw_report_style chosen_style(const rw_run *run)
{
    const char *name = run->settings.timing_log_option;
    if (strcmp(name, "max") == 0)
        return RW_REPORT_MAX;
    if (strcmp(name, "all") == 0)
        return RW_REPORT_ALL;
    return strcmp(name, "table") == 0 ? RW_REPORT_TABLE : RW_REPORT_MINMAX;
}

static rw_status add_stragglers(const rw_run *run, const rw_timer_report *report, char **text)
{
    int64_t most = run->settings.straggler_minmax_count;
    const rw_timer_summary *timer;
    for (size_t index = 0; (timer = rw_timer_report_at(report, index)); index++) {
        for (int i = 0; i < timer->straggler_count && i < most; i++) {
            int rank = timer->stragglers[i];
            char *longer = rwi_format(
                "%s\nstraggler in %s: rank %d took %.2f ms, and the median rank %.2f ms", *text,
                rwi_printable(timer->name).text, rank, 1000 * timer->rank_s[rank], 1000 * timer->median_s);
            if (!longer)
                return RW_ERR_NOMEM;
            free(*text);
            *text = longer;
        }
    }
    return RW_OK;
}

static rw_status present(rw_run *run, const rw_timer_report *report, char **text)
{
    if (run->tensorboard && run->settings.log_timers_to_tensorboard)
        RWI_TRY(rw_timer_report_write(report, run->tensorboard, logged_step(run)));
    rw_report_style style = chosen_style(run);
    RWI_TRY(rw_timer_report_text(report, style, text));
    /* The table names them already. */
    bool adds = style != RW_REPORT_TABLE && run->settings.log_straggler;
    return adds ? add_stragglers(run, report, text) : RW_OK;
}

rw_status rw_run_report_timers(rw_run *run, char **text)
{
    RWI_REQUIRE(run);
    RWI_REQUIRE(text);
    *text = NULL;
    rw_timer_selection selection = RW_TIMER_SELECTION_INIT;
    selection.normalizer = (double)RWI_MAX(logged_step(run) - run->step_at_last_report, 1);
    selection.reset = true;
    rw_timer_report *report;
    RWI_TRY(rw_timers_report(run->timers, &selection, &report));
    run->step_at_last_report = logged_step(run);
    rw_status status = present(run, report, text);
    rw_timer_report_destroy(report);
    if (status != RW_OK) {
        free(*text);
        *text = NULL;
    }
    return status;
}
