/* This process's CPU masks and memory policy, straight from the kernel. */
#ifndef RWI_HW_AFFINITY_H
#define RWI_HW_AFFINITY_H

#include <rankwise/hw.h>

#include <hwloc.h>
#include <sys/types.h>

/* The most that Linux can be built for. */
#define RWI_MAX_CPUS 8192
#define RWI_MASK_WORDS (RWI_MAX_CPUS / (8 * sizeof(unsigned long)))

bool rwi_mask_of(pid_t thread, hwloc_bitmap_t out);

/* The CPUs that any thread of this process may run on. Every CPU if the kernel will not say. */
void rwi_current_mask(hwloc_bitmap_t out);

/* The same, as it was before the first rwi_apply_binding(). */
void rwi_original_mask(hwloc_bitmap_t out);

bool rwi_has_applied_binding(void);

/* `memory_matters` says whether a refused memory policy deserves a warning. */
RW_NODISCARD rw_status rwi_apply_binding(const rw_binding *binding, bool memory_matters);

/* Has the launcher bound this rank to `mask`, a part of its own CPUs? If so, those are `launcher_mask`. */
bool rwi_launcher_has_bound(const rw_launch *launch, hwloc_const_bitmap_t mask, hwloc_bitmap_t launcher_mask);

#endif
