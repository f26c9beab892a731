/** @file
 *  A sum across ranks whose bits do not depend on the number of ranks.
 *
 *  sum(leaves) is the leaf if there is one, and otherwise sum(first h) + sum(the rest). In tree order h is
 *  the largest power of two below their count, and in serial order it is all but the last. Each rank holds a
 *  contiguous range of the leaves, in rank order, or they are dealt round-robin. Ranges may be uneven or
 *  empty. A NaN in the result is the canonical quiet NaN. docs/collectives.md has the costs. */
#ifndef RANKWISE_TREE_SUM_H
#define RANKWISE_TREE_SUM_H

#include <rankwise/comm.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RW_TREE_MAX_LEAVES ((int64_t)1 << 31)

typedef enum rw_sum_order {
    RW_SUM_TREE = 0,
    RW_SUM_SERIAL = 1 /**< ((g0 + g1) + g2) + ..., as one process accumulates gradients. */
} rw_sum_order;

/** The leaves of one rank, among those of the whole sum. Under round-robin, `first` is the rank, and its
 *  leaf i is number `first + i * ranks`. */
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

/** Elements `offset` onward of a leaf, such as one parameter's gradient. */
typedef struct rw_leaf_piece {
    size_t offset, elements;
    rw_dtype dtype;
    const void *data;
} rw_leaf_piece;

/** Carries a sum out in memory that the library never touches, such as a GPU's. Each function may only queue
 *  its work, in order. The communicator then just numbers the ranks, so the sum `is_unchecked`. NaNs are the
 *  device's own. */
typedef struct rw_sum_device {
    size_t struct_size;
    rw_allocator allocator; /**< Its context goes to the functions below too. */
    /** out = left + the leaf, over `elements` of the sum's type. A NULL `left` and what no piece covers are
     *  -0. `out` may be `left`, or the data of a piece that covers it all. */
    rw_status (*add)(void *context, void *out, const void *left, const rw_leaf_piece *pieces,
                     size_t piece_count, size_t elements);
    /** Messages between two ranks arrive in order. */
    rw_status (*exchange)(void *context, const rw_message *sends, size_t send_count,
                          const rw_message *receives, size_t receive_count);
} rw_sum_device;

typedef struct rw_tree_sum_options {
    size_t struct_size;
    /** The result's: RW_FLOAT32, whose leaves may also be 16-bit floats, or RW_FLOAT64. Serial order also
     *  takes a 16-bit float, to which it rounds after each addition. */
    rw_dtype dtype;
    size_t elements;
    rw_sum_order order;
    /** Leaves are dealt round-robin, as they always are in serial order. Adding one is then collective. */
    bool round_robin;
    /** Finishing only reduces. With s = ceil(elements / ranks), `result` has room for s elements, and rank r
     *  gets those of the sum from r * s on. rw_tree_sum_gather() is the other half. */
    bool scatters;
    /** rw_tree_sum_finish_with() leaves the sum open, so that it can be called again with another last leaf.
     *  That costs one more buffer. It does not go with `scatters`. */
    bool repeatable;
    /** Buffers go back to the allocator as early as they can, which suits one of many sums that take turns.
     */
    bool frees_buffers;
    /** The caller has made sure that the ranks agree, so no exchange opens with a check, and a local failure
     *  abandons the job. Contiguous ranges must be those of rw_microbatch_range(). */
    bool is_unchecked;
    const rw_sum_device *device; /**< Copied. NULL sums in the host's memory. */
} rw_tree_sum_options;
#define RW_TREE_SUM_OPTIONS_INIT RW_INIT(rw_tree_sum_options)

/** Sums tensors of one length, step after step, and keeps its buffers between them. */
typedef struct rw_tree_sum rw_tree_sum;

/** `comm` must outlive the handle. Not collective. */
RW_API RW_NODISCARD rw_status rw_tree_sum_create_with(rw_comm *comm, const rw_tree_sum_options *options,
                                                      rw_tree_sum **out);

/** The same in tree order, over contiguous ranges. */
RW_API RW_NODISCARD rw_status rw_tree_sum_create(rw_comm *comm, rw_dtype dtype, size_t elements,
                                                 rw_tree_sum **out);
RW_API void rw_tree_sum_destroy(rw_tree_sum *sum);

/** Starts a sum, dropping any unfinished one. `result` is working space until rw_tree_sum_finish().
 *  A failure here or in adding is reported again, on every rank, by rw_tree_sum_finish(). Not collective. */
RW_API RW_NODISCARD rw_status rw_tree_sum_begin(rw_tree_sum *sum, rw_leaf_range leaves, void *result);

/** Folds in this rank's next leaf, which is free for reuse on return. NULL is an absent leaf: it keeps its
 *  place in the tree and contributes nothing, not even +0. Collective only under round-robin. */
RW_API RW_NODISCARD rw_status rw_tree_sum_add(rw_tree_sum *sum, rw_dtype dtype, const void *leaf);

/** Like rw_tree_sum_add(), for a leaf in ascending, disjoint pieces. What no piece covers is absent.
 *  An element that is absent from every leaf sums to -0. */
RW_API RW_NODISCARD rw_status rw_tree_sum_add_pieces(rw_tree_sum *sum, const rw_leaf_piece *pieces,
                                                     size_t piece_count);

/** Leaves the sum of every rank's leaves in `result`. Collective. */
RW_API RW_NODISCARD rw_status rw_tree_sum_finish(rw_tree_sum *sum);

/** Adds this rank's last leaf and finishes, with fewer copies. A rank with no leaf left gives no pieces, and
 *  so does one that lacks a leaf in the last round of a round-robin. Collective. */
RW_API RW_NODISCARD rw_status rw_tree_sum_finish_with(rw_tree_sum *sum, const rw_leaf_piece *pieces,
                                                      size_t piece_count);

/** For a sum that `scatters`: fills `whole` with every rank's `slice`, which may lie at its own place there.
 *  It needs no sum before it. Collective. */
RW_API RW_NODISCARD rw_status rw_tree_sum_gather(rw_tree_sum *sum, const void *slice, void *whole);

/** Begins, adds and finishes without copying, for `leaves.count` leaves of the result's type that are all in
 *  memory. `result` may be `data[0]`, and otherwise overlaps no leaf. Collective. */
RW_API RW_NODISCARD rw_status rw_tree_sum_reduce(rw_tree_sum *sum, rw_leaf_range leaves,
                                                 const void *const *data, void *result);

#ifdef __cplusplus
}
#endif

#endif
