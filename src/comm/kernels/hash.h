/* The digest's hash, which never changes. It needs only 32 x 32 -> 64-bit products, which every vector unit
 * and GPU has. The multipliers are even, so each round is a bijection: one changed element always shows. */
#ifndef RWI_COMM_KERNELS_HASH_H
#define RWI_COMM_KERNELS_HASH_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define RWI_HASH_PURE static __host__ __device__ __forceinline__
#else
#define RWI_HASH_PURE static inline
#endif

#define RWI_HASH_STEP 0x9E3779B97F4A7C15u
#define RWI_HASH_ROUND_1 0xD2511F52u
#define RWI_HASH_ROUND_2 0xCD9E8D56u
#define RWI_HASH_ROUND_3 0xBB67AE86u

RWI_HASH_PURE uint64_t rwi_hash_round(uint64_t state, uint32_t multiplier)
{
    return state ^ (uint64_t)(uint32_t)state * multiplier;
}

RWI_HASH_PURE uint64_t rwi_hash_swap(uint64_t state)
{
    return state << 32 | state >> 32;
}

RWI_HASH_PURE uint64_t rwi_hash_element(uint64_t index, uint64_t bits)
{
    uint64_t state = rwi_hash_round((index + 1) * RWI_HASH_STEP ^ bits, RWI_HASH_ROUND_1);
    state = rwi_hash_round(rwi_hash_swap(state), RWI_HASH_ROUND_2);
    return rwi_hash_round(rwi_hash_swap(state), RWI_HASH_ROUND_3);
}

static inline uint64_t rwi_hash_run(const void *data, size_t element_bytes, uint64_t first_index,
                                    size_t elements)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < elements; i++) {
        uint64_t bits = 0;
        memcpy(&bits, (const char *)data + i * element_bytes, element_bytes);
        sum += rwi_hash_element(first_index + i, bits);
    }
    return sum;
}

/* Calls run(data, element_bytes, ...) with a constant width, so that each width gets a loop of its own. */
#define RWI_HASH_BY_WIDTH(run, data, element_bytes, first_index, elements)                                   \
    ((element_bytes) == 4   ? run(data, 4, first_index, elements)                                            \
     : (element_bytes) == 2 ? run(data, 2, first_index, elements)                                            \
     : (element_bytes) == 8 ? run(data, 8, first_index, elements)                                            \
                            : run(data, 1, first_index, elements))

#endif
