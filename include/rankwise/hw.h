/** @file
 *  GPUs, CPU topology, and binding each rank near its GPU. Nothing here initialises CUDA or is collective.
 *
 *  The structures that describe things are allocated only by the library and are read-only, so threads may
 *  share them and fields may be added at the end. */
#ifndef RANKWISE_HW_H
#define RANKWISE_HW_H

#include <rankwise/env.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum rw_answer {
    RW_ANSWER_UNKNOWN = RW_UNKNOWN,
    RW_ANSWER_NO = 0,
    RW_ANSWER_YES = 1,
} rw_answer;

typedef struct rw_verdict {
    rw_answer answer;
    const char *reason;
} rw_verdict;

typedef struct rw_warning {
    const char *message, *remedy;
} rw_warning;

/** A GPU, or a MIG instance of one. Text that is unknown is empty. */
typedef struct rw_gpu {
    const char *vendor; /**< "nvidia" or "amd". */
    char name[96];
    char uuid[96];
    char pci_address[24];  /**< As in sysfs, such as "0000:3b:00.0". An instance has its parent's. */
    char architecture[16]; /**< Such as "sm_90" or "gfx942". */
    uint64_t memory_bytes; /**< 0 if unknown. */
    int compute_major, compute_minor; /**< NVIDIA's compute capability, or RW_UNKNOWN. */
    rw_answer fp8;
    int links; /**< Active NVLink or XGMI links, or RW_UNKNOWN. */
    bool mig_enabled, is_mig_instance;
    const char *problem; /**< Why this process cannot use it, or NULL. */
} rw_gpu;

typedef struct rw_gpus {
    /** What the visible-device variables leave, indexed by CUDA or HIP ordinal. */
    const rw_gpu *const *visible;
    int visible_count;
    /** Every whole GPU, hidden and broken ones too. */
    const rw_gpu *const *installed;
    int installed_count;
    const char *source;         /**< Where the list came from, or why it is empty. */
    const char *driver_version; /**< NULL if unknown. */
    int cuda_version;           /**< The driver's, as 1000 * major + 10 * minor, or RW_UNKNOWN. */
    rw_verdict peer_to_peer;    /**< Between every pair of visible GPUs. */
    rw_verdict infiniband;
    const rw_warning *warnings;
    size_t warning_count;
} rw_gpus;

typedef struct rw_gpus_options {
    size_t struct_size;
    const char *nvml_library; /**< NULL is "libnvidia-ml.so.1". */
    const char *root; /**< A directory to find sys/ and dev/ in, for a recorded machine. NULL is "/". */
    bool quiet;       /**< List the warnings, but do not log them. */
} rw_gpus_options;
#define RW_GPUS_OPTIONS_INIT RW_INIT(rw_gpus_options)

/** Asks NVML, and then AMD's sysfs files. No GPU is a normal answer, and a broken driver or GPU is a warning.
 *  `options` may be NULL. */
RW_API RW_NODISCARD rw_status rw_gpus_create(const rw_gpus_options *options, rw_gpus **out);
RW_API void rw_gpus_destroy(rw_gpus *gpus);

typedef struct rw_numa_node {
    int number; /**< The operating system's. */
    uint64_t memory_bytes;
    const char *cpu_list; /**< Such as "0-23,48-71". */
    bool is_gpu_memory;
} rw_numa_node;

/** A machine, and the part of it that the job may use. */
typedef struct rw_topology {
    bool is_this_machine;
    const char *cpu_model; /**< NULL if unknown. */
    int socket_count, core_count, cpu_count;
    int allowed_core_count, allowed_cpu_count;
    const char *allowed_cpu_list;
    const rw_numa_node *numa_nodes;
    int numa_node_count;
    const rw_gpus *gpus;
} rw_topology;

typedef struct rw_topology_options {
    size_t struct_size;
    /** A file from `lstopo --of xml`. Its GPUs are numbered in PCI order, and the visible-device variables
     *  apply to them. */
    const char *xml_path;
    /** Or an hwloc description, such as "package:2 numa:2 core:8 pu:2". With neither, this machine. */
    const char *synthetic;
    /** The job's CPUs, such as "0-15,64-79". NULL is all that are allowed: on this machine, those of the mask
     *  that the process had before rankwise first bound it. */
    const char *cpu_list;
    const rw_gpus_options *gpus; /**< May be NULL. */
} rw_topology_options;
#define RW_TOPOLOGY_OPTIONS_INIT RW_INIT(rw_topology_options)

/** `options` may be NULL. RW_ERR_FORMAT for a damaged file, RW_ERR_INVALID if no CPU is left. */
RW_API RW_NODISCARD rw_status rw_topology_create(const rw_topology_options *options, rw_topology **out);
RW_API void rw_topology_destroy(rw_topology *topology);

typedef enum rw_bind_strategy {
    RW_BIND_DEFAULT = 0,   /**< What RANKWISE_BIND names, or else exclusive. */
    RW_BIND_EXCLUSIVE = 1, /**< Whole cores of the rank's own, near its GPU. */
    RW_BIND_NODE = 2,      /**< The whole NUMA node. */
    RW_BIND_SOCKET = 3,    /**< The whole socket. */
    RW_BIND_NONE = 4,      /**< Every allowed CPU, and no memory policy. */
} rw_bind_strategy;

/** Reads "exclusive", "node", "socket" or "none". */
RW_API RW_NODISCARD rw_status rw_bind_strategy_parse(const char *name, rw_bind_strategy *out);

/** Where one rank runs. */
typedef struct rw_binding {
    int local_rank;
    int gpu_ordinal;      /**< Among the visible GPUs; RW_UNKNOWN if it has none. */
    char gpu_address[24]; /**< That GPU's PCI address, or empty. */
    const int *cpus;      /**< The operating system's numbers, ascending. */
    int cpu_count;
    const int *numa_nodes; /**< Host memory to prefer. */
    int numa_node_count;
    const char *cpu_list, *numa_list; /**< The same as text, such as "0-3,48-51". */
    int core_count;
    int threads;       /**< How many compute threads fit beside the other ranks. At least 1. */
    bool shares_cores; /**< With another local rank. */
    bool far_from_gpu; /**< None of its CPUs is local to its GPU. */
    /** "planned" in a plan. From rw_bind(): "bound"; "kept" (the launcher's binding); "unbound" (by strategy,
     *  or for want of a local rank); or "refused" (by the system). */
    const char *outcome;
} rw_binding;

#define RW_PLAN_MAX_RANKS 4096

typedef struct rw_plan {
    const rw_binding *const *ranks; /**< By local rank. */
    int rank_count;
} rw_plan;

/** Shares a machine among `rank_count` local ranks, or one a visible GPU (at least one) if that is 0. Rank r
 * has GPU r modulo their count. It changes nothing, and the plan may outlive the topology. */
RW_API RW_NODISCARD rw_status rw_plan_create(const rw_topology *topology, int rank_count,
                                             rw_bind_strategy strategy, rw_plan **out);
RW_API void rw_plan_destroy(rw_plan *plan);

/** Binds every thread of this process, has the calling thread and those that it starts prefer the rank's
 * memory, and reads both back. RW_ERR_STATE for another machine's plan, RW_ERR_SYSTEM if the CPUs are
 * refused; a refused memory policy is only a warning. */
RW_API RW_NODISCARD rw_status rw_plan_apply(const rw_plan *plan, int local_rank);

typedef struct rw_bind_options {
    size_t struct_size;
    rw_bind_strategy strategy;
    int local_rank, local_world_size; /**< RW_UNKNOWN asks the launcher. */
    bool again;             /**< Bind afresh, from the original mask, even if this was done before. */
    bool override_launcher; /**< Share out the launcher's CPUs even if it has bound this rank. */
    /** How many ranks the caller has met, or 0. If the launcher's variables count fewer, or make no sense,
     *  something else has started the ranks: that is no error, and they are not taken for this rank's. */
    int64_t known_world_size;
} rw_bind_options;
#define RW_BIND_OPTIONS_INIT                                                                                 \
    RW_INIT_WITH(rw_bind_options, RW_DEFAULT(local_rank, RW_UNKNOWN) RW_DEFAULT(local_world_size, RW_UNKNOWN))

/** Finds this rank's GPU, and binds the process near it. Later calls only repeat the first one's answer,
 * unless they ask `again`. A launcher's own binding is kept, and a system that forbids binding is only a
 * warning. `options` and `out` may be NULL; `*out` is one allocation, for rw_free(). Thread-safe. */
RW_API RW_NODISCARD rw_status rw_bind(const rw_bind_options *options, rw_binding **out);

#ifdef __cplusplus
}
#endif

/** ### GPUs in detail
 *
 *  A GPU that has fallen off the bus is listed in `installed` with its `problem`, and the others stay
 *  usable. `peer_to_peer` is yes if NVML reports reads and writes between every visible pair, or XGMI
 *  joins them, and unknown with fewer than two GPUs. `infiniband` is yes if an adapter has an active port.
 *
 *  Both verdicts are yes, no or unknown, with a reason. They are no for several RTX 40 cards on a driver
 *  before 550.40.07, and each is no under its `NCCL_P2P_DISABLE` or `NCCL_IB_DISABLE`. A yes is the
 *  driver's claim: no data is moved to check it.
 *
 *  The visible-device variables are read as their runtimes read them. An invalid entry ends the list.
 *
 *  - `CUDA_VISIBLE_DEVICES` holds numbers, `GPU-` UUID prefixes or `MIG-` names, of one kind. A repeat
 *    hides every GPU.
 *  - `ROCR_VISIBLE_DEVICES` holds numbers and UUID prefixes. A repeat ends the list.
 *  - `HIP_VISIBLE_DEVICES`, or else `CUDA_VISIBLE_DEVICES`, on AMD holds the same, among what ROCR leaves,
 *    with no spaces or leading zeros. A repeat is skipped.
 *
 *  An empty value hides every GPU. A list that ends early is a warning. NVIDIA's numbers are taken in PCI
 *  order; CUDA may number mixed models differently, so those are a warning until
 *  `CUDA_DEVICE_ORDER=PCI_BUS_ID` is set or UUIDs are used. A MIG instance has its parent's CPUs. Unless
 *  instances are named, a GPU in MIG mode leaves the process its first instance and no other GPU.
 */

/** ### Plans in detail
 *
 *  - A plan stays inside the job's CPUs. With none of them near its GPU, a rank takes the nearest that are
 *    spare, and is marked `far_from_gpu`.
 *  - With too few cores near their GPUs, ranks share those cores and are marked `shares_cores`.
 *  - With no GPUs, ranks are spread over sockets, NUMA nodes and caches.
 *  - A rank prefers the host memory of its cores, never a node of GPU memory.
 *
 *  A topology file is hwloc's format 2. Its GPUs are its PCI devices in address order, without management
 *  controllers.
 *
 *  An imagined machine may have 8,192 CPUs and as many NUMA nodes, with indexes below that, 65,536 objects
 *  in all, and 1,024 directly inside any one. A larger one is refused at once, in `HWLOC_SYNTHETIC` too.
 */

/** ### Binding in detail
 *
 *  A rank counts as bound by its launcher if its mask is narrower than the launcher's own, or than the
 *  Slurm step's. A warning follows if that is far from its GPU. With GPUs, an unknown local size is taken
 *  for their count.
 *
 *  Linux sets a memory policy only for the calling thread and those that it starts later, so bind early.
 *  Older threads take memory from the node that they now run on. A policy from `numactl` is left alone.
 *
 *  - `RANKWISE_BIND`: the default strategy.
 *  - `RANKWISE_PRIVATE_GPU=1`: says that each rank sees only its own GPU, as after
 *    `CUDA_VISIBLE_DEVICES=$LOCAL_RANK`. Its cores are then cut into a share for each GPU beside them,
 *    rather than for each local rank. `srun --gpus-per-task` implies it. `rankwise plan` ignores it.
 *  - `RANKWISE_LOG=debug`: reports each binding.
 */

#endif
