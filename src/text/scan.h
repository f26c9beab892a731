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

#endif
