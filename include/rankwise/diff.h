/** @file
 *  What `rankwise diff` finds, as data: where two runs part, and why. docs/monitoring.md is the manual. */
#ifndef RANKWISE_DIFF_H
#define RANKWISE_DIFF_H

#include <rankwise/base.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum rw_diff_cause {
    RW_DIFF_SAME = 0,            /**< Every step that both have traced agrees. */
    RW_DIFF_DATA = 1,            /**< They read different samples, and no option explains it. */
    RW_DIFF_OPTIONS = 2,         /**< Options that change results differ. */
    RW_DIFF_ARITHMETIC = 3,      /**< The numbers differ, and nothing that is recorded explains it. */
    RW_DIFF_HYPERPARAMETERS = 4, /**< A learning rate or the like has differed. */
    RW_DIFF_PLATFORM = 5,        /**< The hardware, the libraries or their settings differ. */
} rw_diff_cause;

/** Steps count from 1, as completed; step 0 is the initial state.
 *  Only the library allocates one, so fields may be added at the end. */
typedef struct rw_diff {
    const char *page; /**< Everything, for people. */
    const char *json; /**< Everything, as one object. */
    rw_diff_cause cause;
    uint64_t step;      /**< The first at which they differ. */
    const char *tensor; /**< The first tensor known to differ, or NULL. */
    uint64_t tensor_step;
    uint64_t steps_compared;
} rw_diff;

/** Compares the traces of two run directories, which may be in use, in constant memory. RW_ERR_NOT_FOUND
 *  without a trace, and RW_ERR_MISMATCH if they have no step in common. */
RW_API RW_NODISCARD rw_status rw_diff_runs(const char *one, const char *other, rw_diff **out);
RW_API void rw_diff_destroy(rw_diff *diff);

/** For a trainer that keeps its own loop and checkpoints: creates the trace in a directory, and drops its
 * lines after `step`. One rank calls it at each start. */
RW_API RW_NODISCARD rw_status rw_trace_rewind(const char *directory, uint64_t step, bool *is_empty);

/** Adds a step to that trace, given as a JSON object with the fields of a line. Steps must ascend. With
 *  `durably` the file is synced, as it should be before a checkpoint. */
RW_API RW_NODISCARD rw_status rw_trace_append(const char *directory, const char *json, bool durably);

#ifdef __cplusplus
}
#endif

/** ### How the cause is chosen
 *
 *  The cause is the first of these that holds at the step where the runs part:
 *
 *  - options: one of the run's options on samples differs: the seed, batches, skipped steps, sequence
 *    length or tokenizer.
 *  - data: the samples differ; or their contents are not traced, and the data sets' fingerprints differ.
 *  - options: any other option that changes results differs.
 *  - hyperparameters: a learning rate or the like has differed since the tensors last agreed.
 *  - platform: the hardware, the libraries or their settings differ.
 *  - arithmetic: none of these: look at the code, and at what the platform does not record.
 *
 *  Only the steps and fields that both traces have are compared. So a run that is shorter but agrees is
 *  the same, with a note, and so is one that agrees on another platform.
 */

#endif
