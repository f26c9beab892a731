/* The inside of a shard, for this module alone. Other modules use the getters and cursor.h. */
#ifndef RWI_MESH_SHARD_H
#define RWI_MESH_SHARD_H

#include <rankwise/mesh.h>

/* One loop of a walk: a dimension, merged with the wholly held dimensions that follow it. */
typedef struct rwi_level {
    size_t first, count; /* Its part of the shard's `ranges`. */
    int64_t scale;       /* Indices of this level in one index of its dimension. */
    int64_t extent;      /* Indices of this level that are held. */
    int64_t stride;      /* Global elements in one index of this level. */
} rwi_level;

/* One allocation with no pointers in it. */
struct rw_shard {
    int global_ndim, local_ndim, level_count;
    int replica_index, replica_count;
    bool flat, partial;
    int64_t global_count, local_count;
    int64_t global_shape[RW_MAX_DIMS], local_shape[RW_MAX_DIMS];
    size_t first_range[RW_MAX_DIMS + 1];
    rwi_level levels[RW_MAX_DIMS];
    size_t capacity;
    rw_range ranges[]; /* `capacity` of them, then as many of rwi_shard_local_starts(). */
};

/* For each range, the local index along its dimension at which it begins. */
static inline const int64_t *rwi_shard_local_starts(const rw_shard *shard)
{
    return (const int64_t *)(const void *)(shard->ranges + shard->capacity);
}

RW_NODISCARD rw_status rwi_check_shape(const int64_t *shape, int ndim, int64_t *count);

#endif
