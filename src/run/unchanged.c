/* A step is never written twice, so a second save of it must not pass for having stored something new. */
#include "run/run.h"

#include "base/log.h"
#include "base/memory.h"

#include <rankwise/digest.h>

#include <inttypes.h>
#include <stdlib.h>

static rw_status add_saved_digest(rw_checkpoint *checkpoint, rw_tensor tensor, uint64_t *total)
{
    tensor.data = rwi_calloc((size_t)rw_shard_local_count(tensor.shard), rw_dtype_size(tensor.dtype));
    if (!tensor.data)
        return RW_ERR_NOMEM;
    uint64_t digest = 0;
    rw_status status = rw_checkpoint_read(checkpoint, &tensor, 1);
    if (status == RW_OK)
        status = rw_digest_shard(tensor.shard, tensor.dtype, tensor.data, &digest);
    free(tensor.data);
    *total += rw_digest_named(tensor.name, digest);
    return status;
}

/* One rank with no trace saves without taking a digest, so it reads the step back. */
static rw_status compare_with_files(const rw_run *run, const rw_state_listing *listing, uint64_t total,
                                    bool *same)
{
    rw_checkpoint *checkpoint;
    RWI_TRY(rw_checkpoint_open(run->directory, run->progress.step, &checkpoint));
    uint64_t saved = 0;
    rw_status status = RW_OK;
    for (size_t i = 0; i < listing->count - listing->unchecked_count && status == RW_OK; i++)
        status = add_saved_digest(checkpoint, listing->tensors[i], &saved);
    *same = status == RW_OK && saved == total && rw_checkpoint_tensor_count(checkpoint) == listing->count;
    rw_checkpoint_close(checkpoint);
    /* These are a tensor that is new, and one of another shape or type. */
    return status == RW_ERR_NOT_FOUND || status == RW_ERR_MISMATCH ? RW_OK : status;
}

rw_status rwi_run_check_unchanged(rw_run *run)
{
    rw_state_listing listing;
    RWI_TRY(rwi_run_list_state(run, &listing));
    uint64_t total = 0;
    rw_status status = rwi_run_digest_listing(run, &listing, NULL, &total);
    bool drifted = status == RW_ERR_MISMATCH;
    if (!drifted)
        RWI_TRY(status);

    const rwi_state_digest *saved = &run->last_digest;
    bool same = drifted ? saved->kind == RWI_DIGEST_DRIFTED
                        : saved->kind == RWI_DIGEST_TAKEN && saved->total == total;
    if (saved->kind == RWI_DIGEST_NOT_TAKEN)
        RWI_TRY(compare_with_files(run, &listing, total, &same));
    if (!same)
        return rwi_fail(
            RW_ERR_STATE,
            "the state has changed since step %" PRIu64 " was saved, and a step is never overwritten, so "
            "the change is NOT saved; write it to another directory with a Store (rw_store_save() in C)",
            run->progress.step);
    if (drifted && rw_comm_rank(run->comm) == 0)
        rwi_log(RW_LOG_WARNING,
                "step %" PRIu64
                " is saved already; its replicas differ, so a change since then goes unnoticed",
                run->progress.step);
    return RW_OK;
}
