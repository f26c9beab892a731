/* Every float type is handled by one loop over 64-bit words, each of which holds one element or several. No
 * sum below carries from one element into the next. */
#include "checkpoint/nonfinite.h"

#include "base/memory.h"

#include <string.h>

/* A stretch is counted only if a faster pass has found something in it. */
#define STRETCH_BYTES 4096

/* Each mask is repeated for every element of a word. */
typedef struct float_masks {
    uint64_t sign;
    uint64_t special; /* The bits that are all set in a NaN or an infinity. */
    uint64_t carry;   /* The lowest of those, which carries into the sign only if all are set. */
    uint64_t to_nan;  /* Added to a magnitude, this carries into the sign only from a NaN. */
} float_masks;

static float_masks masks_for(int bits, int free_bits, bool has_infinity)
{
    uint64_t each = UINT64_MAX / (UINT64_MAX >> (64 - bits));
    uint64_t sign = each << (bits - 1), carry = each << free_bits;
    return (float_masks){sign, sign - carry, carry, has_infinity ? carry - each : carry};
}

static float_masks masks_of(rw_dtype dtype)
{
    switch (dtype) {
    case RW_FLOAT64:
        return masks_for(64, 52, true);
    case RW_FLOAT32:
        return masks_for(32, 23, true);
    case RW_FLOAT16:
        return masks_for(16, 10, true);
    case RW_BFLOAT16:
        return masks_for(16, 7, true);
    case RW_FLOAT8_E5M2:
        return masks_for(8, 2, true);
    case RW_FLOAT8_E4M3:
        return masks_for(8, 0, false);
    default:
        return (float_masks){0};
    }
}

bool rwi_dtype_is_float(rw_dtype dtype)
{
    return masks_of(dtype).sign != 0;
}

static uint64_t word_at(const char *data, size_t bytes)
{
    uint64_t word = 0;
    memcpy(&word, data, bytes);
    return word;
}

static bool has_special(float_masks masks, const char *data, size_t words)
{
    uint64_t carries = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < words; i++)
        carries |= (word_at(data + i * sizeof carries, sizeof carries) & masks.special) + masks.carry;
    return (carries & masks.sign) != 0;
}

static void count_word(float_masks masks, uint64_t word, rwi_nonfinite *counts)
{
    uint64_t special = ((word & masks.special) + masks.carry) & masks.sign;
    uint64_t nan = ((word & ~masks.sign) + masks.to_nan) & masks.sign, infinite = special & ~nan;
    counts->nan += (uint64_t)__builtin_popcountll(nan);
    counts->plus_inf += (uint64_t)__builtin_popcountll(infinite & ~word);
    counts->minus_inf += (uint64_t)__builtin_popcountll(infinite & word);
}

void rwi_nonfinite_count(rw_dtype dtype, const void *data, size_t bytes, rwi_nonfinite *counts)
{
    const float_masks masks = masks_of(dtype);
    const size_t word_bytes = sizeof masks.sign, tail = bytes % word_bytes;
    if (!masks.sign)
        return;
    for (size_t at = 0; at < bytes - tail; at += STRETCH_BYTES) {
        const char *stretch = (const char *)data + at;
        size_t words = RWI_MIN(bytes - at, STRETCH_BYTES) / word_bytes;
        if (!has_special(masks, stretch, words))
            continue;
        for (size_t i = 0; i < words; i++)
            count_word(masks, word_at(stretch + i * word_bytes, word_bytes), counts);
    }
    if (tail)
        count_word(masks, word_at((const char *)data + bytes - tail, tail), counts);
}
