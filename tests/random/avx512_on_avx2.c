/* The AVX-512 kernel's own source, with SIMDe's stand-ins for its intrinsics. */
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#include <string.h>

/* SIMDe 0.7 lacks the rest. These follow Intel's descriptions, a half at a time. */
#define HALVES(whole, half)                                                                                  \
    union {                                                                                                  \
        whole all;                                                                                           \
        half halves[2];                                                                                      \
    }

static inline simde__m512i widen_16_to_32(__m256i x)
{
    HALVES(__m256i, __m128i) in = {x};
    HALVES(simde__m512i, __m256i)
    out = {.halves = {_mm256_cvtepu16_epi32(in.halves[0]), _mm256_cvtepu16_epi32(in.halves[1])}};
    return out.all;
}

static inline simde__m512i widen_16_to_64(__m128i x)
{
    HALVES(simde__m512i, __m256i)
    out = {.halves = {_mm256_cvtepu16_epi64(x), _mm256_cvtepu16_epi64(_mm_srli_si128(x, 8))}};
    return out.all;
}

static inline simde__m512 from_float16(__m256i x)
{
    HALVES(__m256i, __m128i) in = {x};
    HALVES(simde__m512, __m256)
    out = {.halves = {_mm256_cvtph_ps(in.halves[0]), _mm256_cvtph_ps(in.halves[1])}};
    return out.all;
}

static inline __m256i to_float16(simde__m512 x)
{
    HALVES(simde__m512, __m256) in = {x};
    return _mm256_setr_m128i(_mm256_cvtps_ph(in.halves[0], 0), _mm256_cvtps_ph(in.halves[1], 0));
}

static inline simde__m512i shuffle_words(simde__m512i x, int pattern)
{
    uint32_t in[16], out[16];
    memcpy(in, &x, sizeof in);
    for (int i = 0; i < 16; i++)
        out[i] = in[i / 4 * 4 + (pattern >> 2 * (i % 4) & 3)];
    memcpy(&x, out, sizeof x);
    return x;
}

#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtepu16_epi64
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph
#undef _mm512_shuffle_epi32
#define _mm512_cvtepu16_epi32 widen_16_to_32
#define _mm512_cvtepu16_epi64 widen_16_to_64
#define _mm512_cvtph_ps from_float16
#define _mm512_cvtps_ph(x, rounding) to_float16(x)
#define _mm512_shuffle_epi32 shuffle_words

#define rwi_random_avx512 avx512_through_simde
#include "random/kernels/avx512.c" /* NOLINT(bugprone-suspicious-include) */
