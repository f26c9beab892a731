/* Tensors that training leaves alone, which --no-save-frozen records by digest.
 *
 * The program's mark is not enough. A layer that was trained and then frozen, or an average of the weights,
 * bears it too, and a resume could not make those again. So a tensor must also be as the run's first start
 * attached it. */
#include "run/save.h"

#include "base/memory.h"
#include "checkpoint/reader.h"
#include "comm/digest_ranks.h"

#include <inttypes.h>
#include <stdlib.h>

#define WHAT "finding the frozen tensors"

static rw_status out_of_memory(void)
{
    return rwi_fail(RW_ERR_NOMEM, "out of memory for the names of the frozen tensors");
}

static bool has_digest(const json_t *digests, const char *name, uint64_t digest)
{
    const char *text = json_string_value(json_object_get(digests, name));
    return text && strtoull(text, NULL, 16) == digest;
}

rw_status rwi_run_recall_frozen(rw_run *run, const rw_checkpoint *checkpoint)
{
    json_t *frozen = checkpoint->manifest.frozen, *digest;
    json_decref(run->untouched);
    json_decref(run->unwritten);
    run->untouched = frozen ? json_incref(frozen) : json_object();
    run->unwritten = json_object();
    bool is_whole = run->untouched && run->unwritten;
    const char *name;
    json_object_foreach(frozen, name, digest)
    {
        if (!rw_checkpoint_find_tensor(checkpoint, name))
            is_whole &= json_object_set(run->unwritten, name, digest) == 0;
    }
    return is_whole ? RW_OK : out_of_memory();
}

static rw_status check_unwritten(const rw_run *run, const rw_tensor *tensors, const uint64_t *each,
                                 size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const char *name = tensors[i].name;
        if (json_object_get(run->unwritten, name) && !has_digest(run->unwritten, name, each[i]))
            return rwi_fail(RW_ERR_MISMATCH,
                            "step %" PRIu64
                            " holds only a digest of the frozen \"%s\", and this start has other "
                            "values there; before attaching, load the weights that the run began with",
                            run->progress.step, name);
    }
    return RW_OK;
}

rw_status rwi_run_survey_frozen(rw_run *run, const rw_state_listing *listing, const uint64_t *each)
{
    size_t count = listing->count - listing->unchecked_count;
    if (!run->saves_frozen && !listing->frozen)
        return rwi_fail(
            RW_ERR_UNSUPPORTED,
            "this program does not say which of its tensors are frozen; leave out --no-save-frozen, "
            "or have the program mark them in its rw_state_listing");
    if (run->untouched)
        return check_unwritten(run, listing->tensors, each, count);
    if (!listing->frozen || !run->store)
        return RW_OK;
    return rwi_describe_digests(listing->tensors, each, count, &run->untouched);
}

typedef struct candidates {
    rw_tensor *tensors;
    size_t *places;
    uint64_t *shards, *wholes; /* Their digests. */
    size_t count;
} candidates;

static rw_status list_candidates(const rwi_run_save *save, candidates *out)
{
    const rw_state_listing *listing = &save->listing;
    out->tensors = rwi_calloc(listing->count, sizeof *out->tensors);
    out->places = rwi_calloc(listing->count, sizeof *out->places);
    out->shards = rwi_calloc(listing->count, sizeof *out->shards);
    out->wholes = rwi_calloc(listing->count, sizeof *out->wholes);
    if (!out->tensors || !out->places || !out->shards || !out->wholes)
        return RW_ERR_NOMEM;
    for (size_t i = 0; i < listing->count - listing->unchecked_count; i++) {
        if (!listing->frozen[i])
            continue;
        out->tensors[out->count] = listing->tensors[i];
        out->shards[out->count] = save->digests[i];
        out->places[out->count++] = i;
    }
    return RW_OK;
}

static rw_status keep_untouched(rw_run *run, rwi_run_save *save, candidates *found)
{
    rw_status status = list_candidates(save, found);
    status = rwi_digest_tensors(run->comm, status, found->tensors, found->shards, found->count, found->wholes,
                                NULL);
    /* Replicas that differ are for the check of the whole state to report, or to allow. */
    if (status != RW_ERR_MISMATCH)
        RWI_TRY(status);
    size_t kept = 0;
    for (size_t i = 0; i < found->count; i++) {
        bool is_frozen =
            status == RW_OK && has_digest(run->untouched, found->tensors[i].name, found->wholes[i]);
        save->is_frozen[found->places[i]] = is_frozen;
        found->tensors[kept] = found->tensors[i];
        found->wholes[kept] = found->wholes[i];
        kept += is_frozen;
    }
    return rwi_gather_digests(run->comm, WHAT, found->tensors, found->wholes, kept, &save->frozen);
}

rw_status rwi_run_find_frozen(rw_run *run, rwi_run_save *save)
{
    if (!save->listing.frozen)
        return RW_OK;
    candidates found = {0};
    rw_status status = keep_untouched(run, save, &found);
    free(found.tensors);
    free(found.places);
    free(found.shards);
    free(found.wholes);
    return status;
}
