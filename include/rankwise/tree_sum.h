/** @file
 *  A sum across ranks whose bits do not depend on the number of ranks.
 *
 *  sum(leaves) is the leaf if there is one, and otherwise sum(first h) + sum(the rest), where h is the
 * largest power of two below their count. Each rank holds a contiguous range of the leaves, in rank order;
 * ranges may be uneven or empty. A NaN in the result is the canonical quiet NaN. docs/collectives.md has the
 * costs. */
#ifndef RANKWISE_TREE_SUM_H
#define RANKWISE_TREE_SUM_H

#include <rankwise/comm.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RW_TREE_MAX_LEAVES ((int64_t)1 << 31)

/** The leaves of one rank, among those of the whole sum. */
typedef struct rw_leaf_range {
    int64_t total, first, count;
} rw_leaf_range;

/** A node of the tree that one rank sums by itself. */
typedef struct rw_subtree {
    int64_t first, count; /**< Its leaves. */
    int rank;
    /** To finish the tree, push the subtrees on a stack in order, and after each one replace the top two
     *  entries with their sum this many times. */
    int additions;
} rw_subtree;

/** Who holds which subtrees, and at what cost. One allocation, for rw_free(). */
typedef struct rw_tree_plan {
    const rw_subtree *subtrees; /**< In leaf order. */
    size_t subtree_count;
    int most_subtrees; /**< The most that any one rank holds and sends. */
    double traffic;    /**< Bytes moved, as a multiple of an all-reduce's; 0 on one rank. */
} rw_tree_plan;

/** Plans a sum in which rank r holds the next `leaves_by_rank[r]` leaves. A pure function, linear in `ranks`.
 */
RW_API RW_NODISCARD rw_status rw_tree_plan_create(const int64_t *leaves_by_rank, int ranks,
                                                  rw_tree_plan **out);

/** Sums tensors of one length, step after step, and keeps its buffers between them. */
typedef struct rw_tree_sum rw_tree_sum;

/** `dtype` is the result's: RW_FLOAT32, whose leaves may also be 16-bit floats, or RW_FLOAT64.
 *  `comm` must outlive the handle. Not collective. */
RW_API RW_NODISCARD rw_status rw_tree_sum_create(rw_comm *comm, rw_dtype dtype, size_t elements,
                                                 rw_tree_sum **out);
RW_API void rw_tree_sum_destroy(rw_tree_sum *sum);

/** Starts a sum, dropping any unfinished one. `result` is working space until rw_tree_sum_finish().
 *  A failure here or in adding is reported again, on every rank, by rw_tree_sum_finish(). Not collective. */
RW_API RW_NODISCARD rw_status rw_tree_sum_begin(rw_tree_sum *sum, rw_leaf_range leaves, void *result);

/** Folds in this rank's next leaf, which is free for reuse on return. NULL is an absent leaf: it keeps its
 *  place in the tree and contributes nothing, not even +0. Not collective. */
RW_API RW_NODISCARD rw_status rw_tree_sum_add(rw_tree_sum *sum, rw_dtype dtype, const void *leaf);

/** Elements `offset` onward of a leaf, such as one parameter's gradient. */
typedef struct rw_leaf_piece {
    size_t offset, elements;
    rw_dtype dtype;
    const void *data;
} rw_leaf_piece;

/** Like rw_tree_sum_add(), for a leaf in ascending, disjoint pieces. What no piece covers is absent.
 *  An element that is absent from every leaf sums to -0. */
RW_API RW_NODISCARD rw_status rw_tree_sum_add_pieces(rw_tree_sum *sum, const rw_leaf_piece *pieces,
                                                     size_t piece_count);

/** Leaves the sum of every rank's leaves in `result`. Collective. */
RW_API RW_NODISCARD rw_status rw_tree_sum_finish(rw_tree_sum *sum);

/** Begins, adds and finishes without copying, for `leaves.count` leaves of the result's type that are all in
 *  memory. `result` may be `data[0]`, and otherwise overlaps no leaf. Collective. */
RW_API RW_NODISCARD rw_status rw_tree_sum_reduce(rw_tree_sum *sum, rw_leaf_range leaves,
                                                 const void *const *data, void *result);

#ifdef __cplusplus
}
#endif

#endif
