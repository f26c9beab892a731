/* From a stage's weights to the whole numbers that its tree divides by. This is frozen. */
#include "base/memory.h"
#include "data/blend.h"

#include <math.h>

#define FINE_BITS 100
#define TOTAL_BITS 62

__extension__ typedef unsigned __int128 wide;

/* Scaling by a power of two is exact, and rounding up keeps a tiny weight above 0. */
static wide fine_weight(double weight, int exponent)
{
    return weight > 0 ? (wide)fmax(ceil(ldexp(weight, FINE_BITS - exponent)), 1) : 0;
}

static uint64_t common_divisor(uint64_t a, uint64_t b)
{
    while (b > 0) {
        uint64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

void rwi_whole_weights(const double *weights, size_t count, uint64_t *whole)
{
    double largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = fmax(largest, weights[i]);
    int exponent, shift = 0;
    frexp(largest, &exponent);
    wide total = 0;
    for (size_t i = 0; i < count; i++)
        total += fine_weight(weights[i], exponent);
    while (total >> shift >> TOTAL_BITS)
        shift++;
    uint64_t divisor = 0;
    for (size_t i = 0; i < count; i++) {
        whole[i] = (uint64_t)((fine_weight(weights[i], exponent) + ((wide)1 << shift) - 1) >> shift);
        divisor = common_divisor(whole[i], divisor);
    }
    /* Lowest terms change no position's source, and make equal ratios compare equal. */
    for (size_t i = 0; divisor > 1 && i < count; i++)
        whole[i] /= divisor;
}
