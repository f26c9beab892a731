#include "cuda/scope.h"

#include "base/memory.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static rwi_context *contexts;

/* Each is retained once, and for good: a release could destroy the memory of the caller's next call. */
static struct primary {
    int device;
    rwi_cu_context handle;
} * primaries;
static size_t primary_count, primary_capacity;

static rw_status find_primary(int device, rwi_cu_context *handle)
{
    for (size_t i = 0; i < primary_count; i++) {
        if (primaries[i].device == device) {
            *handle = primaries[i].handle;
            return RW_OK;
        }
    }
    RWI_TRY(rwi_reserve(&primaries, &primary_capacity, primary_count + 1, sizeof *primaries));
    RWI_TRY(RWI_CU(cuDevicePrimaryCtxRetain, handle, device));
    primaries[primary_count++] = (struct primary){device, *handle};
    return RW_OK;
}

/* A NULL `handle` is the device's primary context. */
static rw_status find_context(int device, rwi_cu_context handle, rwi_context **out)
{
    if (!handle)
        RWI_TRY(find_primary(device, &handle));
    unsigned long long id = 0;
    if (rwi_cuda.api.cuCtxGetId)
        RWI_TRY(RWI_CU(cuCtxGetId, handle, &id));
    for (*out = contexts; *out; *out = (*out)->next)
        if ((*out)->handle == handle && (*out)->id == id)
            return RW_OK;
    rwi_context *added = rwi_calloc(1, sizeof *added);
    if (!added)
        return RW_ERR_NOMEM;
    *added = (rwi_context){.next = contexts,
                           .handle = handle,
                           .id = id,
                           .device = device,
                           .loading = PTHREAD_MUTEX_INITIALIZER,
                           .workspace_lock = PTHREAD_MUTEX_INITIALIZER};
    *out = contexts = added;
    return RW_OK;
}

static void pop(const rwi_scope *scope)
{
    rwi_cu_context popped;
    if (scope->pushed)
        rwi_cuda.api.cuCtxPopCurrent_v2(&popped);
}

static rw_status enter(rwi_context *context, rwi_cu_context current, rwi_cu_stream stream, rwi_scope *scope)
{
    *scope = (rwi_scope){context, stream, context->handle != current, RWI_CU_CAPTURE_RELAXED};
    if (scope->pushed)
        RWI_TRY(RWI_CU(cuCtxPushCurrent_v2, context->handle));
    /* Otherwise loading a module or polling an event would spoil any graph that any thread is capturing. */
    rw_status status = RWI_CU(cuThreadExchangeStreamCaptureMode, &scope->capture_mode);
    if (status != RW_OK)
        pop(scope);
    return status;
}

rw_status rwi_scope_enter(rw_cuda_stream stream, rwi_scope *scope)
{
    RWI_TRY(rwi_cuda_start());
    int device, current_device = -1;
    rwi_cu_context current;
    RWI_TRY(rwi_cuda_device_handle(stream.device, &device));
    RWI_TRY(RWI_CU(cuCtxGetCurrent, &current));
    if (current)
        RWI_TRY(RWI_CU(cuCtxGetDevice, &current_device));

    rwi_context *context = NULL;
    pthread_mutex_lock(&lock);
    rw_status status = find_context(device, current_device == device ? current : NULL, &context);
    pthread_mutex_unlock(&lock);
    return status == RW_OK ? enter(context, current, stream.handle, scope) : status;
}

rw_status rwi_scope_enter_context(rwi_context *context, rwi_scope *scope)
{
    RWI_TRY(rwi_cuda_start());
    rwi_cu_context current;
    RWI_TRY(RWI_CU(cuCtxGetCurrent, &current));
    return enter(context, current, NULL, scope);
}

rw_status rwi_scope_leave(rwi_scope *scope, rw_status status)
{
    rwi_cuda.api.cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
    pop(scope);
    return status;
}

rw_status rwi_scope_is_capturing(const rwi_scope *scope, bool *capturing)
{
    rwi_cu_enum state;
    rwi_cu_enum result = rwi_cuda.api.cuStreamIsCapturing(scope->stream, &state);
    /* The legacy stream waits for every blocking stream, and so is unusable while one is captured. */
    *capturing = result == RWI_CU_CAPTURE_IMPLICIT || (result == RWI_CU_OK && state != RWI_CU_NOT_CAPTURING);
    return *capturing ? RW_OK : rwi_cuda_status(result, "cuStreamIsCapturing");
}

rw_status rwi_scope_may_wait(const rwi_scope *scope, const char *verb)
{
    bool capturing;
    RWI_TRY(rwi_scope_is_capturing(scope, &capturing));
    if (capturing)
        return rwi_fail(RW_ERR_STATE,
                        "cannot %s while the stream is captured into a graph; end the capture first", verb);
    return RW_OK;
}
