#include "data/permutation.h"

#include "base/isa.h"
#include "base/memory.h"

#include <inttypes.h>

static rwi_feistel make_network(rw_key key, uint64_t size)
{
    int bits = RWI_FEISTEL_MIN_BITS;
    while (UINT64_C(1) << bits < size)
        bits++;
    rwi_feistel network = {.size = size, .low_bits = bits / 2};
    network.low_mask = (uint32_t)((UINT64_C(1) << network.low_bits) - 1);
    network.high_mask = (uint32_t)((UINT64_C(1) << (bits - network.low_bits)) - 1);
    rw_key_words(key, 0, network.keys, RWI_FEISTEL_ROUNDS);
    return network;
}

rw_status rwi_feistel_select(rwi_feistel_kernel *kernel)
{
    rwi_isa isa;
    RWI_TRY(rwi_isa_current(&isa));
    *kernel = rwi_feistel_pass;
#ifdef __x86_64__
    if (isa == RWI_ISA_AVX2 || isa == RWI_ISA_AVX512)
        *kernel = rwi_feistel_pass_avx2;
#endif
    return RW_OK;
}

/* The network permutes a power of two, so values that land past the size go round again until they are
 * inside. They are packed together between passes to keep the vectors full. */
static void walk_batch(rwi_feistel_kernel kernel, const rwi_feistel *network, uint64_t *values, size_t count)
{
    uint64_t outside[RWI_FEISTEL_BATCH];
    uint16_t homes[RWI_FEISTEL_BATCH];
    const uint64_t size = network->size;
    size_t left = 0;
    kernel(network, values, count);
    for (size_t i = 0; i < count; i++) {
        outside[left] = values[i];
        homes[left] = (uint16_t)i;
        left += values[i] >= size;
    }
    while (left > 0) {
        kernel(network, outside, left);
        count = left;
        left = 0;
        for (size_t i = 0; i < count; i++) {
            uint64_t value = outside[i];
            values[homes[i]] = value;
            outside[left] = value;
            homes[left] = homes[i];
            left += value >= size;
        }
    }
}

void rwi_permute(rwi_feistel_kernel kernel, rw_key key, uint64_t size, uint64_t *values, size_t count)
{
    rwi_feistel network = make_network(key, size);
    for (size_t done = 0; done < count; done += RWI_FEISTEL_BATCH)
        walk_batch(kernel, &network, values + done, RWI_MIN(count - done, RWI_FEISTEL_BATCH));
}

static rw_status check_size(uint64_t size)
{
    if (size > RW_MAX_SAMPLES)
        return rwi_fail(RW_ERR_OVERFLOW, "cannot permute %" PRIu64 " items; the limit is 2^63 - 1", size);
    return RW_OK;
}

static rw_status check_member(uint64_t number, uint64_t size)
{
    if (number >= size)
        return rwi_fail(RW_ERR_INVALID,
                        "%" PRIu64 " is outside a permutation of %" PRIu64 " items, which count from 0",
                        number, size);
    return RW_OK;
}

rw_status rw_permutation_read(rw_key key, uint64_t size, uint64_t first, uint64_t *values, size_t count)
{
    RWI_TRY(check_size(size));
    if (first > size || count > size - first)
        return rwi_fail(RW_ERR_INVALID,
                        "cannot read %zu entries from entry %" PRIu64 "; the permutation has %" PRIu64, count,
                        first, size);
    if (count > 0)
        RWI_REQUIRE(values);
    rwi_feistel_kernel kernel;
    RWI_TRY(rwi_feistel_select(&kernel));

    rwi_feistel network = make_network(key, size);
    for (size_t done = 0; done < count; done += RWI_FEISTEL_BATCH) {
        size_t batch = RWI_MIN(count - done, RWI_FEISTEL_BATCH);
        for (size_t i = 0; i < batch; i++)
            values[done + i] = first + done + i;
        walk_batch(kernel, &network, values + done, batch);
    }
    return RW_OK;
}

rw_status rw_permutation_apply(rw_key key, uint64_t size, uint64_t *values, size_t count)
{
    RWI_TRY(check_size(size));
    if (count > 0)
        RWI_REQUIRE(values);
    for (size_t i = 0; i < count; i++)
        RWI_TRY(check_member(values[i], size));
    rwi_feistel_kernel kernel;
    RWI_TRY(rwi_feistel_select(&kernel));
    rwi_permute(kernel, key, size, values, count);
    return RW_OK;
}

rw_status rw_permutation_find(rw_key key, uint64_t size, uint64_t value, uint64_t *entry)
{
    RWI_REQUIRE(entry);
    RWI_TRY(check_size(size));
    RWI_TRY(check_member(value, size));
    rwi_feistel network = make_network(key, size);
    uint32_t low = (uint32_t)value & network.low_mask, high = (uint32_t)(value >> network.low_bits);
    do {
        for (int round = RWI_FEISTEL_ROUNDS - 2; round >= 0; round -= 2) {
            low = (low - rwi_feistel_mix(high, network.keys[round + 1])) & network.low_mask;
            high = (high - rwi_feistel_mix(low, network.keys[round])) & network.high_mask;
        }
        *entry = (uint64_t)high << network.low_bits | low;
    } while (*entry >= size);
    return RW_OK;
}
