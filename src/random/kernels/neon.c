/* The NEON kernel, for aarch64. */
#include <arm_neon.h>

#define LANE_BYTES 16
#include "random/kernels/lanes_vector.h"
#include "random/kernels/opening.h"

RWI_PURE lane_f32 f32_fma(lane_f32 a, lane_f32 b, lane_f32 c)
{
    return vfmaq_f32(c, a, b);
}

RWI_PURE lane_f32 f32_sqrt(lane_f32 x)
{
    return vsqrtq_f32(x);
}

/* NEON's own minimum and maximum put -0 below +0, unlike the definition. */
RWI_PURE lane_f32 f32_min(lane_f32 a, lane_f32 b)
{
    return f32_select(a < b, a, b);
}

RWI_PURE lane_f32 f32_max(lane_f32 a, lane_f32 b)
{
    return f32_select(a > b, a, b);
}

RWI_PURE bool mask32_any(lane_mask32 mask)
{
    return vmaxvq_u32((uint32x4_t)mask) != 0;
}

RWI_PURE void u32_split_pairs(lane_u32 first, lane_u32 second, lane_u32 *even, lane_u32 *odd)
{
    *even = vuzp1q_u32(first, second);
    *odd = vuzp2q_u32(first, second);
}

RWI_PURE void f32_join_pairs(lane_f32 even, lane_f32 odd, lane_f32 *first, lane_f32 *second)
{
    *first = vzip1q_f32(even, odd);
    *second = vzip2q_f32(even, odd);
}

RWI_PURE lane_f64 f64_fma(lane_f64 a, lane_f64 b, lane_f64 c)
{
    return vfmaq_f64(c, a, b);
}

RWI_PURE lane_f64 f64_sqrt(lane_f64 x)
{
    return vsqrtq_f64(x);
}

RWI_PURE lane_f64 f64_min(lane_f64 a, lane_f64 b)
{
    return f64_select(a < b, a, b);
}

RWI_PURE lane_f64 f64_max(lane_f64 a, lane_f64 b)
{
    return f64_select(a > b, a, b);
}

RWI_PURE bool mask64_any(lane_mask64 mask)
{
    return vmaxvq_u32((uint32x4_t)mask) != 0;
}

RWI_PURE void u64_split_pairs(lane_u64 first, lane_u64 second, lane_u64 *even, lane_u64 *odd)
{
    *even = vuzp1q_u64(first, second);
    *odd = vuzp2q_u64(first, second);
}

RWI_PURE void f64_join_pairs(lane_f64 even, lane_f64 odd, lane_f64 *first, lane_f64 *second)
{
    *first = vzip1q_f64(even, odd);
    *second = vzip2q_f64(even, odd);
}

RWI_PURE lane_u32 u32_load_16(const unsigned char *from)
{
    return vmovl_u16(vreinterpret_u16_u8(vld1_u8(from)));
}

RWI_PURE lane_u64 u64_load_16(const unsigned char *from)
{
    uint16_t values[2];
    memcpy(values, from, sizeof values);
    return (lane_u64){values[0], values[1]};
}

RWI_PURE void u32_store_16(unsigned char *to, lane_u32 words)
{
    vst1_u8(to, vreinterpret_u8_u16(vmovn_u32(words)));
}

RWI_PURE lane_f32 f32_load_float16(const unsigned char *from)
{
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
}

RWI_PURE void f32_store_float16(unsigned char *to, lane_f32 x)
{
    vst1_u8(to, vreinterpret_u8_f16(vcvt_f16_f32(x)));
}

#include "random/kernels/loops.h"

/* Groups of four blocks in flight. */
#define GROUPS 4
#define FOR_EACH_GROUP(group) RWI_UNROLL for (size_t group = 0; (group) < GROUPS; (group)++)

typedef struct products {
    uint32x4_t high, low;
} products;

RWI_PURE products multiply(uint32x4_t words, uint32_t factor)
{
    uint32x4_t first = vreinterpretq_u32_u64(vmull_n_u32(vget_low_u32(words), factor));
    uint32x4_t second = vreinterpretq_u32_u64(vmull_high_n_u32(words, factor));
    return (products){vuzp2q_u32(first, second), vuzp1q_u32(first, second)};
}

static void philox(rw_key key, uint32_t high, const uint32_t *low, size_t count, unsigned char *stream)
{
    const rwi_round_keys keys = rwi_round_keys_of(key, high);
    for (size_t i = 0; i < count; i += 4 * GROUPS) {
        uint32x4x4_t state[GROUPS];
        FOR_EACH_GROUP(g)
        {
            products p0 = multiply(vld1q_u32(low + i + 4 * g), RWI_PHILOX_M0);
            products p1 = multiply(p0.high ^ keys.k1[0], RWI_PHILOX_M1);
            state[g] = (uint32x4x4_t){{p1.high ^ keys.k0[1], p1.low, p0.low ^ keys.k1[1], vdupq_n_u32(0)}};
        }
        RWI_UNROLL
        for (int round = 2; round < RWI_PHILOX_ROUNDS; round++) {
            FOR_EACH_GROUP(g)
            {
                const uint32x4_t *c = state[g].val;
                products p0 = multiply(c[0], RWI_PHILOX_M0), p1 = multiply(c[2], RWI_PHILOX_M1);
                state[g] = (uint32x4x4_t){
                    {p1.high ^ (c[1] ^ keys.k0[round]), p1.low, p0.high ^ (c[3] ^ keys.k1[round]), p0.low}};
            }
        }
        FOR_EACH_GROUP(g)
        {
            vst4q_u32((uint32_t *)(void *)(stream + 16 * (i + 4 * g)), state[g]);
        }
    }
}

const rwi_kernel rwi_random_neon = {philox, transform};
