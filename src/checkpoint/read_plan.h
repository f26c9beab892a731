/* Deciding, from the manifest alone, what a rank reads and in which order. No I/O.
 *
 * Both plans search each layout once and not once for each tensor, and keep together what is in one file. */
#ifndef RWI_CHECKPOINT_READ_PLAN_H
#define RWI_CHECKPOINT_READ_PLAN_H

#include "checkpoint/manifest.h"

#define RWI_END_OF_CHAIN SIZE_MAX

/* The requests that want one region of tensors with one layout. */
typedef struct rwi_read_group {
    const rwi_region *region;
    const rwi_piece **pieces; /* Those that hold any of the region. */
    size_t piece_count, piece_capacity;
    size_t first, last; /* Requests, chained by `next`. */
} rwi_read_group;

typedef struct rwi_read_request {
    size_t tensor; /* In the manifest. */
    size_t next;
} rwi_read_request;

typedef struct rwi_read_plan {
    rwi_read_request *requests; /* Like the caller's tensors. */
    rwi_read_group *groups;
    size_t group_count;
    rwi_table regions, group_keys;
} rwi_read_plan;

/* The manifest has each of the tensors, at its shape. Clear `out` whatever the result. */
RW_NODISCARD rw_status rwi_read_plan_make(const rwi_manifest *manifest, const rw_tensor *tensors,
                                          size_t count, rwi_read_plan *out);
void rwi_read_plan_clear(rwi_read_plan *plan);

typedef rw_status (*rwi_part_visitor)(void *context, size_t tensor, const rwi_piece *piece, int part);

/* Visits every part that is not empty in one `share` of the files, out of `shares`, a file at a time. */
RW_NODISCARD rw_status rwi_visit_parts(const rwi_manifest *manifest, int share, int shares,
                                       rwi_part_visitor visit, void *context);

#endif
