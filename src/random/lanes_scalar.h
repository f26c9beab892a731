/* The lane layer with one lane: plain C that nvcc can compile too. transform32.h and transform64.h are
 * written over these names, and kernels/lanes_vector.h gives the same names to vectors. */
#ifndef RWI_RANDOM_LANES_SCALAR_H
#define RWI_RANDOM_LANES_SCALAR_H

#include "random/philox.h"

#include <math.h>
#include <string.h>

typedef float lane_f32;
typedef uint32_t lane_u32;
typedef bool lane_mask32;
typedef double lane_f64;
typedef uint64_t lane_u64;
typedef bool lane_mask64;

RWI_PURE lane_f32 f32_all(float x)
{
    return x;
}

RWI_PURE lane_u32 f32_bits(lane_f32 x)
{
    lane_u32 bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

RWI_PURE lane_f32 f32_from_bits(lane_u32 bits)
{
    lane_f32 x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* Reads the word as signed, and rounds to nearest. */
RWI_PURE lane_f32 f32_from_int(lane_u32 word)
{
    return (float)(int32_t)word;
}

/* The whole part of a number from 0 to 2^31. */
RWI_PURE lane_u32 f32_to_int(lane_f32 x)
{
    return (uint32_t)(int32_t)x;
}

RWI_PURE lane_f32 f32_fma(lane_f32 a, lane_f32 b, lane_f32 c)
{
    return fmaf(a, b, c);
}

RWI_PURE lane_f32 f32_sqrt(lane_f32 x)
{
    return sqrtf(x);
}

RWI_PURE lane_f32 f32_select(lane_mask32 mask, lane_f32 yes, lane_f32 no)
{
    return mask ? yes : no;
}

RWI_PURE lane_f32 f32_min(lane_f32 a, lane_f32 b)
{
    return a < b ? a : b;
}

RWI_PURE lane_f32 f32_max(lane_f32 a, lane_f32 b)
{
    return a > b ? a : b;
}

RWI_PURE lane_mask32 u32_is_negative(lane_u32 word)
{
    return word >> 31;
}

RWI_PURE bool mask32_any(lane_mask32 mask)
{
    return mask;
}

RWI_PURE lane_f64 f64_all(double x)
{
    return x;
}

RWI_PURE lane_u64 f64_bits(lane_f64 x)
{
    lane_u64 bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

RWI_PURE lane_f64 f64_from_bits(lane_u64 bits)
{
    lane_f64 x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

RWI_PURE lane_f64 f64_fma(lane_f64 a, lane_f64 b, lane_f64 c)
{
    return fma(a, b, c);
}

RWI_PURE lane_f64 f64_sqrt(lane_f64 x)
{
    return sqrt(x);
}

RWI_PURE lane_f64 f64_select(lane_mask64 mask, lane_f64 yes, lane_f64 no)
{
    return mask ? yes : no;
}

RWI_PURE lane_f64 f64_min(lane_f64 a, lane_f64 b)
{
    return a < b ? a : b;
}

RWI_PURE lane_f64 f64_max(lane_f64 a, lane_f64 b)
{
    return a > b ? a : b;
}

RWI_PURE lane_mask64 u64_is_negative(lane_u64 word)
{
    return word >> 63;
}

RWI_PURE bool mask64_any(lane_mask64 mask)
{
    return mask;
}

#endif
