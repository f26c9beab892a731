/* An rw_staging over the CUDA driver. */
#include <rankwise/checkpoint.h>

#include "base/memory.h"
#include "cuda/memory.h"

#include <stdlib.h>

#define DEFAULT_BYTES ((size_t)16 << 20)

typedef struct cuda_staging {
    rw_staging staging;
    rw_cuda_stream stream;
    rwi_context *context;
} cuda_staging;

/* When the driver cannot say, the answer is yes: the copy then reports the failure, where the CPU would
 * fault.
 */
static bool on_device(void *context, const rw_tensor *tensor)
{
    const cuda_staging *self = context;
    rwi_scope scope;
    bool answer = true;
    if (rwi_scope_enter_context(self->context, &scope) != RW_OK)
        return true;
    return rwi_scope_leave(&scope, rwi_cuda_is_device_memory(tensor->data, &answer)) != RW_OK || answer;
}

static rw_status to_host(void *context, const rw_tensor *tensor, size_t offset, void *host, size_t bytes)
{
    const cuda_staging *self = context;
    return rw_cuda_to_host(self->stream, (const char *)tensor->data + offset, host, bytes);
}

static rw_status from_host(void *context, const rw_tensor *tensor, size_t offset, const void *host,
                           size_t bytes)
{
    const cuda_staging *self = context;
    return rw_cuda_to_device(self->stream, host, (char *)tensor->data + offset, bytes);
}

static rw_status pin_buffer(cuda_staging *self)
{
    rwi_scope scope;
    RWI_TRY(rwi_scope_enter(self->stream, &scope));
    self->context = scope.context;
    return rwi_scope_leave(&scope,
                           RWI_CU(cuMemAllocHost_v2, &self->staging.buffer, self->staging.buffer_bytes));
}

rw_status rw_cuda_staging_create(rw_cuda_stream stream, size_t buffer_bytes, rw_staging **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    if (buffer_bytes != 0 && buffer_bytes < RW_STAGING_MIN_BYTES)
        return rwi_fail(RW_ERR_INVALID, "the staging buffer has %zu bytes; give it at least %zu",
                        buffer_bytes, RW_STAGING_MIN_BYTES);
    cuda_staging *self = rwi_calloc(1, sizeof *self);
    if (!self)
        return RW_ERR_NOMEM;
    self->stream = stream;
    self->staging = (rw_staging){.struct_size = sizeof(rw_staging),
                                 .context = self,
                                 .on_device = on_device,
                                 .to_host = to_host,
                                 .from_host = from_host,
                                 .buffer_bytes = buffer_bytes ? buffer_bytes : DEFAULT_BYTES};
    rw_status status = pin_buffer(self);
    if (status == RW_OK)
        *out = &self->staging;
    else
        free(self);
    return status;
}

void rw_cuda_staging_destroy(rw_staging *staging)
{
    if (!staging)
        return;
    cuda_staging *self = staging->context;
    rwi_scope scope;
    if (rwi_scope_enter_context(self->context, &scope) == RW_OK) {
        rwi_cuda.api.cuMemFreeHost(staging->buffer);
        rwi_scope_leave(&scope, RW_OK);
    }
    free(self);
}
