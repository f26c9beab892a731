/* A job that dies as it begins its first save leaves an empty step directory, and so does a purge of old
 * files. The note "rankwise-unsaved" tells them apart, because a purge takes that too. */
#include "checkpoint/fresh_start.h"

#include "base/file.h"
#include "base/memory.h"
#include "checkpoint/directory.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <jansson.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SAVED_NAME "rankwise-saved"
#define UNSAVED_NAME "rankwise-unsaved"
#define REPORT_BYTES ((size_t)16 << 20)

static bool has(const char *directory, const char *name)
{
    return access(rwi_path_join(directory, "%s", name).text, F_OK) == 0;
}

static rw_status newest_named(const char *directory, const char *prefix, uint64_t *newest)
{
    uint64_t *steps;
    size_t count;
    RWI_TRY(rwi_list_numbered(directory, prefix, "", &steps, &count));
    *newest = count ? steps[count - 1] : RWI_NO_STEP;
    free(steps);
    return RW_OK;
}

/* Links and dots are resolved where the path exists. */
static rwi_path resolve(const char *path)
{
    rwi_path real;
    if (!realpath(path, real.text))
        snprintf(real.text, sizeof real.text, "%s", path);
    return real;
}

static rwi_path parent_of(rwi_path path)
{
    rwi_path parent;
    snprintf(parent.text, sizeof parent.text, "%s", dirname(path.text));
    return parent;
}

static bool is_named(const rwi_path *path, const char *pattern)
{
    const char *slash = strrchr(path->text, '/');
    return fnmatch(pattern, slash ? slash + 1 : path->text, 0) == 0;
}

static bool is_run_directory(const char *path)
{
    return has(path, "checkpoints") &&
           (has(path, "lease") || has(path, SAVED_NAME) || has(path, "trace.jsonl"));
}

/* Names alone decide nothing: "checkpoints" and "checkpoints/first-try" are good run directories. */
static rw_status check_name(const char *run_dir)
{
    rwi_path real = resolve(run_dir), parent = parent_of(real);
    rwi_step_kind kind = RWI_STEP_UNFINISHED;
    bool has_data = has(real.text, "rank-00000.safetensors") && has(real.text, RWI_MANIFEST_NAME);
    uint64_t newest = RWI_NO_STEP;
    if (is_named(&parent, "checkpoints") && is_run_directory(parent_of(parent).text))
        RWI_TRY(newest_named(parent.text, "step-", &newest));
    bool is_in_run = newest != RWI_NO_STEP;
    if (is_named(&real, "*step-[0-9]*"))
        RWI_TRY(rwi_classify_step(real.text, &kind));
    if (has_data || kind != RWI_STEP_UNFINISHED || is_in_run)
        return rwi_fail(RW_ERR_INVALID,
                        "%s is one step, not a run directory; name %s to resume, or give the step to --load "
                        "and name a new run directory",
                        run_dir, is_in_run ? parent_of(parent).text : "the run's own directory");

    RWI_TRY(newest_named(real.text, "step-", &newest));
    bool is_part =
        is_run_directory(parent.text) &&
        (is_named(&real, "checkpoints") || is_named(&real, "tensorboard") || is_named(&real, "lease"));
    if (is_part || newest != RWI_NO_STEP)
        return rwi_fail(
            RW_ERR_INVALID,
            "%s is a part of a run directory; name %s to resume, or a new directory to start afresh", run_dir,
            is_part ? parent.text : "the one that has these steps in its \"checkpoints\"");
    return RW_OK;
}

/* The start of a file, or NULL if there is none. free() `*text`, whatever the result. */
static rw_status read_report(const char *run_dir, const char *name, char **text, size_t *bytes)
{
    *text = NULL;
    rwi_path path = rwi_path_join(run_dir, "%s", name);
    int fd;
    uint64_t size;
    rw_status status = rwi_open_regular(path.text, O_RDONLY, &fd, &size);
    if (status != RW_OK)
        return status == RW_ERR_NOT_FOUND || status == RW_ERR_FORMAT ? RW_OK : status;
    *bytes = RWI_MIN(size, REPORT_BYTES);
    *text = rwi_calloc(*bytes + 1, 1);
    status = *text ? rwi_read_at(fd, path.text, *text, *bytes, 0) : RW_ERR_NOMEM;
    close(fd);
    return status;
}

/* For a run that 0.1 wrote, or whose notes were purged. Its status has timed any save. A run writes a status
 * before any trace, so digests of tensors with no status beside them have outlived other files. */
static rw_status reports_show_a_save(const char *run_dir, bool *shown)
{
    char *text;
    size_t bytes;
    json_t *report = NULL;
    rw_status status = read_report(run_dir, "status.json", &text, &bytes);
    errno = 0;
    if (status == RW_OK && text && !(report = json_loadb(text, bytes, 0, NULL)) && errno == ENOMEM)
        status = rwi_fail(RW_ERR_NOMEM, "out of memory for the run's status");
    free(text);
    bool has_status = report != NULL;
    *shown = json_number_value(json_object_get(report, "save_seconds")) > 0 &&
             json_integer_value(json_object_get(report, "step")) > 0;
    json_decref(report);
    if (status != RW_OK || has_status)
        return status;
    status = read_report(run_dir, "trace.jsonl", &text, &bytes);
    *shown = status == RW_OK && text && strstr(text, "\"tensors\":");
    free(text);
    return status;
}

/* Gives a step that bears no mark of a save or removal in progress, or RWI_NO_STEP. */
static rw_status find_emptied_step(const char *run_dir, uint64_t *emptied)
{
    uint64_t *steps;
    size_t count;
    RWI_TRY(rwi_list_steps(run_dir, RWI_STEP_UNFINISHED, &steps, &count));
    *emptied = RWI_NO_STEP;
    for (size_t i = 0; i < count; i++) {
        if (!has(rwi_step_path(run_dir, steps[i]).text, RWI_UNFINISHED_NAME))
            *emptied = steps[i];
    }
    free(steps);
    return RW_OK;
}

static rw_status refuse(const char *run_dir, const char *sign)
{
    return rwi_fail(
        RW_ERR_FORMAT,
        "%s has saved before, but %s. Restore a step into its \"checkpoints\" from a copy; or, to "
        "start afresh, remove the whole run directory or name another",
        run_dir, sign);
}

static rw_status check_nothing_is_lost(const char *run_dir, bool has_saved)
{
    if (!has_saved && has(run_dir, UNSAVED_NAME))
        return RW_OK;
    uint64_t step;
    char sign[128];
    RWI_TRY(find_emptied_step(run_dir, &step));
    snprintf(sign, sizeof sign, "the files of step %" PRIu64 " are gone, as after a purge of old files",
             step);
    if (step != RWI_NO_STEP)
        return refuse(run_dir, sign);
    RWI_TRY(newest_named(rwi_steps_path(run_dir).text, "damaged-step-", &step));
    if (step != RWI_NO_STEP)
        return refuse(run_dir, "only damaged steps are left");
    if (!has_saved)
        RWI_TRY(reports_show_a_save(run_dir, &has_saved));
    return has_saved ? refuse(run_dir, "its steps are gone") : RW_OK;
}

rw_status rwi_check_fresh_start(const char *run_dir, bool *is_fresh)
{
    /* Before the listing, since a running job may commit its first step between the two. */
    bool has_saved = has(run_dir, SAVED_NAME);
    uint64_t *steps;
    size_t count;
    RWI_TRY(rwi_list_steps(run_dir, RWI_STEP_COMMITTED | RWI_STEP_ORPHANED, &steps, &count));
    free(steps);
    *is_fresh = count == 0;
    if (!*is_fresh)
        return RW_OK;
    RWI_TRY(check_name(run_dir));
    return check_nothing_is_lost(run_dir, has_saved);
}

/* A note is never written to, since a copy made with hard links may share it. */
static rw_status leave_note(const char *run_dir, const char *name)
{
    rwi_path path = rwi_path_join(run_dir, "%s", name);
    if (has(run_dir, name))
        return RW_OK;
    int fd = open(path.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    return fd >= 0 && close(fd) == 0 ? RW_OK : rwi_fail_errno(RW_ERR_IO, "cannot create %s", path.text);
}

rw_status rwi_note_unsaved(const char *run_dir)
{
    return leave_note(run_dir, UNSAVED_NAME);
}

void rwi_take_back_unsaved(const char *run_dir)
{
    unlink(rwi_path_join(run_dir, UNSAVED_NAME).text);
}

rw_status rwi_note_saved(const char *run_dir)
{
    rwi_path unsaved = rwi_path_join(run_dir, UNSAVED_NAME);
    RWI_TRY(leave_note(run_dir, SAVED_NAME));
    if (has(run_dir, UNSAVED_NAME) && unlink(unsaved.text) != 0)
        return rwi_fail_errno(RW_ERR_IO, "cannot remove %s", unsaved.text);
    return RW_OK;
}
