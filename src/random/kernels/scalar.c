/* The distributions that take one element at a time on every instruction set. */
#include "base/half.h"
#include "random/kernel.h"
#include "random/transform_scalar.h"

/* `bytes` is a constant in each use. Little-endian order makes the copy a truncation. */
RWI_PURE void integers(const rwi_draw *draw, rwi_piece piece, size_t bytes)
{
    uint64_t min = draw->min, span = draw->span;
    for (size_t i = 0; i < piece.count; i++) {
        uint64_t words[2];
        memcpy(words, piece.stream + i * sizeof words, sizeof words);
        uint64_t value = min + rwi_integer_up_to(span, words[0], words[1]);
        memcpy(piece.out + i * bytes, &value, bytes);
    }
}

static uint64_t far_tail_element(const rwi_draw *draw, uint64_t word)
{
    bool wide = draw->dtype == RW_FLOAT64;
    if (!draw->far_tail.negative)
        word ^= wide ? UINT64_MAX : UINT32_MAX;
    double x = rwi_far_tail_value(&draw->far_tail, word, wide ? 0x1p-64 : 0x1p-32);
    double y = rwi_scale_and_clamp64(&draw->affine, x);
    if (wide)
        return f64_bits(y);
    if (draw->dtype == RW_FLOAT32)
        return f32_bits((float)y);
    return draw->dtype == RW_FLOAT16 ? rwi_float_to_float16((float)y) : rwi_float_to_bfloat16((float)y);
}

static void far_tail(const rwi_draw *draw, rwi_piece piece)
{
    for (size_t i = 0; i < piece.count; i++) {
        uint64_t word = 0;
        memcpy(&word, piece.stream + i * draw->stream_bytes, draw->stream_bytes);
        uint64_t bits = far_tail_element(draw, word);
        memcpy(piece.out + i * draw->element_bytes, &bits, draw->element_bytes);
    }
}

void rwi_transform_scalar(const rwi_draw *draw, const rwi_piece *pieces, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (draw->distribution == RWI_FAR_TAIL)
            far_tail(draw, pieces[i]);
        else if (draw->element_bytes == 8)
            integers(draw, pieces[i], 8);
        else if (draw->element_bytes == 4)
            integers(draw, pieces[i], 4);
        else if (draw->element_bytes == 2)
            integers(draw, pieces[i], 2);
        else
            integers(draw, pieces[i], 1);
    }
}
