/* What one rank offers to a save, as the message that it sends to rank 0.
 *
 * It has two halves: the rank's distinct regions, and a catalogue of its tensors that refers to those by
 * number. Most ranks' catalogues are equal, so only the first rank with each one sends it. */
#ifndef RWI_CHECKPOINT_INVENTORY_H
#define RWI_CHECKPOINT_INVENTORY_H

#include <rankwise/checkpoint.h>

#include "checkpoint/region.h"
#include "checkpoint/staging.h"

/* The message is this, the regions end to end, and then the catalogue's items end to end. */
typedef struct rwi_inventory_head {
    uint64_t region_count, item_count;
} rwi_inventory_head;

typedef struct rwi_inventory_item {
    int64_t bytes; /* Of this whole structure: a multiple of 8. */
    int64_t dtype, region;
    int64_t memory; /* Equal for items that share their memory; -1 for an empty shard. */
    char name[];
} rwi_inventory_item;

typedef struct rwi_inventory {
    char *message;
    size_t bytes, capacity;
    size_t catalogue_offset;
    uint64_t catalogue_hash;
} rwi_inventory;

/* Checks what both saving and reading need of a tensor. */
RW_NODISCARD rw_status rwi_tensor_check(const rw_tensor *tensor, size_t index);

/* Checks the tensors. free() `out->message`, whatever the result. */
RW_NODISCARD rw_status rwi_inventory_take(const rw_tensor *tensors, size_t count, const rwi_stage *stage,
                                          rwi_inventory *out);

#endif
