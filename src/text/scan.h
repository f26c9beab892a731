/* Classifying 64 bytes at a time into bit masks, from which the splitters derive where pieces begin. */
#ifndef RWI_TEXT_SCAN_H
#define RWI_TEXT_SCAN_H

#include "base/isa.h"

#define RWI_SCAN_CLASSES 8

/* Sets of ASCII characters, in the form that each kernel wants. */
typedef struct rwi_scan_table {
    int class_count;                         /* The masks of later classes are not written. */
    uint8_t by_byte[256];                    /* Bit k: in class k. */
    uint8_t by_nibble[RWI_SCAN_CLASSES][16]; /* By low nibble; bit h: the byte with high nibble h is in. */
} rwi_scan_table;

/* Bit i describes byte i of a block. */
typedef struct rwi_scan_masks {
    uint64_t in_class[RWI_SCAN_CLASSES];
    uint64_t wide; /* Not ASCII. */
} rwi_scan_masks;

void rwi_scan_table_add(rwi_scan_table *table, int class_index, uint8_t ascii);

void rwi_scan(rwi_isa isa, const rwi_scan_table *table, const uint8_t *text, size_t blocks,
              rwi_scan_masks *masks);
void rwi_scan_avx2(const rwi_scan_table *table, const uint8_t *text, size_t blocks, rwi_scan_masks *masks);

#define RWI_PLACES_AT_ONCE 20

/* Lists the places of the bits that are set, and returns their count. It may write RWI_PLACES_AT_ONCE more.
 */
size_t rwi_list_bits(rwi_isa isa, const uint64_t *bits, size_t blocks, uint16_t *places);
size_t rwi_list_bits_avx2(const uint64_t *bits, size_t blocks, uint16_t *places);

/* The body of both, which each compiles with its own instructions. It writes a fixed number of places for
 * most blocks, used or not: that beats a mispredicted loop exit. */
static inline size_t rwi_list_bits_with(unsigned lowest_bit(uint64_t), const uint64_t *bits, size_t blocks,
                                        uint16_t *places)
{
    size_t count = 0;
    for (size_t block = 0; block < blocks; block++) {
        uint64_t rest = bits[block];
        uint16_t *next = places + count;
        count += (size_t)__builtin_popcountll(rest);
        do {
#pragma GCC unroll 20
            for (int i = 0; i < RWI_PLACES_AT_ONCE; i++) {
                *next++ = (uint16_t)(64 * block + lowest_bit(rest));
                rest &= rest - 1;
                __asm__("" : "+r"(next)); /* Gathering the places into vectors, as GCC would, is slower. */
            }
        } while (rest);
    }
    return count;
}

#endif
