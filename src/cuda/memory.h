/* Telling device memory from the host's, and moving bytes between them. */
#ifndef RWI_CUDA_MEMORY_H
#define RWI_CUDA_MEMORY_H

#include "cuda/scope.h"

#define RWI_CUDA_WORKSPACE_BYTES 4096

/* Managed memory counts as the device's, and pinned memory as the host's. Needs a scope. */
RW_NODISCARD rw_status rwi_cuda_is_device_memory(const void *pointer, bool *on_device);

/* Checks that a kernel in the scope can use `bytes` (not 0) at `pointer`. `role` is such as "output". */
RW_NODISCARD rw_status rwi_cuda_check_memory(const rwi_scope *scope, const char *role, const void *pointer,
                                             size_t bytes, size_t alignment);

/* Copies after the stream's earlier work, and waits. */
RW_NODISCARD rw_status rwi_cuda_download(const rwi_scope *scope, const void *device, void *host,
                                         size_t bytes);

/* Lends the context's RWI_CUDA_WORKSPACE_BYTES of device memory to one thread, which must have waited for its
 * work there before it gives them back. Give back only if taking succeeds. */
RW_NODISCARD rw_status rwi_cuda_workspace_take(const rwi_scope *scope, void **memory);
void rwi_cuda_workspace_give_back(const rwi_scope *scope);

#endif
