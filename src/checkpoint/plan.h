/* Deciding, from every rank's inventory, what the manifest lists and who writes what. No I/O. */
#ifndef RWI_CHECKPOINT_PLAN_H
#define RWI_CHECKPOINT_PLAN_H

#include "checkpoint/manifest.h"

/* The plan that rank 0 broadcasts is a list of these, of two kinds. */
typedef struct rwi_order {
    int32_t rank, layout;
    /* Below 0: `rank` is number `place` of the `count` that hold its piece of the layout. Otherwise: that
     * item of the catalogue that `rank` sent has the layout, the turn `place`, and `count` parts. */
    int32_t item;
    int32_t place, count;
} rwi_order;

typedef struct rwi_orders {
    rwi_order *list;
    size_t count, capacity;
} rwi_orders;

/* The lowest rank whose catalogue has the hash that `rank`'s has: the one that sends it. */
int rwi_catalogue_sender(const uint64_t *catalogue_hashes, int rank);

/* Fills in all of the manifest but its info and files. Clear it and free() the list, whatever the result. */
RW_NODISCARD rw_status rwi_plan_make(const rw_blob *inventories, const uint64_t *catalogue_hashes,
                                     int world_size, rwi_manifest *manifest, rwi_orders *orders);

/* Gives the local elements that `rank` writes of each of its tensors. `shares` starts zeroed. */
RW_NODISCARD rw_status rwi_plan_shares(const rwi_orders *orders, int rank, int catalogue_sender,
                                       const rw_tensor *tensors, rw_range *shares);

#endif
