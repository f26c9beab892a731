/* The transforms that have no vector form, and the normal's distribution function. Pure, like the others.
 * The order of operations is part of stream format 1: see <rankwise/random.h>. */
#ifndef RWI_RANDOM_TRANSFORM_SCALAR_H
#define RWI_RANDOM_TRANSFORM_SCALAR_H

#include "random/lanes_scalar.h"
#include "random/transform64.h"

/* exp(-x), for x >= 0. */
RWI_PURE double rwi_exp_minus(double x)
{
    const double terms[] = {RWI_EXP64};
    if (x > 700)
        return 0;
    double halvings = fma(x, 0x1.71547652b82fep+0, 0x1p52) - 0x1p52;
    double rest = fma(halvings, 0x1.abc9e3b39803fp-56, fma(halvings, RWI_LN2, -x));
    return rwi_horner64(rest, terms, sizeof terms) * f64_from_bits((1023 - (uint64_t)halvings) << 52);
}

/* Mills' ratio: the mass above x over the density at x, for finite x >= 0. */
RWI_PURE double rwi_mills_ratio(double x)
{
    const double terms[] = {RWI_MILLS64};
    return rwi_horner64((x - 4) / (x + 4), terms, sizeof terms) / (x + 4);
}

/* erf(x / sqrt 2), for |x| < 1. */
RWI_PURE double rwi_small_erf(double x)
{
    const double terms[] = {RWI_ERF64};
    return x * rwi_horner64(x * x, terms, sizeof terms);
}

/* The standard normal's mass above x. */
RWI_PURE double rwi_mass_above(double x)
{
    double magnitude = fabs(x);
    if (magnitude < 1)
        return fma(rwi_small_erf(x), -0.5, 0.5);
    double density = rwi_exp_minus(x * x * 0.5) * 0x1.9884533d43651p-2;
    double tail = density == 0 ? 0 : density * rwi_mills_ratio(magnitude);
    return x > 0 ? tail : 1 - tail;
}

/* Minus the log of the mass above near + distance, over that above near. `mills` is the ratio there. */
RWI_PURE double rwi_far_tail_depth(const rwi_far_tail *tail, double distance, double mills)
{
    return fma(distance, fma(distance, 0.5, tail->near), rwi_log64(tail->mills / mills));
}

/* Inverts the depth by Newton's method, which cannot underflow however far out the bound is.
 * `cell` is 2^-32 or 2^-64. */
RWI_PURE double rwi_far_tail_value(const rwi_far_tail *tail, uint64_t cells_to_far_bound, double cell)
{
    double share = (rwi_word_to_double(cells_to_far_bound, 0) + 0.5) * cell;
    double depth = -rwi_log64(fma(share, 1 - tail->beyond, tail->beyond));
    double reach = 2 * depth * tail->mills;
    double distance = reach / (1 + sqrt(fma(reach, tail->mills, 1.0)));
    for (int step = 0; step < 3; step++) {
        double mills = rwi_mills_ratio(tail->near + distance);
        distance = fma(depth - rwi_far_tail_depth(tail, distance, mills), mills, distance);
    }
    return tail->negative ? -(tail->near + distance) : tail->near + distance;
}

RWI_PURE uint64_t rwi_multiply_high(uint64_t a, uint64_t b)
{
    __extension__ typedef unsigned __int128 wide;
    return (uint64_t)((wide)a * b >> 64);
}

/* floor((high 2^64 + low) (span + 1) / 2^128) */
RWI_PURE uint64_t rwi_integer_up_to(uint64_t span, uint64_t low, uint64_t high)
{
    uint64_t count = span + 1;
    if (count == 0)
        return high;
    uint64_t middle = high * count;
    return rwi_multiply_high(high, count) + (middle + rwi_multiply_high(low, count) < middle);
}

#endif
