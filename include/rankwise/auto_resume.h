/** @file
 *  Having a scheduler start a stopped job again. docs/cluster.md is the manual. */
#ifndef RANKWISE_AUTO_RESUME_H
#define RANKWISE_AUTO_RESUME_H

#include <rankwise/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Megatron-LM's auto-resume interface. Each function may be NULL, runs on the thread that called the run,
 *  and must make no collective call. A failure's message is set with rw_set_error(). */
typedef struct rw_auto_resume {
    size_t struct_size;
    void *context;
    /** On every rank, between barriers, while the run opens. */
    rw_status (*init)(void *context);
    /** On every rank, every --adlr-autoresume-interval steps. If any says yes, all save and stop.
     *  A failure is logged as a warning, and counts as no. */
    rw_status (*termination_requested)(void *context, bool *requested);
    /** On rank 0, from rw_run_request_resume() or rw_run_close(). */
    rw_status (*request_resume)(void *context);
} rw_auto_resume;

/** Puts this Slurm job back in its queue, which ends it. RW_ERR_STATE, and nothing happens, outside Slurm, if
 *  the job has been cancelled, or if `max_restarts` restarts in a row have added no checkpoint to `run_dir`.
 *  It runs squeue and scontrol. Not collective. */
RW_API RW_NODISCARD rw_status rw_slurm_requeue(const char *run_dir, int max_restarts);

#ifdef __cplusplus
}
#endif

#endif
