/* The inner loops of the tree sum and of digests. */
#ifndef RWI_COMM_KERNELS_H
#define RWI_COMM_KERNELS_H

#include <rankwise/base.h>

typedef struct rwi_comm_kernels {
    /* out = left + right, with canonical NaNs. `right` is of `dtype`; the others are float64 if it is, and
     * otherwise float32. A NULL `left` copies. `out` may be either input. */
    void (*add)(void *out, const void *left, const void *right, rw_dtype dtype, size_t elements);
    /* The same where all three are of one 16-bit type. */
    void (*add_narrow)(void *out, const void *left, const void *right, rw_dtype dtype, size_t elements);
    /* The sum of the hashes of elements of 1, 2, 4 or 8 bytes, with consecutive global indices. */
    uint64_t (*digest)(const void *data, size_t element_bytes, uint64_t first_index, size_t elements);
} rwi_comm_kernels;

extern const rwi_comm_kernels rwi_comm_kernels_portable, rwi_comm_kernels_avx2;

RW_NODISCARD rw_status rwi_comm_kernels_current(const rwi_comm_kernels **out);

#endif
