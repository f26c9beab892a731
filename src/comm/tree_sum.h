/* A tree sum's insides: tree_sum.c folds a rank's own leaves, tree_stages.c plans who talks to whom, and
 * tree_exchange.c finishes across ranks. */
#ifndef RWI_COMM_TREE_SUM_H
#define RWI_COMM_TREE_SUM_H

#include "comm/comm.h"
#include "comm/kernels/kernels.h"
#include "comm/tree.h"

/* Memory from the communicator's allocator. */
typedef struct rwi_block {
    char *memory;
    size_t bytes;
} rwi_block;

#define RWI_TREE_WHAT "the tree sum"

/* Consecutive ranks form teams of 32, then of 32 such teams, and so on. A short team at the end joins the one
 * before it, so a team has fewer than 64 parts, and 2^31 ranks take 6 stages. */
#define RWI_TREE_FAN_OUT 32
#define RWI_TREE_MAX_PARTS (2 * RWI_TREE_FAN_OUT - 1)
#define RWI_TREE_MAX_STAGES 6

/* Ranks that share out each round's elements in equal slices. */
typedef struct rwi_team {
    int first_rank, ranks;
    size_t slice_elements;
} rwi_team;

/* This rank's team at one stage. It joins its parts' subtrees, which arrive as rows, into larger ones. */
typedef struct rwi_tree_stage {
    rwi_team team;
    rwi_team parts[RWI_TREE_MAX_PARTS]; /* Teams of the stage before, or single ranks. */
    int part_count, own_part;
    int first_rows[RWI_TREE_MAX_PARTS + 1]; /* Each part's, and then the number of rows. */
    uint8_t *additions;                     /* After each row, as in rw_subtree. */
    size_t row_bytes;
    rwi_block rows; /* The parts' subtrees, and behind them the team's, on their way to the next stage. */
} rwi_tree_stage;

struct rw_tree_sum {
    rw_comm *comm;
    rw_allocator allocator;
    const rwi_comm_kernels *kernels;
    rw_dtype dtype;
    size_t elements, element_bytes;

    rw_leaf_range leaves;
    int64_t added;
    char *result; /* NULL between sums. It doubles as the bottom of the stack. */
    rwi_tree_stack stack;
    const char
        *values[RWI_TREE_MAX_STACK]; /* Each stacked subtree's sum: in its level, or a borrowed leaf. */
    rwi_block levels[RWI_TREE_MAX_STACK];
    rw_status failure;
    char failure_message[RWI_MESSAGE_BYTES];

    bool is_planned;
    rw_leaf_range planned_leaves;
    rwi_tree_stage stages[RWI_TREE_MAX_STAGES];
    int stage_count;
    size_t round_elements;
    rw_message *messages;
    size_t message_limit; /* The most that one exchange sends, or receives. */
};

/* Grows a block, dropping its content. */
RW_NODISCARD rw_status rwi_tree_sum_reserve(rw_tree_sum *sum, rwi_block *block, size_t bytes);

/* Plans the stages for the ranks' present leaves. Collective. */
RW_NODISCARD rw_status rwi_tree_sum_plan(rw_tree_sum *sum);

/* Collective. `local` is the outcome of this rank's folding. */
RW_NODISCARD rw_status rwi_tree_sum_exchange(rw_tree_sum *sum, rw_status local);

#endif
