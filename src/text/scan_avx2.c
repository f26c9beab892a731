#include "text/scan.h"

#include <immintrin.h>

static uint64_t top_bits(__m256i first, __m256i second)
{
    return (uint32_t)_mm256_movemask_epi8(first) | (uint64_t)(uint32_t)_mm256_movemask_epi8(second) << 32;
}

/* 1 << (the high nibble) for ASCII, otherwise 0. */
static __m256i row_bits(__m256i bytes)
{
    __m256i nibbles = _mm256_and_si256(_mm256_srli_epi16(bytes, 4), _mm256_set1_epi8(15));
    return _mm256_shuffle_epi8(
        _mm256_set_epi64x(0, (int64_t)0x8040201008040201, 0, (int64_t)0x8040201008040201), nibbles);
}

static __m256i outside_class(__m256i set, __m256i bytes, __m256i rows)
{
    return _mm256_cmpeq_epi8(_mm256_and_si256(_mm256_shuffle_epi8(set, bytes), rows), _mm256_setzero_si256());
}

void rwi_scan_avx2(const rwi_scan_table *table, const uint8_t *text, size_t blocks, rwi_scan_masks *masks)
{
    int class_count = table->class_count;
    for (size_t block = 0; block < blocks; block++, text += 64) {
        __m256i first = _mm256_loadu_si256((const __m256i *)text);
        __m256i second = _mm256_loadu_si256((const __m256i *)(text + 32));
        __m256i first_rows = row_bits(first), second_rows = row_bits(second);
        for (int k = 0; k < class_count; k++) {
            __m256i set = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table->by_nibble[k]));
            masks[block].in_class[k] =
                ~top_bits(outside_class(set, first, first_rows), outside_class(set, second, second_rows));
        }
        masks[block].wide = top_bits(first, second);
    }
}

static unsigned lowest_bit(uint64_t bits)
{
    return (unsigned)_tzcnt_u64(bits);
}

size_t rwi_list_bits_avx2(const uint64_t *bits, size_t blocks, uint16_t *places)
{
    return rwi_list_bits_with(lowest_bit, bits, blocks, places);
}
