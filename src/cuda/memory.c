#include "cuda/memory.h"

#include "base/memory.h"

#define ALLOCATION_ALIGNMENT 256

typedef struct whereabouts {
    unsigned type, managed;
    int device;
} whereabouts;

static void *as_pointer(rwi_cu_address address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* The driver answers with zeros for memory that it does not know. */
static rw_status locate(uintptr_t address, whereabouts *out)
{
    *out = (whereabouts){0};
    rwi_cu_enum attributes[] = {RWI_CU_POINTER_MEMORY_TYPE, RWI_CU_POINTER_IS_MANAGED, RWI_CU_POINTER_DEVICE};
    void *answers[] = {&out->type, &out->managed, &out->device};
    return RWI_CU(cuPointerGetAttributes, RWI_COUNT(attributes), attributes, answers, address);
}

static bool is_on_device(whereabouts where)
{
    return where.managed || where.type == RWI_CU_DEVICE_MEMORY;
}

rw_status rwi_cuda_is_device_memory(const void *pointer, bool *on_device)
{
    whereabouts where = {0};
    if (pointer)
        RWI_TRY(locate((uintptr_t)pointer, &where));
    *on_device = is_on_device(where);
    return RW_OK;
}

rw_status rwi_cuda_check_memory(const rwi_scope *scope, const char *role, const void *pointer, size_t bytes,
                                size_t alignment)
{
    whereabouts first = {0}, last;
    if (pointer)
        RWI_TRY(locate((uintptr_t)pointer, &first));
    if (!is_on_device(first))
        return rwi_fail(RW_ERR_INVALID,
                        "the %s, at %p, is not device memory; copy it to the GPU, or use the CPU's call",
                        role, pointer);
    if (!first.managed && first.device != scope->context->device)
        return rwi_fail(
            RW_ERR_INVALID,
            "the %s is on device %d, but the stream is on device %d; give a stream of its own device", role,
            first.device, scope->context->device);
    if ((uintptr_t)pointer % alignment != 0)
        return rwi_fail(RW_ERR_INVALID, "the %s, at %p, is misaligned; a GPU needs a multiple of %zu bytes",
                        role, pointer, alignment);
    /* Not the allocation's range: one tensor may lie across many mappings, as in PyTorch's expandable
     * segments. */
    RWI_TRY(locate((uintptr_t)pointer + bytes - 1, &last));
    if (!is_on_device(last))
        return rwi_fail(RW_ERR_INVALID,
                        "the %s's %zu bytes at %p run past the end of device memory; check its size", role,
                        bytes, pointer);
    return RW_OK;
}

rw_status rwi_cuda_download(const rwi_scope *scope, const void *device, void *host, size_t bytes)
{
    RWI_TRY(RWI_CU(cuMemcpyDtoHAsync_v2, host, (uintptr_t)device, bytes, scope->stream));
    return RWI_CU(cuStreamSynchronize, scope->stream);
}

static rw_status check_copy(const rwi_scope *scope, const void *host, const void *device, size_t bytes)
{
    bool on_device;
    RWI_TRY(rwi_cuda_is_device_memory(host, &on_device));
    if (on_device || !host)
        return rwi_fail(RW_ERR_INVALID,
                        "a copy's host side, at %p, is not host memory; check the arguments' order", host);
    RWI_TRY(rwi_cuda_check_memory(scope, "copy's device side", device, bytes, 1));
    return rwi_scope_may_wait(scope, "copy and wait");
}

rw_status rw_cuda_to_host(rw_cuda_stream stream, const void *device, void *host, size_t bytes)
{
    if (bytes == 0)
        return RW_OK;
    rwi_scope scope;
    RWI_TRY(rwi_scope_enter(stream, &scope));
    rw_status status = check_copy(&scope, host, device, bytes);
    return rwi_scope_leave(&scope, status == RW_OK ? rwi_cuda_download(&scope, device, host, bytes) : status);
}

static rw_status upload(const rwi_scope *scope, const void *host, void *device, size_t bytes)
{
    RWI_TRY(check_copy(scope, host, device, bytes));
    RWI_TRY(RWI_CU(cuMemcpyHtoDAsync_v2, (uintptr_t)device, host, bytes, scope->stream));
    return RWI_CU(cuStreamSynchronize, scope->stream);
}

rw_status rw_cuda_to_device(rw_cuda_stream stream, const void *host, void *device, size_t bytes)
{
    if (bytes == 0)
        return RW_OK;
    rwi_scope scope;
    RWI_TRY(rwi_scope_enter(stream, &scope));
    return rwi_scope_leave(&scope, upload(&scope, host, device, bytes));
}

rw_status rw_cuda_synchronize(rw_cuda_stream stream)
{
    rwi_scope scope;
    RWI_TRY(rwi_scope_enter(stream, &scope));
    rw_status status = rwi_scope_may_wait(&scope, "wait");
    return rwi_scope_leave(&scope, status == RW_OK ? RWI_CU(cuStreamSynchronize, scope.stream) : status);
}

static void *allocate(void *context, size_t bytes, size_t alignment)
{
    rwi_scope scope;
    rwi_cu_address address;
    if (alignment > ALLOCATION_ALIGNMENT || rwi_scope_enter_context(context, &scope) != RW_OK)
        return NULL;
    return rwi_scope_leave(&scope, RWI_CU(cuMemAlloc_v2, &address, bytes)) == RW_OK ? as_pointer(address)
                                                                                    : NULL;
}

static void release(void *context, void *memory, size_t bytes)
{
    (void)bytes;
    rwi_scope scope;
    if (rwi_scope_enter_context(context, &scope) != RW_OK)
        return;
    /* If the wait fails, work may still be using the memory, and a leak is the lesser harm. */
    if (rwi_cuda.api.cuCtxSynchronize() == RWI_CU_OK)
        rwi_cuda.api.cuMemFree_v2((uintptr_t)memory);
    rwi_scope_leave(&scope, RW_OK);
}

rw_status rw_cuda_allocator(int device, rw_allocator *out)
{
    RWI_REQUIRE(out);
    rwi_scope scope;
    RWI_TRY(rwi_scope_enter((rw_cuda_stream){.device = device}, &scope));
    *out = (rw_allocator){scope.context, allocate, release};
    return rwi_scope_leave(&scope, RW_OK);
}

rw_status rwi_cuda_workspace_take(const rwi_scope *scope, void **memory)
{
    rwi_context *context = scope->context;
    pthread_mutex_lock(&context->workspace_lock);
    rwi_cu_address address = context->workspace;
    rw_status status = address ? RW_OK : RWI_CU(cuMemAlloc_v2, &address, RWI_CUDA_WORKSPACE_BYTES);
    if (status == RW_OK)
        *memory = as_pointer(context->workspace = address);
    else
        rwi_cuda_workspace_give_back(scope);
    return status;
}

void rwi_cuda_workspace_give_back(const rwi_scope *scope)
{
    pthread_mutex_unlock(&scope->context->workspace_lock);
}
