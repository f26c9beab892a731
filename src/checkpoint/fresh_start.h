/* Telling a run directory that never had a step from one that has lost its steps, or is no run directory. */
#ifndef RWI_CHECKPOINT_FRESH_START_H
#define RWI_CHECKPOINT_FRESH_START_H

#include <rankwise/base.h>

/* Changes nothing. `*is_fresh` says that there is no step to resume from. That is RW_ERR_FORMAT if there
 * once was one, and RW_ERR_INVALID if the path names a part of a run directory. */
RW_NODISCARD rw_status rwi_check_fresh_start(const char *run_dir, bool *is_fresh);

/* Notes that whatever the directory holds from now on is left of a job that had yet to commit a step. */
RW_NODISCARD rw_status rwi_note_unsaved(const char *run_dir);
void rwi_take_back_unsaved(const char *run_dir);

/* Notes that a step has been committed. */
RW_NODISCARD rw_status rwi_note_saved(const char *run_dir);

#endif
