#include "mesh/shard.h"

#include "base/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

rw_status rwi_check_shape(const int64_t *shape, int ndim, int64_t *count)
{
    if (ndim < 0 || ndim > RW_MAX_DIMS)
        return rwi_fail(RW_ERR_INVALID, "a tensor has 0 to %d dimensions, not %d", RW_MAX_DIMS, ndim);
    if (ndim > 0 && !shape)
        return rwi_fail(RW_ERR_INVALID, "the shape of a tensor of %d dimensions is NULL", ndim);

    /* Zeros are left out of the product, so that strides cannot overflow in an empty tensor either. */
    int64_t product = 1;
    bool empty = false;
    for (int dim = 0; dim < ndim; dim++) {
        if (shape[dim] < 0)
            return rwi_fail(RW_ERR_INVALID, "dimension %d has length %" PRId64 "; lengths start at 0", dim,
                            shape[dim]);
        empty |= shape[dim] == 0;
        if (!rwi_mul_fits(product, RWI_MAX(shape[dim], 1), &product))
            return rwi_fail(RW_ERR_OVERFLOW,
                            "dimension %d, of length %" PRId64 ", takes the tensor to 2^63 elements or "
                            "more; use a smaller shape",
                            dim, shape[dim]);
    }
    *count = empty ? 0 : product;
    return RW_OK;
}

static int compare_starts(const void *left, const void *right)
{
    int64_t a = ((const rw_range *)left)->start, b = ((const rw_range *)right)->start;
    return (a > b) - (a < b);
}

/* The index of the first range that begins before the one ahead of it ends, or 0. */
static size_t find_descent(const rw_range *ranges, size_t count)
{
    for (size_t i = 1; i < count; i++)
        if (ranges[i].start < ranges[i - 1].stop)
            return i;
    return 0;
}

static rw_status check_disjoint(const rw_range *ranges, size_t count, int dim)
{
    if (!find_descent(ranges, count))
        return RW_OK;
    rw_range *sorted = rwi_calloc(count, sizeof *sorted);
    if (!sorted)
        return RW_ERR_NOMEM;
    memcpy(sorted, ranges, count * sizeof *sorted);
    qsort(sorted, count, sizeof *sorted, compare_starts);
    size_t overlap = find_descent(sorted, count);
    rw_status status = RW_OK;
    if (overlap)
        status = rwi_fail(RW_ERR_INVALID,
                          "the ranges of dimension %d overlap at index %" PRId64 "; list each index once",
                          dim, sorted[overlap].start);
    free(sorted);
    return status;
}

/* Appends local dimension `dim`, whose global length is `length`. */
static rw_status add_dimension(rw_shard *shard, int dim, int64_t length, rw_dim_ranges given)
{
    rw_range whole = {0, length};
    if (!given.ranges && given.count > 0)
        return rwi_fail(RW_ERR_INVALID, "the %zu ranges of dimension %d are NULL", given.count, dim);
    if (!given.ranges)
        given = (rw_dim_ranges){&whole, 1};

    rw_range *kept = shard->ranges + shard->first_range[dim];
    size_t count = 0;
    for (size_t i = 0; i < given.count; i++) {
        rw_range range = given.ranges[i];
        if (range.start < 0 || range.start > range.stop || range.stop > length)
            return rwi_fail(RW_ERR_INVALID,
                            "the range [%" PRId64 ", %" PRId64 ") does not fit %s %d; it needs "
                            "0 <= start <= stop <= %" PRId64,
                            range.start, range.stop, shard->flat ? "flattened dimension" : "dimension", dim,
                            length);
        if (count > 0 && kept[count - 1].stop == range.start)
            kept[count - 1].stop = range.stop;
        else if (range.start < range.stop)
            kept[count++] = range;
    }
    RWI_TRY(check_disjoint(kept, count, dim));

    int64_t *local_starts = (int64_t *)(void *)(shard->ranges + shard->capacity) + shard->first_range[dim];
    for (size_t i = 0; i < count; i++) {
        local_starts[i] = shard->local_shape[dim];
        shard->local_shape[dim] += kept[i].stop - kept[i].start;
    }
    shard->first_range[dim + 1] = shard->first_range[dim] + count;
    shard->local_count *= shard->local_shape[dim];
    return RW_OK;
}

static void plan_levels(rw_shard *shard, const int64_t *lengths)
{
    for (int dim = 0; dim < shard->local_ndim; dim++) {
        size_t first = shard->first_range[dim], count = shard->first_range[dim + 1] - first;
        int64_t stride = 1;
        for (int later = dim + 1; later < shard->local_ndim; later++)
            stride *= lengths[later];
        if (dim > 0 && count == 1 && shard->local_shape[dim] == lengths[dim]) {
            rwi_level *level = &shard->levels[shard->level_count - 1];
            level->scale *= lengths[dim];
            level->extent *= lengths[dim];
            level->stride = stride;
        } else {
            shard->levels[shard->level_count++] =
                (rwi_level){first, count, 1, shard->local_shape[dim], stride};
        }
    }
}

static size_t shard_bytes(size_t capacity)
{
    return sizeof(rw_shard) + capacity * (sizeof(rw_range) + sizeof(int64_t));
}

static rw_status read_options(const rw_shard_options *options, rw_shard_options *out)
{
    *out = (rw_shard_options)RW_SHARD_OPTIONS_INIT;
    RWI_TRY(rwi_copy_options(out, sizeof *out, options));
    if (out->replica_index < 0 || out->replica_index >= out->replica_count)
        return rwi_fail(RW_ERR_INVALID, "there is no replica %d of %d; it needs 0 <= index < count",
                        out->replica_index, out->replica_count);
    return RW_OK;
}

/* `dims` is NULL for the whole tensor, and has one entry for a flat shard. */
static rw_status create(const int64_t *shape, int ndim, const rw_dim_ranges *dims, bool flat,
                        const rw_shard_options *options, rw_shard **out)
{
    *out = NULL;
    int64_t global_count;
    rw_shard_options opts;
    RWI_TRY(rwi_check_shape(shape, ndim, &global_count));
    RWI_TRY(read_options(options, &opts));

    int local_ndim = flat ? 1 : ndim;
    size_t capacity = 0;
    for (int dim = 0; dim < local_ndim; dim++) {
        size_t count = dims ? RWI_MAX(dims[dim].count, 1) : 1;
        if (count > INT32_MAX)
            return rwi_fail(RW_ERR_OVERFLOW, "dimension %d has %zu ranges; the limit is 2^31 - 1", dim,
                            count);
        capacity += count;
    }
    rw_shard *shard = rwi_calloc(1, shard_bytes(capacity));
    if (!shard)
        return RW_ERR_NOMEM;
    shard->global_ndim = ndim;
    shard->local_ndim = local_ndim;
    shard->replica_index = opts.replica_index;
    shard->replica_count = opts.replica_count;
    shard->flat = flat;
    shard->partial = opts.partial;
    shard->global_count = global_count;
    shard->local_count = 1;
    shard->capacity = capacity;
    for (int dim = 0; dim < ndim; dim++)
        shard->global_shape[dim] = shape[dim];

    const int64_t *lengths = flat ? &shard->global_count : shard->global_shape;
    for (int dim = 0; dim < local_ndim; dim++) {
        rw_status status = add_dimension(shard, dim, lengths[dim], dims ? dims[dim] : (rw_dim_ranges){0});
        if (status != RW_OK) {
            free(shard);
            return status;
        }
    }
    if (shard->local_count > 0)
        plan_levels(shard, lengths);
    *out = shard;
    return RW_OK;
}

rw_status rw_shard_create_whole(const int64_t *shape, int ndim, const rw_shard_options *options,
                                rw_shard **out)
{
    RWI_REQUIRE(out);
    return create(shape, ndim, NULL, false, options, out);
}

rw_status rw_shard_create_ranges(const int64_t *shape, int ndim, const rw_dim_ranges *dims,
                                 const rw_shard_options *options, rw_shard **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    if (ndim > 0)
        RWI_REQUIRE(dims);
    return create(shape, ndim, dims, false, options, out);
}

rw_status rw_shard_create_flat(const int64_t *shape, int ndim, rw_range range,
                               const rw_shard_options *options, rw_shard **out)
{
    RWI_REQUIRE(out);
    return create(shape, ndim, &(rw_dim_ranges){&range, 1}, true, options, out);
}

rw_status rw_shard_copy(const rw_shard *shard, rw_shard **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(shard);
    *out = rwi_calloc(1, shard_bytes(shard->capacity));
    if (!*out)
        return RW_ERR_NOMEM;
    memcpy(*out, shard, shard_bytes(shard->capacity));
    return RW_OK;
}

void rw_shard_destroy(rw_shard *shard)
{
    free(shard);
}

int rw_shard_global_ndim(const rw_shard *shard)
{
    return shard->global_ndim;
}

const int64_t *rw_shard_global_shape(const rw_shard *shard)
{
    return shard->global_shape;
}

int64_t rw_shard_global_count(const rw_shard *shard)
{
    return shard->global_count;
}

int rw_shard_local_ndim(const rw_shard *shard)
{
    return shard->local_ndim;
}

const int64_t *rw_shard_local_shape(const rw_shard *shard)
{
    return shard->local_shape;
}

int64_t rw_shard_local_count(const rw_shard *shard)
{
    return shard->local_count;
}

const rw_range *rw_shard_ranges(const rw_shard *shard, int dim, size_t *count)
{
    bool exists = dim >= 0 && dim < shard->local_ndim;
    *count = exists ? shard->first_range[dim + 1] - shard->first_range[dim] : 0;
    return exists ? shard->ranges + shard->first_range[dim] : NULL;
}

bool rw_shard_is_flat(const rw_shard *shard)
{
    return shard->flat;
}

bool rw_shard_is_partial(const rw_shard *shard)
{
    return shard->partial;
}

int rw_shard_replica_index(const rw_shard *shard)
{
    return shard->replica_index;
}

int rw_shard_replica_count(const rw_shard *shard)
{
    return shard->replica_count;
}
