/* The loops of every kernel, over its lane layer. Besides the arithmetic, a layer gives LANES32 and LANES64,
 * loads and stores of the 16-bit types, and the splitting and joining of pairs. */
#ifndef RWI_RANDOM_KERNELS_LOOPS_H
#define RWI_RANDOM_KERNELS_LOOPS_H

#include "random/kernel.h"
#include "random/transform32.h"
#include "random/transform64.h"

#include <string.h>

/* A step works on several vectors at once, which hides the latency of the long polynomials. */
#define WAYS (LANES32 == 8 ? 8 : 4)
#define STEP32 ((size_t)WAYS * LANES32)
#define STEP64 ((size_t)WAYS * LANES64)
#define FOR_EACH_WAY(way) RWI_UNROLL for (size_t way = 0; (way) < WAYS; (way)++)

/* Local copies, which the stores of a step cannot alias. */
typedef struct constants {
    rwi_constants32 f32;
    rwi_draw draw;
} constants;

/* Transforms one step's elements, whatever `at.count` is. */
typedef void (*step_function)(const constants *k, rw_dtype dtype, rwi_piece at);

RWI_PURE size_t bytes_of(rw_dtype dtype)
{
    return dtype == RW_FLOAT64 ? 8 : dtype == RW_FLOAT32 ? 4 : dtype == RW_UINT8 ? 1 : 2;
}

RWI_PURE lane_u32 load_words32(const unsigned char *from, size_t way)
{
    lane_u32 words;
    memcpy(&words, from + way * sizeof words, sizeof words);
    return words;
}

RWI_PURE lane_u64 load_words64(const unsigned char *from, size_t way)
{
    lane_u64 words;
    memcpy(&words, from + way * sizeof words, sizeof words);
    return words;
}

RWI_PURE lane_f32 load32(const unsigned char *from, size_t way, rw_dtype dtype)
{
    if (dtype == RW_FLOAT32)
        return f32_from_bits(load_words32(from, way));
    from += way * 2 * LANES32;
    return dtype == RW_FLOAT16 ? f32_load_float16(from) : f32_from_bits(u32_load_16(from) << 16);
}

/* rwi_float_to_bfloat16() for results of arithmetic, whose NaNs are quiet already. */
RWI_PURE lane_u32 round_to_bfloat16(lane_f32 x)
{
    lane_u32 bits = f32_bits(x);
    lane_f32 rounded = f32_from_bits(bits + 0x7FFFu + (bits >> 16 & 1u));
    return f32_bits(f32_select(x == x, rounded, x)) >> 16; /* NOLINT(misc-redundant-expression) */
}

/* Rounds to nearest. */
RWI_PURE void store32(unsigned char *to, size_t way, rw_dtype dtype, lane_f32 x)
{
    to += way * bytes_of(dtype) * LANES32;
    if (dtype == RW_FLOAT32)
        memcpy(to, &x, sizeof x);
    else if (dtype == RW_FLOAT16)
        f32_store_float16(to, x);
    else
        u32_store_16(to, round_to_bfloat16(x));
}

RWI_PURE void store64(unsigned char *to, size_t way, lane_f64 x)
{
    memcpy(to + way * sizeof x, &x, sizeof x);
}

RWI_PURE void bits_step(const constants *k, rw_dtype dtype, rwi_piece at)
{
    (void)k, (void)dtype;
    FOR_EACH_WAY(way)
    {
        store32(at.out, way, RW_FLOAT32, load32(at.stream, way, RW_FLOAT32));
    }
}

RWI_PURE void unit32_step(const constants *k, rw_dtype dtype, rwi_piece at)
{
    (void)k;
    FOR_EACH_WAY(way)
    {
        store32(at.out, way, dtype, rwi_toward_zero32(rwi_unit32(load_words32(at.stream, way)), dtype));
    }
}

RWI_PURE void uniform32_step(const constants *k, rw_dtype dtype, rwi_piece at)
{
    FOR_EACH_WAY(way)
    {
        lane_f32 y = rwi_scale_and_clamp32(&k->f32, rwi_unit32(load_words32(at.stream, way)));
        store32(at.out, way, dtype, rwi_toward_zero32(y, dtype));
    }
}

RWI_PURE void normal32_step(const constants *k, rw_dtype dtype, rwi_piece at)
{
    lane_f32 y[WAYS];
    RWI_UNROLL
    for (size_t way = 0; way < WAYS; way += 2) {
        lane_u32 radius, angle;
        lane_f32 even, odd;
        u32_split_pairs(load_words32(at.stream, way), load_words32(at.stream, way + 1), &radius, &angle);
        rwi_normal_pair32(radius, angle, &even, &odd);
        f32_join_pairs(rwi_scale32(&k->f32, even), rwi_scale32(&k->f32, odd), &y[way], &y[way + 1]);
    }
    FOR_EACH_WAY(way)
    {
        store32(at.out, way, dtype, y[way]);
    }
}

RWI_PURE void truncated32_step(const constants *k, rw_dtype dtype, rwi_piece at)
{
    lane_f32 w[WAYS], gain[WAYS], greatest = f32_all(0);
    FOR_EACH_WAY(way)
    {
        w[way] = rwi_truncated_w32(&k->f32, load_words32(at.stream, way));
        gain[way] = rwi_centre_gain32(w[way]);
        greatest = f32_max(greatest, w[way]);
    }
    if (__builtin_expect(mask32_any(rwi_in_tail32(greatest)), 0)) {
        FOR_EACH_WAY(way)
        {
            gain[way] = rwi_gain32(w[way], gain[way]);
        }
    }
    FOR_EACH_WAY(way)
    {
        lane_f32 x = rwi_truncated_v32(&k->f32, load_words32(at.stream, way)) * gain[way];
        store32(at.out, way, dtype, rwi_scale_and_clamp32(&k->f32, x));
    }
}

RWI_PURE void dropout32_step(const constants *k, rw_dtype dtype, rwi_piece at)
{
    FOR_EACH_WAY(way)
    {
        lane_u32 value = u32_load_16(at.stream + way * 2 * LANES32);
        lane_f32 y =
            rwi_dropout32(load32(at.in, way, dtype), value, (uint32_t)k->draw.threshold, k->f32.scale);
        store32(at.out, way, dtype, y);
    }
}

RWI_PURE void uniform64_step(const constants *k, rw_dtype dtype, rwi_piece at)
{
    (void)dtype;
    FOR_EACH_WAY(way)
    {
        store64(at.out, way,
                rwi_scale_and_clamp64(&k->draw.affine, rwi_unit64(load_words64(at.stream, way))));
    }
}

RWI_PURE void normal64_step(const constants *k, rw_dtype dtype, rwi_piece at)
{
    (void)dtype;
    lane_f64 y[WAYS];
    RWI_UNROLL
    for (size_t way = 0; way < WAYS; way += 2) {
        lane_u64 radius, angle;
        lane_f64 even, odd;
        u64_split_pairs(load_words64(at.stream, way), load_words64(at.stream, way + 1), &radius, &angle);
        rwi_normal_pair64(radius, angle, &even, &odd);
        f64_join_pairs(rwi_scale64(&k->draw.affine, even), rwi_scale64(&k->draw.affine, odd), &y[way],
                       &y[way + 1]);
    }
    FOR_EACH_WAY(way)
    {
        store64(at.out, way, y[way]);
    }
}

RWI_PURE void truncated64_step(const constants *k, rw_dtype dtype, rwi_piece at)
{
    (void)dtype;
    lane_f64 w[WAYS], gain[WAYS];
    FOR_EACH_WAY(way)
    {
        w[way] = rwi_truncated_w64(&k->draw.cells, load_words64(at.stream, way));
        gain[way] = rwi_centre_gain64(w[way]);
    }
    FOR_EACH_WAY(way)
    {
        lane_f64 x =
            rwi_truncated_v64(&k->draw.cells, load_words64(at.stream, way)) * rwi_gain64(w[way], gain[way]);
        store64(at.out, way, rwi_scale_and_clamp64(&k->draw.affine, x));
    }
}

RWI_PURE void dropout64_step(const constants *k, rw_dtype dtype, rwi_piece at)
{
    (void)dtype;
    FOR_EACH_WAY(way)
    {
        lane_f64 x = f64_from_bits(load_words64(at.in, way));
        lane_u64 value = u64_load_16(at.stream + way * 2 * LANES64);
        store64(at.out, way, rwi_dropout64(x, value, k->draw.threshold, f64_all(k->draw.affine.scale)));
    }
}

/* Only the width of `dtype` matters. The compiler vectorises this by itself. */
RWI_PURE void bernoulli_step(const constants *k, rw_dtype dtype, rwi_piece at)
{
    const unsigned char *restrict stream = at.stream;
    unsigned char *restrict out = at.out;
    uint32_t last_true = (uint32_t)(k->draw.threshold - 1);
    uint64_t one = k->draw.threshold ? k->draw.one : 0;
#pragma GCC unroll 1
    for (size_t i = 0; i < STEP32; i++) {
        uint32_t word;
        memcpy(&word, stream + i * sizeof word, sizeof word);
        uint64_t wide = word <= last_true ? one : 0;
        uint32_t word32 = word <= last_true ? (uint32_t)one : 0;
        uint16_t word16 = (uint16_t)word32;
        if (bytes_of(dtype) == 8)
            memcpy(out + i * 8, &wide, 8);
        else if (bytes_of(dtype) == 4)
            memcpy(out + i * 4, &word32, 4);
        else if (bytes_of(dtype) == 2)
            memcpy(out + i * 2, &word16, 2);
        else
            out[i] = (unsigned char)word32;
    }
}

/* Runs `step` over the pieces. Everything after `count` is a constant in each use. */
RWI_PURE void run_steps(const rwi_draw *draw, const rwi_piece *pieces, size_t count, step_function step,
                        rw_dtype dtype, size_t step_elements, size_t stream_bytes)
{
    const constants k = {rwi_constants32_of(draw), *draw};
    const size_t step_bytes = step_elements * bytes_of(dtype);
    const bool has_input = stream_bytes == 2;
    unsigned char last[STEP32 * sizeof(double)];
    for (size_t i = 0; i < count; i++) {
        rwi_piece at = pieces[i];
        /* Bits of every width are copied as bytes. */
        if (stream_bytes == 1)
            at.count *= k.draw.element_bytes;
        for (; at.count >= step_elements; at.count -= step_elements) {
            step(&k, dtype, at);
            at.stream += step_elements * stream_bytes;
            at.in += has_input ? step_bytes : 0;
            at.out += step_bytes;
        }
        if (__builtin_expect(at.count == 0, 1))
            continue;
        if (has_input) {
            memset(last, 0, step_bytes);
            memcpy(last, at.in, at.count * bytes_of(dtype));
        }
        step(&k, dtype, (rwi_piece){at.stream, last, last, at.count});
        memcpy(at.out, last, at.count * bytes_of(dtype));
    }
}

RWI_PURE void run_narrow(const rwi_draw *draw, const rwi_piece *pieces, size_t count, step_function step,
                         size_t stream_bytes)
{
    if (draw->dtype == RW_FLOAT32)
        run_steps(draw, pieces, count, step, RW_FLOAT32, STEP32, stream_bytes);
    else if (draw->dtype == RW_BFLOAT16)
        run_steps(draw, pieces, count, step, RW_BFLOAT16, STEP32, stream_bytes);
    else
        run_steps(draw, pieces, count, step, RW_FLOAT16, STEP32, stream_bytes);
}

static void run_bits(const rwi_draw *draw, const rwi_piece *pieces, size_t count)
{
    run_steps(draw, pieces, count, bits_step, RW_UINT8, 4 * STEP32, 1);
}

static void run_uniform(const rwi_draw *draw, const rwi_piece *pieces, size_t count)
{
    if (draw->dtype == RW_FLOAT64)
        run_steps(draw, pieces, count, uniform64_step, RW_FLOAT64, STEP64, 8);
    else if (draw->affine.shift == 0 && draw->affine.scale == 1)
        run_narrow(draw, pieces, count, unit32_step, 4);
    else
        run_narrow(draw, pieces, count, uniform32_step, 4);
}

static void run_normal(const rwi_draw *draw, const rwi_piece *pieces, size_t count)
{
    if (draw->dtype == RW_FLOAT64)
        run_steps(draw, pieces, count, normal64_step, RW_FLOAT64, STEP64, 8);
    else
        run_narrow(draw, pieces, count, normal32_step, 4);
}

static void run_truncated(const rwi_draw *draw, const rwi_piece *pieces, size_t count)
{
    if (draw->dtype == RW_FLOAT64)
        run_steps(draw, pieces, count, truncated64_step, RW_FLOAT64, STEP64, 8);
    else
        run_narrow(draw, pieces, count, truncated32_step, 4);
}

static void run_bernoulli(const rwi_draw *draw, const rwi_piece *pieces, size_t count)
{
    if (draw->element_bytes == 8)
        run_steps(draw, pieces, count, bernoulli_step, RW_FLOAT64, STEP32, 4);
    else if (draw->element_bytes == 4)
        run_steps(draw, pieces, count, bernoulli_step, RW_FLOAT32, STEP32, 4);
    else if (draw->element_bytes == 2)
        run_steps(draw, pieces, count, bernoulli_step, RW_FLOAT16, STEP32, 4);
    else
        run_steps(draw, pieces, count, bernoulli_step, RW_UINT8, STEP32, 4);
}

static void run_dropout(const rwi_draw *draw, const rwi_piece *pieces, size_t count)
{
    if (draw->dtype == RW_FLOAT64)
        run_steps(draw, pieces, count, dropout64_step, RW_FLOAT64, STEP64, 2);
    else
        run_narrow(draw, pieces, count, dropout32_step, 2);
}

static void transform(const rwi_draw *draw, const rwi_piece *pieces, size_t count)
{
    static void (*const runs[])(const rwi_draw *, const rwi_piece *, size_t) = {
        [RWI_BITS] = run_bits,
        [RWI_UNIFORM] = run_uniform,
        [RWI_NORMAL] = run_normal,
        [RWI_TRUNCATED] = run_truncated,
        [RWI_FAR_TAIL] = rwi_transform_scalar,
        [RWI_BERNOULLI] = run_bernoulli,
        [RWI_INTEGERS] = rwi_transform_scalar,
        [RWI_DROPOUT] = run_dropout,
    };
    runs[draw->distribution](draw, pieces, count);
}

#endif
