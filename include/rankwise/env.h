/** @file
 *  Environment variables, and what they say of the launcher and of this process's rank.
 *
 *  Everything here is thread-safe as long as no other thread is changing the environment. */
#ifndef RANKWISE_ENV_H
#define RANKWISE_ENV_H

#include <rankwise/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Stands for a number that nothing reveals. */
#define RW_UNKNOWN (-1)

/** A variable that discovery read. */
typedef struct rw_evidence {
    const char *variable, *value;
    bool believed;
    const char *reason; /**< What it gave, such as "local rank", or why it was set aside. */
} rw_evidence;

/** Who this process is. Only the library allocates one, so fields may be added at the end. */
typedef struct rw_launch {
    /** The innermost launcher: "none", "override", "torchrun", "env" (RANK and WORLD_SIZE), "lightning",
     *  "openmpi", "mvapich", "jsrun", "pals", "flux", "hydra", "slurm", "pmi", "kubernetes" or "sagemaker".
     */
    const char *launcher;
    /** The launcher to match an MPI library to. It is `launcher`, except where RANK and WORLD_SIZE only
     * repeat what an enclosing launcher says, as after `rankwise exec`: then it is that one. */
    const char *started_by;
    int rank, world_size;             /**< Always known. */
    int local_rank, local_world_size; /**< Among the ranks on this node. Either may be RW_UNKNOWN. */
    int node_rank, node_count;        /**< Either may be RW_UNKNOWN. */
    int restart_count;                /**< By torchrun or else by Slurm; 0 on the first attempt. */
    const char *master_addr;          /**< MASTER_ADDR, or else rank 0's host; NULL if unknown. */
    int master_port;                  /**< MASTER_PORT, or RW_UNKNOWN. */
    const char *job_id;               /**< The same on all ranks of this launch, or NULL. */
    const rw_evidence *evidence;
    size_t evidence_count;
} rw_launch;

/** Finds the launcher. `environment` is a NULL-terminated array of "NAME=value", or NULL for this process's.
 *  RW_ERR_INVALID for variables that are malformed, incomplete or contradictory: rank 0 is never a guess.
 *  Release `*out`, which owns all its strings, with rw_launch_destroy(); it is NULL on failure. */
RW_API RW_NODISCARD rw_status rw_launch_discover(const char *const *environment, rw_launch **out);
RW_API void rw_launch_destroy(rw_launch *launch);

typedef struct rw_variable {
    const char *name, *value;
} rw_variable;

/** The variables that torchrun would have set for this rank, leaving out what is unknown. A job on one node
 *  meets at 127.0.0.1, and a missing port is derived from the job's id, so every rank gets the same ones.
 *  `*variables` is one allocation, for rw_free(). */
RW_API RW_NODISCARD rw_status rw_launch_variables(const rw_launch *launch, rw_variable **variables,
                                                  size_t *count);

#define RW_HOSTLIST_MAX_HOSTS 65536

/** Expands a Slurm host list, such as "login,rack[1-2]-node[01-04,09]". RW_ERR_OVERFLOW past the limit above.
 *  `*hosts` is one allocation, for rw_free(). */
RW_API RW_NODISCARD rw_status rw_hostlist_expand(const char *list, char ***hosts, size_t *count);

/** Reads y, yes, t, true, on or 1, and n, no, f, false, off or 0, in any case. */
RW_API RW_NODISCARD rw_status rw_bool_parse(const char *text, bool *out);

/** A variable as a truth value, or `fallback` if it is unset. */
RW_API RW_NODISCARD rw_status rw_env_flag(const char *name, bool fallback, bool *out);

/** The first of these variables that holds a non-negative decimal integer, or `fallback`. One that is unset
 * or negative is passed over; one that is no integer is an error. */
RW_API RW_NODISCARD rw_status rw_env_int(const char *const *names, size_t count, int64_t fallback,
                                         int64_t *out);

/** A variable's text, or `fallback` if it is unset. Unless `count` is 0, the text must be one of `choices`.
 *  `*out` lasts until the environment changes. */
RW_API RW_NODISCARD rw_status rw_env_choice(const char *name, const char *fallback,
                                            const char *const *choices, size_t count, const char **out);

/** How to write a variable so that a shell reads its value as text and runs nothing. */
typedef enum rw_env_style {
    RW_ENV_PLAIN = 0,  /**< NAME=value, refusing a value that is empty or would need quotes. */
    RW_ENV_QUOTED = 1, /**< NAME='any value', with quotes only where they are needed. */
    RW_ENV_EXPORT = 2, /**< The same after "export ". */
} rw_env_style;

/** One line, with its newline, for rw_free(). RW_ERR_INVALID if `style` cannot carry the name or the value.
 */
RW_API RW_NODISCARD rw_status rw_env_format_line(rw_variable variable, rw_env_style style, char **line);

/** A line for each variable, as one text for rw_free(). One that `style` cannot carry is skipped, with a
 *  warning to the log. */
RW_API RW_NODISCARD rw_status rw_env_format(const rw_variable *variables, size_t count, rw_env_style style,
                                            char **text);

/** Is this shared library loaded in the process? It loads nothing. "cuda", "libcuda", "libcuda.so" and
 *  "libcuda.so.1" all name libcuda.so.1, and none names libcudart.so. */
RW_API bool rw_library_is_loaded(const char *name);

#ifdef __cplusplus
}
#endif

/** ### Which launcher is believed
 *
 *  Launchers nest, and the inner one inherits the outer one's variables. The first of these that matches
 *  gives all the rank fields, and `WORLD_SIZE` supplies a size that it omits.
 *
 *  - "override": `RANKWISE_RANK` and `RANKWISE_WORLD_SIZE`, and optionally `RANKWISE_LOCAL_RANK` and
 *    `RANKWISE_LOCAL_WORLD_SIZE`.
 *  - "torchrun": `TORCHELASTIC_RUN_ID`.
 *  - "env": `RANK` and `WORLD_SIZE`.
 *  - "lightning": `LOCAL_RANK`, `NODE_RANK` and `WORLD_SIZE`, with no `RANK`.
 *  - "openmpi": `OMPI_COMM_WORLD_RANK`.
 *  - "mvapich": `MV2_COMM_WORLD_RANK`.
 *  - "jsrun": `JSM_NAMESPACE_RANK`.
 *  - "pals": `PALS_RANKID`, with `PMI_SIZE` or `WORLD_SIZE`.
 *  - "flux": `FLUX_TASK_RANK`. The local size is unknown on several nodes.
 *  - "hydra", for MPICH and Intel MPI: `MPI_LOCALRANKID`. With `-pmi-port` it needs `WORLD_SIZE`.
 *  - "slurm": `SLURM_STEP_ID`, only inside `srun`. A batch script or an `salloc` shell is one process.
 *  - "pmi": `PMI_RANK` or `PMIX_RANK`.
 *  - "kubernetes": `JOB_COMPLETION_INDEX`. The job must set `WORLD_SIZE`.
 *  - "sagemaker": `SM_HOSTS`, with one process a host. A host outside the instance groups that train is
 *    alone.
 *  - "none": rank 0 of 1.
 *
 *  Inside another launcher, `RANK` and `WORLD_SIZE` are believed in two cases. They may repeat what it
 *  says, as after `rankwise exec`; `started_by` then names it. Or they may come from a spawner: they
 *  describe a larger world, and either come with `LOCAL_RANK` or are inside the launcher's only task.
 *  Otherwise they are stale, which is an error. An empty variable counts as unset, and so do `RANK=-1` and
 *  `LOCAL_RANK=-1`.
 *
 *  With no launcher, any launcher's variable that speaks of more than rank 0 of 1 is an error:
 *  `WORLD_SIZE=8`, `PMI_SIZE=4`, `OMPI_COMM_WORLD_LOCAL_RANK=1`, or `SLURM_PROCID=3` outside a step. This
 *  happens when a container or a wrapper passes on only some variables. Slurm's sizes are exempt, since a
 *  batch script has them too. Kubeflow describes its pods to torchrun, so a `PET_NNODES` above 1 with no
 *  launcher is an error as well.
 *
 *  The numbers must add up: each rank is below its size, every other node holds at least one rank, and an
 *  only node holds them all. A `NODE_RANK` that does not fit is ignored with a warning, because job
 *  scripts export it.
 *
 *  The restart count is `TORCHELASTIC_RESTART_COUNT`, or else `SLURM_RESTART_COUNT`. The master is
 *  `MASTER_ADDR`, or else the first host of the Slurm step or of SageMaker's list. In an arbitrary or
 *  heterogeneous Slurm step it is unknown. A host list may expand to 65,536 names of 255 bytes each;
 *  `expand_hostlist` and `rw_hostlist_expand` expand one.
 *
 *  No variable reveals `srun --pty -n4 bash` (it looks like rank 0 of 4) or `srun` inside torchrun. Use
 *  the override there.
 *
 *  Lightning's launcher numbers the ranks node by node, and sets no `RANK`. On node 0 the rank is
 *  `LOCAL_RANK`. On the other nodes it depends on how many ranks each node has, which Lightning does not
 *  export. rankwise takes that from `LOCAL_WORLD_SIZE`, or from a Slurm step with one task on each node,
 *  or from the numbers if only one count fits. Otherwise it is an error, so set `LOCAL_WORLD_SIZE` on
 *  several nodes. The first process gets its variables only when the trainer starts: ask for the rank in
 *  `setup()` or later, and not at the top of the script.
 *
 *  Ray Train sets `RANK`, `LOCAL_RANK` and their sizes in its workers. There they win over the Slurm step
 *  that started Ray, whatever its size.
 */

/** ### The variables that `rankwise exec` sets
 *
 *  - `RANK`, `WORLD_SIZE`: always.
 *  - `LOCAL_RANK`, `LOCAL_WORLD_SIZE`, `GROUP_RANK`, `GROUP_WORLD_SIZE`: where they are known.
 *  - `MASTER_ADDR`: the master, or 127.0.0.1 on one node. Otherwise, as under mpirun on several nodes,
 *    `exec` stops and asks for it.
 *  - `MASTER_PORT`: kept if set. Otherwise 20000 to 28999, from the job's id, so that jobs on one node
 *    rarely collide; 29500 if the launcher gives no id, as Hydra does not.
 *  - `OMP_NUM_THREADS`: kept if set. Otherwise the rank's share of the cores and of the cgroup's CPU
 *    quota.
 *  - `RANKWISE_BOUND`: the CPUs, if `exec` has bound the rank.
 *
 *  `rankwise exec` exits 127 if the command is not found, and 126 if it cannot be run. In `NAME=value`
 *  lines, only letters, digits, `_@%+=:,./-^` and non-ASCII text go unquoted.
 */

#endif
