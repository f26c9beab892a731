#include "checkpoint/store.h"

#include "base/log.h"
#include "checkpoint/parts.h"

#include <stdlib.h>

/* Short of reading the data: the manifest is whole, and each file is there at its size. */
static rw_status inspect(const rw_store *store, uint64_t step)
{
    rw_checkpoint *checkpoint;
    RWI_TRY(rwi_checkpoint_open_step(store->run_dir.text, step, &checkpoint));
    rw_status status = rwi_checkpoint_check_sizes(checkpoint);
    rw_checkpoint_close(checkpoint);
    return status;
}

static rw_status retire(const rw_store *store, uint64_t step)
{
    rw_status status = inspect(store, step);
    if (status == RW_ERR_FORMAT) {
        rwi_log(RW_LOG_WARNING, "%s", rw_last_error());
        return rwi_store_set_aside(store, step);
    }
    RWI_TRY(status);
    RWI_TRY(rwi_lease_check(store->lease));
    return rwi_remove_step(store->run_dir.text, step);
}

void rwi_store_prune(const rw_store *store)
{
    const rw_store_options *keep = &store->options;
    uint64_t *steps, whole = 0;
    size_t count;
    if (keep->keep_last == 0)
        return;
    if (rwi_list_steps(store->run_dir.text, RWI_STEP_COMMITTED, &steps, &count) != RW_OK) {
        rwi_log(RW_LOG_WARNING, "old steps stay for now: %s", rw_last_error());
        return;
    }
    for (size_t left = count > keep->keep_last ? count : 0; left > 0; left--) {
        uint64_t step = steps[left - 1];
        if (whole < keep->keep_last) {
            if (inspect(store, step) == RW_OK)
                whole++;
            else
                rwi_log(RW_LOG_WARNING, "step %" PRIu64 " does not count as one of those kept: %s", step,
                        rw_last_error());
        } else if ((!keep->keep_every || step % keep->keep_every != 0) && retire(store, step) != RW_OK) {
            rwi_log(RW_LOG_WARNING, "step %" PRIu64 " is not removed for now: %s", step, rw_last_error());
        }
    }
    free(steps);
}
