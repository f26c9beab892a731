#include "comm/kernels/add.h"
#include "comm/kernels/hash.h"
#include "comm/kernels/kernels.h"

#include <immintrin.h>

#define LANES 4
#define VECTORS 4
#define PREFETCH_BYTES 2048

static inline __m256i load_lanes(const char *data, size_t element_bytes)
{
    if (element_bytes == 8)
        return _mm256_loadu_si256((const __m256i *)data);
    if (element_bytes == 4)
        return _mm256_cvtepu32_epi64(_mm_loadu_si128((const __m128i *)data));
    if (element_bytes == 2)
        return _mm256_cvtepu16_epi64(_mm_loadl_epi64((const __m128i *)data));
    int32_t bytes;
    memcpy(&bytes, data, sizeof bytes);
    return _mm256_cvtepu8_epi64(_mm_cvtsi32_si128(bytes));
}

static inline __m256i hash_round(__m256i state, uint32_t multiplier)
{
    return _mm256_xor_si256(state, _mm256_mul_epu32(state, _mm256_set1_epi64x(multiplier)));
}

static inline __m256i hash_swap(__m256i state)
{
    return _mm256_shuffle_epi32(state, _MM_SHUFFLE(2, 3, 0, 1));
}

__attribute__((always_inline)) static inline uint64_t hash_run(const char *data, size_t element_bytes,
                                                               uint64_t first_index, size_t elements)
{
    uint64_t lanes[LANES];
    for (uint64_t lane = 0; lane < LANES; lane++)
        lanes[lane] = (first_index + lane + 1) * RWI_HASH_STEP;
    __m256i keys = _mm256_loadu_si256((const __m256i *)lanes), sums = _mm256_setzero_si256();
    const __m256i step = _mm256_set1_epi64x((int64_t)(LANES * RWI_HASH_STEP));

    size_t done = 0;
    for (; done + LANES * VECTORS <= elements; done += LANES * VECTORS) {
        __builtin_prefetch(data + done * element_bytes + PREFETCH_BYTES);
#pragma GCC unroll 4
        for (size_t vector = 0; vector < VECTORS; vector++) {
            __m256i bits = load_lanes(data + (done + vector * LANES) * element_bytes, element_bytes);
            __m256i state = hash_round(_mm256_xor_si256(keys, bits), RWI_HASH_ROUND_1);
            state = hash_round(hash_swap(state), RWI_HASH_ROUND_2);
            sums = _mm256_add_epi64(sums, hash_round(hash_swap(state), RWI_HASH_ROUND_3));
            keys = _mm256_add_epi64(keys, step);
        }
    }
    _mm256_storeu_si256((__m256i *)lanes, sums);
    return lanes[0] + lanes[1] + lanes[2] + lanes[3] +
           rwi_hash_run(data + done * element_bytes, element_bytes, first_index + done, elements - done);
}

static uint64_t digest(const void *data, size_t element_bytes, uint64_t first_index, size_t elements)
{
    return RWI_HASH_BY_WIDTH(hash_run, data, element_bytes, first_index, elements);
}

const rwi_comm_kernels rwi_comm_kernels_avx2 = {add_any, add_narrow, digest};
