#ifndef RWI_METRICS_HISTOGRAM_H
#define RWI_METRICS_HISTOGRAM_H

#include <rankwise/base.h>

typedef struct rwi_histogram {
    double min, max, count, sum, sum_squares;
    size_t bins;
    double *edges;  /* Each bin's upper edge. free() it. */
    double *counts; /* In the same allocation. */
} rwi_histogram;

RW_NODISCARD rw_status rwi_histogram_check(const void *values, rw_dtype dtype, size_t count, int bins);

/* Of the finite values, once checked. There is one bin if they are all equal, and none if there are none. */
RW_NODISCARD rw_status rwi_histogram_make(const void *values, rw_dtype dtype, size_t count, int bins,
                                          rwi_histogram *out);

#endif
