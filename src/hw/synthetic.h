/* The limits on an imagined machine, which hwloc would build whatever its size. */
#ifndef RWI_HW_SYNTHETIC_H
#define RWI_HW_SYNTHETIC_H

#include <rankwise/base.h>

/* Checks only the size of a description: its syntax is hwloc's to judge. */
RW_NODISCARD rw_status rwi_check_synthetic(const char *description);

#endif
