/* One save of a run's state, from its listing to its commit. */
#ifndef RWI_RUN_SAVE_H
#define RWI_RUN_SAVE_H

#include "checkpoint/async_save.h"
#include "run/run.h"

struct rwi_run_save {
    rw_checkpoint_info info;
    char *record;
    rw_staging *staging;
    int64_t start_ns;

    /* The arrays are numbered like the listing's tensors. */
    rw_state_listing listing;
    uint64_t *digests; /* Of this rank's shards. */
    bool *is_frozen;
    json_t *frozen; /* On rank 0, for the manifest. */

    rw_tensor *written;
    size_t *places; /* Of those, in the listing. */
    size_t written_count;

    /* With --async-save the program's listing is gone before the save ends, so it is replaced by these. */
    rw_tensor *own_tensors;
    char *own_json;
    rwi_async_save async;
    rw_range *undigested; /* Numbered like `written`. */
    rwi_background digesting;
    bool owes_check;
    int64_t stall_ns;
};

/* save.c. These are collective. Preparing leaves to the caller the digests for which rwi_run_save_defers()
 * holds, if `is_async`. `*out` is for rwi_run_save_destroy(), whatever the result. */
RW_NODISCARD rw_status rwi_run_save_prepare(rw_run *run, bool is_async, rwi_run_save **out);
RW_NODISCARD rw_status rwi_run_save_check(rw_run *run, rwi_run_save *save);

bool rwi_run_save_defers(const rw_run *run, const rw_state_listing *listing, size_t tensor);
void rwi_run_save_destroy(rwi_run_save *save);

/* Leaves the time since `start_ns` out of the next step's. */
void rwi_run_note_stall(rw_run *run, int64_t start_ns);
void rwi_run_note_saved(rw_run *run, const rwi_run_save *save, int64_t took_ns);

/* frozen.c. Fills in `is_frozen` and `frozen`, from the digests of the tensors that the program marks.
 * Collective. */
RW_NODISCARD rw_status rwi_run_find_frozen(rw_run *run, rwi_run_save *save);

#endif
