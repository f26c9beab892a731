#include "checkpoint/async_save.h"

#include "base/file.h"

#include <fcntl.h>
#include <stdio.h>

rw_status rwi_async_save_copy(rw_store *store, const rw_checkpoint_info *info, rw_tensor *tensors,
                              size_t count, const rw_staging *staging, const rw_cuda_stream *cuda,
                              int threads, rwi_async_save *out)
{
    rwi_saving *save = &out->save;
    *save = (rwi_saving){.store = store,
                         .info = RW_CHECKPOINT_INFO_INIT,
                         .tensors = tensors,
                         .count = count,
                         .staging = staging};
    rw_status status = rwi_saving_plan(save, info);
    if (status == RW_OK) {
        rwi_snapshot_source source = {&save->stage, cuda, threads};
        status = rw_comm_agree(store->comm, RWI_SAVING,
                               rwi_snapshot_take(&store->snapshot, source, tensors, save->shares, count));
    }
    if (status != RW_OK)
        return rwi_saving_end(save, status);
    rwi_stage_close(&save->stage);
    save->stage.has_only_shares = true;
    return RW_OK;
}

static rw_status write_file(void *save)
{
    return rwi_saving_write(save);
}

void rwi_async_save_start_writing(rwi_async_save *self)
{
    rwi_background_start(&self->thread, write_file, &self->save);
}

static rw_status commit(void *context)
{
    rwi_async_save *self = context;
    const char *companion = self->companion.text;
    if (*companion) {
        int fd;
        uint64_t bytes;
        RWI_TRY(rwi_open_regular(companion, O_WRONLY | O_APPEND, &fd, &bytes));
        RWI_TRY(rwi_sync_and_close(fd, companion));
    }
    return rwi_saving_commit(&self->save);
}

rw_status rwi_async_save_start_commit(rwi_async_save *self, json_t *frozen, const char *companion)
{
    rw_status status = rwi_saving_gather(&self->save, rwi_background_result(&self->thread));
    if (status != RW_OK)
        return rwi_saving_end(&self->save, status);
    self->save.labels.frozen = frozen;
    self->is_committing = true;
    snprintf(self->companion.text, sizeof self->companion.text, "%s", companion ? companion : "");
    if (self->save.store->rank == 0)
        rwi_background_start(&self->thread, commit, self);
    return RW_OK;
}

rw_status rwi_async_save_end(rwi_async_save *self)
{
    rw_status committed = rwi_background_result(&self->thread);
    return rwi_saving_end(&self->save, rw_comm_agree(self->save.store->comm, RWI_SAVING, committed));
}

void rwi_async_save_cancel(rwi_async_save *self)
{
    char failure[RWI_MESSAGE_BYTES];
    snprintf(failure, sizeof failure, "%s", rw_last_error());
    rwi_background_join(&self->thread);
    /* A file that a rank created after the removal would pass for a step that has lost its manifest. */
    if (rw_comm_barrier(self->save.store->comm, RWI_SAVING) != RW_OK)
        self->save.begun = false;
    rwi_saving_end(&self->save, RW_ERR_STATE);
    rwi_record("%s", failure);
}

bool rwi_async_save_drop(rwi_async_save *self, bool is_forked)
{
    /* The thread was stopped anywhere by the fork, so what it was changing cannot even be freed. */
    if (is_forked) {
        self->save.store->index = (rwi_step_index){0};
        self->save.store->latest = (rwi_manifest){0};
        return false;
    }
    rwi_background_join(&self->thread);
    rwi_saving_release(&self->save);
    return self->save.committed;
}
