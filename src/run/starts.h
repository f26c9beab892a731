/* Where a run's steps begin. A resume may change the seed or the batch schedule, so the run keeps a list, and
 * each entry holds from its step until the next entry's. */
#ifndef RWI_RUN_STARTS_H
#define RWI_RUN_STARTS_H

#include "base/error.h"

#include <jansson.h>

/* A step, counted from 0. */
typedef struct rwi_start {
    uint64_t step, position, seed;
    const char *schedule; /* Its text. */
} rwi_start;

/* RW_ERR_NOT_FOUND if the list does not reach back to the step. `out->schedule` belongs to the list. */
RW_NODISCARD rw_status rwi_starts_find(const json_t *starts, uint64_t step, rwi_start *out);

/* Has the list say `now`, unless it does already. `*starts` may be NULL. Sets `*changed` if it did not. */
RW_NODISCARD rw_status rwi_starts_note(json_t **starts, rwi_start now, bool *changed);

#endif
