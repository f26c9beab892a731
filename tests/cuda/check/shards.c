#include "check.h"

#define MAX_RANGES 5

static int64_t below(uint64_t *seed, int64_t bound)
{
    return (int64_t)(next_random(seed) % (uint64_t)bound);
}

/* Evenly spaced or not, ascending or not. Returns the length of a dimension that holds them. */
static int64_t random_ranges(uint64_t *seed, int64_t start, int64_t longest, rw_range *ranges, size_t count)
{
    bool even = below(seed, 2), descending = below(seed, 4) == 0;
    int64_t length = 0, gap = 0;
    for (size_t i = 0; i < count; i++, start += length + gap) {
        if (i == 0 || !even) {
            length = 1 + below(seed, longest);
            gap = below(seed, 9);
        }
        ranges[descending ? count - 1 - i : i] = (rw_range){start, start + length};
    }
    return start;
}

rw_shard *random_shard(uint64_t *seed)
{
    int ndim = below(seed, 30) ? 1 + (int)below(seed, 3) : 0;
    int64_t shape[3], count = 1;
    rw_range ranges[3][MAX_RANGES];
    rw_dim_ranges dims[3] = {0};
    for (int dim = ndim - 1; dim >= 0; count *= shape[dim--]) {
        int64_t longest = dim == ndim - 1 ? 300 >> ndim : 3, start = below(seed, 20);
        /* Past 2^32 blocks, where the counter's low word wraps, and near the end of the indices. */
        if (dim == 0 && below(seed, 3) == 0)
            start =
                below(seed, 2) ? (INT64_C(1) << (33 + below(seed, 4))) / count - 2 : INT64_MAX / count - 1000;
        if (start < 20 && below(seed, 3) == 0) {
            shape[dim] = below(seed, 2) ? 1 + below(seed, 2 * longest) : dim == ndim - 1 ? 64 : 2;
            continue;
        }
        dims[dim] = (rw_dim_ranges){ranges[dim], below(seed, 2) ? 1 : 1 + (size_t)below(seed, MAX_RANGES)};
        shape[dim] = random_ranges(seed, start, longest, ranges[dim], dims[dim].count);
    }
    rw_shard *shard;
    int64_t last = count - below(seed, count < 40 ? count : 40),
            length = below(seed, last < 2000 ? last + 1 : 2000);
    if (below(seed, 6) == 0)
        OK(rw_shard_create_flat(shape, ndim, (rw_range){last - length, last}, NULL, &shard));
    else
        OK(rw_shard_create_ranges(shape, ndim, dims, NULL, &shard));
    return shard;
}
