/* The kernel in plain C, which every other must match bit for bit. */
#include "base/half.h"
#include "random/lanes_scalar.h"

#define LANES32 1
#define LANES64 1

RWI_PURE lane_u32 u32_load_16(const unsigned char *from)
{
    uint16_t value;
    memcpy(&value, from, sizeof value);
    return value;
}

RWI_PURE lane_u64 u64_load_16(const unsigned char *from)
{
    return u32_load_16(from);
}

RWI_PURE void u32_store_16(unsigned char *to, lane_u32 word)
{
    uint16_t value = (uint16_t)word;
    memcpy(to, &value, sizeof value);
}

RWI_PURE lane_f32 f32_load_float16(const unsigned char *from)
{
    return rwi_float16_to_float((uint16_t)u32_load_16(from));
}

RWI_PURE void f32_store_float16(unsigned char *to, lane_f32 x)
{
    u32_store_16(to, rwi_float_to_float16(x));
}

/* Splitting may reorder the pairs, as long as joining puts them back. */
RWI_PURE void u32_split_pairs(lane_u32 first, lane_u32 second, lane_u32 *even, lane_u32 *odd)
{
    *even = first;
    *odd = second;
}

RWI_PURE void f32_join_pairs(lane_f32 even, lane_f32 odd, lane_f32 *first, lane_f32 *second)
{
    *first = even;
    *second = odd;
}

RWI_PURE void u64_split_pairs(lane_u64 first, lane_u64 second, lane_u64 *even, lane_u64 *odd)
{
    *even = first;
    *odd = second;
}

RWI_PURE void f64_join_pairs(lane_f64 even, lane_f64 odd, lane_f64 *first, lane_f64 *second)
{
    *first = even;
    *second = odd;
}

#include "random/kernels/loops.h"

static void philox(rw_key key, uint32_t high, const uint32_t *low, size_t count, unsigned char *stream)
{
    for (size_t i = 0; i < count; i++) {
        rwi_block block = rwi_philox(key, (uint64_t)high << 32 | low[i]);
        memcpy(stream + i * sizeof block, &block, sizeof block);
    }
}

const rwi_kernel rwi_random_portable = {philox, transform};
