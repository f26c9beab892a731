/** @file
 *  What `rankwise doctor` finds, as data. */
#ifndef RANKWISE_INSPECT_H
#define RANKWISE_INSPECT_H

#include <rankwise/comm.h>
#include <rankwise/hw.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct rw_finding {
    const char *section; /**< "launcher", "cpus", "numa", "gpus", "mpi", "shared_memory" or "ranks". */
    const char *message, *remedy;
    bool is_error; /**< A job cannot start this way. Otherwise it may run, but badly. */
} rw_finding;

/** Only the library allocates one, so fields may be added at the end. */
typedef struct rw_doctor_report {
    const char *page; /**< Everything, for people. */
    const char *json; /**< Everything, as one object. */
    const rw_finding *findings;
    size_t finding_count;
    /** Rank 0's report has this rank's findings too, so this one need not be shown. */
    bool is_covered_by_rank_0;
} rw_doctor_report;

typedef struct rw_doctor_options {
    size_t struct_size;
    /** The ranks to compare. NULL joins the launcher's ranks through MPI, if it offers one. */
    rw_comm *comm;
    bool local_only;    /**< Compare no ranks, and start no MPI. */
    int64_t timeout_ms; /**< How long ranks that are joined here have to answer. 0 selects a minute. */
    const rw_gpus_options *gpus; /**< May be NULL. */
} rw_doctor_options;
#define RW_DOCTOR_OPTIONS_INIT RW_INIT(rw_doctor_options)

/** Examines this process's surroundings, and changes none of them. Whatever is wrong there is a finding and
 * not a failure. `options` may be NULL. Collective unless `local_only`. */
RW_API RW_NODISCARD rw_status rw_doctor_examine(const rw_doctor_options *options, rw_doctor_report **out);
RW_API void rw_doctor_report_destroy(rw_doctor_report *report);

#ifdef __cplusplus
}
#endif

/** ### The doctor on several ranks
 *
 *  Under MPI every rank must answer within `--timeout` seconds (60). Rank 0 prints for all, and names the
 *  ranks that differ in version, driver or visible GPUs, that share a GPU or cores, or that have warnings
 *  of their own (up to 16 groups of each kind). A rank that never starts MPI cannot be named, but the
 *  others still exit. `--local` starts no MPI.
 *
 *  It warns if `GLOO_SOCKET_IFNAME` names an interface that the host lacks, or if the job may span nodes
 *  and gloo would offer them a loopback address. Rank 0 holds about 300 bytes for each rank.
 */

#endif
