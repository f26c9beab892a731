/* A tree sum's insides: tree_sum.c folds a rank's own leaves, and tree_exchange.c finishes across ranks. */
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

    rw_leaf_range *ranges; /* Every rank's, as `plan` was made for them. */
    rw_tree_plan *plan;
    rw_message *messages;
    rwi_block inbox; /* One slice of every subtree. */
    size_t slice_elements;
};

/* Grows a block, dropping its content. */
RW_NODISCARD rw_status rwi_tree_sum_reserve(rw_tree_sum *sum, rwi_block *block, size_t bytes);

/* Collective. `local` is the outcome of this rank's folding. */
RW_NODISCARD rw_status rwi_tree_sum_exchange(rw_tree_sum *sum, rw_status local);

#endif
