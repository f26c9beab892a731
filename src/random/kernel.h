/* What each instruction set provides. A fill runs in batches that fit the first-level cache: Philox turns a
 * list of block numbers into stream bytes, and a transform turns pieces of those into elements. */
#ifndef RWI_RANDOM_KERNEL_H
#define RWI_RANDOM_KERNEL_H

#include "random/draw.h"
#include "random/philox.h"

/* Kernels work in whole steps, so they may touch this many blocks past the last of a list or a stream. */
#define RWI_SPARE_BLOCKS 32

/* Pieces whose length is a multiple of this end on a whole step of every transform but that of narrow bits.
 */
#define RWI_STEP_ELEMENTS 64

typedef struct rwi_piece {
    const unsigned char *stream; /* The first element's bits. For the normal, it is an even element. */
    const unsigned char *in;     /* Only dropout reads it. It may equal `out`. */
    unsigned char *out;
    size_t count;
} rwi_piece;

typedef struct rwi_kernel {
    /* Writes block high 2^32 + low[i] for each i. */
    void (*philox)(rw_key key, uint32_t high, const uint32_t *low, size_t count, unsigned char *stream);
    void (*transform)(const rwi_draw *draw, const rwi_piece *pieces, size_t count);
} rwi_kernel;

extern const rwi_kernel rwi_random_portable, rwi_random_avx2, rwi_random_avx512, rwi_random_neon;

RW_NODISCARD rw_status rwi_kernel_current(const rwi_kernel **out);

/* The transform of RWI_INTEGERS and RWI_FAR_TAIL, which all kernels share. */
void rwi_transform_scalar(const rwi_draw *draw, const rwi_piece *pieces, size_t count);

#endif
