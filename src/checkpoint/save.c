/* A save, in phases that each end with the ranks agreeing on the outcome: take stock, plan, write, commit. */
#include "checkpoint/saving.h"

#include "base/memory.h"
#include "base/printable.h"
#include "checkpoint/divergence.h"
#include "checkpoint/rank_file.h"
#include "checkpoint/tags.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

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

static rw_status take_stock(rwi_saving *save, const rw_checkpoint_info *info)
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

static rw_status agree_on_inputs(rwi_saving *save, const rw_checkpoint_info *info)
{
    rw_comm *comm = save->store->comm;
    rw_status status = take_stock(save, info);
    uint64_t mine[] = {save->info.step, save->info.samples, save->info.seed}, first[RWI_COUNT(mine)];
    memcpy(first, mine, sizeof mine);
    RWI_TRY(rw_comm_agree(comm, RWI_SAVING, status));
    RWI_TRY(rw_comm_broadcast(comm, RWI_SAVING, 0, first, sizeof first));
    static const char *const names[] = {"step", "sample count", "seed"};
    for (size_t i = 0; i < RWI_COUNT(mine) && status == RW_OK; i++) {
        if (mine[i] != first[i])
            status =
                rwi_fail(RW_ERR_MISMATCH,
                         "the %s is %" PRIu64 " here but %" PRIu64 " on rank 0; ranks must save together",
                         names[i], mine[i], first[i]);
    }
    return rw_comm_agree(comm, RWI_SAVING, status);
}

static rw_status plan_on_rank_0(rwi_saving *save, const rw_blob *inventories)
{
    rwi_manifest *manifest = &save->manifest;
    RWI_TRY(rwi_manifest_set_info(manifest, &save->info));
    RWI_TRY(rwi_plan_make(inventories, save->catalogue_hashes, save->store->size, manifest, &save->orders));
    manifest->files = rwi_calloc((size_t)save->store->size, sizeof *manifest->files);
    if (!manifest->files)
        return RW_ERR_NOMEM;
    return save->only_counts ? RW_OK : rwi_saving_begin_step(save);
}

static rw_status broadcast_orders(rw_store *store, rwi_orders *orders)
{
    RWI_TRY(rw_comm_broadcast(store->comm, RWI_SAVING, 0, &orders->count, sizeof orders->count));
    rw_status status = rwi_reserve(&orders->list, &orders->capacity, orders->count + 1, sizeof(rwi_order));
    RWI_TRY(rw_comm_agree(store->comm, RWI_SAVING, status));
    return rw_comm_broadcast(store->comm, RWI_SAVING, 0, orders->list, orders->count * sizeof(rwi_order));
}

static rw_status plan(rwi_saving *save)
{
    rw_store *store = save->store;
    const rwi_inventory *mine = &save->inventory;
    RWI_TRY(rw_comm_allgather(store->comm, RWI_SAVING, &mine->catalogue_hash, sizeof mine->catalogue_hash,
                              save->catalogue_hashes));
    save->catalogue_sender = rwi_catalogue_sender(save->catalogue_hashes, store->rank);
    size_t bytes = save->catalogue_sender == store->rank ? mine->bytes : mine->catalogue_offset;
    rw_blob *inventories;
    RWI_TRY(rw_comm_gather(store->comm, RWI_SAVING, 0, mine->message, bytes, &inventories));
    rw_status status = store->rank == 0 ? plan_on_rank_0(save, inventories) : RW_OK;
    rw_free(inventories);
    RWI_TRY(rw_comm_agree(store->comm, RWI_SAVING, status));
    return broadcast_orders(store, &save->orders);
}

rw_status rwi_saving_plan(rwi_saving *save, const rw_checkpoint_info *info)
{
    RWI_TRY(agree_on_inputs(save, info));
    RWI_TRY(plan(save));
    return rw_comm_agree(save->store->comm, RWI_SAVING,
                         rwi_plan_shares(&save->orders, save->store->rank, save->catalogue_sender,
                                         save->tensors, save->shares));
}

rw_status rwi_saving_write(rwi_saving *save)
{
    if (save->only_counts)
        return rwi_tally_scan(save->tensors, save->shares, save->count, &save->stage, save->nonfinite);
    return rwi_rank_file_write(save->directory.text, save->store->rank, save->tensors, save->shares,
                               save->count, &save->stage, save->nonfinite, &save->tally->file);
}

rw_status rwi_saving_gather(rwi_saving *save, rw_status written)
{
    rw_comm *comm = save->store->comm;
    RWI_TRY(rw_comm_agree(comm, RWI_SAVING, written));
    size_t bytes = rwi_tally_pack(save->tensors, save->nonfinite, save->count, save->tally);
    return rw_comm_gather(comm, RWI_SAVING, 0, save->tally, bytes, &save->tallies);
}

static rw_status plan_and_write(rwi_saving *save, const rw_checkpoint_info *info)
{
    RWI_TRY(rwi_saving_plan(save, info));
    return rwi_saving_gather(save, rwi_saving_write(save));
}

void rwi_saving_release(rwi_saving *save)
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

rw_status rwi_saving_end(rwi_saving *save, rw_status outcome)
{
    rwi_saving_discard(save);
    rwi_saving_release(save);
    if (outcome == RW_OK)
        save->store->newest_step = save->info.step;
    else
        save->store->index.is_current = false;
    if (outcome == RW_ERR_IO)
        rwi_record("%s; step %" PRIu64 " is not saved, and earlier steps are untouched", rw_last_error(),
                   save->info.step);
    return outcome;
}

static rw_status remember_start(rwi_saving *save, bool is_untrained)
{
    RWI_TRY(rwi_tally_merge(save->tallies, &save->manifest));
    if (is_untrained)
        rwi_expect_as_found(&save->manifest);
    else
        rwi_judge(&save->manifest, NULL);
    save->manifest.info.step = RWI_NO_STEP;
    rwi_saving_hand_over_manifest(save);
    return RW_OK;
}

rw_status rwi_store_note_start(rw_store *store, const rw_tensor *tensors, size_t count,
                               const rw_staging *staging, bool is_untrained)
{
    if (store->newest_step != RWI_NO_STEP)
        return RW_OK;
    const rw_checkpoint_info info = RW_CHECKPOINT_INFO_INIT;
    rwi_saving save = {.store = store,
                       .info = info,
                       .tensors = tensors,
                       .count = count,
                       .staging = staging,
                       .only_counts = true};
    rw_status status = plan_and_write(&save, &info);
    if (status == RW_OK)
        status = rw_comm_agree(store->comm, RWI_SAVING,
                               store->rank == 0 ? remember_start(&save, is_untrained) : RW_OK);
    rwi_saving_release(&save);
    return status;
}

rw_status rwi_store_save(rw_store *store, const rw_checkpoint_info *info, const rw_tensor *tensors,
                         size_t count, const rw_staging *staging, rwi_labels labels)
{
    rwi_saving save = {.store = store,
                       .info = RW_CHECKPOINT_INFO_INIT,
                       .tensors = tensors,
                       .count = count,
                       .staging = staging,
                       .labels = labels};
    rw_status status = plan_and_write(&save, info);
    if (status == RW_OK)
        status = rw_comm_agree(store->comm, RWI_SAVING, store->rank == 0 ? rwi_saving_commit(&save) : RW_OK);
    return rwi_saving_end(&save, status);
}

rw_status rw_store_save(rw_store *store, const rw_checkpoint_info *info, const rw_tensor *tensors,
                        size_t count)
{
    RWI_REQUIRE(store);
    return rwi_store_save(store, info, tensors, count, NULL, (rwi_labels){0});
}

rw_status rw_store_save_staged(rw_store *store, const rw_checkpoint_info *info, const rw_tensor *tensors,
                               size_t count, const rw_staging *staging)
{
    RWI_REQUIRE(store);
    return rwi_store_save(store, info, tensors, count, staging, (rwi_labels){0});
}

static rw_status tag_newest(const rw_store *store, const rwi_table *tags)
{
    RWI_TRY(rwi_lease_check(store->lease));
    RWI_TRY(rwi_tags_promise(store->run_dir.text, tags, store->newest_step));
    return rwi_tags_settle(store->run_dir.text, store->newest_step);
}

rw_status rwi_store_tag(rw_store *store, const rwi_table *tags)
{
    return rw_comm_agree(store->comm, "tagging a step", store->rank == 0 ? tag_newest(store, tags) : RW_OK);
}
