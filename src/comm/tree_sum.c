/* Folding one rank's leaves into whole subtrees as they arrive. */
#include "comm/tree_sum.h"

#include "base/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BLOCK_ALIGNMENT 64

rw_status rw_tree_sum_create(rw_comm *comm, rw_dtype dtype, size_t elements, rw_tree_sum **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(comm);
    if (dtype != RW_FLOAT32 && dtype != RW_FLOAT64)
        return rwi_fail(RW_ERR_INVALID, "a tree sum's result is float32 or float64, not %s",
                        rw_dtype_name(dtype));
    if (elements > PTRDIFF_MAX / rw_dtype_size(dtype))
        return rwi_fail(RW_ERR_OVERFLOW, "%zu %s elements overflow a size; sum fewer", elements,
                        rw_dtype_name(dtype));

    rw_tree_sum *sum = rwi_calloc(1, sizeof *sum);
    if (!sum)
        return RW_ERR_NOMEM;
    sum->comm = comm;
    sum->allocator = comm->link->allocator;
    sum->dtype = dtype;
    sum->elements = elements;
    sum->element_bytes = rw_dtype_size(dtype);
    *out = sum;
    return RW_OK;
}

static void release(rw_tree_sum *sum, rwi_block *block)
{
    const rw_allocator *allocator = &sum->allocator;
    if (block->memory)
        allocator->release(allocator->context, block->memory, block->bytes);
    *block = (rwi_block){NULL, 0};
}

void rw_tree_sum_destroy(rw_tree_sum *sum)
{
    if (!sum)
        return;
    for (int level = 0; level < RWI_TREE_MAX_STACK; level++)
        release(sum, &sum->levels[level]);
    for (int stage = 0; stage < sum->stage_count; stage++) {
        release(sum, &sum->stages[stage].rows);
        free(sum->stages[stage].additions);
    }
    free(sum->messages);
    free(sum);
}

rw_status rwi_tree_sum_reserve(rw_tree_sum *sum, rwi_block *block, size_t bytes)
{
    if (block->memory && bytes <= block->bytes)
        return RW_OK;
    release(sum, block);
    const rw_allocator *allocator = &sum->allocator;
    bytes = RWI_MAX(bytes, 1);
    block->memory = allocator->allocate(allocator->context, bytes, BLOCK_ALIGNMENT);
    if (!block->memory)
        return rwi_fail(RW_ERR_NOMEM, "out of memory for %zu bytes of a tree sum", bytes);
    block->bytes = bytes;
    return RW_OK;
}

/* Keeps the first failure, so that finishing can tell the other ranks. */
static rw_status remember(rw_tree_sum *sum, rw_status status)
{
    if (status != RW_OK && sum->failure == RW_OK) {
        sum->failure = status;
        snprintf(sum->failure_message, sizeof sum->failure_message, "%s", rw_last_error());
    }
    return status;
}

static rw_status begin(rw_tree_sum *sum, rw_leaf_range leaves, void *result)
{
    if (!result)
        return rwi_fail(RW_ERR_INVALID, "a tree sum's result is NULL");
    if (leaves.total < 1 || leaves.total > RW_TREE_MAX_LEAVES)
        return rwi_fail(RW_ERR_INVALID, "a tree sum of %" PRId64 " leaves; it takes 1 to %" PRId64,
                        leaves.total, RW_TREE_MAX_LEAVES);
    if (leaves.first < 0 || leaves.count < 0 || leaves.first > leaves.total - leaves.count)
        return rwi_fail(RW_ERR_INVALID,
                        "%" PRId64 " leaves from number %" PRId64 " do not lie among %" PRId64, leaves.count,
                        leaves.first, leaves.total);
    RWI_TRY(rwi_comm_kernels_current(&sum->kernels));
    sum->leaves = leaves;
    sum->added = 0;
    sum->stack.total = leaves.total;
    sum->stack.depth = 0;
    sum->result = result;
    return RW_OK;
}

rw_status rw_tree_sum_begin(rw_tree_sum *sum, rw_leaf_range leaves, void *result)
{
    RWI_REQUIRE(sum);
    sum->failure = RW_OK;
    sum->result = NULL;
    return remember(sum, begin(sum, leaves, result));
}

static rw_status check_begun(const rw_tree_sum *sum)
{
    if (sum->failure != RW_OK)
        return rwi_fail(sum->failure, "%s", sum->failure_message);
    if (!sum->result)
        return rwi_fail(RW_ERR_STATE, "the tree sum has not begun; call rw_tree_sum_begin() first");
    return RW_OK;
}

static rw_status check_leaf(const rw_tree_sum *sum, const rw_leaf_piece *pieces, size_t piece_count)
{
    RWI_TRY(check_begun(sum));
    if (sum->added == sum->leaves.count)
        return rwi_fail(RW_ERR_STATE, "this rank has added all %" PRId64 " of its leaves already",
                        sum->added);
    if (piece_count && !pieces)
        return rwi_fail(RW_ERR_INVALID, "a leaf's pieces are NULL");
    size_t covered = 0;
    for (size_t i = 0; i < piece_count; i++) {
        const rw_leaf_piece *piece = &pieces[i];
        bool widens = sum->dtype == RW_FLOAT32 && (piece->dtype == RW_FLOAT16 || piece->dtype == RW_BFLOAT16);
        if (piece->dtype != sum->dtype && !widens)
            return rwi_fail(RW_ERR_INVALID, "a leaf of %s cannot join a sum of %s",
                            rw_dtype_name(piece->dtype), rw_dtype_name(sum->dtype));
        if (piece->offset < covered || !rwi_add_fits(piece->offset, piece->elements, &covered) ||
            covered > sum->elements || (piece->elements && !piece->data))
            return rwi_fail(RW_ERR_INVALID,
                            "piece %zu, of %zu elements at %zu, is NULL, out of order or past the leaf's %zu",
                            i, piece->elements, piece->offset, sum->elements);
    }
    return RW_OK;
}

static rw_status level_memory(rw_tree_sum *sum, int level, char **memory)
{
    if (level > 0)
        RWI_TRY(rwi_tree_sum_reserve(sum, &sum->levels[level], sum->elements * sum->element_bytes));
    *memory = level > 0 ? sum->levels[level].memory : sum->result;
    return RW_OK;
}

/* -0 stands for an absent value: it is the one number that changes nothing when added, even to +0. */
static void pass_gap(const rw_tree_sum *sum, char *out, const char *left, size_t from, size_t to)
{
    if (!left && sum->dtype == RW_FLOAT32) {
        for (size_t i = from; i < to; i++)
            ((float *)out)[i] = -0.0f;
    } else if (!left) {
        for (size_t i = from; i < to; i++)
            ((double *)out)[i] = -0.0;
    } else if (left != out) {
        size_t start = from * sum->element_bytes;
        memcpy(out + start, left + start, (to - from) * sum->element_bytes);
    }
}

/* out = left + the leaf, or the leaf alone for a NULL `left`. */
static void add_leaf(const rw_tree_sum *sum, char *out, const char *left, const rw_leaf_piece *pieces,
                     size_t piece_count)
{
    size_t covered = 0;
    for (const rw_leaf_piece *piece = pieces; piece_count--; piece++) {
        pass_gap(sum, out, left, covered, piece->offset);
        size_t start = piece->offset * sum->element_bytes;
        sum->kernels->add(out + start, left ? left + start : NULL, piece->data, piece->dtype,
                          piece->elements);
        covered = piece->offset + piece->elements;
    }
    pass_gap(sum, out, left, covered, sum->elements);
}

/* With `borrow`, the leaf is one whole piece of the sum's type that stays put until the end. */
static rw_status fold_leaf(rw_tree_sum *sum, const rw_leaf_piece *pieces, size_t piece_count, bool borrow)
{
    RWI_TRY(check_leaf(sum, pieces, piece_count));
    int additions = rwi_tree_push(&sum->stack, sum->leaves.first + sum->added++, 1);
    int bottom = sum->stack.depth - 1;
    if (borrow && additions == 0) {
        sum->values[bottom] = pieces->data;
        return RW_OK;
    }

    int level = additions ? bottom + additions - 1 : bottom;
    char *out;
    RWI_TRY(level_memory(sum, level, &out));
    add_leaf(sum, out, additions ? sum->values[level] : NULL, pieces, piece_count);
    while (level > bottom) {
        const char *right = out;
        RWI_TRY(level_memory(sum, --level, &out));
        sum->kernels->add(out, sum->values[level], right, sum->dtype, sum->elements);
    }
    sum->values[bottom] = out;
    return RW_OK;
}

rw_status rw_tree_sum_add_pieces(rw_tree_sum *sum, const rw_leaf_piece *pieces, size_t piece_count)
{
    RWI_REQUIRE(sum);
    return remember(sum, fold_leaf(sum, pieces, piece_count, false));
}

rw_status rw_tree_sum_add(rw_tree_sum *sum, rw_dtype dtype, const void *leaf)
{
    RWI_REQUIRE(sum);
    return rw_tree_sum_add_pieces(sum, &(rw_leaf_piece){0, sum->elements, dtype, leaf}, leaf != NULL);
}

rw_status rw_tree_sum_finish(rw_tree_sum *sum)
{
    RWI_REQUIRE(sum);
    rw_status status = check_begun(sum);
    if (status == RW_OK && sum->added < sum->leaves.count)
        status =
            rwi_fail(RW_ERR_STATE, "only %" PRId64 " of this rank's %" PRId64 " leaves were added; add each",
                     sum->added, sum->leaves.count);
    status = rwi_tree_sum_exchange(sum, status);
    sum->result = NULL;
    sum->failure = RW_OK;
    return status;
}

rw_status rw_tree_sum_reduce(rw_tree_sum *sum, rw_leaf_range leaves, const void *const *data, void *result)
{
    RWI_REQUIRE(sum);
    rw_status status = rw_tree_sum_begin(sum, leaves, result);
    if (status == RW_OK && leaves.count > 0 && !data)
        status = remember(sum, rwi_fail(RW_ERR_INVALID, "a tree sum's leaves are NULL"));
    for (int64_t i = 0; status == RW_OK && data && i < leaves.count; i++) {
        bool present = data[i] != NULL;
        status = remember(
            sum, fold_leaf(sum, &(rw_leaf_piece){0, sum->elements, sum->dtype, data[i]}, present, present));
    }
    return rw_tree_sum_finish(sum);
}
