/* A save whose files are written, and whose step is committed, while the caller goes on.
 *
 * Its threads make no collective call. The caller takes it from one phase to the next, on every rank at once,
 * and makes no other call on the store until it has ended. */
#ifndef RWI_CHECKPOINT_ASYNC_SAVE_H
#define RWI_CHECKPOINT_ASYNC_SAVE_H

#include "base/background.h"
#include "checkpoint/saving.h"
#include "checkpoint/snapshot.h"

typedef struct rwi_async_save {
    rwi_saving save;
    rwi_background thread; /* It writes, and then on rank 0 commits. */
    bool is_committing;
    rwi_path companion; /* Or empty. */
} rwi_async_save;

/* Plans the step, and copies `out->save.shares` of the tensors, whose `data` then points at the copies. They
 * must last until the save has ended, as it has after a failure of any call here. Collective. */
RW_NODISCARD rw_status rwi_async_save_copy(rw_store *store, const rw_checkpoint_info *info,
                                           rw_tensor *tensors, size_t count, const rw_staging *staging,
                                           const rw_cuda_stream *cuda, int threads, rwi_async_save *out);

void rwi_async_save_start_writing(rwi_async_save *self);

/* Waits for every rank's file. `frozen` must last until the save has ended. The file `companion`, unless that
 * is NULL, is made durable before the step is. Collective. */
RW_NODISCARD rw_status rwi_async_save_start_commit(rwi_async_save *self, json_t *frozen,
                                                   const char *companion);

/* Waits for the commit. Collective. */
RW_NODISCARD rw_status rwi_async_save_end(rwi_async_save *self);

/* Ends it without a commit, after a failure that the ranks have agreed on. Collective. */
void rwi_async_save_cancel(rwi_async_save *self);

/* Ends it without the other ranks, and returns whether this rank knows the step to be committed. Otherwise
 * the next save clears what is left. */
bool rwi_async_save_drop(rwi_async_save *self, bool is_forked);

#endif
