/* Digests of what one rank holds. */
#include <rankwise/digest.h>

#include "base/error.h"
#include "comm/digest_ranks.h"
#include "comm/kernels/kernels.h"
#include "mesh/cursor.h"

#include <string.h>
#include <xxhash.h>

static rw_status check_elements(rw_dtype dtype, const void *data, size_t elements)
{
    if (rw_dtype_size(dtype) == 0)
        return rwi_fail(RW_ERR_INVALID, "cannot digest elements of type %d; use an rw_dtype", (int)dtype);
    if (elements > PTRDIFF_MAX / rw_dtype_size(dtype))
        return rwi_fail(RW_ERR_OVERFLOW, "%zu %s elements overflow a size; digest smaller shards", elements,
                        rw_dtype_name(dtype));
    if (elements > 0 && !data)
        return rwi_fail(RW_ERR_INVALID, "cannot digest %zu elements at NULL", elements);
    return RW_OK;
}

rw_status rw_digest_array(rw_dtype dtype, const void *data, size_t elements, uint64_t *digest)
{
    RWI_REQUIRE(digest);
    RWI_TRY(check_elements(dtype, data, elements));
    const rwi_comm_kernels *kernels;
    RWI_TRY(rwi_comm_kernels_current(&kernels));
    *digest = elements ? kernels->digest(data, rw_dtype_size(dtype), 0, elements) : 0;
    return RW_OK;
}

rw_status rwi_digest_range(const rw_shard *shard, rw_dtype dtype, rw_range range, const void *data,
                           uint64_t *digest)
{
    const rwi_comm_kernels *kernels;
    RWI_TRY(rwi_comm_kernels_current(&kernels));
    size_t element_bytes = rw_dtype_size(dtype);
    rwi_cursor cursor;
    rwi_runs runs;
    *digest = 0;
    rwi_cursor_start(&cursor, shard, range.start, range.stop);
    while (rwi_cursor_next(&cursor, &runs)) {
        for (int64_t i = 0; i < runs.count; i++) {
            size_t offset = (size_t)(runs.offset - range.start + i * runs.length);
            *digest += kernels->digest((const char *)data + offset * element_bytes, element_bytes,
                                       (uint64_t)(runs.first + i * runs.stride), (size_t)runs.length);
        }
    }
    return RW_OK;
}

rw_status rw_digest_shard(const rw_shard *shard, rw_dtype dtype, const void *data, uint64_t *digest)
{
    RWI_REQUIRE(shard);
    RWI_REQUIRE(digest);
    if (rw_shard_is_partial(shard))
        return rwi_fail(RW_ERR_INVALID,
                        "partial values depend on the layout, so have no digest; sum them first");
    RWI_TRY(check_elements(dtype, data, (size_t)rw_shard_local_count(shard)));
    return rwi_digest_range(shard, dtype, (rw_range){0, rw_shard_local_count(shard)}, data, digest);
}

uint64_t rw_digest_named(const char *name, uint64_t digest)
{
    return XXH3_64bits_withSeed(name, name ? strlen(name) : 0, digest);
}
