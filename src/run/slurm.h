/* Asking Slurm, through its command-line tools, about the job that this process is in. */
#ifndef RWI_RUN_SLURM_H
#define RWI_RUN_SLURM_H

#include <rankwise/base.h>

/* RW_ERR_STATE outside a job. */
RW_NODISCARD rw_status rwi_slurm_job_id(const char **id);

/* Infinity outside a job, or without a limit. */
RW_NODISCARD rw_status rwi_slurm_time_left(double *seconds);

typedef struct rwi_command_output {
    char text[512]; /* The start of its output, without the final newline. */
} rwi_command_output;

/* Finds `words[0]` on the PATH, with no shell. The list ends with NULL. A command that fails or passes the
 * deadline is an error, which quotes its standard error. */
RW_NODISCARD rw_status rwi_command_run(const char *const *words, int timeout_ms, rwi_command_output *output);

#endif
