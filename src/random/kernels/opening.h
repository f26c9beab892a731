/* Philox's first two rounds, for blocks that differ only in the low word of their counter. Half of each of
 * those rounds is then the same for all, so the vector kernels do two multiplications there, not four. */
#ifndef RWI_RANDOM_KERNELS_OPENING_H
#define RWI_RANDOM_KERNELS_OPENING_H

#include "random/philox.h"

/* Round r makes c0 = hi(M1 c2) ^ c1 ^ k0[r] and c2 = hi(M0 c0) ^ c3 ^ k1[r]. Here, wherever one of those
 * terms is the same for all blocks, it is part of the key: all of round 0's, all but the varying product in
 * round 1's, and c3 in round 2's. */
typedef struct rwi_round_keys {
    uint32_t k0[RWI_PHILOX_ROUNDS + 1], k1[RWI_PHILOX_ROUNDS + 1];
} rwi_round_keys;

RWI_PURE rwi_round_keys rwi_round_keys_of(rw_key key, uint32_t counter_high)
{
    rwi_round_keys keys = {{0}, {0}};
    RWI_UNROLL
    for (uint32_t round = 0; round < RWI_PHILOX_ROUNDS; round++) {
        keys.k0[round] = key.words[0] + round * RWI_PHILOX_W0;
        keys.k1[round] = key.words[1] + round * RWI_PHILOX_W1;
    }
    uint64_t first = (uint64_t)RWI_PHILOX_M1 * key.words[2];
    uint64_t second = (uint64_t)RWI_PHILOX_M0 * ((uint32_t)(first >> 32) ^ counter_high ^ keys.k0[0]);
    keys.k1[0] ^= key.words[3];
    keys.k0[1] ^= (uint32_t)first;
    keys.k1[1] ^= (uint32_t)(second >> 32);
    keys.k1[2] ^= (uint32_t)second;
    return keys;
}

#endif
