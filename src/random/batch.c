#include "random/batch.h"

#include "base/memory.h"

#include <string.h>

typedef uint32_t four_words __attribute__((vector_size(16)));

void rwi_batch_start(rwi_batch *batch, const rwi_kernel *kernel, const rwi_draw *draw, rw_key key,
                     ptrdiff_t in_step, ptrdiff_t out_step)
{
    memset(batch, 0, offsetof(rwi_batch, pieces));
    batch->kernel = kernel;
    batch->draw = draw;
    batch->key = key;
    batch->in_step = in_step;
    batch->out_step = out_step;
    batch->block_shift = 4 - (unsigned)__builtin_ctzll(draw->stream_bytes);
}

RWI_PURE void copy_each(unsigned char *to, ptrdiff_t to_step, const unsigned char *from, ptrdiff_t from_step,
                        size_t count, size_t bytes)
{
    for (ptrdiff_t i = 0; i < (ptrdiff_t)count; i++)
        memcpy(to + i * to_step, from + i * from_step, bytes);
}

static inline void copy_elements(unsigned char *to, ptrdiff_t to_step, const unsigned char *from,
                                 ptrdiff_t from_step, size_t count, size_t bytes)
{
    if (to_step == (ptrdiff_t)bytes && from_step == (ptrdiff_t)bytes && count > 2)
        memcpy(to, from, count * bytes);
    else if (bytes == 4)
        copy_each(to, to_step, from, from_step, count, 4);
    else if (bytes == 2)
        copy_each(to, to_step, from, from_step, count, 2);
    else if (bytes == 8)
        copy_each(to, to_step, from, from_step, count, 8);
    else
        copy_each(to, to_step, from, from_step, count, 1);
}

static unsigned char *staged_at(rwi_batch *batch, const rwi_piece *piece)
{
    size_t element = (size_t)(piece->stream - batch->stream) >> (4 - batch->block_shift);
    return batch->staged + element * batch->draw->element_bytes;
}

/* Transforms every block whole, in one piece, and copies out the elements that were asked for. */
static void transform_staged(rwi_batch *batch)
{
    size_t bytes = batch->draw->element_bytes;
    const rwi_piece *end = batch->pieces + batch->piece_count;
    rwi_piece all = {batch->stream, batch->staged, batch->staged, batch->block_count << batch->block_shift};
    all.count = (all.count + RWI_STEP_ELEMENTS - 1) / RWI_STEP_ELEMENTS * RWI_STEP_ELEMENTS;
    if (batch->draw->distribution == RWI_DROPOUT) {
        memset(batch->staged, 0, all.count * bytes);
        for (const rwi_piece *piece = batch->pieces; piece < end; piece++)
            copy_elements(staged_at(batch, piece), (ptrdiff_t)bytes, piece->in, batch->in_step, piece->count,
                          bytes);
    }
    batch->kernel->transform(batch->draw, &all, 1);
    for (const rwi_piece *piece = batch->pieces; piece < end; piece++)
        copy_elements(piece->out, batch->out_step, staged_at(batch, piece), (ptrdiff_t)bytes, piece->count,
                      bytes);
}

void rwi_batch_flush(rwi_batch *batch)
{
    if (batch->block_count == 0)
        return;
    memset(batch->low + batch->block_count, 0, RWI_SPARE_BLOCKS * sizeof batch->low[0]);
    batch->kernel->philox(batch->key, batch->high, batch->low, batch->block_count, batch->stream);

    ptrdiff_t bytes = (ptrdiff_t)batch->draw->element_bytes;
    bool contiguous = batch->in_step == bytes && batch->out_step == bytes;
    bool splits_pair = batch->splits_pair && batch->draw->distribution == RWI_NORMAL;
    if (contiguous && !splits_pair && batch->ragged_count <= 2)
        batch->kernel->transform(batch->draw, batch->pieces, batch->piece_count);
    else
        transform_staged(batch);
    batch->block_count = batch->piece_count = batch->ragged_count = 0;
    batch->splits_pair = false;
}

/* Writes up to seven numbers too many, which the spare blocks absorb. */
RWI_PURE void list_blocks(uint32_t *low, uint32_t first, size_t count)
{
    four_words numbers = (four_words){0, 1, 2, 3} + first;
    size_t i = 0;
    do {
        four_words next = numbers + 4;
        memcpy(low + i, &numbers, sizeof numbers);
        memcpy(low + i + 4, &next, sizeof next);
        numbers += 8;
    } while ((i += 8) < count);
}

/* Makes room for `blocks` more blocks whose numbers share the high word of `block`. */
static void make_room(rwi_batch *batch, uint64_t block, size_t blocks)
{
    if (batch->high != block >> 32 || batch->block_count + blocks > RWI_BATCH_BLOCKS)
        rwi_batch_flush(batch);
    batch->high = (uint32_t)(block >> 32);
}

void rwi_batch_add(rwi_batch *batch, uint64_t first, uint64_t length, rwi_place place)
{
    const unsigned shift = batch->block_shift;
    for (;;) {
        uint64_t block = first >> shift, skip = first - (block << shift);
        size_t blocks = RWI_MIN(((skip + length - 1) >> shift) + 1, RWI_BATCH_BLOCKS);
        blocks = RWI_MIN(blocks, (UINT64_C(1) << 32) - (uint32_t)block);
        size_t count = RWI_MIN(length, (blocks << shift) - skip);

        make_room(batch, block, blocks);
        list_blocks(batch->low + batch->block_count, (uint32_t)block, blocks);
        size_t offset = batch->block_count * sizeof(rwi_block) + skip * batch->draw->stream_bytes;
        batch->pieces[batch->piece_count++] = (rwi_piece){batch->stream + offset, place.in, place.out, count};
        batch->block_count += blocks;
        batch->ragged_count += count % RWI_STEP_ELEMENTS != 0;
        batch->splits_pair |= first & 1;
        if (count == length)
            return;
        first += count;
        length -= count;
        place.in += (ptrdiff_t)count * batch->in_step;
        place.out += (ptrdiff_t)count * batch->out_step;
    }
}

/* Runs of whole blocks need no gaps in the stream buffer, so they become one piece. */
static void append_aligned_runs(rwi_batch *batch, uint64_t first, size_t length, uint64_t stride,
                                size_t count, rwi_place place)
{
    size_t blocks = length >> batch->block_shift;
    uint32_t block = (uint32_t)(first >> batch->block_shift), step = (uint32_t)(stride >> batch->block_shift);
    uint32_t *low = batch->low + batch->block_count;
    for (size_t run = 0; run < count; run++, block += step, low += blocks)
        list_blocks(low, block, blocks);
    const unsigned char *stream = batch->stream + batch->block_count * sizeof(rwi_block);
    batch->pieces[batch->piece_count++] = (rwi_piece){stream, place.in, place.out, count * length};
    batch->block_count += count * blocks;
    batch->ragged_count += count * length % RWI_STEP_ELEMENTS != 0;
}

static void append_unaligned_runs(rwi_batch *batch, uint64_t first, size_t length, uint64_t stride,
                                  size_t count, rwi_place place)
{
    const unsigned shift = batch->block_shift;
    const size_t in_block = ((size_t)1 << shift) - 1, stream_bytes = batch->draw->stream_bytes;
    const size_t run_bytes = length * batch->draw->element_bytes;
    rwi_piece *piece = batch->pieces + batch->piece_count;
    size_t used = batch->block_count;
    batch->splits_pair |= (first | stride) & 1;
    for (size_t run = 0; run < count; run++, first += stride) {
        size_t skip = first & in_block, blocks = (skip + length + in_block) >> shift;
        list_blocks(batch->low + used, (uint32_t)(first >> shift), blocks);
        *piece++ = (rwi_piece){batch->stream + used * sizeof(rwi_block) + skip * stream_bytes,
                               place.in + run * run_bytes, place.out + run * run_bytes, length};
        used += blocks;
    }
    batch->block_count = used;
    batch->piece_count += count;
    batch->ragged_count += length % RWI_STEP_ELEMENTS ? count : 0;
}

void rwi_batch_add_runs(rwi_batch *batch, uint64_t first, uint64_t length, uint64_t stride, uint64_t count,
                        rwi_place place)
{
    const unsigned shift = batch->block_shift;
    const uint64_t in_block = (UINT64_C(1) << shift) - 1;
    const bool aligned = ((first | length | stride) & in_block) == 0;
    const uint64_t most_skipped = stride & in_block ? in_block : first & in_block;
    const uint64_t most_blocks = (most_skipped + length + in_block) >> shift;
    while (count > 0) {
        uint64_t taken = 1;
        if (count > 1 && most_blocks <= RWI_BATCH_BLOCKS / 2) {
            make_room(batch, first >> shift, most_blocks);
            taken = RWI_MIN(count, (RWI_BATCH_BLOCKS - batch->block_count) / most_blocks);
            while (taken > 1 && (first + (taken - 1) * stride + length - 1) >> shift >> 32 != batch->high)
                taken /= 2;
        }
        if (taken == 1)
            rwi_batch_add(batch, first, length, place);
        else if (aligned)
            append_aligned_runs(batch, first, length, stride, taken, place);
        else
            append_unaligned_runs(batch, first, length, stride, taken, place);
        count -= taken;
        first += taken * stride;
        place.in += taken * length * batch->draw->element_bytes;
        place.out += taken * length * batch->draw->element_bytes;
    }
}
