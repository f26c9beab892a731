/* Telling tensors that have turned NaN or infinite from those that always were, such as a mask.
 *
 * A tensor has diverged if it holds more such values than it did when it was first seen. Each manifest
 * carries that expectation forward, so a step is judged by the one before it alone. */
#ifndef RWI_CHECKPOINT_DIVERGENCE_H
#define RWI_CHECKPOINT_DIVERGENCE_H

#include "checkpoint/manifest.h"

bool rwi_has_diverged(const rwi_listed_tensor *tensor);

/* Takes all that has been counted in `start` as meant, as in a state that has not been trained yet. */
void rwi_expect_as_found(rwi_manifest *start);

/* Fills in what is expected of each counted tensor of `now`, and the last finite step of those that have
 * diverged. `before` has been judged, and is NULL if nothing came before. */
void rwi_judge(rwi_manifest *now, const rwi_manifest *before);

/* Likewise by the committed `steps` that came before, ascending. If the newest has no counts, as when 0.1
 * saved it, this reads the older values of the tensors that are not finite now. */
RW_NODISCARD rw_status rwi_judge_by_steps(rwi_manifest *now, const char *run_dir, const uint64_t *steps,
                                          size_t count);

typedef struct rwi_divergence {
    char text[320];            /* Such as `NaN in "w" and 2 other tensors`; empty if none has diverged. */
    uint64_t last_finite_step; /* For all of those tensors; RWI_NO_STEP if there is none. */
} rwi_divergence;

rwi_divergence rwi_divergence_of(const rwi_manifest *judged);

/* Of the last of `steps`. Without counts in its manifest, large tensors are judged by their first blocks. */
RW_NODISCARD rw_status rwi_divergence_read(const char *run_dir, const uint64_t *steps, size_t count,
                                           rwi_divergence *out);

#endif
