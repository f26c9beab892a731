/* Rank 0's work on the directory, before the ranks write their files and after. */
#include "checkpoint/saving.h"

#include "base/file.h"
#include "base/log.h"
#include "checkpoint/divergence.h"
#include "checkpoint/fresh_start.h"
#include "checkpoint/tags.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* What interrupted saves have left may be just what fills the disk, so it goes first. */
static rw_status clear_leftovers(const rwi_saving *save)
{
    const char *run_dir = save->store->run_dir.text;
    uint64_t *steps;
    size_t count;
    RWI_TRY(rwi_list_steps(run_dir, RWI_STEP_UNFINISHED, &steps, &count));
    rw_status status = RW_OK;
    for (size_t i = 0; i < count && status == RW_OK; i++) {
        status = rwi_remove_step(run_dir, steps[i]);
        if (status != RW_OK && steps[i] != save->info.step) {
            rwi_log(RW_LOG_WARNING, "an unfinished step stays for now: %s", rw_last_error());
            save->store->index.has_uncommitted = true;
            status = RW_OK;
        }
    }
    free(steps);
    return status;
}

static rw_status set_aside_orphans(const rwi_saving *save)
{
    uint64_t *steps;
    size_t count;
    RWI_TRY(rwi_list_steps(save->store->run_dir.text, RWI_STEP_ORPHANED, &steps, &count));
    rw_status status = RW_OK;
    for (size_t i = 0; i < count && status == RW_OK; i++) {
        rwi_log(RW_LOG_WARNING, "DAMAGED CHECKPOINT: step %" PRIu64 " has lost its " RWI_MANIFEST_NAME,
                steps[i]);
        status = rwi_store_set_aside(save->store, steps[i]);
        if (status != RW_OK && steps[i] != save->info.step) {
            rwi_log(RW_LOG_WARNING, "it stays for now: %s", rw_last_error());
            save->store->index.has_uncommitted = true;
            status = RW_OK;
        }
    }
    free(steps);
    return status;
}

static rw_status write_mark(const rwi_path *mark, const char *text, size_t bytes)
{
    int fd = open(mark->text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (fd < 0)
        return rwi_fail_errno(RW_ERR_IO, "cannot create %s", mark->text);
    rw_status status = rwi_write_all(fd, mark->text, text, bytes);
    if (status == RW_OK && bytes > 0)
        return rwi_sync_and_close(fd, mark->text);
    close(fd);
    return status;
}

rw_status rwi_saving_begin_step(rwi_saving *save)
{
    rw_store *store = save->store;
    rwi_step_index *index = &store->index;
    RWI_TRY(rwi_lease_check(store->lease));
    /* A save is never refused from memory alone. */
    if (index->count && rwi_step_index_newest(index) >= save->info.step)
        index->is_current = false;
    RWI_TRY(rwi_step_index_refresh(index, store->run_dir.text));
    RWI_TRY(rwi_step_index_reserve(index));
    uint64_t newest = rwi_step_index_newest(index);
    if (newest != RWI_NO_STEP && newest >= save->info.step)
        return rwi_fail(RW_ERR_STATE,
                        "cannot save step %" PRIu64 ", as %s already has step %" PRIu64
                        "; resume from that and save a later one, or use another run directory",
                        save->info.step, store->run_dir.text, newest);
    if (index->has_uncommitted) {
        index->has_uncommitted = false;
        RWI_TRY(clear_leftovers(save));
        RWI_TRY(set_aside_orphans(save));
    }
    RWI_TRY(rwi_tags_settle(store->run_dir.text, newest));
    if (mkdir(save->directory.text, 0777) != 0 && errno != EEXIST)
        return rwi_fail_errno(RW_ERR_IO, "cannot create the directory %s", save->directory.text);
    save->begun = true;
    /* The mark is durable before any data can be. */
    rwi_path mark = rwi_path_join(save->directory.text, RWI_UNFINISHED_NAME);
    RWI_TRY(write_mark(&mark, "", 0));
    return rwi_sync_directory(save->directory.text);
}

/* An older step that cannot be read must not cost this one, which is then saved as if it had no counts. */
static void judge(rwi_saving *save)
{
    const rw_store *store = save->store;
    const rwi_step_index *index = &store->index;
    if (store->latest.has_counts && store->latest.info.step == rwi_step_index_newest(index)) {
        rwi_judge(&save->manifest, &store->latest);
    } else if (rwi_judge_by_steps(&save->manifest, store->run_dir.text, index->steps, index->count) !=
               RW_OK) {
        rwi_log(RW_LOG_WARNING, "old steps stay for now: %s", rw_last_error());
        save->manifest.has_counts = false;
    }
}

static void warn_of_new_divergence(const rwi_saving *save)
{
    rwi_divergence now = rwi_divergence_of(&save->manifest), before = rwi_divergence_of(&save->store->latest);
    if (!save->manifest.has_counts || !now.text[0] || before.text[0])
        return;
    if (now.last_finite_step == RWI_NO_STEP)
        rwi_log(RW_LOG_WARNING, "step %" PRIu64 " has %s, and no earlier save is finite", save->info.step,
                now.text);
    else
        rwi_log(RW_LOG_WARNING,
                "step %" PRIu64 " has %s; step %" PRIu64 " is the last finite one, and is kept",
                save->info.step, now.text, now.last_finite_step);
}

void rwi_saving_hand_over_manifest(rwi_saving *save)
{
    rwi_manifest_clear(&save->store->latest);
    save->store->latest = save->manifest;
    save->manifest = (rwi_manifest){0};
}

/* The files' names are durable before the manifest's can be, and the step's before any other is removed. */
static rw_status publish(const rwi_saving *save, const char *text, size_t bytes)
{
    const char *directory = save->directory.text;
    RWI_TRY(rwi_sync_directory(directory));
    RWI_TRY(rwi_lease_check(save->store->lease));
    rwi_path mark = rwi_path_join(directory, RWI_UNFINISHED_NAME);
    RWI_TRY(write_mark(&mark, text, bytes));
    RWI_TRY(rwi_tags_promise(save->store->run_dir.text, save->labels.tags, save->info.step));
    /* A sync can take long, and by then the mark may be another job's. */
    RWI_TRY(rwi_lease_check(save->store->lease));
    if (rename(mark.text, rwi_path_join(directory, RWI_MANIFEST_NAME).text) != 0)
        return rwi_fail_errno(RW_ERR_IO, "cannot rename %s to " RWI_MANIFEST_NAME, mark.text);
    RWI_TRY(rwi_sync_directory(directory));
    return rwi_sync_parent(directory);
}

/* The step is safe by now, so trouble here is only a warning. */
static void follow_up(rwi_saving *save)
{
    rw_store *store = save->store;
    rwi_step_index_add(&store->index, save->info.step);
    warn_of_new_divergence(save);
    rwi_saving_hand_over_manifest(save);
    if (!store->noted_a_save && !(store->noted_a_save = rwi_note_saved(store->run_dir.text) == RW_OK))
        rwi_log(RW_LOG_WARNING, "the step is saved, but %s", rw_last_error());
    if (save->labels.tags && rwi_tags_settle(store->run_dir.text, save->info.step) != RW_OK)
        rwi_log(RW_LOG_WARNING, "the step is saved and tagged, but %s", rw_last_error());
    if (store->latest.has_counts)
        rwi_store_prune(store);
    rwi_step_index_settle(&store->index, store->run_dir.text);
}

rw_status rwi_saving_commit(rwi_saving *save)
{
    char *text;
    size_t bytes;
    RWI_TRY(rwi_tally_merge(save->tallies, &save->manifest));
    judge(save);
    save->manifest.frozen = json_incref(save->labels.frozen);
    RWI_TRY(rwi_manifest_format(&save->manifest, &text, &bytes));
    rw_status status = publish(save, text, bytes);
    free(text);
    RWI_TRY(status);
    save->committed = true;
    follow_up(save);
    return RW_OK;
}

/* Without the lease, the step may be another job's by now. */
void rwi_saving_discard(rwi_saving *save)
{
    if (!save->begun || save->committed)
        return;
    save->begun = false;
    char failure[RWI_MESSAGE_BYTES];
    snprintf(failure, sizeof failure, "%s", rw_last_error());
    if (rwi_lease_check(save->store->lease) == RW_OK &&
        rwi_remove_step(save->store->run_dir.text, save->info.step) != RW_OK)
        rwi_log(RW_LOG_INFO, "an unfinished step stays for now: %s", rw_last_error());
    rwi_record("%s", failure);
}
