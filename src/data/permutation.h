/* The permutation without its checks, for callers that have made them. */
#ifndef RWI_DATA_PERMUTATION_H
#define RWI_DATA_PERMUTATION_H

#include "data/feistel.h"

#include <rankwise/data.h>

RW_NODISCARD rw_status rwi_feistel_select(rwi_feistel_kernel *kernel);

/* Every value is below `size`. */
void rwi_permute(rwi_feistel_kernel kernel, rw_key key, uint64_t size, uint64_t *values, size_t count);

#endif
