/* From stream bits to float64 values, for every kernel. Include a lane layer first.
 * The order of operations is part of stream format 1: see <rankwise/random.h>.
 * The methods are those of transform32.h, which explains them. */
#ifndef RWI_RANDOM_TRANSFORM64_H
#define RWI_RANDOM_TRANSFORM64_H

#include "random/coefficients.h"
#include "random/draw.h"

#define RWI_SIGN64 UINT64_C(0x8000000000000000)
#define RWI_LN2 0x1.62e42fefa39efp-1

RWI_PURE lane_f64 rwi_horner64(lane_f64 x, const double *coefficients, size_t bytes)
{
    lane_f64 sum = f64_all(coefficients[0]);
    RWI_UNROLL
    for (size_t i = 1; i < bytes / sizeof(double); i++)
        sum = f64_fma(sum, x, f64_all(coefficients[i]));
    return sum;
}

/* `number`, which is below 2^52, minus `bias`. Exact, and needs no conversion instruction: AVX2 has none. */
RWI_PURE lane_f64 rwi_small_to_double(lane_u64 number, double bias)
{
    return f64_from_bits(number | UINT64_C(0x4330000000000000)) - (0x1p52 + bias);
}

/* word - bias 2^32, rounded once. */
RWI_PURE lane_f64 rwi_word_to_double(lane_u64 word, double bias)
{
    return f64_fma(rwi_small_to_double(word >> 32, bias), f64_all(0x1p32),
                   rwi_small_to_double(word & 0xFFFFFFFFu, 0));
}

RWI_PURE lane_u64 rwi_exponent64(lane_f64 x)
{
    return (f64_bits(x) + (UINT64_C(0x3FF0000000000000) - UINT64_C(0x3FE6A09E667F3BCD))) >> 52;
}

RWI_PURE lane_f64 rwi_inverse_power64(lane_u64 exponent)
{
    return f64_from_bits((2046u - exponent) << 52);
}

/* log(1 + f) is 2 atanh(s) for s = f / (2 + f), and 2 s is f - s f. */
RWI_PURE lane_f64 rwi_log_reduced64(lane_f64 f, lane_u64 exponent)
{
    const double terms[] = {RWI_LOG64};
    lane_f64 s = f / (f + 2.0), square = s * s;
    lane_f64 fraction = f64_fma(s, f64_fma(square, rwi_horner64(square, terms, sizeof terms), -f), f);
    return f64_fma(rwi_small_to_double(exponent, 1023), f64_all(RWI_LN2), fraction);
}

RWI_PURE lane_f64 rwi_log64(lane_f64 x)
{
    lane_u64 exponent = rwi_exponent64(x);
    return rwi_log_reduced64(f64_fma(x, rwi_inverse_power64(exponent), f64_all(-1)), exponent);
}

/* log((word + 1/2) / 2^64) */
RWI_PURE lane_f64 rwi_log_of_word64(lane_u64 word)
{
    lane_f64 high = rwi_small_to_double(word >> 32, 0) * 0x1p-32;
    lane_f64 low = f64_fma(rwi_small_to_double(word & 0xFFFFFFFFu, 0), f64_all(0x1p-64), f64_all(0x1p-65));
    lane_u64 exponent = rwi_exponent64(high + low);
    lane_f64 power = rwi_inverse_power64(exponent);
    return rwi_log_reduced64(f64_fma(low, power, f64_fma(high, power, f64_all(-1))), exponent);
}

RWI_PURE lane_f64 rwi_scale64(const rwi_affine *affine, lane_f64 x)
{
    return f64_fma(x, f64_all(affine->scale), f64_all(affine->shift));
}

RWI_PURE lane_f64 rwi_scale_and_clamp64(const rwi_affine *affine, lane_f64 x)
{
    return f64_min(f64_max(rwi_scale64(affine, x), f64_all(affine->least)), f64_all(affine->most));
}

RWI_PURE lane_f64 rwi_unit64(lane_u64 word)
{
    return rwi_word_to_double(word >> 11, 0) * 0x1p-53;
}

RWI_PURE void rwi_normal_pair64(lane_u64 radius_word, lane_u64 angle_word, lane_f64 *even, lane_f64 *odd)
{
    const double sine_terms[] = {RWI_SIN64}, cosine_terms[] = {RWI_COS64};
    lane_f64 radius = f64_sqrt(rwi_log_of_word64(radius_word) * -2.0);
    lane_f64 x = rwi_word_to_double((angle_word << 2 | 2u) ^ RWI_SIGN64, 0x1p31) * 0x1p-64, square = x * x;
    lane_f64 sine = x * rwi_horner64(square, sine_terms, sizeof sine_terms);
    lane_f64 cosine = rwi_horner64(square, cosine_terms, sizeof cosine_terms);

    lane_u64 quadrant = angle_word + (RWI_SIGN64 >> 2);
    lane_mask64 swap = u64_is_negative(quadrant << 1);
    lane_u64 even_sign = (quadrant + (RWI_SIGN64 >> 1)) & RWI_SIGN64, odd_sign = quadrant & RWI_SIGN64;
    *even = radius * f64_from_bits(f64_bits(f64_select(swap, sine, cosine)) ^ even_sign);
    *odd = radius * f64_from_bits(f64_bits(f64_select(swap, cosine, sine)) ^ odd_sign);
}

RWI_PURE lane_f64 rwi_truncated_v64(const rwi_cells *cells, lane_u64 word)
{
    return f64_fma(rwi_word_to_double(word, 0x1p31), f64_all(cells->cell * 2), f64_all(cells->centre));
}

RWI_PURE lane_f64 rwi_truncated_w64(const rwi_cells *cells, lane_u64 word)
{
    lane_f64 below =
        f64_fma(rwi_word_to_double(word, 0), f64_all(cells->cell * 4), f64_all(cells->below * 4));
    lane_f64 above = f64_fma(rwi_word_to_double(~word, 0), f64_all(cells->cell), f64_all(cells->above));
    return -rwi_log64(below * above);
}

RWI_PURE lane_f64 rwi_centre_gain64(lane_f64 w)
{
    const double terms[] = {RWI_GAIN64_CENTRE};
    return rwi_horner64(w - 2.5, terms, sizeof terms);
}

RWI_PURE lane_f64 rwi_gain64(lane_f64 w, lane_f64 centre_gain)
{
    const double near[] = {RWI_GAIN64_NEAR}, tail[] = {RWI_GAIN64_TAIL};
    if (!mask64_any(w >= 5.0))
        return centre_gain;
    lane_f64 root = f64_sqrt(f64_max(w, f64_all(5)));
    lane_f64 gain = f64_select(w >= 5.0, rwi_horner64(root - 3.125, near, sizeof near), centre_gain);
    if (!mask64_any(w >= 16.0))
        return gain;
    return f64_select(w >= 16.0, rwi_horner64(root - 6.5, tail, sizeof tail), gain);
}

RWI_PURE lane_f64 rwi_dropout64(lane_f64 x, lane_u64 value, uint64_t threshold, lane_f64 scale)
{
    return f64_select(u64_is_negative(value - threshold), f64_all(0), x * scale);
}

#endif
