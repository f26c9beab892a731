/* Saving a run's state while the program waits, and what every save has in common. */
#include "run/save.h"

#include "base/clock.h"
#include "base/memory.h"
#include "checkpoint/tags.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PREPARING "preparing a save"

/* A GPU digests its own memory in no time, and what may go unwritten must be known before the plan. */
bool rwi_run_save_defers(const rw_run *run, const rw_state_listing *listing, size_t tensor)
{
    bool may_go_unwritten = !run->saves_frozen && listing->frozen && listing->frozen[tensor];
    return !listing->cuda && !may_go_unwritten;
}

static rw_status digest_now(const rw_run *run, rwi_run_save *save, bool is_async)
{
    const rw_state_listing *listing = &save->listing;
    if (!is_async || listing->cuda)
        return rwi_run_digest_shards(listing, 0, listing->count, save->digests);
    for (size_t i = 0; i < listing->count; i++) {
        if (!rwi_run_save_defers(run, listing, i))
            RWI_TRY(rwi_run_digest_shards(listing, i, i + 1, save->digests));
    }
    return RW_OK;
}

static rw_status check_has_store(const rw_run *run)
{
    return run->store ? RW_OK : rwi_fail(RW_ERR_STATE, "there is nowhere to save; give --run-dir");
}

static rw_status take_stock(rw_run *run, rwi_run_save *save, bool is_async)
{
    RWI_TRY(check_has_store(run));
    if (run->in_step)
        return rwi_fail(RW_ERR_STATE,
                        "cannot save inside step %" PRIu64 ", which is not counted yet; save between steps",
                        run->step.index);
    rw_state_listing *listing = &save->listing;
    save->start_ns = rwi_monotonic_ns();
    RWI_TRY(rwi_run_list_own_state(run, listing));
    if (listing->cuda)
        RWI_TRY(rw_cuda_staging_create(*listing->cuda, is_async ? RW_STAGING_MIN_BYTES : 0, &save->staging));
    RWI_TRY(rwi_run_write_record(run, listing->json, &save->record));
    save->info = (rw_checkpoint_info){.struct_size = sizeof save->info,
                                      .step = run->progress.step,
                                      .samples = run->progress.samples,
                                      .seed = run->seed,
                                      .schedule = rw_schedule_text(run->schedule),
                                      .metadata = save->record};
    save->digests = rwi_calloc(listing->count, sizeof *save->digests);
    save->is_frozen = rwi_calloc(listing->count, sizeof *save->is_frozen);
    save->written = rwi_calloc(listing->count, sizeof *save->written);
    save->places = rwi_calloc(listing->count, sizeof *save->places);
    if (!save->digests || !save->is_frozen || !save->written || !save->places)
        return RW_ERR_NOMEM;
    return digest_now(run, save, is_async);
}

rw_status rwi_run_save_prepare(rw_run *run, bool is_async, rwi_run_save **out)
{
    rwi_run_save *save = *out = rwi_calloc(1, sizeof *save);
    rw_status status =
        rw_comm_agree(run->comm, PREPARING, save ? take_stock(run, save, is_async) : RW_ERR_NOMEM);
    if (status != RW_OK || !save)
        return status == RW_OK ? RW_ERR_NOMEM : status;
    /* A resume will not write these points again. */
    RWI_TRY(rwi_run_relay_logs(run));
    RWI_TRY(rw_comm_agree(run->comm, "syncing TensorBoard's file", rw_tensorboard_sync(run->tensorboard)));
    if (!run->saves_frozen)
        RWI_TRY(rwi_run_find_frozen(run, save));
    for (size_t i = 0; i < save->listing.count; i++) {
        if (save->is_frozen[i])
            continue;
        save->written[save->written_count] = save->listing.tensors[i];
        save->places[save->written_count++] = i;
    }
    return RW_OK;
}

/* Replicas share the writing, so no step is committed before they have been compared. */
rw_status rwi_run_save_check(rw_run *run, rwi_run_save *save)
{
    RWI_TRY(rwi_run_trace_tensors(run, &save->listing, save->digests, save->info.step));
    rwi_run_remember_state(run, &save->listing, save->digests);
    return run->saves_frozen ? rwi_run_find_frozen(run, save) : RW_OK;
}

void rwi_run_save_destroy(rwi_run_save *save)
{
    if (!save)
        return;
    for (size_t i = 0; save->own_tensors && i < save->listing.count; i++) {
        free((void *)save->own_tensors[i].name);
        rw_shard_destroy((rw_shard *)save->own_tensors[i].shard);
    }
    free(save->own_tensors);
    free(save->own_json);
    free(save->undigested);
    rw_cuda_staging_destroy(save->staging);
    json_decref(save->frozen);
    free(save->record);
    free(save->digests);
    free(save->is_frozen);
    free(save->written);
    free(save->places);
    free(save);
}

void rwi_run_note_stall(rw_run *run, int64_t start_ns)
{
    rwi_watchdog_feed(run->watchdog);
    run->pace.step_start_ns += rwi_monotonic_ns() - start_ns;
}

void rwi_run_note_saved(rw_run *run, const rwi_run_save *save, int64_t took_ns)
{
    run->progress.saved =
        run->progress.step == save->info.step && run->progress.samples == save->info.samples;
    run->pace.last_save_took_ns = took_ns;
    run->pace.longest_save_ns = RWI_MAX(run->pace.longest_save_ns, took_ns);
}

static const rwi_table *owed_tags(const rw_run *run)
{
    return run->owed_tags.count ? &run->owed_tags : NULL;
}

/* The trace is made durable before the step is, so that a resume finds no gap in it. */
static rw_status write_step(rw_run *run, rwi_run_save *save)
{
    RWI_TRY(rwi_run_save_check(run, save));
    RWI_TRY(rwi_run_flush_trace(run, true));
    RWI_TRY(rwi_store_save(run->store, &save->info, save->written, save->written_count, save->staging,
                           (rwi_labels){owed_tags(run), save->frozen}));
    run->pace.last_save_ns = rwi_monotonic_ns();
    rwi_run_note_saved(run, save, run->pace.last_save_ns - save->start_ns);
    return RW_OK;
}

static rw_status save_now(rw_run *run)
{
    RWI_TRY(rw_run_wait_for_save(run));
    if (run->progress.saved && !run->in_step) {
        RWI_TRY(rwi_run_check_unchanged(run));
        return owed_tags(run) ? rwi_store_tag(run->store, owed_tags(run)) : RW_OK;
    }
    int64_t start_ns = rwi_monotonic_ns();
    rwi_run_save *save;
    rw_status status = rwi_run_save_prepare(run, false, &save);
    if (status == RW_OK)
        status = write_step(run, save);
    rwi_run_save_destroy(save);
    rwi_run_note_stall(run, start_ns);
    return status;
}

rw_status rw_run_save(rw_run *run)
{
    RWI_REQUIRE(run);
    rw_status status = save_now(run);
    /* After a failure too, since a later step is not the one that was meant. */
    if (!run->in_step)
        rwi_table_clear(&run->owed_tags);
    return status;
}

static rw_status owe_tag(rw_run *run, const char *tag)
{
    RWI_TRY(rwi_tag_check(tag));
    RWI_TRY(check_has_store(run));
    return rwi_table_add(&run->owed_tags, tag, strlen(tag), &(size_t){0});
}

rw_status rw_run_save_tagged(rw_run *run, const char *tag)
{
    RWI_REQUIRE(run);
    /* The tag is in the call's name, so ranks that give different ones are found and named. */
    char what[RW_TAG_BYTES + 32];
    tag = tag ? tag : "";
    snprintf(what, sizeof what, "saving with the tag \"%s\"", tag);
    size_t owed = run->owed_tags.count;
    rw_status status = rw_comm_agree(run->comm, what, owe_tag(run, tag));
    if (status != RW_OK && run->owed_tags.count > owed)
        rwi_table_clear(&run->owed_tags);
    return status != RW_OK || run->in_step ? status : rw_run_save(run);
}
