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

static rw_status check_buffer(const rw_shard *shard, bool whole, const void *buffer, size_t bytes,
                              size_t element_bytes)
{
    const char *which = whole ? "whole" : "local";
    int64_t count = whole ? shard->global_count : shard->local_count;
    size_t expected;
    if (!rwi_mul_fits(count, element_bytes, &expected) || bytes != expected)
        return rwi_fail(RW_ERR_INVALID,
                        "the %s tensor has %zu bytes, but must hold %" PRId64 " elements of %zu bytes", which,
                        bytes, count, element_bytes);
    if (!buffer && bytes > 0)
        return rwi_fail(RW_ERR_INVALID, "the %s tensor is NULL", which);
    return RW_OK;
}

static rw_status copy_runs(const rw_shard *shard, size_t element_bytes, const char *from, size_t from_bytes,
                           char *to, size_t to_bytes, bool to_whole)
{
    RWI_TRY(check_buffer(shard, !to_whole, from, from_bytes, element_bytes));
    RWI_TRY(check_buffer(shard, to_whole, to, to_bytes, element_bytes));
    if (!from || !to || element_bytes == 0)
        return RW_OK;

    rwi_cursor cursor;
    rwi_runs runs;
    rwi_cursor_start(&cursor, shard, 0, shard->local_count);
    while (rwi_cursor_next(&cursor, &runs)) {
        for (int64_t run = 0; run < runs.count; run++) {
            size_t global = (size_t)(runs.first + run * runs.stride) * element_bytes;
            size_t local = (size_t)(runs.offset + run * runs.length) * element_bytes;
            memcpy(to + (to_whole ? global : local), from + (to_whole ? local : global),
                   (size_t)runs.length * element_bytes);
        }
    }
    return RW_OK;
}

rw_status rw_shard_take(const rw_shard *shard, size_t element_bytes, const void *whole, size_t whole_bytes,
                        void *local, size_t local_bytes)
{
    RWI_REQUIRE(shard);
    return copy_runs(shard, element_bytes, whole, whole_bytes, local, local_bytes, false);
}

rw_status rw_shard_put(const rw_shard *shard, size_t element_bytes, const void *local, size_t local_bytes,
                       void *whole, size_t whole_bytes)
{
    RWI_REQUIRE(shard);
    return copy_runs(shard, element_bytes, local, local_bytes, whole, whole_bytes, true);
}
