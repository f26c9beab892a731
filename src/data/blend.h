/* The inside of a blend. */
#ifndef RWI_DATA_BLEND_H
#define RWI_DATA_BLEND_H

#include "base/error.h"

#include <rankwise/blend.h>

#include <jansson.h>

typedef struct rwi_source {
    rw_source given;  /* Its strings are owned. */
    char *first_name; /* The name that it was first read under, which keys its order. */
} rwi_source;

/* One source's part in a stage. */
typedef struct rwi_part {
    const rwi_source *source;
    uint64_t weight;
    uint64_t weight_before; /* Of the stage's earlier parts. */
    uint64_t first;         /* How far the source had been read when the stage began. */
} rwi_part;

/* A stage. Its parts are the leaves of its tree, in the order of their first names. None has weight 0. */
typedef struct rwi_mixture {
    uint64_t start;
    rwi_part *parts;
    size_t count;
} rwi_mixture;

struct rw_blend {
    rwi_source *sources;
    size_t source_count;
    size_t present_count; /* The sources after these have been left out. */
    rwi_mixture *stages;
    size_t stage_count;
};

/* blend.c. A blend is filled in order: its sources, and then each stage. Destroy it after a failure. */
RW_NODISCARD rw_status rwi_blend_allocate(size_t most_sources, size_t most_stages, rw_blend **out);
RW_NODISCARD rw_status rwi_blend_add_source(rw_blend *blend, const rw_source *source, const char *first_name);
RW_NODISCARD rw_status rwi_blend_begin_stage(rw_blend *blend, uint64_t start, size_t most_parts,
                                             rwi_mixture **stage);
void rwi_mixture_add(rwi_mixture *stage, const rwi_source *source, uint64_t weight, uint64_t first);

/* Sorts the last stage's parts and has each go on from `read`, which is by source and is brought up to the
 * stage's start. A stage that only repeats the one before it is dropped. */
void rwi_blend_end_stage(rw_blend *blend, uint64_t *read);

/* Gives `*blend` to the caller, or destroys it if `status` is a failure. */
RW_NODISCARD rw_status rwi_blend_finish(rw_status status, rw_blend **blend);

bool rwi_blend_is_plain(const rw_blend *blend);

/* Whether its last stage reads what rw_sample_indices() gives, shuffled or not. */
bool rwi_blend_follows_positions(const rw_blend *blend);

/* The total size of the present sources, and a hash of them and of all the stages. */
uint64_t rwi_blend_size(const rw_blend *blend);
uint64_t rwi_blend_digest(const rw_blend *blend);

/* blend_weights.c. Whole numbers in the ratios of `weights`, which are finite, not negative and not all 0.
 * Their sum is below 2^63. */
void rwi_whole_weights(const double *weights, size_t count, uint64_t *whole);

/* blend_order.c. Writes, by source, how far the stage's sources have been read at `position`. */
const rwi_mixture *rwi_blend_stage_at(const rw_blend *blend, uint64_t position);
void rwi_mixture_count(const rw_blend *blend, const rwi_mixture *stage, uint64_t position, uint64_t *read);

/* blend_edit.c. With `follows_positions`, `wanted` is a plain data set that the program reads with
 * rw_sample_indices(), wherever it stood. */
RW_NODISCARD rw_status rwi_blend_continue(const rw_blend *past, uint64_t position, const rw_blend *wanted,
                                          bool allow_change, bool follows_positions, rw_blend **out);

/* blend_json.c. Packing gives NULL if memory is exhausted. */
json_t *rwi_blend_pack(const rw_blend *blend);
RW_NODISCARD rw_status rwi_blend_unpack(json_t *packed, rw_blend **out);

#endif
