/* The part of the lane layer that the compiler's vector types give for any LANE_BYTES.
 * random/lanes_scalar.h says what each name means; a kernel adds those that need its intrinsics. */
#ifndef RWI_RANDOM_KERNELS_LANES_VECTOR_H
#define RWI_RANDOM_KERNELS_LANES_VECTOR_H

/* On x86, GCC emits each polynomial as one long chain unless it is told to interleave the independent ones.
 * These are not flags, which clang's tools would refuse. Before GCC 12, the pragma resets the other two. */
#if defined(__x86_64__) && !defined(__clang__)
#pragma GCC optimize("schedule-insns", "sched-pressure", "fp-contract=off", "no-math-errno")
#endif

#include "random/philox.h"

#include <string.h>

#define LANES32 (LANE_BYTES / 4)
#define LANES64 (LANE_BYTES / 8)

typedef float lane_f32 __attribute__((vector_size(LANE_BYTES)));
typedef uint32_t lane_u32 __attribute__((vector_size(LANE_BYTES)));
typedef int32_t lane_mask32 __attribute__((vector_size(LANE_BYTES)));
typedef double lane_f64 __attribute__((vector_size(LANE_BYTES)));
typedef uint64_t lane_u64 __attribute__((vector_size(LANE_BYTES)));
typedef int64_t lane_mask64 __attribute__((vector_size(LANE_BYTES)));

/* Subtracting +0 changes no value, not even -0, and compiles to a broadcast. */
RWI_PURE lane_f32 f32_all(float x)
{
    return x - (lane_f32){0};
}

RWI_PURE lane_u32 f32_bits(lane_f32 x)
{
    return (lane_u32)x;
}

RWI_PURE lane_f32 f32_from_bits(lane_u32 bits)
{
    return (lane_f32)bits;
}

RWI_PURE lane_f32 f32_from_int(lane_u32 word)
{
    return __builtin_convertvector((lane_mask32)word, lane_f32);
}

RWI_PURE lane_u32 f32_to_int(lane_f32 x)
{
    return (lane_u32) __builtin_convertvector(x, lane_mask32);
}

RWI_PURE lane_f32 f32_select(lane_mask32 mask, lane_f32 yes, lane_f32 no)
{
    return (lane_f32)((mask & (lane_mask32)yes) | (~mask & (lane_mask32)no));
}

RWI_PURE lane_mask32 u32_is_negative(lane_u32 word)
{
    return (lane_mask32)word < 0;
}

RWI_PURE lane_f64 f64_all(double x)
{
    return x - (lane_f64){0};
}

RWI_PURE lane_u64 f64_bits(lane_f64 x)
{
    return (lane_u64)x;
}

RWI_PURE lane_f64 f64_from_bits(lane_u64 bits)
{
    return (lane_f64)bits;
}

RWI_PURE lane_f64 f64_select(lane_mask64 mask, lane_f64 yes, lane_f64 no)
{
    return (lane_f64)((mask & (lane_mask64)yes) | (~mask & (lane_mask64)no));
}

RWI_PURE lane_mask64 u64_is_negative(lane_u64 word)
{
    return (lane_mask64)word < 0;
}

#endif
