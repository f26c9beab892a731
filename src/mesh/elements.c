/* Going between a shard's elements and the whole tensor's. */
#include "base/memory.h"
#include "mesh/cursor.h"
#include "mesh/shard.h"

#include <inttypes.h>
#include <string.h>

rw_status rw_shard_indices(const rw_shard *shard, int64_t first, int64_t *indices, size_t count)
{
    RWI_REQUIRE(shard);
    if (first < 0 || first > shard->local_count || count > (uint64_t)(shard->local_count - first))
        return rwi_fail(RW_ERR_INVALID,
                        "cannot give %zu indices from local offset %" PRId64 "; the shard holds %" PRId64
                        " elements",
                        count, first, shard->local_count);
    if (count == 0)
        return RW_OK;
    RWI_REQUIRE(indices);

    rwi_cursor cursor;
    rwi_runs runs;
    rwi_cursor_start(&cursor, shard, first, first + (int64_t)count);
    while (rwi_cursor_next(&cursor, &runs))
        for (int64_t run = 0; run < runs.count; run++)
            for (int64_t i = 0; i < runs.length; i++)
                *indices++ = runs.first + run * runs.stride + i;
    return RW_OK;
}

static rw_status check_buffer(const char *which, const void *buffer, size_t bytes, int64_t count,
                              size_t element_bytes)
{
    size_t expected;
    if (!rwi_mul_fits(count, element_bytes, &expected) || bytes != expected)
        return rwi_fail(RW_ERR_INVALID,
                        "the %s tensor has %zu bytes, but must hold %" PRId64 " elements of %zu bytes", which,
                        bytes, count, element_bytes);
    if (!buffer && bytes > 0)
        return rwi_fail(RW_ERR_INVALID, "the %s tensor is NULL", which);
    return RW_OK;
}

static void copy_runs(const rw_shard *shard, size_t element_bytes, const char *from, char *to, bool to_whole)
{
    rwi_cursor cursor;
    rwi_runs runs;
    rwi_cursor_start(&cursor, shard, 0, element_bytes > 0 ? shard->local_count : 0);
    while (rwi_cursor_next(&cursor, &runs)) {
        for (int64_t run = 0; run < runs.count; run++) {
            size_t global = (size_t)(runs.first + run * runs.stride) * element_bytes;
            size_t local = (size_t)(runs.offset + run * runs.length) * element_bytes;
            memcpy(to + (to_whole ? global : local), from + (to_whole ? local : global),
                   (size_t)runs.length * element_bytes);
        }
    }
}

rw_status rw_shard_take(const rw_shard *shard, size_t element_bytes, const void *whole, size_t whole_bytes,
                        void *local, size_t local_bytes)
{
    RWI_REQUIRE(shard);
    RWI_TRY(check_buffer("whole", whole, whole_bytes, shard->global_count, element_bytes));
    RWI_TRY(check_buffer("local", local, local_bytes, shard->local_count, element_bytes));
    if (whole && local)
        copy_runs(shard, element_bytes, whole, local, false);
    return RW_OK;
}

rw_status rw_shard_put(const rw_shard *shard, size_t element_bytes, const void *local, size_t local_bytes,
                       void *whole, size_t whole_bytes)
{
    RWI_REQUIRE(shard);
    RWI_TRY(check_buffer("whole", whole, whole_bytes, shard->global_count, element_bytes));
    RWI_TRY(check_buffer("local", local, local_bytes, shard->local_count, element_bytes));
    if (whole && local)
        copy_runs(shard, element_bytes, local, whole, true);
    return RW_OK;
}
