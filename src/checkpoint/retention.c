#include "checkpoint/store.h"

#include "base/log.h"
#include "checkpoint/parts.h"

#include <stdlib.h>

/* So many of the newest steps are looked at after every save, and older ones once in a job. */
#define STEPS_CHECKED_AGAIN 4

/* Short of reading the data: the manifest is whole, and each file is there at its size. */
static rw_status inspect(const rw_store *store, uint64_t step)
{
    rw_checkpoint *checkpoint;
    RWI_TRY(rwi_checkpoint_open_step(store->run_dir.text, step, &checkpoint));
    rw_status status = rwi_checkpoint_check_sizes(checkpoint);
    rw_checkpoint_close(checkpoint);
    return status;
}

static bool counts_as_kept(rw_store *store, size_t place, bool check_again)
{
    rwi_step_index *index = &store->index;
    if (check_again || !index->seen_whole[place])
        index->seen_whole[place] = inspect(store, index->steps[place]) == RW_OK;
    if (!index->seen_whole[place])
        rwi_log(RW_LOG_WARNING, "step %" PRIu64 " does not count as one of those kept: %s",
                index->steps[place], rw_last_error());
    return index->seen_whole[place];
}

static rw_status retire(rw_store *store, uint64_t step)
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

/* The latest step before `step` that is the last finite one of some tensor, or RWI_NO_STEP. */
static uint64_t last_finite_before(const rwi_manifest *newest, uint64_t step)
{
    uint64_t latest = RWI_NO_STEP;
    for (size_t i = 0; i < newest->tensor_count; i++) {
        uint64_t finite = newest->tensors[i].last_finite_step;
        if (finite < step && (latest == RWI_NO_STEP || finite > latest))
            latest = finite;
    }
    return latest;
}

static bool is_tagged(const rw_tag *tags, size_t count, uint64_t step)
{
    for (size_t i = 0; i < count; i++) {
        if (tags[i].step == step)
            return true;
    }
    return false;
}

void rwi_store_prune(rw_store *store)
{
    const rw_store_options *keep = &store->options;
    rwi_step_index *index = &store->index;
    if (keep->keep_last == 0 || index->count <= keep->keep_last)
        return;
    rw_tag *tags;
    size_t tag_count;
    if (rw_checkpoint_list_tags(store->run_dir.text, &tags, &tag_count) != RW_OK) {
        rwi_log(RW_LOG_WARNING, "old steps stay for now: %s", rw_last_error());
        return;
    }
    uint64_t whole = 0, finite = last_finite_before(&store->latest, RWI_NO_STEP);
    for (size_t place = index->count; place-- > 0;) {
        uint64_t step = index->steps[place];
        /* If the last finite step is damaged or gone, the one before it takes its place. */
        bool is_last_finite = finite != RWI_NO_STEP && step <= finite;
        if (whole < keep->keep_last || is_last_finite) {
            if (!counts_as_kept(store, place, whole < STEPS_CHECKED_AGAIN || is_last_finite))
                continue;
            whole++;
            finite = is_last_finite ? last_finite_before(&store->latest, step) : finite;
        } else if ((keep->keep_every && step % keep->keep_every == 0) || is_tagged(tags, tag_count, step)) {
            continue;
        } else if (retire(store, step) == RW_OK) {
            rwi_step_index_remove(index, place);
        } else {
            rwi_log(RW_LOG_WARNING, "step %" PRIu64 " is not removed for now: %s", step, rw_last_error());
            index->is_current = false;
        }
    }
    free(tags);
}
