/* Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), as pure functions for both C and CUDA. */
#ifndef RWI_RANDOM_PHILOX_H
#define RWI_RANDOM_PHILOX_H

#include <rankwise/random.h>

#ifdef __CUDACC__
#define RWI_PURE static __host__ __device__ __forceinline__
#define RWI_UNROLL _Pragma("unroll")
#else
#define RWI_PURE static inline __attribute__((always_inline))
#define RWI_UNROLL _Pragma("GCC unroll 32")
#endif

#define RWI_PHILOX_ROUNDS 10
#define RWI_PHILOX_M0 0xD2511F53u
#define RWI_PHILOX_M1 0xCD9E8D57u
#define RWI_PHILOX_W0 0x9E3779B9u
#define RWI_PHILOX_W1 0xBB67AE85u

/* "fold", ".int" and ".str": they keep folded keys apart from the stream, and numbers apart from names. */
#define RWI_FOLD_TAG 0x666F6C64u
#define RWI_FOLD_NUMBER_TAG 0x2E696E74u
#define RWI_FOLD_NAME_TAG 0x2E737472u

typedef struct rwi_block {
    uint32_t words[4];
} rwi_block;

/* Block `index` of the key's stream. */
RWI_PURE rwi_block rwi_philox(rw_key key, uint64_t index)
{
    uint32_t k0 = key.words[0], k1 = key.words[1];
    uint32_t c0 = (uint32_t)index, c1 = (uint32_t)(index >> 32), c2 = key.words[2], c3 = key.words[3];
    RWI_UNROLL
    for (int round = 0; round < RWI_PHILOX_ROUNDS; round++) {
        uint64_t p0 = (uint64_t)RWI_PHILOX_M0 * c0, p1 = (uint64_t)RWI_PHILOX_M1 * c2;
        c0 = (uint32_t)(p1 >> 32) ^ c1 ^ k0;
        c1 = (uint32_t)p1;
        c2 = (uint32_t)(p0 >> 32) ^ c3 ^ k1;
        c3 = (uint32_t)p0;
        k0 += RWI_PHILOX_W0;
        k1 += RWI_PHILOX_W1;
    }
    rwi_block block = {{c0, c1, c2, c3}};
    return block;
}

RWI_PURE rw_key rwi_fold(rw_key key, uint64_t number, uint32_t tag)
{
    key.words[0] ^= RWI_FOLD_TAG;
    key.words[1] ^= tag;
    rwi_block block = rwi_philox(key, number);
    rw_key folded = {{block.words[0], block.words[1], block.words[2], block.words[3]}};
    return folded;
}

#endif
