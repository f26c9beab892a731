/* A step is never written twice, so a second save of it must not pass for having stored something new. */
#include "run/run.h"

#include <rankwise/digest.h>

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#define WHAT "comparing the state with the saved step"

/* Covers what the ranks' common digest does not: the JSON that is saved, and this rank's other tensors. */
static uint64_t digest_the_rest(const rw_run *run, const rw_state_listing *listing, const uint64_t *shards)
{
    size_t first = run->last_digest.is_common ? listing->count - listing->unchecked_count : 0;
    bool saves_json = listing->json && rw_comm_rank(run->comm) == 0;
    uint64_t total = saves_json ? XXH3_64bits(listing->json, strlen(listing->json)) : 0;
    for (size_t i = first; i < listing->count; i++)
        total += rw_digest_named(listing->tensors[i].name, shards[i]);
    return total;
}

void rwi_run_remember_state(rw_run *run, const rw_state_listing *listing, const uint64_t *shards)
{
    run->last_digest.rest = digest_the_rest(run, listing, shards);
}

static rw_status compare(rw_run *run, const rw_state_listing *listing, const uint64_t *shards)
{
    const rwi_state_digest *saved = &run->last_digest;
    uint64_t common = saved->common;
    /* Replicas that agreed at the save and differ now have changed too. */
    rw_status status = saved->is_common ? rwi_run_digest_listing(run, listing, shards, NULL, &common) : RW_OK;
    if (status != RW_ERR_MISMATCH)
        RWI_TRY(status);
    if (status != RW_OK || common != saved->common || digest_the_rest(run, listing, shards) != saved->rest)
        status = rwi_fail(
            RW_ERR_STATE,
            "the state has changed since step %" PRIu64 " was saved, and a step is never overwritten, so "
            "the change is NOT saved; make it before the step ends, or write it to another directory with a "
            "Store (rw_store_save() in C)",
            run->progress.step);
    return rw_comm_agree(run->comm, WHAT, status);
}

rw_status rwi_run_check_unchanged(rw_run *run)
{
    rw_state_listing listing;
    uint64_t *shards;
    rw_status status = rwi_run_list_and_digest(run, &listing, &shards);
    if (status == RW_OK)
        status = compare(run, &listing, shards);
    free(shards);
    return status;
}
