/* What the holder of a run directory knows of its steps, so that a save need not look at each of them. */
#ifndef RWI_CHECKPOINT_STEP_INDEX_H
#define RWI_CHECKPOINT_STEP_INDEX_H

#include <rankwise/base.h>

#include <sys/stat.h>

/* A zeroed index is stale. */
typedef struct rwi_step_index {
    uint64_t *steps; /* The committed ones, ascending. */
    bool *seen_whole;
    size_t count, step_capacity, seen_capacity;
    bool has_uncommitted; /* Whether there may be steps that are unfinished or have lost their manifest. */
    bool is_current;
    struct stat directory; /* As the holder last left it. */
} rwi_step_index;

/* Lists the steps again if the index is stale, or if another has changed the names in their directory. */
RW_NODISCARD rw_status rwi_step_index_refresh(rwi_step_index *index, const char *run_dir);

/* Makes room, so that adding a step cannot fail once it is committed. */
RW_NODISCARD rw_status rwi_step_index_reserve(rwi_step_index *index);
void rwi_step_index_add(rwi_step_index *index, uint64_t step);
void rwi_step_index_remove(rwi_step_index *index, size_t place);

/* Takes the changes that the directory has had since the refresh for the holder's own. */
void rwi_step_index_settle(rwi_step_index *index, const char *run_dir);

/* RWI_NO_STEP if there is none. */
uint64_t rwi_step_index_newest(const rwi_step_index *index);

void rwi_step_index_clear(rwi_step_index *index);

#endif
