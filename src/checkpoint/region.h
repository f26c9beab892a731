/* The elements that a shard holds, in a form small enough to keep for every rank of a large job, and
 * which can be sent, hashed and compared as bytes. */
#ifndef RWI_CHECKPOINT_REGION_H
#define RWI_CHECKPOINT_REGION_H

#include <rankwise/mesh.h>

#include "checkpoint/table.h"

typedef struct rwi_region {
    int64_t bytes; /* Of this whole structure. */
    int64_t flat, ndim;
    int64_t elements;
    int64_t lowest, highest; /* Bounds on its global indices. */
    /* The global shape; then, for each local dimension, a count and that many pairs of start and stop. */
    int64_t words[];
} rwi_region;

/* `dims` has one entry if `flat`, and otherwise `ndim`; all its ranges are within the shape and not empty.
 * Unlike in a shard, a count of 0 holds nothing. free() `*out`. */
RW_NODISCARD rw_status rwi_region_create(const int64_t *shape, int ndim, bool flat, const rw_dim_ranges *dims,
                                         rwi_region **out);
RW_NODISCARD rw_status rwi_region_from_shard(const rw_shard *shard, rwi_region **out);

/* Adds the shard's region to a table of them, unless it is there. */
RW_NODISCARD rw_status rwi_region_number(rwi_table *regions, const rw_shard *shard, size_t *number);

/* Gives the ranges of each local dimension, and returns how many dimensions that is. */
int rwi_region_dims(const rwi_region *region, rw_dim_ranges dims[RW_MAX_DIMS]);

/* Each element has a pseudo-random weight, and this is their wrapping sum. Regions cover a tensor exactly
 * once if their weights add up to the whole's, and otherwise almost never. */
uint64_t rwi_region_weight(const rwi_region *region);
uint64_t rwi_shape_weight(const int64_t *shape, int ndim);

/* `count` elements at local offset `from` of the source are those at `to` of the target. */
typedef rw_status (*rwi_run_visitor)(void *context, int64_t from, int64_t to, int64_t count);

/* Visits the elements that two regions of one tensor share, roughly in the source's order. */
RW_NODISCARD rw_status rwi_region_overlap(const rwi_region *source, const rwi_region *target,
                                          rwi_run_visitor visit, void *context);

RW_NODISCARD rw_status rwi_regions_meet(const rwi_region *one, const rwi_region *other, bool *meet);

/* A region of at most `max_elements`, but at least one, that is the same as `region` from local `offset` on.
 * Each offset is 0 or the end of the window before. free() `*out`. */
RW_NODISCARD rw_status rwi_region_window(const rwi_region *region, int64_t offset, int64_t max_elements,
                                         rwi_region **out);

/* A shape as "[2, 3]", for messages. */
typedef struct rwi_shape_text {
    char text[RW_MAX_DIMS * 22 + 3];
} rwi_shape_text;
rwi_shape_text rwi_describe_shape(const int64_t *shape, int ndim);

#endif
