/* How a run stands, from what its rank 0 last wrote, its lease and its checkpoints. */
#include <rankwise/checkpoint.h>
#include <rankwise/job.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/printable.h"
#include "checkpoint/directory.h"
#include "checkpoint/divergence.h"
#include "inspect/run_data.h"
#include "run/files.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *const state_names[] = {[RW_JOB_RUNNING] = "running",
                                          [RW_JOB_STOPPED] = "stopped",
                                          [RW_JOB_FINISHED] = "finished",
                                          [RW_JOB_FAILED] = "failed"};

/* Numbers that are not known are -1, and times are seconds since 1970. */
typedef struct facts {
    json_t *report; /* Owns the strings. */
    rw_job_state state;
    const char *stop, *reason;
    json_int_t step, total_steps, samples, world_size, saved_step;
    double steps_per_second, samples_per_second, reported_at, saved_at;
    rw_lease_holder holder;
    bool stop_requested;
    char diverged[sizeof((rwi_divergence *)0)->text];
    json_int_t last_finite_step;
    json_t *sources;
} facts;

static json_int_t integer_in(const json_t *report, const char *key)
{
    const json_t *value = json_object_get(report, key);
    return json_is_integer(value) && json_integer_value(value) >= 0 ? json_integer_value(value) : -1;
}

static double real_in(const json_t *report, const char *key)
{
    const json_t *value = json_object_get(report, key);
    return json_number_value(value) > 0 ? json_number_value(value) : -1;
}

static const char *text_in(const json_t *report, const char *key)
{
    const char *text = json_string_value(json_object_get(report, key));
    return text && *text && strcmp(text, "none") != 0 ? text : NULL;
}

static rw_status find_last_save(const char *run_dir, facts *known)
{
    uint64_t *steps;
    size_t count;
    RWI_TRY(rw_checkpoint_list(run_dir, &steps, &count));
    known->saved_step = count ? (json_int_t)steps[count - 1] : -1;
    free(steps);
    struct stat info;
    bool dated = count && stat(rwi_step_path(run_dir, (uint64_t)known->saved_step).text, &info) == 0;
    known->saved_at = dated ? (double)info.st_mtime : -1;
    return RW_OK;
}

/* A step that cannot be read is for `rankwise checkpoint verify` to report, and may only have been retired.
 */
static rw_status find_divergence(const char *run_dir, facts *known)
{
    uint64_t *steps;
    size_t count;
    rwi_divergence found;
    RWI_TRY(rw_checkpoint_list(run_dir, &steps, &count));
    rw_status status = rwi_divergence_read(run_dir, steps, count, &found);
    known->last_finite_step = -1;
    for (size_t i = 0; found.last_finite_step != RWI_NO_STEP && i < count; i++) {
        if (steps[i] <= found.last_finite_step)
            known->last_finite_step = (json_int_t)steps[i];
    }
    free(steps);
    memcpy(known->diverged, found.text, sizeof found.text);
    return status == RW_ERR_NOMEM ? status : RW_OK;
}

static void judge(facts *known)
{
    const char *reported = text_in(known->report, "state");
    known->state = RW_JOB_RUNNING;
    for (rw_job_state state = RW_JOB_STOPPED; reported && state <= RW_JOB_FAILED; state++) {
        if (!known->holder.held && strcmp(reported, state_names[state]) == 0)
            known->state = state;
    }
    if (known->state != RW_JOB_RUNNING) {
        known->stop = text_in(known->report, "stop");
        known->reason = text_in(known->report, "reason");
    } else if (!known->holder.held) {
        known->state = reported ? RW_JOB_FAILED : RW_JOB_STOPPED;
        known->reason = reported ? "it ended without a word: it was killed, it crashed or it hung"
                                 : "unknown, since no job has reported here";
    }
}

/* The lease is read first: a job writes its last report before it gives the lease back. */
static rw_status gather(const char *run_dir, facts *known)
{
    RWI_TRY(find_last_save(run_dir, known));
    RWI_TRY(rw_store_holder(run_dir, &known->holder));
    rw_status status = rwi_run_file_read(run_dir, RWI_STATUS_FILE, &known->report);
    /* It is written without a sync, so a power cut can leave it empty. */
    if (status == RW_ERR_FORMAT)
        rwi_log(RW_LOG_WARNING, "%s", rw_last_error());
    else if (status != RW_ERR_NOT_FOUND)
        RWI_TRY(status);
    if (status == RW_ERR_NOT_FOUND && access(rwi_steps_path(run_dir).text, F_OK) != 0)
        return rwi_fail(RW_ERR_NOT_FOUND, "%s holds no run; name a run's --run-dir", run_dir);
    const json_t *report = known->report;
    known->step = RWI_MAX(RWI_MAX(integer_in(report, "step"), known->saved_step), 0);
    known->total_steps = integer_in(report, "total_steps");
    known->samples = integer_in(report, "step") == known->step ? integer_in(report, "samples") : -1;
    known->world_size = integer_in(report, "world_size");
    known->steps_per_second = real_in(report, "steps_per_second");
    known->samples_per_second = real_in(report, "samples_per_second");
    known->reported_at = real_in(report, "time");
    known->stop_requested = access(rwi_run_file(run_dir, RWI_STOP_FILE).text, F_OK) == 0;
    judge(known);
    return RW_OK;
}

static void print_span(FILE *page, const char *before, double seconds, const char *after)
{
    static const struct {
        double seconds;
        const char *name;
    } units[] = {{86400, "days"}, {3600, "h"}, {60, "min"}, {1, "s"}};
    size_t i = 0;
    while (i + 1 < RWI_COUNT(units) && seconds < 2 * units[i].seconds)
        i++;
    fprintf(page, "%s%.0f %s%s", before, fmax(seconds, 0) / units[i].seconds, units[i].name, after);
}

static void print_page(FILE *page, const facts *known)
{
    double now = rwi_unix_time_s();
    fprintf(page, "state:      %s", state_names[known->state]);
    if (known->holder.held)
        fprintf(page, " (process %" PRId64 " on %s)", known->holder.pid,
                rwi_printable(known->holder.host).text);
    if (known->reason)
        fprintf(page, "\nreason:     %s", rwi_printable(known->reason).text);
    fprintf(page, "\nstep:       %lld", known->step);
    if (known->total_steps >= 0 && known->step > known->total_steps)
        fprintf(page, " (past the %lld that the last start asked for)", known->total_steps);
    else if (known->total_steps >= 0)
        fprintf(page, " of %lld", known->total_steps);
    if (known->reported_at >= 0)
        print_span(page, ", ", now - known->reported_at, " ago");
    if (known->steps_per_second > 0) {
        fprintf(page, "\nrate:       %.4g steps/s, %.0f samples/s on %lld rank%s", known->steps_per_second,
                known->samples_per_second, known->world_size, known->world_size == 1 ? "" : "s");
        if (known->state == RW_JOB_RUNNING && known->total_steps > known->step)
            print_span(page, "; about ", (double)(known->total_steps - known->step) / known->steps_per_second,
                       " to go");
    }
    if (known->saved_step < 0)
        fputs("\nlast save:  none", page);
    else
        fprintf(page, "\nlast save:  step %lld", known->saved_step);
    if (known->saved_at >= 0)
        print_span(page, ", ", now - known->saved_at, " ago");
    if (known->diverged[0])
        fprintf(page, "\ndiverged:   %s; ", rwi_printable(known->diverged).text);
    if (known->last_finite_step >= 0)
        fprintf(page, "the last finite save is step %lld", known->last_finite_step);
    else if (known->diverged[0])
        fputs("no save is finite", page);
    rwi_sources_print(page, known->sources);
    fputs(known->stop_requested ? "\nA stop has been requested, by the file \"" RWI_STOP_FILE "\".\n" : "\n",
          page);
}

static char *make_page(const facts *known)
{
    char *text = NULL;
    size_t bytes;
    FILE *page = open_memstream(&text, &bytes);
    if (!page)
        return NULL;
    print_page(page, known);
    fclose(page);
    return text;
}

static json_t *integer_or_null(json_int_t value)
{
    return value < 0 ? json_null() : json_integer(value);
}

static json_t *real_or_null(double value)
{
    return value < 0 ? json_null() : json_real(value);
}

static char *make_json(const facts *known)
{
    const rw_lease_holder *holder = &known->holder;
    /* clang-format off */
    json_t *object = json_pack(
        "{s:s, s:s?, s:s?, s:I, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:b, s:O?, s:o, s:o}",
        "state", state_names[known->state],
        "stop", known->stop,
        "reason", known->reason,
        "step", known->step,
        "total_steps", integer_or_null(known->total_steps),
        "samples", integer_or_null(known->samples),
        "steps_per_second", real_or_null(known->steps_per_second),
        "samples_per_second", real_or_null(known->samples_per_second),
        "world_size", integer_or_null(known->world_size),
        "reported_at", real_or_null(known->reported_at),
        "saved_step", integer_or_null(known->saved_step),
        "saved_at", real_or_null(known->saved_at),
        "host", holder->held ? rwi_json_message(holder->host) : json_null(),
        "pid", integer_or_null(holder->held ? holder->pid : -1),
        "stop_requested", known->stop_requested,
        "sources", known->sources,
        "diverged", known->diverged[0] ? rwi_json_message(known->diverged) : json_null(),
        "last_finite_step", integer_or_null(known->last_finite_step));
    /* clang-format on */
    char *text = json_dumps(object, JSON_INDENT(2) | JSON_REAL_PRECISION(13));
    json_decref(object);
    return text;
}

static rw_status publish(const facts *known, rw_job_status **out)
{
    rw_job_status *status = rwi_calloc(1, sizeof *status);
    if (status)
        *status = (rw_job_status){.page = make_page(known),
                                  .json = make_json(known),
                                  .state = known->state,
                                  .step = (uint64_t)known->step,
                                  .saved_step = (uint64_t)RWI_MAX(known->saved_step, 0),
                                  .steps_per_second = fmax(known->steps_per_second, 0),
                                  .reason = known->reason ? rwi_strdup(known->reason) : NULL,
                                  .diverged = known->diverged[0] ? rwi_strdup(known->diverged) : NULL,
                                  .last_finite_step = (uint64_t)RWI_MAX(known->last_finite_step, 0)};
    if (!status || !status->page || !status->json || (known->reason && !status->reason) ||
        (known->diverged[0] && !status->diverged)) {
        rw_job_status_destroy(status);
        return rwi_fail(RW_ERR_NOMEM, "out of memory for the run's status");
    }
    *out = status;
    return RW_OK;
}

rw_status rw_job_status_read(const char *run_dir, rw_job_status **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(run_dir);
    facts known = {0};
    rw_status status = gather(run_dir, &known);
    if (status == RW_OK)
        status = find_divergence(run_dir, &known);
    if (status == RW_OK)
        status = rwi_sources_read(run_dir, (uint64_t)known.step, &known.sources);
    if (status == RW_OK)
        status = publish(&known, out);
    json_decref(known.sources);
    json_decref(known.report);
    return status;
}

void rw_job_status_destroy(rw_job_status *status)
{
    if (!status)
        return;
    free((char *)status->page);
    free((char *)status->json);
    free((char *)status->reason);
    free((char *)status->diverged);
    free(status);
}

rw_status rw_job_request_stop(const char *run_dir)
{
    RWI_REQUIRE(run_dir);
    facts known = {0};
    rw_status status = gather(run_dir, &known);
    json_decref(known.report);
    RWI_TRY(status);
    if (known.state != RW_JOB_RUNNING)
        return rwi_fail(RW_ERR_STATE, "no job is running in %s: it has %s", run_dir,
                        state_names[known.state]);
    return rwi_publish_file(rwi_run_file(run_dir, RWI_STOP_FILE).text, "", 0);
}
