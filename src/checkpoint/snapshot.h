/* A copy of what one rank writes of a step, in a buffer that later saves use again. A zeroed one is empty. */
#ifndef RWI_CHECKPOINT_SNAPSHOT_H
#define RWI_CHECKPOINT_SNAPSHOT_H

#include "checkpoint/staging.h"

#include <sys/types.h>

typedef struct rwi_snapshot {
    char *buffer;
    size_t bytes;
    rw_staging *pinned; /* It owns the buffer, if a GPU copies into that. */
    pid_t owner;
} rwi_snapshot;

typedef struct rwi_snapshot_source {
    const rwi_stage *stage;     /* It tells which tensors are on the GPU. */
    const rw_cuda_stream *cuda; /* NULL if none is. */
    int threads;
} rwi_snapshot_source;

/* Copies the local elements `shares` of each tensor, and points its `data` at that copy. */
RW_NODISCARD rw_status rwi_snapshot_take(rwi_snapshot *snapshot, rwi_snapshot_source source,
                                         rw_tensor *tensors, const rw_range *shares, size_t count);

void rwi_snapshot_clear(rwi_snapshot *snapshot);

#endif
