/* A save, in phases that each end with the ranks agreeing on the outcome: take stock, plan, write, commit. */
#include "checkpoint/store.h"

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/printable.h"
#include "checkpoint/divergence.h"
#include "checkpoint/fresh_start.h"
#include "checkpoint/inventory.h"
#include "checkpoint/plan.h"
#include "checkpoint/rank_file.h"
#include "checkpoint/tally.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SAVING "saving a checkpoint"

typedef struct saving {
    rw_store *store;
    rw_checkpoint_info info;
    const rw_tensor *tensors;
    size_t count;
    const rw_staging *staging;
    rwi_stage stage;
    rwi_path directory;
    rwi_inventory inventory;
    uint64_t *catalogue_hashes;
    int catalogue_sender;
    rwi_orders orders;
    rw_range *shares;
    rwi_nonfinite *nonfinite; /* In those shares. */
    rwi_tally *tally;
    bool only_counts; /* It is no save, and leaves the directory alone. */
    /* On rank 0. */
    rw_blob *tallies;
    rwi_manifest manifest;
    bool begun, committed;
} saving;

static rw_status check_text(const rw_checkpoint_info *info)
{
    if (info->schedule && !rwi_is_utf8(info->schedule))
        return rwi_fail(RW_ERR_INVALID, "the schedule is not UTF-8 text");
    if (!info->metadata)
        return RW_OK;
    json_error_t error;
    json_t *value =
        json_loads(info->metadata, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &error);
    if (!value)
        return rwi_fail(RW_ERR_INVALID, "the metadata is not JSON, at line %d, column %d: %s", error.line,
                        error.column, error.text);
    json_decref(value);
    return RW_OK;
}

static rw_status take_stock(saving *save, const rw_checkpoint_info *info)
{
    if (!info || (!save->tensors && save->count > 0))
        return rwi_fail(RW_ERR_INVALID, "rw_store_save: %s is NULL", info ? "tensors" : "info");
    RWI_TRY(rwi_copy_options(&save->info, sizeof save->info, info));
    if (save->info.step > INT64_MAX || save->info.samples > INT64_MAX)
        return rwi_fail(RW_ERR_OVERFLOW, "step %" PRIu64 " and %" PRIu64 " samples must both be below 2^63",
                        save->info.step, save->info.samples);
    if (save->store->rank == 0)
        RWI_TRY(check_text(&save->info));
    save->directory = rwi_step_path(save->store->run_dir.text, save->info.step);
    save->catalogue_hashes = rwi_calloc((size_t)save->store->size, sizeof *save->catalogue_hashes);
    save->shares = rwi_calloc(save->count, sizeof *save->shares);
    save->nonfinite = rwi_calloc(save->count, sizeof *save->nonfinite);
    save->tally = rwi_calloc(sizeof *save->tally + save->count * sizeof *save->tally->items, 1);
    if (!save->catalogue_hashes || !save->shares || !save->nonfinite || !save->tally)
        return RW_ERR_NOMEM;
    RWI_TRY(rwi_stage_open(save->staging, true, &save->stage));
    return rwi_inventory_take(save->tensors, save->count, &save->stage, &save->inventory);
}

static rw_status agree_on_inputs(saving *save, const rw_checkpoint_info *info)
{
    rw_comm *comm = save->store->comm;
    rw_status status = take_stock(save, info);
    uint64_t mine[] = {save->info.step, save->info.samples, save->info.seed}, first[RWI_COUNT(mine)];
    memcpy(first, mine, sizeof mine);
    RWI_TRY(rw_comm_agree(comm, SAVING, status));
    RWI_TRY(rw_comm_broadcast(comm, SAVING, 0, first, sizeof first));
    static const char *const names[] = {"step", "sample count", "seed"};
    for (size_t i = 0; i < RWI_COUNT(mine) && status == RW_OK; i++) {
        if (mine[i] != first[i])
            status =
                rwi_fail(RW_ERR_MISMATCH,
                         "the %s is %" PRIu64 " here but %" PRIu64 " on rank 0; ranks must save together",
                         names[i], mine[i], first[i]);
    }
    return rw_comm_agree(comm, SAVING, status);
}

/* What interrupted saves have left may be just what fills the disk, so it goes first. */
static rw_status clear_leftovers(const saving *save)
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

static rw_status set_aside_orphans(const saving *save)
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

static rw_status begin_step(saving *save)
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
    if (mkdir(save->directory.text, 0777) != 0 && errno != EEXIST)
        return rwi_fail_errno(RW_ERR_IO, "cannot create the directory %s", save->directory.text);
    save->begun = true;
    /* The mark is durable before any data can be. */
    rwi_path mark = rwi_path_join(save->directory.text, RWI_UNFINISHED_NAME);
    RWI_TRY(write_mark(&mark, "", 0));
    return rwi_sync_directory(save->directory.text);
}

static rw_status plan_on_rank_0(saving *save, const rw_blob *inventories)
{
    rwi_manifest *manifest = &save->manifest;
    RWI_TRY(rwi_manifest_set_info(manifest, &save->info));
    RWI_TRY(rwi_plan_make(inventories, save->catalogue_hashes, save->store->size, manifest, &save->orders));
    manifest->files = rwi_calloc((size_t)save->store->size, sizeof *manifest->files);
    if (!manifest->files)
        return RW_ERR_NOMEM;
    return save->only_counts ? RW_OK : begin_step(save);
}

static rw_status broadcast_orders(rw_store *store, rwi_orders *orders)
{
    RWI_TRY(rw_comm_broadcast(store->comm, SAVING, 0, &orders->count, sizeof orders->count));
    rw_status status = rwi_reserve(&orders->list, &orders->capacity, orders->count + 1, sizeof(rwi_order));
    RWI_TRY(rw_comm_agree(store->comm, SAVING, status));
    return rw_comm_broadcast(store->comm, SAVING, 0, orders->list, orders->count * sizeof(rwi_order));
}

static rw_status plan(saving *save)
{
    rw_store *store = save->store;
    const rwi_inventory *mine = &save->inventory;
    RWI_TRY(rw_comm_allgather(store->comm, SAVING, &mine->catalogue_hash, sizeof mine->catalogue_hash,
                              save->catalogue_hashes));
    save->catalogue_sender = rwi_catalogue_sender(save->catalogue_hashes, store->rank);
    size_t bytes = save->catalogue_sender == store->rank ? mine->bytes : mine->catalogue_offset;
    rw_blob *inventories;
    RWI_TRY(rw_comm_gather(store->comm, SAVING, 0, mine->message, bytes, &inventories));
    rw_status status = store->rank == 0 ? plan_on_rank_0(save, inventories) : RW_OK;
    rw_free(inventories);
    RWI_TRY(rw_comm_agree(store->comm, SAVING, status));
    return broadcast_orders(store, &save->orders);
}

static rw_status go_through_shares(saving *save)
{
    int rank = save->store->rank;
    RWI_TRY(rwi_plan_shares(&save->orders, rank, save->catalogue_sender, save->tensors, save->shares));
    if (save->only_counts)
        return rwi_tally_scan(save->tensors, save->shares, save->count, &save->stage, save->nonfinite);
    return rwi_rank_file_write(save->directory.text, rank, save->tensors, save->shares, save->count,
                               &save->stage, save->nonfinite, &save->tally->file);
}

static rw_status write_files(saving *save)
{
    rw_comm *comm = save->store->comm;
    RWI_TRY(rw_comm_agree(comm, SAVING, go_through_shares(save)));
    size_t bytes = rwi_tally_pack(save->tensors, save->nonfinite, save->count, save->tally);
    return rw_comm_gather(comm, SAVING, 0, save->tally, bytes, &save->tallies);
}

/* An older step that cannot be read must not cost this one, which is then saved as if it had no counts. */
static void judge(saving *save)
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

static void warn_of_new_divergence(const saving *save)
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

static void hand_manifest_to_store(saving *save)
{
    rwi_manifest_clear(&save->store->latest);
    save->store->latest = save->manifest;
    save->manifest = (rwi_manifest){0};
}

/* The files' names are durable before the manifest's can be, and the step's before any other is removed. */
static rw_status publish(const saving *save, const char *text, size_t bytes)
{
    const char *directory = save->directory.text;
    RWI_TRY(rwi_sync_directory(directory));
    RWI_TRY(rwi_lease_check(save->store->lease));
    rwi_path mark = rwi_path_join(directory, RWI_UNFINISHED_NAME);
    RWI_TRY(write_mark(&mark, text, bytes));
    /* A sync can take long, and by then the mark may be another job's. */
    RWI_TRY(rwi_lease_check(save->store->lease));
    if (rename(mark.text, rwi_path_join(directory, RWI_MANIFEST_NAME).text) != 0)
        return rwi_fail_errno(RW_ERR_IO, "cannot rename %s to " RWI_MANIFEST_NAME, mark.text);
    RWI_TRY(rwi_sync_directory(directory));
    return rwi_sync_parent(directory);
}

/* The step is safe by now, so trouble here is only a warning. */
static void follow_up(saving *save)
{
    rw_store *store = save->store;
    rwi_step_index_add(&store->index, save->info.step);
    warn_of_new_divergence(save);
    hand_manifest_to_store(save);
    if (!store->noted_a_save && !(store->noted_a_save = rwi_note_saved(store->run_dir.text) == RW_OK))
        rwi_log(RW_LOG_WARNING, "the step is saved, but %s", rw_last_error());
    if (store->latest.has_counts)
        rwi_store_prune(store);
    rwi_step_index_settle(&store->index, store->run_dir.text);
}

static rw_status commit(saving *save)
{
    char *text;
    size_t bytes;
    RWI_TRY(rwi_tally_merge(save->tallies, &save->manifest));
    judge(save);
    RWI_TRY(rwi_manifest_format(&save->manifest, &text, &bytes));
    rw_status status = publish(save, text, bytes);
    free(text);
    RWI_TRY(status);
    save->committed = true;
    follow_up(save);
    return RW_OK;
}

/* Gives back the space of a step that was begun and not committed, unless it may be another job's by now. */
static void discard(saving *save)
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

static rw_status plan_and_write(saving *save, const rw_checkpoint_info *info)
{
    RWI_TRY(agree_on_inputs(save, info));
    RWI_TRY(plan(save));
    return write_files(save);
}

static rw_status run_phases(saving *save, const rw_checkpoint_info *info)
{
    rw_store *store = save->store;
    RWI_TRY(plan_and_write(save, info));
    RWI_TRY(rw_comm_agree(store->comm, SAVING, store->rank == 0 ? commit(save) : RW_OK));
    store->newest_step = save->info.step;
    return RW_OK;
}

static void release(saving *save)
{
    free(save->inventory.message);
    free(save->catalogue_hashes);
    free(save->orders.list);
    free(save->shares);
    free(save->nonfinite);
    free(save->tally);
    rw_free(save->tallies);
    rwi_stage_close(&save->stage);
    rwi_manifest_clear(&save->manifest);
}

static rw_status remember_start(saving *save, bool is_untrained)
{
    RWI_TRY(rwi_tally_merge(save->tallies, &save->manifest));
    if (is_untrained)
        rwi_expect_as_found(&save->manifest);
    else
        rwi_judge(&save->manifest, NULL);
    save->manifest.info.step = RWI_NO_STEP;
    hand_manifest_to_store(save);
    return RW_OK;
}

rw_status rwi_store_note_start(rw_store *store, const rw_tensor *tensors, size_t count,
                               const rw_staging *staging, bool is_untrained)
{
    if (store->newest_step != RWI_NO_STEP)
        return RW_OK;
    const rw_checkpoint_info info = RW_CHECKPOINT_INFO_INIT;
    saving save = {.store = store,
                   .info = info,
                   .tensors = tensors,
                   .count = count,
                   .staging = staging,
                   .only_counts = true};
    rw_status status = plan_and_write(&save, &info);
    if (status == RW_OK)
        status = rw_comm_agree(store->comm, SAVING,
                               store->rank == 0 ? remember_start(&save, is_untrained) : RW_OK);
    release(&save);
    return status;
}

rw_status rw_store_save(rw_store *store, const rw_checkpoint_info *info, const rw_tensor *tensors,
                        size_t count)
{
    RWI_REQUIRE(store);
    return rw_store_save_staged(store, info, tensors, count, NULL);
}

rw_status rw_store_save_staged(rw_store *store, const rw_checkpoint_info *info, const rw_tensor *tensors,
                               size_t count, const rw_staging *staging)
{
    RWI_REQUIRE(store);
    saving save = {.store = store,
                   .info = RW_CHECKPOINT_INFO_INIT,
                   .tensors = tensors,
                   .count = count,
                   .staging = staging};
    rw_status status = run_phases(&save, info);
    discard(&save);
    release(&save);
    if (status != RW_OK)
        store->index.is_current = false;
    if (status == RW_ERR_IO)
        rwi_record("%s; step %" PRIu64 " is not saved, and earlier steps are untouched", rw_last_error(),
                   save.info.step);
    return status;
}
