/* The last steps of a trace, when the ranks could not add up their terms, as after a crash. Each rank leaves
 * its own in a file, and the reader adds them up. */
#ifndef RWI_RUN_TRACE_PARTS_H
#define RWI_RUN_TRACE_PARTS_H

#include "metrics/trace.h"

/* The most lines that a run holds back. */
#define RWI_TRACE_PENDING_LINES 100

typedef struct rwi_trace_part {
    uint64_t attempt; /* Tells one start of the job from another. A later one's is higher. */
    int rank, size;
} rwi_trace_part;

RW_NODISCARD rw_status rwi_trace_write_part(const char *run_dir, rwi_trace_part part,
                                            const rwi_trace_line *lines, size_t count);
RW_NODISCARD rw_status rwi_trace_remove_parts(const char *run_dir);

typedef struct rwi_trace_tail {
    rwi_trace_line lines[RWI_TRACE_PENDING_LINES];
    size_t count;
} rwi_trace_tail;

/* Gives the steps after `step` that every rank's part has. Release `tail` on failure too. */
RW_NODISCARD rw_status rwi_trace_read_tail(const char *run_dir, uint64_t step, rwi_trace_tail *tail);
void rwi_trace_release_tail(rwi_trace_tail *tail);

#endif
