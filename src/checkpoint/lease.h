/* One job at a time holds a run directory, by a file in RUN_DIR/lease whose time is its heartbeat.
 *
 * The files are numbered, and the highest is the holder's. Taking over is creating the next number, which
 * only one contender can do. A job whose checkpoints/ is a link or a mount takes a second lease, where every
 * job that reaches those steps will meet it. */
#ifndef RWI_CHECKPOINT_LEASE_H
#define RWI_CHECKPOINT_LEASE_H

#include "checkpoint/directory.h"

typedef struct rwi_lease rwi_lease;

/* What lets another rank recognise the lease. */
typedef struct rwi_lease_proof {
    uint64_t number;
    char token[33];
    int64_t patience_ms;
    bool has_second;
} rwi_lease_proof;

rwi_path rwi_lease_directory(const char *run_dir);

/* The run directory and its checkpoints/ exist. */
RW_NODISCARD rw_status rwi_lease_take(const char *run_dir, int64_t lease_ms, rwi_lease **out);

/* Accepts NULL. In a forked child the lease stays the parent's. */
void rwi_lease_release(rwi_lease *lease);

/* RW_ERR_STATE if another job has taken over. */
RW_NODISCARD rw_status rwi_lease_check(const rwi_lease *lease);

rwi_lease_proof rwi_lease_prove(const rwi_lease *lease);

/* RW_ERR_MISMATCH unless this process sees that lease in its own `run_dir`. */
RW_NODISCARD rw_status rwi_lease_witness(const char *run_dir, const rwi_lease_proof *proof);

#endif
