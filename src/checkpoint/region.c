#include "checkpoint/region.h"

#include "base/memory.h"
#include "checkpoint/checksum.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* A product of ranges, whose elements lie row-major from local offset `offset`. A flat region is a few. */
typedef struct box {
    int ndim;
    int64_t offset;
    rw_dim_ranges dims[RW_MAX_DIMS];
    rw_range single[RW_MAX_DIMS];
} box;

static int64_t element_count(const int64_t *shape, int ndim)
{
    uint64_t count = 1; /* It may wrap on its way to a dimension of 0. */
    for (int d = 0; d < ndim; d++)
        count *= (uint64_t)shape[d];
    return (int64_t)count;
}

/* Gives a count of -1 where overlapping ranges would overflow it. */
static int64_t extent_of(rw_dim_ranges dim)
{
    int64_t extent = 0;
    for (size_t i = 0; i < dim.count; i++) {
        if (!rwi_add_fits(extent, dim.ranges[i].stop - dim.ranges[i].start, &extent))
            return -1;
    }
    return extent;
}

static rw_status measure(rwi_region *region, const rw_dim_ranges *dims, int local_ndim)
{
    for (int d = 0; d < local_ndim; d++) {
        if (dims[d].count == 0)
            return RW_OK;
    }
    region->elements = 1;
    for (int d = 0; d < local_ndim; d++) {
        int64_t size = region->flat ? element_count(region->words, (int)region->ndim) : region->words[d];
        int64_t extent = extent_of(dims[d]), lowest = size, highest = 0;
        if (extent < 0 || extent > size)
            return rwi_fail(RW_ERR_FORMAT, "a piece's ranges overlap");
        for (size_t i = 0; i < dims[d].count; i++) {
            lowest = RWI_MIN(lowest, dims[d].ranges[i].start);
            highest = RWI_MAX(highest, dims[d].ranges[i].stop - 1);
        }
        region->elements *= extent;
        region->lowest = region->lowest * size + lowest;
        region->highest = region->highest * size + highest;
    }
    return RW_OK;
}

static rw_status assemble(const int64_t *shape, int ndim, bool flat, const rw_dim_ranges *dims,
                          rwi_region **out)
{
    int local_ndim = flat ? 1 : ndim;
    size_t words = (size_t)ndim;
    for (int d = 0; d < local_ndim; d++)
        words += 1 + 2 * dims[d].count;
    size_t bytes = sizeof(rwi_region) + words * sizeof(int64_t);
    rwi_region *region = rwi_calloc(bytes, 1);
    if (!region)
        return RW_ERR_NOMEM;
    *region = (rwi_region){.bytes = (int64_t)bytes, .flat = flat, .ndim = ndim};
    int64_t *word = region->words;
    for (int d = 0; d < ndim; d++)
        *word++ = shape[d];
    for (int d = 0; d < local_ndim; d++) {
        *word++ = (int64_t)dims[d].count;
        for (size_t i = 0; i < dims[d].count; i++) {
            *word++ = dims[d].ranges[i].start;
            *word++ = dims[d].ranges[i].stop;
        }
    }
    rw_status status = measure(region, dims, local_ndim);
    if (status == RW_OK)
        *out = region;
    else
        free(region);
    return status;
}

static void whole_box(const int64_t *shape, int ndim, box *out)
{
    out->ndim = ndim;
    out->offset = 0;
    for (int d = 0; d < ndim; d++) {
        out->single[d] = (rw_range){0, shape[d]};
        out->dims[d] = (rw_dim_ranges){&out->single[d], 1};
    }
}

rw_status rwi_region_create(const int64_t *shape, int ndim, bool flat, const rw_dim_ranges *dims,
                            rwi_region **out)
{
    *out = NULL;
    /* One spelling for the whole tensor, so that ranks that hold it are seen to be replicas. */
    if (flat && dims->count == 1 && extent_of(*dims) == element_count(shape, ndim)) {
        box whole;
        whole_box(shape, ndim, &whole);
        return assemble(shape, ndim, false, whole.dims, out);
    }
    return assemble(shape, ndim, flat, dims, out);
}

rw_status rwi_region_from_shard(const rw_shard *shard, rwi_region **out)
{
    rw_dim_ranges dims[RW_MAX_DIMS] = {0};
    for (int d = 0; d < rw_shard_local_ndim(shard); d++)
        dims[d].ranges = rw_shard_ranges(shard, d, &dims[d].count);
    return rwi_region_create(rw_shard_global_shape(shard), rw_shard_global_ndim(shard),
                             rw_shard_is_flat(shard), dims, out);
}

rw_status rwi_region_number(rwi_table *regions, const rw_shard *shard, size_t *number)
{
    rwi_region *region;
    RWI_TRY(rwi_region_from_shard(shard, &region));
    rw_status status = rwi_table_add(regions, region, (size_t)region->bytes, number);
    free(region);
    return status;
}

int rwi_region_dims(const rwi_region *region, rw_dim_ranges dims[RW_MAX_DIMS])
{
    int local_ndim = region->flat ? 1 : (int)region->ndim;
    const int64_t *word = region->words + region->ndim;
    for (int d = 0; d < local_ndim; d++) {
        dims[d] = (rw_dim_ranges){(const rw_range *)(const void *)(word + 1), (size_t)*word};
        word += 1 + 2 * *word;
    }
    return local_ndim;
}

/* The region as it is stored: a flat one has a single dimension. */
static void own_box(const rwi_region *region, box *out)
{
    out->offset = 0;
    out->ndim = rwi_region_dims(region, out->dims);
}

/* Gives the box that begins at local offset `*offset`, and moves that past it. False at the end. */
static bool next_box(const rwi_region *region, int64_t *offset, box *out)
{
    if (*offset >= region->elements)
        return false;
    if (!region->flat) {
        own_box(region, out);
        *offset = region->elements;
        return true;
    }
    const int64_t *shape = region->words;
    int64_t start = region->lowest + *offset, left = region->elements - *offset;
    int64_t stride = element_count(shape, (int)region->ndim);
    whole_box(shape, (int)region->ndim, out);
    out->offset = *offset;
    for (int d = 0; d < out->ndim; d++) {
        stride /= shape[d];
        int64_t index = start / stride % shape[d];
        int64_t slices = start % stride == 0 ? RWI_MIN(left / stride, shape[d] - index) : 0;
        out->single[d] = (rw_range){index, index + RWI_MAX(slices, 1)};
        *offset += slices * stride;
        if (slices > 0)
            break;
    }
    return true;
}

/* An element's weight is a product over dimensions of mark(index + 1) - mark(index), so a range's sum
 * telescopes and a box's factors. */
static uint64_t mark(int dim, int64_t index)
{
    int64_t key[2] = {dim, index};
    return rwi_checksum(key, sizeof key);
}

static uint64_t box_weight(const box *part)
{
    uint64_t weight = 1;
    for (int d = 0; d < part->ndim; d++) {
        uint64_t sum = 0;
        for (size_t i = 0; i < part->dims[d].count; i++)
            sum += mark(d, part->dims[d].ranges[i].stop) - mark(d, part->dims[d].ranges[i].start);
        weight *= sum;
    }
    return weight;
}

uint64_t rwi_region_weight(const rwi_region *region)
{
    uint64_t weight = 0;
    box part;
    for (int64_t offset = 0; next_box(region, &offset, &part);)
        weight += box_weight(&part);
    return weight;
}

uint64_t rwi_shape_weight(const int64_t *shape, int ndim)
{
    box whole;
    whole_box(shape, ndim, &whole);
    return box_weight(&whole);
}

/* Indices of one dimension that both boxes hold, by their local numbers in each. */
typedef struct segment {
    int64_t from, to, count;
} segment;

typedef struct shared_dim {
    segment *segments;
    size_t count, capacity;
    int64_t source_stride, target_stride;
} shared_dim;

typedef struct placed_range {
    int64_t start, stop, local;
} placed_range;

static int by_start(const void *a, const void *b)
{
    int64_t left = ((const placed_range *)a)->start, right = ((const placed_range *)b)->start;
    return (left > right) - (left < right);
}

static size_t first_past(const placed_range *sorted, size_t count, int64_t index)
{
    size_t low = 0;
    while (low < count) {
        size_t middle = low + (count - low) / 2;
        if (sorted[middle].stop <= index)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

static rw_status match_sorted(rw_dim_ranges source, const placed_range *sorted, size_t count, shared_dim *out)
{
    int64_t local = 0;
    for (size_t i = 0; i < source.count; i++) {
        rw_range range = source.ranges[i];
        for (size_t j = first_past(sorted, count, range.start); j < count && sorted[j].start < range.stop;
             j++) {
            int64_t start = RWI_MAX(range.start, sorted[j].start), stop = RWI_MIN(range.stop, sorted[j].stop);
            RWI_TRY(rwi_reserve(&out->segments, &out->capacity, out->count + 1, sizeof(segment)));
            out->segments[out->count++] = (segment){
                local + (start - range.start), sorted[j].local + (start - sorted[j].start), stop - start};
        }
        local += range.stop - range.start;
    }
    return RW_OK;
}

static rw_status match_dim(rw_dim_ranges source, rw_dim_ranges target, shared_dim *out)
{
    placed_range *sorted = rwi_calloc(target.count, sizeof *sorted);
    if (!sorted)
        return RW_ERR_NOMEM;
    int64_t local = 0;
    for (size_t i = 0; i < target.count; i++) {
        sorted[i] = (placed_range){target.ranges[i].start, target.ranges[i].stop, local};
        local += sorted[i].stop - sorted[i].start;
    }
    qsort(sorted, target.count, sizeof *sorted, by_start);
    rw_status status = match_sorted(source, sorted, target.count, out);
    free(sorted);
    return status;
}

static rw_status walk(const shared_dim *dim, int outer_dims, int64_t from, int64_t to, rwi_run_visitor visit,
                      void *context)
{
    for (const segment *s = dim->segments; s < dim->segments + dim->count; s++) {
        int64_t source = from + s->from * dim->source_stride, target = to + s->to * dim->target_stride;
        if (outer_dims == 0)
            RWI_TRY(visit(context, source, target, s->count * dim->source_stride));
        for (int64_t i = 0; outer_dims > 0 && i < s->count; i++)
            RWI_TRY(walk(dim + 1, outer_dims - 1, source + i * dim->source_stride,
                         target + i * dim->target_stride, visit, context));
    }
    return RW_OK;
}

static rw_status overlap_boxes(const box *source, const box *target, rwi_run_visitor visit, void *context)
{
    if (source->ndim == 0)
        return visit(context, 0, 0, 1);
    shared_dim dims[RW_MAX_DIMS] = {0};
    rw_status status = RW_OK;
    bool meet = true;
    int last = source->ndim - 1;
    int64_t source_stride = 1, target_stride = 1;
    for (int d = last; d >= 0 && meet; d--) {
        dims[d] = (shared_dim){.source_stride = source_stride, .target_stride = target_stride};
        status = match_dim(source->dims[d], target->dims[d], &dims[d]);
        meet = status == RW_OK && dims[d].count > 0;
        int64_t source_extent = extent_of(source->dims[d]), target_extent = extent_of(target->dims[d]);
        source_stride *= source_extent;
        target_stride *= target_extent;
        /* Trailing dimensions that are alike in both join the runs of the one before. */
        if (meet && d == last && d > 0 && source_extent == target_extent &&
            dims[d].segments[0].count == source_extent)
            last--;
    }
    if (meet)
        status = walk(dims, last, source->offset, target->offset, visit, context);
    for (int d = 0; d < source->ndim; d++)
        free(dims[d].segments);
    return status;
}

rw_status rwi_region_overlap(const rwi_region *source, const rwi_region *target, rwi_run_visitor visit,
                             void *context)
{
    if (!source->elements || !target->elements || source->highest < target->lowest ||
        target->highest < source->lowest)
        return RW_OK;
    box from, to;
    if (source->flat && target->flat) {
        own_box(source, &from);
        own_box(target, &to);
        return overlap_boxes(&from, &to, visit, context);
    }
    for (int64_t source_offset = 0; next_box(source, &source_offset, &from);) {
        for (int64_t target_offset = 0; next_box(target, &target_offset, &to);)
            RWI_TRY(overlap_boxes(&from, &to, visit, context));
    }
    return RW_OK;
}

static rw_status stop_at_once(void *meet, int64_t from, int64_t to, int64_t count)
{
    (void)from;
    (void)to;
    (void)count;
    *(bool *)meet = true;
    return RW_ERR_STATE;
}

rw_status rwi_regions_meet(const rwi_region *one, const rwi_region *other, bool *meet)
{
    *meet = false;
    rw_status status = rwi_region_overlap(one, other, stop_at_once, meet);
    return *meet ? RW_OK : status;
}

/* The ranges that hold `count` of the dimension's local indices from `first`. `room` holds as many as it has.
 */
static rw_dim_ranges slice_dim(rw_dim_ranges dim, int64_t first, int64_t count, rw_range *room)
{
    size_t found = 0;
    for (const rw_range *range = dim.ranges; range < dim.ranges + dim.count && count > 0; range++) {
        int64_t length = range->stop - range->start, taken = RWI_MIN(length - first, count);
        if (taken > 0) {
            room[found++] = (rw_range){range->start + first, range->start + first + taken};
            count -= taken;
        }
        first = RWI_MAX(first - length, 0);
    }
    return (rw_dim_ranges){room, found};
}

rw_status rwi_region_window(const rwi_region *region, int64_t offset, int64_t max_elements, rwi_region **out)
{
    rw_dim_ranges dims[RW_MAX_DIMS];
    int ndim = rwi_region_dims(region, dims);
    rw_range *ranges = rwi_calloc((size_t)region->bytes, 1), *room = ranges;
    if (!ranges)
        return RW_ERR_NOMEM;
    /* One index of each outer dimension, a run of the first whose slices fit, and all of those within. */
    int64_t stride = region->elements, slices = 0;
    for (int d = 0; d < ndim && slices == 0; d++) {
        int64_t extent = extent_of(dims[d]);
        stride /= extent; /* NOLINT(clang-analyzer-core.DivideZero): a region with a window is not empty. */
        int64_t index = offset / stride % extent;
        slices = RWI_MIN(max_elements / stride, extent - index);
        dims[d] = slice_dim(dims[d], index, RWI_MAX(slices, 1), room);
        room += dims[d].count;
    }
    rw_status status = assemble(region->words, (int)region->ndim, region->flat, dims, out);
    free(ranges);
    return status;
}

rwi_shape_text rwi_describe_shape(const int64_t *shape, int ndim)
{
    rwi_shape_text out = {"["};
    size_t length = 1;
    for (int d = 0; d < ndim; d++)
        length += (size_t)snprintf(out.text + length, sizeof out.text - length, "%s%" PRId64, d ? ", " : "",
                                   shape[d]);
    out.text[length] = ']';
    return out;
}
