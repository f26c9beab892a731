#include "text/scan.h"

#include <string.h>

void rwi_scan_table_add(rwi_scan_table *table, int class_index, uint8_t ascii)
{
    table->by_byte[ascii] |= (uint8_t)(1 << class_index);
    table->by_nibble[class_index][ascii & 15] |= (uint8_t)(1 << (ascii >> 4));
}

/* The lowest bit of each of eight bytes, as one byte. */
static uint64_t gather_bits(uint64_t bytes)
{
    return (bytes & 0x0101010101010101u) * 0x0102040810204080u >> 56;
}

static rwi_scan_masks scan_block(const rwi_scan_table *table, const uint8_t *text)
{
    rwi_scan_masks masks = {0};
    for (int at = 0; at < 64; at += 8) {
        uint64_t raw, classes = 0;
        memcpy(&raw, text + at, sizeof raw);
        for (int i = 0; i < 8; i++)
            classes |= (uint64_t)table->by_byte[text[at + i]] << (8 * i);
        for (int k = 0; k < table->class_count; k++)
            masks.in_class[k] |= gather_bits(classes >> k) << at;
        masks.wide |= gather_bits(raw >> 7) << at;
    }
    return masks;
}

void rwi_scan(rwi_isa isa, const rwi_scan_table *table, const uint8_t *text, size_t blocks,
              rwi_scan_masks *masks)
{
#ifdef __x86_64__
    if (isa == RWI_ISA_AVX2 || isa == RWI_ISA_AVX512) {
        rwi_scan_avx2(table, text, blocks, masks);
        return;
    }
#endif
    (void)isa;
    for (size_t block = 0; block < blocks; block++)
        masks[block] = scan_block(table, text + 64 * block);
}

static unsigned lowest_bit(uint64_t bits)
{
    return (unsigned)__builtin_ctzll(bits | (uint64_t)1 << 63);
}

size_t rwi_list_bits(rwi_isa isa, const uint64_t *bits, size_t blocks, uint16_t *places)
{
#ifdef __x86_64__
    if (isa == RWI_ISA_AVX2 || isa == RWI_ISA_AVX512)
        return rwi_list_bits_avx2(bits, blocks, places);
#endif
    (void)isa;
    return rwi_list_bits_with(lowest_bit, bits, blocks, places);
}
