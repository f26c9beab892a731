/* Tensors whose every byte is a function of its global index, so any shard of one can be made and checked. */
#ifndef CHECKPOINT_FIXTURE_H
#define CHECKPOINT_FIXTURE_H

#include <rankwise/checkpoint.h>

#include "base/memory.h"
#include "ranks.h"
#include "testing.h"

#include <stdio.h>
#include <unistd.h>

/* Takes the shard. Release the result with drop_tensor(). */
static inline rw_tensor make_tensor(const char *name, rw_dtype dtype, rw_shard *shard, uint64_t salt)
{
    size_t count = (size_t)rw_shard_local_count(shard), size = rw_dtype_size(dtype);
    int64_t *indices = calloc(count + 1, sizeof *indices);
    char *data = calloc(count + 1, size);
    if (!indices || !data || rw_shard_indices(shard, 0, indices, count) != RW_OK)
        abort();
    for (size_t i = 0; i < count; i++) {
        uint64_t seed = (uint64_t)indices[i] * 1000003 + salt, value = testing_random(&seed);
        memcpy(data + i * size, &value, size);
    }
    free(indices);
    return (rw_tensor){name, dtype, shard, data};
}

static inline void drop_tensor(rw_tensor tensor)
{
    rw_shard_destroy((rw_shard *)tensor.shard);
    free(tensor.data);
}

static inline rw_shard *flat_shard(int64_t length, int64_t start, int64_t stop)
{
    rw_shard *shard;
    if (rw_shard_create_flat(&length, 1, (rw_range){start, stop}, NULL, &shard) != RW_OK)
        abort();
    return shard;
}

/* Reads the tensor's shard into fresh memory, and compares. */
static inline rw_status read_and_compare(rw_checkpoint *checkpoint, rw_tensor expected)
{
    size_t bytes = (size_t)rw_shard_local_count(expected.shard) * rw_dtype_size(expected.dtype);
    rw_tensor actual = expected;
    actual.data = rwi_calloc(bytes, 1);
    rw_status status = actual.data ? rw_checkpoint_read(checkpoint, &actual, 1) : RW_ERR_NOMEM;
    if (status == RW_OK && memcmp(actual.data, expected.data, bytes) != 0)
        status = rwi_fail(RW_ERR_STATE, "%s was read wrongly", expected.name);
    free(actual.data);
    return status;
}

static inline rw_status save_step(rw_store *store, uint64_t step, const rw_tensor *tensors, size_t count)
{
    rw_checkpoint_info info = RW_CHECKPOINT_INFO_INIT;
    info.step = step;
    return rw_store_save(store, &info, tensors, count);
}

static inline rw_status open_and_save(rw_comm *comm, const char *run_dir, uint64_t step,
                                      const rw_tensor *tensors, size_t count)
{
    rw_store *store;
    RWI_TRY(rw_store_open(comm, run_dir, NULL, &store));
    rw_status status = save_step(store, step, tensors, count);
    rw_store_close(store);
    return status;
}

/* The committed steps, as "1 2 3". Valid until the next call. */
static inline const char *steps_in(const char *run_dir)
{
    static char text[256];
    uint64_t *steps;
    size_t count, length = 0;
    assert_ok(rw_checkpoint_list(run_dir, &steps, &count));
    text[0] = '\0';
    for (size_t i = 0; i < count; i++)
        length += (size_t)snprintf(text + length, sizeof text - length, "%s%d", i ? " " : "", (int)steps[i]);
    rw_free(steps);
    return text;
}

static inline bool exists(const char *name)
{
    return access(testing_path(name), F_OK) == 0;
}

#endif
