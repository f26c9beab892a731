/* A whole run, with a tree sum and a trace, that saves after each step. */
#ifndef TESTS_ALLOCATION_SMALL_RUN_H
#define TESTS_ALLOCATION_SMALL_RUN_H

#include "scenario.h"

/* Trains until `steps` are done, resuming if it can. Only inside an attempt. */
rw_status small_run(rw_comm *comm, const char *run_dir, const char *seed, const char *steps);

/* Likewise with --async-save, a frozen tensor that is not written, and the tag "best" on its last step. */
rw_status small_tuning_run(rw_comm *comm, const char *run_dir, const char *steps);

/* Likewise outside an attempt, on one rank. */
void small_run_prepare(const char *run_dir, const char *seed, const char *steps);

/* Fails if a step was moved aside, is not whole, or is none from `oldest` to `newest`. */
rw_status small_run_check_steps(const char *run_dir, uint64_t oldest, uint64_t newest);

#endif
