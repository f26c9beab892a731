/* The program's state: attaching, listing and digesting it. */
#include "run/run.h"

#include "base/clock.h"
#include "base/memory.h"
#include "checkpoint/store.h"
#include "comm/digest_ranks.h"

#include <rankwise/cuda_digest.h>

#include <stdlib.h>
#include <string.h>

static rw_status list_fixed(void *context, rw_state_listing *out)
{
    *out = *(const rw_state_listing *)context;
    return RW_OK;
}

/* Gives NULL for state that is all on the host. */
static rw_status make_staging(const rw_state_listing *listing, rw_staging **staging)
{
    *staging = NULL;
    return listing->cuda ? rw_cuda_staging_create(*listing->cuda, 0, staging) : RW_OK;
}

static rw_status load_fixed(void *context, rw_checkpoint *checkpoint, const char *json)
{
    (void)json;
    const rw_state_listing *fixed = context;
    rw_staging *staging;
    RWI_TRY(make_staging(fixed, &staging));
    rw_status status = rw_checkpoint_read_staged(checkpoint, fixed->tensors, fixed->count, staging);
    rw_cuda_staging_destroy(staging);
    return status;
}

static rw_status check_attachable(const rw_run *run, const rw_run_state *given, rw_run_state *state)
{
    RWI_TRY(rwi_copy_options(state, sizeof *state, given));
    if (!state->list || !state->load)
        return rwi_fail(RW_ERR_INVALID, "a run's state needs a list and a load function");
    if (run->attached || run->has_stepped)
        return rwi_fail(RW_ERR_STATE, "attach all of a run's state in one call, before the first step");
    return RW_OK;
}

static rw_status survey_listing(rw_run *run, const rw_state_listing *listing, const uint64_t *shards,
                                uint64_t *each)
{
    run->last_digest.is_common = true;
    RWI_TRY(rwi_run_digest_listing(run, listing, shards, each, &run->last_digest.common));
    rwi_run_remember_state(run, listing, shards);
    return rw_comm_agree(run->comm, "checking the frozen tensors",
                         each ? rwi_run_survey_frozen(run, listing, each) : RW_ERR_NOMEM);
}

static rw_status survey_state(rw_run *run)
{
    rw_state_listing listing;
    uint64_t *shards, *each = NULL;
    rw_status status = rwi_run_list_and_digest(run, &listing, &shards);
    if (status == RW_OK) {
        each = rwi_calloc(listing.count, sizeof *each);
        status = survey_listing(run, &listing, shards, each);
    }
    free(each);
    free(shards);
    return status;
}

rw_status rw_run_attach_state(rw_run *run, const rw_run_state *state)
{
    RWI_REQUIRE(run);
    const char *what = "attaching the state";
    rw_run_state taken = {.struct_size = sizeof taken};
    RWI_TRY(rw_comm_agree(run->comm, what, check_attachable(run, state, &taken)));
    run->state = taken;
    int64_t start_ns = rwi_monotonic_ns();
    RWI_TRY(rwi_run_resume(run));
    /* Until a save has been timed, a load is the best guess. */
    if (run->pace.longest_save_ns == 0)
        run->pace.longest_save_ns = rwi_monotonic_ns() - start_ns;
    run->attached = true;
    rw_status status = survey_state(run);
    run->attached = status == RW_OK;
    return status;
}

static rw_status attach_fixed(rw_run *run, const rw_cuda_stream *stream, const rw_tensor *tensors,
                              size_t count)
{
    if (!run->attached) {
        run->fixed_stream = stream ? *stream : (rw_cuda_stream){0};
        run->fixed_state = (rw_state_listing){
            .tensors = tensors, .count = count, .cuda = stream ? &run->fixed_stream : NULL};
    }
    return rw_run_attach_state(
        run, &(rw_run_state){sizeof(rw_run_state), &run->fixed_state, list_fixed, load_fixed});
}

rw_status rw_run_attach(rw_run *run, const rw_tensor *tensors, size_t count)
{
    RWI_REQUIRE(run);
    return attach_fixed(run, NULL, tensors, count);
}

rw_status rw_run_attach_cuda(rw_run *run, rw_cuda_stream stream, const rw_tensor *tensors, size_t count)
{
    RWI_REQUIRE(run);
    return attach_fixed(run, &stream, tensors, count);
}

rw_status rwi_run_list_own_state(rw_run *run, rw_state_listing *listing)
{
    *listing = (rw_state_listing){0};
    if (!run->attached)
        return rwi_fail(RW_ERR_STATE, "the run has no state; attach it first");
    RWI_TRY(run->state.list(run->state.context, listing));
    for (size_t i = 0; i < listing->count; i++) {
        if (!listing->tensors || !listing->tensors[i].name)
            return rwi_fail(RW_ERR_INVALID, "tensor %zu of the run's state has no name", i);
    }
    if (listing->unchecked_count > listing->count)
        return rwi_fail(RW_ERR_INVALID, "the run's state has %zu tensors, so %zu cannot be unchecked",
                        listing->count, listing->unchecked_count);
    return RW_OK;
}

rw_status rwi_run_list_state(rw_run *run, rw_state_listing *listing)
{
    return rw_comm_agree(run->comm, "listing the state", rwi_run_list_own_state(run, listing));
}

rw_status rwi_run_digest_shards(const rw_state_listing *listing, size_t first, size_t end, uint64_t *shards)
{
    if (listing->cuda && first < end)
        return rw_cuda_digest_shards(*listing->cuda, listing->tensors + first, end - first, shards + first);
    for (size_t i = first; i < end; i++) {
        const rw_tensor *tensor = &listing->tensors[i];
        rw_status status = rw_digest_shard(tensor->shard, tensor->dtype, tensor->data, &shards[i]);
        if (status != RW_OK)
            return rwi_fail(status, "\"%s\": %s", tensor->name, rw_last_error());
    }
    return RW_OK;
}

static rw_status list_and_digest(rw_run *run, rw_state_listing *listing, uint64_t **shards)
{
    *shards = NULL;
    RWI_TRY(rwi_run_list_own_state(run, listing));
    *shards = rwi_calloc(listing->count, sizeof **shards);
    return *shards ? rwi_run_digest_shards(listing, 0, listing->count, *shards) : RW_ERR_NOMEM;
}

rw_status rwi_run_list_and_digest(rw_run *run, rw_state_listing *listing, uint64_t **shards)
{
    return rw_comm_agree(run->comm, "listing the state", list_and_digest(run, listing, shards));
}

rw_status rwi_run_digest_listing(rw_run *run, const rw_state_listing *listing, const uint64_t *shards,
                                 uint64_t *each, uint64_t *total)
{
    size_t count = listing->count - listing->unchecked_count;
    if (!shards && listing->cuda)
        return rw_cuda_digest_tensors(run->comm, *listing->cuda, listing->tensors, count, each, total);
    return rwi_digest_tensors(run->comm, RW_OK, listing->tensors, shards, count, each, total);
}

/* `out` lists `*selected`, which the caller frees. */
static rw_status select_tensors(rw_run *run, const char *prefix, rw_tensor **selected, rw_state_listing *out)
{
    RWI_REQUIRE(prefix);
    rw_state_listing listing;
    RWI_TRY(rwi_run_list_own_state(run, &listing));
    if (!(*selected = rwi_calloc(listing.count, sizeof **selected)))
        return RW_ERR_NOMEM;
    *out = (rw_state_listing){.tensors = *selected, .cuda = listing.cuda};
    size_t length = strlen(prefix);
    for (size_t i = 0; i < listing.count - listing.unchecked_count; i++) {
        if (strncmp(listing.tensors[i].name, prefix, length) != 0)
            continue;
        (*selected)[out->count] = listing.tensors[i];
        (*selected)[out->count++].name += length;
    }
    return RW_OK;
}

rw_status rw_run_digest(rw_run *run, const char *prefix, uint64_t *digest)
{
    RWI_REQUIRE(run);
    rw_tensor *selected = NULL;
    rw_state_listing listing = {0};
    rw_status status =
        rw_comm_agree(run->comm, "listing the state", select_tensors(run, prefix, &selected, &listing));
    if (status == RW_OK)
        status = rwi_run_digest_listing(run, &listing, NULL, NULL, digest);
    free(selected);
    return status;
}

rw_status rwi_run_note_start(rw_run *run)
{
    if (!run->store || rw_store_newest_step(run->store, NULL))
        return RW_OK;
    rw_state_listing listing;
    rw_staging *staging;
    RWI_TRY(rwi_run_list_state(run, &listing));
    rw_status status = rw_comm_agree(run->comm, "listing the state", make_staging(&listing, &staging));
    if (status == RW_OK)
        status =
            rwi_store_note_start(run->store, listing.tensors, listing.count, staging, !run->progress.resumed);
    rw_cuda_staging_destroy(staging);
    return status;
}
