#include "mesh/cuda/box.h"

#include "base/memory.h"

#include <string.h>

/* Enough for a thread to earn back finding its row, and few enough to leave many threads. */
#define CHUNKS_PER_THREAD 8
/* A box is spread over at least this many threads, if it has the chunks, before any takes a second. */
#define BUSY_THREADS (UINT64_C(1) << 18)
#define WARP_THREADS 32

typedef struct dimension {
    const rw_range *ranges;
    size_t range_count;
    int64_t steps[RWI_TRACKS];
    /* The present group: `repeats` ranges from number `first`, which begins at the local index `local`. */
    size_t first, repeats;
    int64_t local, length, spacing;
} dimension;

static rwi_divisor divisor_of(uint64_t value)
{
    __extension__ typedef unsigned __int128 wide;
    int shift = value == 1 ? 0 : 64 - __builtin_clzll(value - 1);
    return (rwi_divisor){value, (uint64_t)(((((wide)1 << shift) - value) << 64) / value) + 1, shift};
}

static void find_group(dimension *dim, size_t first, int64_t local)
{
    const rw_range *ranges = dim->ranges + first;
    size_t left = dim->range_count - first, repeats = 1;
    dim->length = ranges[0].stop - ranges[0].start;
    dim->spacing = left > 1 ? ranges[1].start - ranges[0].start : 0;
    while (repeats < left && ranges[repeats].stop - ranges[repeats].start == dim->length &&
           ranges[repeats].start - ranges[repeats - 1].start == dim->spacing)
        repeats++;
    dim->first = first;
    dim->repeats = repeats;
    dim->local = local;
}

/* Counts through every combination of groups. False after the last. */
static bool next_groups(dimension *dims, int ndim)
{
    for (dimension *dim = dims; dim < dims + ndim; dim++) {
        if (dim->first + dim->repeats < dim->range_count) {
            find_group(dim, dim->first + dim->repeats, dim->local + dim->length * (int64_t)dim->repeats);
            return true;
        }
        find_group(dim, 0, 0);
    }
    return false;
}

static bool continues(const rwi_axis *inner, const rwi_axis *outer)
{
    for (int track = 0; track < RWI_TRACKS; track++) {
        int64_t end;
        if (!rwi_mul_fits(inner->steps[track], inner->size.value, &end) || end != outer->steps[track])
            return false;
    }
    return true;
}

/* Adds an axis outside the others, each step of which is `global` indices and `local` ones of `dim`. */
static void add_axis(rwi_box *box, const dimension *dim, uint64_t size, int64_t global, int64_t local)
{
    if (size == 1)
        return;
    rwi_axis axis = {.size.value = size};
    for (int track = 0; track < RWI_TRACKS; track++)
        axis.steps[track] = dim->steps[track] * (track == RWI_GLOBAL_INDEX ? global : local);
    if (box->axis_count > 0 && continues(&box->axes[box->axis_count - 1], &axis))
        box->axes[box->axis_count - 1].size.value *= size;
    else
        box->axes[box->axis_count++] = axis;
}

/* The innermost axis becomes the row if its global indices are consecutive. Otherwise rows are elements. */
static void take_row(rwi_box *box)
{
    const rwi_axis *inner = box->axes;
    box->row_length = box->out_step = box->in_step = 1;
    if (box->axis_count == 0 || inner->steps[RWI_GLOBAL_INDEX] != 1 || inner->steps[RWI_ROW_NUMBER] != 0)
        return;
    box->row_length = (int64_t)inner->size.value;
    box->out_step = inner->steps[RWI_OUT_OFFSET];
    box->in_step = inner->steps[RWI_IN_OFFSET];
    memmove(box->axes, box->axes + 1, (size_t)--box->axis_count * sizeof *box->axes);
}

static void share_among_threads(rwi_box *box, int chunk)
{
    uint64_t rows = 1, chunks = (uint64_t)(box->row_length - 1) / (uint64_t)chunk + 1;
    for (rwi_axis *axis = box->axes; axis < box->axes + box->axis_count; axis++) {
        axis->size = divisor_of(axis->size.value);
        rows *= axis->size.value;
    }
    uint64_t each = RWI_MIN(RWI_MAX(rows * chunks / BUSY_THREADS, 1), CHUNKS_PER_THREAD);
    uint64_t warps = (chunks - 1) / (each * WARP_THREADS) + 1;
    box->lanes = divisor_of(RWI_MIN(warps * WARP_THREADS, chunks));
    box->threads = rows * box->lanes.value;
}

static void make_box(const dimension *dims, int ndim, int chunk, rwi_box *box)
{
    memset(box->origin, 0, sizeof box->origin);
    box->axis_count = 0;
    for (const dimension *dim = dims; dim < dims + ndim; dim++) {
        for (int track = 0; track < RWI_TRACKS; track++)
            box->origin[track] +=
                dim->steps[track] * (track == RWI_GLOBAL_INDEX ? dim->ranges[dim->first].start : dim->local);
        add_axis(box, dim, (uint64_t)dim->length, 1, 1);
        add_axis(box, dim, dim->repeats, dim->spacing, dim->length);
    }
    take_row(box);
    share_among_threads(box, chunk);
}

/* Fills `dims`, innermost first. */
static void describe_dimensions(const rwi_box_request *request, dimension *dims, int ndim)
{
    const rw_shard *shard = request->shard;
    int64_t global = 1, local = 1, rows = 1;
    for (int at = ndim - 1; at >= 0; at--, dims++) {
        bool numbers_rows = at < request->row_dims;
        dims->ranges = rw_shard_ranges(shard, at, &dims->range_count);
        dims->steps[RWI_GLOBAL_INDEX] = numbers_rows ? 0 : global;
        dims->steps[RWI_OUT_OFFSET] = request->out_strides ? request->out_strides[at] : local;
        dims->steps[RWI_IN_OFFSET] = request->in_strides ? request->in_strides[at] : local;
        dims->steps[RWI_ROW_NUMBER] = numbers_rows ? rows : 0;
        global *= rw_shard_is_flat(shard) ? 1 : rw_shard_global_shape(shard)[at];
        local *= rw_shard_local_shape(shard)[at];
        rows *= numbers_rows ? rw_shard_local_shape(shard)[at] : 1;
    }
}

rw_status rwi_for_each_box(const rwi_box_request *request, rwi_box *box, rw_status (*visit)(void *context),
                           void *context)
{
    rw_range whole = {0, request->count};
    dimension dims[RW_MAX_DIMS] = {{.ranges = &whole, .range_count = 1, .steps = {1, 1, 1, 0}}};
    int ndim = request->shard ? rw_shard_local_ndim(request->shard) : 1;
    if (request->shard)
        describe_dimensions(request, dims, ndim);
    for (int at = 0; at < ndim; at++)
        find_group(&dims[at], 0, 0);
    do {
        make_box(dims, ndim, request->chunk, box);
        RWI_TRY(visit(context));
    } while (next_groups(dims, ndim));
    return RW_OK;
}
