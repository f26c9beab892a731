/* The AVX2 kernel. */
#include <immintrin.h>

#define LANE_BYTES 32
#include "random/kernels/lanes_vector.h"
#include "random/kernels/opening.h"

RWI_PURE lane_f32 f32_fma(lane_f32 a, lane_f32 b, lane_f32 c)
{
    return _mm256_fmadd_ps(a, b, c);
}

RWI_PURE lane_f32 f32_sqrt(lane_f32 x)
{
    return _mm256_sqrt_ps(x);
}

RWI_PURE lane_f32 f32_min(lane_f32 a, lane_f32 b)
{
    return _mm256_min_ps(a, b);
}

RWI_PURE lane_f32 f32_max(lane_f32 a, lane_f32 b)
{
    return _mm256_max_ps(a, b);
}

RWI_PURE bool mask32_any(lane_mask32 mask)
{
    return _mm256_movemask_ps((lane_f32)mask) != 0;
}

RWI_PURE void u32_split_pairs(lane_u32 first, lane_u32 second, lane_u32 *even, lane_u32 *odd)
{
    *even = (lane_u32)_mm256_shuffle_ps((lane_f32)first, (lane_f32)second, 0x88);
    *odd = (lane_u32)_mm256_shuffle_ps((lane_f32)first, (lane_f32)second, 0xDD);
}

RWI_PURE void f32_join_pairs(lane_f32 even, lane_f32 odd, lane_f32 *first, lane_f32 *second)
{
    *first = _mm256_unpacklo_ps(even, odd);
    *second = _mm256_unpackhi_ps(even, odd);
}

RWI_PURE lane_f64 f64_fma(lane_f64 a, lane_f64 b, lane_f64 c)
{
    return _mm256_fmadd_pd(a, b, c);
}

RWI_PURE lane_f64 f64_sqrt(lane_f64 x)
{
    return _mm256_sqrt_pd(x);
}

RWI_PURE lane_f64 f64_min(lane_f64 a, lane_f64 b)
{
    return _mm256_min_pd(a, b);
}

RWI_PURE lane_f64 f64_max(lane_f64 a, lane_f64 b)
{
    return _mm256_max_pd(a, b);
}

RWI_PURE bool mask64_any(lane_mask64 mask)
{
    return _mm256_movemask_pd((lane_f64)mask) != 0;
}

RWI_PURE void u64_split_pairs(lane_u64 first, lane_u64 second, lane_u64 *even, lane_u64 *odd)
{
    *even = (lane_u64)_mm256_unpacklo_epi64((__m256i)first, (__m256i)second);
    *odd = (lane_u64)_mm256_unpackhi_epi64((__m256i)first, (__m256i)second);
}

RWI_PURE void f64_join_pairs(lane_f64 even, lane_f64 odd, lane_f64 *first, lane_f64 *second)
{
    *first = _mm256_unpacklo_pd(even, odd);
    *second = _mm256_unpackhi_pd(even, odd);
}

RWI_PURE lane_u32 u32_load_16(const unsigned char *from)
{
    return (lane_u32)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)from));
}

RWI_PURE lane_u64 u64_load_16(const unsigned char *from)
{
    return (lane_u64)_mm256_cvtepu16_epi64(_mm_loadl_epi64((const void *)from));
}

RWI_PURE void u32_store_16(unsigned char *to, lane_u32 words)
{
    __m128i low = _mm256_castsi256_si128((__m256i)words), high = _mm256_extracti128_si256((__m256i)words, 1);
    _mm_storeu_si128((void *)to, _mm_packus_epi32(low, high));
}

RWI_PURE lane_f32 f32_load_float16(const unsigned char *from)
{
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)from));
}

RWI_PURE void f32_store_float16(unsigned char *to, lane_f32 x)
{
    _mm_storeu_si128((void *)to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

#include "random/kernels/loops.h"

/* Groups of four blocks in flight. A fourth would not fit the registers. */
#define GROUPS 3
#define FOR_EACH_GROUP(group) RWI_UNROLL for (size_t group = 0; (group) < GROUPS; (group)++)

/* Each word of a block is the low half of a 64-bit lane, so no round shuffles. c1 and c3 are the last round's
 * whole products. */
typedef struct four_blocks {
    lane_u64 c0, c1, c2, c3;
} four_blocks;

RWI_PURE lane_u64 multiply(lane_u64 words, uint32_t factor)
{
    return (lane_u64)_mm256_mul_epu32((__m256i)words, _mm256_set1_epi64x(factor));
}

/* Lanes hold blocks 0, 2, 1 and 3, which store_blocks() puts in order for free. */
RWI_PURE lane_u64 load_counters(const uint32_t *low)
{
    __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)low));
    return (lane_u64)_mm256_srlv_epi64(twice, _mm256_setr_epi64x(0, 0, 32, 32));
}

/* (hi(product) ^ previous, lo(product)) */
RWI_PURE __m256i finish_pair(lane_u64 product, lane_u64 previous)
{
    return _mm256_shuffle_epi32((__m256i)(product ^ previous << 32), 0xB1);
}

RWI_PURE void store_blocks(unsigned char *stream, __m256i words01, __m256i words23)
{
    _mm256_storeu_si256((void *)stream, _mm256_unpacklo_epi64(words01, words23));
    _mm256_storeu_si256((void *)(stream + 32), _mm256_unpackhi_epi64(words01, words23));
}

/* A product's high half meets this round's key and its low half the next round's, so one xor applies both.
 * Even rounds key M0's product and odd rounds M1's, which makes a round 7 instructions, not 8. */
static void philox(rw_key key, uint32_t high, const uint32_t *low, size_t count, unsigned char *stream)
{
    rwi_round_keys words = rwi_round_keys_of(key, high);
    lane_u64 keys[RWI_PHILOX_ROUNDS];
    RWI_UNROLL
    for (int round = 0; round < RWI_PHILOX_ROUNDS; round++) {
        const uint32_t *k = round % 2 ? words.k0 : words.k1;
        keys[round] = (lane_u64){0} + ((uint64_t)k[round] << 32 | k[round + 1]);
    }
    for (size_t i = 0; i < count; i += 4 * GROUPS) {
        four_blocks state[GROUPS];
        FOR_EACH_GROUP(g)
        {
            lane_u64 p0 = multiply(load_counters(low + i + 4 * g), RWI_PHILOX_M0) ^ keys[0];
            lane_u64 p1 = multiply(p0 >> 32, RWI_PHILOX_M1) ^ keys[1];
            state[g] = (four_blocks){p1 >> 32, p1, p0, {0}};
        }
        RWI_UNROLL
        for (int round = 2; round < RWI_PHILOX_ROUNDS - 1; round++) {
            FOR_EACH_GROUP(g)
            {
                lane_u64 p0 = multiply(state[g].c0, RWI_PHILOX_M0), p1 = multiply(state[g].c2, RWI_PHILOX_M1);
                if (round % 2)
                    p1 ^= keys[round];
                else
                    p0 ^= keys[round];
                state[g] = (four_blocks){p1 >> 32 ^ state[g].c1, p1, p0 >> 32 ^ state[g].c3, p0};
            }
        }
        FOR_EACH_GROUP(g)
        {
            lane_u64 p0 = multiply(state[g].c0, RWI_PHILOX_M0);
            lane_u64 p1 = multiply(state[g].c2, RWI_PHILOX_M1) ^ keys[RWI_PHILOX_ROUNDS - 1];
            store_blocks(stream + 16 * (i + 4 * g), finish_pair(p1, state[g].c1),
                         finish_pair(p0, state[g].c3));
        }
    }
}

const rwi_kernel rwi_random_avx2 = {philox, transform};
