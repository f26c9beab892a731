/* A run's scalars and timer reports, as its options shape them. */
#include "run/run.h"

#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static uint64_t logged_step(const rw_run *run)
{
    return run->progress.step + run->in_step;
}

rw_status rw_run_log_scalar(rw_run *run, const char *tag, double value)
{
    RWI_REQUIRE(run);
    rwi_watchdog_feed(run->watchdog);
    if (!run->tensorboard || logged_step(run) % run->limits.tensorboard_interval != 0)
        return RW_OK;
    return rw_tensorboard_scalar(run->tensorboard, tag, value, logged_step(run));
}

static rw_report_style chosen_style(const rw_run *run)
{
    const char *name = rwi_run_text(run->options, "timing-log-option");
    if (strcmp(name, "max") == 0)
        return RW_REPORT_MAX;
    if (strcmp(name, "all") == 0)
        return RW_REPORT_ALL;
    return strcmp(name, "table") == 0 ? RW_REPORT_TABLE : RW_REPORT_MINMAX;
}

static rw_status add_stragglers(const rw_run *run, const rw_timer_report *report, char **text)
{
    int64_t most = rwi_run_integer(run->options, "straggler-minmax-count");
    const rw_timer_summary *timer;
    for (size_t index = 0; (timer = rw_timer_report_at(report, index)); index++) {
        for (int i = 0; i < timer->straggler_count && i < most; i++) {
            int rank = timer->stragglers[i];
            char *longer =
                rwi_format("%s\nstraggler in %s: rank %d took %.2f ms, and the median rank %.2f ms", *text,
                           timer->name, rank, 1000 * timer->rank_s[rank], 1000 * timer->median_s);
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
    if (run->tensorboard && rwi_run_flag(run->options, "log-timers-to-tensorboard"))
        RWI_TRY(rw_timer_report_write(report, run->tensorboard, logged_step(run)));
    rw_report_style style = chosen_style(run);
    RWI_TRY(rw_timer_report_text(report, style, text));
    /* The table names them already. */
    bool adds = style != RW_REPORT_TABLE && rwi_run_flag(run->options, "log-straggler");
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
