/* Exact conversions between float32 and the 16-bit float types, in portable C. */
#ifndef RWI_BASE_HALF_H
#define RWI_BASE_HALF_H

#include <stdint.h>
#include <string.h>

static inline uint32_t rwi_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float rwi_float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float rwi_bfloat16_to_float(uint16_t bits)
{
    return rwi_float_from_bits((uint32_t)bits << 16);
}

/* Rounds to nearest, ties to even. A NaN stays a NaN, made quiet. */
static inline uint16_t rwi_float_to_bfloat16(float value)
{
    uint32_t bits = rwi_float_bits(value);
    if ((bits & 0x7FFFFFFFu) > 0x7F800000u)
        return (uint16_t)((bits >> 16) | 0x40u);
    return (uint16_t)((bits + 0x7FFFu + ((bits >> 16) & 1u)) >> 16);
}

static inline float rwi_float16_to_float(uint16_t bits)
{
    uint32_t sign = (uint32_t)(bits & 0x8000u) << 16;
    uint32_t magnitude = bits & 0x7FFFu;
    if (magnitude < 0x400u)
        return rwi_float_from_bits(sign | rwi_float_bits((float)magnitude * 0x1p-24f));
    uint32_t rebias = magnitude >= 0x7C00u ? 224u << 23 : 112u << 23;
    return rwi_float_from_bits(sign | ((magnitude << 13) + rebias));
}

/* Rounds to nearest, ties to even. A NaN stays a NaN, made quiet. */
static inline uint16_t rwi_float_to_float16(float value)
{
    uint32_t bits = rwi_float_bits(value);
    uint32_t sign = (bits >> 16) & 0x8000u;
    uint32_t magnitude = bits & 0x7FFFFFFFu;
    if (magnitude > 0x7F800000u)
        return (uint16_t)(sign | 0x7E00u | ((magnitude >> 13) & 0x1FFu));
    if (magnitude >= 0x47800000u)
        return (uint16_t)(sign | 0x7C00u);
    /* Floats near 0.5 are 2^-24 apart, like float16's subnormals, so this addition does the rounding. */
    if (magnitude < 0x38800000u)
        return (uint16_t)(sign | (rwi_float_bits(rwi_float_from_bits(magnitude) + 0.5f) - 0x3F000000u));
    return (uint16_t)(sign | ((magnitude - (112u << 23) + 0xFFFu + ((magnitude >> 13) & 1u)) >> 13));
}

#endif
