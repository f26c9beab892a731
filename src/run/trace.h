/* The lines of a run's trace that are not written yet. */
#ifndef RWI_RUN_TRACE_H
#define RWI_RUN_TRACE_H

#include "run/run.h"
#include "run/trace_parts.h"

/* Each rank keeps its own terms of each digest. They are added up many steps at a time, so that an ordinary
 * step sends nothing for the trace. */
struct rwi_run_trace {
    rwi_trace_line pending[RWI_TRACE_PENDING_LINES];
    size_t pending_count;
    rwi_trace_line current;
    int64_t flushed_ns;
    uint64_t attempt, kept_step; /* Of this rank's part: see trace_parts.h. */
    json_t *hyperparameters;     /* As the lines so far have left them. */
    bool owes_setup;
    /* Of the ranks that hold the same samples or loss, one speaks for all. */
    bool speaks_for_samples, speaks_for_loss;
    rwi_trace_sums sums[RWI_TRACE_PENDING_LINES], spare[RWI_TRACE_PENDING_LINES];
};

/* Takes `value`, which may be NULL for lack of memory. */
RW_NODISCARD rw_status rwi_trace_note(rwi_trace_line *line, const char *key, json_t *value);

/* Notes the digest of each tensor before the trace's first step. Collective. */
RW_NODISCARD rw_status rwi_run_trace_initial_tensors(rw_run *run);

#endif
