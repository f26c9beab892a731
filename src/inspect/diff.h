/* What a comparison of two traces has found. */
#ifndef RWI_INSPECT_DIFF_H
#define RWI_INSPECT_DIFF_H

#include <rankwise/diff.h>

#include "run/trace_parts.h"

typedef struct rwi_diff_side {
    const char *run_dir;
    rwi_trace_reader *reader;
    const rwi_trace_line *line;
    rwi_trace_tail tail; /* What follows the file's last line, once the reader has been closed. */
    size_t tail_read;
    json_t *setup, *hyperparameters; /* Those in force. */
    uint64_t first_step, last_step, line_count;
    json_t *drift; /* The first report of replicas that differ. */
    uint64_t drift_step;
} rwi_diff_side;

typedef struct rwi_diff_findings {
    rwi_diff_side sides[2];
    uint64_t steps_compared, last_compared;
    rw_diff_cause cause;
    uint64_t step;
    json_t *fields;   /* The names of what differs at that step. */
    json_t *options;  /* Each name with its two values: at that step, or else at the last one compared. */
    json_t *platform; /* Likewise. */
    json_t *hyperparameters; /* Each that has differed since the tensors last agreed: its two values, and the
                                step. */
    json_t *tensors;         /* The names of those that differ at `tensor_step`. */
    uint64_t tensor_step, tensor_count;
    bool out_of_memory;
} rwi_diff_findings;

/* For free(). NULL for lack of memory. */
char *rwi_diff_page(const rwi_diff_findings *found);
char *rwi_diff_json(const rwi_diff_findings *found);

#endif
