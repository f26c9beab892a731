#include "run/slurm.h"

#include <rankwise/auto_resume.h>
#include <rankwise/checkpoint.h>
#include <rankwise/env.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "run/files.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
/* The time limit is asked for again just before it, when a slow answer eats into the margin. */
#define QUERY_TIMEOUT_MS 5000
#define REQUEUE_TIMEOUT_MS 20000

typedef struct job_name {
    char text[64];
} job_name;

static bool is_number(const char *text)
{
    return text && *text && strlen(text) <= 20 && text[strspn(text, DIGITS)] == '\0';
}

rw_status rwi_slurm_job_id(const char **id)
{
    *id = getenv("SLURM_JOB_ID");
    if (!*id || !**id)
        return rwi_fail(RW_ERR_STATE, "this is not a Slurm job, since SLURM_JOB_ID is unset");
    return is_number(*id)
               ? RW_OK
               : rwi_fail(RW_ERR_INVALID, "SLURM_JOB_ID is \"%s\", which is not a job's number", *id);
}

/* One task of an array has the array's own number, which would name every task. */
static rw_status name_job(job_name *name)
{
    const char *id, *array = getenv("SLURM_ARRAY_JOB_ID"), *task = getenv("SLURM_ARRAY_TASK_ID");
    RWI_TRY(rwi_slurm_job_id(&id));
    if (is_number(array) && is_number(task))
        snprintf(name->text, sizeof name->text, "%s_%s", array, task);
    else
        snprintf(name->text, sizeof name->text, "%s", id);
    return RW_OK;
}

static rw_status ask_queue(const char *format, int timeout_ms, rwi_command_output *answer)
{
    job_name job;
    RWI_TRY(name_job(&job));
    const char *words[] = {"squeue", "--noheader", "--states=all", "--jobs",
                           job.text, "--format",   format,         NULL};
    RWI_TRY(rwi_command_run(words, timeout_ms, answer));
    answer->text[strcspn(answer->text, "\n")] = '\0';
    return RW_OK;
}

/* [[days-]hours:]minutes:seconds. Past its limit a job's time left is "INVALID". */
static rw_status parse_time_left(const char *text, double *seconds)
{
    *seconds = strcmp(text, "UNLIMITED") == 0 || strcmp(text, "NOT_SET") == 0 ? INFINITY : 0;
    if (isinf(*seconds) || strcmp(text, "INVALID") == 0)
        return RW_OK;
    for (const char *at = text; strspn(at, DIGITS) > 0;) {
        char *end;
        *seconds += (double)strtoull(at, &end, 10);
        if (!*end && at != text)
            return RW_OK;
        if (*end != '-' && *end != ':')
            break;
        *seconds *= *end == '-' ? 24 : 60;
        at = end + 1;
    }
    return rwi_fail(RW_ERR_FORMAT, "squeue gives the job's time left as \"%s\"", text);
}

/* The variable, which Slurm sets from 23.02 on, goes stale if the limit is changed, so squeue comes first. */
rw_status rwi_slurm_time_left(double *seconds)
{
    const char *id, *end = getenv("SLURM_JOB_END_TIME");
    *seconds = INFINITY;
    if (rwi_slurm_job_id(&id) == RW_ERR_STATE)
        return RW_OK;
    rwi_command_output answer;
    rw_status status = ask_queue("%L", QUERY_TIMEOUT_MS, &answer);
    if (status == RW_OK)
        status = parse_time_left(answer.text, seconds);
    if (status == RW_OK || !is_number(end))
        return status;
    *seconds = (double)strtoull(end, NULL, 10) - rwi_unix_time_s();
    return RW_OK;
}

/* The file holds the restart that first ended at the newest step. Slurm does the counting, so restarts of its
 * own, as after a node's failure, count too. */
static rw_status check_progress(const char *run_dir, const char *job, int max_restarts)
{
    int64_t restart;
    uint64_t *steps;
    size_t count;
    RWI_TRY(rw_env_int((const char *[]){"SLURM_RESTART_COUNT"}, 1, 0, &restart));
    RWI_TRY(rwi_make_directories(rwi_run_file(run_dir, "checkpoints").text));
    RWI_TRY(rw_checkpoint_list(run_dir, &steps, &count));
    json_int_t step = count ? (json_int_t)steps[count - 1] : 0;
    free(steps);

    json_t *record;
    const char *known_job;
    json_int_t known_step, since = 0;
    bool stalled = rwi_run_file_read(run_dir, RWI_REQUEUE_FILE, &record) == RW_OK &&
                   json_unpack(record, "{s:s, s:I, s:I}", "job", &known_job, "step", &known_step, "restart",
                               &since) == 0 &&
                   strcmp(known_job, job) == 0 && step <= known_step && since >= 0 && since <= restart;
    json_decref(record);
    if (!stalled)
        return rwi_run_file_write(
            run_dir, RWI_REQUEUE_FILE,
            json_pack("{s:s, s:I, s:I}", "job", job, "step", step, "restart", (json_int_t)restart), true);
    if (restart - since < max_restarts)
        return RW_OK;
    return rwi_fail(RW_ERR_STATE,
                    "job %s has restarted %" PRId64
                    " time%s without saving past step %lld, so it is not requeued; "
                    "see why in its output, and submit it again",
                    job, (int64_t)(restart - since), restart - since == 1 ? "" : "s", step);
}

/* To a batch script, a program that Ctrl-C has ended looks like one that has crashed. */
static rw_status check_not_interrupted(const char *run_dir)
{
    json_t *status;
    if (rwi_run_file_read(run_dir, RWI_STATUS_FILE, &status) == RW_ERR_NOMEM)
        return RW_ERR_NOMEM;
    bool interrupted = json_is_true(json_object_get(status, "interrupted"));
    json_decref(status);
    return interrupted ? rwi_fail(RW_ERR_STATE,
                                  "the run in %s was last interrupted by hand, so the job is not requeued; "
                                  "submit it again",
                                  run_dir)
                       : RW_OK;
}

rw_status rw_slurm_requeue(const char *run_dir, int max_restarts)
{
    RWI_REQUIRE(run_dir);
    if (!*run_dir)
        return rwi_fail(RW_ERR_INVALID, "the run directory's name is empty");
    if (max_restarts < 1)
        return rwi_fail(RW_ERR_INVALID, "max_restarts is %d; give 1 or more", max_restarts);
    job_name job;
    RWI_TRY(name_job(&job));
    RWI_TRY(check_not_interrupted(run_dir));

    /* scancel sends the same SIGTERM as the time limit does, and scontrol would revive the cancelled job. */
    rwi_command_output answer;
    RWI_TRY(ask_queue("%T %r", REQUEUE_TIMEOUT_MS, &answer));
    if (strncmp(answer.text, "RUNNING ", strlen("RUNNING ")) != 0 && !strstr(answer.text, " TimeLimit"))
        return rwi_fail(RW_ERR_STATE, "job %s is %.*s, so Slurm is already cancelling or requeueing it",
                        job.text, (int)strcspn(answer.text, " "), answer.text);
    RWI_TRY(check_progress(run_dir, job.text, max_restarts));
    return rwi_command_run((const char *[]){"scontrol", "requeue", job.text, NULL}, REQUEUE_TIMEOUT_MS,
                           &answer);
}
