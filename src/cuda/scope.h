/* The span of one call in a CUDA context. Every use of the driver lies between an enter and a leave. */
#ifndef RWI_CUDA_SCOPE_H
#define RWI_CUDA_SCOPE_H

#include "cuda/driver.h"

#include <pthread.h>

/* What is known of one context. It is never freed, since nothing reports a context's end. */
typedef struct rwi_context {
    struct rwi_context *next;
    rwi_cu_context handle;
    unsigned long long id; /* Tells apart contexts that had one address. */
    int device;
    pthread_mutex_t loading;
    struct rwi_loaded *modules;
    pthread_mutex_t workspace_lock;
    rwi_cu_address workspace;
} rwi_context;

typedef struct rwi_scope {
    rwi_context *context;
    rwi_cu_stream stream;
    bool pushed;
    rwi_cu_enum capture_mode;
} rwi_scope;

/* Leave only if these succeed. */
RW_NODISCARD rw_status rwi_scope_enter(rw_cuda_stream stream, rwi_scope *scope);
RW_NODISCARD rw_status rwi_scope_enter_context(rwi_context *context, rwi_scope *scope);

/* Returns `status`. */
rw_status rwi_scope_leave(rwi_scope *scope, rw_status status);

RW_NODISCARD rw_status rwi_scope_is_capturing(const rwi_scope *scope, bool *capturing);

/* Refuses to `verb` on a stream that is being captured, where waiting would spoil the graph. */
RW_NODISCARD rw_status rwi_scope_may_wait(const rwi_scope *scope, const char *verb);

#endif
