/* A tree sum's insides: tree_sum.c folds a rank's own leaves, tree_stages.c plans who talks to whom,
 * tree_exchange.c joins subtrees across ranks, and tree_memory.c alone touches the values.
 *
 * Contiguous ranges cross in one exchange. Under round-robin there is one for each turn of the ranks, and the
 * owner of each slice carries the subtrees that are not yet joined from one turn to the next. */
#ifndef RWI_COMM_TREE_SUM_H
#define RWI_COMM_TREE_SUM_H

#include "comm/comm.h"
#include "comm/kernels/kernels.h"
#include "comm/tree.h"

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
    int carried; /* The subtrees of earlier turns that come before the rows. Only the last stage has any. */
    size_t row_bytes, all_rows_bytes;
    rwi_block rows; /* The parts' subtrees, and behind them the team's, on their way to the next stage. */
} rwi_tree_stage;

struct rw_tree_sum {
    rw_comm *comm;
    rw_tree_sum_options options;
    bool takes_turns;     /* Round-robin, on several ranks. */
    rw_sum_device device; /* Without one, only its allocator is set. */
    const rwi_comm_kernels *kernels;
    size_t element_bytes;

    rw_leaf_range leaves;
    int64_t added;
    char *result; /* NULL between sums. Where it can, it doubles as the bottom of a stack. */
    rwi_tree_stack stack;
    const char
        *values[RWI_TREE_MAX_STACK]; /* Each stacked subtree's sum: in its level, or a borrowed leaf. */
    rwi_block levels[RWI_TREE_MAX_STACK];
    rwi_block carries[RWI_TREE_MAX_STACK]; /* This rank's slices of each carried subtree. */
    int carry_count;                       /* How many this turn leaves. */
    rw_status device_failure;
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
void rwi_tree_sum_release(rw_tree_sum *sum, rwi_block *block);

/* Leaves a block to the link's next sum, since fresh pages cost more than adding into them. */
void rwi_tree_sum_lend(rw_tree_sum *sum, rwi_block *block);
void rwi_tree_sum_borrow(rw_tree_sum *sum, rwi_block *block);

/* As rw_sum_device's add. A device's failure is kept in `device_failure`. */
void rwi_tree_sum_add_leaf(rw_tree_sum *sum, char *out, const char *left, const rw_leaf_piece *pieces,
                           size_t piece_count, size_t elements);

/* out = left + right, or a copy for a NULL `left`. */
void rwi_tree_sum_add(rw_tree_sum *sum, char *out, const char *left, const char *right, size_t elements);

/* Plans the stages for the ranks' present ranges, which it asks them for. Collective. */
RW_NODISCARD rw_status rwi_tree_sum_plan(rw_tree_sum *sum);

/* The same for `count` leaves from `first` on, split evenly, but it reserves no rows. Not collective. */
RW_NODISCARD rw_status rwi_tree_sum_plan_evenly(rw_tree_sum *sum, int64_t first, int64_t count);

RW_NODISCARD rw_status rwi_tree_sum_reserve_rows(rw_tree_sum *sum);

/* Joins the ranks' stacks, as of that turn. `local` is the outcome of this rank's folding. Collective. */
RW_NODISCARD rw_status rwi_tree_sum_exchange(rw_tree_sum *sum, int64_t turn, rw_status local);

static inline int64_t rwi_tree_sum_last_turn(const rw_tree_sum *sum)
{
    return sum->takes_turns ? (sum->leaves.total - 1) / sum->comm->size : 0;
}

#endif
