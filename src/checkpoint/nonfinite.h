/* Counting the NaNs and infinities in a tensor's bytes. */
#ifndef RWI_CHECKPOINT_NONFINITE_H
#define RWI_CHECKPOINT_NONFINITE_H

#include <rankwise/base.h>

typedef struct rwi_nonfinite {
    uint64_t nan, plus_inf, minus_inf;
} rwi_nonfinite;

bool rwi_dtype_is_float(rw_dtype dtype);

/* Adds to `counts`. `data` starts at an element, and need not be aligned. Integers count for nothing. */
void rwi_nonfinite_count(rw_dtype dtype, const void *data, size_t bytes, rwi_nonfinite *counts);

static inline bool rwi_nonfinite_any(rwi_nonfinite counts)
{
    return counts.nan || counts.plus_inf || counts.minus_inf;
}

#endif
