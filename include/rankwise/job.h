/** @file
 *  A run as seen from outside its job: how it stands, what a step read, and asking it to stop. See
 * docs/monitoring.md. */
#ifndef RANKWISE_JOB_H
#define RANKWISE_JOB_H

#include <rankwise/text.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum rw_job_state {
    RW_JOB_RUNNING = 1, /**< A live job holds the directory. */
    RW_JOB_STOPPED = 2, /**< It ended early, in good order. */
    RW_JOB_FINISHED = 3,
    RW_JOB_FAILED = 4, /**< It gave up, or was killed. */
} rw_job_state;

/** Only the library allocates one, so fields may be added at the end. */
typedef struct rw_job_status {
    const char *page; /**< Everything, for people. */
    const char *json; /**< Everything, as one object. */
    rw_job_state state;
    uint64_t step;       /**< As last reported, which a running job does every two seconds. */
    uint64_t saved_step; /**< 0 if nothing is saved. */
    double steps_per_second;
    const char *reason; /**< Why it stopped or failed, or NULL. */
    /** Such as `NaN in "model/w"`, if training has left NaN or infinity in the last save. Otherwise NULL. */
    const char *diverged;
    uint64_t last_finite_step; /**< Then the last save before that. 0 if there is none. */
} rw_job_status;

/** Changes nothing. RW_ERR_NOT_FOUND if no run has used the directory. */
RW_API RW_NODISCARD rw_status rw_job_status_read(const char *run_dir, rw_job_status **out);
RW_API void rw_job_status_destroy(rw_job_status *status);

/** Only the library allocates one, so fields may be added at the end. */
typedef struct rw_job_samples {
    const char *page; /**< For people. */
    /** The `step`, its `samples`, and `notes` on what could not be shown. A sample has its `position`,
     *  `microbatch`, `source`, `sample` and `epoch`, and for token files its `documents`. Each of those has
     * its `file`, `document` and `length`, and the `offset`, `tokens` and `text` of the part in the sample.
     */
    const char *json;
} rw_job_samples;

/** The samples of a step, which counts from 1 and has at most 2^20. It need not be saved, or even taken yet.
 *  `tokenizer` may be NULL, which leaves the text out. Token files that have gone or changed give a note.
 *  Changes nothing. RW_ERR_NOT_FOUND if no run has described its data in the directory. */
RW_API RW_NODISCARD rw_status rw_job_samples_read(const char *run_dir, uint64_t step,
                                                  const rw_tokenizer *tokenizer, rw_job_samples **out);
RW_API void rw_job_samples_destroy(rw_job_samples *samples);

/** Has the job that holds `run_dir` save and stop after its current step, and not ask to be resumed. It does
 *  not wait. RW_ERR_STATE if no job is running there. */
RW_API RW_NODISCARD rw_status rw_job_request_stop(const char *run_dir);

#ifdef __cplusplus
}
#endif

/** ### How the state is found
 *
 *  The state is running while a live job holds the lease. A job that was killed has failed, which takes a
 *  minute to show from another host. The rate is the average of the latest start.
 */

#endif
