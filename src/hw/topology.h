/* What the planner needs of a topology. */
#ifndef RWI_HW_TOPOLOGY_H
#define RWI_HW_TOPOLOGY_H

#include <rankwise/hw.h>

#include <hwloc.h>

/* A core with at least one allowed CPU. */
typedef struct rwi_core {
    hwloc_obj_t object;
    hwloc_obj_t socket; /* May be NULL. */
    hwloc_obj_t memory; /* The nearest NUMA node of host memory, or NULL. */
} rwi_core;

typedef struct rwi_topology {
    rw_topology topology;
    hwloc_topology_t hwloc; /* The whole machine: restricting it would lose the GPUs' places. */
    hwloc_bitmap_t allowed;
    rwi_core *cores; /* In the tree's order, so the cores under any object are consecutive. */
    rw_numa_node *numa_nodes;
    rw_gpus *gpus;
} rwi_topology;

/* The object that holds the CPUs local to a visible GPU; the root if that is unknown. */
hwloc_obj_t rwi_topology_gpu_home(const rwi_topology *topology, int ordinal);

/* An empty set with room for every CPU, so that adding to it cannot fail. NULL if there is no memory. */
hwloc_bitmap_t rwi_set_create(void);

/* Where the only visible GPU comes among those on the PCI bus that have the same local CPUs, hidden ones
 * included. `*count` is 0 if the GPU is not whole, is not on the bus, or has no allowed CPU nearby. */
RW_NODISCARD rw_status rwi_topology_gpu_place(const rwi_topology *topology, int *index, int *count);

/* A set as "0-3,8", for free(). */
char *rwi_set_text(hwloc_const_bitmap_t set);

/* Checks only the size of an imagined machine, which hwloc would build whatever it is. */
RW_NODISCARD rw_status rwi_check_synthetic(const char *description);

#endif
