#include "checkpoint/step_index.h"

#include "base/memory.h"
#include "checkpoint/directory.h"

#include <stdlib.h>
#include <string.h>

/* A directory's time moves in ticks, so its links and its size are compared too. */
static bool is_unchanged(const struct stat *then, const struct stat *now)
{
    return then->st_ino == now->st_ino && then->st_nlink == now->st_nlink && then->st_size == now->st_size &&
           then->st_mtim.tv_sec == now->st_mtim.tv_sec && then->st_mtim.tv_nsec == now->st_mtim.tv_nsec;
}

static rw_status take_step(rwi_step_index *index, const char *run_dir, uint64_t step)
{
    rwi_step_kind kind;
    RWI_TRY(rwi_classify_step(rwi_step_path(run_dir, step).text, &kind));
    RWI_TRY(rwi_step_index_reserve(index));
    if (kind == RWI_STEP_COMMITTED)
        rwi_step_index_add(index, step);
    else
        index->has_uncommitted = true;
    return RW_OK;
}

rw_status rwi_step_index_refresh(rwi_step_index *index, const char *run_dir)
{
    rwi_path directory = rwi_steps_path(run_dir);
    struct stat now = {0};
    if (stat(directory.text, &now) == 0 && index->is_current && is_unchanged(&index->directory, &now))
        return RW_OK;
    rwi_step_index_clear(index);
    uint64_t *steps;
    size_t count;
    rw_status status = rwi_list_numbered(directory.text, "step-", "", &steps, &count);
    for (size_t i = 0; i < count && status == RW_OK; i++)
        status = take_step(index, run_dir, steps[i]);
    free(steps);
    index->directory = now;
    index->is_current = status == RW_OK;
    return status;
}

rw_status rwi_step_index_reserve(rwi_step_index *index)
{
    RWI_TRY(rwi_reserve(&index->steps, &index->step_capacity, index->count + 1, sizeof *index->steps));
    return rwi_reserve(&index->seen_whole, &index->seen_capacity, index->count + 1, sizeof(bool));
}

void rwi_step_index_add(rwi_step_index *index, uint64_t step)
{
    index->steps[index->count] = step;
    index->seen_whole[index->count++] = false;
}

void rwi_step_index_remove(rwi_step_index *index, size_t place)
{
    size_t after = --index->count - place;
    memmove(&index->steps[place], &index->steps[place + 1], after * sizeof *index->steps);
    memmove(&index->seen_whole[place], &index->seen_whole[place + 1], after * sizeof(bool));
}

void rwi_step_index_settle(rwi_step_index *index, const char *run_dir)
{
    if (stat(rwi_steps_path(run_dir).text, &index->directory) != 0)
        index->is_current = false;
}

uint64_t rwi_step_index_newest(const rwi_step_index *index)
{
    return index->count ? index->steps[index->count - 1] : RWI_NO_STEP;
}

void rwi_step_index_clear(rwi_step_index *index)
{
    free(index->steps);
    free(index->seen_whole);
    *index = (rwi_step_index){0};
}
