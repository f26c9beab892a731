/* A save in progress. save.c has its phases, commit.c rank 0's work on the directory, and async_save.c takes
 * the slow phases off the caller's thread. */
#ifndef RWI_CHECKPOINT_SAVING_H
#define RWI_CHECKPOINT_SAVING_H

#include "checkpoint/inventory.h"
#include "checkpoint/plan.h"
#include "checkpoint/store.h"
#include "checkpoint/tally.h"

#define RWI_SAVING "saving a checkpoint"

typedef struct rwi_saving {
    rw_store *store;
    rw_checkpoint_info info;
    const rw_tensor *tensors;
    size_t count;
    const rw_staging *staging;
    rwi_stage stage;
    rwi_path directory;
    rwi_inventory inventory;
    uint64_t *catalogue_hashes;
    int catalogue_sender;
    rwi_orders orders;
    rw_range *shares;
    rwi_nonfinite *nonfinite; /* In those shares. */
    rwi_tally *tally;
    bool only_counts; /* It is no save, and leaves the directory alone. */
    /* On rank 0. */
    rwi_labels labels;
    rw_blob *tallies;
    rwi_manifest manifest;
    bool begun, committed;
} rwi_saving;

/* The phases, in order. Planning and gathering are collective, and the other two fail on one rank alone. */
RW_NODISCARD rw_status rwi_saving_plan(rwi_saving *save, const rw_checkpoint_info *info);
RW_NODISCARD rw_status rwi_saving_write(rwi_saving *save);
RW_NODISCARD rw_status rwi_saving_gather(rwi_saving *save, rw_status written);
RW_NODISCARD rw_status rwi_saving_commit(rwi_saving *save);

/* Releases the save after the ranks have agreed on its outcome, which it gives back. */
rw_status rwi_saving_end(rwi_saving *save, rw_status outcome);

/* Only frees memory. */
void rwi_saving_release(rwi_saving *save);

/* commit.c, on rank 0. Discarding gives back the space of a step that was begun and not committed. */
RW_NODISCARD rw_status rwi_saving_begin_step(rwi_saving *save);
void rwi_saving_discard(rwi_saving *save);
void rwi_saving_hand_over_manifest(rwi_saving *save);

#endif
