/* The additions, as plain loops that each instruction set's file compiles for itself. */
#ifndef RWI_COMM_KERNELS_ADD_H
#define RWI_COMM_KERNELS_ADD_H

#include "base/half.h"

#include <rankwise/base.h>

#include <math.h>

/* "omp simd" only tells the compiler that an output may coincide with an input, but never overlaps one. */
#define DEFINE_ADD(name, wide_type, sum_type, leaf_type, widen, load, store)                                 \
    static inline void name(void *out, const void *left, const void *right, size_t elements)                 \
    {                                                                                                        \
        if (left) {                                                                                          \
            _Pragma("omp simd") for (size_t i = 0; i < elements; i++)                                        \
            {                                                                                                \
                wide_type value = load(((const sum_type *)left)[i]) + widen(((const leaf_type *)right)[i]);  \
                ((sum_type *)out)[i] = store(value == value ? value : NAN);                                  \
            }                                                                                                \
        } else {                                                                                             \
            _Pragma("omp simd") for (size_t i = 0; i < elements; i++)                                        \
            {                                                                                                \
                wide_type value = widen(((const leaf_type *)right)[i]);                                      \
                ((sum_type *)out)[i] = store(value == value ? value : NAN);                                  \
            }                                                                                                \
        }                                                                                                    \
    }

DEFINE_ADD(add_float32, float, float, float, (float), (float), (float))
DEFINE_ADD(add_float64, double, double, double, (double), (double), (double))
DEFINE_ADD(add_bfloat16, float, float, uint16_t, rwi_bfloat16_to_float, (float), (float))
DEFINE_ADD(add_float16, float, float, uint16_t, rwi_float16_to_float, (float), (float))
DEFINE_ADD(add_in_bfloat16, float, uint16_t, uint16_t, rwi_bfloat16_to_float, rwi_bfloat16_to_float,
           rwi_float_to_bfloat16)
DEFINE_ADD(add_in_float16, float, uint16_t, uint16_t, rwi_float16_to_float, rwi_float16_to_float,
           rwi_float_to_float16)

static inline void add_narrow(void *out, const void *left, const void *right, rw_dtype dtype, size_t elements)
{
    (dtype == RW_BFLOAT16 ? add_in_bfloat16 : add_in_float16)(out, left, right, elements);
}

static inline void add_any(void *out, const void *left, const void *right, rw_dtype dtype, size_t elements)
{
    if (dtype == RW_FLOAT32)
        add_float32(out, left, right, elements);
    else if (dtype == RW_FLOAT64)
        add_float64(out, left, right, elements);
    else if (dtype == RW_BFLOAT16)
        add_bfloat16(out, left, right, elements);
    else
        add_float16(out, left, right, elements);
}

#endif
