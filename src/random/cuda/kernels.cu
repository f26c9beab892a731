/* The draws on a GPU. A thread takes chunks that are aligned on the global index, so each begins on a block
 * of the stream. The arithmetic is the CPU's own, from the headers below. */
#include "cuda/chunk.h"
#include "mesh/cuda/locate.h"
#include "random/cuda/jobs.h"
#include "random/transform_scalar.h"

#include "random/transform32.h"

/* A constant in each kernel. */
typedef struct form {
    rwi_distribution distribution;
    rw_dtype dtype;
    int bytes, stream_bytes, chunk;
    bool is_unit; /* A narrow uniform on [0, 1), which needs no scaling or clamping. */
} form;

RWI_DEVICE rw_key load_key(uint64_t address)
{
    rw_key key;
    RWI_UNROLLED
    for (unsigned i = 0; i < 4; i++)
        key.words[i] = RWI_AT(const uint32_t, address + 4 * i);
    return key;
}

RWI_DEVICE uint64_t narrow(float value, rw_dtype dtype)
{
    if (dtype == RW_FLOAT32)
        return f32_bits(value);
    return dtype == RW_FLOAT16 ? rwi_device_to_float16(value) : rwi_device_to_bfloat16(value);
}

RWI_DEVICE float widen(uint64_t bits, rw_dtype dtype)
{
    if (dtype == RW_FLOAT32)
        return f32_from_bits((uint32_t)bits);
    return dtype == RW_FLOAT16 ? rwi_device_from_float16((uint16_t)bits)
                               : f32_from_bits((uint32_t)bits << 16);
}

/* Element `i` of a chunk of a narrow float type, given the chunk's stream and the element's input. */
RWI_DEVICE float value32(const rwi_draw *draw, const rwi_constants32 *k, form f, const uint32_t *words, int i,
                         uint64_t input)
{
    if (f.distribution == RWI_DROPOUT)
        return rwi_dropout32(widen(input, f.dtype), (uint32_t)rwi_unpack(words, i, 2),
                             (uint32_t)draw->threshold, k->scale);
    if (f.is_unit)
        return rwi_toward_zero32(rwi_unit32(words[i]), f.dtype);
    if (f.distribution == RWI_UNIFORM)
        return rwi_toward_zero32(rwi_scale_and_clamp32(k, rwi_unit32(words[i])), f.dtype);
    float w = rwi_truncated_w32(k, words[i]), gain = rwi_centre_gain32(w);
    if (rwi_in_tail32(w))
        gain = rwi_gain32(w, gain);
    return rwi_scale_and_clamp32(k, rwi_truncated_v32(k, words[i]) * gain);
}

RWI_DEVICE double value64(const rwi_draw *draw, form f, uint64_t word, uint64_t input)
{
    if (f.distribution == RWI_DROPOUT)
        return rwi_dropout64(f64_from_bits(input), word, draw->threshold, draw->affine.scale);
    if (f.distribution == RWI_UNIFORM)
        return rwi_scale_and_clamp64(&draw->affine, rwi_unit64(word));
    double w = rwi_truncated_w64(&draw->cells, word);
    return rwi_scale_and_clamp64(&draw->affine,
                                 rwi_truncated_v64(&draw->cells, word) * rwi_gain64(w, rwi_centre_gain64(w)));
}

RWI_DEVICE void normal_pair(const rwi_draw *draw, const rwi_constants32 *k, form f, const uint32_t *words,
                            int i, uint64_t *elements)
{
    if (f.dtype == RW_FLOAT64) {
        double even, odd;
        rwi_normal_pair64(rwi_unpack(words, i, 8), rwi_unpack(words, i + 1, 8), &even, &odd);
        elements[i] = f64_bits(rwi_scale64(&draw->affine, even));
        elements[i + 1] = f64_bits(rwi_scale64(&draw->affine, odd));
    } else {
        float even, odd;
        rwi_normal_pair32(words[i], words[i + 1], &even, &odd);
        elements[i] = narrow(rwi_scale32(k, even), f.dtype);
        elements[i + 1] = narrow(rwi_scale32(k, odd), f.dtype);
    }
}

RWI_DEVICE uint64_t far_tail_element(const rwi_draw *draw, form f, rw_key key, uint64_t index)
{
    const bool wide = f.dtype == RW_FLOAT64;
    rwi_block block = rwi_philox(key, index / (wide ? 2 : 4));
    uint64_t word = index & (wide ? 1 : 2) ? rwi_unpack(block.words, 1, 8) : rwi_unpack(block.words, 0, 8);
    if (!draw->far_tail.negative)
        word = ~word;
    if (!wide)
        word = (uint32_t)(word >> (index % 2 * 32));
    double y = rwi_scale_and_clamp64(&draw->affine,
                                     rwi_far_tail_value(&draw->far_tail, word, wide ? 0x1p-64 : 0x1p-32));
    return wide ? f64_bits(y) : narrow((float)y, f.dtype);
}

/* Makes chunk `number` of the global tensor. For dropout, `elements` arrives holding the input. */
RWI_DEVICE void make_chunk(const rwi_draw *draw, const rwi_constants32 *k, form f, rw_key key,
                           uint64_t number, uint64_t *elements)
{
    if (f.distribution == RWI_FAR_TAIL) {
        elements[0] = far_tail_element(draw, f, key, number);
        return;
    }
    const int blocks = f.chunk * f.stream_bytes / 16;
    uint32_t words[16];
    RWI_UNROLLED
    for (int b = 0; b < blocks; b++) {
        rwi_block block = rwi_philox(key, number * (uint64_t)blocks + (uint64_t)b);
        RWI_UNROLLED
        for (int i = 0; i < 4; i++)
            words[4 * b + i] = block.words[i];
    }
    RWI_UNROLLED
    for (int i = 0; i < f.chunk; i++) {
        if (f.distribution == RWI_BITS)
            elements[i] = rwi_unpack(words, i, f.bytes);
        else if (f.distribution == RWI_BERNOULLI)
            elements[i] = words[i] < draw->threshold ? draw->one : 0;
        else if (f.distribution == RWI_INTEGERS)
            elements[i] = draw->min + rwi_integer_up_to(draw->span, rwi_unpack(words, 2 * i, 8),
                                                        rwi_unpack(words, 2 * i + 1, 8));
        else if (f.distribution != RWI_NORMAL && f.dtype == RW_FLOAT64)
            elements[i] = f64_bits(value64(draw, f, rwi_unpack(words, i, f.stream_bytes), elements[i]));
        else if (f.distribution != RWI_NORMAL)
            elements[i] = narrow(value32(draw, k, f, words, i, elements[i]), f.dtype);
        else if (i % 2 == 0)
            normal_pair(draw, k, f, words, i, elements);
    }
}

RWI_DEVICE void draw_box(const rwi_draw_job *job, form f)
{
    const rwi_box *box = &job->box;
    const rwi_constants32 k = rwi_constants32_of(&job->draw);
    const uint64_t chunk = (uint64_t)f.chunk;
    for (uint64_t thread = rwi_first_thread(); thread < box->threads; thread += rwi_grid_threads()) {
        rwi_box_place place = rwi_box_locate(box, thread);
        rw_key key = job->device_key ? load_key(job->device_key) : job->key;
        if (job->row_ids)
            key = rwi_fold(key, RWI_AT(const uint64_t, job->row_ids + 8 * (uint64_t)place.at[RWI_ROW_NUMBER]),
                           RWI_FOLD_NUMBER_TAG);
        const rwi_row out = {job->out + (uint64_t)(place.at[RWI_OUT_OFFSET] * f.bytes),
                             box->out_step * f.bytes, box->row_length};
        const rwi_row in = {job->in + (uint64_t)(place.at[RWI_IN_OFFSET] * f.bytes), box->in_step * f.bytes,
                            box->row_length};
        const uint64_t first = (uint64_t)place.at[RWI_GLOBAL_INDEX], end = first + (uint64_t)box->row_length;
        for (uint64_t number = first / chunk + place.lane; number * chunk < end; number += box->lanes.value) {
            uint64_t elements[RWI_MAX_CHUNK] = {0};
            int64_t offset = (int64_t)(number * chunk - first);
            if (f.distribution == RWI_DROPOUT)
                rwi_load_chunk(in, offset, f.chunk, f.bytes, elements);
            make_chunk(&job->draw, &k, f, key, number, elements);
            rwi_store_chunk(out, offset, f.chunk, f.bytes, elements);
        }
    }
}

RWI_DEVICE void run_job(const rwi_draw_job *job, form f)
{
    const rwi_affine *affine = &job->draw.affine;
    if (f.distribution == RWI_UNIFORM && f.dtype != RW_FLOAT64 && affine->shift == 0 && affine->scale == 1) {
        f.is_unit = true;
        draw_box(job, f);
    } else {
        draw_box(job, f);
    }
}

#define DEFINE_KERNEL(name, distribution, dtype, bytes, stream_bytes, chunk)                                 \
    RWI_KERNEL(name, rwi_draw_job)                                                                           \
    {                                                                                                        \
        const form f = {distribution, (rw_dtype)(dtype), bytes, stream_bytes, chunk, false};                 \
        run_job(&job, f);                                                                                    \
    }
RWI_DRAW_KERNELS(DEFINE_KERNEL)

RWI_KERNEL(rwi_fold_key, rwi_fold_job)
{
    if (rwi_first_thread() != 0)
        return;
    rw_key key = rwi_fold(load_key(job.in), job.number, RWI_FOLD_NUMBER_TAG);
    RWI_UNROLLED
    for (unsigned i = 0; i < 4; i++)
        RWI_AT(uint32_t, job.out + 4 * i) = key.words[i];
}
