/** @file
 *  A sum across ranks whose bits do not depend on the number of ranks.
 *
 *  sum(leaves) is the leaf if there is one, and otherwise sum(first h) + sum(the rest). In tree order h is
 *  the largest power of two below their count, and in serial order it is all but the last. Each rank holds a
 *  contiguous range of the leaves, in rank order, or they are dealt round-robin. Ranges may be uneven or
 *  empty. A NaN in the result is the canonical quiet NaN. The costs are at the end of this header. */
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

/** ### What a sum costs
 *
 *  A rank folds its leaves, as they arrive, into whole subtrees of the global tree, like a binary counter.
 *  The ranks then exchange slices of those subtrees, each finishes the tree on its own slice, and all
 *  share the results. `rw.tree_plan` (`rw_tree_plan_create`) tells beforehand who holds which subtrees,
 *  and at what cost:
 *
 *  | Micro-batches | Ranks | Most subtrees on a rank | Traffic, as a multiple of an all-reduce's |
 *  |---|---|---|---|
 *  | 8 | 2 | 1 | 1.00 |
 *  | 64 | 8 | 1 | 1.00 |
 *  | 6 | 2 | 2 | 1.50 |
 *  | 7 | 3 | 2 | 1.50 |
 *  | 96 | 8 | 2 | 1.50 |
 *  | 100 | 7 | 4 | 2.14 |
 *
 *  A range of n leaves holds up to 2 * log2 n subtrees. Each is a buffer as large as the gradient, and
 *  while n leaves arrive a rank needs up to log2 n of them even in the best case. Slices on their way take
 *  about 64 MiB more at most.
 *
 *  Under round-robin the ranks take turns with one leaf each. After each turn, every slice goes to its
 *  owner, which folds it into what it carries, so adding a leaf is collective. Tree order can be dealt in
 *  this way too, and keeps its bits.
 *
 *  | With n leaves a rank | Traffic, as a multiple of an all-reduce's | Memory beside the result |
 *  |---|---|---|
 *  | tree order, contiguous, n a power of two | 1 | log2 n gradients |
 *  | tree order, round-robin | (n + 1) / 2 | log2 of all the leaves, in slices |
 *  | serial order | (n + 1) / 2 | one slice |
 */

/** ### The sum in a large job
 *
 *  These counts come from `tests/scale`, which runs the library's own code for every rank in one process,
 *  over a transport that counts messages and bytes. They are the most on any rank, and
 *  `build/tests/bin/scale_tree_sum` prints them.
 *
 *  Below 64 ranks, each rank exchanges slices with every other. On 16,384 ranks that would be 32,766
 *  messages of 4 KiB from each rank for every 64 MiB of gradient, and a connection between every pair. So
 *  larger jobs work in stages: consecutive ranks form teams of 32, then teams of 32 teams, and so on. Each
 *  team joins its parts' subtrees, slice by slice, and hands the next stage a 32nd of the data. The tree
 *  is the same, and so are the bits.
 *
 *  | One step, with 32 MiB of gradient | Ranks | Stages | Peers | Messages sent | Bytes sent | Buffers |
 *  |---|---|---|---|---|---|---|
 *  | 1 micro-batch a rank | 16,384 | 3 | 131 | 164 | 64.1 MiB | 34 MiB |
 *  | 3 micro-batches a rank | 2,048 | 3 | 108 | 206 | 96.1 MiB | 100 MiB |
 *
 *  An all-reduce sends 64 MiB. The second row's buffers include one more copy of the gradient, since each
 *  rank holds two subtrees. A longer gradient goes through the same buffers in rounds of up to 32 MiB, one
 *  behind another in a pipeline, so its messages and bytes grow in proportion. Most bytes pass between
 *  neighbouring ranks, in the first stage.
 *
 *  A step opens with the 8-byte all-reduce that every collective has, and one bit of that says whether any
 *  rank's range of micro-batches has changed. Only then do ranks plan again, each from the ranges of its
 *  own teams' parts.
 *
 *  Serial order passes through the same stages, to the same peers, but its teams cannot join leaves early.
 *  So the number of messages in a turn grows with the ranks, while their bytes do not. A GPU's sum follows
 *  the same plan, so NCCL connects only those peers. A PyTorch job also has gloo groups, the default one
 *  and the run's, and gloo connects every pair of ranks when a group is made.
 */

#endif
