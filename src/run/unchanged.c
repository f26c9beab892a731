/* A step is never written twice, so a second save of it must not pass for having stored something new. */
#include "run/run.h"

#include "base/memory.h"

#include <rankwise/cuda_digest.h>
#include <rankwise/digest.h>

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#define WHAT "comparing the state with the saved step"

/* Covers what the ranks' common digest does not: the JSON that is saved, and this rank's other tensors. */
static rw_status digest_the_rest(const rw_run *run, const rw_state_listing *listing, uint64_t *total)
{
    size_t first = run->last_digest.is_common ? listing->count - listing->unchecked_count : 0;
    size_t count = listing->count - first;
    bool saves_json = listing->json && rw_comm_rank(run->comm) == 0;
    *total = saves_json ? XXH3_64bits(listing->json, strlen(listing->json)) : 0;
    if (count == 0)
        return RW_OK;
    const rw_tensor *tensors = listing->tensors + first;
    uint64_t *each = rwi_calloc(count, sizeof *each);
    if (!each)
        return RW_ERR_NOMEM;
    rw_status status = listing->cuda ? rw_cuda_digest_shards(*listing->cuda, tensors, count, each) : RW_OK;
    for (size_t i = 0; i < count && status == RW_OK; i++) {
        if (!listing->cuda)
            status = rw_digest_shard(tensors[i].shard, tensors[i].dtype, tensors[i].data, &each[i]);
        *total += rw_digest_named(tensors[i].name, each[i]);
    }
    free(each);
    return status;
}

rw_status rwi_run_remember_state(rw_run *run, const rw_state_listing *listing)
{
    return rw_comm_agree(run->comm, WHAT, digest_the_rest(run, listing, &run->last_digest.rest));
}

rw_status rwi_run_check_unchanged(rw_run *run)
{
    rw_state_listing listing;
    RWI_TRY(rwi_run_list_state(run, &listing));
    const rwi_state_digest *saved = &run->last_digest;
    uint64_t common = saved->common, rest = 0;
    /* Replicas that agreed at the save and differ now have changed too. */
    rw_status status = saved->is_common ? rwi_run_digest_listing(run, &listing, NULL, &common) : RW_OK;
    if (status != RW_ERR_MISMATCH)
        RWI_TRY(status);
    rw_status local = digest_the_rest(run, &listing, &rest);
    if (local == RW_OK && (status != RW_OK || common != saved->common || rest != saved->rest))
        local = rwi_fail(
            RW_ERR_STATE,
            "the state has changed since step %" PRIu64 " was saved, and a step is never overwritten, so "
            "the change is NOT saved; make it before the step ends, or write it to another directory with a "
            "Store (rw_store_save() in C)",
            run->progress.step);
    return rw_comm_agree(run->comm, WHAT, local);
}
