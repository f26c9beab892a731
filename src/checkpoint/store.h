/* The inside of a store. Rank 0 alone holds the lease, and changes anything but a rank's own file. */
#ifndef RWI_CHECKPOINT_STORE_H
#define RWI_CHECKPOINT_STORE_H

#include <rankwise/checkpoint.h>

#include "checkpoint/directory.h"
#include "checkpoint/lease.h"
#include "checkpoint/manifest.h"
#include "checkpoint/snapshot.h"
#include "checkpoint/step_index.h"

struct rw_store {
    rw_comm *comm, *own_comm;
    int rank, size;
    rwi_path run_dir;
    rw_store_options options;
    uint64_t newest_step;
    rwi_snapshot snapshot;
    /* On rank 0. */
    rwi_lease *lease;
    rwi_step_index index;
    rwi_manifest latest; /* Of this job's last save, or of the state that it began with, as RWI_NO_STEP. */
    bool noted_a_save;
};

/* What a run adds to a step. Rank 0's count, and either may be NULL. */
typedef struct rwi_labels {
    const rwi_table *tags;
    json_t *frozen; /* As in the manifest. */
} rwi_labels;

/* rw_store_save_staged(), with labels. */
RW_NODISCARD rw_status rwi_store_save(rw_store *store, const rw_checkpoint_info *info,
                                      const rw_tensor *tensors, size_t count, const rw_staging *staging,
                                      rwi_labels labels);

/* Moves tags to the newest step, which exists. Collective. */
RW_NODISCARD rw_status rwi_store_tag(rw_store *store, const rwi_table *tags);

/* Counts the NaNs and infinities of a state that is about to be trained, so that even the first save can tell
 * whether it has gained any. It writes nothing, and does nothing in a store that has a step. `is_untrained`
 * vouches for the state, which was otherwise loaded from elsewhere. Collective. */
RW_NODISCARD rw_status rwi_store_note_start(rw_store *store, const rw_tensor *tensors, size_t count,
                                            const rw_staging *staging, bool is_untrained);

/* Moves a damaged step aside, and warns of it. */
RW_NODISCARD rw_status rwi_store_set_aside(rw_store *store, uint64_t step);

/* Removes the steps that the options do not keep, but for those with a tag and the last in which each tensor
 * of `latest` was finite. The save is safe by now, so trouble is only a warning. */
void rwi_store_prune(rw_store *store);

#endif
