/* Which ranks of a mesh share randomness: shard keys, named streams and Paddle's seeds all start here. */
#ifndef RWI_RANDOM_SHARD_KEY_H
#define RWI_RANDOM_SHARD_KEY_H

#include <rankwise/random.h>

/* For each axis, `rank`'s coordinate if its placement shards, or else -1. free() `*out`; NULL on failure. */
RW_NODISCARD rw_status rwi_sharded_coordinates(const rw_mesh *mesh, int rank, const rw_placement *placements,
                                               int placement_count, int **out);

/* Checks that the layout has exactly one form. */
RW_NODISCARD rw_status rwi_check_layout_form(const rw_stream_layout *layout);

#endif
