/* Digests of what one rank holds on a GPU. */
#include <rankwise/cuda_digest.h>

#include "base/memory.h"
#include "comm/cuda/jobs.h"
#include "cuda/launch.h"
#include "cuda/memory.h"

/* Enough to fill any GPU, and few enough that their atomic additions to one word take no time. */
#define MAX_BLOCKS 2048
#define BATCH (RWI_CUDA_WORKSPACE_BYTES / sizeof(uint64_t))

#define NAME(name, bytes) #name,
extern const rwi_image rwi_comm_images[];
static const char *const names[] = {RWI_DIGEST_KERNELS(NAME)};
static const rwi_module module = {rwi_comm_images, names, RWI_COUNT(names)};

typedef struct launch {
    const rwi_scope *scope;
    size_t kernel;
    rwi_digest_job job;
} launch;

static rw_status launch_box(void *context)
{
    launch *self = context;
    return rwi_launch(self->scope, &module, self->kernel, self->job.box.threads, MAX_BLOCKS, &self->job);
}

static rw_status add(const rwi_scope *scope, const rw_shard *shard, rw_dtype dtype, const void *data,
                     uint64_t *sum)
{
    RWI_REQUIRE(shard);
    size_t element_bytes = rw_dtype_size(dtype), bytes;
    /* The CPU's call refuses these before it reads anything, and says why. */
    uint64_t unused;
    if (element_bytes == 0 || rw_shard_is_partial(shard) ||
        !rwi_mul_fits(rw_shard_local_count(shard), element_bytes, &bytes) || bytes > PTRDIFF_MAX)
        return rw_digest_shard(shard, dtype, NULL, &unused);
    if (bytes == 0)
        return RW_OK;
    RWI_TRY(rwi_cuda_check_memory(scope, "tensor", data, bytes, element_bytes));
    launch self = {
        scope, (size_t)__builtin_ctzl(element_bytes), {.data = (uintptr_t)data, .sum = (uintptr_t)sum}};
    rwi_box_request request = {.shard = shard, .chunk = (int)(RWI_DIGEST_CHUNK_BYTES / element_bytes)};
    return rwi_for_each_box(&request, &self.job.box, launch_box, &self);
}

rw_status rw_cuda_digest_add(rw_cuda_stream stream, const rw_shard *shard, rw_dtype dtype, const void *data,
                             uint64_t *sum)
{
    RWI_TRY(rwi_module_require(&module));
    rwi_scope scope;
    RWI_TRY(rwi_scope_enter(stream, &scope));
    rw_status status = rwi_cuda_check_memory(&scope, "digest's sum", sum, sizeof *sum, sizeof *sum);
    return rwi_scope_leave(&scope, status == RW_OK ? add(&scope, shard, dtype, data, sum) : status);
}

static rw_status start_digest(const rwi_scope *scope, const rw_tensor *tensor, uint64_t *on_host,
                              uint64_t *sum)
{
    bool on_device;
    *on_host = 0;
    RWI_TRY(rwi_cuda_is_device_memory(tensor->data, &on_device));
    rw_status status = on_device ? add(scope, tensor->shard, tensor->dtype, tensor->data, sum)
                                 : rw_digest_shard(tensor->shard, tensor->dtype, tensor->data, on_host);
    return status == RW_OK || !tensor->name ? status
                                            : rwi_fail(status, "\"%s\": %s", tensor->name, rw_last_error());
}

static rw_status digest_batch(const rwi_scope *scope, const rw_tensor *tensors, size_t count, uint64_t *sums,
                              uint64_t *digests)
{
    RWI_TRY(RWI_CU(cuMemsetD8Async, (uintptr_t)sums, 0, count * sizeof *sums, scope->stream));
    for (size_t i = 0; i < count; i++)
        RWI_TRY(start_digest(scope, &tensors[i], &digests[i], &sums[i]));
    uint64_t from_device[BATCH];
    RWI_TRY(rwi_cuda_download(scope, sums, from_device, count * sizeof *sums));
    for (size_t i = 0; i < count; i++)
        digests[i] += from_device[i];
    return RW_OK;
}

static rw_status digest_all(const rwi_scope *scope, const rw_tensor *tensors, size_t count, uint64_t *digests)
{
    void *sums;
    RWI_TRY(rwi_scope_may_wait(scope, "read a digest"));
    RWI_TRY(rwi_cuda_workspace_take(scope, &sums));
    rw_status status = RW_OK;
    for (size_t first = 0; status == RW_OK && first < count; first += BATCH)
        status = digest_batch(scope, tensors + first, RWI_MIN(count - first, BATCH), sums, digests + first);
    if (status != RW_OK)
        rwi_cuda.api.cuStreamSynchronize(
            scope->stream); /* What was queued must not reach the next user's sums. */
    rwi_cuda_workspace_give_back(scope);
    return status;
}

rw_status rw_cuda_digest_shards(rw_cuda_stream stream, const rw_tensor *tensors, size_t count,
                                uint64_t *digests)
{
    if (count == 0)
        return RW_OK;
    RWI_REQUIRE(tensors);
    RWI_REQUIRE(digests);
    RWI_TRY(rwi_module_require(&module));
    rwi_scope scope;
    RWI_TRY(rwi_scope_enter(stream, &scope));
    return rwi_scope_leave(&scope, digest_all(&scope, tensors, count, digests));
}
