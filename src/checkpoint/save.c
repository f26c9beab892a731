/* A save, in phases that each end with the ranks agreeing on the outcome: take stock, plan, write, commit. */
#include "checkpoint/store.h"

#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "checkpoint/inventory.h"
#include "checkpoint/plan.h"
#include "checkpoint/rank_file.h"
#include "checkpoint/safetensors.h"

#include <errno.h>
#include <fcntl.h>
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
    /* On rank 0. */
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
    json_t *value;
    size_t flags = JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL;
    if (rwi_json_parse(info->metadata, strlen(info->metadata), flags, &error, &value) == RW_ERR_NOMEM)
        return rwi_fail(RW_ERR_NOMEM, "out of memory for checking the metadata");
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
    if (!save->catalogue_hashes || !save->shares)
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
    const rw_store *store = save->store;
    uint64_t newest;
    RWI_TRY(rwi_lease_check(store->lease));
    RWI_TRY(rwi_store_find_newest(store, &newest));
    if (newest != RWI_NO_STEP && newest >= save->info.step)
        return rwi_fail(RW_ERR_STATE,
                        "cannot save step %" PRIu64 ", as %s already has step %" PRIu64
                        "; resume from that and save a later one, or use another run directory",
                        save->info.step, store->run_dir.text, newest);
    RWI_TRY(clear_leftovers(save));
    RWI_TRY(set_aside_orphans(save));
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
    return manifest->files ? begin_step(save) : RW_ERR_NOMEM;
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

static rw_status write_files(saving *save)
{
    rw_store *store = save->store;
    rwi_listed_file mine = {0};
    rw_status status =
        rwi_plan_shares(&save->orders, store->rank, save->catalogue_sender, save->tensors, save->shares);
    if (status == RW_OK)
        status = rwi_rank_file_write(save->directory.text, store->rank, save->tensors, save->shares,
                                     save->count, &save->stage, &mine);
    RWI_TRY(rw_comm_agree(store->comm, SAVING, status));

    rw_blob *files;
    RWI_TRY(rw_comm_gather(store->comm, SAVING, 0, &mine, mine.bytes ? sizeof mine : 0, &files));
    for (int rank = 0; store->rank == 0 && rank < store->size; rank++) {
        if (files[rank].bytes)
            memcpy(&save->manifest.files[save->manifest.file_count++], files[rank].data, sizeof mine);
    }
    rw_free(files);
    return RW_OK;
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

static rw_status commit(saving *save)
{
    char *text;
    size_t bytes;
    RWI_TRY(rwi_manifest_format(&save->manifest, &text, &bytes));
    rw_status status = publish(save, text, bytes);
    free(text);
    RWI_TRY(status);
    save->committed = true;
    rwi_store_prune(save->store);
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

static rw_status run_phases(saving *save, const rw_checkpoint_info *info)
{
    rw_store *store = save->store;
    RWI_TRY(agree_on_inputs(save, info));
    RWI_TRY(plan(save));
    RWI_TRY(write_files(save));
    RWI_TRY(rw_comm_agree(store->comm, SAVING, store->rank == 0 ? commit(save) : RW_OK));
    store->newest_step = save->info.step;
    return RW_OK;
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
    free(save.inventory.message);
    free(save.catalogue_hashes);
    free(save.orders.list);
    free(save.shares);
    rwi_stage_close(&save.stage);
    rwi_manifest_clear(&save.manifest);
    if (status == RW_ERR_IO)
        rwi_record("%s; step %" PRIu64 " is not saved, and earlier steps are untouched", rw_last_error(),
                   save.info.step);
    return status;
}
