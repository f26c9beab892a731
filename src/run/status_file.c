/* What rank 0 tells `rankwise status`. */
#include "run/run.h"

#include "base/clock.h"
#include "base/log.h"
#include "run/files.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

#define STATUS_INTERVAL_NS 2000000000

/* An earlier start's saves tell how early to stop before this one has timed its own. */
void rwi_run_recall_status(rw_run *run)
{
    json_t *status;
    if (!run->directory || rw_comm_rank(run->comm) != 0 ||
        rwi_run_file_read(run->directory, RWI_STATUS_FILE, &status) != RW_OK)
        return;
    double seconds = json_number_value(json_object_get(status, "save_seconds"));
    run->pace.longest_save_ns = run->pace.last_save_took_ns = (int64_t)(fmin(fmax(seconds, 0), 86400) * 1e9);
    json_decref(status);
}

static const char *state_of(const rw_run *run, bool closing)
{
    if (run->failed)
        return "failed";
    if (run->progress.finished)
        return "finished";
    return closing || run->progress.stop != RW_STOP_NONE ? "stopped" : "running";
}

static const char *reason_of(const rw_run *run, bool closing)
{
    if (run->failed)
        return run->failure;
    if (run->finished_early)
        return "the program finished it early";
    if (run->progress.stop_text)
        return run->progress.stop_text;
    return closing && !run->progress.finished ? "the program, which left the loop" : "";
}

static json_t *describe(const rw_run *run, bool closing)
{
    const rw_progress *progress = &run->progress;
    const rwi_run_pace *pace = &run->pace;
    double seconds = fmax((double)(pace->step_end_ns - pace->loop_start_ns) / 1e9, 1e-9);
    json_t *total =
        progress->total_steps == UINT64_MAX ? json_null() : json_integer((json_int_t)progress->total_steps);
    return json_pack(
        "{s:s, s:I, s:o, s:I, s:i, s:f, s:f, s:f, s:s, s:b, s:o, s:f}", "state", state_of(run, closing),
        "step", (json_int_t)progress->step, "total_steps", total, "samples", (json_int_t)progress->samples,
        "world_size", rw_comm_size(run->comm), "steps_per_second",
        (double)(progress->step - pace->first_step) / seconds, "samples_per_second",
        fmax((double)progress->samples - (double)pace->first_samples, 0) / seconds, "save_seconds",
        (double)pace->last_save_took_ns / 1e9, "stop", rw_stop_reason_name(progress->stop), "interrupted",
        run->stopped_by_hand, "reason", rwi_json_message(reason_of(run, closing)), "time", rwi_unix_time_s());
}

/* Nothing is written before the steps begin, so a start that is refused leaves the last one's status. */
void rwi_run_write_status(rw_run *run, bool closing)
{
    run->pace.next_status_ns = rwi_monotonic_ns() + STATUS_INTERVAL_NS;
    if (!run->has_stepped || !run->directory || rw_comm_rank(run->comm) != 0 || run->owner != getpid())
        return;
    char error[RWI_MESSAGE_BYTES];
    snprintf(error, sizeof error, "%s", rw_last_error());
    rw_status status = rwi_run_check_lease(run);
    bool is_reported = status == RW_ERR_STATE && run->failed;
    if (status == RW_OK)
        status = rwi_run_file_write(run->directory, RWI_STATUS_FILE, describe(run, closing), false);
    if (status != RW_OK && !is_reported && !run->warned_of_status) {
        run->warned_of_status = true;
        rwi_log(RW_LOG_WARNING, "rankwise status will be out of date: %s", rw_last_error());
    }
    rwi_record("%s", error);
}
