/* Asking Slurm about the job that this process is in. */
#ifndef RWI_RUN_SLURM_H
#define RWI_RUN_SLURM_H

#include <rankwise/base.h>

/* RW_ERR_STATE outside a job. */
RW_NODISCARD rw_status rwi_slurm_job_id(const char **id);

/* Infinity outside a job, or without a limit. */
RW_NODISCARD rw_status rwi_slurm_time_left(double *seconds);

#endif
