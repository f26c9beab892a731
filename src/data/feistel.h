/* The permutation's Feistel network. It is frozen: docs/formats.md has the definition.
 * The batch form is plain loops, compiled once for each instruction set and left to the vectoriser. */
#ifndef RWI_DATA_FEISTEL_H
#define RWI_DATA_FEISTEL_H

#include <stddef.h>
#include <stdint.h>

#define RWI_FEISTEL_ROUNDS 12
/* Narrower halves would leave pairs of entries measurably related. */
#define RWI_FEISTEL_MIN_BITS 8
#define RWI_FEISTEL_BATCH 512

typedef struct rwi_feistel {
    uint64_t size;
    int low_bits;
    uint32_t low_mask, high_mask;
    uint32_t keys[RWI_FEISTEL_ROUNDS];
} rwi_feistel;

static inline uint32_t rwi_feistel_mix(uint32_t half, uint32_t key)
{
    uint32_t x = (half ^ key) * 0x85EBCA6Bu;
    x = (x ^ (x >> 16)) * 0xC2B2AE35u;
    return x ^ (x >> 16);
}

/* One pass of the network over `count` values, at most RWI_FEISTEL_BATCH. It adds where most networks
 * exclusive-or, which would give only even permutations. */
static inline void rwi_feistel_pass(const rwi_feistel *network, uint64_t *values, size_t count)
{
    const int low_bits = network->low_bits;
    const uint32_t low_mask = network->low_mask, high_mask = network->high_mask;
    uint32_t low[RWI_FEISTEL_BATCH], high[RWI_FEISTEL_BATCH];
    for (size_t i = 0; i < count; i++) {
        low[i] = (uint32_t)values[i] & low_mask;
        high[i] = (uint32_t)(values[i] >> low_bits);
    }
    for (int round = 0; round < RWI_FEISTEL_ROUNDS; round += 2) {
        const uint32_t even_key = network->keys[round], odd_key = network->keys[round + 1];
        for (size_t i = 0; i < count; i++) {
            high[i] = (high[i] + rwi_feistel_mix(low[i], even_key)) & high_mask;
            low[i] = (low[i] + rwi_feistel_mix(high[i], odd_key)) & low_mask;
        }
    }
    for (size_t i = 0; i < count; i++)
        values[i] = (uint64_t)high[i] << low_bits | low[i];
}

typedef void (*rwi_feistel_kernel)(const rwi_feistel *network, uint64_t *values, size_t count);

void rwi_feistel_pass_avx2(const rwi_feistel *network, uint64_t *values, size_t count);

#endif
