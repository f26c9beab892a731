/* The AVX-512 kernel. A test on another CPU includes this file after SIMDe's stand-ins for the intrinsics. */
#ifndef SIMDE_VERSION
#include <immintrin.h>
#endif

#define LANE_BYTES 64
#include "random/kernels/lanes_vector.h"
#include "random/kernels/opening.h"

typedef uint16_t lane_u16 __attribute__((vector_size(LANE_BYTES / 2)));

RWI_PURE lane_f32 f32_fma(lane_f32 a, lane_f32 b, lane_f32 c)
{
    return _mm512_fmadd_ps(a, b, c);
}

RWI_PURE lane_f32 f32_sqrt(lane_f32 x)
{
    return _mm512_sqrt_ps(x);
}

RWI_PURE lane_f32 f32_min(lane_f32 a, lane_f32 b)
{
    return _mm512_min_ps(a, b);
}

RWI_PURE lane_f32 f32_max(lane_f32 a, lane_f32 b)
{
    return _mm512_max_ps(a, b);
}

RWI_PURE bool mask32_any(lane_mask32 mask)
{
    return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask) != 0;
}

RWI_PURE void u32_split_pairs(lane_u32 first, lane_u32 second, lane_u32 *even, lane_u32 *odd)
{
    *even = (lane_u32)_mm512_shuffle_ps((lane_f32)first, (lane_f32)second, 0x88);
    *odd = (lane_u32)_mm512_shuffle_ps((lane_f32)first, (lane_f32)second, 0xDD);
}

RWI_PURE void f32_join_pairs(lane_f32 even, lane_f32 odd, lane_f32 *first, lane_f32 *second)
{
    *first = _mm512_unpacklo_ps(even, odd);
    *second = _mm512_unpackhi_ps(even, odd);
}

RWI_PURE lane_f64 f64_fma(lane_f64 a, lane_f64 b, lane_f64 c)
{
    return _mm512_fmadd_pd(a, b, c);
}

RWI_PURE lane_f64 f64_sqrt(lane_f64 x)
{
    return _mm512_sqrt_pd(x);
}

RWI_PURE lane_f64 f64_min(lane_f64 a, lane_f64 b)
{
    return _mm512_min_pd(a, b);
}

RWI_PURE lane_f64 f64_max(lane_f64 a, lane_f64 b)
{
    return _mm512_max_pd(a, b);
}

RWI_PURE bool mask64_any(lane_mask64 mask)
{
    return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask) != 0;
}

RWI_PURE void u64_split_pairs(lane_u64 first, lane_u64 second, lane_u64 *even, lane_u64 *odd)
{
    *even = (lane_u64)_mm512_unpacklo_epi64((__m512i)first, (__m512i)second);
    *odd = (lane_u64)_mm512_unpackhi_epi64((__m512i)first, (__m512i)second);
}

RWI_PURE void f64_join_pairs(lane_f64 even, lane_f64 odd, lane_f64 *first, lane_f64 *second)
{
    *first = _mm512_unpacklo_pd(even, odd);
    *second = _mm512_unpackhi_pd(even, odd);
}

RWI_PURE lane_u32 u32_load_16(const unsigned char *from)
{
    return (lane_u32)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)from));
}

RWI_PURE lane_u64 u64_load_16(const unsigned char *from)
{
    return (lane_u64)_mm512_cvtepu16_epi64(_mm_loadu_si128((const void *)from));
}

RWI_PURE void u32_store_16(unsigned char *to, lane_u32 words)
{
    lane_u16 narrow = __builtin_convertvector(words, lane_u16);
    memcpy(to, &narrow, sizeof narrow);
}

RWI_PURE lane_f32 f32_load_float16(const unsigned char *from)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)from));
}

RWI_PURE void f32_store_float16(unsigned char *to, lane_f32 x)
{
    _mm256_storeu_si256((void *)to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

#include "random/kernels/loops.h"

/* Groups of eight blocks in flight. */
#define GROUPS 4
#define FOR_EACH_GROUP(group) RWI_UNROLL for (size_t group = 0; (group) < GROUPS; (group)++)

/* Each word of a block is the low half of a 64-bit lane; the high halves are ignored. */
typedef struct eight_blocks {
    __m512i c0, c1, c2, c3;
} eight_blocks;

RWI_PURE __m512i multiply(__m512i words, uint32_t factor)
{
    return _mm512_mul_epu32(words, _mm512_set1_epi64(factor));
}

/* hi(product) ^ previous ^ key. Intel's CPUs shuffle on a port that multiplying leaves free. */
RWI_PURE __m512i mix(__m512i product, __m512i previous, uint32_t key)
{
    __m512i swapped = _mm512_shuffle_epi32(product, (_MM_PERM_ENUM)0xB1);
    return _mm512_ternarylogic_epi32(swapped, previous, _mm512_set1_epi32((int)key), 0x96);
}

/* Lanes hold blocks 0, 4, 1, 5, 2, 6, 3 and 7, which store_blocks() puts in order for free. */
RWI_PURE __m512i load_counters(const uint32_t *low)
{
    __m512i order = _mm512_setr_epi32(0, 0, 4, 4, 1, 1, 5, 5, 2, 2, 6, 6, 3, 3, 7, 7);
    return _mm512_permutexvar_epi32(order, _mm512_castsi256_si512(_mm256_loadu_si256((const void *)low)));
}

RWI_PURE void store_blocks(unsigned char *stream, eight_blocks blocks)
{
    __m512i first01 = _mm512_unpacklo_epi32(blocks.c0, blocks.c1),
            first23 = _mm512_unpacklo_epi32(blocks.c2, blocks.c3);
    __m512i last01 = _mm512_unpackhi_epi32(blocks.c0, blocks.c1),
            last23 = _mm512_unpackhi_epi32(blocks.c2, blocks.c3);
    _mm512_storeu_si512(stream, _mm512_unpacklo_epi64(first01, first23));
    _mm512_storeu_si512(stream + 64, _mm512_unpacklo_epi64(last01, last23));
}

static void philox(rw_key key, uint32_t high, const uint32_t *low, size_t count, unsigned char *stream)
{
    const rwi_round_keys keys = rwi_round_keys_of(key, high);
    const __m512i zero = _mm512_setzero_si512();
    for (size_t i = 0; i < count; i += 8 * GROUPS) {
        eight_blocks state[GROUPS];
        FOR_EACH_GROUP(g)
        {
            __m512i p0 = multiply(load_counters(low + i + 8 * g), RWI_PHILOX_M0);
            __m512i p1 = multiply(mix(p0, zero, keys.k1[0]), RWI_PHILOX_M1);
            state[g] =
                (eight_blocks){mix(p1, zero, keys.k0[1]), p1, p0 ^ _mm512_set1_epi32((int)keys.k1[1]), zero};
        }
        RWI_UNROLL
        for (int round = 2; round < RWI_PHILOX_ROUNDS; round++) {
            FOR_EACH_GROUP(g)
            {
                __m512i p0 = multiply(state[g].c0, RWI_PHILOX_M0), p1 = multiply(state[g].c2, RWI_PHILOX_M1);
                state[g] = (eight_blocks){mix(p1, state[g].c1, keys.k0[round]), p1,
                                          mix(p0, state[g].c3, keys.k1[round]), p0};
            }
        }
        FOR_EACH_GROUP(g)
        {
            store_blocks(stream + 16 * (i + 8 * g), state[g]);
        }
    }
}

const rwi_kernel rwi_random_avx512 = {philox, transform};
