#include "mesh/cursor.h"

#include "base/memory.h"
#include "mesh/shard.h"

/* A range of a level, in the level's own indices. */
static rw_range level_range(const rw_shard *shard, const rwi_level *level, size_t which)
{
    rw_range range = shard->ranges[level->first + which];
    return (rw_range){range.start * level->scale, range.stop * level->scale};
}

static void seek_level(rwi_cursor *cursor, int depth, int64_t local)
{
    const rwi_level *level = &cursor->shard->levels[depth];
    const int64_t *starts = rwi_shard_local_starts(cursor->shard) + level->first;
    size_t low = 0, high = level->count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (starts[middle] * level->scale <= local)
            low = middle;
        else
            high = middle;
    }
    cursor->range[depth] = low;
    cursor->index[depth] =
        level_range(cursor->shard, level, low).start + (local - starts[low] * level->scale);
}

void rwi_cursor_start(rwi_cursor *cursor, const rw_shard *shard, int64_t begin, int64_t end)
{
    cursor->shard = shard;
    cursor->offset = begin;
    cursor->end = end;
    cursor->row = 0;
    if (begin >= end)
        return;
    for (int depth = shard->level_count - 1; depth >= 0; depth--) {
        const rwi_level *level = &shard->levels[depth];
        seek_level(cursor, depth, begin % level->extent);
        begin /= level->extent;
        if (depth < shard->level_count - 1)
            cursor->row += cursor->index[depth] * level->stride;
    }
}

/* Moves a level to the start of its next range. True if that was back to its first. */
static bool next_range(rwi_cursor *cursor, int depth)
{
    const rwi_level *level = &cursor->shard->levels[depth];
    bool wrapped = ++cursor->range[depth] == level->count;
    if (wrapped)
        cursor->range[depth] = 0;
    cursor->index[depth] = level_range(cursor->shard, level, cursor->range[depth]).start;
    return wrapped;
}

/* Moves on by `rows`, which reach no further than the end of the range that they are in. */
static void next_rows(rwi_cursor *cursor, int64_t rows)
{
    const rw_shard *shard = cursor->shard;
    for (int depth = shard->level_count - 2; depth >= 0; depth--, rows = 1) {
        const rwi_level *level = &shard->levels[depth];
        int64_t before = cursor->index[depth];
        cursor->index[depth] += rows;
        bool carry = cursor->index[depth] == level_range(shard, level, cursor->range[depth]).stop &&
                     next_range(cursor, depth);
        cursor->row += (cursor->index[depth] - before) * level->stride;
        if (!carry)
            return;
    }
}

/* Passes what is left of the innermost level's range, up to the cursor's end, and returns its length. */
static int64_t take_range(rwi_cursor *cursor, int inner)
{
    int64_t stop = level_range(cursor->shard, &cursor->shard->levels[inner], cursor->range[inner]).stop;
    int64_t length = RWI_MIN(stop - cursor->index[inner], cursor->end - cursor->offset);
    cursor->offset += length;
    if (next_range(cursor, inner))
        next_rows(cursor, 1);
    return length;
}

/* Where every row holds one range, takes whole rows. False if the cursor is not ahead of one. */
static bool take_rows(rwi_cursor *cursor, int inner, rwi_runs *runs)
{
    const rw_shard *shard = cursor->shard;
    const rwi_level *level = &shard->levels[inner], *outer = &shard->levels[inner - 1];
    int64_t left = cursor->end - cursor->offset;
    if (cursor->index[inner] != level_range(shard, level, 0).start || left < level->extent)
        return false;
    int64_t rows = level_range(shard, outer, cursor->range[inner - 1]).stop - cursor->index[inner - 1];
    runs->length = level->extent;
    runs->stride = outer->stride;
    runs->count = rows * level->extent <= left ? rows : left / level->extent;
    cursor->offset += runs->count * runs->length;
    next_rows(cursor, runs->count);
    return true;
}

/* Adds the following ranges of the row for as long as they keep the length and the spacing. The row's last
 * range is left alone, since it may join the next row's first. */
static void take_like_ranges(rwi_cursor *cursor, int inner, rwi_runs *runs)
{
    const rwi_level *level = &cursor->shard->levels[inner];
    int64_t previous = runs->first;
    while (cursor->range[inner] + 1 < level->count && cursor->end - cursor->offset >= runs->length) {
        rw_range range = level_range(cursor->shard, level, cursor->range[inner]);
        int64_t step = cursor->row + range.start - previous;
        if (range.stop - range.start != runs->length || step <= runs->length ||
            (runs->count > 1 && step != runs->stride))
            return;
        runs->stride = step;
        runs->count++;
        previous += step;
        take_range(cursor, inner);
    }
}

bool rwi_cursor_next(rwi_cursor *cursor, rwi_runs *runs)
{
    if (cursor->offset >= cursor->end)
        return false;
    int inner = cursor->shard->level_count - 1;
    if (inner < 0) { /* A scalar. */
        *runs = (rwi_runs){.length = 1, .stride = 1, .count = 1, .offset = cursor->offset++};
        return true;
    }

    *runs = (rwi_runs){.first = cursor->row + cursor->index[inner], .count = 1, .offset = cursor->offset};
    if (inner > 0 && cursor->shard->levels[inner].count == 1 && take_rows(cursor, inner, runs))
        return true;
    do
        runs->length += take_range(cursor, inner);
    while (cursor->offset < cursor->end && cursor->row + cursor->index[inner] == runs->first + runs->length);
    runs->stride = runs->length;
    take_like_ranges(cursor, inner, runs);
    return true;
}
