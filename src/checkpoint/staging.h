/* A caller's rw_staging, checked, for the length of one save or read. A zeroed one stages nothing. */
#ifndef RWI_CHECKPOINT_STAGING_H
#define RWI_CHECKPOINT_STAGING_H

#include <rankwise/checkpoint.h>

typedef struct rwi_stage {
    rw_staging given;
    char *buffer;
    size_t bytes;         /* A whole number of blocks. */
    bool has_only_shares; /* Each tensor's `data` is a snapshot, which begins with the share that is visited.
                           */
} rwi_stage;

/* `given` may be NULL. Close `out` whatever the result. */
RW_NODISCARD rw_status rwi_stage_open(const rw_staging *given, bool saving, rwi_stage *out);
void rwi_stage_close(rwi_stage *stage);

bool rwi_stage_holds(const rwi_stage *stage, const rw_tensor *tensor);

typedef rw_status (*rwi_bytes_visitor)(void *context, const char *data, size_t bytes);

/* Shows the host the local elements `share` of a tensor, in order. All but the last visit are whole blocks.
 */
RW_NODISCARD rw_status rwi_stage_visit(const rwi_stage *stage, const rw_tensor *tensor, rw_range share,
                                       rwi_bytes_visitor visit, void *context);

/* Copies from the start of the buffer to byte `offset` of the tensor's shard. */
RW_NODISCARD rw_status rwi_stage_deliver(const rwi_stage *stage, const rw_tensor *tensor, size_t offset,
                                         size_t bytes);

#endif
