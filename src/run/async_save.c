/* --async-save: the step copies its state and goes on.
 *
 * One thread digests the copy and another writes it. The ends of later steps then take the save on, since
 * only the program's thread may talk to other ranks: they compare the replicas, start the commit, and learn
 * its outcome. The news rides on the all-reduce that each step makes anyway. */
#include "run/save.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "comm/digest_ranks.h"
#include "metrics/trace.h"
#include "run/files.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#define WHAT "saving behind the steps"

static rw_status keep_listing(rwi_run_save *save)
{
    rw_state_listing *listing = &save->listing;
    if (listing->json && !(save->own_json = rwi_strdup(listing->json)))
        return RW_ERR_NOMEM;
    if (!(save->own_tensors = rwi_calloc(listing->count, sizeof *save->own_tensors)))
        return RW_ERR_NOMEM;
    for (size_t i = 0; i < listing->count; i++) {
        rw_shard *shard;
        RWI_TRY(rw_shard_copy(listing->tensors[i].shard, &shard));
        save->own_tensors[i] =
            (rw_tensor){rwi_strdup(listing->tensors[i].name), listing->tensors[i].dtype, shard, NULL};
        if (!save->own_tensors[i].name)
            return RW_ERR_NOMEM;
    }
    for (size_t i = 0; i < save->written_count; i++) {
        save->written[i].name = save->own_tensors[save->places[i]].name;
        save->written[i].shard = save->own_tensors[save->places[i]].shard;
    }
    return RW_OK;
}

static rw_status add_term(const rw_tensor *tensor, rw_range range, const void *data, uint64_t *digest)
{
    uint64_t term;
    RWI_TRY(rwi_digest_range(tensor->shard, tensor->dtype, range, data, &term));
    *digest += term;
    return RW_OK;
}

/* What other replicas write is not copied, so it is digested now. */
static rw_status digest_uncopied(const rw_run *run, rwi_run_save *save)
{
    for (size_t i = 0; i < save->written_count; i++) {
        size_t place = save->places[i];
        const rw_tensor *live = &save->listing.tensors[place];
        int64_t count = rw_shard_local_count(live->shard);
        if (count == 0 || !rwi_run_save_defers(run, &save->listing, place))
            continue;
        rw_range share = save->undigested[i] = save->async.save.shares[i];
        const char *after = (const char *)live->data + (size_t)share.stop * rw_dtype_size(live->dtype);
        RWI_TRY(add_term(live, (rw_range){0, share.start}, live->data, &save->digests[place]));
        RWI_TRY(add_term(live, (rw_range){share.stop, count}, after, &save->digests[place]));
    }
    return RW_OK;
}

static rw_status digest_copies(void *context)
{
    rwi_run_save *save = context;
    for (size_t i = 0; i < save->written_count; i++) {
        const rw_tensor *copy = &save->written[i];
        RWI_TRY(add_term(copy, save->undigested[i], copy->data, &save->digests[save->places[i]]));
    }
    return RW_OK;
}

/* The marks of the frozen tensors move into `is_frozen`, which the search for those then narrows. */
static void forget_programs_memory(const rw_run *run, rwi_run_save *save)
{
    rw_state_listing *listing = &save->listing;
    for (size_t i = 0; run->saves_frozen && listing->frozen && i < listing->count; i++)
        save->is_frozen[i] = listing->frozen[i];
    *listing = (rw_state_listing){.tensors = save->own_tensors,
                                  .count = listing->count,
                                  .json = save->own_json,
                                  .unchecked_count = listing->unchecked_count,
                                  .frozen = listing->frozen ? save->is_frozen : NULL};
}

static rw_status copy_and_start(rw_run *run, rwi_run_save *save)
{
    /* The step's own line of the trace waits for its digests, and there must be room for more meanwhile. */
    RWI_TRY(rwi_run_flush_trace_before(run, save->info.step));
    save->undigested = rwi_calloc(save->written_count, sizeof *save->undigested);
    RWI_TRY(rw_comm_agree(run->comm, WHAT, save->undigested ? keep_listing(save) : RW_ERR_NOMEM));
    RWI_TRY(rwi_async_save_copy(run->store, &save->info, save->written, save->written_count, save->staging,
                                save->listing.cuda, rw_run_threads(run), &save->async));
    rw_status status = rw_comm_agree(run->comm, WHAT, digest_uncopied(run, save));
    if (status != RW_OK) {
        rwi_async_save_cancel(&save->async);
        return status;
    }
    forget_programs_memory(run, save);
    /* Freeing pinned memory waits for the GPU, which is idle now and would not be later. */
    rw_cuda_staging_destroy(save->staging);
    save->staging = NULL;
    save->owes_check = true;
    run->pace.last_save_ns = rwi_monotonic_ns();
    save->stall_ns = run->pace.last_save_ns - save->start_ns;
    rwi_background_start(&save->digesting, digest_copies, save);
    rwi_async_save_start_writing(&save->async);
    return RW_OK;
}

rw_status rwi_run_begin_async_save(rw_run *run)
{
    RWI_TRY(rw_run_wait_for_save(run));
    int64_t start_ns = rwi_monotonic_ns();
    rwi_run_save *save;
    rw_status status = rwi_run_save_prepare(run, true, &save);
    if (status == RW_OK)
        status = copy_and_start(run, save);
    if (status == RW_OK)
        run->in_flight = save;
    else
        rwi_run_save_destroy(save);
    rwi_run_note_stall(run, start_ns);
    return status;
}

static rw_status end(rw_run *run, rw_status outcome)
{
    rwi_run_save *save = run->in_flight;
    if (outcome == RW_OK)
        rwi_run_note_saved(run, save, save->stall_ns + save->async.thread.took_ns);
    rwi_run_save_destroy(save);
    run->in_flight = NULL;
    return outcome;
}

static rw_status cancel_unless_ok(rw_run *run, rw_status status)
{
    if (status == RW_OK)
        return RW_OK;
    rwi_async_save_cancel(&run->in_flight->async);
    return end(run, status);
}

rw_status rwi_run_check_async_save(rw_run *run)
{
    rwi_run_save *save = run->in_flight;
    if (!save || !save->owes_check)
        return RW_OK;
    save->owes_check = false;
    rw_status status = rw_comm_agree(run->comm, WHAT, rwi_background_result(&save->digesting));
    return cancel_unless_ok(run, status == RW_OK ? rwi_run_save_check(run, save) : status);
}

/* Waits for the phase that the save is in. */
static rw_status next_phase(rw_run *run)
{
    rwi_run_save *save = run->in_flight;
    if (save->async.is_committing)
        return end(run, rwi_async_save_end(&save->async));
    RWI_TRY(rwi_run_check_async_save(run));
    /* A later line may yet get digests of its own. */
    RWI_TRY(cancel_unless_ok(run, rwi_run_flush_trace_before(run, save->info.step + 1)));
    /* The commit's thread syncs the trace, which can take as long as the disk is busy. */
    rwi_run_path trace = rwi_run_file(run->directory, RWI_TRACE_FILE);
    rw_status status = rwi_async_save_start_commit(&save->async, save->frozen,
                                                   run->trace && run->has_stepped ? trace.text : NULL);
    return status == RW_OK ? RW_OK : end(run, status);
}

uint8_t rwi_run_async_save_news(const rw_run *run)
{
    const rwi_run_save *save = run->in_flight;
    if (!save)
        return 0;
    if (rwi_background_has_failed(&save->async.thread))
        return RWI_DUE_SAVE_FAILED;
    bool is_busy =
        rwi_background_is_working(&save->async.thread) || rwi_background_is_working(&save->digesting);
    return is_busy ? RWI_DUE_SAVE_BUSY : 0;
}

rw_status rwi_run_follow_async_save(rw_run *run, uint8_t due)
{
    bool is_ready = !(due & RWI_DUE_SAVE_BUSY) || (due & RWI_DUE_SAVE_FAILED);
    return run->in_flight && is_ready ? next_phase(run) : RW_OK;
}

static rw_status check_owner(const rw_run *run)
{
    if (run->in_flight && run->owner != getpid())
        return rwi_fail(RW_ERR_STATE, "the save in flight is the parent process's; wait for it there");
    return RW_OK;
}

rw_status rw_run_advance_save(rw_run *run)
{
    RWI_REQUIRE(run);
    RWI_TRY(check_owner(run));
    if (!run->in_flight)
        return RW_OK;
    uint8_t news = rwi_run_async_save_news(run);
    RWI_TRY(rw_comm_any(run->comm, WHAT, &news));
    return rwi_run_follow_async_save(run, news);
}

rw_status rw_run_wait_for_save(rw_run *run)
{
    RWI_REQUIRE(run);
    RWI_TRY(check_owner(run));
    rw_status status = RW_OK;
    while (run->in_flight) {
        int64_t start_ns = rwi_monotonic_ns();
        status = next_phase(run);
        rwi_run_note_stall(run, start_ns);
    }
    return status;
}

bool rw_run_is_saving(const rw_run *run, uint64_t *step)
{
    if (run->in_flight && step)
        *step = run->in_flight->info.step;
    return run->in_flight != NULL;
}

void rwi_run_close_async_save(rw_run *run)
{
    rwi_run_save *save = run->in_flight;
    if (!save)
        return;
    uint64_t step = save->info.step;
    bool is_forked = run->owner != getpid();
    /* Elsewhere the close is not collective, or the other ranks are not coming. */
    if (!is_forked && (rw_comm_size(run->comm) == 1 || (run->own_comm && !run->failed))) {
        if (rw_run_wait_for_save(run) != RW_OK)
            rwi_log(RW_LOG_WARNING, "the save of step %" PRIu64 " has failed: %s", step, rw_last_error());
        return;
    }
    if (!is_forked)
        rwi_background_join(&save->digesting);
    if (!rwi_async_save_drop(&save->async, is_forked) && !is_forked && rw_comm_rank(run->comm) == 0)
        rwi_log(RW_LOG_WARNING, "step %" PRIu64 " is not saved, since the run closed before its commit%s",
                step, run->failed ? "" : "; call rw_run_wait_for_save() first");
    rwi_run_save_destroy(save);
    run->in_flight = NULL;
}
