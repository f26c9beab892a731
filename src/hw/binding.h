#ifndef RWI_HW_BINDING_H
#define RWI_HW_BINDING_H

#include "hw/topology.h"

/* A binding to `cpus`, with the memory near them if asked, as one allocation. NULL if there is no memory. */
rw_binding *rwi_binding_create(const rwi_topology *topology, int local_rank, int gpu_ordinal,
                               hwloc_const_bitmap_t cpus, bool with_memory);

rw_binding *rwi_binding_copy(const rw_binding *binding);

void rwi_binding_log(const rw_binding *binding, const char *outcome);

/* rw_plan_apply() without its line in the log. */
RW_NODISCARD rw_status rwi_plan_apply_quietly(const rw_plan *plan, int local_rank);

/* Replaces RW_BIND_DEFAULT, and checks the others. */
RW_NODISCARD rw_status rwi_resolve_strategy(rw_bind_strategy *strategy);

#endif
