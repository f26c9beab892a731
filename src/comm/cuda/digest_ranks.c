/* Digests across ranks of tensors on GPUs. Each gets a stand-in on the host with the same digest, and
 * rw_digest_tensors() does the rest. */
#include <rankwise/cuda_digest.h>

#include "base/memory.h"
#include "comm/kernels/hash.h"
#include "cuda/memory.h"

#include <stdlib.h>

typedef struct stand_ins {
    rw_tensor *tensors;
    uint64_t *words;
    void **copies;
    rw_shard *scalar;
} stand_ins;

/* The multiplier is even, so each pass makes one more of the low bits right. */
static uint64_t undo_round(uint64_t mixed, uint32_t multiplier)
{
    uint32_t low = 0;
    for (int bit = 0; bit < 32; bit++)
        low = (uint32_t)mixed ^ low * multiplier;
    return mixed ^ (uint64_t)low * multiplier;
}

/* The hash is a bijection, so exactly one uint64 scalar has any given digest. */
static uint64_t scalar_with_digest(uint64_t digest)
{
    uint64_t state = rwi_hash_swap(undo_round(digest, RWI_HASH_ROUND_3));
    state = rwi_hash_swap(undo_round(state, RWI_HASH_ROUND_2));
    return undo_round(state, RWI_HASH_ROUND_1) ^ RWI_HASH_STEP;
}

static rw_status copy_if_on_device(rw_cuda_stream stream, rw_tensor *tensor, void **copy)
{
    rwi_scope scope;
    bool on_device = false;
    RWI_TRY(rwi_scope_enter(stream, &scope));
    RWI_TRY(rwi_scope_leave(&scope, rwi_cuda_is_device_memory(tensor->data, &on_device)));
    if (!on_device)
        return RW_OK;
    size_t bytes = (size_t)rw_shard_local_count(tensor->shard) * rw_dtype_size(tensor->dtype);
    if (!(*copy = rwi_calloc(bytes, 1)))
        return RW_ERR_NOMEM;
    RWI_TRY(rw_cuda_to_host(stream, tensor->data, *copy, bytes));
    tensor->data = *copy;
    return RW_OK;
}

static rw_status make_stand_ins(rw_cuda_stream stream, const rw_tensor *tensors, size_t count, stand_ins *out)
{
    out->tensors = rwi_calloc(count, sizeof *out->tensors);
    out->words = rwi_calloc(count, sizeof *out->words);
    out->copies = rwi_calloc(count, sizeof *out->copies);
    if (!out->tensors || !out->words || !out->copies)
        return RW_ERR_NOMEM;
    RWI_TRY(rw_shard_create_whole(NULL, 0, NULL, &out->scalar));
    RWI_TRY(rw_cuda_digest_shards(stream, tensors, count, out->words));
    for (size_t i = 0; i < count; i++) {
        out->tensors[i] = tensors[i];
        if (rw_shard_local_count(tensors[i].shard) < rw_shard_global_count(tensors[i].shard)) {
            RWI_TRY(copy_if_on_device(stream, &out->tensors[i], &out->copies[i]));
        } else {
            out->words[i] = scalar_with_digest(out->words[i]);
            out->tensors[i] = (rw_tensor){tensors[i].name, RW_UINT64, out->scalar, &out->words[i]};
        }
    }
    return RW_OK;
}

rw_status rw_cuda_digest_tensors(rw_comm *comm, rw_cuda_stream stream, const rw_tensor *tensors, size_t count,
                                 uint64_t *each, uint64_t *total)
{
    RWI_REQUIRE(comm);
    stand_ins made = {0};
    rw_status status =
        rw_comm_agree(comm, "digesting on the GPU", make_stand_ins(stream, tensors, count, &made));
    if (status == RW_OK)
        status = rw_digest_tensors(comm, made.tensors, count, each, total);
    for (size_t i = 0; made.copies && i < count; i++)
        free(made.copies[i]);
    rw_shard_destroy(made.scalar);
    free(made.copies);
    free(made.words);
    free(made.tensors);
    return status;
}
