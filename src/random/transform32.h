/* From stream bits to float32 values, for every kernel. Include a lane layer first.
 * The order of operations is part of stream format 1: see <rankwise/random.h>. */
#ifndef RWI_RANDOM_TRANSFORM32_H
#define RWI_RANDOM_TRANSFORM32_H

#include "random/coefficients.h"
#include "random/draw.h"

#define RWI_SIGN32 0x80000000u

typedef struct rwi_constants32 {
    lane_f32 scale, shift, least, most, cell, below, above, centre;
} rwi_constants32;

RWI_PURE rwi_constants32 rwi_constants32_of(const rwi_draw *draw)
{
    rwi_constants32 constants = {
        f32_all((float)draw->affine.scale), f32_all((float)draw->affine.shift),
        f32_all((float)draw->affine.least), f32_all((float)draw->affine.most),
        f32_all((float)draw->cells.cell),   f32_all((float)draw->cells.below),
        f32_all((float)draw->cells.above),  f32_all((float)draw->cells.centre),
    };
    return constants;
}

RWI_PURE lane_f32 rwi_horner32(lane_f32 x, const float *coefficients, size_t bytes)
{
    lane_f32 sum = f32_all(coefficients[0]);
    RWI_UNROLL
    for (size_t i = 1; i < bytes / sizeof(float); i++)
        sum = f32_fma(sum, x, f32_all(coefficients[i]));
    return sum;
}

/* The biased exponent e + 127 for which x / 2^e is in [sqrt(1/2), sqrt(2)). */
RWI_PURE lane_u32 rwi_exponent32(lane_f32 x)
{
    return (f32_bits(x) + (0x3F800000u - 0x3F3504F3u)) >> 23;
}

RWI_PURE lane_f32 rwi_inverse_power32(lane_u32 exponent)
{
    return f32_from_bits((254u - exponent) << 23);
}

/* log((1 + f) 2^e) */
RWI_PURE lane_f32 rwi_log_reduced32(lane_f32 f, lane_u32 exponent)
{
    const float terms[] = {RWI_LOG32};
    lane_f32 fraction = f32_fma(f * f, rwi_horner32(f, terms, sizeof terms), f);
    return f32_fma(f32_from_int(exponent - 127u), f32_all(0x1.62e430p-1f), fraction);
}

RWI_PURE lane_f32 rwi_log32(lane_f32 x)
{
    lane_u32 exponent = rwi_exponent32(x);
    return rwi_log_reduced32(f32_fma(x, rwi_inverse_power32(exponent), f32_all(-1)), exponent);
}

/* log((word + 1/2) / 2^32). Carrying the argument in two parts keeps every bit of it, even next to 1. */
RWI_PURE lane_f32 rwi_log_of_word32(lane_u32 word)
{
    lane_f32 high = f32_from_int(word >> 8) * 0x1p-24f;
    lane_f32 low = f32_fma(f32_from_int(word & 0xFFu), f32_all(0x1p-32f), f32_all(0x1p-33f));
    lane_u32 exponent = rwi_exponent32(high + low);
    lane_f32 power = rwi_inverse_power32(exponent);
    return rwi_log_reduced32(f32_fma(low, power, f32_fma(high, power, f32_all(-1))), exponent);
}

RWI_PURE lane_f32 rwi_scale32(const rwi_constants32 *constants, lane_f32 x)
{
    return f32_fma(x, constants->scale, constants->shift);
}

RWI_PURE lane_f32 rwi_scale_and_clamp32(const rwi_constants32 *constants, lane_f32 x)
{
    return f32_min(f32_max(rwi_scale32(constants, x), constants->least), constants->most);
}

RWI_PURE lane_f32 rwi_unit32(lane_u32 word)
{
    return f32_from_int(word >> 8) * 0x1p-24f;
}

/* Box-Muller. The angle is reduced in integers, to within an eighth of a turn of an axis. */
RWI_PURE void rwi_normal_pair32(lane_u32 radius_word, lane_u32 angle_word, lane_f32 *even, lane_f32 *odd)
{
    const float sine_terms[] = {RWI_SIN32}, cosine_terms[] = {RWI_COS32};
    lane_f32 radius = f32_sqrt(rwi_log_of_word32(radius_word) * -2.0f);
    lane_f32 x = f32_from_int(angle_word << 2 | 2u) * 0x1p-32f, square = x * x;
    lane_f32 sine = x * rwi_horner32(square, sine_terms, sizeof sine_terms);
    lane_f32 cosine = rwi_horner32(square, cosine_terms, sizeof cosine_terms);

    lane_u32 quadrant = angle_word + 0x20000000u;
    lane_mask32 swap = u32_is_negative(quadrant << 1);
    lane_u32 even_sign = (quadrant + 0x40000000u) & RWI_SIGN32, odd_sign = quadrant & RWI_SIGN32;
    *even = radius * f32_from_bits(f32_bits(f32_select(swap, sine, cosine)) ^ even_sign);
    *odd = radius * f32_from_bits(f32_bits(f32_select(swap, cosine, sine)) ^ odd_sign);
}

/* The truncated normal is x = v G(w), for v = erf(x / sqrt 2) and w = -log(1 - v^2). The mass on either side
 * of x gives w, and v is computed apart from them, so nothing cancels in the tails or at 0. */
RWI_PURE lane_f32 rwi_truncated_v32(const rwi_constants32 *constants, lane_u32 word)
{
    return f32_fma(f32_from_int((word >> 1) - 0x40000000u), constants->cell * 2.0f, constants->centre);
}

RWI_PURE lane_f32 rwi_truncated_w32(const rwi_constants32 *constants, lane_u32 word)
{
    lane_f32 below = f32_fma(f32_from_int(word >> 1), constants->cell * 4.0f, constants->below * 4.0f);
    lane_f32 above = f32_fma(f32_from_int(~word >> 1), constants->cell, constants->above);
    return -rwi_log32(below * above);
}

RWI_PURE lane_f32 rwi_centre_gain32(lane_f32 w)
{
    const float terms[] = {RWI_GAIN32_CENTRE};
    return rwi_horner32(w - 2.5f, terms, sizeof terms);
}

RWI_PURE lane_mask32 rwi_in_tail32(lane_f32 w)
{
    return w >= 5.0f;
}

/* G(w), given rwi_centre_gain32(w). The two are apart so that a kernel can skip this one. */
RWI_PURE lane_f32 rwi_gain32(lane_f32 w, lane_f32 centre_gain)
{
    const float terms[] = {RWI_GAIN32_TAIL};
    lane_f32 root = f32_sqrt(f32_max(w, f32_all(5)));
    return f32_select(rwi_in_tail32(w), rwi_horner32(root - 5.0f, terms, sizeof terms), centre_gain);
}

/* Rounds toward zero to a value that `dtype` holds exactly. */
RWI_PURE lane_f32 rwi_toward_zero32(lane_f32 x, rw_dtype dtype)
{
    if (dtype == RW_FLOAT32)
        return x;
    if (dtype == RW_BFLOAT16)
        return f32_from_bits(f32_bits(x) & 0xFFFF0000u);
    lane_f32 magnitude = f32_from_bits(f32_bits(x) & ~RWI_SIGN32);
    lane_f32 subnormal = f32_from_int(f32_to_int(f32_min(magnitude, f32_all(1)) * 0x1p24f)) * 0x1p-24f;
    return f32_select(magnitude < 0x1p-14f, f32_from_bits(f32_bits(subnormal) | (f32_bits(x) & RWI_SIGN32)),
                      f32_from_bits(f32_bits(x) & 0xFFFFE000u));
}

/* `value` is the element's 16 bits of the stream. */
RWI_PURE lane_f32 rwi_dropout32(lane_f32 x, lane_u32 value, uint32_t threshold, lane_f32 scale)
{
    return f32_select(u32_is_negative(value - threshold), f32_all(0), x * scale);
}

#endif
