/* The inside of a store. Rank 0 alone holds the lease, and changes anything but a rank's own file. */
#ifndef RWI_CHECKPOINT_STORE_H
#define RWI_CHECKPOINT_STORE_H

#include <rankwise/checkpoint.h>

#include "checkpoint/directory.h"
#include "checkpoint/lease.h"

#define RWI_NO_STEP UINT64_MAX

struct rw_store {
    rw_comm *comm, *own_comm;
    int rank, size;
    rwi_path run_dir;
    rw_store_options options;
    rwi_lease *lease;
    uint64_t newest_step;
};

/* Looks in the directory for the newest committed step, or RWI_NO_STEP. */
RW_NODISCARD rw_status rwi_store_find_newest(const rw_store *store, uint64_t *step);

/* Moves a damaged step aside, and warns of it. */
RW_NODISCARD rw_status rwi_store_set_aside(const rw_store *store, uint64_t step);

/* Removes the steps that the options do not keep. The save is safe by now, so trouble is only a warning. */
void rwi_store_prune(const rw_store *store);

#endif
