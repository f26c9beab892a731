/* A tree sum's buffers and additions, on the host or through the caller's device. */
#include "base/memory.h"
#include "comm/tree_sum.h"

#include <string.h>

#define BLOCK_ALIGNMENT 64
#define MOST_SPARE_BYTES ((size_t)64 << 20)

void rwi_tree_sum_release(rw_tree_sum *sum, rwi_block *block)
{
    const rw_allocator *allocator = &sum->device.allocator;
    if (block->memory)
        allocator->release(allocator->context, block->memory, block->bytes);
    *block = (rwi_block){NULL, 0};
}

rw_status rwi_tree_sum_reserve(rw_tree_sum *sum, rwi_block *block, size_t bytes)
{
    if (block->memory && bytes <= block->bytes)
        return RW_OK;
    rwi_tree_sum_release(sum, block);
    const rw_allocator *allocator = &sum->device.allocator;
    bytes = RWI_MAX(bytes, 1);
    block->memory = allocator->allocate(allocator->context, bytes, BLOCK_ALIGNMENT);
    if (!block->memory)
        return rwi_fail(RW_ERR_NOMEM, "out of memory for %zu bytes of a tree sum", bytes);
    block->bytes = bytes;
    return RW_OK;
}

void rwi_tree_sum_lend(rw_tree_sum *sum, rwi_block *block)
{
    rwi_block *spare = &sum->comm->link->spare, smaller = *block;
    if (!sum->device.add && block->bytes > spare->bytes && block->bytes <= MOST_SPARE_BYTES) {
        smaller = *spare;
        *spare = *block;
    }
    rwi_tree_sum_release(sum, &smaller);
    *block = (rwi_block){NULL, 0};
}

void rwi_tree_sum_borrow(rw_tree_sum *sum, rwi_block *block)
{
    if (sum->options.frees_buffers && !sum->device.add && !block->memory) {
        *block = sum->comm->link->spare;
        sum->comm->link->spare = (rwi_block){NULL, 0};
    }
}

/* -0 stands for an absent value: it is the one number that changes nothing when added, even to +0. */
static void pass_gap(const rw_tree_sum *sum, char *out, const char *left, size_t from, size_t to)
{
    size_t bytes = sum->element_bytes;
    if (left) {
        if (left != out)
            memcpy(out + from * bytes, left + from * bytes, (to - from) * bytes);
    } else if (bytes == sizeof(float)) {
        for (size_t i = from; i < to; i++)
            ((float *)out)[i] = -0.0f;
    } else if (bytes == sizeof(double)) {
        for (size_t i = from; i < to; i++)
            ((double *)out)[i] = -0.0;
    } else {
        for (size_t i = from; i < to; i++)
            ((uint16_t *)out)[i] = 0x8000;
    }
}

void rwi_tree_sum_add_leaf(rw_tree_sum *sum, char *out, const char *left, const rw_leaf_piece *pieces,
                           size_t piece_count, size_t elements)
{
    if (sum->device.add) {
        if (sum->device_failure == RW_OK && elements > 0)
            sum->device_failure =
                sum->device.add(sum->device.allocator.context, out, left, pieces, piece_count, elements);
        return;
    }
    size_t covered = 0;
    for (const rw_leaf_piece *piece = pieces; piece_count--; piece++) {
        pass_gap(sum, out, left, covered, piece->offset);
        size_t start = piece->offset * sum->element_bytes;
        (sum->element_bytes == 2 ? sum->kernels->add_narrow : sum->kernels->add)(
            out + start, left ? left + start : NULL, piece->data, piece->dtype, piece->elements);
        covered = piece->offset + piece->elements;
    }
    pass_gap(sum, out, left, covered, elements);
}

void rwi_tree_sum_add(rw_tree_sum *sum, char *out, const char *left, const char *right, size_t elements)
{
    rwi_tree_sum_add_leaf(sum, out, left, &(rw_leaf_piece){0, elements, sum->options.dtype, right}, 1,
                          elements);
}
