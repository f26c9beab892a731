/* Folding one rank's leaves into whole subtrees as they arrive. */
#include "comm/tree_sum.h"

#include "base/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static rw_status check_options(const rw_tree_sum_options *options)
{
    rw_dtype dtype = options->dtype;
    if (options->order != RW_SUM_TREE && options->order != RW_SUM_SERIAL)
        return rwi_fail(RW_ERR_INVALID, "there is no sum order %d; give RW_SUM_TREE or RW_SUM_SERIAL",
                        (int)options->order);
    bool rounds = options->order == RW_SUM_SERIAL && (dtype == RW_FLOAT16 || dtype == RW_BFLOAT16);
    if (dtype != RW_FLOAT32 && dtype != RW_FLOAT64 && !rounds)
        return rwi_fail(RW_ERR_INVALID, "a tree sum's result is float32 or float64, not %s",
                        rw_dtype_name(dtype));
    if (options->elements > PTRDIFF_MAX / rw_dtype_size(dtype))
        return rwi_fail(RW_ERR_OVERFLOW, "%zu %s elements overflow a size; sum fewer", options->elements,
                        rw_dtype_name(dtype));
    if (options->scatters && options->repeatable)
        return rwi_fail(RW_ERR_INVALID, "a sum that scatters is not repeatable; choose one");
    return RW_OK;
}

rw_status rw_tree_sum_create_with(rw_comm *comm, const rw_tree_sum_options *options, rw_tree_sum **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(comm);
    RWI_REQUIRE(options);
    rw_tree_sum_options opts = RW_TREE_SUM_OPTIONS_INIT;
    rw_sum_device device = {.struct_size = sizeof device, .allocator = comm->link->allocator};
    RWI_TRY(rwi_copy_options(&opts, sizeof opts, options));
    RWI_TRY(rwi_copy_options(&device, sizeof device, opts.device));
    RWI_TRY(check_options(&opts));
    if (opts.device &&
        !(device.add && device.exchange && device.allocator.allocate && device.allocator.release))
        return rwi_fail(RW_ERR_INVALID, "a sum's device lacks one of its four functions");
    opts.is_unchecked |= opts.device != NULL;
    opts.device = NULL;
    opts.round_robin |= opts.order == RW_SUM_SERIAL;

    rw_tree_sum *sum = rwi_calloc(1, sizeof *sum);
    if (!sum)
        return RW_ERR_NOMEM;
    sum->comm = comm;
    sum->options = opts;
    sum->takes_turns = opts.round_robin && comm->size > 1;
    sum->device = device;
    sum->element_bytes = rw_dtype_size(opts.dtype);
    *out = sum;
    return RW_OK;
}

rw_status rw_tree_sum_create(rw_comm *comm, rw_dtype dtype, size_t elements, rw_tree_sum **out)
{
    rw_tree_sum_options options = {.struct_size = sizeof options, .dtype = dtype, .elements = elements};
    return rw_tree_sum_create_with(comm, &options, out);
}

static void release_stacks(rw_tree_sum *sum)
{
    for (int level = 0; level < RWI_TREE_MAX_STACK; level++) {
        rwi_tree_sum_release(sum, &sum->levels[level]);
        rwi_tree_sum_release(sum, &sum->carries[level]);
    }
}

void rw_tree_sum_destroy(rw_tree_sum *sum)
{
    if (!sum)
        return;
    release_stacks(sum);
    for (int stage = 0; stage < sum->stage_count; stage++) {
        rwi_tree_sum_release(sum, &sum->stages[stage].rows);
        free(sum->stages[stage].additions);
    }
    free(sum->messages);
    free(sum);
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

/* Such sums ask no rank for its leaves, so each must hold those that it is dealt. */
static rw_status check_dealt(const rw_tree_sum *sum, rw_leaf_range leaves)
{
    int rank = sum->comm->rank, size = sum->comm->size;
    int64_t before = rwi_tree_leaves_before(leaves.total, rank, size);
    int64_t count = rwi_tree_leaves_before(leaves.total, rank + 1, size) - before;
    int64_t first = sum->options.round_robin ? rank : before;
    if (leaves.first != first || leaves.count != count)
        return rwi_fail(RW_ERR_INVALID,
                        "rank %d has %" PRId64 " leaves from number %" PRId64 ", but %s it %" PRId64
                        " from number %" PRId64,
                        rank, leaves.count, leaves.first,
                        sum->options.round_robin ? "round-robin deals" : "an even split gives", count, first);
    return RW_OK;
}

static rw_status begin(rw_tree_sum *sum, rw_leaf_range leaves, void *result)
{
    if (!result)
        return rwi_fail(RW_ERR_INVALID, "a tree sum's result is NULL");
    if (leaves.total < 1 || leaves.total > RW_TREE_MAX_LEAVES)
        return rwi_fail(RW_ERR_INVALID, "a tree sum of %" PRId64 " leaves; it takes 1 to %" PRId64,
                        leaves.total, RW_TREE_MAX_LEAVES);
    if (sum->options.round_robin || sum->options.is_unchecked)
        RWI_TRY(check_dealt(sum, leaves));
    else if (leaves.first < 0 || leaves.count < 0 || leaves.first > leaves.total - leaves.count)
        return rwi_fail(RW_ERR_INVALID,
                        "%" PRId64 " leaves from number %" PRId64 " do not lie among %" PRId64, leaves.count,
                        leaves.first, leaves.total);
    RWI_TRY(rwi_comm_kernels_current(&sum->kernels));
    sum->leaves = leaves;
    sum->added = 0;
    sum->stack.total = leaves.total;
    sum->stack.order = sum->options.order;
    sum->stack.depth = 0;
    sum->result = result;
    return RW_OK;
}

rw_status rw_tree_sum_begin(rw_tree_sum *sum, rw_leaf_range leaves, void *result)
{
    RWI_REQUIRE(sum);
    sum->failure = sum->device_failure = RW_OK;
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
        bool widens =
            sum->options.dtype == RW_FLOAT32 && (piece->dtype == RW_FLOAT16 || piece->dtype == RW_BFLOAT16);
        if (piece->dtype != sum->options.dtype && !widens)
            return rwi_fail(RW_ERR_INVALID, "a leaf of %s cannot join a sum of %s",
                            rw_dtype_name(piece->dtype), rw_dtype_name(sum->options.dtype));
        if (piece->offset < covered || !rwi_add_fits(piece->offset, piece->elements, &covered) ||
            covered > sum->options.elements || (piece->elements && !piece->data))
            return rwi_fail(RW_ERR_INVALID,
                            "piece %zu, of %zu elements at %zu, is NULL, out of order or past the leaf's %zu",
                            i, piece->elements, piece->offset, sum->options.elements);
    }
    return RW_OK;
}

/* Whether the result can hold the bottom of the stack of this rank's own leaves. */
static bool works_in_result(const rw_tree_sum *sum)
{
    bool is_whole = !sum->options.scatters || sum->comm->size == 1;
    return is_whole && (sum->takes_turns || !sum->options.repeatable);
}

typedef enum leaf_life {
    LEAF_GOES,    /* It is free for reuse on return. */
    LEAF_STAYS,   /* It stays put until the next exchange, so a whole one need not be copied. */
    LEAF_IS_TRIED /* Likewise, and the levels under it must stay as they are. */
} leaf_life;

static rw_status level_memory(rw_tree_sum *sum, int level, leaf_life life, char **memory)
{
    bool is_result = life == LEAF_IS_TRIED || (level == 0 && works_in_result(sum));
    if (!is_result)
        RWI_TRY(rwi_tree_sum_reserve(sum, &sum->levels[level], sum->options.elements * sum->element_bytes));
    *memory = is_result ? sum->result : sum->levels[level].memory;
    return RW_OK;
}

static rw_status fold_leaf(rw_tree_sum *sum, const rw_leaf_piece *pieces, size_t piece_count, leaf_life life)
{
    RWI_TRY(check_leaf(sum, pieces, piece_count));
    size_t elements = sum->options.elements;
    if (sum->takes_turns)
        sum->stack.depth = 0;
    int additions = rwi_tree_push(&sum->stack, sum->leaves.first + sum->added++, 1);
    int bottom = sum->stack.depth - 1;
    bool is_whole = piece_count == 1 && pieces->elements == elements && pieces->dtype == sum->options.dtype;
    if (life != LEAF_GOES && is_whole && additions == 0) {
        sum->values[bottom] = pieces->data;
        return RW_OK;
    }

    int level = additions ? bottom + additions - 1 : bottom;
    char *out;
    RWI_TRY(level_memory(sum, level, life, &out));
    rwi_tree_sum_add_leaf(sum, out, additions ? sum->values[level] : NULL, pieces, piece_count, elements);
    while (level > bottom) {
        const char *right = out;
        RWI_TRY(level_memory(sum, --level, life, &out));
        rwi_tree_sum_add(sum, out, sum->values[level], right, elements);
    }
    sum->values[bottom] = out;
    return sum->device_failure;
}

static rw_status add(rw_tree_sum *sum, const rw_leaf_piece *pieces, size_t piece_count, leaf_life life)
{
    int64_t turn = sum->added;
    if (turn >= rwi_tree_sum_last_turn(sum))
        return remember(sum, fold_leaf(sum, pieces, piece_count, life));
    return remember(sum, rwi_tree_sum_exchange(sum, turn, fold_leaf(sum, pieces, piece_count, LEAF_STAYS)));
}

rw_status rw_tree_sum_add_pieces(rw_tree_sum *sum, const rw_leaf_piece *pieces, size_t piece_count)
{
    RWI_REQUIRE(sum);
    return add(sum, pieces, piece_count, LEAF_GOES);
}

rw_status rw_tree_sum_add(rw_tree_sum *sum, rw_dtype dtype, const void *leaf)
{
    RWI_REQUIRE(sum);
    return add(sum, &(rw_leaf_piece){0, sum->options.elements, dtype, leaf}, leaf != NULL, LEAF_GOES);
}

static rw_status exchange_last(rw_tree_sum *sum)
{
    rw_status status = check_begun(sum);
    if (status == RW_OK && sum->added < sum->leaves.count)
        status =
            rwi_fail(RW_ERR_STATE, "only %" PRId64 " of this rank's %" PRId64 " leaves were added; add each",
                     sum->added, sum->leaves.count);
    return rwi_tree_sum_exchange(sum, rwi_tree_sum_last_turn(sum), status);
}

static rw_status end(rw_tree_sum *sum, rw_status status)
{
    sum->result = NULL;
    sum->failure = RW_OK;
    if (sum->options.frees_buffers)
        release_stacks(sum);
    return status;
}

rw_status rw_tree_sum_finish(rw_tree_sum *sum)
{
    RWI_REQUIRE(sum);
    return end(sum, exchange_last(sum));
}

rw_status rw_tree_sum_finish_with(rw_tree_sum *sum, const rw_leaf_piece *pieces, size_t piece_count)
{
    RWI_REQUIRE(sum);
    rwi_tree_stack stack = sum->stack;
    const char *values[RWI_TREE_MAX_STACK];
    memcpy(values, sum->values, sizeof values);
    int64_t added = sum->added;

    bool repeats = sum->options.repeatable;
    if (added < sum->leaves.count || piece_count > 0)
        remember(sum, fold_leaf(sum, pieces, piece_count, repeats ? LEAF_IS_TRIED : LEAF_STAYS));
    rw_status status = exchange_last(sum);
    if (!repeats || status != RW_OK)
        return end(sum, status);
    sum->stack = stack;
    memcpy(sum->values, values, sizeof values);
    sum->added = added;
    return RW_OK;
}

rw_status rw_tree_sum_reduce(rw_tree_sum *sum, rw_leaf_range leaves, const void *const *data, void *result)
{
    RWI_REQUIRE(sum);
    rw_status status = rw_tree_sum_begin(sum, leaves, result);
    if (status == RW_OK && leaves.count > 0 && !data)
        status = remember(sum, rwi_fail(RW_ERR_INVALID, "a tree sum's leaves are NULL"));
    for (int64_t i = 0; status == RW_OK && data && i < leaves.count; i++)
        status = add(sum, &(rw_leaf_piece){0, sum->options.elements, sum->options.dtype, data[i]},
                     data[i] != NULL, LEAF_STAYS);
    return rw_tree_sum_finish(sum);
}
