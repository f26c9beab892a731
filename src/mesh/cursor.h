/* Walking a shard as runs of consecutive global indices, in local row-major order, without allocating:
 *
 *     rwi_cursor cursor;
 *     rwi_runs runs;
 *     rwi_cursor_start(&cursor, shard, 0, rw_shard_local_count(shard));
 *     while (rwi_cursor_next(&cursor, &runs))
 *         for (int64_t i = 0; i < runs.count; i++)
 *             visit(runs.first + i * runs.stride, runs.offset + i * runs.length, runs.length);
 */
#ifndef RWI_MESH_CURSOR_H
#define RWI_MESH_CURSOR_H

#include <rankwise/mesh.h>

/* Evenly spaced runs of one length. Locally they lie end to end. Neighbouring runs never touch globally. */
typedef struct rwi_runs {
    int64_t first;  /* The global index of the first element. */
    int64_t length; /* Elements in each run; at least 1. */
    int64_t stride; /* From one run's global index to the next one's; above `length` if there is a next. */
    int64_t count;  /* At least 1. */
    int64_t offset; /* The local offset of the first element. */
} rwi_runs;

/* Private to cursor.c, but may be copied. */
typedef struct rwi_cursor {
    const rw_shard *shard;
    int64_t offset, end;
    int64_t row; /* The global index at which the innermost level's index 0 lies. */
    size_t range[RW_MAX_DIMS];
    int64_t index[RW_MAX_DIMS];
} rwi_cursor;

/* Seeks to the local offsets [begin, end), where 0 <= begin <= end <= the local count, in logarithmic time.
 * The first and last run are clipped to them. The shard must outlive the cursor. */
void rwi_cursor_start(rwi_cursor *cursor, const rw_shard *shard, int64_t begin, int64_t end);

/* False at the end. */
bool rwi_cursor_next(rwi_cursor *cursor, rwi_runs *runs);

#endif
