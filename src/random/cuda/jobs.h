/* What the host and the kernels of this module agree on. */
#ifndef RWI_RANDOM_CUDA_JOBS_H
#define RWI_RANDOM_CUDA_JOBS_H

#include "mesh/cuda/box.h"
#include "random/draw.h"
#include "random/philox.h"

/* X(kernel, distribution, type, bytes of an element, bytes that it reads of the stream, chunk).
 * The type is 0 where only the width matters. A chunk reads whole blocks and fills whole vectors, but for the
 * far tail and narrow integers, whose time goes to arithmetic. */
#define RWI_FLOAT_KERNELS(X, name, distribution)                                                             \
    X(rwi_##name##_float32, distribution, RW_FLOAT32, 4, 4, 4)                                               \
    X(rwi_##name##_float64, distribution, RW_FLOAT64, 8, 8, 2)                                               \
    X(rwi_##name##_float16, distribution, RW_FLOAT16, 2, 4, 8)                                               \
    X(rwi_##name##_bfloat16, distribution, RW_BFLOAT16, 2, 4, 8)
#define RWI_DRAW_KERNELS(X)                                                                                  \
    RWI_FLOAT_KERNELS(X, uniform, RWI_UNIFORM)                                                               \
    RWI_FLOAT_KERNELS(X, normal, RWI_NORMAL)                                                                 \
    RWI_FLOAT_KERNELS(X, truncated, RWI_TRUNCATED)                                                           \
    X(rwi_dropout_float32, RWI_DROPOUT, RW_FLOAT32, 4, 2, 8)                                                 \
    X(rwi_dropout_float64, RWI_DROPOUT, RW_FLOAT64, 8, 2, 8)                                                 \
    X(rwi_dropout_float16, RWI_DROPOUT, RW_FLOAT16, 2, 2, 8)                                                 \
    X(rwi_dropout_bfloat16, RWI_DROPOUT, RW_BFLOAT16, 2, 2, 8)                                               \
    X(rwi_far_tail_float32, RWI_FAR_TAIL, RW_FLOAT32, 4, 4, 1)                                               \
    X(rwi_far_tail_float64, RWI_FAR_TAIL, RW_FLOAT64, 8, 8, 1)                                               \
    X(rwi_far_tail_float16, RWI_FAR_TAIL, RW_FLOAT16, 2, 4, 1)                                               \
    X(rwi_far_tail_bfloat16, RWI_FAR_TAIL, RW_BFLOAT16, 2, 4, 1)                                             \
    X(rwi_bits_8, RWI_BITS, 0, 1, 1, 16)                                                                     \
    X(rwi_bits_16, RWI_BITS, 0, 2, 2, 8)                                                                     \
    X(rwi_bits_32, RWI_BITS, 0, 4, 4, 4)                                                                     \
    X(rwi_bits_64, RWI_BITS, 0, 8, 8, 2)                                                                     \
    X(rwi_bernoulli_8, RWI_BERNOULLI, 0, 1, 4, 16)                                                           \
    X(rwi_bernoulli_16, RWI_BERNOULLI, 0, 2, 4, 8)                                                           \
    X(rwi_bernoulli_32, RWI_BERNOULLI, 0, 4, 4, 4)                                                           \
    X(rwi_bernoulli_64, RWI_BERNOULLI, 0, 8, 4, 4)                                                           \
    X(rwi_integers_8, RWI_INTEGERS, 0, 1, 16, 1)                                                             \
    X(rwi_integers_16, RWI_INTEGERS, 0, 2, 16, 1)                                                            \
    X(rwi_integers_32, RWI_INTEGERS, 0, 4, 16, 4)                                                            \
    X(rwi_integers_64, RWI_INTEGERS, 0, 8, 16, 2)

/* Addresses are the device's, and 0 stands for none. */
typedef struct rwi_draw_job {
    uint64_t out, in, row_ids, device_key;
    rw_key key;
    rwi_draw draw;
    rwi_box box;
} rwi_draw_job;

typedef struct rwi_fold_job {
    uint64_t in, out, number;
} rwi_fold_job;

#endif
